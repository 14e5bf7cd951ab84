//! Comparisons, logic and branches.
//!
//! As in Spark, a row meets an operand only if the ones before it left the result open. So
//! `n <> 0 AND 10 / n > 1` never divides by zero.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_null_array};
use arrow::compute::{interleave, is_not_null, not};
use arrow::datatypes::DataType;
use insert_new_common::keys::{KeyColumn, KeyValue};
use insert_new_common::{Result, invalid};
use itertools::Itertools;

use super::plan::Context;
use super::types::type_name;
use super::value::{Rows, Value};

impl Context {
    /// `values` in their common type, as columns that sort as Spark's do: NaN is greatest, and -0.0 is 0.0.
    fn on_comparable(
        &self,
        values: &[Value],
        test: impl Fn(&[KeyColumn], usize) -> Option<bool> + Send + Sync + 'static,
    ) -> Result<Value> {
        let given = values;
        let (values, common) = self.unify(given)?;
        require_comparable(&common)?;
        // Every row would fail, and be blamed for it.
        if let Some(text) = given
            .iter()
            .zip(&values)
            .find_map(|(given, cast)| given.text().filter(|_| cast.constant.is_none()))
        {
            return Err(invalid!("'{text}' cannot be read as {}", type_name(&common)));
        }
        Ok(Value::of_arrays(values, DataType::Boolean, move |arrays| {
            let columns: Vec<_> = arrays.iter().map(KeyColumn::new).try_collect()?;
            Ok(Arc::new(BooleanArray::from_iter((0..arrays[0].len()).map(|row| test(&columns, row)))))
        }))
    }

    pub(super) fn compare(&self, left: Value, right: Value, accepts: fn(Ordering) -> bool) -> Result<Value> {
        self.on_comparable(&self.narrow_literal([left, right])?, move |columns, row| {
            Some(accepts(known(&columns[0], row)?.cmp(&known(&columns[1], row)?)))
        })
    }

    /// `<=>`
    pub(super) fn same(&self, left: Value, right: Value) -> Result<Value> {
        let pair = self.narrow_literal([left, right])?;
        self.on_comparable(&pair, |columns, row| Some(columns[0].value(row) == columns[1].value(row)))
    }

    /// Whether the first of `values` is among the others.
    pub(super) fn is_in(&self, values: &[Value]) -> Result<Value> {
        self.on_comparable(values, |columns, row| {
            let wanted = known(&columns[0], row)?;
            let has = |value| columns[1..].iter().any(|column| column.value(row) == value);
            if has(wanted) { Some(true) } else { (!has(KeyValue::Null)).then_some(false) }
        })
    }

    /// `greatest` or `least`, which pass over NULL.
    pub(super) fn extreme(&self, values: &[Value], wanted: Ordering) -> Result<Value> {
        let (values, common) = self.unify(values)?;
        require_comparable(&common)?;
        Ok(Value::of_arrays(values, common, move |arrays| {
            let columns: Vec<_> = arrays.iter().map(KeyColumn::new).try_collect()?;
            let choose = |row| {
                let values =
                    columns.iter().enumerate().filter_map(|(at, column)| Some((at, known(column, row)?)));
                let best =
                    values.reduce(|best, next| if next.1.cmp(&best.1) == wanted { next } else { best });
                (best.map_or(0, |(at, _)| at), row)
            };
            gather(arrays, &(0..arrays[0].len()).map(choose).collect_vec())
        }))
    }

    pub(super) fn condition(&self, value: &Value) -> Result<Value> {
        self.coerce(value, &DataType::Boolean)
    }

    /// `OR` if `decisive` is true, and `AND` if it is false.
    pub(super) fn connect(&self, operands: &[Value], decisive: bool) -> Result<Value> {
        let operands: Vec<_> = operands.iter().map(|operand| self.condition(operand)).try_collect()?;
        Ok(Value::new(DataType::Boolean, move |rows| {
            let mut results = vec![Some(!decisive); rows.len];
            let mut open = OpenRows::new(rows);
            for operand in &operands {
                let values = operand.compute(&open.rows)?;
                let values = values.as_boolean().iter();
                for (&row, value) in
                    open.numbers.iter().zip(values.clone()).filter(|(_, v)| *v != Some(!decisive))
                {
                    results[row] = value;
                }
                open = open.select(values.map(|value| value != Some(decisive)))?;
            }
            Ok(Arc::new(BooleanArray::from(results)))
        }))
    }

