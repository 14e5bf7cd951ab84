//! Structs, arrays and maps.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, ListArray, StructArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{is_null, nullif, take};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Fields, Int32Type};
use insert_new_common::keys::{KeyColumn, KeyValue};
use insert_new_common::{Result, invalid, names};
use itertools::Itertools;

use super::Call;
use crate::expression::conditions::{gather, require_comparable};
use crate::expression::plan::Context;
use crate::expression::types::{array_of, common_type, operand_type, type_name};
use crate::expression::value::{Value, relayout};

pub(super) fn call(context: &Context, name: &str, args: &[Value]) -> Call {
    Ok(Some(match (name, args) {
        ("array", _) => array(context, args)?,
        ("named_struct", [_, _, ..]) if args.len().is_multiple_of(2) => return Ok(named_struct(args)),
        ("size" | "cardinality", [value]) if matches!(value.data_type, List(_) | Map(..)) => {
            Value::of_arrays(args.into(), Int32, |arrays| {
                Ok(Arc::new(Int32Array::from_iter(spans(&arrays[0]).map(|span| Some(span?.len() as i32)))))
            })
        }
        ("element_at", [map, key]) if matches!(map.data_type, Map(..)) => {
            context.subscript(map.clone(), key)?
        }
        // From 1, or back from the end.
        ("element_at", [list, place]) if place.data_type.is_integer() => {
            element(list.clone(), context.coerce(place, &Int32)?, |place, len| match place {
                ..=0 => len + place,
                _ => place - 1,
            })?
        }
        ("map_keys", [map]) => return Ok(side_of(map, 0)),
        ("map_values", [map]) => return Ok(side_of(map, 1)),
        ("array_contains", [list, wanted]) if let List(item) = &list.data_type => {
            let wanted = as_element(context, wanted, item.data_type())?;
            Value::of_arrays(vec![list.clone(), wanted], Boolean, |arrays| {
                let items = KeyColumn::new(arrays[0].as_list::<i32>().values())?;
                let wanted = KeyColumn::new(&arrays[1])?;
                let contains = |(row, span): (usize, Option<Range<usize>>)| {
                    let wanted = Some(wanted.value(row)).filter(|wanted| *wanted != KeyValue::Null)?;
                    let matches = |at| {
                        Some(items.value(at))
                            .filter(|item| *item != KeyValue::Null)
                            .map(|item| item == wanted)
                    };
                    decide(span?.map(matches), true)
                };
                Ok(Arc::new(BooleanArray::from_iter(spans(&arrays[0]).enumerate().map(contains))))
            })
        }
        _ => return Ok(None),
    }))
}

/// Where each row's elements lie among the values of an array or a map.
fn spans(array: &ArrayRef) -> impl Iterator<Item = Option<Range<usize>>> {
    let offsets = array.as_map_opt().map_or_else(|| array.as_list::<i32>().offsets(), |map| map.offsets());
    (0..array.len()).map(|row| array.is_valid(row).then(|| offsets[row] as usize..offsets[row + 1] as usize))
}

/// `OR` over `values` if `decisive` is true, and `AND` if it is false.
fn decide(values: impl Iterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut result = Some(!decisive);
    // Every value is consumed, since the caller's next row starts after them.
    for value in values.filter(|value| *value != Some(!decisive)) {
        result = if result == Some(decisive) { result } else { value };
    }
    result
}

/// `value` in the type of the elements that it is sought among.
fn as_element(context: &Context, value: &Value, element: &DataType) -> Result<Value> {
    let element = operand_type(element);
    require_comparable(&element)?;
    match common_type(&element, &value.data_type)? == element {
        true => context.cast(value.clone(), &element),
        false => Err(invalid!(
            "seeking {} among {} is not supported",
            type_name(&value.data_type),
            type_name(&element)
        )),
    }
}

fn array(context: &Context, elements: &[Value]) -> Result<Value> {
    let (elements, common) = context.unify(elements)?;
    let item = Arc::new(Field::new("element", common.clone(), true));
    let count = elements.len();
    // The NULL tells an empty array how many rows there are.
    let args = [elements, vec![Value::null(&common)]].concat();
    Ok(Value::of_arrays(args, array_of(common), move |arrays| {
        let rows = arrays[0].len();
        let values =
            gather(arrays, &(0..rows).flat_map(|row| (0..count).map(move |at| (at, row))).collect_vec())?;
        Ok(Arc::new(ListArray::try_new(
            Arc::clone(&item),
            OffsetBuffer::from_lengths(vec![count; rows]),
            values,
            None,
        )?))
    }))
}

fn named_struct(args: &[Value]) -> Option<Value> {
    let field = |pair: &[Value]| Some(Field::new(pair[0].text()?, pair[1].data_type.clone(), true));
    let fields: Fields = args.chunks(2).map(field).collect::<Option<_>>()?;
    let values = args.iter().skip(1).step_by(2).cloned().collect();
    Some(Value::of_arrays(values, Struct(fields.clone()), move |arrays| {
        Ok(Arc::new(StructArray::try_new(fields.clone(), arrays.into(), None)?))
    }))
}

