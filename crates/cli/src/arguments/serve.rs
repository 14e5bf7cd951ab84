//! The flags of `insert-new serve`.

use std::time::Duration;

use clap::{Args, ValueEnum, ValueHint};
use datafusion_delta_sql::Destructive;
use insert_new_server::ServerOptions;

use super::listening::{TlsArguments, secret};
use super::size::parse_size;
use super::{Errors, parse_interval};
use crate::failure::Failure;

/// Take rows over HTTP into the tables of a warehouse, each key once.
///
/// Clients POST to /v1/tables/NAME/rows, with the secret in INSERT_NEW_SERVER_TOKEN as their bearer
/// token. Once ready, it prints its address.
#[derive(Debug, Args)]
pub struct ServeArguments {
    /// The folder or URL whose tables can be written, if they have a primary key or pinned keys
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    warehouse: String,

    /// Port 0 takes a free one. Off loopback, give --tls-cert or --no-tls
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7734")]
    listen: String,

    /// Refuse a larger body, as it is sent or once it is unzipped
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "16M")]
    max_request_size: usize,

    /// How long a request may take to send its headers, to send its body, and to be committed
    #[arg(long, value_name = "DURATION", value_parser = parse_interval, default_value = "30s")]
    timeout: Duration,

    /// Spill to disk beyond this size, such as 512M or 4G [default: 60% of the memory available]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// Allow upkeep: compacting small files and removing expired log entries, or only the kinds listed
    #[arg(long, value_name = "KINDS", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    #[arg(default_missing_value = "compaction,vacuum")]
    allow_destructive: Vec<Upkeep>,

    /// How warnings are written to standard error
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t = Errors::Text)]
    pub errors: Errors,

    #[command(flatten)]
    tls: TlsArguments,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Upkeep {
    Compaction,
    Vacuum,
}

impl ServeArguments {
    pub fn options(&self) -> Result<ServerOptions, Failure> {
        Ok(ServerOptions {
            listen: self.listen.clone(),
            warehouse: self.warehouse.clone(),
            token: secret("INSERT_NEW_SERVER_TOKEN", "the server and its clients")?,
            security: self.tls.security()?,
            max_request_bytes: self.max_request_size,
            timeout: self.timeout,
        })
    }

    pub fn allowed(&self) -> Vec<Destructive> {
        let kind = |upkeep: &Upkeep| match upkeep {
            Upkeep::Compaction => Destructive::Compaction,
            Upkeep::Vacuum => Destructive::Vacuum,
        };
        self.allow_destructive.iter().map(kind).collect()
    }
}
