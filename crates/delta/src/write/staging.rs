//! The files that one run has written but not committed.
//!
//! A name is recorded before anything is written to it, and each upload runs as a task that is
//! never aborted. So cleaning up can wait for every upload to end, and then miss nothing.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectStoreExt, PutPayload};
use futures::future::join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use insert_new_common::cancellation::Cancellation;
use insert_new_common::{Error, Result, tasks};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, RwLock};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::folder::run_of_file;
use crate::actions::Add;
use crate::log::{Snapshot, Table};
use crate::store::{SCRATCH_PREFIX, Upload};

const CONCURRENT_REQUESTS: usize = 16;
const NUMBERS_PER_REMOTE: u64 = 1_000_000_000_000;

#[derive(Debug)]
pub struct Staging {
    pub table: Arc<Table>,
    /// The run's id. It is in the name of every file, and in `commitInfo`.
    pub run: String,
    started: Instant,

    remotes: Mutex<Vec<Arc<dyn RemoteWriters>>>,
    next_number: AtomicU64,
    /// The step between file numbers. Parallel writers interleave theirs, so that names never collide.
    writers: u64,
    paths: Mutex<BTreeSet<Path>>,
    /// The probes that have not been removed yet.
    probes: Mutex<BTreeSet<Path>>,
    /// Whether the store has passed its probe, and a new table has its marker. An outage leaves it unset.
    prepared: OnceCell<Result<()>>,
    has_begun_preparing: AtomicBool,
    /// Whether a file or a folder may have been created since the last sync.
    needs_sync: AtomicBool,
    first_run: bool,
    marked: AtomicBool,
    /// True once closed. Each write holds the read lock, so `close` waits for all of them.
    closed: Arc<RwLock<bool>>,
}

/// Other machines that write files of this run.
#[async_trait]
pub trait RemoteWriters: fmt::Debug + Send + Sync {
    /// Tells them to stop and remove their files, except `keep`. False if one did not confirm.
    async fn close(&self, keep: &[&Add]) -> bool;
}

impl Staging {
    pub fn new(table: &Arc<Table>, first_run: bool) -> Arc<Self> {
        Arc::new(Self { first_run, ..Self::of_run(table, uuid::Uuid::new_v4().to_string()) })
    }

    /// Staging for one of the `writers` on other machines. The coordinator's staging prepares the folder.
    pub fn for_worker(table: &Arc<Table>, run: String, first_number: u64, writers: u64) -> Arc<Self> {
        Arc::new(Self {
            next_number: first_number.into(),
            writers,
            prepared: Ok(()).into(),
            ..Self::of_run(table, run)
        })
    }

    fn of_run(table: &Arc<Table>, run: String) -> Self {
        Self {
            table: Arc::clone(table),
            run,
            started: Instant::now(),
            writers: 1,
            remotes: Mutex::default(),
            next_number: 0.into(),
            paths: Mutex::default(),
            probes: Mutex::default(),
            prepared: OnceCell::new(),
            has_begun_preparing: AtomicBool::new(false),
            needs_sync: AtomicBool::new(true),
            first_run: false,
            marked: AtomicBool::new(false),
            closed: Arc::default(),
        }
    }

    /// Lets other machines write for this run, and gives the first of their files' numbers.
    pub fn add_remote_writers(&self, remote: Arc<dyn RemoteWriters>) -> u64 {
        self.remotes.lock().push(remote);
        self.next_number.fetch_add(NUMBERS_PER_REMOTE, Ordering::Relaxed)
    }

    /// Whether `write_marker` would create a local folder, which a failed statement would leave behind.
    pub fn would_make_folder(&self) -> bool {
        self.first_run && self.table.store.is_local()
    }

    /// Prepares, and always writes the marker, by which workers check that they see the same folder.
    pub async fn write_marker(self: &Arc<Self>) -> Result<()> {
        self.prepare().await?;
        let this = Arc::clone(self);
        tasks::detached(&mut self.spawn_write(async move { this.mark().await })).await
    }

    pub async fn has_marker(&self) -> Result<bool> {
        Ok(self.table.head(&self.table.marker_path(&self.run)).await?.is_some())
    }

