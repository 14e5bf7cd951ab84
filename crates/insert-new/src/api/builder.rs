//! Writes a DataFrame with `INSERT NEW`.

use std::fmt;

use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::prelude::DataFrame;
use futures::FutureExt;
use futures::future::BoxFuture;
use insert_new_common::names;

use super::results::{Interrupt, Planning, Results, begin_statement};
use super::sealed::Sealed;
use crate::Result;
use crate::logical::{Item, Request, idle_plan, logical_plan, named_columns};
use crate::outcome::Outcome;
use crate::policy::{
    Concurrency, Conflicts, Duplicates, EmptySource, InvalidRows, NullKeys, SchemaEvolution,
};
use crate::target::Target;

/// Adds [`insert_new`](Self::insert_new) to a [`DataFrame`].
pub trait DataFrameExt: Sealed {
    /// Starts an `INSERT NEW` of this frame's rows. `target` is a path such as `./trips`, a URL,
    /// or a table's name.
    fn insert_new(self, target: impl AsRef<str>) -> InsertNew;
}

impl DataFrameExt for DataFrame {
    fn insert_new(self, target: impl AsRef<str>) -> InsertNew {
        InsertNew { rows: self, request: Request::new(Target::parse(target.as_ref())), interrupt: None }
    }
}

/// An `INSERT NEW` with one method for each clause and option. Awaiting it runs it.
#[must_use = "nothing runs until this is awaited"]
pub struct InsertNew {
    rows: DataFrame,
    request: Request,
    interrupt: Interrupt,
}

pub(super) fn strings(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

fn items(expressions: impl IntoIterator<Item = Expr>) -> Vec<Item> {
    expressions.into_iter().map(|expression| Item::Expr(Box::new(expression))).collect()
}

impl InsertNew {
    /// The columns that identify a row. Required, unless the table has a primary key.
    pub fn keys(mut self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.request.keys = strings(keys);
        self
    }

    /// The table's columns that the frame's columns fill, by position instead of by name.
    pub fn columns(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.request.columns = Some(strings(columns));
        self
    }

    /// Shapes a new table. An existing one must agree.
    pub fn partitioned_by(mut self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.request.partitioned_by = Some(strings(columns));
        self
    }

    /// Orders a repeated key's rows for [`Duplicates::First`] and [`Duplicates::Last`].
    pub fn sequence_by(mut self, expressions: impl IntoIterator<Item = Expr>) -> Self {
        self.request.sequence_by = items(expressions);
        self
    }

    /// Makes [`execute`](Self::execute) give these expressions for each committed row.
    pub fn returning(mut self, expressions: impl IntoIterator<Item = Expr>) -> Self {
        self.request.returning = items(expressions);
        self
    }

    /// What happens to a new key that repeats within the batch.
    pub fn duplicates(self, policy: Duplicates) -> Self {
        self.option("duplicates", policy)
    }

    /// What happens to a row whose key is stored with other values.
    pub fn conflicts(self, policy: Conflicts) -> Self {
        self.option("conflicts", policy)
    }

    /// Columns to leave out when rows are compared, such as a load time.
    pub fn ignore_columns(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.option("ignore_columns", strings(columns).join(","))
    }

    /// Whether a key may hold NULL.
    pub fn null_keys(self, policy: NullKeys) -> Self {
        self.option("null_keys", policy)
    }

    /// What happens to a row that does not fit the table.
    pub fn invalid_rows(self, policy: InvalidRows) -> Self {
        self.option("invalid_rows", policy)
    }

    /// Where rows that are set aside go: a path, a URL or a table's name.
    pub fn quarantine_table(self, target: impl AsRef<str>) -> Self {
        self.option("quarantine_table", target.as_ref())
    }

    /// Whether the statement may create the table or add columns to it.
    pub fn schema_evolution(self, policy: SchemaEvolution) -> Self {
        self.option("schema_evolution", policy)
    }

    /// What happens when another writer commits first.
    pub fn concurrency(self, policy: Concurrency) -> Self {
        self.option("concurrency", policy)
    }

    /// What happens when the frame has no rows.
    pub fn empty_source(self, policy: EmptySource) -> Self {
        self.option("empty_source", policy)
    }

    /// Gives the counts and writes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        self.option("dry_run", dry_run)
    }

    /// Sets an option by its name, as `OPTIONS (name = 'value')` does in SQL. An unknown name or
    /// value fails the statement when it is planned.
    pub fn option(mut self, name: impl AsRef<str>, value: impl ToString) -> Self {
        self.request.options.retain(|(set, _)| !names::same(set, name.as_ref()));
        self.request.options.push((name.as_ref().to_owned(), value.to_string()));
        self
    }

    /// Connects to the target's store with these settings, such as `aws_region`, which are named as
    /// in delta-rs. The target must be a URL. A quarantine table in the same bucket uses them too.
    pub fn storage_options(
        mut self,
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        self.request
            .target
            .storage_options
            .extend(options.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Stops the statement when `signal` completes, as [`RunSql::cancel_on`](crate::RunSql::cancel_on) does.
    pub fn cancel_on(mut self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        self.interrupt = Some(signal.boxed());
        self
    }

    /// Plans the statement and writes nothing. The frame can be explained, or executed later.
    pub async fn plan(self) -> Result<DataFrame> {
        let (state, query) = self.rows.into_parts();
        Ok(planning(self.request, query)(state).await?.0)
    }

    /// Runs the statement, and gives its outcome together with the rows of [`returning`](Self::returning).
    pub async fn execute(self) -> Result<Results> {
        let (state, query) = self.rows.into_parts();
        Results::start(state, planning(self.request, query), self.interrupt).await
    }
}

fn planning(request: Request, query: LogicalPlan) -> Planning {
    Box::new(|mut state| {
        Box::pin(async move {
            begin_statement(&mut state)?;
            let plan = match &query {
                LogicalPlan::EmptyRelation(empty)
                    if !empty.produce_one_row && empty.schema.fields().is_empty() =>
                {
                    idle_plan(&state, request).await?
                }
                _ => {
                    let named = named_columns(&query);
                    logical_plan(&state, request, query, named).await?
                }
            };
            Ok((DataFrame::new(state, plan), None))
        })
    })
}

impl IntoFuture for InsertNew {
    type Output = Result<Outcome>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async { self.execute().await?.into_outcome() }.boxed()
    }
}

impl fmt::Debug for InsertNew {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InsertNew").field("request", &self.request).finish_non_exhaustive()
    }
}
