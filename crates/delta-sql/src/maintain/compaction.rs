//! Rewrites groups of files without changing any row, as an operation of the Delta transaction.
//!
//! Groups are independent. If a rival removes or changes a file first, its group is given up and the others are committed.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::runtime::SpawnedTask;
use datafusion_insert_new::extension::CommandOutput;
use datafusion_insert_new::join::newer_snapshot;
use datafusion_insert_new::{Error, Result};
use futures::{StreamExt, stream};
use insert_new_common::memory::MemoryBudget;
use insert_new_common::tasks;
use insert_new_delta::actions::{Add, Remove};
use insert_new_delta::log::{DataFile, Snapshot};
use insert_new_delta::scan::ScanFile;
use insert_new_delta::transaction::{Changes, CommitInfo, Operation, Transaction};
use insert_new_delta::write::{Copier, Staging};
use itertools::Itertools;
use serde_json::json;

use super::z_order::sorted;
use crate::output::{counts, explanation};
use crate::table::Version;

pub(super) const PROVIDER_FIELD: &str = "clusteringProvider";
pub(super) const PROVIDER: &str = "insert-new";
/// The tag that says by which columns a file was clustered.
pub(super) const CLUSTERED_BY: &str = "insertNew.clusteredBy";

pub(super) struct Compaction {
    operation: &'static str,
    pub parameters: BTreeMap<&'static str, String>,
    /// The value of the [`CLUSTERED_BY`] tag, if the table is clustered.
    pub clustered_by: Option<String>,
    /// The columns to sort by, each as the positions that lead to it.
    order: Vec<Vec<usize>>,
    groups: Vec<Group>,
    version: Version,
}

/// Files of one partition.
struct Group {
    files: Vec<Arc<DataFile>>,
    staged: Option<Vec<(Add, u64)>>,
}

struct CompactionOperation {
    compaction: Compaction,
    staging: Arc<Staging>,
}

impl Compaction {
    pub fn new(
        operation: &'static str,
        groups: Vec<Vec<Arc<DataFile>>>,
        order: Vec<Vec<usize>>,
        version: Version,
    ) -> Self {
        let groups = groups.into_iter().map(|files| Group { files, staged: None }).collect();
        Self { operation, parameters: BTreeMap::new(), clustered_by: None, order, groups, version }
    }

    fn removed(&self) -> impl Iterator<Item = &Arc<DataFile>> {
        self.groups.iter().flat_map(|group| &group.files)
    }

    fn added(&self) -> impl Iterator<Item = &(Add, u64)> {
        self.groups.iter().flat_map(|group| group.staged.iter().flatten())
    }

    pub fn explain(&self) -> Result<CommandOutput> {
        let parameters = self.parameters.iter().map(|(name, value)| format!(", {name}={value}")).join("");
        let details = format!("files={}, groups={}{parameters}", self.removed().count(), self.groups.len());
        explanation(self.operation, &self.version, &details, Vec::new())
    }

    pub async fn run(self) -> Result<CommandOutput> {
        let version = self.version.clone();
        let work = move |transaction: Transaction, _| async move {
            let mut operation =
                CompactionOperation { compaction: self, staging: Arc::clone(&transaction.staging) };
            let committed = transaction.commit(&mut operation).await?.version;
            let done = operation.compaction;
            let files = [
                ("files_added", done.added().count() as u64),
                ("files_removed", done.removed().count() as u64),
            ];
            counts(&files, done.version.outcome(committed))
        };
        version.transact(work).await
    }

    fn advance(&mut self, latest: &Arc<Snapshot>) {
        let before = std::mem::replace(&mut self.version.snapshot, Arc::clone(latest));
        let live: HashSet<_> = latest.files.iter().map(|file| file.identity()).collect();
        self.groups.retain(|group| group.files.iter().all(|file| live.contains(&file.identity())));
        let (now, then) = (&latest.metadata, &before.metadata);
        // The positions in `order` would lead to other columns.
        if now.columns != then.columns && !self.order.is_empty() {
            self.groups.clear();
        }
        if now.preserves_row_ids() != then.preserves_row_ids() || !now.is_write_compatible(then) {
            self.groups.iter_mut().for_each(|group| group.staged = None);
        }
    }
}

