//! The traits through which our other crates plug in.
//!
//! | Trait | Implemented by | For |
//! |---|---|---|
//! | [`StatementHandler`] | `delta-sql` | statements other than `INSERT NEW` |
//! | [`FileReaders`] | `files` | paths that hold no Delta table |
//! | [`JoinEngine`], [`StagedWrite`] | `distributed` | running the anti-join on other machines |
//! | [`Upkeep`] | `delta-sql` | compaction and clean-up of the log after a load |
//! | [`PlanObserver`] | `cli` | progress |

mod files;
mod join;
mod statement;
mod upkeep;
mod workers;

use std::sync::Arc;

use datafusion::prelude::SessionConfig;
use insert_new_common::nodes::Plan;

pub use self::files::{Destination, FileQuery, FileReaders, Guess, TypeInference};
pub use self::join::{JoinEngine, JoinRun, JoinSource, RowCounts, ScanCounts, StagedWrite};
pub use self::statement::{Command, CommandOutput, Effect, Statement, StatementHandler};
pub use self::upkeep::Upkeep;
pub use self::workers::{WorkersInstalled, leave_out_worker};

/// Receives the physical plan of each statement that starts, so that it can watch the metrics.
pub trait PlanObserver: Send + Sync {
    fn observe(&self, plan: &Plan);
}

/// Gives the session its implementation of the trait `T`, in place of any other. SQL cannot reach it.
pub fn install<T: ?Sized + Send + Sync + 'static>(config: &mut SessionConfig, implementation: Arc<T>) {
    config.set_extension(Arc::new(implementation));
}

pub fn installed<T: ?Sized + Send + Sync + 'static>(config: &SessionConfig) -> Option<Arc<T>> {
    config.get_extension::<Arc<T>>().as_deref().cloned()
}
