//! Credentials from the AWS SDK's search: a profile, a process, a web identity, a container or an instance.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::sts::AssumeRoleProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use datafusion::object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use datafusion::object_store::{CredentialProvider, Error, Result};
use tokio::sync::Mutex;

/// Credentials are renewed this long before they expire, so that none runs out on the way.
const MARGIN: Duration = Duration::from_secs(60);

pub(super) struct Role {
    pub arn: String,
    pub session_name: Option<String>,
}

pub(super) fn given_keys(builder: &AmazonS3Builder) -> Option<Credentials> {
    let value = |key| builder.get_config_value(&key);
    Some(Credentials::new(
        value(Key::AccessKeyId)?,
        value(Key::SecretAccessKey)?,
        value(Key::Token),
        None,
        "settings",
    ))
}

pub(super) struct SdkCredentials {
    role: Option<Role>,
    /// Used if the role cannot be assumed.
    keys: Option<Credentials>,
    cached: Mutex<Option<Credentials>>,
}

impl SdkCredentials {
    pub fn new(role: Option<Role>, keys: Option<Credentials>) -> Self {
        Self { role, keys, cached: Mutex::default() }
    }

    /// Credentials with another session token than the `expired` one, if the search finds any.
    pub async fn renew(&self, expired: &str) -> Option<Arc<AwsCredential>> {
        // Another request may have renewed them already.
        self.cached.lock().await.take_if(|cached| cached.session_token() == Some(expired));
        self.get_credential().await.ok().filter(|renewed| renewed.token.as_deref() != Some(expired))
    }

    /// Builds the providers anew each time, since they keep the files that they have read.
    async fn search(&self) -> Result<Credentials> {
        let usual = DefaultCredentialsChain::builder().build().await;
        let found = match &self.role {
            None => usual.provide_credentials().await,
            Some(Role { arn, session_name }) => {
                let name =
                    session_name.clone().unwrap_or_else(|| format!("insert-new-{}", uuid::Uuid::new_v4()));
                let assumed = AssumeRoleProvider::builder(arn).session_name(name).build().await;
                let chain = CredentialsProviderChain::first_try("role", assumed);
                let chain =
                    self.keys.clone().into_iter().fold(chain, |chain, keys| chain.or_else("settings", keys));
                chain.or_else("search", usual).provide_credentials().await
            }
        };
        found.map_err(|error| Error::Unauthenticated { path: "S3".to_owned(), source: error.into() })
    }
}

#[async_trait]
impl CredentialProvider for SdkCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        cached.take_if(|cached| cached.expiry().is_some_and(|expiry| expiry < SystemTime::now() + MARGIN));
        let credentials = match &*cached {
            Some(credentials) => credentials,
            None => cached.insert(Box::pin(self.search()).await?),
        };
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().to_owned(),
            token: credentials.session_token().map(str::to_owned),
        }))
    }
}

/// Written by hand, since the fields hold secrets.
impl fmt::Debug for SdkCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SdkCredentials").finish_non_exhaustive()
    }
}
