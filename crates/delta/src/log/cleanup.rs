//! Removes the log's files that are past `delta.logRetentionDuration`, as the protocol's "Metadata Cleanup" says.

use chrono::Utc;
use insert_new_common::Result;

use super::snapshot::Snapshot;
use super::table::Table;

/// Bounds the time that one load spends on a long backlog.
const MAX_FILES: usize = 2000;

impl Table {
    pub async fn clean_up_log(&self, latest: &Snapshot) -> Result<()> {
        let properties = &latest.metadata.properties;
        let Some(retention) = properties.log_retention else { return Ok(()) };
        let cutoff = Utc::now() - retention;
        let log = self.list_log(None).await?;
        let expired = log.entries.iter().take_while(|(_, file)| file.last_modified <= cutoff).last();
        let kept = expired.and_then(|(&version, _)| log.checkpoints.range(..=version).next_back());
        let Some((&kept, _)) = kept else { return Ok(()) };
        // Protected history may only be removed all at once, which a crash could interrupt.
        let is_protected = !log.files_before(properties.checkpoints_from).is_empty();
        let files = log.files_before(kept);
        if files.is_empty() || is_protected {
            return Ok(());
        }
        // The entries are the only way round a damaged checkpoint.
        if self.load(kept).await?.snapshot.is_none_or(|snapshot| snapshot.replayed_from() != kept) {
            return Ok(());
        }
        // In order: a slow writer notices that version N+1 was freed only because entry N is gone too.
        for file in files.into_iter().take(MAX_FILES) {
            self.delete(&file.location).await?;
        }
        Ok(())
    }
}
