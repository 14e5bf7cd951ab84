//! The rows of `SHOW DUPLICATES`, which are worked out only when the query runs.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion_insert_new::Result;
use datafusion_insert_new::join::DuplicateSearch;
use datafusion_insert_new::key_columns::named_or_primary_key;
use futures::{TryStreamExt, stream};

use crate::table::TableHandle;

/// Without `keys`, it takes the primary key.
pub(super) async fn counts(table: &TableHandle, keys: &[String]) -> Result<Arc<dyn TableProvider>> {
    let snapshot = table.snapshot().await?;
    let search =
        DuplicateSearch::new(table, &snapshot, named_or_primary_key("KEYS", keys, &snapshot.metadata)?);
    let schema = search.counts_schema();
    Ok(Arc::new(StreamingTable::try_new(Arc::clone(&schema), vec![Arc::new(Counts { search, schema })])?))
}

struct Counts {
    search: DuplicateSearch,
    schema: SchemaRef,
}

impl PartitionStream for Counts {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = stream::once(self.search.clone().counts(context)).try_flatten().err_into();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows))
    }
}

impl fmt::Debug for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Duplicates")
    }
}
