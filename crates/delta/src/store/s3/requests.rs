//! Handles the two passing failures that S3 reports as 400 Bad Request, which object_store never retries.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::object_store::aws::AwsAuthorizer;
use datafusion::object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use datafusion::object_store::{ClientOptions, Result};
use http::header::AUTHORIZATION;
use http::{Method, StatusCode};

use super::credentials::SdkCredentials;

const TOKEN: &str = "x-amz-security-token";
const PAYLOAD_DIGEST: &str = "x-amz-content-sha256";

#[derive(Debug, Clone)]
pub(super) struct Connector {
    /// `None` if the credentials were given, so that there are no others to find.
    pub renewable: Option<Arc<SdkCredentials>>,
    pub region: String,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> Result<HttpClient> {
        Ok(HttpClient::new(Client {
            inner: ReqwestConnector::default().connect(options)?,
            connector: self.clone(),
        }))
    }
}

#[derive(Debug)]
struct Client {
    inner: HttpClient,
    connector: Connector,
}

impl Client {
    /// The response, and whether it says that the session token has expired.
    async fn send(&self, request: HttpRequest) -> Result<(HttpResponse, bool), HttpError> {
        // The answer to a HEAD has no body to give its reason.
        let is_head = request.method() == Method::HEAD;
        let response = self.inner.execute(request).await?;
        if response.status() != StatusCode::BAD_REQUEST {
            return Ok((response, false));
        }
        let (mut parts, body) = response.into_parts();
        let body = body.bytes().await?;
        let has_code = |code| String::from_utf8_lossy(&body).contains(&format!("<Code>{code}</Code>"));
        if has_code("RequestTimeout") {
            parts.status = StatusCode::REQUEST_TIMEOUT;
        }
        let has_expired = is_head || has_code("ExpiredToken") || has_code("TokenRefreshRequired");
        Ok((HttpResponse::from_parts(parts, body.into()), has_expired))
    }

    /// `request`, signed with new credentials.
    async fn renewed(&self, mut request: HttpRequest) -> Option<HttpRequest> {
        let expired = request.headers_mut().remove(TOKEN)?;
        let credential = self.connector.renewable.as_ref()?.renew(expired.to_str().ok()?).await?;
        request.headers_mut().remove(AUTHORIZATION);
        let digest = request.headers().get(PAYLOAD_DIGEST)?.to_str().ok()?;
        let byte = |at: usize| u8::from_str_radix(digest.get(2 * at..2 * at + 2)?, 16).ok();
        let digest: Option<Vec<u8>> = (0..32).map(byte).collect();
        AwsAuthorizer::new(&credential, "s3", &self.connector.region)
            .with_sign_payload(digest.is_some())
            .authorize(&mut request, digest.as_deref());
        Some(request)
    }
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (response, has_expired) = self.send(request.clone()).await?;
        // S3 refused the request before acting on it, so even a commit may be sent again.
        match has_expired {
            true if let Some(again) = self.renewed(request).await => Ok(self.send(again).await?.0),
            _ => Ok(response),
        }
    }
}
