//! Finds the table that a request names, and loads an upload into it.
//!
//! A body is read as the types that the table had when it was last seen, which saves a look at the log. The
//! statement reads the log before it checks any key, and fails if the definition has changed. So after a
//! failure the log is read again, and the request is repeated if the definition is new.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use axum::http::StatusCode;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_file_readers::upload::{ColumnTypes, Upload, UploadScan};
use datafusion_insert_new::extension::{Destination, Guess};
use datafusion_insert_new::key_columns::declared_keys;
use datafusion_insert_new::policy::Policy;
use datafusion_insert_new::settings::Settings;
use datafusion_insert_new::target::table_folder;
use datafusion_insert_new::{Duplicates, Error, Outcome, PreparedInsert};
use insert_new_common::cancellation::Cancellation;
use insert_new_common::excerpt;
use insert_new_delta::log::{Snapshot, Table, TableCache};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::decoded::{DecodedLimit, Decoding};
use crate::problem::Problem;

const MAX_OPEN_TABLES: usize = 64;
/// For each table: one for each list of columns that requests come with.
const MAX_PREPARED: usize = 32;
/// The longest name of a folder.
const MAX_NAME_BYTES: usize = 255;

pub struct Warehouse {
    context: SessionContext,
    /// The session as the readers see it.
    pub state: SessionState,
    folder: String,
    /// The most recently used comes first.
    open: Mutex<VecDeque<Arc<OpenTable>>>,
}

pub struct OpenTable {
    name: String,
    table: Arc<Table>,
    /// Requests that ask at once share one. The table's own cache will not do: a commit may empty it for a moment.
    reading: tokio::sync::Mutex<Option<LogReading>>,
    definition: Mutex<Option<Arc<Definition>>>,
}

struct LogReading {
    began: Instant,
    /// `None` if there was no table.
    latest: Option<Arc<Snapshot>>,
}

/// What follows from one state of a table's metadata.
struct Definition {
    base: Arc<Snapshot>,
    keys: Vec<String>,
    types: ColumnTypes,
    quarantines_rows: bool,
    prepared: Mutex<VecDeque<(SchemaRef, Arc<PreparedInsert>)>>,
}

/// One request's rows.
pub struct Batch {
    pub upload: Upload,
    /// `None` for text, whose size is known before it is read.
    pub decoding: Option<Decoding>,
    pub cancellation: Cancellation,
}

impl Warehouse {
    pub fn new(context: SessionContext, folder: String) -> Self {
        Self { state: context.state(), context, folder, open: Mutex::default() }
    }

    /// Fails unless `name` is a table with keys. Reads the log only if it is not known to be one.
    pub async fn find(&self, name: &str) -> Result<Arc<OpenTable>, Problem> {
        let arrived = Instant::now();
        let table = self.handle(name)?;
        let is_known =
            table.table.last_read().is_some_and(|last| table.definition(&last, &self.state).is_ok());
        if !is_known {
            let latest = self.read_since(&table, arrived).await?;
            table.definition(&latest, &self.state)?;
        }
        Ok(table)
    }

    pub async fn load(&self, table: &Arc<OpenTable>, batch: &Batch) -> Result<Outcome, Problem> {
        let read_again = async || {
            let cancelled = batch.cancellation.cancelled();
            tokio::select! {
                latest = self.read_since(table, Instant::now()) => latest,
                () = cancelled => Err(Error::Cancelled.into()),
            }
        };
        let mut base = match table.table.last_read() {
            Some(base) => base,
            None => read_again().await?,
        };
        loop {
            let problem = match self.load_at(table, &base, batch).await {
                Ok(outcome) => return Ok(outcome),
                Err(problem) if problem.may_be_outdated => problem,
                Err(problem) => return Err(problem),
            };
            let latest = read_again().await?;
            if latest.metadata.has_definition_of(&base.metadata) {
                return Err(problem);
            }
            base = latest;
        }
    }

    async fn load_at(
        &self,
        table: &OpenTable,
        base: &Arc<Snapshot>,
        batch: &Batch,
    ) -> Result<Outcome, Problem> {
        let definition = table.definition(base, &self.state)?;
        let UploadScan { plan, guesses, warnings } =
            batch.upload.scan(&self.state, &definition.types, definition.quarantines_rows).await?;
        let insert = self.prepare(&table.table, &definition, plan.schema(), guesses).await?;
        let mut outcome = match &batch.decoding {
            None => insert.run(plan, &batch.cancellation).await?,
            Some(decoding) => {
                let limit = DecodedLimit::new(plan, decoding);
                match insert.run(limit.plan()?, &batch.cancellation).await {
                    Err(_) if limit.is_passed() => {
                        return Err(Problem::too_large("decoded, the body has", decoding.max_bytes));
                    }
                    outcome => outcome?,
                }
            }
        };
        outcome.warnings.splice(..0, warnings);
        Ok(outcome)
    }

