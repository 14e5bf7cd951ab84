//! The nodes of a statement that runs on workers, and how those that run there are sent.

mod lanes;
mod on_coordinator;
mod on_workers;
mod order;
mod route;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

pub use self::lanes::LanesExec;
pub(in crate::exec) use self::on_coordinator::OnCoordinatorExec;
pub(in crate::exec) use self::on_workers::OnWorkersExec;
pub(crate) use self::on_workers::OnWorkersRule;
pub(in crate::exec) use self::order::OrderExec;
pub(in crate::exec) use self::route::RouteExec;
use super::only;
use crate::Result;
use crate::exec::spread::{Blob, Route, Rows, garbled};

/// Starts an order, which is JSON already and may be large.
const ORDER: u8 = b'!';

#[derive(Serialize, Deserialize)]
enum Packed {
    Lanes(Blob, Vec<Vec<Rows>>),
    Route(Blob, Route, u32),
}

/// Whether `node` is a source of ours that stands for rows which workers will have.
pub fn is_our_source(node: &dyn ExecutionPlan) -> bool {
    node.is::<LanesExec>() || node.is::<OnCoordinatorExec>()
}

/// Whether `node` is ours, and treats each row by itself.
pub fn is_row_wise(node: &dyn ExecutionPlan) -> bool {
    node.is::<RouteExec>()
}

/// `node` without its inputs. `None` if it is not one of ours.
pub fn pack_node(node: &dyn ExecutionPlan) -> Result<Option<Vec<u8>>> {
    let packed = if let Some(node) = node.downcast_ref::<OrderExec>() {
        return Ok(Some([&[ORDER], node.order.as_ref()].concat()));
    } else if let Some(node) = node.downcast_ref::<LanesExec>() {
        Packed::Lanes(Blob::of_schema(&node.schema())?, node.by_partition())
    } else if let Some(node) = node.downcast_ref::<RouteExec>() {
        Packed::Route(Blob::of_schema(&node.schema())?, node.route, node.shuffle)
    } else {
        return Ok(None);
    };
    serde_json::to_vec(&packed).map(Some).map_err(garbled)
}

/// The inverse of [`pack_node`].
pub fn unpack_node(bytes: &[u8], inputs: &[Arc<dyn ExecutionPlan>]) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(order) = bytes.strip_prefix(&[ORDER]) {
        return Ok(Arc::new(OrderExec::new(order.into(), inputs.first().cloned())));
    }
    Ok(match serde_json::from_slice(bytes).map_err(garbled)? {
        Packed::Lanes(schema, lanes) => Arc::new(LanesExec::new(schema.schema()?, lanes, 1)),
        Packed::Route(schema, route, shuffle) => {
            Arc::new(RouteExec::new(only(inputs.to_vec())?, route, shuffle, schema.schema()?))
        }
    })
}
