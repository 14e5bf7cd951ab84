//! Fails a request that the store leaves unanswered.
//!
//! A store's client retries for minutes whatever the statement's deadline is, and a store that an
//! embedder registers may have no timeout at all.

use std::fmt;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::time::Instant;

/// The default of `insert_new.commit_timeout`.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// A timeout of zero means "do not retry the commit", and must still let a request finish.
const MIN_TIMEOUT: Duration = Duration::from_secs(5);
/// A request that carries data gets a second more for each so many bytes.
const MIN_BYTES_PER_SECOND: u64 = 256 << 10;
/// For `OUTAGE` after a request has timed out, others get only this long. Otherwise each step of
/// the clean-up would wait in full again.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(2);
const OUTAGE: Duration = Duration::from_secs(30);
const STEPS: u32 = 10;

/// How long a session's stores may leave a request unanswered. Clones share the value.
#[derive(Debug, Clone)]
pub(crate) struct RequestTimeout(Arc<Mutex<Duration>>);

impl Default for RequestTimeout {
    fn default() -> Self {
        Self(Arc::new(DEFAULT_TIMEOUT.into()))
    }
}

impl RequestTimeout {
    pub fn set(&self, timeout: Duration) {
        *self.0.lock() = timeout.max(MIN_TIMEOUT);
    }

    pub fn apply_to(&self, inner: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
        Arc::new(Timed { inner, timer: Timer { timeout: self.clone(), silent_since: Arc::default() } })
    }
}

/// Times the requests to one store.
#[derive(Debug, Clone)]
struct Timer {
    timeout: RequestTimeout,
    /// When a request timed out, unless one has been answered since.
    silent_since: Arc<Mutex<Option<Instant>>>,
}

impl Timer {
    async fn run<T>(&self, bytes: u64, request: impl Future<Output = Result<T>>) -> Result<T> {
        let is_down = self.silent_since.lock().is_some_and(|since| since.elapsed() < OUTAGE);
        let timeout = *self.timeout.0.lock();
        let transfer = Duration::from_secs(bytes / MIN_BYTES_PER_SECOND);
        let allowed = if is_down { OUTAGE_TIMEOUT } else { timeout }.saturating_add(transfer);
        // In steps, since a scan starts requests ahead and may not poll them for long. Such a pause costs one step.
        let mut request = pin!(request);
        for _ in 0..STEPS {
            if let Ok(answer) = tokio::time::timeout(allowed / STEPS, &mut request).await {
                *self.silent_since.lock() = None;
                return answer;
            }
        }
        if !is_down {
            *self.silent_since.lock() = Some(Instant::now());
        }
        let waited = humantime::format_duration(if is_down { timeout } else { allowed });
        let source = match is_down {
            true => format!("the store is still silent after an earlier request waited {waited}"),
            false => format!("the store gave no answer for {waited}"),
        };
        Err(Error::Generic {
            store: "timeout",
            source: format!("{source} (insert_new.commit_timeout)").into(),
        })
    }

    /// Times each item, and ends after one that is late.
    fn stream<T: Send + 'static>(
        &self,
        items: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let next = |state: Option<(Self, BoxStream<'static, Result<T>>)>| async move {
            let (timer, mut items) = state?;
            match timer.run(0, items.next().map(Ok)).await {
                Ok(item) => Some((item?, Some((timer, items)))),
                Err(late) => Some((Err(late), None)),
            }
        };
        stream::unfold(Some((self.clone(), items)), next).fuse().boxed()
    }
}

/// A store, or one of its uploads.
#[derive(Debug)]
struct Timed<T> {
    inner: T,
    timer: Timer,
}

impl<T: fmt::Display> fmt::Display for Timed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for Timed<Arc<dyn ObjectStore>> {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.timer.run(payload.content_length() as u64, self.inner.put_opts(location, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let inner = self.timer.run(0, self.inner.put_multipart_opts(location, options)).await?;
        Ok(Box::new(Timed { inner, timer: self.timer.clone() }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let mut result = self.timer.run(0, self.inner.get_opts(location, options)).await?;
        if let GetResultPayload::Stream(body) = result.payload {
            result.payload = GetResultPayload::Stream(self.timer.stream(body));
        }
        Ok(result)
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let bytes =
            ranges.iter().map(|range| range.end.saturating_sub(range.start)).fold(0, u64::saturating_add);
        self.timer.run(bytes, self.inner.get_ranges(location, ranges)).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.timer.stream(self.inner.delete_stream(locations))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.timer.stream(self.inner.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.timer.stream(self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.timer.run(0, self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.timer.run(0, self.inner.copy_opts(from, to, options)).await
    }
}

#[async_trait]
impl MultipartUpload for Timed<Box<dyn MultipartUpload>> {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let timer = self.timer.clone();
        let bytes = payload.content_length() as u64;
        let part = self.inner.put_part(payload);
        Box::pin(async move { timer.run(bytes, part).await })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.timer.run(0, self.inner.complete()).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.timer.run(0, self.inner.abort()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn time_in_which_nobody_polls_a_request_does_not_count() {
        let timer = Timer { timeout: RequestTimeout::default(), silent_since: Arc::default() };
        let two_round_trips = async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(())
        };
        let mut request = pin!(timer.run(0, two_round_trips));
        assert!(request.as_mut().now_or_never().is_none());
        tokio::time::sleep(2 * DEFAULT_TIMEOUT).await;
        assert!(request.await.is_ok());
    }
}