    async fn prepare(
        &self,
        table: &Arc<Table>,
        definition: &Definition,
        columns: SchemaRef,
        guesses: Vec<Guess>,
    ) -> Result<Arc<PreparedInsert>, Error> {
        if let Some((_, known)) = definition.prepared.lock().iter().find(|(known, _)| *known == columns) {
            return Ok(Arc::clone(known));
        }
        let keys = definition.keys.clone();
        let source = (Arc::clone(&columns), guesses);
        let insert = Arc::new(
            PreparedInsert::new(self.context.state(), (table, &definition.base), keys, source).await?,
        );
        if insert.is_reusable() {
            let mut prepared = definition.prepared.lock();
            prepared.retain(|(known, _)| *known != columns);
            prepared.push_front((columns, Arc::clone(&insert)));
            prepared.truncate(MAX_PREPARED);
        }
        Ok(insert)
    }

    /// Touches no storage: the table need not exist.
    fn handle(&self, name: &str) -> Result<Arc<OpenTable>, Problem> {
        let mut open = self.open.lock();
        let known = open.iter().position(|table| table.name == name).and_then(|place| open.remove(place));
        let table = match known {
            Some(table) => table,
            None => {
                let folder = table_folder(&self.folder, name).filter(|_| name.len() <= MAX_NAME_BYTES);
                let table = TableCache::at(&self.state, &folder.ok_or_else(|| not_a_name(name))?)?;
                let (reading, definition) = Default::default();
                Arc::new(OpenTable { name: name.to_owned(), table, reading, definition })
            }
        };
        open.push_front(Arc::clone(&table));
        // A name that turned out to be no table goes first.
        if open.len() > MAX_OPEN_TABLES {
            let unknown = open.iter().skip(1).rposition(|table| table.table.last_read().is_none());
            open.remove(unknown.map_or(MAX_OPEN_TABLES, |place| place + 1));
        }
        Ok(table)
    }

    /// The table as it was at some moment after `since`.
    async fn read_since(&self, table: &OpenTable, since: Instant) -> Result<Arc<Snapshot>, Problem> {
        let mut reading = table.reading.lock().await;
        let latest = match reading.as_ref().filter(|reading| reading.began > since) {
            Some(recent) => recent.latest.clone(),
            None if is_inside_file(&table.table) => None,
            None => {
                let began = Instant::now();
                let latest = table.table.snapshot_if_exists(&self.state).await?;
                reading.insert(LogReading { began, latest }).latest.clone()
            }
        };
        latest.ok_or_else(|| {
            let name = &table.name;
            let message =
                format!("the warehouse has no table {name}; check the name, or run CREATE TABLE first");
            Problem::new(StatusCode::NOT_FOUND, "unknown_table", message)
        })
    }
}

impl OpenTable {
    fn definition(&self, base: &Arc<Snapshot>, state: &SessionState) -> Result<Arc<Definition>, Problem> {
        let metadata = &base.metadata;
        let mut known = self.definition.lock();
        let holds = |known: &&Arc<Definition>| {
            (Arc::ptr_eq(&known.base.metadata, metadata) || known.base.metadata == *metadata)
                && known.base.clustering() == base.clustering()
        };
        if let Some(known) = known.as_ref().filter(holds) {
            return Ok(Arc::clone(known));
        }
        let keys = declared_keys(metadata).map_err(|error| Problem::of_table(&self.name, error))?;
        if keys.is_empty() {
            let message = format!(
                "table {} has no keys, so it takes no rows over HTTP; add them with ALTER TABLE ... ADD PRIMARY KEY, \
                 or the property insertNew.keys",
                self.name
            );
            return Err(Problem::new(StatusCode::NOT_FOUND, "no_keys", message).maybe_outdated());
        }
        let policy =
            Policy::settle(metadata.configuration(), &[], &Settings::of(state.config_options()).policy)
                .map_err(|error| Problem::of_table(&self.name, error))?;
        if matches!(policy.duplicates, Duplicates::First | Duplicates::Last) {
            let cause = "its insertNew.duplicates needs a SEQUENCE BY, which no request has; set it to 'any'";
            return Err(Problem::of_table(&self.name, cause));
        }
        // An empty body counts as having all of these columns.
        let is_refused = |column: &usize| {
            metadata.variants.contains(column)
                || metadata
                    .identities
                    .iter()
                    .any(|identity| identity.column == *column && !identity.allows_explicit)
        };
        let fillable = metadata.names().enumerate().filter(|(column, _)| !is_refused(column));
        let types = ColumnTypes::of(&Destination {
            columns: metadata.columns.clone(),
            listed: Some(fillable.map(|(_, name)| name.clone()).collect()),
            keys: keys.clone(),
            files: None,
        });
        let quarantines_rows = policy.quarantines_rows();
        let definition =
            Definition { base: Arc::clone(base), keys, types, quarantines_rows, prepared: Mutex::default() };
        Ok(Arc::clone(known.insert(Arc::new(definition))))
    }
}

/// Whether the schema in its name is a file on the disk, which a store would report as its own failure.
fn is_inside_file(table: &Table) -> bool {
    table.local_folder().is_some_and(|path| path.parent().is_some_and(Path::is_file))
}

fn not_a_name(name: &str) -> Problem {
    let name = excerpt(name, MAX_NAME_BYTES);
    let message = format!("'{name}' is not the name of a table; give NAME or SCHEMA.NAME, and never a path");
    Problem::new(StatusCode::NOT_FOUND, "unknown_table", message)
}