pub(in crate::expression) fn field_of(value: Value, name: &str) -> Result<Value> {
    let missing = || invalid!("{} has no field {name}", type_name(&value.data_type));
    let Struct(fields) = &value.data_type else { return Err(missing()) };
    let at = names::position(fields.iter().map(|field| field.name()), name).ok_or_else(missing)?;
    let stored = fields[at].data_type().clone();
    let field = Value::of_arrays(vec![value], stored.clone(), move |arrays| {
        Ok(nullif(arrays[0].as_struct().column(at), &is_null(&arrays[0])?)?)
    });
    Ok(field.relayout(&operand_type(&stored)))
}

/// A map's keys if `side` is 0, and its values if it is 1.
fn side_of(map: &Value, side: usize) -> Option<Value> {
    let Map(entry, _) = &map.data_type else { return None };
    let Struct(pair) = entry.data_type() else { return None };
    let item = Arc::new(Field::new("element", pair[side].data_type().clone(), true));
    Some(Value::of_arrays(vec![map.clone()], List(Arc::clone(&item)), move |arrays| {
        let map = arrays[0].as_map();
        let values = Arc::clone(map.entries().column(side));
        Ok(Arc::new(ListArray::try_new(
            Arc::clone(&item),
            map.offsets().clone(),
            values,
            map.nulls().cloned(),
        )?))
    }))
}

/// `index` turns a place and the array's length into an index from 0. One outside the array fails the row.
fn element(list: Value, place: Value, index: fn(i64, i64) -> i64) -> Result<Value> {
    let List(item) = &list.data_type else {
        return Err(invalid!("{} has no elements", type_name(&list.data_type)));
    };
    let data_type = operand_type(item.data_type());
    Ok(Value::of_arrays(vec![list, place], data_type.clone(), move |arrays| {
        let position = |(span, place): (Option<Range<usize>>, Option<i32>)| {
            let (mut span, place) = span.zip(place)?;
            let index = usize::try_from(index(place.into(), span.len() as i64)).ok();
            Some(
                index
                    .and_then(|index| span.nth(index))
                    .ok_or_else(|| invalid!("an array has no element {place}")),
            )
        };
        let positions = spans(&arrays[0]).zip(arrays[1].as_primitive::<Int32Type>()).map(position);
        let positions: UInt32Array =
            positions.map(|at| Ok(at.transpose()?.map(|at| at as u32))).collect::<Result<_>>()?;
        relayout(&take(arrays[0].as_list::<i32>().values(), &positions, None)?, &data_type)
    }))
}

impl Context {
    /// `value[index]`. Arrays count from 0, and a key that a map lacks gives NULL.
    pub(in crate::expression) fn subscript(&self, value: Value, index: &Value) -> Result<Value> {
        let pair = match &value.data_type {
            Map(entry, _) if let Struct(pair) = entry.data_type() => pair.clone(),
            Struct(_) if let Some(name) = index.text() => return field_of(value, name),
            _ if index.data_type.is_integer() => {
                return element(value, self.coerce(index, &Int32)?, |index, _| index);
            }
            _ => return Err(invalid!("a subscript of {} is not supported", type_name(&index.data_type))),
        };
        let data_type = operand_type(pair[1].data_type());
        let args = vec![value, as_element(self, index, pair[0].data_type())?];
        Ok(Value::of_arrays(args, data_type.clone(), move |arrays| {
            let map = arrays[0].as_map();
            let (keys, wanted) = (KeyColumn::new(map.keys())?, KeyColumn::new(&arrays[1])?);
            let find = |(row, span): (usize, Option<Range<usize>>)| {
                span?.find(|&at| keys.value(at) == wanted.value(row)).map(|at| at as u32)
            };
            let positions: UInt32Array = spans(&arrays[0]).enumerate().map(find).collect();
            relayout(&take(map.values(), &positions, None)?, &data_type)
        }))
    }
}

/// `exists` if `decisive` is true, and `forall` if it is false. `test` reads the element as its last column.
pub(in crate::expression) fn quantify(list: Value, test: Value, decisive: bool) -> Value {
    Value::new(Boolean, move |rows| {
        let lists = list.compute(rows)?;
        let places = spans(&lists)
            .enumerate()
            .flat_map(|(row, span)| span.into_iter().flatten().map(move |at| (row as u32, at as u32)));
        let (owners, positions): (Vec<_>, Vec<_>) = places.unzip();
        let elements = take(lists.as_list::<i32>().values(), &UInt32Array::from(positions), None)?;
        let mut inner = rows.take(&owners.into())?;
        inner.columns.push(relayout(&elements, &operand_type(elements.data_type()))?);
        let results = test.compute(&inner)?;
        let mut results = results.as_boolean().iter();
        let decided = spans(&lists).map(|span| decide(results.by_ref().take(span?.len()), decisive));
        Ok(Arc::new(BooleanArray::from_iter(decided)))
    })
}
