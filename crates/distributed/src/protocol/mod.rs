//! The messages between the coordinator and its workers. Both run one version, so the format may change.

mod blob;
mod errors;
mod expressions;
mod messages;
mod spec;

pub use self::blob::{Blob, invalid_message};
pub use self::errors::{attribute_to_worker, decode_error, encode_error, worker_failed};
pub use self::expressions::{Builtins, WORKER_CONTEXT, pack_expression, unpack_expression};
pub use self::messages::{
    ChosenRows, Files, HoldReport, IndexState, ReceivedCounts, Route, RowSource, ShardReport, WorkerRequest,
    version,
};
pub use self::spec::{PortableInsert, ShardSpec};
