//! The operators and functions that query JSON text, from datafusion-functions-json.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, lit};
use datafusion_functions_json::udfs::{json_as_text_udf, json_get_json_udf};
use insert_new_common::invalid;
use sqlparser::ast::BinaryOperator;

/// The session's own functions and operators win over these.
pub fn register_json_functions(state: &mut SessionState) -> Result<()> {
    let own = state.scalar_functions().clone();
    state.register_expr_planner(Arc::new(JsonOperators))?;
    datafusion_functions_json::register_all(state)?;
    for (name, function) in own {
        if state.scalar_functions().get(&name) != Some(&function) {
            state.register_udf(function)?;
        }
    }
    Ok(())
}

/// `->` gives JSON text, as in PostgreSQL. The crate's own gives a union, which no table can store and which
/// passes decimals through a float.
#[derive(Debug)]
struct JsonOperators;

impl ExprPlanner for JsonOperators {
    fn plan_binary_op(&self, raw: RawBinaryExpr, _: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let function = match raw.op {
            BinaryOperator::Arrow | BinaryOperator::HashArrow => json_get_json_udf(),
            BinaryOperator::LongArrow | BinaryOperator::HashLongArrow => json_as_text_udf(),
            _ => return Ok(PlannerResult::Original(raw)),
        };
        let takes_path = matches!(raw.op, BinaryOperator::HashArrow | BinaryOperator::HashLongArrow);
        let right = match raw.right.as_literal().and_then(|path| path.try_as_str()?).filter(|_| takes_path) {
            Some(path) => path_list(path)?,
            None => raw.right,
        };
        Ok(PlannerResult::Planned(function.call(vec![raw.left, right])))
    }
}

/// PostgreSQL's `'{tags,0}'` as a list. The crate would take it for one member's name.
fn path_list(path: &str) -> Result<Expr> {
    let steps =
        path.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).filter(|steps| !steps.contains('"'));
    let steps =
        steps.ok_or_else(|| invalid!("'{path}' is not a path; write it as '{{a,b}}' or as ['a', 'b']"))?;
    let steps: Vec<ScalarValue> = steps.split_terminator(',').map(|step| step.trim().into()).collect();
    Ok(lit(ScalarValue::List(ScalarValue::new_list_nullable(&steps, &DataType::Utf8))))
}
