//! Frames that give their rows once. The plan asks for each batch, and the calling thread fetches it, since a
//! stream may hold something that cannot leave its thread, such as a SQLite cursor.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Sender;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::channel::oneshot;
use futures::{StreamExt, TryStreamExt, stream};
use insert_new_common::rows::sliced;
use insert_new_common::{Result, invalid};
use pyo3::prelude::*;

use crate::frames::Reader;
use crate::statement::Event;
use crate::value_error;

/// A request for a stream's next batch. Its end is a reply of `None`; no reply is a failure.
pub struct Pull {
    stream: usize,
    reply: oneshot::Sender<Option<RecordBatch>>,
}

/// The streams of one call.
pub struct Streams {
    readers: Vec<Reader>,
    events: Sender<Event>,
}

impl Streams {
    pub fn new(events: Sender<Event>) -> Self {
        Self { readers: Vec::new(), events }
    }

    pub fn add(&mut self, name: &str, reader: Reader) -> PyResult<Arc<dyn TableProvider>> {
        let schema = Arc::clone(&reader.schema);
        let partition = Partition {
            name: name.to_owned(),
            schema: Arc::clone(&schema),
            stream: self.readers.len(),
            events: self.events.clone(),
            is_read: AtomicBool::new(false),
        };
        self.readers.push(reader);
        Ok(Arc::new(StreamingTable::try_new(schema, vec![Arc::new(partition)]).map_err(value_error)?))
    }

    pub fn serve(&mut self, py: Python<'_>, pull: Pull) -> PyResult<()> {
        drop(pull.reply.send(self.readers[pull.stream].next_batch(py)?));
        Ok(())
    }

    pub fn close(self, py: Python<'_>) {
        self.readers.into_iter().for_each(|reader| reader.close(py));
    }
}

#[derive(Debug)]
struct Partition {
    name: String,
    schema: SchemaRef,
    stream: usize,
    events: Sender<Event>,
    is_read: AtomicBool,
}

impl PartitionStream for Partition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let name = &self.name;
        let batches = if self.is_read.swap(true, Relaxed) {
            stream::iter([Err(invalid!(
                "{name} is a stream, so it can be read only once; collect it into a DataFrame or a pyarrow Table first"
            ))])
            .boxed()
        } else {
            let stream = self.stream;
            stream::try_unfold((self.events.clone(), name.clone()), move |(events, name)| async move {
                Ok(pull(&events, stream, &name).await?.map(|batch| (batch, (events, name))))
            })
            .boxed()
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), sliced(batches).map_err(Into::into)))
    }
}

async fn pull(events: &Sender<Event>, stream: usize, name: &str) -> Result<Option<RecordBatch>> {
    let (reply, answer) = oneshot::channel();
    drop(events.send(Event::Pull(Pull { stream, reply })));
    answer.await.map_err(|_| {
        invalid!("{name} is a stream, so it can be read only in the call that it was given to; pass it again")
    })
}
