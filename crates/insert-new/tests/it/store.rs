//! An object store that asks a test what to do before each call.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    Head,
    List,
    Put,
    Delete,
}

#[derive(Debug, Clone)]
pub struct Call {
    pub verb: Verb,
    pub path: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    None,
    /// The call has no effect, and fails like an outage.
    Fail,
    Deny,
    /// The call takes effect, and its caller sees an outage.
    LoseReply,
    /// The call takes effect, and then the client's own retry finds the object there.
    LoseToItself,
    /// The caller sees an outage, and the write lands this much later.
    LandLate(Duration),
    /// A conflict is reported although the object does not exist yet.
    EarlyConflict,
    IgnoreCondition,
    /// A listing succeeds, and gives nothing.
    ListNothing,
    /// A log entry is read without its `add` actions, which no real store does.
    HideAdds,
}

pub type Hook = Arc<dyn Fn(Call) -> BoxFuture<'static, Fault> + Send + Sync>;
/// Told of each write that takes effect, before anything else can happen.
pub type Witness = Arc<dyn Fn(&Path, &PutPayload) + Send + Sync>;

#[derive(Clone)]
pub struct HookedStore {
    pub inner: Arc<dyn ObjectStore>,
    pub hook: Hook,
    pub witness: Witness,
}

fn outage() -> Error {
    Error::Generic { store: "test", source: "the connection timed out".into() }
}

impl HookedStore {
    async fn ask(&self, verb: Verb, path: &Path) -> Result<Fault> {
        match (self.hook)(Call { verb, path: path.to_string() }).await {
            Fault::Fail => Err(outage()),
            Fault::Deny => Err(Error::PermissionDenied { path: path.to_string(), source: "denied".into() }),
            fault => Ok(fault),
        }
    }

    async fn write(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let result = self.inner.put_opts(path, payload.clone(), options).await?;
        (self.witness)(path, &payload);
        Ok(result)
    }
}

#[async_trait]
impl ObjectStore for HookedStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let conflict = || Error::AlreadyExists { path: path.to_string(), source: "409".into() };
        match self.ask(Verb::Put, path).await? {
            Fault::LoseReply => self.write(path, payload, options).await.and(Err(outage())),
            Fault::LoseToItself if options.mode == PutMode::Create => {
                self.write(path, payload, options).await.and(Err(conflict()))
            }
            Fault::EarlyConflict if options.mode == PutMode::Create => Err(conflict()),
            Fault::IgnoreCondition => self.write(path, payload, PutOptions::default()).await,
            Fault::LandLate(delay) => {
                let (store, path) = (self.clone(), path.clone());
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    store.write(&path, payload, options).await
                });
                Err(outage())
            }
            _ => self.write(path, payload, options).await,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.ask(Verb::Put, path).await?;
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let fault = self.ask(if options.head { Verb::Head } else { Verb::Get }, path).await?;
        let found = self.inner.get_opts(path, options).await?;
        if fault != Fault::HideAdds {
            return Ok(found);
        }
        let meta = found.meta.clone();
        let entry = String::from_utf8(found.bytes().await?.into()).unwrap();
        let rest: String =
            entry.split_inclusive('\n').filter(|line| !line.starts_with(r#"{"add""#)).collect();
        let range = 0..rest.len() as u64;
        let payload = GetResultPayload::Stream(stream::iter([Ok(rest.into())]).boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default() })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let allowed = paths.and_then(move |path| {
            let store = store.clone();
            async move { store.ask(Verb::Delete, &path).await.map(|_| path) }
        });
        self.inner.delete_stream(allowed.boxed())
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, prefix) = (self.clone(), prefix.cloned().unwrap_or_default());
        stream::once(async move {
            store.ask(Verb::List, &prefix).await.map(|fault| match fault {
                Fault::ListNothing => stream::empty().boxed(),
                _ => store.inner.list(Some(&prefix)),
            })
        })
        .try_flatten()
        .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.ask(Verb::List, &prefix.cloned().unwrap_or_default()).await?;
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.ask(Verb::Put, to).await?;
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Debug for HookedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HookedStore")
    }
}

impl fmt::Display for HookedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
