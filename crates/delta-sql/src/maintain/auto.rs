//! Compacts small files and removes expired log entries after a load, as far as the session allows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SessionState;
use datafusion_insert_new::extension::Upkeep;
use datafusion_insert_new::{Error, NoticeKind, Result};
use insert_new_common::Notices;
use insert_new_common::cancellation::Cancellation;
use insert_new_delta::log::{DataFile, Table};
use insert_new_delta::metadata::TableMetadata;
use itertools::Itertools;

use super::compaction::{Compaction, PROVIDER_FIELD};
use super::optimize::{by_partition, pack};
use crate::Destructive;
use crate::approval::Approval;
use crate::table::{TableHandle, Version};

/// Files are merged only with others of their size class, and only this many at once. So a row is copied a few
/// times in its life, and not by every compaction.
const MIN_FILES: usize = 32;
/// Each size class holds files this many times as large as the one below. The first ends at 256 KiB.
const CLASS_RATIO: u64 = 16;
const CLASS_UNIT_BYTES: u64 = 16 << 10;

pub struct AutoUpkeep(pub Approval);

#[async_trait]
impl Upkeep for AutoUpkeep {
    async fn after_load(
        &self,
        state: &SessionState,
        table: &Arc<Table>,
        metadata: &Arc<TableMetadata>,
        version: u64,
        cancellation: &Cancellation,
    ) {
        let warn = |what: &str, error: Error| {
            if !matches!(error, Error::Cancelled) {
                let message = format!("version {version} is committed, but {what}: {error}");
                Notices::of(state.config()).warn(NoticeKind::Upkeep, message);
            }
        };
        let allows = |kind| self.0.0.contains(&kind);
        let mut versions = vec![version];
        if metadata.properties.auto_compact && allows(Destructive::Compaction) {
            match compact(state, table, cancellation).await {
                Ok(committed) => versions.extend(committed),
                Err(error) => warn("its small files were not compacted", error),
            }
        }
        // As in Spark, the log is cleaned up only after a checkpoint.
        let is_due = versions.into_iter().any(|version| metadata.properties.is_checkpoint_due(version));
        if is_due && allows(Destructive::Vacuum) {
            let clean_up = async { table.clean_up_log(&latest(state, table).await?.snapshot).await };
            if let Err(error) = cancellation.guard(clean_up).await {
                warn("its expired log entries were not removed", error);
            }
        }
    }
}

/// The table as it is now. The statement's own snapshot is from before its commit.
async fn latest(state: &SessionState, table: &Arc<Table>) -> Result<Version> {
    let snapshot = table.open().await?.ok_or_else(|| table.dropped())?;
    Ok(Version { handle: TableHandle::new(state, Arc::clone(table)), snapshot })
}

/// Gives the version that it committed, if any.
async fn compact(
    state: &SessionState,
    table: &Arc<Table>,
    cancellation: &Cancellation,
) -> Result<Option<u64>> {
    let mut state = state.clone();
    state.config_mut().set_extension(Arc::new(cancellation.clone()));
    let version = cancellation.guard(latest(&state, table)).await?;
    let snapshot = &version.snapshot;
    // A clustered file is left to OPTIMIZE, which keeps it sorted.
    let is_small = |file: &&Arc<DataFile>| {
        file.size() < snapshot.metadata.properties.target_file_bytes / 2
            && !file.add.rest.contains_key(PROVIDER_FIELD)
    };
    let class =
        |file: &Arc<DataFile>| (file.size() / CLASS_UNIT_BYTES).checked_ilog(CLASS_RATIO).unwrap_or(0);
    let partitions = by_partition(&version, snapshot.files.iter().filter(is_small).cloned().collect());
    let classes =
        partitions.into_iter().flat_map(|files| files.into_iter().into_group_map_by(class).into_values());
    let groups = classes
        .filter(|files| files.len() >= MIN_FILES)
        .flat_map(|files| pack(&version, files))
        .collect_vec();
    if groups.is_empty() {
        return Ok(None);
    }
    let groups = groups.into_iter().filter(|group| group.len() > 1).collect();
    let mut compaction = Compaction::new("OPTIMIZE", groups, Vec::new(), version);
    compaction.parameters.insert("auto", "true".to_owned());
    let outcome = compaction.run().await?.outcome;
    Ok(outcome.filter(|outcome| outcome.committed).and_then(|outcome| outcome.version))
}
