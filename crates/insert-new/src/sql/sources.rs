//! Opens what a statement reads by path.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::{CopyToSource, Statement};
use sqlparser::ast::{ObjectName, visit_relations};

use super::files::{Listing, open_stock, spellings, take_calls};
use super::overlay::{ExtraTables, overlay};
use crate::delta::{Lake, LiveTable, parse_location};
use crate::error::invalid;
use crate::hooks::{Call, FileReaders, FileRequest, FileSource, InstalledReaders, Wants};
use crate::plan::{Found, Target, find_table};
use crate::{Error, Result};

/// The tables of one statement.
pub(super) struct Sources {
    /// The session, with every table but `files` in sight.
    state: SessionState,
    pub files: Vec<Files>,
}

/// Files whose types are still open, and the name that they go by.
pub(super) struct Files {
    schema: String,
    name: String,
    pub source: Arc<dyn FileSource>,
}

enum Opened {
    Table(Arc<dyn TableProvider>),
    Files(Arc<dyn FileSource>),
}

impl Sources {
    /// Opens every table of `statement` at its latest version.
    pub async fn open(mut state: SessionState, statement: &mut Statement) -> Result<Self> {
        let readers = state.config().get_extension::<InstalledReaders>();
        let readers = readers.as_ref().map(|readers| readers.0.as_ref());
        let calls = take_calls(&state, statement, readers.map_or(&[], FileReaders::functions))?;
        let opener = Opener { state: &state, readers, spellings: &spellings(&state, statement) };
        let mut opened = Vec::new();
        for (schema, path, call) in &calls {
            opened.push((schema.clone(), call.function.clone(), opener.path(path, Some(call)).await?));
        }
        let quoted = quoted_tables(statement);
        for name in state.resolve_table_references(statement)? {
            let schema = name.schema().unwrap_or(&state.config_options().catalog.default_schema).to_owned();
            let target = Target { quoted: quoted.contains(name.table()), name };
            if let Some(table) = opener.named(&target).await? {
                opened.push((schema, target.name.table().to_owned(), table));
            }
        }
        let (mut extra, mut files) = (ExtraTables::new(), Vec::new());
        for (schema, name, table) in opened {
            match table {
                Opened::Table(table) => drop(extra.entry(schema).or_default().insert(name, table)),
                Opened::Files(source) => files.push(Files { schema, name, source }),
            }
        }
        if !extra.is_empty() {
            overlay(&mut state, extra);
        }
        Ok(Self { state, files })
    }

    /// `wants` has an entry for each of `files`, or none at all.
    pub async fn plan(&self, statement: Statement, wants: &[Wants]) -> Result<LogicalPlan> {
        if self.files.is_empty() {
            return Ok(self.state.statement_to_plan(statement).await?);
        }
        let (mut state, mut extra) = (self.state.clone(), ExtraTables::new());
        for (index, Files { schema, name, source }) in self.files.iter().enumerate() {
            let table = source.table(wants.get(index).unwrap_or(&Wants::new()))?;
            extra.entry(schema.clone()).or_default().insert(name.clone(), table);
        }
        overlay(&mut state, extra);
        Ok(state.statement_to_plan(statement).await?)
    }

    /// Which of `files` goes by the name `table`.
    pub fn file_behind(&self, table: &TableReference) -> Option<usize> {
        let schema = table.schema().unwrap_or(&self.state.config_options().catalog.default_schema);
        self.files.iter().position(|files| files.schema == schema && files.name == table.table())
    }
}

struct Opener<'a> {
    state: &'a SessionState,
    readers: Option<&'a dyn FileReaders>,
    spellings: &'a HashSet<String>,
}

impl Opener<'_> {
    /// `None` if the session's catalog must find the table, or say that there is none.
    async fn named(&self, target: &Target) -> Result<Option<Opened>> {
        match find_table(self.state, target).await? {
            Found::Registered(provider) => {
                if let Some(live) = provider.downcast_ref::<LiveTable>() {
                    // DROP TABLE must work on a table that is gone; a scan will report the fault.
                    drop(live.refresh(self.state).await);
                }
                Ok(None)
            }
            Found::Path(path) => self.path(&path, None).await.map(Some),
            Found::DeltaPath(path) => match open_delta(self.state, &path).await? {
                None if target.name.schema() == Some("delta") => {
                    Err(invalid!("there is no Delta table at '{path}'; check the path"))
                }
                found => Ok(found.map(Opened::Table)),
            },
            Found::Nothing => Ok(None),
        }
    }

    async fn path(&self, path: &str, call: Option<&Call>) -> Result<Opened> {
        let mut listing = None;
        if !self.readers.is_some_and(|readers| readers.is_pipe(path)) {
            if call.is_none()
                && let Some(delta) = open_delta(self.state, path).await?
            {
                return Ok(Opened::Table(delta));
            }
            listing = Some(Listing::new(self.state, path).await?);
        }
        let request = FileRequest { path, listing: listing.as_ref(), call, spellings: self.spellings };
        if let Some(readers) = self.readers
            && let Some(source) = readers.open(self.state, request).await?
        {
            return Ok(Opened::Files(source));
        }
        let listing = listing.ok_or_else(|| Error::internal("no reader took the pipe"))?;
        open_stock(self.state, listing).await.map(Opened::Table)
    }
}

async fn open_delta(state: &SessionState, path: &str) -> Result<Option<Arc<dyn TableProvider>>> {
    let table = Lake::of(state)?.table(&parse_location(path)?, &BTreeMap::new(), state.runtime_env())?;
    if !table.exists().await? {
        return Ok(None);
    }
    Ok(Some(Arc::new(LiveTable::open(table, state).await?)))
}

/// The table names that `statement` puts in single quotes.
fn quoted_tables(statement: &Statement) -> HashSet<String> {
    let mut quoted = HashSet::new();
    let mut note = |name: &ObjectName| {
        let table =
            name.0.last().and_then(|part| part.as_ident()).filter(|table| table.quote_style == Some('\''));
        quoted.extend(table.map(|table| table.value.clone()));
        ControlFlow::<()>::Continue(())
    };
    let _ = match statement {
        Statement::Explain(explain) => return quoted_tables(&explain.statement),
        Statement::Statement(statement) => visit_relations(statement, note),
        Statement::CopyTo(copy) => match &copy.source {
            CopyToSource::Relation(name) => note(name),
            CopyToSource::Query(query) => visit_relations(query, note),
        },
        _ => ControlFlow::Continue(()),
    };
    quoted
}
