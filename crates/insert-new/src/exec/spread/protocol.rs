//! What the coordinator and its workers say to each other. Both are of one version, so it may change.

use std::ops::Range;

use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::brief::Brief;
use crate::delta::{Add, PortableDefinition, PortableFile, PortableSnapshot};
use crate::exec::batch::Tally;
use crate::exec::join::{Offence, Pass};
use crate::exec::rows::RowSet;
use crate::{Error, Result};

/// Raise the last number with any change to what the two sides send each other, here or in the
/// readers or the engine's crate, or to what a worker makes of it.
pub const VERSION: &str = concat!("insert-new ", env!("CARGO_PKG_VERSION"), ", protocol 1");

/// Each is answered once: with the type that it names, or with nothing.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Gives the readers' findings on some files, as a [`Blob`]. It needs no shard.
    Survey(Blob),
    /// Gives how many files the worker reads at once. The shard lives until the stream is dropped.
    Open(Box<Brief>),
    /// Fails unless the run's marker is in the table's folder.
    FindMarker,
    /// Adds the input to the rows of [`Rows::Received`] with this number.
    Receive(usize),
    /// Holds the input. Gives [`Arrival`] and [`Holding`].
    Hold,
    /// Gives how many rows the worker fed into the shuffle of this number.
    CountSent(u32),
    /// Ends the setting aside of unreadable rows, and gives how many there are.
    CountUnread,
    /// Takes the input as the shard's unreadable rows. Gives [`Arrival`].
    HoldUnread,
    /// Gives a [`Choice`] for each of `files` that could hold one of the shard's keys.
    Choose {
        check: u32,
        pass: Pass,
        files: Vec<PortableFile>,
    },
    /// Compares the input with the shard. Gives [`Arrival`], and whether any row was found.
    Probe {
        check: u32,
        pass: Pass,
    },
    /// Takes in what a check found. Gives [`Judgement`].
    Judge {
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
pub(super) type Files = Vec<(Add, u64)>;

/// What one worker got from a shuffle.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Arrival {
    pub rows: u64,
    pub bytes: u64,
    pub buckets: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Holding {
    pub offences: Vec<Offence>,
    pub index: IndexState,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct IndexState {
    pub exists: bool,
    /// Whether there is an index, or a piece of one.
    pub needs_upkeep: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Choice {
    /// Its place in the order's list.
    pub file: usize,
    pub rows: Blob,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Judgement {
    pub tally: Tally,
    pub offence: Option<Offence>,
    /// Those that hold no lost key.
    pub files: Files,
    pub warnings: Vec<String>,
}

/// Rows that a worker can read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(in crate::exec) enum Rows {
    /// Parts of a Delta table's files, by their bytes.
    Delta {
        url: String,
        definition: PortableDefinition,
        columns: Vec<usize>,
        files: Vec<(PortableFile, Range<u64>)>,
    },
    /// Files of text, as their readers describe them.
    Text(Blob),
    /// Physical rows of one of the target's files.
    Stored { pass: Pass, file: PortableFile, rows: Blob },
    /// What the coordinator sent to this worker.
    Received(usize),
    /// What this worker's readers set aside.
    Unread,
    /// The shard's new rows, each with its place in the batch.
    New,
    /// The rows for the quarantine table, of the shard of another statement.
    Rejected { of: String },
    /// The rows as the query gave them, of the shard of another statement.
    Source { of: String },
}

/// How rows get the bucket that they are shuffled by, in a last column.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(in crate::exec) enum Route {
    /// The query's rows are converted, and given their places.
    Batch,
    /// These start with the keys.
    Stored,
    /// Identical rows must meet, to be counted as copies. They are given places too.
    Unread,
}

/// Bytes, as hexadecimal text.
#[derive(Debug, Clone)]
pub(in crate::exec) struct Blob(pub Vec<u8>);

impl Blob {
    pub fn of_schema(schema: &Schema) -> Result<Self> {
        Ok(Self(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?))
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(StreamReader::try_new(self.0.as_slice(), None)?.schema())
    }

    pub fn of_rows(mut rows: RowSet) -> Result<Self> {
        let mut bytes = Vec::new();
        rows.optimize();
        rows.serialize_into(&mut bytes).map_err(garbled)?;
        Ok(Self(bytes))
    }

    pub fn rows(&self) -> Result<RowSet> {
        RowSet::deserialize_from(self.0.as_slice()).map_err(garbled)
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let digits = self.0.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        serializer
            .serialize_str(&digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect::<String>())
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let digit = |digit: &u8| char::from(*digit).to_digit(16);
        let byte = |pair: &[u8]| Some((digit(pair.first()?)? << 4 | digit(pair.get(1)?)?) as u8);
        let bytes = String::deserialize(deserializer)?.as_bytes().chunks(2).map(byte).collect::<Option<_>>();
        bytes.map(Self).ok_or_else(|| D::Error::custom("not hexadecimal"))
    }
}

pub(in crate::exec) fn garbled(cause: impl std::fmt::Display) -> Error {
    Error::internal(format!("a message between machines is garbled: {cause}"))
}
