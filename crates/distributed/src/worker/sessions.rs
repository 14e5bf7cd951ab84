//! The session that each task runs in.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{
    DistributedExt, DistributedTaskContext, WorkerQueryContext, WorkerSessionBuilder,
};
use datafusion_file_readers::FileReadersExt;
use datafusion_insert_new::hooks::workers::{Site, Visit, share_readers};

use super::guard::guard_task;
use crate::network::{Channels, Dialler};
use crate::plan::{Codec, portable};
use crate::task_settings::TaskSettings;

pub struct Sessions {
    site: Arc<Site>,
    channels: Arc<Channels>,
    with_readers: SessionContext,
}

impl Sessions {
    pub fn new(channels: Arc<Channels>) -> Self {
        let with_readers = SessionContext::new().with_file_readers();
        Self { site: Site::new(portable::unpack_expression), channels, with_readers }
    }
}

#[async_trait]
impl WorkerSessionBuilder for Sessions {
    async fn build_session_state(&self, mut call: WorkerQueryContext) -> Result<SessionState> {
        let (settings, config) =
            (TaskSettings::from_headers(&call.headers)?, call.builder.config().get_or_insert_default());
        let task = config
            .get_extension::<DistributedTaskContext>()
            .ok_or_else(|| internal_datafusion_err!("the task has no number"))?;
        settings.apply(config.options_mut())?;
        share_readers(&self.with_readers, config);
        config.set_distributed_user_codec(Codec);
        config.set_distributed_channel_resolver(Dialler::new(&self.channels, settings.timeout));
        config.set_distributed_worker_plan_rewrite_handler(guard_task);
        let (site, statement) = (Arc::clone(&self.site), settings.statement);
        config.set_extension(Arc::new(Visit {
            site,
            statement,
            task: task.task_index,
            tasks: task.task_count,
        }));
        Ok(call.builder.build())
    }
}
