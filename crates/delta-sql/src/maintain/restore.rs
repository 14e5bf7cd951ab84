//! `RESTORE [TABLE] table [TO] VERSION AS OF n | TIMESTAMP AS OF moment`
//!
//! It writes no file. After a lost race it works out the difference to the new latest version.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Command, Effect, Statement};
use datafusion_insert_new::key_columns::{primary_key, spell_primary_key};
use datafusion_insert_new::policy::PRIMARY_KEY_PROPERTY;
use insert_new_common::invalid;
use insert_new_delta::actions::{Add, CLUSTERING_DOMAIN};
use insert_new_delta::log::Snapshot;
use insert_new_delta::metadata::{MetadataUpdate, TableMetadata};
use insert_new_delta::scan::FileScan;
use insert_new_delta::transaction::{Changes, CommitInfo, Operation, Transaction};

use crate::grammar::Grammar;
use crate::head::Head;
use crate::output::{counts, explanation};
use crate::read::AsOfClause;
use crate::table::{TableHandle, Version};

pub async fn restore(statement: &Statement, head: &Head, table: TableHandle) -> Result<Command> {
    let clause = statement.parse(head.rest, |parser| {
        parser.takes("TO");
        AsOfClause::parse(parser).and_then(|clause| parser.ends().map(|()| clause))
    })?;
    let as_of = clause.evaluate(statement, head.rest).await?;
    let explains = head.explained;
    Ok(Command::new(if explains { Effect::Reads } else { Effect::Modifies }, move |_| async move {
        let version = table.latest().await?;
        let wanted = as_of.version(&table).await?.unwrap_or(version.number());
        let earlier = table.snapshot_at(wanted, &version.snapshot).await?;
        earlier.metadata.require_writable(&table)?;
        let mut operation = RestoreOperation { version: version.clone(), earlier, counts: [0, 0] };
        let named =
            |[restored, removed]: [u64; 2]| [("files_restored", restored), ("files_removed", removed)];
        if explains {
            operation.prepare().await?;
            let [restored, removed] = operation.counts;
            return explanation(
                "RESTORE",
                &version,
                &format!("to={wanted}, files_restored={restored}, files_removed={removed}"),
                Vec::new(),
            );
        }
        let work = move |transaction: Transaction, _| async move {
            let committed = transaction.commit(&mut operation).await?.version;
            counts(&named(operation.counts), operation.version.outcome(committed))
        };
        version.transact(work).await
    }))
}

struct RestoreOperation {
    version: Version,
    earlier: Arc<Snapshot>,
    /// The files restored, and those removed.
    counts: [u64; 2],
}

impl RestoreOperation {
    /// The primary key stays, so that going back cannot quietly bring duplicates with it.
    fn restored_metadata(&self) -> Result<Arc<TableMetadata>> {
        let table = self.version.table();
        let latest = &self.version.snapshot.metadata;
        let restored = latest.restored(table, &self.earlier.metadata)?;
        let key = primary_key(latest)?;
        if key.is_empty() {
            return Ok(restored);
        }
        let earlier_name = |&column: &usize| {
            let found = (0..restored.columns.len())
                .find(|&at| restored.physical_name(at) == latest.physical_name(column));
            found.map(|at| restored.columns[at].name()).ok_or_else(|| {
                invalid!(
                    "version {} lacks {}, which is in the primary key; DROP PRIMARY KEY first",
                    self.earlier.version,
                    latest.columns[column].name()
                )
            })
        };
        let names: Vec<_> = key.iter().map(earlier_name).collect::<Result<_>>()?;
        let properties = vec![(PRIMARY_KEY_PROPERTY.to_owned(), Some(spell_primary_key(names)?))];
        restored.updated(table, &MetadataUpdate { properties, ..MetadataUpdate::default() })
    }
}

#[async_trait]
impl Operation for RestoreOperation {
    fn snapshot(&self) -> Option<Arc<Snapshot>> {
        Some(Arc::clone(&self.version.snapshot))
    }

    async fn prepare(&mut self) -> Result<Option<Changes>> {
        let (table, latest, earlier) = (self.version.table(), &self.version.snapshot, &self.earlier);
        self.version.refuse_append_only("RESTORE")?;
        if earlier.version == latest.version {
            return Ok(None);
        }
        table.require_files(earlier, latest).await?;
        let parameters = [("version", earlier.version.to_string())].into();
        let info = CommitInfo { operation: "RESTORE", parameters, metrics: Default::default() };
        let mut changes = Changes::new(self.restored_metadata()?, info);
        changes.removes = latest.files_since(Some(earlier)).iter().map(|file| file.add.to_remove()).collect();
        for file in earlier.files_since(Some(latest)) {
            // A file from before row tracking needs ids for all its rows.
            let mut rows = 0;
            if latest.metadata.protocol.lists("rowTracking") && !file.add.rest.contains_key("baseRowId") {
                rows = FileScan::for_comparing(table, &earlier.metadata, &[]).open(&file).await?.count();
            }
            changes.returning.push((Add { data_change: true, ..file.add.clone() }, rows));
        }
        if earlier.clustering() != latest.clustering() {
            let configuration = serde_json::json!({ "clusteringColumns": earlier.clustering() });
            changes.domains.push((CLUSTERING_DOMAIN, Some(configuration.to_string())));
        }
        self.counts = [changes.returning.len(), changes.removes.len()].map(|count| count as u64);
        changes.info.metrics =
            [("numRestoredFiles", self.counts[0]), ("numRemovedFiles", self.counts[1])].into();
        Ok(Some(changes))
    }

    async fn rebase(&mut self, latest: &Arc<Snapshot>, _: Vec<String>) -> Result<bool> {
        self.version.snapshot = Arc::clone(latest);
        Ok(false)
    }

    fn is_idempotent(&self) -> bool {
        false
    }
}
