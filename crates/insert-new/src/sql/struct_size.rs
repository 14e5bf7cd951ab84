//! Refuses a column whose type has grown without bound.
//!
//! Each `SELECT struct(a, a) AS a` around a query doubles the fields of `a`, and DataFusion's SQL planner
//! visits them all. No plan exists yet that could be measured, so each subquery is checked as it is planned.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use sqlparser::ast::TableFactor;

use super::limits::over_the_limit;
use crate::StatementLimits;

/// `state` must serve one statement only.
pub(super) fn limit_struct_size(state: &mut SessionState) -> Result<()> {
    let max_fields = StatementLimits::of(state.config()).expansion;
    state.register_relation_planner(Arc::new(SizeCheck { max_fields, is_delegating: false.into() }))
}

#[derive(Debug)]
struct SizeCheck {
    max_fields: usize,
    /// Asking DataFusion to plan a relation brings it straight back here.
    is_delegating: AtomicBool,
}

impl RelationPlanner for SizeCheck {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if self.is_delegating.fetch_not(Relaxed) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let plan = context.plan(relation)?;
        if plan.schema().fields().iter().any(|field| room_after(field.data_type(), self.max_fields).is_none())
        {
            return Err(
                over_the_limit(self.max_fields, "fields within one column", "nest fewer structs").into()
            );
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// What is left of `room` after counting the fields within a type. `None` once they do not fit.
fn room_after(data_type: &DataType, room: usize) -> Option<usize> {
    match data_type {
        DataType::Struct(fields) => {
            fields.iter().try_fold(room, |room, field| room_after(field.data_type(), room.checked_sub(1)?))
        }
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => room_after(item.data_type(), room),
        _ => Some(room),
    }
}
