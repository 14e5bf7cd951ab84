//! Reads bytes that a client has sent, as `SELECT *` of a file would be read, but without a query to plan.

use datafusion::execution::SessionState;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Destination, Guess};
use insert_new_common::nodes::Plan;
use tempfile::SpooledData;

use crate::error::FileError;
use crate::file_set::{FileSet, Origin};
pub use crate::format::Format;
use crate::input::{Input, TempCopy};
use crate::options::Options;
use crate::query::wants_by_name;
use crate::source::{Mentions, Source, Wants};

/// The most that an upload should keep in memory. So much is parsed without leaving the caller's thread.
pub const MAX_BYTES_IN_MEMORY: usize = 128 << 10;

/// The types in which a table wants its columns read.
pub struct ColumnTypes(Wants);

impl ColumnTypes {
    pub fn of(destination: &Destination) -> Self {
        Self(wants_by_name(destination))
    }
}

/// It can be scanned any number of times.
pub struct Upload(Source);

pub struct UploadScan {
    pub plan: Plan,
    /// The columns that the table lacks, so that their types were inferred.
    pub guesses: Vec<Guess>,
    pub warnings: Vec<String>,
}

impl Upload {
    /// Runs the first pass. `name` stands for the file in messages, and `options` are those of the format's reader.
    pub async fn open(
        state: &SessionState,
        name: &str,
        (data, size): (SpooledData, u64),
        format: Format,
        options: &[(String, String)],
    ) -> Result<Self> {
        let options = Options::parse(state, format, options)?;
        let input = match data {
            SpooledData::InMemory(bytes) => Input::in_memory(name, bytes.into_inner().into()),
            SpooledData::OnDisk(file) => Input::piped(name, TempCopy::adopt(file, size)),
        };
        // The readers would unpack it to any size.
        if input.is_compressed().await.map_err(|error| error.in_file(name))? {
            let problem = "it is compressed; send it plain, or gzipped once with Content-Encoding: gzip";
            return Err(FileError::new(problem).in_file(name));
        }
        let files = FileSet::open(state, Origin::One(Box::new(input)), format, options, None).await?;
        Source::new(files, &Mentions::default()).map(Self)
    }

    /// `with_origins` adds each row's file and line, for a quarantine.
    pub async fn scan(
        &self,
        state: &SessionState,
        types: &ColumnTypes,
        with_origins: bool,
    ) -> Result<UploadScan> {
        let mut table = self.0.table(&types.0)?;
        let unknown = self.0.keys().enumerate().filter(|(_, key)| !types.0.contains_key(*key));
        let guesses = unknown
            .filter_map(|(column, key)| Some(Guess { column, inference: self.0.inference_of(key)? }))
            .collect();
        if with_origins {
            table = table.with_origins();
        }
        let mut warnings = Vec::new();
        let plan = table.plan_scan(state, None, &[], &mut |warning| warnings.push(warning)).await?;
        Ok(UploadScan { plan, guesses, warnings })
    }
}
