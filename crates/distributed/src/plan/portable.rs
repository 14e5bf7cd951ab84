//! Finds out whether a worker would get a plan unchanged, by serialising it and reading it back.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, PhysicalExpr, displayable};
use datafusion_proto::physical_plan::to_proto::{
    serialize_physical_expr, serialize_physical_expr_with_converter,
};
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalPlanNodeExt, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::physical_plan_node::PhysicalPlanType;
use datafusion_proto::protobuf::{PhysicalExprNode, PhysicalExtensionNode, PhysicalPlanNode};
use insert_new_common::nodes::Plan;
use prost::Message;

use super::files;
use super::stock_nodes::{scan_of, window_functions};
use crate::nodes::is_our_source;
use crate::protocol::{Builtins, WORKER_CONTEXT};

/// How many nodes may later be put above the query's own. They count towards protobuf's nesting limit.
const MAX_ADDED_NODES: usize = 6;

/// The nodes whose serialised forms were compared with their fields. Do so again for a new DataFusion.
const KNOWN_NODES: [&str; 22] = [
    "AggregateExec",
    "BoundedWindowAggExec",
    "BufferExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "CrossJoinExec",
    "FilterExec",
    "GlobalLimitExec",
    "HashJoinExec",
    "InterleaveExec",
    "LazyMemoryExec",
    "LocalLimitExec",
    "NestedLoopJoinExec",
    "ProjectionExec",
    "RepartitionExec",
    "SortExec",
    "SortExec(TopK)",
    "SortMergeJoinExec",
    "SortPreservingMergeExec",
    "UnionExec",
    "UnnestExec",
    "WindowAggExec",
];

/// Whether a worker would run `node` as this session does. Its inputs are known to pass.
pub fn survives_round_trip(node: &Plan) -> bool {
    if !scan_of(node.as_ref()).map_or(KNOWN_NODES.contains(&node.name()), files::is_plain) {
        return false;
    }
    // A series loses its projection on the way, which shows only once it runs.
    if node.is::<LazyMemoryExec>() && node.schema().fields.is_empty() {
        return false;
    }
    let round_trip = RoundTrip { skips_leaves: !node.children().is_empty(), ..RoundTrip::default() };
    let decoded = round_trip.execution_plan_to_proto(node, &Builtins).and_then(|sent| {
        let nested = (0..MAX_ADDED_NODES).fold(sent.clone(), |input, _| extension(Vec::new(), vec![input]));
        PhysicalPlanNode::decode(nested.encode_to_vec().as_slice())
            .map_err(|e| internal_datafusion_err!("{e}"))?;
        round_trip.decode(&sent)
    });
    let shown = |node: &Plan| files::without_hints(&displayable(node.as_ref()).one_line().to_string());
    let shape = |node: &Plan| {
        let types: Vec<_> = node.schema().fields.iter().map(|field| field.data_type().clone()).collect();
        (types, window_flags(node.as_ref()), node.fetch(), node.output_partitioning().partition_count())
    };
    // Serialising silently drops what it does not know, so compare the result with the original.
    decoded.is_ok_and(|decoded| {
        shape(&decoded) == shape(node) && (round_trip.has_subquery.get() || shown(&decoded) == shown(node))
    })
}

/// For each window function, how often it is reversed, ignores NULLs or has a `FILTER`. Serialising drops all
/// three, EXPLAIN does not show them, and the fields are private.
fn window_flags(node: &dyn ExecutionPlan) -> Vec<[usize; 3]> {
    let flags = |text: String| {
        ["is_reversed: true", "ignore_nulls: true", "filter: Some"].map(|flag| text.matches(flag).count())
    };
    window_functions(node).iter().map(|function| flags(format!("{function:?}"))).collect()
}

/// Replaces each scalar subquery in `plan` with its value. The coordinator has run them by now.
pub fn inline_subqueries(plan: Plan) -> Result<Transformed<Plan>> {
    let round_trip = RoundTrip { needs_values: true, ..RoundTrip::default() };
    let sent = round_trip.execution_plan_to_proto(&plan, &Builtins)?;
    Ok(if round_trip.has_subquery.get() {
        Transformed::yes(round_trip.decode(&sent)?)
    } else {
        Transformed::no(plan)
    })
}

/// Serialises a plan and reads it back. Nodes that need no testing are swapped for placeholders meanwhile.
#[derive(Default)]
struct RoundTrip {
    skips_leaves: bool,
    /// Whether a subquery that has not run is an error. Otherwise it stands as NULL.
    needs_values: bool,
    skipped: RefCell<Vec<Plan>>,
    has_subquery: Cell<bool>,
}

impl RoundTrip {
    fn decode(&self, sent: &PhysicalPlanNode) -> Result<Plan> {
        self.proto_to_execution_plan(sent, &PhysicalPlanDecodeContext::new(&WORKER_CONTEXT, &Builtins))
    }
}

impl PhysicalProtoConverterExtension for RoundTrip {
    fn execution_plan_to_proto(
        &self,
        plan: &Plan,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalPlanNode> {
        if !(is_our_source(plan.as_ref()) || self.skips_leaves && plan.children().is_empty()) {
            return PhysicalPlanNode::try_from_physical_plan_with_converter(Arc::clone(plan), codec, self);
        }
        let mut skipped = self.skipped.borrow_mut();
        skipped.push(Arc::clone(plan));
        Ok(extension((skipped.len() - 1).to_le_bytes().to_vec(), Vec::new()))
    }

    fn proto_to_execution_plan(
        &self,
        sent: &PhysicalPlanNode,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Plan> {
        let Some(PhysicalPlanType::Extension(stand_in)) = &sent.physical_plan_type else {
            return self.default_proto_to_execution_plan(sent, context);
        };
        let place = stand_in.node.as_slice().try_into().map(usize::from_le_bytes).ok();
        place
            .and_then(|place| self.skipped.borrow().get(place).cloned())
            .ok_or_else(|| internal_datafusion_err!("a node is lost"))
    }

    fn physical_expr_to_proto(
        &self,
        expression: &Arc<dyn PhysicalExpr>,
        codec: &dyn PhysicalExtensionCodec,
    ) -> Result<PhysicalExprNode> {
        if expression.downcast_ref::<ScalarSubqueryExpr>().is_none() {
            return serialize_physical_expr_with_converter(expression, codec, self);
        }
        self.has_subquery.set(true);
        let value = match expression.evaluate(&RecordBatch::new_empty(Arc::new(Schema::empty()))) {
            Ok(ColumnarValue::Scalar(value)) => value,
            _ if self.needs_values => return Err(internal_datafusion_err!("a subquery has not run")),
            _ => ScalarValue::try_new_null(&expression.data_type(&Schema::empty())?)?,
        };
        serialize_physical_expr(&(Arc::new(Literal::new(value)) as _), codec)
    }

    fn proto_to_physical_expr(
        &self,
        sent: &PhysicalExprNode,
        input: &Schema,
        context: &PhysicalPlanDecodeContext<'_>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        self.default_proto_to_physical_expr(sent, input, context)
    }
}

fn extension(node: Vec<u8>, inputs: Vec<PhysicalPlanNode>) -> PhysicalPlanNode {
    PhysicalPlanNode {
        physical_plan_type: Some(PhysicalPlanType::Extension(PhysicalExtensionNode { node, inputs })),
    }
}
