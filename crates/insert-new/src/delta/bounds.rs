//! What the log says about the keys in a data file.
//!
//! Logged statistics are not exact bounds, so each is widened by as much as any writer is known to
//! lose. A value that cannot be understood is unknown, and an unknown bound rules nothing out.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int64Array, StringViewArray};
use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{DataType, Date32Type, Field, FieldRef};
use parking_lot::Mutex;
use serde_json::Value as Json;

use super::partition::parse_value;
use super::{Add, DataFile};
use crate::keys::{KeyColumn, KeyFilter, Range, Value};

/// A column to read or to filter on.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct StoredColumn {
    pub physical: FieldRef,
    pub is_partition: bool,
}

/// The bounds last worked out for a file, so that a session parses its statistics once.
#[derive(Debug, Default)]
pub(super) struct BoundsCache(Mutex<Option<KeyBounds>>);

/// Key columns, and the bounds of each.
type KeyBounds = (Arc<[StoredColumn]>, Vec<Option<Bounds>>);

#[derive(Debug)]
struct Bounds {
    /// The minimum in the first row and the maximum in the last; NULL where unknown.
    ends: KeyColumn,
    may_hold_null: bool,
    may_hold_value: bool,
    may_hold_nan: bool,
}

impl DataFile {
    /// Calls `test` with a range for each of `keys`.
    pub(super) fn with_ranges<T>(
        &self,
        keys: &Arc<[StoredColumn]>,
        test: impl FnOnce(&[Range<'_>]) -> T,
    ) -> T {
        let mut cache = self.bounds.0.lock();
        if cache.as_ref().is_some_and(|(cached, _)| cached != keys) {
            *cache = None;
        }
        let (_, bounds) = cache.get_or_insert_with(|| {
            let stats = self.add.stats.as_deref().and_then(|text| serde_json::from_str(text).ok());
            let stats = stats.unwrap_or_default();
            let bounds = |key: &StoredColumn| match key.is_partition {
                true => partition_bounds(&self.add, &key.physical),
                false => logged_bounds(&stats, &key.physical),
            };
            (Arc::clone(keys), keys.iter().map(bounds).collect())
        });
        let ranges: Vec<_> =
            bounds.iter().map(|b| b.as_ref().map_or(Range::UNKNOWN, Bounds::range)).collect();
        test(&ranges)
    }

    pub(super) fn may_hold(&self, keys: &Arc<[StoredColumn]>, filter: &KeyFilter) -> bool {
        self.with_ranges(keys, |ranges| filter.may_match(ranges))
    }
}

impl Bounds {
    fn range(&self) -> Range<'_> {
        let Self { ref ends, may_hold_null, may_hold_value, may_hold_nan } = *self;
        Range {
            min: ends.value(0),
            max: ends.value(ends.len() - 1),
            may_hold_null,
            may_hold_value,
            may_hold_nan,
        }
    }
}

/// The text of a file's partition value. Writers differ in the letter case of the name.
pub(super) fn partition_text<'a>(add: &'a Add, column: &str) -> Option<&'a str> {
    add.partition_values.iter().find(|(name, _)| crate::names::same(name, column))?.1.as_deref()
}

fn partition_bounds(add: &Add, column: &Field) -> Option<Bounds> {
    let ends =
        KeyColumn::new(&parse_value(partition_text(add, column.name()), column.data_type()).ok()?).ok()?;
    let is_null = ends.value(0) == Value::Null;
    Some(Bounds { ends, may_hold_null: is_null, may_hold_value: !is_null, may_hold_nan: false })
}

fn logged_bounds(stats: &Json, column: &Field) -> Option<Bounds> {
    let of = |kind: &str| &stats[kind][column.name()];
    let (rows, nulls) = (stats["numRecords"].as_u64(), of("nullCount").as_u64());
    let is_float = column.data_type().is_floating();
    let all_null = nulls.is_some() && nulls == rows;
    Some(Bounds {
        ends: KeyColumn::new(&widen(of("minValues"), of("maxValues"), column.data_type())?).ok()?,
        // Some writers log a count of zero for a column that they did not look at.
        may_hold_null: nulls != Some(0) || of("minValues").is_null(),
        may_hold_value: !all_null,
        may_hold_nan: is_float && !all_null,
    })
}

