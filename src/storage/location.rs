//! A folder on the local disk or in an object store, with blocking access to its files.
//!
//! This is also where a dry run is kept from changing anything: see [`Location::for_dry_run`].

use std::ops::Range;
use std::path::{Component, Path as FilePath, PathBuf};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use deltalake::logstore::{LogStoreRef, StorageConfig, default_logstore};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, ObjectStoreScheme, PutMode};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use url::{Position, Url};

use super::local;
use super::reader_store::ReaderStore;
use super::runtime::{block_on, block_on_this_thread};
use super::stores::{Client, Stores};
use crate::error::{Error, ErrorKind, Result};

const REQUESTS_AT_ONCE: usize = 32;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Location {
    /// Ends with a slash.
    url: Url,
    client: Client,
    prefix: Path,
    /// What to do about a damaged file here.
    damage_hint: Option<Arc<str>>,
    dry_run: Option<Arc<DryRunFolder>>,
}

/// Takes the files that a dry run writes, and goes when the last location that uses it does.
#[derive(Debug)]
struct DryRunFolder {
    folder: TempDir,
    location: Location,
}

/// A file as a listing shows it.
#[derive(Debug, Clone)]
pub struct ListedFile {
    /// Its path from the location that was listed.
    pub name: String,
    pub size: u64,
    pub written_at: DateTime<Utc>,
    pub e_tag: Option<String>,
}

impl Location {
    /// `text` is a URL, or a path that starts at `base` if it is relative.
    pub fn parse(text: &str, base: &FilePath, stores: &Stores) -> Result<Self> {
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
        let client = stores.client(&scheme, &url)?;
        let client = client.ok_or_else(|| unusable(&format_args!("{}:// is not supported", url.scheme())))?;
        Ok(Self { url, client, prefix, damage_hint: None, dry_run: None })
    }

    /// A folder on the local disk.
    pub fn of_folder(folder: &FilePath) -> Result<Self> {
        Self::parse("", folder, &Stores::default())
    }