    /// Checks the store for atomic create, and writes the marker for a new table. It must precede a commit.
    pub async fn prepare(self: &Arc<Self>) -> Result<()> {
        if self.is_prepared() {
            return Ok(());
        }
        tasks::detached(&mut self.spawn_prepare()).await
    }

    /// Precedes every write. Only a new table's files need the marker, so other writes do not wait for the probe.
    async fn begin_preparing(self: &Arc<Self>) -> Result<()> {
        if self.first_run {
            return self.prepare().await;
        }
        if !self.is_prepared() && !self.has_begun_preparing.swap(true, Ordering::Relaxed) {
            drop(self.spawn_prepare());
        }
        self.prepared.get().cloned().unwrap_or(Ok(()))
    }

    fn is_prepared(&self) -> bool {
        matches!(self.prepared.get(), Some(Ok(())))
            || (!self.first_run && self.table.store.creates_atomically())
    }

    fn spawn_prepare(self: &Arc<Self>) -> JoinHandle<Result<()>> {
        let this = Arc::clone(self);
        self.spawn_write(async move {
            let unless_outage = async || match this.probe_and_mark().await {
                Err(outage) if outage.is_transient() => Err(outage),
                lasting => Ok(lasting),
            };
            this.prepared.get_or_try_init(unless_outage).await?.clone()
        })
    }

    async fn probe_and_mark(self: &Arc<Self>) -> Result<()> {
        if !self.table.store.creates_atomically() {
            self.probe().await?;
        }
        if self.first_run { self.mark().await } else { Ok(()) }
    }

    async fn probe(self: &Arc<Self>) -> Result<()> {
        let path = self.table.prefix.clone().join(format!("{SCRATCH_PREFIX}{}.probe", uuid::Uuid::new_v4()));
        self.probes.lock().insert(path.clone());
        let result = self.table.store.require_atomic_create(&path).await;
        // Nothing waits for its removal but `close`, which also does it if this comes too late.
        let this = Arc::clone(self);
        drop(self.spawn_write(async move {
            this.remove_probe(&path).await;
            Ok(())
        }));
        result
    }

    /// A probe that stays does no harm, so a failure is only logged.
    async fn remove_probe(&self, path: &Path) {
        self.probes.lock().remove(path);
        if let Err(error) = self.table.delete(path).await {
            log::debug!("{error}");
        }
    }

    async fn mark(&self) -> Result<()> {
        if !self.marked.swap(true, Ordering::Relaxed) {
            let put =
                self.table.store.objects.put(&self.table.marker_path(&self.run), PutPayload::new()).await;
            put.map_err(|error| self.table.failed("write to", &error))?;
        }
        Ok(())
    }

    /// Starts a data file in `folder`, which is empty or ends in a slash.
    pub(crate) async fn upload(self: &Arc<Self>, folder: &str, extension: &str) -> Result<Upload> {
        let number = self.next_number.fetch_add(self.writers, Ordering::Relaxed);
        self.upload_as(format!("{folder}part-{number:05}-{}.{extension}", self.run)).await
    }

    /// Starts a file whose `name`, relative to the table, is unique.
    pub(crate) async fn upload_as(self: &Arc<Self>, name: String) -> Result<Upload> {
        self.begin_preparing().await?;
        let path = Path::parse(format!("{}/{name}", self.table.prefix))
            .map_err(|error| self.table.failed("name a file in", &error.into()))?;
        self.paths.lock().insert(path.clone());
        self.needs_sync.store(true, Ordering::Relaxed);
        Ok(Upload::start(&self.table, name, path, |write| self.spawn_write(write)))
    }

    fn spawn_write(
        &self,
        write: impl Future<Output = Result<()>> + Send + 'static,
    ) -> JoinHandle<Result<()>> {
        let closed = Arc::clone(&self.closed);
        tokio::spawn(async move {
            let closed = closed.read().await;
            if *closed { Err(Error::Cancelled) } else { write.await }
        })
    }

    /// Syncs the folders that lead to the staged files. Each file synced its own folder.
    /// For a commit without files, the probe starts here.
    pub async fn sync(self: &Arc<Self>) -> Result<()> {
        self.begin_preparing().await?;
        if !self.needs_sync.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        let root = &self.table.prefix;
        let above = |path: &Path| std::iter::successors(path.parent(), Path::parent).collect::<Vec<_>>();
        let mut folders: BTreeSet<Path> =
            self.paths.lock().iter().flat_map(|file| above(file).into_iter().skip(1)).collect();
        folders.retain(|folder| folder.prefix_matches(root));
        if self.first_run {
            self.table.store.create_folder(&self.table.log_folder()).await?;
            folders.extend(above(&self.table.log_folder()));
        }
        self.table.store.sync(folders).await
    }

