//! Opens the files that a statement names.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::{Destination, FileQuery};
use datafusion_insert_new::ledger::SegmentCache;
use datafusion_insert_new::overlay::overlay;
use datafusion_insert_new::source_files::{NEW_FILES, SourceFiles};
use datafusion_insert_new::sql::plan_statement;
use insert_new_listing::{Listing, open_with_datafusion};

use super::calls::{Call, asks_datafusion_about_files, column_mentions, take_calls};
use super::new_files::NewFiles;
use crate::file_set::{FileSet, Origin};
use crate::format::{Format, READER_FUNCTIONS};
use crate::input::{Input, Pipes};
use crate::options::Options;
use crate::rounds::PipeRounds;
use crate::source::{Mentions, Source, Wants};

/// What a session keeps from one statement to the next.
pub struct Inputs {
    pub pipes: Pipes,
    /// Set if pipes are read a round at a time, and not to their end.
    pub rounds: Option<PipeRounds>,
    pub segments: SegmentCache,
}

/// The tables of one statement.
#[derive(Clone)]
pub struct Sources {
    /// The session, with every table but `files` in its catalog.
    pub state: SessionState,
    /// The files, whose types are not chosen yet, each under the name that the statement gives it.
    pub files: Vec<(TableReference, Source)>,
    mentions: Mentions,
}

impl Sources {
    /// Replaces each call of a reader's function in the statement by a table's name. Also gives the table that
    /// the rows go to, if there is one and the statement reads files.
    pub async fn open(query: &mut FileQuery<'_>, inputs: &Inputs) -> Result<(Self, Option<Destination>)> {
        let mut state = query.state.clone();
        let calls =
            take_calls(&state, &mut query.statement, &[&READER_FUNCTIONS[..], &[NEW_FILES]].concat())?;
        let needs_stock_reader = asks_datafusion_about_files(&mut query.statement);
        let mentions = column_mentions(&state, &mut query.statement);
        let destination =
            match query.destination.take().filter(|_| !(calls.is_empty() && query.paths.is_empty())) {
                Some(destination) => Some(destination.await?),
                None => None,
            };
        let load = destination.as_ref().and_then(|destination| destination.files.as_ref());
        if let Some(rounds) = &inputs.rounds {
            let paths = calls
                .iter()
                .map(|(_, path, _)| path.as_str())
                .chain(query.paths.iter().map(|name| name.table()));
            paths.filter(|path| Pipes::is_pipe(path)).try_for_each(|path| rounds.require_one_pipe(path))?;
        }
        let keys = destination.iter().flat_map(|destination| &destination.keys);
        let needed = mentions.spellings.iter().chain(keys).map(|name| name.to_lowercase()).collect();

        let mut files = Vec::new();
        for (schema, path, call) in &calls {
            let set = match call.function == NEW_FILES {
                true => {
                    NewFiles::new(&state, schema, path, call, destination.as_ref())?
                        .open(&inputs.segments)
                        .await?
                }
                false if Pipes::is_pipe(path) => open_pipe(&state, path, Some(call), inputs, &needed).await?,
                false => open_listed(&state, Listing::new(&state, path).await?, call, load).await?,
            };
            files.push((TableReference::partial(schema.as_str(), call.function.as_str()), set));
        }
        let mut stock = Vec::new();
        for name in &query.paths {
            let path = name.table();
            if Pipes::is_pipe(path) {
                files.push((name.clone(), open_pipe(&state, path, None, inputs, &needed).await?));
                continue;
            }
            let listing = Listing::new(&state, path).await?;
            match Format::of_files(&listing).await?.filter(|format| format.is_text() || !needs_stock_reader) {
                Some(format) => {
                    let origin = Origin::Listed(Box::new(listing));
                    files.push((
                        name.clone(),
                        FileSet::open(&state, origin, format, Options::new(&state)?, load).await?,
                    ));
                }
                None => stock.push((name.clone(), open_with_datafusion(&state, listing).await?)),
            }
        }
        overlay(&mut state, stock);
        let files = files
            .into_iter()
            .map(|(name, set)| Ok((name, Source::new(set, &mentions)?)))
            .collect::<Result<_>>()?;
        Ok((Self { state, files, mentions }, destination))
    }

    /// Takes the columns afresh, from the files that have not been set aside.
    pub fn leave_out_invalid_files(&mut self) -> Result<()> {
        for (_, source) in &mut self.files {
            *source = Source::new(source.files.remaining(), &self.mentions)?;
        }
        Ok(())
    }

    /// Reads one of `files` again, so that a fault in any of its files fails the statement.
    pub async fn forbid_setting_aside(&mut self, file: usize) -> Result<()> {
        let source = &mut self.files[file].1;
        *source = Source::new(source.files.strict(&self.state).await?, &self.mentions)?;
        Ok(())
    }

    /// Whether it calls `new_files`, and none of those calls has a file to read.
    pub fn is_idle(&self) -> bool {
        let mut new = self
            .files
            .iter()
            .map(|(_, source)| &source.files)
            .filter(|files| files.is_new_files())
            .peekable();
        new.peek().is_some() && !new.any(FileSet::has_columns)
    }

    /// `wants` has an entry for each of `files`, or none at all.
    pub async fn plan(&self, statement: Statement, wants: &[Wants]) -> Result<LogicalPlan> {
        let mut tables = Vec::new();
        for (index, (name, source)) in self.files.iter().enumerate() {
            tables.push((
                name.clone(),
                Arc::new(source.table(wants.get(index).unwrap_or(&Wants::new()))?) as _,
            ));
        }
        let mut state = self.state.clone();
        overlay(&mut state, tables);
        plan_statement(&state, statement).await
    }

    /// Which of `files` goes by the name `table`.
    pub fn file_behind(&self, table: &TableReference) -> Option<usize> {
        let default = self.state.config_options().catalog.default_schema.as_str();
        let is_same = |name: &TableReference| {
            name.table() == table.table()
                && name.schema().unwrap_or(default) == table.schema().unwrap_or(default)
        };
        self.files.iter().position(|(name, _)| is_same(name))
    }
}

async fn open_listed(
    state: &SessionState,
    listing: Listing,
    call: &Call,
    load: Option<&Arc<SourceFiles>>,
) -> Result<FileSet> {
    let format = Format::of_function(&call.function);
    let options = Options::parse(state, format, &call.options)?;
    FileSet::open(state, Origin::Listed(Box::new(listing)), format, options, load).await
}

/// `needed` has the names that the statement mentions and its keys, in lower case.
async fn open_pipe(
    state: &SessionState,
    path: &str,
    call: Option<&Call>,
    inputs: &Inputs,
    needed: &HashSet<String>,
) -> Result<FileSet> {
    let called = call.map(|call| Format::of_function(&call.function));
    let mut options = match call.zip(called) {
        Some((call, format)) => Options::parse(state, format, &call.options)?,
        None => Options::new(state)?,
    };
    let (copy, format) = match &inputs.rounds {
        Some(rounds) => {
            rounds.take(state, path, called, &mut options).map(|(copy, format)| (copy, Some(format)))?
        }
        None => (inputs.pipes.drain(state, path).await?, called),
    };
    let input = Input::piped(path, copy);
    let format = match format {
        Some(format) => format,
        None => Format::of_content(&input).await?,
    };
    let input = Box::new(input);
    let Some(rounds) = &inputs.rounds else {
        return FileSet::open(state, Origin::One(input), format, options, None).await;
    };
    let round = FileSet::open(state, Origin::Round(input), format, options, None).await?;
    rounds.remember_members(&round, needed);
    Ok(round)
}