fn widen(min: &Json, max: &Json, data_type: &DataType) -> Option<ArrayRef> {
    let ends = [(min, -1), (max, 1)].into_iter();
    Some(match data_type {
        DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64 => {
            Arc::new(Int64Array::from_iter([min.as_i64(), max.as_i64()]))
        }
        DataType::Boolean => {
            Arc::new(ends.map(|(end, _)| end.as_bool().map(i64::from)).collect::<Int64Array>())
        }
        DataType::Date32 => Arc::new(
            ends.map(|(end, _)| Date32Type::parse(end.as_str()?).map(i64::from)).collect::<Int64Array>(),
        ),
        DataType::Timestamp(..) => {
            Arc::new(ends.map(|(end, way)| timestamp(end, way)).collect::<Int64Array>())
        }
        DataType::Float32 | DataType::Float64 => {
            // A FLOAT is logged with just enough digits to tell it from its neighbours.
            let float =
                |(end, way): (&Json, i64)| end.as_f64().map(|v| v + way as f64 * (v.abs() * 1e-6 + 1e-44));
            Arc::new(ends.map(float).collect::<Float64Array>())
        }
        &DataType::Decimal128(digits, scale) => {
            let ends = ends.map(|(end, way)| decimal(end, way, digits, scale));
            Arc::new(ends.collect::<Decimal128Array>().with_data_type(data_type.clone()))
        }
        DataType::Utf8View => Arc::new(StringViewArray::from_iter([min.as_str(), max.as_str().map(prefix)])),
        // Writers do not agree on how to log binary values.
        _ => Arc::new(Int64Array::new_null(2)),
    })
}

/// Timestamps are cut to milliseconds. Before 1973, a zone's offset may have lost its seconds too.
fn timestamp(end: &Json, way: i64) -> Option<i64> {
    const YEAR_1973: i64 = 94_694_400_000_000;
    let micros = string_to_datetime(&chrono::Utc, end.as_str()?).ok()?.timestamp_micros();
    micros.checked_add(way * if micros < YEAR_1973 { 60_001_000 } else { 1_000 })
}

/// Decimals pass through a 64-bit float, and in delta-rs through an integer that saturates.
fn decimal(end: &Json, way: i64, digits: u8, scale: i8) -> Option<i128> {
    if matches!(end.as_i64(), Some(i64::MIN | i64::MAX)) {
        return None;
    }
    let unscaled = end.as_f64().or_else(|| end.as_str()?.parse().ok())? * 10_f64.powi(scale.into());
    let widened = unscaled + way as f64 * (unscaled.abs() * 1e-14 + 1.0);
    (widened.abs() < 10_f64.powi(digits.into())).then_some(widened as i128)
}

/// Spark ends a cut maximum with a character that it takes for the greatest, but that is not.
/// A cut through a surrogate pair leaves a question mark before it.
fn prefix(max: &str) -> &str {
    match max.trim_end_matches(['\u{7f}', '\u{fffd}', char::MAX]) {
        cut if cut.len() < max.len() => cut.trim_end_matches('?'),
        whole => whole,
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;
    use serde_json::json;

    use super::*;
    use crate::keys::Keys;

    /// Whether a file whose minimum and maximum were both logged as `logged` may hold `key`.
    fn may_hold(logged: Json, key: &str, data_type: &DataType) -> bool {
        let stats = json!({"numRecords": 1, "nullCount": {"k": 0}, "minValues": {"k": logged}, "maxValues": {"k": logged}});
        let bounds = logged_bounds(&stats, &Field::new("k", data_type.clone(), true)).unwrap();
        KeyFilter::new(Keys::new([&parse_value(Some(key), data_type).unwrap()]).unwrap())
            .may_match(&[bounds.range()])
    }

    #[test]
    fn lossy_statistics_keep_the_true_value_and_still_skip_others() {
        let timestamp = DataType::Timestamp(TimeUnit::Microsecond, None);
        let cases = [
            (
                json!("2026-01-01T00:00:00.123Z"),
                "2026-01-01 00:00:00.123999",
                "2026-01-01 00:00:01",
                timestamp.clone(),
            ),
            (json!("1900-01-01T00:00:00.000+00:19"), "1899-12-31 23:40:28", "1900-01-02 00:00:00", timestamp),
            (json!(9007199254740992.0), "9007199254740993", "9007199254750000", DataType::Decimal128(38, 0)),
            (json!(0.1), "0.1", "0.2", DataType::Float32),
            (json!(1.0), "NaN", "2", DataType::Float64),
            (json!("abc"), "abcdef", "abd", DataType::Utf8View),
            (json!("ab\u{fffd}"), "ab🌲", "ac", DataType::Utf8View),
        ];
        for (logged, stored, other, data_type) in cases {
            assert!(may_hold(logged.clone(), stored, &data_type), "{logged} hides {stored}");
            assert!(!may_hold(logged.clone(), other, &data_type), "{logged} does not skip {other}");
        }
    }

    #[test]
    fn what_cannot_be_understood_rules_nothing_out() {
        assert!(may_hold(json!("seven"), "7", &DataType::Int64));
        assert!(may_hold(json!(i64::MAX), "99999999999999999999999", &DataType::Decimal128(38, 0)));
        assert!(may_hold(json!("\\u0001"), "a", &DataType::BinaryView));
    }
}
