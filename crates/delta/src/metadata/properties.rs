//! The `delta.*` table properties. Every statement reads them here, by Spark's rules.

use std::collections::HashMap;
use std::time::Duration;

use delta_kernel::expressions::ColumnName;
use delta_kernel::table_features::ColumnMappingMode;
use insert_new_common::names::{self, same};
use insert_new_common::{Result, invalid};

use crate::expression::Interval;

pub const APPEND_ONLY: &str = "delta.appendOnly";
pub const CHANGE_DATA_FEED: &str = "delta.enableChangeDataFeed";
pub const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";
pub const LAST_MAPPING_ID: &str = "delta.columnMapping.maxColumnId";
pub const ROW_ID_COLUMNS: [&str; 2] = [
    "delta.rowTracking.materializedRowIdColumnName",
    "delta.rowTracking.materializedRowCommitVersionColumnName",
];
pub const STATS_COLUMNS: &str = "delta.dataSkippingStatsColumns";
const AUTO_COMPACT: &str = "delta.autoOptimize.autoCompact";
const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";
const CODEC: &str = "delta.parquet.compression.codec";
const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
const IN_COMMIT_TIMESTAMPS: &str = "delta.enableInCommitTimestamps";
const INDEXED_COLUMNS: &str = "delta.dataSkippingNumIndexedCols";
const LOG_CLEANUP: &str = "delta.enableExpiredLogCleanup";
const LOG_RETENTION: &str = "delta.logRetentionDuration";
const MAPPING_MODE: &str = "delta.columnMapping.mode";
const ROW_TRACKING: &str = "delta.enableRowTracking";
const TARGET_FILE_SIZE: &str = "delta.targetFileSize";

const DEFAULT_CHECKPOINT_INTERVAL: u64 = 100;
const DEFAULT_FILE_BYTES: u64 = 128 << 20;
const DEFAULT_INDEXED_COLUMNS: i64 = 32;
const DEFAULT_LOG_RETENTION: Duration = Duration::from_secs(30 * 86_400);
const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// Longer than any table has lived, and short enough to subtract from today.
const LONGEST_RETENTION: Duration = Duration::from_secs(1000 * 365 * 86_400);

/// The values that a property takes. Letter case never matters.
#[derive(Debug, Clone, Copy)]
enum Kind {
    Boolean,
    Word(&'static [&'static str]),
    /// A 32-bit integer, no less than this.
    Integer(i32),
    Bytes,
    Duration,
    Columns,
}

/// The properties that a statement may set, each with the table features that it needs when it is on.
const SETTABLE: [(&str, Kind, &[&str]); 22] = [
    (APPEND_ONLY, Kind::Boolean, &["appendOnly"]),
    (AUTO_COMPACT, Kind::Boolean, &[]),
    ("delta.autoOptimize.optimizeWrite", Kind::Boolean, &[]),
    ("delta.checkpoint.writeStatsAsJson", Kind::Boolean, &[]),
    ("delta.checkpoint.writeStatsAsStruct", Kind::Boolean, &[]),
    (CHECKPOINT_INTERVAL, Kind::Integer(1), &[]),
    ("delta.checkpointPolicy", Kind::Word(&["classic", "v2"]), &["v2Checkpoint"]),
    (MAPPING_MODE, Kind::Word(&["none", "name", "id"]), &["columnMapping"]),
    (INDEXED_COLUMNS, Kind::Integer(-1), &[]),
    (STATS_COLUMNS, Kind::Columns, &[]),
    (FILE_RETENTION, Kind::Duration, &[]),
    (CHANGE_DATA_FEED, Kind::Boolean, &["changeDataFeed"]),
    (DELETION_VECTORS, Kind::Boolean, &["deletionVectors"]),
    (LOG_CLEANUP, Kind::Boolean, &[]),
    (IN_COMMIT_TIMESTAMPS, Kind::Boolean, &["inCommitTimestamp"]),
    (ROW_TRACKING, Kind::Boolean, &["rowTracking", "domainMetadata"]),
    ("delta.enableTypeWidening", Kind::Boolean, &["typeWidening"]),
    ("delta.isolationLevel", Kind::Word(&["Serializable", "WriteSerializable", "SnapshotIsolation"]), &[]),
    (LOG_RETENTION, Kind::Duration, &[]),
    (CODEC, Kind::Word(&["snappy", "zstd", "gzip", "lz4", "lz4_raw", "uncompressed", "none"]), &[]),
    ("delta.setTransactionRetentionDuration", Kind::Duration, &[]),
    (TARGET_FILE_SIZE, Kind::Bytes, &[]),
];
const OFF: [&str; 3] = ["false", "none", "classic"];
/// Changing these later would mean rewriting the table's files, or recording from which version they apply.
const ONLY_AT_CREATION: [&str; 3] = [MAPPING_MODE, IN_COMMIT_TIMESTAMPS, ROW_TRACKING];

