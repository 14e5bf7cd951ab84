//! Plans on their way to workers: which may go, and how they are cut into stages and tasks.

mod files;
pub mod portable;
pub mod stages;
mod stock_nodes;

pub use self::portable::survives_round_trip;
pub use self::stock_nodes::{scan_of, window_functions};

use std::sync::Arc;

use datafusion::common::not_impl_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use crate::nodes::{pack_node, unpack_node};

/// Serialises the nodes of `INSERT NEW`.
#[derive(Debug)]
pub struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(unpack_node(bytes, inputs)?)
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        *bytes = pack_node(node.as_ref())?
            .ok_or_else(|| not_impl_datafusion_err!("workers cannot run {}", node.name()))?;
        Ok(())
    }
}
