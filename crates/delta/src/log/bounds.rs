//! What the log says about the values in a data file.
//!
//! Logged statistics are not exact bounds, so each is widened by as much as any writer is known to
//! lose. A value that cannot be understood is unknown, and an unknown bound rules nothing out.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int64Array, StringViewArray};
use arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use arrow::datatypes::{DataType, Date32Type, Field, FieldRef};
use insert_new_common::keys::{KeyColumn, KeyValue};
use parking_lot::Mutex;
use serde_json::Value as Json;

use super::stats_json::{ColumnStats, LoggedStats, Names};
use crate::actions::Add;
use crate::metadata::parse_partition_values;

/// A column to read or to filter on.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct StoredColumn {
    pub physical: FieldRef,
    pub is_partition: bool,
}

/// The columns that a filter tests, prepared once for the statistics of many files.
#[derive(Debug)]
pub(crate) struct FilteredColumns {
    stored: Vec<StoredColumn>,
    names: Names,
}

impl FilteredColumns {
    pub fn new(stored: Vec<StoredColumn>) -> Arc<Self> {
        let names = Names::new(stored.iter().map(|column| column.physical.name().as_str()));
        Arc::new(Self { stored, names })
    }
}

/// What is known of one column's values in a file, a row group or a page. Bounds are inclusive.
#[derive(Debug, Clone, Copy)]
pub struct ValueRange<'a> {
    /// `KeyValue::Null` if unknown.
    pub min: KeyValue<'a>,
    /// `KeyValue::Null` if unknown. For text it may be only a prefix of the greatest value.
    pub max: KeyValue<'a>,
    pub may_hold_null: bool,
    pub may_hold_value: bool,
    /// Statistics leave NaN out, so a floating-point column can hold one whatever its bounds.
    pub may_hold_nan: bool,
}

impl ValueRange<'_> {
    pub const UNKNOWN: Self = Self {
        min: KeyValue::Null,
        max: KeyValue::Null,
        may_hold_null: true,
        may_hold_value: true,
        may_hold_nan: false,
    };

    #[inline]
    pub fn contains(&self, value: KeyValue<'_>) -> bool {
        match value {
            KeyValue::Null => self.may_hold_null,
            KeyValue::NAN if self.may_hold_nan => true,
            _ => self.may_hold_value && self.min <= value && self.reaches(value),
        }
    }

    /// Whether `value` is at most the maximum, or starts with it, since writers truncate long text.
    #[inline]
    pub fn reaches(&self, value: KeyValue<'_>) -> bool {
        match (value, self.max) {
            (_, KeyValue::Null) => true,
            (KeyValue::Bytes(value), KeyValue::Bytes(max)) => value <= max || value.starts_with(max),
            (value, max) => value <= max,
        }
    }
}

/// Caches a file's bounds for the columns last asked for, so that repeated loads parse its statistics once.
#[derive(Debug, Default)]
pub(crate) struct BoundsCache(Mutex<Option<Arc<FileBounds>>>);

/// The bounds of some columns in one file.
#[derive(Debug)]
pub(crate) struct FileBounds {
    columns: Arc<FilteredColumns>,
    bounds: Vec<Option<Bounds>>,
}

#[derive(Debug)]
struct Bounds {
    min: End,
    max: End,
    may_hold_null: bool,
    may_hold_value: bool,
    may_hold_nan: bool,
}

/// A [`KeyValue`] that owns its bytes. An Arrow array for each file would take many times the memory.
#[derive(Debug, Clone)]
enum End {
    Unknown,
    Word(i64),
    Bytes(Box<[u8]>),
}

impl BoundsCache {
    pub fn get(&self, add: &Add, columns: &Arc<FilteredColumns>) -> Arc<FileBounds> {
        let mut cached = self.0.lock();
        cached.take_if(|cached| cached.columns.stored != columns.stored);
        Arc::clone(cached.get_or_insert_with(|| {
            let stats = LoggedStats::parse(add.stats.as_deref().unwrap_or_default(), &columns.names);
            let bounds = |(column, logged): (&StoredColumn, &ColumnStats)| match column.is_partition {
                true => partition_bounds(add, &column.physical),
                false => logged_bounds(logged, stats.rows.as_u64(), column.physical.data_type()),
            };
            Arc::new(FileBounds {
                columns: Arc::clone(columns),
                bounds: columns.stored.iter().zip(&stats.columns).map(bounds).collect(),
            })
        }))
    }
}

impl FileBounds {
    /// One for each column.
    pub fn ranges(&self) -> Vec<ValueRange<'_>> {
        self.bounds.iter().map(|bounds| bounds.as_ref().map_or(ValueRange::UNKNOWN, Bounds::range)).collect()
    }
}