/// The properties that decide how a table is read and written. One that cannot be read has its default.
#[derive(Debug)]
pub struct Properties {
    pub append_only: bool,
    pub auto_compact: bool,
    pub change_data_feed: bool,
    pub deletion_vectors: bool,
    /// `None` if it cannot be read, since the default might be shorter than what was meant.
    pub file_retention: Option<Duration>,
    pub target_file_bytes: u64,
    checkpoint_interval: u64,
    /// No checkpoint may be written before this version.
    pub(crate) checkpoints_from: u64,
    /// In lower case.
    pub(crate) codec: Option<String>,
    pub(crate) in_commit_timestamps: bool,
    pub(crate) indexed_columns: usize,
    /// `None` if log entries are never to be removed.
    pub(crate) log_retention: Option<Duration>,
    pub(crate) mapping: ColumnMappingMode,
    pub(crate) partitions_in_files: bool,
    /// Where data files hold row ids and row commit versions, if the table preserves them.
    pub(crate) row_id_columns: Option<[String; 2]>,
    pub(crate) row_tracking_suspended: bool,
    pub(crate) stats_columns: Option<Vec<ColumnName>>,
}

impl Properties {
    pub fn is_checkpoint_due(&self, version: u64) -> bool {
        version.is_multiple_of(self.checkpoint_interval)
    }

    pub fn new(configuration: &HashMap<String, String>) -> Self {
        let text = |name: &str| configuration.get(name).map(String::as_str);
        let is_on = |name| text(name).is_some_and(|value| same(value, "true"));
        let number = |name| text(name).and_then(|value| value.parse::<i64>().ok());
        let feed =
            if text(CHANGE_DATA_FEED).is_some() { CHANGE_DATA_FEED } else { "delta.enableChangeDataCapture" };
        let positive = |name| number(name).filter(|&number| number > 0).map(i64::cast_unsigned);
        Self {
            append_only: is_on(APPEND_ONLY),
            auto_compact: is_on(AUTO_COMPACT),
            log_retention: text(LOG_RETENTION)
                .map_or(Some(DEFAULT_LOG_RETENTION), duration)
                .filter(|_| text(LOG_CLEANUP).is_none() || is_on(LOG_CLEANUP)),
            change_data_feed: is_on(feed),
            deletion_vectors: is_on(DELETION_VECTORS),
            file_retention: text(FILE_RETENTION).map_or(Some(DEFAULT_RETENTION), duration),
            target_file_bytes: text(TARGET_FILE_SIZE).and_then(bytes).unwrap_or(DEFAULT_FILE_BYTES),
            checkpoint_interval: positive(CHECKPOINT_INTERVAL).unwrap_or(DEFAULT_CHECKPOINT_INTERVAL),
            checkpoints_from: positive("delta.requireCheckpointProtectionBeforeVersion").unwrap_or(0),
            codec: text(CODEC).map(str::to_lowercase),
            in_commit_timestamps: is_on(IN_COMMIT_TIMESTAMPS),
            // -1 means all.
            indexed_columns: number(INDEXED_COLUMNS)
                .unwrap_or(DEFAULT_INDEXED_COLUMNS)
                .try_into()
                .unwrap_or(usize::MAX),
            mapping: match text(MAPPING_MODE).unwrap_or_default().to_lowercase().as_str() {
                "name" => ColumnMappingMode::Name,
                "id" => ColumnMappingMode::Id,
                _ => ColumnMappingMode::None,
            },
            partitions_in_files: is_on("delta.writePartitionColumnsToParquet"),
            row_id_columns: (text(ROW_ID_COLUMNS[0]).zip(text(ROW_ID_COLUMNS[1])))
                .filter(|_| is_on(ROW_TRACKING))
                .map(|(id, version)| [id.to_owned(), version.to_owned()]),
            row_tracking_suspended: is_on("delta.rowTrackingSuspended"),
            stats_columns: text(STATS_COLUMNS).and_then(columns),
        }
    }
}

