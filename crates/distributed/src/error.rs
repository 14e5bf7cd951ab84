//! The error of setting up workers.

/// An address, a token or a certificate that cannot be used.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub(crate) String);
