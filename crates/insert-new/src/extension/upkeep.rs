//! Work on a table after a load has committed to it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::SessionState;
use insert_new_common::cancellation::Cancellation;
use insert_new_delta::log::Table;
use insert_new_delta::metadata::TableMetadata;

#[async_trait]
pub trait Upkeep: Send + Sync {
    /// The load committed `version`, with `metadata`. A failure here is only a notice.
    async fn after_load(
        &self,
        state: &SessionState,
        table: &Arc<Table>,
        metadata: &Arc<TableMetadata>,
        version: u64,
        cancellation: &Cancellation,
    );
}
