//! Requests to workers, and their replies.

use datafusion_insert_new::extension::RowCounts;
use datafusion_insert_new::join::Violation;
use datafusion_insert_new::resolved::Pass;
use insert_new_delta::actions::Add;
use insert_new_delta::log::{PortableMetadata, PortableSnapshot};
use insert_new_delta::metadata::Identity;
use insert_new_delta::scan::FileRows;
use serde::{Deserialize, Serialize};

use super::blob::Blob;
use super::spec::ShardSpec;

/// Raise this with any change to what the two sides send each other, here or in the file readers,
/// or to what a worker makes of it.
const PROTOCOL: u32 = 6;

/// Coordinator and workers must agree on all of it.
pub fn version() -> String {
    format!(
        "insert-new {}, protocol {PROTOCOL}, DataFusion {}",
        env!("CARGO_PKG_VERSION"),
        datafusion::DATAFUSION_VERSION
    )
}

/// Each request gets one answer, of the type that its comment names, or else empty.
#[derive(Serialize, Deserialize)]
pub enum WorkerRequest {
    /// Gives the file readers' profiles of some files, as a [`Blob`]. It needs no shard.
    Profile(Blob),
    /// Gives how many files the worker reads at once. The shard lives until the stream is dropped.
    Open(Box<ShardSpec>),
    /// Fails unless the run's marker is in the table's folder.
    FindMarker,
    /// Adds the input to the rows of [`RowSource::Received`] with this number.
    Receive(usize),
    /// Holds the input. Gives [`ReceivedCounts`] and [`HoldReport`].
    Hold,
    /// Gives how many rows the worker fed into the shuffle of this number.
    CountSent(u32),
    /// Stops collecting malformed rows, and gives their count.
    CountMalformed,
    /// Takes the input as the shard's malformed rows. Gives [`ReceivedCounts`].
    HoldMalformed,
    /// Gives a [`ChosenRows`] for each of `files` that could hold one of the shard's keys.
    Choose {
        check: u32,
        pass: Pass,
        files: Vec<Add>,
    },
    /// Compares the input with the shard. Gives [`ReceivedCounts`], and whether any row was found.
    Probe {
        check: u32,
        pass: Pass,
    },
    /// Classifies the shard's rows by the matches that a check found. Gives [`ShardReport`].
    Classify {
        check: u32,
    },
    /// Sets where the identity values of the shard's new rows begin, and forgets its files.
    NumberFrom(Vec<Identity>),
    /// Stages the shard's new rows that no file holds. Gives all of its [`Files`].
    Write {
        vanished: Vec<String>,
    },
    /// Stages the input. Gives those [`Files`].
    WriteGathered,
    MarkQuarantined,
    /// Adds the worker's committed files to the index. Gives its warnings.
    CoverFiles {
        added: Vec<Add>,
        version: u64,
    },
    /// Does the rest of the index's upkeep. Gives its warnings.
    FollowIndex {
        base: Box<PortableSnapshot>,
        checked: Box<PortableSnapshot>,
        added: Vec<Add>,
    },
    /// Stops writing, and removes every file but these. Gives a warning if some remain.
    Close {
        keep: Vec<Add>,
    },
}

/// Staged files, each with its number of rows.
pub type Files = Vec<(Add, u64)>;

/// What one worker got from a shuffle.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ReceivedCounts {
    pub rows: u64,
    pub bytes: u64,
    pub buckets: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct HoldReport {
    pub violations: Vec<Violation>,
    pub index: IndexState,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IndexState {
    pub exists: bool,
    /// Whether there is an index, even an incomplete one.
    pub needs_upkeep: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ChosenRows {
    /// The file's position in the request's `files`.
    pub file: usize,
    pub rows: Blob,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ShardReport {
    pub counts: RowCounts,
    pub violation: Option<Violation>,
    /// The staged files that are still valid: no other writer has committed one of their keys.
    pub files: Files,
    pub warnings: Vec<String>,
}

/// Rows that a worker can read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum RowSource {
    /// Parts of a Delta table's files, by their bytes.
    Delta { url: String, metadata: PortableMetadata, files: Vec<(Add, FileRows)> },
    /// Source files as their readers describe them, and the filter that prunes them.
    Files { work: Blob, filter: Option<Blob> },
    /// Physical rows of one of the target's files.
    Stored { pass: Pass, file: Add, rows: Blob },
    /// What the coordinator sent to this worker.
    Received(usize),
    /// The malformed rows that this worker's readers found.
    MalformedRows,
    /// The shard's new rows, each with its place in the batch.
    New,
    /// The rows for the quarantine table, of the shard of another statement.
    Rejected { of: String, hashed_nulls: Vec<String> },
    /// The rows as the query gave them, of the shard of another statement.
    Source { of: String },
}

/// How rows get the bucket that they are shuffled by, in a last column.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Route {
    /// The query's rows are converted, and given their places.
    Batch,
    /// Rows of the table, whose first columns are the keys.
    Stored,
    /// Identical rows go to one worker, to be counted as duplicates. They are given places too.
    MalformedRows,
}
