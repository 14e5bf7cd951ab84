//! What an engine needs to run statements on other machines.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;

use super::InstalledReaders;
use crate::SessionContextExt;
use crate::exec::OnWorkersRule;
use crate::exec::spread::InstalledCluster;
pub use crate::exec::spread::{
    Cluster, Link, Place, Site, Surveyors, UnpackExpression, VERSION, Visit, blame, cut, deal, seal,
    worker_failed,
};
pub use crate::exec::{LanesExec, is_our_source, is_row_wise, pack_node, unpack_node};
pub use crate::stock_nodes::{scan_of, window_functions};

/// Installs `INSERT NEW`, and replaces the session's workers.
pub fn install(context: SessionContext, cluster: Arc<dyn Cluster>) -> SessionContext {
    let context = context.with_insert_new();
    let shared = context.state_ref();
    let mut state = shared.write();
    if state.config().get_extension::<InstalledCluster>().is_none() {
        let builder =
            SessionStateBuilder::new_from_existing(state.clone()).with_session_id(context.session_id());
        *state = builder.with_physical_optimizer_rule(Arc::new(OnWorkersRule)).build();
    }
    state.config_mut().set_extension(Arc::new(InstalledCluster(cluster)));
    drop(state);
    context
}

/// Gives a task's configuration the readers of `session`.
pub fn share_readers(session: &SessionContext, task: &mut datafusion::prelude::SessionConfig) {
    if let Some(readers) = session.state_ref().read().config().get_extension::<InstalledReaders>() {
        task.set_extension(readers);
    }
}
