//! Runs SQL text.

use std::fmt;

use datafusion::common::{DFSchema, ParamValues};
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::{EmptyRelation, LogicalPlan, Statement};
use datafusion::prelude::{DataFrame, SessionContext};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Results;
use super::results::Interrupt;
use crate::delta::Lake;
use crate::error::invalid;
use crate::plan::{inserts_new, lower};
use crate::settings::Settings;
use crate::sql::{Planned, plan_sql};
use crate::tasks::on_deep_stack;
use crate::{Error, Outcome, Result};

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
    options: SQLOptions,
    interrupt: Interrupt,
    must_insert: bool,
}

impl RunSql {
    pub(super) fn new(context: SessionContext, sql: String) -> Self {
        Self { context, sql, params: None, options: SQLOptions::new(), interrupt: None, must_insert: false }
    }

    /// Binds `$1`, `$2`, ... or `$name`, as values and never as SQL text. Text can stand for a path.
    pub fn params(mut self, params: impl Into<ParamValues>) -> Self {
        self.params = Some(params.into());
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
        Results::start(self.into_future(), interrupt).await
    }

    /// Runs an `INSERT NEW`, and gives what it did. Any other statement is refused, and not run.
    pub async fn outcome(mut self) -> Result<Outcome> {
        let interrupt = self.interrupt.take();
        self.must_insert = true;
        Results::start(self.into_future(), interrupt).await?.into_outcome()
    }

    async fn plan(self) -> Result<DataFrame> {
        let state = self.context.state();
        Lake::of(&state)?;
        let no_outcome = || invalid!("only INSERT NEW has an outcome; run this statement with execute()");
        let plan = match plan_sql(&state, &self.sql, self.params).await? {
            Planned::Plan(plan) => *plan,
            Planned::Command(_) if self.must_insert => return Err(no_outcome()),
            Planned::Command(command) => return command.run(self.context, self.options).await,
        };
        self.options.verify_plan(lower(&plan)?.as_ref().unwrap_or(&plan))?;
        if self.must_insert && !inserts_new(&plan) {
            return Err(no_outcome());
        }
        match plan {
            // DataFusion cannot reset the settings of an extension.
            LogicalPlan::Statement(Statement::ResetVariable(ref reset))
                if let Some(name) = reset.variable.strip_prefix("insert_new.") =>
            {
                let shared = self.context.state_ref();
                let mut session = shared.write();
                let settings = session.config_mut().options_mut().extensions.get_mut::<Settings>();
                settings.ok_or_else(|| Error::internal("the session lost its settings"))?.reset(name)?;
                let nothing = EmptyRelation { produce_one_row: false, schema: DFSchema::empty().into() };
                Ok(DataFrame::new(state, LogicalPlan::EmptyRelation(nothing)))
            }
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => {
                Ok(self.context.execute_logical_plan(plan).await?)
            }
            plan => Ok(DataFrame::new(state, plan)),
        }
    }
}

impl IntoFuture for RunSql {
    type Output = Result<DataFrame>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        on_deep_stack(self.plan()).boxed()
    }
}

/// The text is left out, since it may hold credentials.
impl fmt::Debug for RunSql {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunSql").finish_non_exhaustive()
    }
}
