//! Opens the files that a statement names.

use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use datafusion_insert_new::Result;
use datafusion_insert_new::extension::FileQuery;
use datafusion_insert_new::overlay::overlay;
use datafusion_insert_new::sql::plan_statement;
use insert_new_listing::{Listing, open_with_datafusion};
use itertools::Itertools;

use super::calls::{asks_datafusion_about_files, column_mentions, take_calls};
use crate::file_set::Origin;
use crate::format::{Format, READER_FUNCTIONS};
use crate::input::{Input, Pipes};
use crate::options::Options;
use crate::source::{Source, Wants};

/// The tables of one statement.
#[derive(Clone)]
pub struct Sources {
    /// The session, with every table but `files` in its catalog.
    pub state: SessionState,
    /// The files, whose types are not chosen yet, each under the name that the statement gives it.
    pub files: Vec<(TableReference, Source)>,
}

impl Sources {
    /// Replaces each call of a reader's function in the statement by a table's name.
    pub async fn open(query: &mut FileQuery<'_>, pipes: &Pipes) -> Result<Self> {
        let mut state = query.state.clone();
        let calls = take_calls(&state, &mut query.statement, &READER_FUNCTIONS)?;
        let needs_stock_reader = asks_datafusion_about_files(&mut query.statement);
        let mentions = column_mentions(&state, &mut query.statement);
        let called = calls.iter().map(|(schema, path, call)| {
            (TableReference::partial(schema.as_str(), call.function.as_str()), path.as_str(), Some(call))
        });
        let bare = query.paths.iter().map(|name| (name.clone(), name.table(), None));

        let mut files = Vec::new();
        let mut stock = Vec::new();
        for (name, path, call) in called.chain(bare).collect_vec() {
            let listing = if Pipes::is_pipe(path) { None } else { Some(Listing::new(&state, path).await?) };
            let called = call.map(|call| Format::of_function(&call.function));
            let mut options = match call.zip(called) {
                Some((call, format)) => Options::parse(&state, format, &call.options)?,
                None => Options::new(&state)?,
            };
            options.may_use_workers = query.is_insert_new;
            let (origin, format) = match listing {
                Some(listing) => {
                    let format = match called {
                        Some(format) => Some(format),
                        None => Format::of_files(&listing)
                            .await?
                            .filter(|format| format.is_text() || !needs_stock_reader),
                    };
                    match format {
                        Some(format) => (Origin::Listed(Box::new(listing)), format),
                        None => {
                            stock.push((name, open_with_datafusion(&state, listing).await?));
                            continue;
                        }
                    }
                }
                None => {
                    let input = Input::piped(path, pipes.drain(&state, path).await?);
                    let format = match called {
                        Some(format) => format,
                        None => Format::of_content(&input).await?,
                    };
                    (Origin::One(Box::new(input)), format)
                }
            };
            files.push((name, Source::open(&state, origin, format, options, &mentions).await?));
        }
        overlay(&mut state, stock);
        Ok(Self { state, files })
    }

    /// `wants` has an entry for each of `files`, or none at all.
    pub async fn plan(&self, statement: Statement, wants: &[Wants]) -> Result<LogicalPlan> {
        let mut tables = Vec::new();
        for (index, (name, source)) in self.files.iter().enumerate() {
            tables.push((name.clone(), source.table(wants.get(index).unwrap_or(&Wants::new()))?));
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
