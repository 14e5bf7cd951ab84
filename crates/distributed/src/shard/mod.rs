//! A worker's side of a statement: the shard of the batch that it holds, and the requests that it handles.

mod receive;
mod route;
mod rows;
mod sizes;
mod state;
mod task;

pub use self::route::routed_schema;
pub use self::rows::new_rows_schema;
pub use self::task::{WorkerState, WorkerTask};
