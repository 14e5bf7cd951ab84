//! Connections between machines: who may call, how it is encrypted, and when silence is failure.

mod address;
mod channels;
mod connector;
mod errors;
mod threads;
mod token;

pub use self::address::{address_of, is_loopback, parse_address};
pub use self::channels::{Channels, require_certificate};
pub use self::connector::{Connector, TaskDispatch};
pub use self::errors::{deepest_cause, permanent_error, timeout_error};
pub use self::threads::NetworkThreads;
pub use self::token::Token;

/// An error travels in a header, and may quote a long row.
pub const MAX_HEADER_BYTES: u32 = 1 << 20;
/// The streams of a connection share its flow-control window, so stalled ones must never fill it.
pub const STREAM_WINDOW: u32 = 1 << 20;
pub const CONNECTION_WINDOW: u32 = 1 << 30;
