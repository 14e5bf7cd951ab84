//! Runs the session's upkeep behind the replies, once at a time for each table.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SessionState;
use datafusion_insert_new::extension::Upkeep;
use insert_new_common::Notices;
use insert_new_common::cancellation::Cancellation;
use insert_new_delta::log::Table;
use insert_new_delta::metadata::TableMetadata;
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use url::Url;

/// A load's version, and the table's metadata at it.
type Commit = (u64, Arc<TableMetadata>);

#[derive(Clone)]
pub struct BackgroundUpkeep {
    inner: Arc<dyn Upkeep>,
    /// The tables that upkeep is running on, each with a commit that has come since it began.
    running: Arc<Mutex<HashMap<Url, Option<Commit>>>>,
    tasks: TaskTracker,
    stopping: Cancellation,
}

impl BackgroundUpkeep {
    pub fn new(inner: Arc<dyn Upkeep>, tasks: TaskTracker, stopping: Cancellation) -> Self {
        Self { inner, running: Arc::default(), tasks, stopping }
    }

    async fn run(self, mut state: SessionState, table: Arc<Table>, first: Commit) {
        let mut next = Some(first);
        while let Some((version, metadata)) = next {
            // Its warnings go to the log alone, since no request waits for them.
            state.config_mut().set_extension(Arc::new(Notices::default()));
            self.inner.after_load(&state, &table, &metadata, version, &self.stopping).await;
            let mut running = self.running.lock();
            next = running.get_mut(&table.url).and_then(Option::take);
            if next.is_none() {
                running.remove(&table.url);
            }
        }
    }
}

#[async_trait]
impl Upkeep for BackgroundUpkeep {
    async fn after_load(
        &self,
        state: &SessionState,
        table: &Arc<Table>,
        metadata: &Arc<TableMetadata>,
        version: u64,
        _: &Cancellation,
    ) {
        let commit = (version, Arc::clone(metadata));
        let has_checkpoint = |(version, metadata): &Commit| metadata.properties.is_checkpoint_due(*version);
        match self.running.lock().entry(table.url.clone()) {
            // The log is cleaned up only after a checkpoint, so such a commit is not overwritten.
            Entry::Occupied(pending) if pending.get().as_ref().is_some_and(has_checkpoint) => {}
            Entry::Occupied(mut pending) => drop(pending.insert(Some(commit))),
            Entry::Vacant(idle) => {
                idle.insert(None);
                self.tasks.spawn(self.clone().run(state.clone(), Arc::clone(table), commit));
            }
        }
    }
}