impl Bounds {
    fn range(&self) -> ValueRange<'_> {
        let Self { ref min, ref max, may_hold_null, may_hold_value, may_hold_nan } = *self;
        ValueRange { min: min.value(), max: max.value(), may_hold_null, may_hold_value, may_hold_nan }
    }
}

impl End {
    fn of(value: KeyValue<'_>) -> Self {
        match value {
            KeyValue::Null => Self::Unknown,
            KeyValue::Word(word) => Self::Word(word),
            KeyValue::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }

    fn value(&self) -> KeyValue<'_> {
        match self {
            Self::Unknown => KeyValue::Null,
            Self::Word(word) => KeyValue::Word(*word),
            Self::Bytes(bytes) => KeyValue::Bytes(bytes),
        }
    }
}

fn partition_bounds(add: &Add, column: &Field) -> Option<Bounds> {
    let ends = KeyColumn::new(
        &parse_partition_values([add.partition_text(column.name())], column.data_type()).ok()?,
    )
    .ok()?;
    let is_null = ends.value(0) == KeyValue::Null;
    let end = End::of(ends.value(0));
    Some(Bounds {
        min: end.clone(),
        max: end,
        may_hold_null: is_null,
        may_hold_value: !is_null,
        may_hold_nan: false,
    })
}

fn logged_bounds(logged: &ColumnStats, rows: Option<u64>, data_type: &DataType) -> Option<Bounds> {
    let nulls = logged.nulls.as_u64();
    let is_float = data_type.is_floating();
    let all_null = nulls.is_some() && nulls == rows;
    let ends = KeyColumn::new(&widen(&logged.min, &logged.max, data_type)?).ok()?;
    Some(Bounds {
        min: End::of(ends.value(0)),
        max: End::of(ends.value(1)),
        // Some writers log a count of zero for a column that they did not look at.
        may_hold_null: nulls != Some(0) || logged.min.is_null(),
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
            Arc::new(ends.map(|(end, sign)| timestamp(end, sign)).collect::<Int64Array>())
        }
        DataType::Float32 | DataType::Float64 => {
            // A FLOAT is logged with just enough digits to tell it from its neighbours.
            let float =
                |(end, sign): (&Json, i64)| end.as_f64().map(|v| v + sign as f64 * (v.abs() * 1e-6 + 1e-44));
            Arc::new(ends.map(float).collect::<Float64Array>())
        }
        &DataType::Decimal128(digits, scale) => {
            let ends = ends.map(|(end, sign)| decimal(end, sign, digits, scale));
            Arc::new(ends.collect::<Decimal128Array>().with_data_type(data_type.clone()))
        }
        DataType::Utf8View => Arc::new(StringViewArray::from_iter([min.as_str(), max.as_str().map(prefix)])),
        // Writers do not agree on how to log binary values.
        _ => Arc::new(Int64Array::new_null(2)),
    })
}

/// Timestamps are cut to milliseconds. Before 1973, a zone's offset may have lost its seconds too.
fn timestamp(end: &Json, sign: i64) -> Option<i64> {
    const YEAR_1973: i64 = 94_694_400_000_000;
    let micros = string_to_datetime(&chrono::Utc, end.as_str()?).ok()?.timestamp_micros();
    micros.checked_add(sign * if micros < YEAR_1973 { 60_001_000 } else { 1_000 })
}

/// Decimals pass through a 64-bit float, and in delta-rs through an integer that saturates.
fn decimal(end: &Json, sign: i64, digits: u8, scale: i8) -> Option<i128> {
    if matches!(end.as_i64(), Some(i64::MIN | i64::MAX)) {
        return None;
    }
    let unscaled = end.as_f64().or_else(|| end.as_str()?.parse().ok())? * 10_f64.powi(scale.into());
    let widened = unscaled + sign as f64 * (unscaled.abs() * 1e-14 + 1.0);
    (widened.abs() < 10_f64.powi(digits.into())).then_some(widened as i128)
}

/// Strips the marker that Spark appends to a truncated maximum, since some characters sort above it.
/// Truncating within a surrogate pair also leaves a question mark before the marker.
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

    /// Whether a file whose minimum and maximum were both logged as `logged` may hold `key`.
    fn may_hold(logged: Json, key: &str, data_type: &DataType) -> bool {
        let stats = ColumnStats { min: logged.clone(), max: logged, nulls: json!(0) };
        let bounds = logged_bounds(&stats, Some(1), data_type).unwrap();
        let key = KeyColumn::new(&parse_partition_values([Some(key)], data_type).unwrap()).unwrap();
        bounds.range().contains(key.value(0))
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
