//! Picks some columns out of a file's logged statistics.
//!
//! Parsing the statistics whole is most of the time that a small load into a table of many files takes.

use std::borrow::Cow;
use std::fmt;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value as Json;

#[derive(Debug, Default)]
pub(super) struct LoggedStats {
    pub rows: Json,
    /// One for each of the names that were asked for.
    pub columns: Vec<ColumnStats>,
}

/// What the log lacks is null.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct ColumnStats {
    pub min: Json,
    pub max: Json,
    pub nulls: Json,
}

impl LoggedStats {
    /// Text that cannot be parsed says nothing.
    pub fn parse(text: &str, names: &Names) -> Self {
        let empty = || Self { rows: Json::Null, columns: vec![ColumnStats::default(); names.0.len()] };
        let mut stats = empty();
        let mut parser = serde_json::Deserializer::from_str(text);
        let parsed = parser.deserialize_map(Top { names, stats: &mut stats }).and_then(|()| parser.end());
        parsed.map_or_else(|_| empty(), |()| stats)
    }
}

/// The names to look for, sorted, each with its place among them. One may come twice.
#[derive(Debug)]
pub(super) struct Names(Vec<(String, usize)>);

impl Names {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(str::to_owned).zip(0..).sorted_unstable().collect())
    }

    fn places_of(&self, name: &str) -> &[(String, usize)] {
        let from_first = &self.0[self.0.partition_point(|(asked, _)| asked.as_str() < name)..];
        &from_first[..from_first.iter().take_while(|(asked, _)| asked == name).count()]
    }
}

/// A member's name, which is copied only if it has escapes.
#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

struct Top<'a> {
    names: &'a Names,
    stats: &'a mut LoggedStats,
}

impl<'de> Visitor<'de> for Top<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("statistics")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<(), M::Error> {
        while let Some(Name(name)) = members.next_key()? {
            let field: Field = match name.as_ref() {
                "minValues" => |column| &mut column.min,
                "maxValues" => |column| &mut column.max,
                "nullCount" => |column| &mut column.nulls,
                "numRecords" => {
                    self.stats.rows = members.next_value()?;
                    continue;
                }
                _ => {
                    members.next_value::<IgnoredAny>()?;
                    continue;
                }
            };
            members.next_value_seed(ByColumn {
                names: self.names,
                columns: &mut self.stats.columns,
                field,
            })?;
        }
        Ok(())
    }
}

type Field = fn(&mut ColumnStats) -> &mut Json;

/// An object with a member for each column, or null.
struct ByColumn<'a> {
    names: &'a Names,
    columns: &'a mut [ColumnStats],
    field: Field,
}

impl<'de> DeserializeSeed<'de> for ByColumn<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for ByColumn<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value for each column")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<M: MapAccess<'de>>(self, mut members: M) -> Result<(), M::Error> {
        while let Some(Name(name)) = members.next_key()? {
            let places = self.names.places_of(&name);
            if places.is_empty() {
                members.next_value::<IgnoredAny>()?;
                continue;
            }
            let value: Json = members.next_value()?;
            places.iter().for_each(|&(_, at)| (self.field)(&mut self.columns[at]).clone_from(&value));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_finds_what_parsing_the_whole_would() {
        let names = ["id", "größe", "absent", "id"];
        for text in [
            r#"{"numRecords":3,"minValues":{"s":{"id":-9},"id":1,"gr\u00f6\u00dfe":"a"},"maxValues":{"id":7},"nullCount":{"id":0}}"#,
            r#"{"tightBounds":false,"minValues":null,"maxValues":{"id":2.5,"größe":"z\""},"numRecords":null}"#,
            r#"{"numRecords":3,"minValues":{"id":1},"maxValues":{"id":"#,
            r#"{"minValues":{"id":1}} and more"#,
            "[]",
            "",
        ] {
            let whole: Json = serde_json::from_str(text).unwrap_or(json!({}));
            let expected = names.map(|name| {
                let [min, max, nulls] =
                    ["minValues", "maxValues", "nullCount"].map(|kind| whole[kind][name].clone());
                ColumnStats { min, max, nulls }
            });
            let stats = LoggedStats::parse(text, &Names::new(names));
            assert_eq!((&stats.rows, &stats.columns[..]), (&whole["numRecords"], &expected[..]), "{text}");
        }
    }
}
