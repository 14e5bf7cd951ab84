//! Streams a file to the store, in one request if it is small and in parts otherwise.

use bytes::Bytes;
use datafusion::object_store::path::Path;
use datafusion::object_store::{self, ObjectStore, ObjectStoreExt, WriteMultipart};
use futures::future::BoxFuture;
use insert_new_common::{Error, Result, tasks};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::root::TableRoot;

/// Files up to this size go in one request.
const PART_SIZE: usize = 8 << 20;

/// A file on its way to the store. Dropping it abandons the file.
#[derive(Debug)]
pub struct Upload {
    /// Relative to its folder, not yet escaped as a URI.
    pub name: String,
    /// `None` ends the file.
    chunks: mpsc::Sender<Option<Bytes>>,
    task: JoinHandle<Result<()>>,
}

impl Upload {
    /// `spawn` must start a task that outlives this value, so that it can abort a multipart upload.
    pub fn start(
        table: &TableRoot,
        name: String,
        path: Path,
        spawn: impl FnOnce(BoxFuture<'static, Result<()>>) -> JoinHandle<Result<()>>,
    ) -> Self {
        let table = table.clone();
        let (chunks, receiver) = mpsc::channel(1);
        let task = spawn(Box::pin(async move {
            let stored = store(table.store.objects.as_ref(), &path, receiver).await;
            stored.map_err(|error| table.failed("write to", &error))
        }));
        Self { name, chunks, task }
    }

    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        match self.chunks.send(Some(bytes)).await {
            Ok(()) => Ok(()),
            Err(_) => {
                tasks::detached(&mut self.task).await.and(Err(Error::internal("an upload ended early")))
            }
        }
    }

    pub async fn finish(mut self) -> Result<()> {
        // If the task is gone, its result says why.
        let _ = self.chunks.send(None).await;
        tasks::detached(&mut self.task).await
    }
}

async fn store(
    objects: &dyn ObjectStore,
    path: &Path,
    mut chunks: mpsc::Receiver<Option<Bytes>>,
) -> object_store::Result<()> {
    let (mut head, mut size) = (Vec::new(), 0);
    while size <= PART_SIZE {
        match chunks.recv().await {
            Some(Some(bytes)) => {
                size += bytes.len();
                head.push(bytes);
            }
            Some(None) => return objects.put(path, head.into_iter().collect()).await.map(drop),
            None => return Ok(()),
        }
    }
    let mut parts = WriteMultipart::new_with_chunk_size(objects.put_multipart(path).await?, PART_SIZE);
    head.into_iter().for_each(|bytes| parts.put(bytes));
    loop {
        if let Err(error) = parts.wait_for_capacity(2).await {
            return parts.abort().await.and(Err(error));
        }
        match chunks.recv().await {
            Some(Some(bytes)) => parts.put(bytes),
            Some(None) => return parts.finish().await.map(drop),
            None => return parts.abort().await,
        }
    }
}
