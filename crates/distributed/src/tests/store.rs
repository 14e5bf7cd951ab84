//! One machine's view of a shared store. It records reads, and can hold up a request.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::object_store::memory::InMemory;
use datafusion::object_store::path::Path;
use datafusion::object_store::*;
use futures::channel::oneshot;
use futures::stream::BoxStream;
use parking_lot::Mutex;

#[derive(Debug)]
pub struct View {
    inner: Arc<InMemory>,
    pub read: Mutex<Vec<String>>,
    trap: Mutex<Option<Trap>>,
}

#[derive(Debug)]
struct Trap {
    verb: &'static str,
    ending: &'static str,
    sprung: oneshot::Sender<oneshot::Sender<()>>,
}

impl View {
    pub fn of(inner: &Arc<InMemory>) -> Arc<Self> {
        Arc::new(Self { inner: inner.clone(), read: Mutex::default(), trap: Mutex::default() })
    }

    /// Holds up the next `verb` on a path with this `ending`. It goes on once the value given is dropped.
    pub fn hold(&self, verb: &'static str, ending: &'static str) -> oneshot::Receiver<oneshot::Sender<()>> {
        let (sprung, held) = oneshot::channel();
        *self.trap.lock() = Some(Trap { verb, ending, sprung });
        held
    }

    async fn pass(&self, verb: &str, path: &Path) {
        let trap = self.trap.lock().take_if(|trap| trap.verb == verb && path.as_ref().ends_with(trap.ending));
        if let Some(trap) = trap {
            let (release, released) = oneshot::channel();
            trap.sprung.send(release).unwrap();
            _ = released.await;
        }
    }
}

#[async_trait]
impl ObjectStore for View {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.pass("PUT", path).await;
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if !options.head {
            self.read.lock().push(path.to_string());
            self.pass("GET", path).await;
        }
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("View")
    }
}
