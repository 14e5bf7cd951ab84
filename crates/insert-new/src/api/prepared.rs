//! An `INSERT NEW` that is resolved once and then run on many small batches, with no planning for each.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::memory::MemoryBudget;
use insert_new_common::nodes::Plan;
use insert_new_delta::log::{Snapshot, Table};

use crate::Result;
use crate::extension::{Guess, JoinSource};
use crate::logical::{Request, Resolver};
use crate::outcome::Outcome;
use crate::physical::{AntiJoinExec, Execution, LocalEngine, Start};
use crate::resolved::{Resolve, ResolvedInsert};
use crate::target::Target;

/// It runs only while the table has the definition that it was prepared for. Otherwise it fails with
/// [`TableChanged`](crate::Error::TableChanged), since its rows were read as that definition's types.
pub struct PreparedInsert {
    insert: Arc<ResolvedInsert>,
    context: Arc<TaskContext>,
}

impl PreparedInsert {
    /// The columns of `source` go to those of the same names. `guesses` are those whose types were inferred.
    pub async fn new(
        state: SessionState,
        (table, base): (&Arc<Table>, &Arc<Snapshot>),
        keys: Vec<String>,
        (source, guesses): (SchemaRef, Vec<Guess>),
    ) -> Result<Self> {
        let prepared_for = Some(Arc::clone(&base.metadata));
        let request =
            Request { keys, guesses, prepared_for, ..Request::new(Target::parse(table.url.as_str())) };
        let context = state.task_ctx();
        let named = vec![true; source.fields.len()];
        let resolver = Resolver::of_table(Arc::new(state), request, Arc::clone(table), source, named);
        Ok(Self { insert: Arc::new(resolver).resolve(Some(Arc::clone(base))).await?, context })
    }

    /// False if it holds the time at which it was prepared, or a type that was guessed from one batch.
    pub fn is_reusable(&self) -> bool {
        let insert = &self.insert;
        insert.guessed.is_none() && !insert.conformer.spec.reads_clock(&insert.table, &insert.metadata)
    }

    /// Loads `rows`, which have the schema that it was prepared for, into the table's latest version.
    pub async fn run(&self, rows: Plan, cancellation: &Cancellation) -> Result<Outcome> {
        let source = JoinSource { query: rows, engine: Arc::new(LocalEngine::default()) };
        let join = AntiJoinExec::over(&self.insert, source, self.context.session_config());
        let run = |cancellation| {
            let execution = Execution {
                context: Arc::clone(&self.context),
                budget: MemoryBudget::new(&self.context),
                metrics: ExecutionPlanMetricsSet::new(),
                cancellation,
            };
            execution.run(join, Start::Latest)
        };
        Ok(cancellation.run_detached(run).await?.outcome)
    }
}
