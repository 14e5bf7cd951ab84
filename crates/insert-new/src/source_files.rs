//! What the file readers and the sink of one `INSERT NEW` tell each other, beside the query.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::datatypes::Fields;
use insert_new_common::Notices;
use insert_new_delta::log::{Snapshot, Table};
use parking_lot::Mutex;
use sqlparser::ast::Query;

use crate::ledger::{PendingLoad, Run};
use crate::policy::{InvalidRows, Policy};
use crate::{Error, NoticeKind};

/// The table function that reads only the files that its target has not loaded.
pub const NEW_FILES: &str = "new_files";

/// The readers may add these to the end of a query, for the quarantine: each row's file, and its line there.
pub const ORIGIN_COLUMNS: [&str; 2] = ["(source file)", "(source line)"];

/// How many of a query's columns are its own.
pub fn own_columns(fields: &Fields) -> usize {
    let has_origins = fields.last().is_some_and(|field| field.name() == ORIGIN_COLUMNS[1]);
    fields.len().saturating_sub(if has_origins { ORIGIN_COLUMNS.len() } else { 0 })
}

#[derive(Debug)]
pub struct SourceFiles {
    pub table: Arc<Table>,
    pub base: Option<Arc<Snapshot>>,
    pub policy: Policy,
    /// If it calls `new_files`: the query as it was written, and the values of its placeholders.
    pub written: Option<(Box<Query>, String)>,
    invalid: Mutex<BTreeMap<String, InvalidFile>>,
    loads: Mutex<Vec<Arc<PendingLoad>>>,
    is_idle: AtomicBool,
}

#[derive(Debug, Clone)]
pub struct InvalidFile {
    pub line: Option<u64>,
    pub problem: String,
}

impl SourceFiles {
    pub(crate) fn new(
        table: &Arc<Table>,
        base: Option<Arc<Snapshot>>,
        policy: Policy,
        written: Option<(Box<Query>, String)>,
    ) -> Arc<Self> {
        let (invalid, loads, is_idle) = Default::default();
        Arc::new(Self { table: Arc::clone(table), base, policy, written, invalid, loads, is_idle })
    }

    pub fn quarantines_files(&self) -> bool {
        self.policy.invalid_files == InvalidRows::Quarantine
    }

    /// Sets aside the file that `error` is about, if the policy says so. False if the error stands.
    pub fn set_aside(&self, error: &Error) -> bool {
        let Error::InvalidFile { file, line, problem, transient: false, .. } = error else { return false };
        if !self.quarantines_files() || self.is_set_aside(file) {
            return false;
        }
        self.invalid.lock().insert(file.clone(), InvalidFile { line: *line, problem: problem.clone() });
        true
    }

    /// Called once the statement has succeeded, since until then no file has reached the quarantine.
    pub(crate) fn warn_of_invalid_files(&self, notices: &Notices) {
        for (file, InvalidFile { line, problem }) in self.invalid_files() {
            let error = Error::invalid_file(&file, line, problem);
            notices.warn(NoticeKind::File, format!("a file is set aside, with all its rows: {error}"));
        }
    }

    pub fn is_set_aside(&self, file: &str) -> bool {
        self.invalid.lock().contains_key(file)
    }

    pub(crate) fn invalid_files(&self) -> BTreeMap<String, InvalidFile> {
        self.invalid.lock().clone()
    }

    /// False if the statement has another load of the same ledger.
    pub fn add_load(&self, load: PendingLoad) -> bool {
        let mut loads = self.loads.lock();
        let is_first = loads.iter().all(|other| other.ledger.name != load.ledger.name);
        loads.push(Arc::new(load));
        is_first
    }

    /// Says that `new_files` has nothing to read, so that the query's columns are unknown and it will not run.
    pub fn mark_idle(&self) {
        self.is_idle.store(true, Relaxed);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.is_idle.load(Relaxed)
    }

    /// Adds the files to their ledgers. Call it only once their rows are committed.
    pub(crate) async fn record(&self, run: &Run<'_>) -> crate::Result<()> {
        let loads = self.loads.lock().clone();
        for load in loads {
            load.record(run, |file| self.is_set_aside(file)).await?;
        }
        Ok(())
    }
}
