//! One execution of the sink: buffer the query's rows, then commit them alone or in a group.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;
use insert_new_common::Notices;
use insert_new_common::cancellation::Cancellation;
use insert_new_common::memory::MemoryBudget;
use insert_new_delta::log::Snapshot;
use insert_new_delta::transaction::Transaction;

use super::anti_join::AntiJoinExec;
use super::group::{Admission, CommitQueues};
use super::operation::InsertNewOperation;
use super::report::Finished;
use crate::Result;
use crate::join::PrimaryKeyCheck;
use crate::resolved::ResolvedInsert;

#[derive(Clone)]
pub(crate) struct Execution {
    pub context: Arc<TaskContext>,
    pub budget: MemoryBudget,
    pub cancellation: Cancellation,
    pub metrics: ExecutionPlanMetricsSet,
}

/// The version that a statement checks first.
pub(crate) enum Start {
    /// One that it has read since it began. `None` if there is no table.
    At(Option<Arc<Snapshot>>),
    /// Whichever is the latest once its rows are buffered.
    Latest,
}

impl Execution {
    /// Spawn this as a task and stop it only through `cancellation`: it must run to its end to clean up.
    pub fn run(self, join: AntiJoinExec, start: Start) -> BoxFuture<'static, Result<Finished>> {
        self.join_and_commit(join, start).boxed()
    }

    pub(super) fn begin(
        &self,
        insert: &ResolvedInsert,
        snapshot: Option<&Snapshot>,
        notices: &Notices,
    ) -> Transaction {
        let check = PrimaryKeyCheck::new(&insert.table, Arc::clone(&self.context), notices.clone());
        let cancellation = self.cancellation.clone();
        Transaction::begin(
            &insert.table,
            snapshot,
            insert.commit_timeout,
            cancellation,
            notices.clone(),
            check,
        )
    }

    async fn join_and_commit(self, join: AntiJoinExec, start: Start) -> Result<Finished> {
        let insert = &join.insert;
        let (snapshot, is_fresh) = match start {
            Start::At(snapshot) => (snapshot, true),
            Start::Latest => (insert.table.last_read().or_else(|| insert.base.clone()), false),
        };
        let notices = Notices::default();
        let transaction = self.begin(insert, snapshot.as_deref(), &notices);
        let staging = &transaction.staging;
        let read_version = snapshot.as_ref().map(|snapshot| snapshot.version);
        let Self { context, budget, .. } = &self;
        let operation_on =
            |write| InsertNewOperation::new(self.clone(), insert, write, staging, read_version, notices);
        let Some(engine) = join.local_engine() else {
            let write = transaction.stage(join.join(snapshot, staging, context, budget)).await?;
            let operation = operation_on(write);
            return commit(transaction, operation).await;
        };

        let queue = CommitQueues::of(context).queue(&insert.table, budget.is_nested);
        // A statement that will wait has no use for the index as it is now.
        let indexed = snapshot.clone().filter(|_| is_fresh && queue.is_idle());
        let write =
            transaction.stage(engine.buffer(join.execution(indexed, staging, context, budget)?)).await?;
        match queue.enter(operation_on(Box::new(write))).await? {
            Admission::Shared { operation, share, turn: _turn } => {
                join.count_output(operation.write.as_ref());
                Ok(operation.finish_shared(share).await)
            }
            Admission::Alone { mut operation, has_waited, turn: _turn } => {
                let check = async {
                    if is_fresh && !has_waited {
                        return operation.local()?.first_check(snapshot, context, budget).await;
                    }
                    operation.restart(staging)?;
                    let latest = insert.latest().await?;
                    operation.read_version = if is_fresh { read_version } else { Some(latest.version) };
                    if operation.resolve_again(&latest).await? {
                        return Ok(());
                    }
                    operation.local()?.first_check(Some(latest), context, budget).await
                };
                transaction.stage(check).await?;
                join.count_output(operation.write.as_ref());
                commit(transaction, operation).await
            }
        }
    }
}

async fn commit(transaction: Transaction, mut operation: Box<InsertNewOperation>) -> Result<Finished> {
    let time = MetricBuilder::new(&operation.execution.metrics).elapsed_compute(0);
    let timer = time.timer();
    let outcome = transaction.commit(operation.as_mut()).await;
    operation.set_aside.finish().await;
    timer.done();
    Ok(operation.finish(outcome?).await)
}
