//! Carries each row's file and line to the end of a query, so that the quarantine can say where a row came from.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Projection};
use datafusion_insert_new::source_files::ORIGIN_COLUMNS;

use crate::table::FileTable;

/// `plan` with the origin columns last. `None` unless each of its rows comes from one row of a file.
pub fn with_origins(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let Some(extended) = extend(plan)? else { return Ok(None) };
    let last = extended.schema().fields().last().map(|field| field.name().as_str());
    Ok((last == Some(ORIGIN_COLUMNS[1])).then_some(extended))
}

fn extend(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    use LogicalPlan::{Filter, Join, Limit, Sort, SubqueryAlias, TableScan, Window};
    match plan {
        TableScan(scan) => {
            let table = source_as_provider(&scan.source).ok();
            let Some(files) = table.as_deref().and_then(|table| table.downcast_ref::<FileTable>()) else {
                return Ok(None);
            };
            let source = provider_as_source(Arc::new(files.with_origins()));
            LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build().map(Some)
        }
        LogicalPlan::Projection(projection) => {
            let Some(input) = extend(&projection.input)? else { return Ok(None) };
            let mut expressions = projection.expr.clone();
            for name in ORIGIN_COLUMNS {
                expressions.push(Expr::Column(Column::from(
                    input.schema().qualified_field_with_unqualified_name(name)?,
                )));
            }
            Ok(Some(LogicalPlan::Projection(Projection::try_new(expressions, Arc::new(input))?)))
        }
        Filter(_) | Sort(_) | Limit(_) | SubqueryAlias(_) | Window(_) | Join(_) => {
            let mut inputs: Vec<_> = plan.inputs().into_iter().cloned().collect();
            // Only these joins give the columns of both sides.
            let sides = match plan {
                Join(join)
                    if !matches!(
                        join.join_type,
                        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
                    ) =>
                {
                    0
                }
                _ => inputs.len(),
            };
            for side in 0..sides {
                if let Some(extended) = extend(&inputs[side])? {
                    inputs[side] = extended;
                    return plan.with_new_exprs(plan.expressions(), inputs).map(Some);
                }
            }
            Ok(None)
        }
        _ => Ok(None),
    }
}
