//! A session's workers, and whether a statement is large enough for them.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion_insert_new::settings::{Distribute, Settings};
use url::Url;

use crate::network::{Channels, address_of};

/// A query on fewer bytes of files is faster on the coordinator than shuffled among workers.
const LARGE_SOURCE: u64 = 256 << 20;
/// From this size, workers still pay off if the table to search has at least `LARGE_TABLE` bytes.
const MEDIUM_SOURCE: u64 = 16 << 20;
const LARGE_TABLE: u64 = 10 << 30;

#[derive(Debug)]
pub struct Cluster {
    /// At least one.
    pub urls: Vec<Url>,
    pub channels: Arc<Channels>,
}

impl Cluster {
    pub fn addresses(&self) -> Vec<String> {
        self.urls.iter().map(address_of).collect()
    }

    /// The workers that the statement with these `options` has not lost. `None` if it has lost all.
    pub fn remaining(&self, options: &ConfigOptions) -> Option<Arc<Self>> {
        let lost = Settings::of(options).lost_workers;
        let urls: Vec<_> = self.urls.iter().filter(|url| !lost.contains(&address_of(url))).cloned().collect();
        (!urls.is_empty()).then(|| Arc::new(Self { urls, channels: Arc::clone(&self.channels) }))
    }
}

/// Decides by the session's settings and the bytes in the query's files (`source`) and in the `table`.
pub fn uses_workers(options: &ConfigOptions, source: u64, table: u64) -> bool {
    match Settings::of(options).distribute {
        Distribute::Always => true,
        Distribute::Never => false,
        Distribute::Auto => source >= LARGE_SOURCE || (source >= MEDIUM_SOURCE && table >= LARGE_TABLE),
    }
}
