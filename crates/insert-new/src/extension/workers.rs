//! A session's workers, and going on without one of them.

use datafusion::execution::SessionState;
use insert_new_common::Notices;

use crate::settings::{Distribute, Settings};
use crate::{Error, NoticeKind, Result};

/// The addresses of a session's workers, as an extension of its configuration.
pub struct WorkersInstalled(pub Vec<String>);

/// If `error` is the loss of a worker, leaves that worker out of the statement whose state this is.
/// Gives any other error back, and also the loss of the last worker if the statement must have one.
pub fn leave_out_worker(state: &mut SessionState, error: Error) -> Result<()> {
    let Error::Worker { address, transient: true, problem, .. } = &error else { return Err(error) };
    let notices = Notices::of(state.config());
    let Some(workers) = state.config().get_extension::<WorkersInstalled>() else { return Err(error) };
    let Some(settings) = state.config_mut().options_mut().extensions.get_mut::<Settings>() else {
        return Err(error);
    };
    let is_last = settings.lost_workers.len() + 1 == workers.0.len();
    if !workers.0.contains(address)
        || settings.lost_workers.contains(address)
        || (is_last && settings.distribute == Distribute::Always)
    {
        return Err(error);
    }
    settings.lost_workers.push(address.clone());
    // What follows the last semicolon is advice for a statement that has failed.
    let cause = problem.rsplit_once("; ").map_or(problem.as_str(), |(cause, _)| cause);
    let rest = if is_last { "on this machine" } else { "without it" };
    notices.warn(NoticeKind::Workers, format!("worker {address} {cause}; the statement starts again {rest}"));
    Ok(())
}
