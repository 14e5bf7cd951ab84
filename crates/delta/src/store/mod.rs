//! Object stores, and a table's folder in one.

mod connection;
mod durable;
mod location;
mod options;
mod redacted;
mod root;
#[cfg(feature = "s3")]
mod s3;
mod timeout;
mod upload;

pub use self::connection::Store;
pub use self::location::{looks_like_path, parse_location, with_scheme};
pub use self::root::{PRIVATE_FOLDER, SCRATCH_PREFIX, TableRoot};
pub use self::timeout::DEFAULT_TIMEOUT;
pub(crate) use self::timeout::RequestTimeout;
pub use self::upload::Upload;