/// Whether `RESTORE` leaves a property as it is, because it describes the log or the ids given out so far.
pub(super) fn outlives_restore(name: &str) -> bool {
    let prefixes = ["delta.inCommitTimestamp", "delta.rowTracking", "delta.requireCheckpointProtection"];
    [IN_COMMIT_TIMESTAMPS, ROW_TRACKING, LAST_MAPPING_ID].contains(&name)
        || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// The properties in the only spelling that the Delta kernel understands.
pub(crate) fn kernel_spelling(configuration: &HashMap<String, String>) -> HashMap<String, String> {
    let respell = |(name, value): (&String, &String)| {
        let value = match SETTABLE.iter().find(|(known, ..)| known == name) {
            Some((_, Kind::Boolean | Kind::Word(_), _)) => value.to_lowercase(),
            Some((_, Kind::Duration, _)) => {
                format!("interval {} microseconds", duration(value).unwrap_or(LONGEST_RETENTION).as_micros())
            }
            _ => value.clone(),
        };
        (name.clone(), value)
    };
    configuration.iter().map(respell).collect()
}

/// A `delta.*` property that a statement sets or removes, spelt as it is stored.
pub struct PropertyChange {
    pub name: &'static str,
    pub value: Option<String>,
    pub features: &'static [&'static str],
}

impl PropertyChange {
    /// Refuses a property that is unknown, and a value that Spark could not read.
    pub fn new(name: &str, value: Option<&str>, is_new_table: bool) -> Result<Self> {
        let Some((name, kind, features)) = SETTABLE.into_iter().find(|(known, ..)| same(known, name)) else {
            let known = names::choices(name, SETTABLE.map(|(known, ..)| known));
            return Err(invalid!("the property {name} cannot be changed here; {known}"));
        };
        if !is_new_table && ONLY_AT_CREATION.contains(&name) {
            return Err(invalid!(
                "{name} can be chosen only in CREATE TABLE; copy the table with CREATE TABLE ... AS SELECT"
            ));
        }
        let check = |value| {
            kind.spelling(value).ok_or_else(|| {
                invalid!("'{value}' is not a value for {name}; give one such as {}", kind.example())
            })
        };
        let value = value.map(check).transpose()?;
        let is_on = value.as_deref().is_some_and(|value| !OFF.contains(&value));
        Ok(Self { name, value, features: if is_on { features } else { &[] } })
    }
}

impl Kind {
    /// How to store `value`, if it is valid. Other readers compare words exactly.
    fn spelling(self, value: &str) -> Option<String> {
        let is_valid = match self {
            Self::Boolean => return Self::Word(&["true", "false"]).spelling(value),
            Self::Word(words) => {
                return words.iter().find(|word| same(word, value)).map(|word| (*word).to_owned());
            }
            Self::Integer(least) => value.parse::<i32>().is_ok_and(|number| number >= least),
            Self::Bytes => bytes(value).is_some(),
            Self::Duration => duration(value).is_some(),
            Self::Columns => columns(value).is_some_and(|columns| !columns.is_empty()),
        };
        is_valid.then(|| value.to_owned())
    }

    fn example(self) -> String {
        match self {
            Self::Boolean => "'true' or 'false'".to_owned(),
            Self::Word(words) => format!("'{}'", words.join("' or '")),
            Self::Integer(_) | Self::Bytes => "'100'".to_owned(),
            Self::Duration => "'interval 7 days'".to_owned(),
            Self::Columns => "'id,day'".to_owned(),
        }
    }
}

/// Months and years have no fixed length, so they are no duration.
fn duration(text: &str) -> Option<Duration> {
    let interval = Interval::parse(text).filter(|interval| interval.months == 0)?;
    Some(Duration::from_micros(interval.micros.try_into().ok()?).min(LONGEST_RETENTION))
}

/// `1048576`, `1024k` or `1mb`.
fn bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = text[digits.len()..].trim_end_matches('b');
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == unit)?;
    digits.parse::<u64>().ok()?.checked_mul(1 << (10 * power)).filter(|&bytes| bytes > 0)
}

fn columns(text: &str) -> Option<Vec<ColumnName>> {
    ColumnName::parse_column_name_list(text).ok()
}
