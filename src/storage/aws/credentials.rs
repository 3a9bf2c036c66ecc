//! A profile's credentials, which are fetched when a request needs them and renewed before they expire.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::Region;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_runtime::env_config::file::EnvConfigFiles;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

use super::profile::Profile;
use crate::error::{Error, Result, with_causes};

/// Longer than a request takes with all its retries, which keep its first signature.
const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(5 * 60);
/// Keys in a file state no expiry, and yet tools replace them.
const RENEW_WITHOUT_EXPIRY: Duration = Duration::from_secs(5 * 60);
/// The AWS CLI also sends to this region's STS when none is set.
const DEFAULT_REGION: &str = "us-east-1";

#[derive(Debug)]
pub struct ProfileCredentials {
    profile: String,
    region: Region,
    /// Requests wait here while one of them fetches.
    cached: Mutex<Option<Cached>>,
}

#[derive(Debug)]
struct Cached {
    credentials: Credentials,
    renew_at: SystemTime,
}

impl Cached {
    /// Credentials that are close to their end already are used for half of what they have left.
    fn new(credentials: Credentials, now: SystemTime) -> Self {
        let renew_at = match credentials.expiry() {
            Some(expiry) => {
                let left = expiry.duration_since(now).unwrap_or_default();
                now + left - RENEW_BEFORE_EXPIRY.min(left / 2)
            }
            None => now + RENEW_WITHOUT_EXPIRY,
        };
        Self { credentials, renew_at }
    }

    fn has_expired(&self, now: SystemTime) -> bool {
        self.credentials.expiry().is_some_and(|expiry| expiry <= now)
    }
}

impl ProfileCredentials {
    pub fn new(profile: &str, region: Option<String>) -> Self {
        let region = Region::new(region.unwrap_or(DEFAULT_REGION.into()));
        Self { profile: profile.into(), region, cached: Mutex::default() }
    }

    async fn current(&self) -> Result<Credentials> {
        let mut cached = self.cached.lock().await;
        if let Some(cached) = &*cached
            && SystemTime::now() < cached.renew_at
        {
            return Ok(cached.credentials.clone());
        }
        let credentials = match self.fetch().await {
            Ok(credentials) => credentials,
            // The old ones bridge a short outage.
            Err(error) => match &*cached {
                Some(old) if !old.has_expired(SystemTime::now()) => old.credentials.clone(),
                _ => return Err(error),
            },
        };
        *cached = Some(Cached::new(credentials.clone(), SystemTime::now()));
        Ok(credentials)
    }

    /// Each provider reads the files once, so a new one sees keys that were replaced.
    async fn fetch(&self) -> Result<Credentials> {
        let provider = ProfileFileCredentialsProvider::builder()
            .configure(&ProviderConfig::without_region().with_region(Some(self.region.clone())))
            .profile_files(self.files().await?)
            .profile_name(&self.profile)
            .build();
        // The SDK's error is left behind, since it may hold a response with credentials.
        provider.provide_credentials().await.map_err(|error| {
            let reason = with_causes(&error);
            let remedy = if reason.contains("SSO") { "; `aws sso login` may help" } else { "" };
            Error::storage(format!(
                "the AWS profile `{}` gives no credentials: {reason}{remedy}",
                self.profile
            ))
        })
    }

    /// The AWS CLI prefers keys in the credentials file to a `credential_process`, and the SDK the reverse.
    async fn files(&self) -> Result<EnvConfigFiles> {
        let both = EnvConfigFiles::default();
        let profile = Profile::read_from(&both, &self.profile).await?;
        if !profile.has("credential_process") || profile.has("role_arn") || profile.has("sso_account_id") {
            return Ok(both);
        }
        let credentials_file = EnvConfigFiles::builder().include_default_credentials_file(true).build();
        if Profile::read_from(&credentials_file, &self.profile).await?.has("aws_access_key_id") {
            return Ok(credentials_file);
        }
        Ok(both)
    }
}

#[async_trait]
impl CredentialProvider for ProfileCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let credentials = self.current().await;
        let credentials = credentials
            .map_err(|error| object_store::Error::Generic { store: "S3", source: error.message().into() })?;
        Ok(Arc::new(AwsCredential {
            key_id: credentials.access_key_id().into(),
            secret_key: credentials.secret_access_key().into(),
            token: credentials.session_token().map(str::to_owned),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds_until_renewal(expiry: Option<u64>) -> u64 {
        let time = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let now = time(1000);
        let credentials = Credentials::new("key", "secret", None, expiry.map(time), "test");
        Cached::new(credentials, now).renew_at.duration_since(now).unwrap().as_secs()
    }

    #[test]
    fn credentials_are_renewed_before_they_expire_but_not_for_each_request() {
        assert_eq!(seconds_until_renewal(Some(1000 + 3600)), 3300);
        assert_eq!(seconds_until_renewal(Some(1000 + 60)), 30);
        assert_eq!(seconds_until_renewal(Some(900)), 0);
        assert_eq!(seconds_until_renewal(None), 300);
    }
}
