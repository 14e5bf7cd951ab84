//! Converts a column to the table's type, and says which rows did not fit.

mod numbers;
mod times;

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{cast, filter};
use arrow::datatypes::{DataType, Field, Fields};
use insert_new_common::{Result, names};
use itertools::Itertools;

use self::numbers::to_number;
use self::times::to_time;

pub(crate) use self::times::beyond_calendar;
use crate::expression::type_name;

/// The layout that a source column is first brought into. No value changes.
pub fn plain_type(source: &DataType) -> DataType {
    use DataType::*;
    match source {
        Utf8 | LargeUtf8 => Utf8View,
        Binary | LargeBinary | FixedSizeBinary(_) => BinaryView,
        Dictionary(_, values) => plain_type(values),
        RunEndEncoded(_, values) => plain_type(values.data_type()),
        LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            List(Arc::clone(item))
        }

        other => other.clone(),
    }
}

/// Why no value of type `source` can go into `target`, if that is so.
pub fn check_conversion(source: &DataType, target: &DataType) -> Result<(), String> {
    use DataType::*;
    let source = plain_type(source);
    let possible = match (&source, target) {
        (Null, _) => true,
        (_, Null) => false,
        (Struct(from), Struct(to)) => {
            let sources = struct_sources(from, to);
            if let Some(unknown) = (0..from.len()).find(|field| !sources.contains(&Some(*field))) {
                let name = from[unknown].name();
                return Err(format!(
                    "the struct has no field {name}; leave it out, or add it WITH SCHEMA EVOLUTION"
                ));
            }
            let mut pairs = sources.into_iter().zip(to).filter_map(|(source, to)| Some((&from[source?], to)));
            return pairs.try_for_each(|(from, to)| check_conversion(from.data_type(), to.data_type()));
        }
        (List(from), List(to)) => return check_conversion(from.data_type(), to.data_type()),
        (Map(from, _), Map(to, _)) => pair(from)
            .iter()
            .zip(pair(to))
            .all(|(from, to)| check_conversion(from.data_type(), to.data_type()).is_ok()),
        (_, _) if source.is_nested() || target.is_nested() => false,
        (Utf8View, _) | (_, Utf8 | Utf8View) | (Boolean, Boolean) | (BinaryView, Binary | BinaryView) => true,
        (Date32 | Date64 | Timestamp(..), Date32 | Timestamp(..)) => true,
        _ => source.is_numeric() && target.is_numeric(),
    };
    let source = type_name(&source);
    let target = type_name(target);
    if possible {
        Ok(())
    } else {
        Err(format!("{source} cannot be stored as {target}; convert it in the query"))
    }
}

/// For each field of `to`, the field of `from` that fills it. Only `struct(1, 2)` goes by position.
fn struct_sources(from: &Fields, to: &Fields) -> Vec<Option<usize>> {
    let by_name =
        to.iter().map(|field| names::position(from.iter().map(|f| f.name()), field.name())).collect_vec();
    let unnamed = from.iter().enumerate().all(|(index, field)| *field.name() == format!("c{index}"));
    let by_position = unnamed && from.len() == to.len() && by_name.iter().all(Option::is_none);
    if by_position { (0..to.len()).map(Some).collect() } else { by_name }
}

pub(crate) fn pair(entry: &Field) -> &[Arc<Field>] {
    if let DataType::Struct(pair) = entry.data_type() { pair } else { &[] }
}

#[derive(Debug, Clone, Copy)]
pub struct Conversion {
    /// The session's zone; `None` is UTC.
    pub zone: Option<Tz>,
    /// A key may not be rounded, since two keys could become one.
    pub exact: bool,
}

impl Conversion {
    /// The converted column, and the rows that did not fit. The types passed [`check_conversion`].
    pub fn apply(self, array: &ArrayRef, target: &DataType) -> Result<(ArrayRef, BooleanBuffer)> {
        let none = BooleanBuffer::new_unset(array.len());
        if array.data_type() == target {
            return Ok((Arc::clone(array), none));
        }
        let array = &cast(array, &plain_type(array.data_type()))?;
        let converted = match (array.data_type(), target) {
            (DataType::Null, _) => return Ok((new_null_array(target, array.len()), none)),
            (_, DataType::Struct(fields)) => return self.to_struct(array.as_struct(), fields),
            (_, DataType::List(item)) => {
                let list = array.as_list::<i32>();
                let (values, failed) = self.apply(list.values(), item.data_type())?;
                let list = ListArray::try_new(
                    Arc::clone(item),
                    list.offsets().clone(),
                    values,
                    list.nulls().cloned(),
                )?;
                let failed = any_in_each(list.offsets(), list.nulls(), &failed);
                return Ok((Arc::new(list), failed));
            }
            (_, DataType::Map(entry, _)) => return self.to_map(array.as_map(), entry),
            (_, DataType::Date32 | DataType::Timestamp(..)) => to_time(array, target, self.zone, self.exact)?,
            _ if target.is_numeric() => to_number(array, target, self.exact)?,
            _ => cast(array, target)?,
        };
        let failed = &validity(array) & &!&validity(&converted);
        Ok((converted, failed))
    }

