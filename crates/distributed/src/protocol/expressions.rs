//! Expressions on their way to a worker, which has only DataFusion's own functions.

use std::any::Any;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::Schema;
use datafusion::common::{internal_datafusion_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion::object_store::ObjectStore;
use datafusion::object_store::memory::InMemory;
use datafusion::physical_plan::PhysicalExpr;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_expr;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalExprNode;
use insert_new_common::nodes::Plan;
use prost::Message;
use url::Url;

/// The functions that a worker has.
pub static WORKER_CONTEXT: LazyLock<Arc<TaskContext>> = LazyLock::new(|| {
    let runtime = RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(AnyStore)).build_arc();
    SessionStateBuilder::new()
        .with_default_features()
        .with_runtime_env(runtime.unwrap_or_default())
        .build()
        .task_ctx()
});

pub fn pack_expression(expression: &Arc<dyn PhysicalExpr>) -> Option<Vec<u8>> {
    let bytes = serialize_physical_expr(expression, &Builtins).ok()?.encode_to_vec();
    PhysicalExprNode::decode(bytes.as_slice()).is_ok().then_some(bytes)
}

pub fn unpack_expression(
    bytes: &[u8],
    input: &Schema,
    context: &TaskContext,
) -> Result<Arc<dyn PhysicalExpr>> {
    let sent = PhysicalExprNode::decode(bytes).map_err(|error| internal_datafusion_err!("{error}"))?;
    parse_physical_expr(&sent, context, input, &Builtins)
}

/// Functions travel by name. This refuses one that a worker lacks, or knows as something else.
#[derive(Debug)]
pub struct Builtins;

fn require_same(name: &str, ours: &dyn Any, theirs: &dyn Any) -> Result<()> {
    if ours.type_id() == theirs.type_id() { Ok(()) } else { not_impl_err!("workers have another {name}") }
}

impl PhysicalExtensionCodec for Builtins {
    fn try_decode(
        &self,
        _: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        not_impl_err!("workers have only DataFusion's own nodes")
    }

    fn try_encode(&self, node: Plan, _: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        not_impl_err!("workers cannot run {}", node.name())
    }

    fn try_encode_udf(&self, ours: &ScalarUDF, _: &mut Vec<u8>) -> Result<()> {
        require_same(ours.name(), ours.inner().as_ref(), WORKER_CONTEXT.udf(ours.name())?.inner().as_ref())
    }

    fn try_encode_udaf(&self, ours: &AggregateUDF, _: &mut Vec<u8>) -> Result<()> {
        require_same(ours.name(), ours.inner().as_ref(), WORKER_CONTEXT.udaf(ours.name())?.inner().as_ref())
    }

    fn try_encode_udwf(&self, ours: &WindowUDF, _: &mut Vec<u8>) -> Result<()> {
        require_same(ours.name(), ours.inner().as_ref(), WORKER_CONTEXT.udwf(ours.name())?.inner().as_ref())
    }

    fn try_encode_higher_order_function(&self, ours: &HigherOrderUDF, _: &mut Vec<u8>) -> Result<()> {
        let theirs = WORKER_CONTEXT.higher_order_function(ours.name())?;
        require_same(ours.name(), ours.inner().as_ref(), theirs.inner().as_ref())
    }
}

/// Reading back a scan of Parquet asks for its store, which is then never used.
#[derive(Debug)]
struct AnyStore;

impl ObjectStoreRegistry for AnyStore {
    fn register_store(&self, _: &Url, _: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        None
    }

    fn get_store(&self, _: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(InMemory::new()))
    }
}
