//! How one column of one file is read, with every doubt settled.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, FieldRef, Fields, TimeUnit};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::date::DateOrder;
use super::guess::Habits;
use super::node::Node;
use super::number::Mark;
use crate::problem::Problem;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Reading {
    Scalar(Scalar),
    List(FieldRef, Box<Reading>),
    Struct(Fields, Vec<Reading>),
    /// The field of its entries, and how their values are read.
    Map(FieldRef, Box<Reading>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Scalar {
    pub data_type: DataType,
    pub mark: Mark,
    pub order: DateOrder,
    /// Whether nothing needs rounding or a time zone, which are left to the rules of `INSERT NEW`.
    pub is_simple: bool,
    pub is_key: bool,
    #[serde(with = "crate::portable::zone")]
    pub zone: Option<Tz>,
}

/// What holds for a column at every depth.
#[derive(Clone, Copy)]
pub struct Setting {
    pub habits: Habits,
    pub zone: Option<Tz>,
    pub is_key: bool,
    /// Whether the user or the target chose its type.
    pub is_declared: bool,
}

impl Reading {
    /// `name` is for messages.
    pub fn new(node: &Node, data_type: &DataType, name: &str, setting: Setting) -> Result<Self, Problem> {
        let nothing = Node::default();
        let within = |node: Option<&Node>, field: &FieldRef, name: &str| {
            Self::new(node.unwrap_or(&nothing), field.data_type(), name, setting)
        };
        Ok(match data_type {
            DataType::List(item) => {
                Self::List(item.clone(), within(node.item.as_deref(), item, name)?.into())
            }
            DataType::Struct(fields) => {
                let member = |field: &FieldRef| {
                    within(node.field(field.name()), field, &format!("{name}.{}", field.name()))
                };
                Self::Struct(fields.clone(), fields.iter().map(member).try_collect()?)
            }
            DataType::Map(entry, _) if let DataType::Struct(pair) = entry.data_type() => {
                Self::Map(entry.clone(), within(Some(&node.all_members()), &pair[1], name)?.into())
            }
            _ => {
                let (Setting { habits, zone, is_key, is_declared }, column) = (setting, &node.scalars);
                let is_simple = match data_type {
                    DataType::Date32 => !column.moments.has_clock,
                    DataType::Timestamp(unit, _) => {
                        *unit == TimeUnit::Microsecond && zone.is_none() && !column.moments.has_nanos
                    }
                    DataType::Float64 => !is_key,
                    DataType::Int64 => [Mark::Point, Mark::Comma].into_iter().all(|mark| {
                        let digits = column.numbers.with(mark);
                        !digits.has_fraction && !digits.exceeds_i64
                    }),
                    _ => false,
                };
                Self::Scalar(Scalar {
                    mark: if data_type.is_numeric() {
                        habits.mark(column, is_declared && data_type.is_integer(), is_key, name)?
                    } else {
                        Mark::Point
                    },
                    order: if data_type.is_temporal() { habits.order(column, name)? } else { DateOrder::Dmy },
                    data_type: data_type.clone(),
                    is_simple,
                    is_key,
                    zone,
                })
            }
        })
    }
}
