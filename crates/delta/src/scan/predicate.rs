//! Prunes by a query's predicate, with DataFusion's `PruningPredicate` over our widened bounds.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Decimal128Array, Int64Array, StringViewArray, UInt64Array};
use arrow::compute::{cast, cast_with_options};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_expr::expressions::{CastExpr, TryCastExpr};
use datafusion::physical_expr::utils::{Guarantee, collect_columns};
use datafusion::physical_expr::{conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::PhysicalExpr;
use insert_new_common::keys::{KeyValue, Keys, wide_decimal};
use itertools::Itertools;

use super::file_scan::FileScan;
use super::filter::ScanFilter;
use crate::log::ValueRange;
use crate::metadata::STRICT;

#[derive(Debug)]
pub struct PredicateFilter {
    predicate: Arc<PruningPredicate>,
    columns: Vec<usize>,
    /// The name and the stored type of each of `columns`.
    fields: Vec<(String, DataType)>,
    required: Vec<(usize, Keys)>,
}

impl PredicateFilter {
    pub(super) fn for_scan(scan: &FileScan, predicate: &Arc<dyn PhysicalExpr>) -> Option<Self> {
        Self::new(scan.schema(), predicate, |column| scan.stored_column(column).physical.data_type().clone())
    }

    /// `None` if statistics can say nothing about `predicate`, which reads `schema`. A column's bounds are
    /// of its `stored_type`.
    pub fn new(
        schema: SchemaRef,
        predicate: &Arc<dyn PhysicalExpr>,
        stored_type: impl Fn(usize) -> DataType,
    ) -> Option<Self> {
        // DataFusion casts the bounds as if every cast kept their order.
        let predicate = snapshot_physical_expr(Arc::clone(predicate)).ok()?;
        let sound =
            split_conjunction(&predicate).into_iter().filter(|term| !has_reordering_cast(term, &schema));
        let predicate = conjunction_opt(sound.cloned())?;
        let predicate = PruningPredicateBuilder::new().with_file_schema(schema).build(predicate)?;
        let columns =
            collect_columns(predicate.orig_expr()).iter().map(|column| column.index()).sorted().collect_vec();
        let field = |&column: &usize| (predicate.schema().field(column).name().clone(), stored_type(column));
        let fields = columns.iter().map(field).collect_vec();
        let listed = predicate.literal_guarantees().iter().filter(|listed| listed.guarantee == Guarantee::In);
        let required = listed.filter_map(|listed| {
            let at = fields.iter().position(|(name, _)| *name == listed.column.name)?;
            let values = ScalarValue::iter_to_array(listed.literals.iter().cloned()).ok()?;
            Some((at, Keys::new([&cast_with_options(&values, &fields[at].1, &STRICT).ok()?]).ok()?))
        });
        Some(Self { required: required.collect(), predicate, columns, fields })
    }
}

fn has_reordering_cast(term: &Arc<dyn PhysicalExpr>, schema: &Schema) -> bool {
    let reorders = |expr: &Arc<dyn PhysicalExpr>| {
        let cast = expr.downcast_ref::<CastExpr>().map(CastExpr::expr);
        match cast.or(expr.downcast_ref::<TryCastExpr>().map(TryCastExpr::expr)) {
            Some(input) => Ok(!keeps_order(&input.data_type(schema)?, &expr.data_type(schema)?)),
            None => Ok(false),
        }
    };
    term.exists(reorders).unwrap_or(true)
}

fn keeps_order(from: &DataType, to: &DataType) -> bool {
    use DataType::{Date32, Dictionary, Timestamp};
    match (from, to) {
        (Dictionary(_, from), to) => keeps_order(from, to),
        (from, Dictionary(_, to)) => keeps_order(from, to),
        (Date32 | Timestamp(..), Date32 | Timestamp(..)) => true,
        _ => (from.is_numeric() && to.is_numeric()) || (from.is_string() && to.is_string()),
    }
}

impl ScanFilter for PredicateFilter {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn may_match(&self, containers: &[Vec<ValueRange<'_>>]) -> Vec<bool> {
        // A widened bound may fail a cast that every stored value would pass.
        self.predicate
            .prune(&RangeStatistics { fields: &self.fields, containers })
            .unwrap_or_else(|_| vec![true; containers.len()])
    }

    fn required_values(&self) -> Vec<(usize, &Keys)> {
        self.required.iter().map(|(at, values)| (*at, values)).collect()
    }
}

struct RangeStatistics<'a> {
    fields: &'a [(String, DataType)],
    containers: &'a [Vec<ValueRange<'a>>],
}

impl<'a> RangeStatistics<'a> {
    fn ranges(&self, column: &Column) -> Option<(impl Iterator<Item = ValueRange<'a>>, &DataType)> {
        let at = self.fields.iter().position(|(name, _)| *name == column.name)?;
        Some((self.containers.iter().map(move |ranges| ranges[at]), &self.fields[at].1))
    }
}

/// The predicate only asks whether none, some or all rows are NULL, so each container counts as two rows.
const ROWS: u64 = 2;

impl PruningStatistics for RangeStatistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        let (ranges, data_type) = self.ranges(column)?;
        to_array(ranges.map(|range| range.min), data_type, false)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        let (ranges, data_type) = self.ranges(column)?;
        to_array(ranges.map(|range| range.max), data_type, true)
    }

    fn num_containers(&self) -> usize {
        self.containers.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let nulls =
            |range: ValueRange<'_>| if range.may_hold_value { u64::from(range.may_hold_null) } else { ROWS };
        Some(Arc::new(UInt64Array::from_iter_values(self.ranges(column)?.0.map(nulls))))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_value(ROWS, self.containers.len())))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

/// Bounds in canonical form, back in the column's type. NULL is unknown.
fn to_array<'a>(
    bounds: impl Iterator<Item = KeyValue<'a>>,
    data_type: &DataType,
    is_max: bool,
) -> Option<ArrayRef> {
    let word = |bound| if let KeyValue::Word(word) = bound { Some(word) } else { None };
    let array: ArrayRef = match data_type {
        DataType::Decimal128(..) => {
            let unscaled = |bound| match bound {
                KeyValue::Bytes(form) => Some(wide_decimal(form)),
                other => word(other).map(i128::from),
            };
            Arc::new(bounds.map(unscaled).collect::<Decimal128Array>().with_data_type(data_type.clone()))
        }
        DataType::Utf8View => {
            let text = |bound| {
                let KeyValue::Bytes(bytes) = bound else { return None };
                let text = str::from_utf8(bytes).ok()?;
                if is_max { above_all_starting_with(text) } else { Some(text.to_owned()) }
            };
            Arc::new(bounds.map(text).collect::<StringViewArray>())
        }
        other if other.is_integer() || other.is_temporal() || *other == DataType::Boolean => {
            Arc::new(bounds.map(word).collect::<Int64Array>())
        }
        // That includes floats: their bounds leave out NaN, which sorts first or last by its sign.
        _ => return None,
    };
    cast(&array, data_type).ok()
}

/// A logged maximum may have been cut short, so `ab` becomes `ac`.
fn above_all_starting_with(prefix: &str) -> Option<String> {
    let mut text = prefix.to_owned();
    let last = text.pop()?;
    text.push((last..=char::MAX).nth(1)?);
    Some(text)
}