impl CompactionOperation {
    /// Stages the groups that lack their files.
    async fn stage(&mut self) -> Result<()> {
        let Compaction { version, order, groups, .. } = &mut self.compaction;
        let context = version.table().state.task_ctx();
        let budget = MemoryBudget::new(&context);
        // A sort takes whatever memory it finds, so only one runs at a time.
        let cores = if order.is_empty() {
            context.session_config().target_partitions().clamp(1, budget.readers())
        } else {
            1
        };
        let sorted_by = order.iter().map(|path| path[0]).collect_vec();
        let copier =
            Arc::new(Copier::new(&version.snapshot, &sorted_by, &self.staging, &budget.files.part(cores))?);
        let unstaged = groups.iter().enumerate().filter(|(_, group)| group.staged.is_none());
        let unstaged = unstaged.map(|(at, group)| (at, group.files.clone())).collect_vec();
        let order = order.clone();
        let copy = move |(at, files): (usize, Vec<Arc<DataFile>>)| {
            let (copier, order, context) = (Arc::clone(&copier), order.clone(), Arc::clone(&context));
            tasks::join(SpawnedTask::spawn(async move {
                let rows = match order.is_empty() {
                    true => copier.read(files.iter().cloned().map(ScanFile::whole).collect()),
                    false => sorted(&copier.scan, &files, &order, context).await?,
                };
                Ok::<_, Error>((at, copier.write(&files[0], rows).await?))
            }))
        };
        let mut copies = stream::iter(unstaged).map(copy).buffer_unordered(cores).boxed();
        while let Some(copied) = copies.next().await {
            let (at, staged) = copied?;
            groups[at].staged = Some(staged);
        }
        Ok(())
    }
}

#[async_trait]
impl Operation for CompactionOperation {
    fn snapshot(&self) -> Option<Arc<Snapshot>> {
        Some(Arc::clone(&self.compaction.version.snapshot))
    }

    async fn prepare(&mut self) -> Result<Option<Changes>> {
        // A rival's OPTIMIZE and VACUUM may take a file while we read it.
        while self.compaction.groups.iter().any(|group| group.staged.is_none())
            && let Err(error) = self.stage().await
        {
            let version = &self.compaction.version;
            let latest = newer_snapshot(version.table(), &version.snapshot, error).await?;
            latest.metadata.require_writable(version.table())?;
            self.compaction.advance(&latest);
        }
        let compaction = &self.compaction;
        if compaction.groups.is_empty() {
            return Ok(None);
        }
        let metrics = [
            ("numAddedFiles", compaction.added().count() as u64),
            ("numRemovedFiles", compaction.removed().count() as u64),
            ("numAddedBytes", compaction.added().map(|(add, _)| add.size).sum()),
            ("numRemovedBytes", compaction.removed().map(|file| file.size()).sum()),
        ];
        let info = CommitInfo {
            operation: compaction.operation,
            parameters: compaction.parameters.clone(),
            metrics: metrics.into(),
        };
        let unchanged = |(add, rows): &(Add, u64)| {
            let mut add = Add { data_change: false, ..add.clone() };
            if let Some(columns) = &compaction.clustered_by {
                add.rest.extend([
                    (PROVIDER_FIELD.to_owned(), json!(PROVIDER)),
                    ("tags".to_owned(), json!({ CLUSTERED_BY: columns })),
                ]);
            }
            (add, *rows)
        };
        Ok(Some(Changes {
            adds: compaction.added().map(unchanged).collect(),
            removes: compaction
                .removed()
                .map(|file| Remove { data_change: false, ..file.add.to_remove() })
                .collect(),
            ..Changes::new(Arc::clone(&compaction.version.snapshot.metadata), info)
        }))
    }

    async fn rebase(&mut self, latest: &Arc<Snapshot>, vanished: Vec<String>) -> Result<bool> {
        self.compaction.advance(latest);
        let groups = &mut self.compaction.groups;
        groups.iter_mut().for_each(|group| {
            _ = group.staged.take_if(|files| files.iter().any(|(add, _)| vanished.contains(&add.path)))
        });
        Ok(groups.iter().any(|group| group.staged.is_none()))
    }

    fn is_idempotent(&self) -> bool {
        false
    }
}
