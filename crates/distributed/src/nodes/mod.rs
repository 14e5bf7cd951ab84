//! The plan nodes of a statement that runs on workers, and their serialisation.

mod on_coordinator;
mod request;
mod route;
mod scan;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion_insert_new::Result;
use insert_new_common::nodes::only_child;
use serde::{Deserialize, Serialize};

use crate::protocol::{Blob, Route, RowSource, invalid_message};

pub use self::on_coordinator::OnCoordinatorExec;
pub use self::scan::WorkerScanExec;

pub use self::request::RequestExec;
pub use self::route::RouteExec;

/// The first byte of a serialised `RequestExec`. Its request is JSON already, and may be large.
const REQUEST: u8 = b'!';

#[derive(Serialize, Deserialize)]
enum Packed {
    Scan(Blob, Vec<Vec<RowSource>>),
    Route(Blob, Route, u32),
}

/// Whether `node` is one of this crate's nodes that supply rows to workers.
pub fn is_our_source(node: &dyn ExecutionPlan) -> bool {
    node.is::<WorkerScanExec>() || node.is::<OnCoordinatorExec>()
}

/// Whether `node` is ours, and treats each row by itself.
pub fn is_row_wise(node: &dyn ExecutionPlan) -> bool {
    node.is::<RouteExec>()
}

/// Serialises `node` without its inputs. `None` if it is not one of ours.
pub fn pack_node(node: &dyn ExecutionPlan) -> Result<Option<Vec<u8>>> {
    let packed = if let Some(node) = node.downcast_ref::<RequestExec>() {
        return Ok(Some([&[REQUEST], node.request.as_ref()].concat()));
    } else if let Some(node) = node.downcast_ref::<WorkerScanExec>() {
        Packed::Scan(Blob::of_schema(&node.schema())?, node.by_partition())
    } else if let Some(node) = node.downcast_ref::<RouteExec>() {
        Packed::Route(Blob::of_schema(&node.schema())?, node.route, node.shuffle)
    } else {
        return Ok(None);
    };
    serde_json::to_vec(&packed).map(Some).map_err(invalid_message)
}

/// The inverse of [`pack_node`].
pub fn unpack_node(bytes: &[u8], inputs: &[Arc<dyn ExecutionPlan>]) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(request) = bytes.strip_prefix(&[REQUEST]) {
        return Ok(Arc::new(RequestExec::new(request.into(), inputs.first().cloned())));
    }
    Ok(match serde_json::from_slice(bytes).map_err(invalid_message)? {
        Packed::Scan(schema, splits) => Arc::new(WorkerScanExec::new(schema.schema()?, splits, 1)),
        Packed::Route(schema, route, shuffle) => {
            Arc::new(RouteExec::new(only_child(inputs.to_vec())?, route, shuffle, schema.schema()?))
        }
    })
}
