//! A folder on the local disk or in an object store, with blocking access.

use std::ops::Range;
use std::path::{Component, Path as FilePath, PathBuf};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, ObjectStoreScheme};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use url::Url;

use super::local::DurableDisk;
use crate::error::{Error, Result};

/// Runs the I/O of delta-rs, object_store and DataFusion. Decoding and merging run on rayon.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.worker_threads(rayon::current_num_threads()).enable_all();
        builder.build().expect("the system can start threads")
    });
    &RUNTIME
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    // This also works on a thread of the runtime, as when DataFusion plans a table function.
    tokio::task::block_in_place(|| runtime().block_on(future))
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Location {
    /// Ends with a slash.
    url: Url,
    store: Arc<dyn ObjectStore>,
    prefix: Path,
}

impl Location {
    /// `text` is a URL, or a path that starts at `base` if it is relative.
    pub fn parse(text: &str, base: &FilePath) -> Result<Self> {
        let unusable = |what: &dyn std::fmt::Display| {
            Error::usage(format!("cannot use the location: {what}")).with_hint(
                "give a folder, or a URL such as s3://bucket/folder, gs://bucket or az://container",
            )
        };
        let mut url = if text.contains("://") {
            Url::parse(text).map_err(|error| unusable(&error))?
        } else {
            Url::from_directory_path(absolute(&base.join(text))?).map_err(|()| unusable(&text))?
        };
        if url.password().is_some() || url.query().is_some() {
            return Err(Error::usage("a location cannot hold a password or a query string").with_hint(
                "put credentials in the environment, such as AWS_SECRET_ACCESS_KEY or AZURE_STORAGE_SAS_KEY",
            ));
        }
        if !url.path().ends_with('/') {
            url.set_path(&format!("{}/", url.path()));
        }
        let (scheme, prefix) = ObjectStoreScheme::parse(&url).map_err(|error| unusable(&error))?;
        // A site that is down holds up the others of its feed for this long.
        let retry = object_store::RetryConfig {
            retry_timeout: std::time::Duration::from_secs(20),
            ..Default::default()
        };
        let store: Arc<dyn ObjectStore> = match scheme {
            ObjectStoreScheme::Local => Arc::new(DurableDisk::default()),
            ObjectStoreScheme::AmazonS3 => {
                Arc::new(AmazonS3Builder::from_env().with_retry(retry).with_url(url.as_str()).build()?)
            }
            ObjectStoreScheme::GoogleCloudStorage => Arc::new(
                GoogleCloudStorageBuilder::from_env().with_retry(retry).with_url(url.as_str()).build()?,
            ),
            ObjectStoreScheme::MicrosoftAzure => {
                Arc::new(MicrosoftAzureBuilder::from_env().with_retry(retry).with_url(url.as_str()).build()?)
            }
            _ => return Err(unusable(&format_args!("{}:// is not supported", url.scheme()))),
        };
        Ok(Self { url, store, prefix })
    }

    pub fn child(&self, name: &str) -> Self {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(name.split('/')).push("");
        }
        Self { url, store: self.store.clone(), prefix: self.path_of(name) }
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The store from its root, such as a whole bucket.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        self.store.clone()
    }

    pub fn local_path(&self) -> Option<PathBuf> {
        (self.url.scheme() == "file").then(|| self.url.to_file_path().ok()).flatten()
    }

    pub fn path_of(&self, name: &str) -> Path {
        let joined = format!("{}/{name}", self.prefix);
        Path::parse(&joined).unwrap_or_else(|_| Path::from(joined))
    }

    pub(super) fn log_store(&self) -> LogStoreRef {
        let prefixed = Arc::new(PrefixStore::new(self.store(), self.prefix.clone()));
        default_logstore(prefixed, self.store(), &self.url, &StorageConfig::default())
    }

    /// Outside a runtime, local reads happen on this thread and not on another that it would wait for.
    fn wait_for_read<T>(&self, read: impl Future<Output = T>) -> T {
        if self.url.scheme() == "file" { futures::executor::block_on(read) } else { block_on(read) }
    }

    pub fn read_range(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        Ok(self.wait_for_read(self.store.get_range(&self.path_of(name), range))?)
    }

    pub fn read(&self, name: &str) -> Result<Bytes> {
        Ok(self.wait_for_read(async { self.store.get(&self.path_of(name)).await?.bytes().await })?)
    }

    pub fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        Ok(block_on(self.store.put(&self.path_of(name), bytes.into())).map(drop)?)
    }

    /// Another load may have deleted it already.
    pub fn delete(&self, name: &str) -> Result<()> {
        match self.wait_for_read(self.store.delete(&self.path_of(name))) {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            deleted => Ok(deleted?),
        }
    }

    /// The files directly in a folder of this one, or in this one if that is "".
    pub fn list_folder(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        Ok(self.wait_for_read(self.store.list_with_delimiter(Some(&self.path_of(folder))))?.objects)
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        match self.wait_for_read(self.store.head(&self.path_of(name))) {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            found => Ok(found.map(|_| true)?),
        }
    }

    /// The file at this very location, if it is one and not a folder.
    pub fn as_file(&self) -> Result<Option<ObjectMeta>> {
        if self.prefix.as_ref().is_empty() {
            return Ok(None);
        }
        match self.wait_for_read(self.store.head(&self.prefix)) {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    /// Every file in or below this folder, with its name from here.
    pub fn list(&self) -> Result<Vec<(String, ObjectMeta)>> {
        let files: Vec<_> = self.wait_for_read(self.store.list(Some(&self.prefix)).try_collect())?;
        let name = |file: &ObjectMeta| {
            file.location.as_ref()[self.prefix.as_ref().len()..].trim_start_matches('/').to_owned()
        };
        Ok(files.into_iter().map(|file| (name(&file), file)).collect())
    }
}

/// Only the URL travels, and whoever receives it uses their own credentials.
impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.url.into()
    }
}

impl TryFrom<String> for Location {
    type Error = Error;

    fn try_from(url: String) -> Result<Self> {
        Self::parse(&url, FilePath::new(""))
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = self.local_path().map_or_else(|| self.url.to_string(), |path| path.display().to_string());
        f.write_str(text.trim_end_matches('/'))
    }
}

/// An absolute path without `..`, which object_store does not take.
fn absolute(path: &FilePath) -> Result<PathBuf> {
    let mut result = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            result = result.canonicalize().unwrap_or(result);
            result.pop();
        } else {
            result.push(part);
        }
    }
    Ok(result)
}
