//! The session that each task runs in.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion_distributed::{
    DistributedExt, DistributedTaskContext, WorkerQueryContext, WorkerSessionBuilder,
};

use super::guard::guard_task;
use crate::network::{Channels, Connector};
use crate::plan::Codec;
use crate::shard::{WorkerState, WorkerTask};
use crate::task_settings::TaskSettings;

pub struct Sessions {
    worker_state: Arc<WorkerState>,
    channels: Arc<Channels>,
}

impl Sessions {
    pub fn new(channels: Arc<Channels>) -> Self {
        Self { worker_state: Arc::default(), channels }
    }
}

#[async_trait]
impl WorkerSessionBuilder for Sessions {
    async fn build_session_state(&self, mut call: WorkerQueryContext) -> Result<SessionState> {
        let settings = TaskSettings::from_headers(&call.headers)?;
        let config = call.builder.config().get_or_insert_default();
        let task = config
            .get_extension::<DistributedTaskContext>()
            .ok_or_else(|| internal_datafusion_err!("the task has no number"))?;
        settings.apply(config.options_mut())?;

        config.set_distributed_user_codec(Codec);
        config.set_distributed_channel_resolver(Connector::new(&self.channels, settings.timeout));
        config.set_distributed_worker_plan_rewrite_handler(guard_task);
        let worker_state = Arc::clone(&self.worker_state);
        let statement = settings.statement;
        config.set_extension(Arc::new(WorkerTask {
            worker_state,
            statement,
            task: task.task_index,
            tasks: task.task_count,
            timeout: settings.task_timeout,
        }));
        Ok(call.builder.build())
    }
}