    /// The first of `results` whose condition holds. A result beyond the conditions is the `ELSE`.
    pub(super) fn case(&self, conditions: &[Value], results: &[Value]) -> Result<Value> {
        let conditions: Vec<_> =
            conditions.iter().map(|condition| self.condition(condition)).try_collect()?;
        let (results, common) = self.unify(results)?;
        Ok(branches(common, results.len(), move |branch, open| {
            let holds = match conditions.get(branch) {
                Some(condition) => {
                    condition.compute(&open.rows)?.as_boolean().iter().map(|v| v == Some(true)).collect()
                }
                None => vec![true; open.rows.len],
            };
            let taken = open.select(holds.iter().copied())?;
            Ok((results[branch].compute(&taken.rows)?, taken.numbers, holds))
        }))
    }

    pub(super) fn coalesce(&self, values: &[Value]) -> Result<Value> {
        let (values, common) = self.unify(values)?;
        Ok(branches(common, values.len(), move |branch, open| {
            let results = values[branch].compute(&open.rows)?;
            let settled = is_not_null(&results)?.values().iter().collect();
            Ok((results, open.numbers.clone(), settled))
        }))
    }
}

pub(super) fn negate(condition: Value) -> Value {
    Value::of_arrays(vec![condition], DataType::Boolean, |arrays| Ok(Arc::new(not(arrays[0].as_boolean())?)))
}

pub(super) fn has_value(value: Value) -> Value {
    Value::of_arrays(vec![value], DataType::Boolean, |arrays| Ok(Arc::new(is_not_null(&arrays[0])?)))
}

pub(super) fn require_comparable(data_type: &DataType) -> Result<()> {
    match data_type.is_nested() {
        true => Err(invalid!("comparing values of {} is not supported", type_name(data_type))),
        false => Ok(()),
    }
}

fn known(column: &KeyColumn, row: usize) -> Option<KeyValue<'_>> {
    Some(column.value(row)).filter(|value| *value != KeyValue::Null)
}

/// `places` name an array and a row in it.
pub(super) fn gather(arrays: &[ArrayRef], places: &[(usize, usize)]) -> Result<ArrayRef> {
    Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect_vec(), places)?)
}

/// The rows whose result is not yet settled.
#[derive(Clone)]
struct OpenRows {
    rows: Rows,
    /// Their positions among all rows.
    numbers: Vec<usize>,
}

impl OpenRows {
    fn new(rows: &Rows) -> Self {
        Self { rows: rows.clone(), numbers: (0..rows.len).collect() }
    }

    fn select(&self, wanted: impl Iterator<Item = bool>) -> Result<Self> {
        let kept = wanted.positions(|wanted| wanted).collect_vec();
        if kept.len() == self.rows.len {
            return Ok(self.clone());
        }
        let rows = self.rows.take(&UInt32Array::from_iter_values(kept.iter().map(|&at| at as u32)))?;
        Ok(Self { rows, numbers: kept.iter().map(|&at| self.numbers[at]).collect() })
    }
}

/// Some results, the rows that they are for, and whether each open row is now settled.
type Branch = (ArrayRef, Vec<usize>, Vec<bool>);

/// Offers the open rows to each branch in turn. Rows that none settles are NULL.
fn branches(
    data_type: DataType,
    count: usize,
    run: impl Fn(usize, &OpenRows) -> Result<Branch> + Send + Sync + 'static,
) -> Value {
    Value::new(data_type.clone(), move |rows| {
        let mut arrays = vec![new_null_array(&data_type, 1)];
        let mut places = vec![(0, 0); rows.len];
        let mut open = OpenRows::new(rows);
        for branch in 0..count {
            let (results, numbers, settled) = run(branch, &open)?;
            numbers.iter().enumerate().for_each(|(at, &row)| places[row] = (arrays.len(), at));
            arrays.push(results);
            open = open.select(settled.into_iter().map(|settled| !settled))?;
        }
        gather(&arrays, &places)
    })
}
