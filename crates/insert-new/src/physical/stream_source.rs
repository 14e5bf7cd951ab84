//! Buffered rows as the leaf of a plan.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::nodes::Plan;
use insert_new_common::spill::Batches;
use parking_lot::Mutex;

use crate::{Error, Result};

/// A source that gives `rows`, once.
pub fn stream_source(schema: &SchemaRef, rows: Batches) -> Result<Plan> {
    let partition = Arc::new(OneShot { schema: Arc::clone(schema), rows: Mutex::new(Some(rows)) });
    Ok(Arc::new(StreamingTableExec::try_new(Arc::clone(schema), vec![partition], None, [], false, None)?))
}

struct OneShot {
    schema: SchemaRef,
    rows: Mutex<Option<Batches>>,
}

impl fmt::Debug for OneShot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OneShot")
    }
}

impl PartitionStream for OneShot {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let spent = || stream::iter([Err(Error::internal("buffered rows were replayed twice"))]).boxed();
        let rows = self.rows.lock().take().unwrap_or_else(spent);
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), rows.err_into()))
    }
}
