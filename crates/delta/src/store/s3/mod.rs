//! Connects to S3.
//!
//! delta-rs would take settings from any variable whose name is a storage option, such as TOKEN or
//! TIMEOUT. Here only those that start with `AWS_` count.

mod credentials;
mod requests;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::object_store::ObjectStore;
use datafusion::object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use deltalake::DeltaResult;
use deltalake::logstore::{StorageConfig, client_options_from_certificate};
use url::Url;

use self::credentials::{Role, SdkCredentials};
use self::requests::Connector;

/// Options that tell object_store itself where to get credentials.
const CREDENTIAL_SOURCES: [Key; 5] = [
    Key::WebIdentityTokenFile,
    Key::ContainerCredentialsRelativeUri,
    Key::ContainerCredentialsFullUri,
    Key::MetadataEndpoint,
    Key::ImdsV1Fallback,
];

pub(super) fn connect(url: &Url, config: &StorageConfig) -> DeltaResult<Arc<dyn ObjectStore>> {
    let environment = std::env::vars_os()
        .filter_map(|(name, value)| {
            Some((name.into_string().ok()?.to_lowercase(), value.into_string().ok()?))
        })
        .filter(|(name, _)| name.starts_with("aws_"));
    let options = config.raw.iter().map(|(name, value)| (name.to_lowercase(), value.clone()));
    // Options come last, and so override the environment.
    let settings: Vec<_> = environment.chain(options.clone()).collect();

    let mut builder = AmazonS3Builder::new().with_url(url.as_str()).with_retry(config.retry.clone());
    if let Some(path) =
        config.certificate.as_ref().and_then(|certificate| certificate.certificate_path.as_ref())
    {
        builder = builder.with_client_options(client_options_from_certificate(path)?);
    }
    builder = builder.with_config(Key::CopyIfNotExists, "multipart");
    for (name, value) in &settings {
        if let Ok(key) = name.parse() {
            builder = builder.with_config(key, value);
        }
    }

    let settings: HashMap<_, _> = settings.into_iter().collect();
    let setting = |names: &[&str]| names.iter().find_map(|name| settings.get(*name)).cloned();
    let has = |key: &Key| builder.get_config_value(key).is_some();
    let is_aws =
        !has(&Key::Endpoint) || setting(&["aws_force_credential_load", "aws_s3_locking_provider"]).is_some();
    let role = setting(&["aws_iam_role_arn", "aws_s3_assume_role_arn"]).filter(|_| is_aws).map(|arn| Role {
        session_name: setting(&["aws_iam_role_session_name", "aws_s3_role_session_name"]),
        arn,
    });
    let names_source =
        options.filter_map(|(name, _)| name.parse().ok()).any(|key| CREDENTIAL_SOURCES.contains(&key));
    let keys = credentials::given_keys(&builder);
    let mut renewable = None;
    if role.is_some() || (keys.is_none() && !names_source) {
        let credentials = Arc::new(SdkCredentials::new(role, keys));
        builder = builder.with_credentials(Arc::clone(&credentials) as _);
        renewable = Some(credentials);
    }
    let region = builder.get_config_value(&Key::Region).unwrap_or_else(|| "us-east-1".to_owned());
    Ok(Arc::new(builder.with_http_connector(Connector { renewable, region }).build()?))
}