    pub fn child(&self, name: &str) -> Self {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(name.split('/')).push("");
        }
        Self { url, prefix: self.path_of(name), ..self.clone() }
    }

    pub fn with_damage_hint(self, hint: String) -> Self {
        Self { damage_hint: Some(hint.into()), ..self }
    }

    /// The same folder, except that new files go to a temporary one and are read back from there.
    /// Nothing here is deleted, and a table's commits change only its value in memory.
    pub fn for_dry_run(self) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let location = Self::of_folder(folder.path())?;
        Ok(Self { dry_run: Some(Arc::new(DryRunFolder { folder, location })), ..self })
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run.is_some()
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    pub fn local_path(&self) -> Option<PathBuf> {
        if self.url.scheme() == "file" { self.url.to_file_path().ok() } else { None }
    }

    pub fn is_remote(&self) -> bool {
        self.url.scheme() != "file"
    }

    /// Whether `other` is this folder, or lies below it.
    pub fn contains(&self, other: &Self) -> bool {
        other.url.as_str().starts_with(self.url.as_str())
    }

    /// The path of a file here, from the root of the store.
    pub fn path_of(&self, name: &str) -> Path {
        let joined = format!("{}/{name}", self.prefix);
        Path::parse(&joined).unwrap_or_else(|_| Path::from(joined))
    }

    /// The store from its root, such as a whole bucket, for delta-rs and DataFusion to read from.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        let root = if self.url.scheme() == "file" { "" } else { &self.url[..Position::BeforePath] };
        Arc::new(ReaderStore::new(self.client.store.clone(), root))
    }

    pub(super) fn log_store(&self) -> LogStoreRef {
        let prefixed = Arc::new(PrefixStore::new(self.client.store.clone(), self.prefix.clone()));
        default_logstore(prefixed, self.store(), &self.url, &StorageConfig::default())
    }

    /// The error for a file here that is not as it was written.
    pub fn damaged(&self, name: &str, reason: impl std::fmt::Display) -> Error {
        let error = Error::new(ErrorKind::Damaged, format!("{self}/{name} is damaged: {reason}"));
        match &self.damage_hint {
            Some(hint) => error.with_hint(&**hint),
            None => error,
        }
    }

    /// Where new files go.
    fn writable(&self) -> &Self {
        self.dry_run.as_ref().map_or(self, |dry_run| &dry_run.location)
    }

    /// Where a file is to be read from.
    fn holder_of(&self, name: &str) -> &Self {
        match &self.dry_run {
            Some(dry_run) if dry_run.folder.path().join(name).exists() => &dry_run.location,
            _ => self,
        }
    }

    fn wait_for<T: Send>(&self, request: impl Future<Output = T> + Send) -> T {
        if self.is_remote() { block_on(request) } else { block_on_this_thread(request) }
    }

    fn get(&self, name: &str, options: GetOptions) -> object_store::Result<Bytes> {
        let holder = self.holder_of(name);
        let path = holder.path_of(name);
        holder.wait_for(async { holder.client.store.get_opts(&path, options).await?.bytes().await })
    }

    /// `None` if there is no such file.
    pub fn read(&self, name: &str) -> Result<Option<Bytes>> {
        unless_missing(self.get(name, GetOptions::new()))
    }

    /// The same for several files, side by side. It is not for those of a dry run.
    pub(super) fn read_all(&self, names: &[&str]) -> Result<Vec<Option<Bytes>>> {
        let store = &self.client.store;
        let reads = futures::stream::iter(names).map(|name| async {
            unless_missing(async { store.get(&self.path_of(name)).await?.bytes().await }.await)
        });
        self.wait_for(reads.buffered(REQUESTS_AT_ONCE).try_collect())
    }

    /// `None` if there is no such file.
    pub fn read_range(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        unless_missing(self.get(name, GetOptions::new().with_range(Some(range))))
    }

    /// A part of a file that a table relies on, which is damaged if it lacks that part.
    pub(super) fn read_exact(&self, name: &str, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_exact_ranges(name, &[range])?.remove(0))
    }

    /// The same for several parts. An object store gets a request for each, side by side.
    pub(super) fn read_exact_ranges(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let holder = self.holder_of(name);
        let store = &holder.client.store;
        let path = holder.path_of(name);
        let parts = if holder.is_remote() {
            block_on(try_join_all(ranges.iter().map(|range| store.get_range(&path, range.clone()))))
        } else {
            local::read_ranges(&path, ranges)
        };
        let is_whole = |(range, part): (&Range<u64>, &Bytes)| part.len() as u64 == range.end - range.start;
        match unless_missing(parts) {
            Ok(Some(parts)) if ranges.iter().zip(&parts).all(is_whole) => Ok(parts),
            Ok(Some(_)) => Err(self.damaged(name, "it is cut short")),
            Ok(None) => Err(self.damaged(name, "it is missing")),
            Err(error) => match self.find(name) {
                Ok(Some(found)) if ranges.iter().any(|range| range.end > found.size) => {
                    Err(self.damaged(name, "it is cut short"))
                }
                _ => Err(error.at(format!("cannot read {self}/{name}"))),
            },
        }
    }

    /// `None` if the file is no longer the one with that ETag.
    pub fn read_range_of_version(
        &self,
        name: &str,
        range: Range<u64>,
        e_tag: Option<&str>,
    ) -> Result<Option<Bytes>> {
        match self.get(name, GetOptions::new().with_range(Some(range)).with_if_match(e_tag)) {
            Err(object_store::Error::Precondition { .. }) => Ok(None),
            read => unless_missing(read),
        }
    }

    pub(super) async fn put(&self, name: &str, bytes: Bytes, mode: PutMode) -> object_store::Result<()> {
        let target = self.writable();
        target.client.store.put_opts(&target.path_of(name), bytes.into(), mode.into()).await?;
        Ok(())
    }

    pub fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        Ok(block_on(self.put(name, bytes.into(), PutMode::Overwrite))?)
    }

    /// Writes the file unless it exists, and says whether it did.
    pub fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        match block_on(self.put(name, bytes, PutMode::Create)) {
            Ok(()) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    /// Deletes the files, in no particular order. Another command may have deleted some already.
    pub fn delete(&self, names: &[impl AsRef<str>]) -> Result<()> {
        let target = self.writable();
        let paths: Vec<_> = names.iter().map(|name| target.path_of(name.as_ref())).collect();
        if paths.is_empty() {
            return Ok(());
        }
        let requests = futures::stream::iter(paths.clone()).map(Ok).boxed();
        let results: Vec<_> =
            target.wait_for(async { target.client.store.delete_stream(requests).collect().await });
        let Some(error) = results.into_iter().find_map(|result| unless_missing(result).err()) else {
            return Ok(());
        };
        let Some(single_deletes) = &target.client.single_deletes else { return Err(error) };
        let http = reqwest::Client::new();
        let deletes = futures::stream::iter(&paths).map(|path| single_deletes.delete(&http, path));
        block_on(deletes.buffer_unordered(REQUESTS_AT_ONCE).try_collect())
    }

    /// `None` if there is no such file. The name "" asks about this very location.
    pub fn find(&self, name: &str) -> Result<Option<ListedFile>> {
        let path = self.path_of(name);
        if path.as_ref().is_empty() {
            return Ok(None);
        }
        let found = unless_missing(self.wait_for(self.client.store.head(&path)))?;
        Ok(found.map(|file| self.listed(file)))
    }

    /// The files directly in a folder of this one, or in this one if that is "".
    pub fn list_folder(&self, folder: &str) -> Result<Vec<ListedFile>> {
        let listing = self.wait_for(self.client.store.list_with_delimiter(Some(&self.path_of(folder))))?;
        Ok(listing.objects.into_iter().map(|file| self.listed(file)).collect())
    }

    /// The files in or below a folder of this one whose names sort after `name`.
    pub(super) fn list_after(&self, folder: &str, name: &str) -> Result<Vec<ListedFile>> {
        let files = self.client.store.list_with_offset(Some(&self.path_of(folder)), &self.path_of(name));
        let files: Vec<_> = self.wait_for(files.try_collect())?;
        Ok(files.into_iter().map(|file| self.listed(file)).collect())
    }

    pub fn has_delta_log(&self) -> Result<bool> {
        match self.local_path() {
            Some(folder) => Ok(folder.join("_delta_log").exists()),
            None => {
                let mut entries = self.client.store.list(Some(&self.path_of("_delta_log")));
                Ok(block_on(entries.try_next())?.is_some())
            }
        }
    }

    /// Every file in or below this folder.
    pub fn list(&self) -> Result<Vec<ListedFile>> {
        let files: Vec<_> = self.wait_for(self.client.store.list(Some(&self.prefix)).try_collect())?;
        Ok(files.into_iter().map(|file| self.listed(file)).collect())
    }

    fn listed(&self, file: ObjectMeta) -> ListedFile {
        let name = file.location.as_ref()[self.prefix.as_ref().len()..].trim_start_matches('/');
        ListedFile { name: name.into(), size: file.size, written_at: file.last_modified, e_tag: file.e_tag }
    }
}

fn unless_missing<T>(result: object_store::Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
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
        static OF_ENVIRONMENT: LazyLock<Stores> = LazyLock::new(Stores::default);
        Self::parse(&url, FilePath::new(""), &OF_ENVIRONMENT)
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = match self.local_path() {
            Some(path) => path.display().to_string(),
            None => self.url.to_string(),
        };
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
