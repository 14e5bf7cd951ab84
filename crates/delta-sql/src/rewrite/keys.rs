//! The equalities of a MERGE's `ON`, by which the source's own keys choose the stored rows to read.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Join, LogicalPlan, Operator};
use datafusion::physical_plan::PhysicalExpr;
use datafusion_insert_new::Result;
use insert_new_common::keys::Keys;
use insert_new_delta::metadata::{TableMetadata, is_padded, working_type};
use insert_new_delta::scan::unpadded;
use insert_new_delta::write::Conversion;
use itertools::Itertools;

/// They only narrow the search: the join still tests the whole condition. So the keys may match more rows than
/// it does, but never fewer.
#[derive(Default)]
pub(super) struct MergeKeys {
    /// Positions among the table's columns.
    pub columns: Vec<usize>,
    /// For each, its field and the source's value.
    values: Vec<(FieldRef, Arc<dyn PhysicalExpr>)>,
}

impl MergeKeys {
    /// `matches` joins the source to the table.
    pub fn of(matches: &LogicalPlan, metadata: &TableMetadata, state: &SessionState) -> Result<Self> {
        let mut keys = Self::default();
        matches.apply(|node| {
            let LogicalPlan::Join(Join { left, right, filter: Some(on), .. }) = node else {
                return Ok(TreeNodeRecursion::Continue);
            };
            for term in split_conjunction(on) {
                if let Expr::BinaryExpr(BinaryExpr {
                    left: a,
                    op: Operator::Eq | Operator::IsNotDistinctFrom,
                    right: b,
                }) = unnested(term)
                {
                    for (stored, given) in [(a, b), (b, a)] {
                        keys.add(stored, given, (right.schema(), left.schema()), metadata, state);
                    }
                }
            }
            Ok(TreeNodeRecursion::Stop)
        })?;
        Ok(keys)
    }

    fn add(
        &mut self,
        stored: &Expr,
        given: &Expr,
        (target, source): (&DFSchema, &DFSchema),
        metadata: &TableMetadata,
        state: &SessionState,
    ) {
        // The keys of a CHAR(n) are compared without their padding, as the join compares them.
        let (stored, is_trimmed) = match stored {
            Expr::ScalarFunction(call) if call.name() == "rtrim" && call.args.len() == 1 => {
                (&call.args[0], true)
            }
            other => (other, false),
        };
        if let Expr::Column(stored) = stored
            && target.has_column(stored)
            && let Some((column, field)) = metadata.columns.find(&stored.name)
            && (is_padded(field) || !is_trimmed)
&& !self.columns.contains(&column)
            && !given.is_volatile()
            && given.any_column_refs()
            // This fails for a value that reads the table, or has a subquery.
            && let Ok(value) = state.create_physical_expr(given.clone(), source)
            && value.data_type(source.as_arrow()).is_ok_and(|given| compares_exactly(&given, field.data_type()))
        {
            self.columns.push(column);
            self.values.push((Arc::clone(field), value));
        }
    }

    /// The keys of some source rows, as the table would store them. One that it cannot store becomes NULL.
    pub fn evaluate(&self, rows: &[RecordBatch]) -> Result<Keys> {
        let column = |(field, value): &(FieldRef, Arc<dyn PhysicalExpr>)| {
            let convert = |batch: &RecordBatch| {
                let values = value.evaluate(batch)?.into_array(batch.num_rows())?;
                let (values, _) = Conversion { zone: None, exact: true }
                    .apply(&values, &working_type(field.data_type()))?;
                Ok(if is_padded(field) { unpadded(&values) } else { values })
            };
            let parts: Vec<_> = rows.iter().map(convert).collect::<Result<_>>()?;
            Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
        };
        Keys::new(&self.values.iter().map(column).collect::<Result<Vec<_>>>()?)
    }
}

fn unnested(term: &Expr) -> &Expr {
    if let Expr::Alias(alias) = term { unnested(&alias.expr) } else { term }
}

/// Whether DataFusion takes two values of these types for equal only if they are the same value.
fn compares_exactly(given: &DataType, stored: &DataType) -> bool {
    use DataType::{Date32, Decimal128, Dictionary, Timestamp};
    match (given, stored) {
        (Dictionary(_, given), _) => compares_exactly(given, stored),
        (Timestamp(unit, zone), Timestamp(stored_unit, stored_zone)) => {
            unit <= stored_unit && zone.is_some() == stored_zone.is_some()
        }
        (Date32, Date32) => true,
        (Decimal128(_, scale), Decimal128(_, stored_scale)) => scale == stored_scale,
        _ if given.is_integer() => stored.is_integer() || matches!(stored, Decimal128(_, 0)),
        _ => {
            (given.is_string() && stored.is_string())
                || (given == stored && !stored.is_nested() && !stored.is_binary())
        }
    }
}