    fn to_struct(self, array: &StructArray, fields: &Fields) -> Result<(ArrayRef, BooleanBuffer)> {
        let mut failed = BooleanBuffer::new_unset(array.len());
        let mut columns = Vec::new();
        for (source, field) in struct_sources(array.fields(), fields).into_iter().zip(fields) {
            let source = source.map_or_else(
                || new_null_array(&DataType::Null, array.len()),
                |s| Arc::clone(array.column(s)),
            );
            let (column, column_failed) = self.apply(&source, field.data_type())?;
            failed = &failed | &column_failed;
            columns.push(column);
        }
        let converted = StructArray::try_new(fields.clone(), columns, array.nulls().cloned())?;
        Ok((Arc::new(converted), &failed & &validity(array)))
    }

    fn to_map(self, map: &MapArray, entry: &Arc<Field>) -> Result<(ArrayRef, BooleanBuffer)> {
        let fields: Fields = pair(entry).iter().cloned().collect();
        let (keys, bad_keys) = Self { exact: true, ..self }.apply(map.keys(), fields[0].data_type())?;
        let (values, bad_values) = self.apply(map.values(), fields[1].data_type())?;
        // A map cannot hold the NULL that stands for a key which did not fit, so drop those entries.
        let fits = BooleanArray::new(!&bad_keys, None);
        let entries = [keys, values].iter().map(|column| filter(column, &fits)).try_collect()?;
        let kept_before = |offset: i32| fits.values().slice(0, offset as usize).count_set_bits() as i32;
        let offsets = match bad_keys.count_set_bits() {
            0 => map.offsets().clone(),
            _ => OffsetBuffer::new(map.offsets().iter().map(|&offset| kept_before(offset)).collect()),
        };
        let entries = StructArray::try_new(fields, entries, None)?;
        let converted = MapArray::try_new(Arc::clone(entry), offsets, entries, map.nulls().cloned(), false)?;
        Ok((Arc::new(converted), any_in_each(map.offsets(), map.nulls(), &(&bad_keys | &bad_values))))
    }
}

pub(crate) fn validity(array: &dyn Array) -> BooleanBuffer {
    array.logical_nulls().map_or_else(|| BooleanBuffer::new_set(array.len()), NullBuffer::into_inner)
}

/// The lists that hold a marked element.
fn any_in_each(
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
    marked: &BooleanBuffer,
) -> BooleanBuffer {
    BooleanBuffer::collect_bool(offsets.len() - 1, |row| {
        nulls.is_none_or(|nulls| nulls.is_valid(row))
            && (offsets[row]..offsets[row + 1]).any(|i| marked.value(i as usize))
    })
}

/// The rows that hold a NULL, at any depth, where `declared` allows none.
pub(crate) fn forbidden_nulls(array: &ArrayRef, declared: &Field) -> BooleanBuffer {
    let within = |array: &StructArray, fields: &[Arc<Field>]| {
        let each = array.columns().iter().zip(fields).map(|(column, field)| forbidden_nulls(column, field));
        &each.fold(BooleanBuffer::new_unset(array.len()), |all, next| &all | &next) & &validity(array)
    };
    let nested = match declared.data_type() {
        DataType::Struct(fields) => within(array.as_struct(), fields),
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            any_in_each(list.offsets(), list.nulls(), &forbidden_nulls(list.values(), item))
        }
        DataType::Map(entry, _) => any_in_each(
            array.as_map().offsets(),
            array.nulls(),
            &within(array.as_map().entries(), pair(entry)),
        ),
        _ => BooleanBuffer::new_unset(array.len()),
    };
    if declared.is_nullable() { nested } else { &nested | &!&validity(array) }
}
