//! Keeps credentials out of a store's errors.
//!
//! A failed request is reported with its URL, which may carry a signature, and with the server's
//! answer, which may echo the request's headers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use regex::Regex;

/// Replacing anything shorter would garble messages, and protect nothing.
const MIN_SECRET: usize = 6;

static SIGNATURE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?i)\b(sig|signature|token|credential)([=:])[^&\s<)]+").ok());

#[derive(Clone)]
pub(crate) struct Secrets(Arc<[String]>);

impl Secrets {
    /// The values of whichever options and cloud variables are named like a credential.
    pub fn among(options: &BTreeMap<String, String>) -> Self {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|cloud| name.starts_with(cloud)));
        let secret = |(name, value): &(String, String)| {
            let name = name.to_lowercase();
            value.len() >= MIN_SECRET
                && ["secret", "key", "token", "password", "sas"].iter().any(|word| name.contains(word))
        };
        Self(environment.chain(options.clone()).filter(secret).map(|(_, value)| value).collect())
    }

    pub fn hide(&self, text: &str) -> String {
        let text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        match &*SIGNATURE {
            Some(signature) => signature.replace_all(&text, "$1$2***").into_owned(),
            None => text,
        }
    }

    fn scrub(&self, mut error: Error) -> Error {
        if let Error::Generic { source, .. }
        | Error::NotFound { source, .. }
        | Error::NotSupported { source }
        | Error::AlreadyExists { source, .. }
        | Error::Precondition { source, .. }
        | Error::NotModified { source, .. }
        | Error::PermissionDenied { source, .. }
        | Error::Unauthenticated { source, .. } = &mut error
        {
            *source = self.hide(&source.to_string()).into();
        }
        error
    }

    fn scrub_stream<T: 'static>(
        &self,
        stream: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let secrets = self.clone();
        stream.map_err(move |error| secrets.scrub(error)).boxed()
    }
}

/// A store, or one of its uploads, whose errors and descriptions hold no secret.
pub(crate) struct Redacted<T> {
    inner: T,
    secrets: Secrets,
}

impl<T> Redacted<T> {
    pub fn new(inner: T, secrets: Secrets) -> Self {
        Self { inner, secrets }
    }

    fn scrub<V>(&self, result: Result<V>) -> Result<V> {
        result.map_err(|error| self.secrets.scrub(error))
    }
}

impl<T> fmt::Debug for Redacted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("CloudStore")
    }
}

impl<T> fmt::Display for Redacted<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for Redacted<Arc<dyn ObjectStore>> {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.scrub(self.inner.put_opts(location, payload, options).await)
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let upload = self.scrub(self.inner.put_multipart_opts(location, options).await)?;
        Ok(Box::new(Redacted::new(upload, self.secrets.clone())))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let mut result = self.scrub(self.inner.get_opts(location, options).await)?;
        if let GetResultPayload::Stream(body) = result.payload {
            result.payload = GetResultPayload::Stream(self.secrets.scrub_stream(body));
        }
        Ok(result)
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.secrets.scrub_stream(self.inner.delete_stream(locations))
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.secrets.scrub_stream(self.inner.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.secrets.scrub_stream(self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.scrub(self.inner.list_with_delimiter(prefix).await)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.scrub(self.inner.copy_opts(from, to, options).await)
    }
}

#[async_trait]
impl MultipartUpload for Redacted<Box<dyn MultipartUpload>> {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        let secrets = self.secrets.clone();
        Box::pin(self.inner.put_part(payload).map_err(move |error| secrets.scrub(error)))
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let result = self.inner.complete().await;
        self.scrub(result)
    }

    async fn abort(&mut self) -> Result<()> {
        let result = self.inner.abort().await;
        self.scrub(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_configured_secrets_and_signatures() {
        let options = [("aws_secret_access_key", "hunter2hunter2"), ("aws_region", "eu-north-1")];
        let secrets = Secrets::among(&options.map(|(name, value)| (name.into(), value.into())).into());
        assert_eq!(
            secrets.hide("GET /t?sv=1&sig=a%2Bb&sp=r in eu-north-1: <Key>hunter2hunter2</Key>"),
            "GET /t?sv=1&sig=***&sp=r in eu-north-1: <Key>***</Key>"
        );
    }
}
