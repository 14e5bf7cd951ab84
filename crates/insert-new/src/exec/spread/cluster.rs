//! What an engine must offer, and whether a session uses it.

use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion::prelude::SessionConfig;

use crate::error::invalid;
use crate::hooks::InstalledReaders;
use crate::settings::{Distribute, Settings};

/// A query on fewer bytes of files is done here sooner than it is shuffled.
const LARGE_SOURCE: u64 = 256 << 20;
/// A smaller one still pays if its keys may lie anywhere in a table of `LARGE_TABLE` bytes.
const MIDDLING_SOURCE: u64 = 16 << 20;
const LARGE_TABLE: u64 = 10 << 30;

/// A session's workers.
#[async_trait]
pub trait Cluster: fmt::Debug + Send + Sync {
    /// At least one.
    fn addresses(&self) -> Vec<String>;

    /// Whether a worker would run `node` just as this session does, given that it can run its inputs.
    fn can_run(&self, node: &Arc<dyn ExecutionPlan>) -> bool;

    /// `None` if a worker would not evaluate it just as this session does.
    fn pack_expression(&self, expression: &Arc<dyn PhysicalExpr>) -> Option<Vec<u8>>;

    /// Greets every worker. Each task that the link starts is a [`Visit`](super::Visit) of `statement`.
    async fn connect(
        &self,
        statement: &str,
        context: &TaskContext,
        timeout: Duration,
    ) -> Result<Arc<dyn Link>>;
}

/// One statement's connection to the workers. A stage's task `n` always runs on worker `n`.
#[async_trait]
pub trait Link: fmt::Debug + Send + Sync {
    /// A node that gives each worker, in one partition, the rows of `producer` for some values of
    /// its last column. The producer is divided among the workers as far as it can be.
    async fn shuffled(&self, producer: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>>;

    /// A node with a partition for what `producer` gives on each worker.
    fn gathered(&self, producer: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>>;

    /// Runs a plan of one partition. Dropping the stream stops its tasks. `batch_rows` overrules the session's batch size.
    fn execute(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        place: Place,
        batch_rows: Option<NonZero<usize>>,
    ) -> Result<SendableRecordBatchStream>;
}

/// Where the top of a plan runs.
#[derive(Debug, Clone, Copy)]
pub enum Place {
    /// Here.
    Coordinator,
    /// On one worker. Only the first can have stages below it.
    Worker(usize),
    /// On each worker.
    Everywhere,
}

pub(crate) struct InstalledCluster(pub Arc<dyn Cluster>);

/// A session that may run its statement on workers.
#[derive(Clone)]
pub(crate) struct Spreading {
    pub(super) cluster: Arc<dyn Cluster>,
    pub(super) readers: Option<Arc<InstalledReaders>>,
    pub(super) timeout: Duration,
    always: bool,
}

impl Spreading {
    pub fn of(config: &SessionConfig) -> crate::Result<Option<Self>> {
        let Settings { distribute, worker_timeout: timeout, .. } = Settings::of(config.options());
        match (config.get_extension::<InstalledCluster>(), distribute) {
            (None, Distribute::Always) => Err(invalid!(
                "insert_new.distribute is 'always', but the session has no workers; \
                 start it with --workers HOST:PORT (with_workers), or SET insert_new.distribute = 'auto'"
            )),
            (None, _) | (_, Distribute::Never) => Ok(None),
            (Some(installed), _) => Ok(Some(Self {
                cluster: Arc::clone(&installed.0),
                readers: config.get_extension(),
                always: distribute == Distribute::Always,
                timeout,
            })),
        }
    }

    pub fn addresses(&self) -> Vec<String> {
        self.cluster.addresses()
    }

    /// By the sizes of the query's files and of the table.
    pub(super) fn pays(&self, source: u64, table: u64) -> bool {
        self.always || source >= LARGE_SOURCE || (source >= MIDDLING_SOURCE && table >= LARGE_TABLE)
    }
}

impl fmt::Debug for Spreading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cluster.fmt(f)
    }
}
