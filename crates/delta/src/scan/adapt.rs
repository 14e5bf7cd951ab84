//! Converts a column between a data file's names and types and the table's.
//!
//! A file may be older than the table: it can lack fields, or hold narrower types. Under column
//! mapping its fields have other names too, and Spark may have written it in another calendar.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use arrow::error::ArrowError;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::parquet::file::metadata::FileMetaData;
use delta_kernel::table_features::ColumnMappingMode;
use insert_new_common::Result;
use insert_new_common::names::{self};

use super::calendar::Calendar;
use crate::metadata::{STRICT, TableMetadata, children};

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Adapter {
    /// Whether fields are found by their ids, and not by their names.
    by_id: bool,
    pub calendar: Calendar,
}

impl Adapter {
    pub fn for_file(metadata: &TableMetadata, footer: &FileMetaData) -> Self {
        Self { by_id: metadata.mapping == ColumnMappingMode::Id, calendar: Calendar::of(footer) }
    }

    /// Where `wanted` is among `fields`.
    pub fn find(self, fields: &Fields, wanted: &Field) -> Option<usize> {
        let id = |field: &Field| field.metadata().get(PARQUET_FIELD_ID_META_KEY).cloned();
        match self.by_id {
            true if id(wanted).is_some() && fields.iter().any(|field| id(field).is_some()) => {
                fields.iter().position(|field| id(field) == id(wanted))
            }
            _ => names::position(fields.iter().map(|field| field.name()), wanted.name()),
        }
    }

    /// Finds the fields of `array` by the names in `source`, and gives it the type `target`.
    /// The two types have the same shape.
    pub fn adapt(
        self,
        array: &ArrayRef,
        source: &DataType,
        target: &DataType,
    ) -> Result<ArrayRef, ArrowError> {
        let child = |array, index: usize, source: &DataType, target: &DataType| {
            self.adapt(array, children(source)[index].data_type(), children(target)[index].data_type())
        };
        Ok(match (array.data_type(), target) {
            (DataType::Struct(present), DataType::Struct(fields)) => {
                let array = array.as_struct();
                let column = |(index, wanted): (usize, &Arc<Field>)| match self.find(present, wanted) {
                    Some(position) => child(array.column(position), index, source, target),
                    None => Ok(new_null_array(fields[index].data_type(), array.len())),
                };
                let columns = children(source).iter().enumerate().map(column).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(
                    fields.clone(),
                    columns,
                    array.nulls().cloned(),
                    array.len(),
                )?)
            }
            (DataType::List(_), DataType::List(item)) => {
                let list = array.as_list::<i32>();
                let values = child(list.values(), 0, source, target)?;
                Arc::new(ListArray::try_new(
                    Arc::clone(item),
                    list.offsets().clone(),
                    values,
                    list.nulls().cloned(),
                )?)
            }
            (DataType::Map(..), DataType::Map(entry, sorted)) => {
                let map = array.as_map();
                let source = children(source)[0].data_type();
                let target = entry.data_type();
                let pair =
                    vec![child(map.keys(), 0, source, target)?, child(map.values(), 1, source, target)?];
                let entries = StructArray::try_new(children(target).iter().cloned().collect(), pair, None)?;
                let offsets = map.offsets().clone();
                let nulls = map.nulls().cloned();
                Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *sorted)?)
            }
            (present, _) if present == target => self.calendar.rebase(array),
            // A date that was widened to a timestamp.
            (DataType::Date32, _) => cast_with_options(&self.calendar.rebase(array), target, &STRICT)?,
            _ => self.calendar.rebase(&cast_with_options(array, target, &STRICT)?),
        })
    }
}

/// Takes the columns of a file that belongs to no table out of Spark's legacy calendar.
#[derive(Debug, Clone, Copy)]
pub struct Rebaser(Adapter);

impl Rebaser {
    /// `None` if the file is in the usual calendar.
    pub fn of(footer: &FileMetaData) -> Option<Self> {
        let calendar = Calendar::of(footer);
        calendar.is_legacy().then_some(Self(Adapter { by_id: false, calendar }))
    }

    /// The type that a column has afterwards, since instants are rebased in microseconds.
    pub fn rebased_type(data_type: &DataType) -> DataType {
        let field = |field: &FieldRef| -> FieldRef {
            Field::clone(field).with_data_type(Self::rebased_type(field.data_type())).into()
        };
        match data_type {
            DataType::Timestamp(_, zone @ Some(_)) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
            DataType::List(item) => DataType::List(field(item)),
            DataType::Map(entry, sorted) => DataType::Map(field(entry), *sorted),
            other => other.clone(),
        }
    }

    pub fn rebase(self, array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        let rebased = Self::rebased_type(array.data_type());
        self.0.adapt(array, &rebased, &rebased)
    }
}
