//! What the coordinator and its workers say to each other. Both are of one version, so it may change.

mod blob;
mod errors;
mod expressions;
mod messages;
mod spec;

pub use self::blob::{Blob, garbled};
pub use self::errors::{blame, seal, unseal, worker_failed};
pub use self::expressions::{Builtins, LIKE_A_WORKER};
pub use self::messages::{
    Arrival, ChosenRows, Files, Holding, IndexState, Route, RowSource, ShardReport, WorkerRequest, version,
};
pub use self::spec::{PortableInsert, ShardSpec};
