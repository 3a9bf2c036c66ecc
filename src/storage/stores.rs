//! The client for each kind of URL, with settings from the storage options and the environment.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use object_store::aws::AmazonS3;
use object_store::azure::{AzureAuthorizer, AzureConfigKey, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::client::{HttpRequest, HttpRequestBody};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{BackoffConfig, ObjectStore, ObjectStoreScheme, RetryConfig};
use reqwest::{Method, StatusCode};
use url::Url;

use super::aws::S3Builders;
use super::local::DurableDisk;
use super::settings::StorageOptions;
use crate::error::{Error, Result, with_causes};
use crate::model::threads::lock;

const DELETE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone)]
pub struct Client {
    pub store: Arc<dyn ObjectStore>,
    pub single_deletes: Option<Arc<SingleDeletes>>,
}

/// The object stores of one project. Its clones share their clients, and so their connections and credentials.
#[derive(Clone, Default)]
pub struct Stores(Arc<SharedStores>);

#[derive(Default)]
struct SharedStores {
    options: StorageOptions,
    s3: S3Builders,
    clients: Mutex<HashMap<Url, Client>>,
}

impl std::fmt::Debug for Stores {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}

impl Stores {
    pub fn with_options(options: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let options = StorageOptions::new(options)?;
        Ok(Self(Arc::new(SharedStores { options, ..SharedStores::default() })))
    }

    /// `None` for a scheme that is not supported.
    pub(super) fn client(&self, scheme: &ObjectStoreScheme, url: &Url) -> Result<Option<Client>> {
        if *scheme == ObjectStoreScheme::Local {
            return Ok(Some(Client { store: Arc::new(DurableDisk::default()), single_deletes: None }));
        }
        let clients = || lock(&self.0.clients);
        if let Some(client) = clients().get(url) {
            return Ok(Some(client.clone()));
        }
        let Some(client) = self.new_remote_client(scheme, url)? else { return Ok(None) };
        Ok(Some(clients().entry(url.clone()).or_insert(client).clone()))
    }

    fn new_remote_client(&self, scheme: &ObjectStoreScheme, url: &Url) -> Result<Option<Client>> {
        let options = &self.0.options;
        // A site that refuses connections uses up the retries within 20 seconds. The time allows for
        // three requests that stall until their own limit of 30 seconds.
        let retry = RetryConfig {
            max_retries: 8,
            retry_timeout: Duration::from_secs(100),
            backoff: BackoffConfig { max_backoff: Duration::from_secs(4), ..BackoffConfig::default() },
        };
        let client = match scheme {
            ObjectStoreScheme::AmazonS3 => {
                let builder = self.0.s3.builder(options)?.with_retry(retry).with_url(url.as_str());
                let store = Arc::new(builder.build()?);
                Client { store: store.clone(), single_deletes: Some(Arc::new(SingleDeletes::S3(store))) }
            }
            ObjectStoreScheme::GoogleCloudStorage => {
                let mut builder = GoogleCloudStorageBuilder::new().with_retry(retry).with_url(url.as_str());
                for (key, value) in options.over_environment() {
                    builder = builder.with_config(key, value);
                }
                Client { store: Arc::new(builder.build()?), single_deletes: None }
            }
            ObjectStoreScheme::MicrosoftAzure => {
                let mut builder = MicrosoftAzureBuilder::new().with_retry(retry).with_url(url.as_str());
                for (key, value) in options.over_environment() {
                    builder = builder.with_config(key, value);
                }
                let container = AzureContainer::of(url, &builder);
                let store = Arc::new(builder.build()?);
                Client {
                    store: store.clone(),
                    single_deletes: Some(Arc::new(SingleDeletes::Azure(store, container))),
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(client))
    }
}

/// On S3 and Azure, object_store sends every delete as a bulk request. OneLake and some S3 services
/// refuse those, and get one plain DELETE for each file.
#[derive(Debug)]
pub enum SingleDeletes {
    S3(Arc<AmazonS3>),
    Azure(Arc<MicrosoftAzure>, AzureContainer),
}

impl SingleDeletes {
    pub async fn delete(&self, client: &reqwest::Client, path: &Path) -> Result<()> {
        let failed = |reason: String| Error::storage(format!("cannot delete {path}: {reason}"));
        let request = match self {
            Self::S3(store) => {
                client.delete(store.signed_url(Method::DELETE, path, 10 * DELETE_TIMEOUT).await?)
            }
            Self::Azure(store, container) => {
                let mut request = HttpRequest::new(HttpRequestBody::empty());
                *request.method_mut() = Method::DELETE;
                *request.uri_mut() = container
                    .url_of(path)
                    .and_then(|url| url.as_str().parse().ok())
                    .ok_or_else(|| failed("the account's address is not known".into()))?;
                let credential = store.credentials().get_credential().await?;
                AzureAuthorizer::new(&credential, &container.account).authorize(&mut request);
                client.delete(request.uri().to_string()).headers(request.headers().clone())
            }
        };
        // The URL holds a signature, so it stays out of the message.
        let response = request.timeout(DELETE_TIMEOUT).send().await;
        let response = response.map_err(reqwest::Error::without_url);
        let status = response.map_err(|error| failed(with_causes(&error)).caused_by(error))?.status();
        if status.is_success() || status == StatusCode::NOT_FOUND {
            return Ok(());
        }
        Err(failed(status.to_string()))
    }
}

#[derive(Debug)]
pub struct AzureContainer {
    account: String,
    endpoint: String,
    name: String,
}

impl AzureContainer {
    /// From `az://container`, `abfss://container@account.host` or `https://account.host/container`.
    fn of(url: &Url, builder: &MicrosoftAzureBuilder) -> Self {
        let setting = |key| builder.get_config_value(&key);
        let host = url.host_str().unwrap_or_default();
        let account = match host.split_once('.') {
            Some((account, _)) => account.to_owned(),
            None => setting(AzureConfigKey::AccountName).unwrap_or_default(),
        };
        let name = if url.scheme() == "https" {
            url.path().split('/').nth(1).unwrap_or_default()
        } else if url.username().is_empty() {
            host
        } else {
            url.username()
        };
        let is_fabric = host.ends_with(".fabric.microsoft.com")
            || setting(AzureConfigKey::UseFabricEndpoint)
                .is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let domain = if is_fabric { "fabric.microsoft.com" } else { "core.windows.net" };
        let endpoint =
            setting(AzureConfigKey::Endpoint).unwrap_or(format!("https://{account}.blob.{domain}"));
        // The emulator takes bulk deletes, and its requests must not go to Azure itself.
        let is_emulator = setting(AzureConfigKey::UseEmulator).is_some_and(|value| value != "false");
        Self { account, endpoint: if is_emulator { String::new() } else { endpoint }, name: name.into() }
    }

    fn url_of(&self, path: &Path) -> Option<Url> {
        let mut url = Url::parse(&self.endpoint).ok()?;
        url.path_segments_mut().ok()?.pop_if_empty().push(&self.name).extend(path.parts());
        Some(url)
    }
}
