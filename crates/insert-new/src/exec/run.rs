//! What the nodes share during one execution of a plan. The nodes themselves hold no state.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::TaskContext;
use parking_lot::Mutex;

use super::join::Join;
use super::memory::Budget;
use crate::delta::{Snapshot, Staging};
use crate::patience::Cancellation;
use crate::{Error, Outcome, Result};

pub(super) struct Run {
    /// The version that the anti-join reads.
    pub snapshot: Option<Arc<Snapshot>>,
    pub staging: Arc<Staging>,
    pub budget: Budget,
    /// Left here by the anti-join, for the commit to check again after a lost race.
    pub join: Mutex<Option<Join>>,
}

/// Attached by a caller that runs a statement as soon as it is planned, and wants its outcome.
#[derive(Debug)]
pub(crate) struct Watch {
    pub cancellation: Cancellation,
    pub outcome: Mutex<Option<Outcome>>,
}

impl Watch {
    pub fn attach(self: &Arc<Self>, context: &TaskContext) -> Arc<TaskContext> {
        attach(context, Arc::clone(self))
    }
}

/// `context` with `value` attached, for the nodes below to find.
pub(super) fn attach<T: Send + Sync + 'static>(context: &TaskContext, value: Arc<T>) -> Arc<TaskContext> {
    Arc::new(TaskContext::new(
        context.task_id(),
        context.session_id(),
        context.session_config().clone().with_extension(value),
        context.scalar_functions().clone(),
        context.higher_order_functions().clone(),
        context.aggregate_functions().clone(),
        context.window_functions().clone(),
        context.runtime_env(),
    ))
}

/// Like [`attach`] but cheaper, for nodes that call no function.
pub(super) fn attach_alone<T: Send + Sync + 'static>(
    context: &TaskContext,
    value: Arc<T>,
) -> Arc<TaskContext> {
    let (config, runtime) = (context.session_config().clone().with_extension(value), context.runtime_env());
    let (scalar, higher_order, aggregate, window) =
        (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
    Arc::new(TaskContext::new(
        None,
        context.session_id(),
        config,
        scalar,
        higher_order,
        aggregate,
        window,
        runtime,
    ))
}

pub(super) fn attached<T: Send + Sync + 'static>(context: &TaskContext) -> Result<Arc<T>> {
    let value = context.session_config().get_extension();
    value.ok_or_else(|| Error::internal("a node of INSERT NEW was executed without the nodes above it"))
}