    /// The paths among `files` that a VACUUM has taken since version `since`.
    pub async fn vanished(
        &self,
        files: Vec<String>,
        since: Option<u64>,
        latest: &Snapshot,
    ) -> Result<Vec<String>> {
        let retention = latest.metadata.properties.file_retention.unwrap_or_default();
        // Not every VACUUM is logged, so also check after the retention, and on a disk, where it is cheap.
        if !(latest.history.last_vacuum > since
            || self.started.elapsed() >= retention
            || self.table.store.is_local())
        {
            return Ok(Vec::new());
        }
        let if_missing = |file: String| async move {
            Ok(self.table.head(&self.table.file_path(&file)?).await?.is_none().then_some(file))
        };
        let missing = stream::iter(files).map(if_missing).buffered(CONCURRENT_REQUESTS);
        missing.try_filter_map(|file| async { Ok(file) }).try_collect().await
    }

    /// Removes every staged file but those in `keep`. Gives a warning if some remain. Once the statement
    /// is cancelled, no step waits long for an answer.
    pub async fn close(&self, keep: &[&Add], cancellation: &Cancellation) -> Option<String> {
        let uploads_ended = in_time(cancellation, self.closed.write().map(Ok)).await;
        let uploads_ended = uploads_ended.map(|mut closed| *closed = true);
        let probes = self.probes.lock().clone();
        cancellation.with_grace(join_all(probes.iter().map(|path| self.remove_probe(path)))).await;
        let remotes = std::mem::take(&mut *self.remotes.lock());
        let answers =
            cancellation.with_grace(join_all(remotes.iter().map(|others| others.close(keep)))).await;
        let confirmed = answers.is_some_and(|answers| !answers.contains(&false));
        let listed = if confirmed { Ok(()) } else { in_time(cancellation, self.find_remote_files()).await };
        let mut paths = std::mem::take(&mut *self.paths.lock());
        // Compare the unique file names: through a symlink, a listing can show a file under two paths.
        let kept =
            keep.iter().map(|file| self.table.file_path(&file.path).ok()).collect::<Option<Vec<_>>>()?;
        let kept: HashSet<_> = kept.iter().map(Path::filename).collect();
        paths.retain(|path| !kept.contains(&path.filename()));
        let remove = |path: Path| async move { in_time(cancellation, self.table.delete(&path)).await };
        // After one failure, the rest would most likely wait and fail too.
        let removed = stream::iter(paths).map(Ok).try_for_each_concurrent(CONCURRENT_REQUESTS, remove).await;
        let mut result = removed.and(listed).and(uploads_ended);
        // Delete the marker last: without it, a rerun takes the leftover files for someone's Parquet
        // dataset. Keep it if a worker did not answer, since that one may yet write a file.
        let may_be_needed = !confirmed && self.first_run && keep.is_empty();
        if result.is_ok() && !may_be_needed && self.marked.load(Ordering::Relaxed) {
            result = remove(self.table.marker_path(&self.run)).await;
        }
        result
            .err()
            .map(|error| format!("unused files named *{}* remain and may be deleted: {error}", self.run))
    }

    /// Finds the files of workers that did not confirm their clean-up, and adds them to `paths`.
    async fn find_remote_files(&self) -> Result<()> {
        self.table.store.remove_temp_files(&self.table.prefix, &self.run).await?;
        let mut files = self.table.store.objects.list(Some(&self.table.prefix));
        while let Some(file) = files.try_next().await.map_err(|error| self.table.failed("list", &error))? {
            if file.location.filename().and_then(run_of_file) == Some(&self.run) {
                self.paths.lock().insert(file.location);
            }
        }
        Ok(())
    }
}

async fn in_time<T>(cancellation: &Cancellation, step: impl Future<Output = Result<T>>) -> Result<T> {
    let unanswered = || Err(Error::storage_failure("the store gave no answer".into(), true));
    cancellation.with_grace(step).await.unwrap_or_else(unanswered)
}
