//! What the worker and the server have in common: their secret and their TLS.

use std::path::{Path, PathBuf};

use clap::{Args, ValueHint};
use insert_new_server::Security;

use crate::failure::Failure;

#[derive(Debug, Args)]
pub struct TlsArguments {
    /// Serve TLS with this PEM certificate chain
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Listen off loopback without encryption
    #[arg(long, conflicts_with = "tls_cert")]
    no_tls: bool,
}

impl TlsArguments {
    pub fn security(&self) -> Result<Security, Failure> {
        Ok(match self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            Some((certificate, key)) => Security::Tls { certificate: read(certificate)?, key: read(key)? },
            None if self.no_tls => Security::Plain,
            None => Security::Loopback,
        })
    }
}

/// A secret is not a flag, because every user of the machine can read a command line.
pub fn secret(variable: &str, holders: &str) -> Result<String, Failure> {
    std::env::var(variable).ok().filter(|token| !token.trim().is_empty()).ok_or_else(|| {
        Failure::Usage(format!(
            "{variable} is not set; give {holders} the same secret in it, such as one from `openssl rand -hex 32`"
        ))
    })
}

pub fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    std::fs::read(path).map_err(|error| Failure::Usage(format!("cannot read '{}': {error}", path.display())))
}
