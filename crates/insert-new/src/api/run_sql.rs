//! Runs SQL text.

use std::fmt::{self};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, ParamValues, TableReference};
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::{
    DdlStatement, DmlStatement, DropTable, LogicalPlan, LogicalPlanBuilder, Statement, WriteOp,
};
use datafusion::prelude::{DataFrame, SessionContext};
use futures::FutureExt;
use futures::future::BoxFuture;
use insert_new_common::invalid;
use insert_new_common::tasks::on_deep_stack;

use super::results::{Interrupt, Results, begin_statement};
use crate::extension::{Command, CommandOutput, Effect};
use crate::logical::{inserts_new, lower};
use crate::outcome::{Outcome, WriteOutcome};
use crate::overlay::overlay;
use crate::settings::Settings;
use crate::sql::{Planned, plan_sql};
use crate::{Error, Result};

/// One statement of SQL, from [`run_sql`](crate::SessionContextExt::run_sql).
///
/// Awaiting it gives a [`DataFrame`], as [`SessionContext::sql`] does: an `INSERT NEW` is then
/// planned but has written nothing, and runs each time the frame is executed. To run it at once,
/// use [`outcome`](Self::outcome) or [`execute`](Self::execute).
#[must_use = "nothing runs until this is awaited"]
pub struct RunSql {
    context: SessionContext,
    sql: String,
    params: Option<ParamValues>,
    tables: Vec<(TableReference, Arc<dyn TableProvider>)>,
    options: SQLOptions,
    interrupt: Interrupt,
    must_insert: bool,
}

impl RunSql {
    pub(super) fn new(context: SessionContext, sql: String) -> Self {
        Self {
            context,
            sql,
            params: None,
            tables: Vec::new(),
            options: SQLOptions::new(),
            interrupt: None,
            must_insert: false,
        }
    }

    /// Binds `$1`, `$2`, ... or `$name`, as values and never as SQL text. Text can stand for a path.
    pub fn params(mut self, params: impl Into<ParamValues>) -> Self {
        self.params = Some(params.into());
        self
    }

    /// Shows this statement alone a table, in place of any that has its name.
    #[doc(hidden)]
    pub fn table(mut self, name: TableReference, table: Arc<dyn TableProvider>) -> Self {
        self.tables.push((name, table));
        self
    }

    /// Limits the kinds of statement allowed. `INSERT NEW` counts as DML.
    pub fn options(mut self, options: SQLOptions) -> Self {
        self.options = options;
        self
    }

    /// Stops [`execute`](Self::execute) or [`outcome`](Self::outcome) when `signal` completes.
    ///
    /// Dropping the future cancels too, but then cleans up in the background and cannot say how
    /// the statement ended. This way the call returns once it has cleaned up, with
    /// [`Error::Cancelled`], or with the outcome if the commit came first.
    pub fn cancel_on(mut self, signal: impl Future<Output = ()> + Send + 'static) -> Self {
        self.interrupt = Some(signal.boxed());
        self
    }

    /// Runs the statement, and gives its rows as a stream.
    pub async fn execute(mut self) -> Result<Results> {
        let interrupt = self.interrupt.take();
        Results::start(self.context.state(), Box::new(|state| self.plan(state).boxed()), interrupt).await
    }

    /// Runs an `INSERT NEW`, and gives what it did. Any other statement is refused, and not run:
    /// for those, use [`execute`](Self::execute) and [`Results::write_outcome`].
    pub async fn outcome(mut self) -> Result<Outcome> {
        self.must_insert = true;
        self.execute().await?.into_outcome()
    }

    async fn plan(self, mut state: SessionState) -> Result<(DataFrame, Option<WriteOutcome>)> {
        begin_statement(&mut state)?;
        overlay(&mut state, self.tables);
        let no_outcome = || invalid!("only INSERT NEW has an outcome; run this statement with execute()");
        let plan = match plan_sql(&state, &self.sql, self.params).await? {
            Planned::Plan(plan) => *plan,
            Planned::Command(_) if self.must_insert => return Err(no_outcome()),
            Planned::Command(command) => return run_command(command, self.context, self.options).await,
        };
        self.options.verify_plan(lower(&plan)?.as_ref().unwrap_or(&plan))?;
        if self.must_insert && !inserts_new(&plan) {
            return Err(no_outcome());
        }
        let frame = match plan {
            // DataFusion cannot reset the settings of an extension.
            LogicalPlan::Statement(Statement::ResetVariable(ref reset))
                if let Some(name) = reset.variable.strip_prefix("insert_new.") =>
            {
                let shared = self.context.state_ref();
                let mut session = shared.write();
                let settings = session.config_mut().options_mut().extensions.get_mut::<Settings>();
                settings.ok_or_else(|| Error::internal("the session lost its settings"))?.reset(name)?;
                no_rows(state)?
            }
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => {
                self.context.execute_logical_plan(plan).await?
            }
            plan => DataFrame::new(state, plan),
        };
        Ok((frame, None))
    }
}

async fn run_command(
    command: Command,
    context: SessionContext,
    options: SQLOptions,
) -> Result<(DataFrame, Option<WriteOutcome>)> {
    // SQLOptions has no getters, so it is asked to verify a plan of the same kind.
    let schema = Arc::new(DFSchema::empty());
    let sample = match command.effect {
        Effect::Reads => None,
        Effect::Defines => Some((
            "DDL",
            LogicalPlan::Ddl(DdlStatement::DropTable(DropTable {
                name: "t".into(),
                if_exists: true,
                schema,
            })),
        )),
        Effect::Modifies => {
            let target = provider_as_source(Arc::new(EmptyTable::new(Arc::clone(schema.inner()))));
            Some((
                "DML",
                LogicalPlan::Dml(DmlStatement::new("t".into(), target, WriteOp::Delete, Arc::default())),
            ))
        }
    };
    if let Some((kind, _)) = sample.filter(|(_, plan)| options.verify_plan(plan).is_err()) {
        return Err(invalid!("this statement counts as {kind}, which the SQLOptions do not allow"));
    }
    let CommandOutput { rows, outcome } = (command.work)(context.clone()).await?;
    Ok((rows.map_or_else(|| no_rows(context.state()), |rows| Ok(context.read_batch(rows)?))?, outcome))
}

fn no_rows(state: SessionState) -> Result<DataFrame> {
    Ok(DataFrame::new(state, LogicalPlanBuilder::empty(false).build()?))
}

impl IntoFuture for RunSql {
    type Output = Result<DataFrame>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        on_deep_stack(async move {
            let state = self.context.state();
            Ok(self.plan(state).await?.0)
        })
        .boxed()
    }
}

/// The text is left out, since it may hold credentials.
impl fmt::Debug for RunSql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunSql").finish_non_exhaustive()
    }
}
