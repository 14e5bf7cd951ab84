//! How to parse one column of one file, once its decimal mark and date order are known.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::column_stats::ColumnStats;
use super::date::DateOrder;
use super::guess::FormatHints;
use super::number::DecimalMark;
use crate::error::FileError;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ParseSpec {
    Scalar(ScalarSpec),
    List(FieldRef, Box<ParseSpec>),
    Struct(Fields, Vec<ParseSpec>),
    /// The field of its entries, and how their values are read.
    Map(FieldRef, Box<ParseSpec>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScalarSpec {
    pub data_type: DataType,
    pub mark: DecimalMark,
    pub order: DateOrder,
    /// Whether values can be built directly. Rounding and time zones need `INSERT NEW`'s conversion rules.
    pub is_simple: bool,
    pub is_key: bool,
    /// Texts that the query cleans up itself. If there are any, the column is given as text: those as they
    /// stand, and every other value in standard notation.
    pub placeholders: Vec<String>,
    #[serde(with = "crate::serde_helpers::zone")]
    pub zone: Option<Tz>,
}

/// Options that apply to a column and to all its nested fields.
#[derive(Clone, Copy)]
pub struct ColumnOptions {
    pub hints: FormatHints,
    pub zone: Option<Tz>,
    pub is_key: bool,
    /// Whether the user or the target chose its type.
    pub is_declared: bool,
}

impl ParseSpec {
    /// `name` is for messages.
    pub fn new(
        stats: &ColumnStats,
        data_type: &DataType,
        name: &str,
        options: ColumnOptions,
    ) -> Result<Self, FileError> {
        let nothing = ColumnStats::default();
        let within = |stats: Option<&ColumnStats>, field: &FieldRef, name: &str| {
            Self::new(stats.unwrap_or(&nothing), field.data_type(), name, options)
        };
        Ok(match data_type {
            DataType::List(item) => {
                Self::List(item.clone(), within(stats.item.as_deref(), item, name)?.into())
            }
            DataType::Struct(fields) => {
                let member = |field: &FieldRef| {
                    within(stats.field(field.name()), field, &format!("{name}.{}", field.name()))
                };
                Self::Struct(fields.clone(), fields.iter().map(member).try_collect()?)
            }
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
                Self::Map(entry.clone(), within(Some(&stats.all_members()), &pair[1], name)?.into())
            }
            _ => {
                let ColumnOptions { hints, zone, is_key, is_declared } = options;
                let column = &*stats.scalars.with_debits();
                let is_simple = match data_type {
                    DataType::Date32 => !column.dates.has_time,
                    DataType::Timestamp(unit, _) => {
                        *unit == TimeUnit::Microsecond && zone.is_none() && !column.dates.has_nanos
                    }
                    DataType::Float64 => !is_key,
                    DataType::Int64 => [DecimalMark::Point, DecimalMark::Comma].into_iter().all(|mark| {
                        let digits = column.numbers.with(mark);
                        !digits.has_fraction && !digits.exceeds_i64
                    }),
                    _ => false,
                };
                Self::Scalar(ScalarSpec {
                    mark: if data_type.is_numeric() {
                        hints.mark(column, is_declared && data_type.is_integer(), is_key, name)?
                    } else {
                        DecimalMark::Point
                    },
                    order: if data_type.is_temporal() { hints.order(column, name)? } else { DateOrder::Dmy },
                    data_type: data_type.clone(),
                    is_simple,
                    is_key,
                    placeholders: Vec::new(),
                    zone,
                })
            }
        })
    }
}
