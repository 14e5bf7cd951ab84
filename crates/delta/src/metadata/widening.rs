//! The type changes that the feature `typeWidening` allows. A reader must refuse any other.

use arrow::datatypes::Field;
use serde_json::Value;

const TYPE_CHANGES: &str = "delta.typeChanges";
const INTEGERS: [&str; 4] = ["byte", "short", "integer", "long"];

/// Describes the first of the field's recorded type changes that is not a widening.
pub(crate) fn unsupported_change(field: &Field) -> Option<String> {
    let changes: Vec<Value> = serde_json::from_str(field.metadata().get(TYPE_CHANGES)?).ok()?;
    let mut pairs = changes.iter().map(|change| (change["fromType"].as_str(), change["toType"].as_str()));
    let (from, to) = pairs.find(|(from, to)| !from.zip(*to).is_some_and(|(from, to)| widens(from, to)))?;
    let from = from.unwrap_or("?");
    let to = to.unwrap_or("?");
    Some(format!("a change of column {} from {from} to {to} (typeWidening)", field.name()))
}

pub fn widens(from: &str, to: &str) -> bool {
    let rank = |name| INTEGERS.iter().position(|integer| *integer == name);
    match (from, to) {
        ("byte" | "short" | "integer" | "float", "double") | ("date", "timestamp_ntz") => true,
        _ if to.starts_with("decimal") => digits(from)
            .zip(digits(to))
            .is_some_and(|(from, to)| from.whole <= to.whole && from.fraction <= to.fraction),
        _ => rank(from).zip(rank(to)).is_some_and(|(from, to)| from <= to),
    }
}

struct Digits {
    whole: u8,
    fraction: u8,
}

/// The digits that every value of a type needs. The protocol demands more, but Spark's preview did not.
fn digits(name: &str) -> Option<Digits> {
    let (precision, fraction): (u8, u8) = match name {
        "byte" => (3, 0),
        "short" => (5, 0),
        "integer" => (10, 0),
        "long" => (19, 0),
        _ => {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            (precision.trim().parse().ok()?, scale.trim().parse().ok()?)
        }
    };
    Some(Digits { whole: precision.checked_sub(fraction)?, fraction })
}
