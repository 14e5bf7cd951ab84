//! Requests to workers, and their replies.

use datafusion_insert_new::extension::RowCounts;
use datafusion_insert_new::join::Violation;
use datafusion_insert_new::resolved::Pass;
use insert_new_delta::actions::Add;
use insert_new_delta::log::{PortableMetadata, PortableSnapshot};
use insert_new_delta::scan::FileRows;
use serde::{Deserialize, Serialize};

use super::blob::Blob;
use super::spec::ShardSpec;

/// Raise this with any change to what the two sides send each other, here or in the file readers,
/// or to what a worker makes of it.
const PROTOCOL: u32 = 2;

/// Coordinator and workers must agree on all of it.
pub fn version() -> String {
    format!(
        "insert-new {}, protocol {PROTOCOL}, DataFusion {}",
        env!("CARGO_PKG_VERSION"),
        datafusion::DATAFUSION_VERSION
    )
}

/// Each is answered once: with the type that it names, or with nothing.
#[derive(Serialize, Deserialize)]
pub enum WorkerRequest {
    /// Gives the readers' findings on some files, as a [`Blob`]. It needs no shard.
    Profile(Blob),
    /// Gives how many files the worker reads at once. The shard lives until the stream is dropped.
    Open(Box<ShardSpec>),
    /// Fails unless the run's marker is in the table's folder.
    FindMarker,
    /// Adds the input to the rows of [`RowSource::Received`] with this number.
    Receive(usize),
    /// Holds the input. Gives [`Arrival`] and [`Holding`].
    Hold,
    /// Gives how many rows the worker fed into the shuffle of this number.
    CountSent(u32),
    /// Ends the setting aside of unreadable rows, and gives how many there are.
    CountMalformed,
    /// Takes the input as the shard's unreadable rows. Gives [`Arrival`].
    HoldMalformed,
    /// Gives a [`ChosenRows`] for each of `files` that could hold one of the shard's keys.
    Choose {
        check: u32,
        pass: Pass,
        files: Vec<Add>,
    },
    /// Compares the input with the shard. Gives [`Arrival`], and whether any row was found.
    Probe {
        check: u32,
        pass: Pass,
    },
    /// Takes in what a check found. Gives [`ShardReport`].
    Classify {
        check: u32,
    },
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
pub struct Arrival {
    pub rows: u64,
    pub bytes: u64,
    pub buckets: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Holding {
    pub violations: Vec<Violation>,
    pub index: IndexState,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct IndexState {
    pub exists: bool,
    /// Whether there is an index, or a piece of one.
    pub needs_upkeep: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ChosenRows {
    /// Its place in the order's list.
    pub file: usize,
    pub rows: Blob,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct ShardReport {
    pub counts: RowCounts,
    pub violation: Option<Violation>,
    /// Those that hold no lost key.
    pub files: Files,
    pub warnings: Vec<String>,
}

/// Rows that a worker can read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum RowSource {
    /// Parts of a Delta table's files, by their bytes.
    Delta { url: String, metadata: PortableMetadata, files: Vec<(Add, FileRows)> },
    /// Files of text, as their readers describe them.
    Text(Blob),
    /// Physical rows of one of the target's files.
    Stored { pass: Pass, file: Add, rows: Blob },
    /// What the coordinator sent to this worker.
    Received(usize),
    /// What this worker's readers set aside.
    MalformedRows,
    /// The shard's new rows, each with its place in the batch.
    New,
    /// The rows for the quarantine table, of the shard of another statement.
    Rejected { of: String },
    /// The rows as the query gave them, of the shard of another statement.
    Source { of: String },
}

/// How rows get the bucket that they are shuffled by, in a last column.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Route {
    /// The query's rows are converted, and given their places.
    Batch,
    /// These start with the keys.
    Stored,
    /// Identical rows must meet, to be counted as copies. They are given places too.
    MalformedRows,
}
