//! An object store as delta-rs and DataFusion get it.
//!
//! They read Parquet by themselves, so this is where the checksums of our files are checked for
//! them. It also makes up for the way that the Delta kernel handles a `%` in a table's path.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parquet::file::metadata::ParquetMetaDataReader;

use super::file_name::TailChecksum;
use super::parquet::ChunkChecksums;
use crate::error::CHECKED_STORE;
use crate::model::threads::lock;

#[derive(Debug)]
pub struct ReaderStore {
    inner: Arc<dyn ObjectStore>,
    /// What stands before a path in a message, such as `s3://bucket`.
    root: String,
    checksums: Mutex<HashMap<Path, Arc<ChunkChecksums>>>,
}

impl ReaderStore {
    pub fn new(inner: Arc<dyn ObjectStore>, root: &str) -> Self {
        Self { inner, root: root.into(), checksums: Mutex::default() }
    }

    /// `None` for a file that has none.
    async fn checksums_of(&self, path: &Path) -> Result<Option<Arc<ChunkChecksums>>> {
        let Some(tail) = TailChecksum::in_name(path.as_ref()) else { return Ok(None) };
        if let Some(known) = lock(&self.checksums).get(path) {
            return Ok(Some(known.clone()));
        }
        let bytes = match self.read_last(path, tail.length).await {
            Err(Error::NotFound { .. }) => return Err(self.damaged(path, "it is missing")),
            read => read?,
        };
        if !tail.matches(&bytes) {
            return Err(self.damaged(path, "the checksum of its footer does not match"));
        }
        let metadata = ParquetMetaDataReader::new().parse_and_finish(&bytes);
        let metadata = metadata.map_err(|error| self.damaged(path, error))?;
        let checksums = Arc::new(ChunkChecksums::of(&metadata));
        lock(&self.checksums).insert(path.clone(), checksums.clone());
        Ok(Some(checksums))
    }

    async fn read_last(&self, path: &Path, length: u64) -> Result<Bytes> {
        match self.inner.get_opts(path, GetOptions::new().with_range(Some(GetRange::Suffix(length)))).await {
            // Azure counts only from the start.
            Err(Error::NotSupported { .. }) => {
                let size = self.inner.head(path).await?.size;
                self.inner.get_range(path, size.saturating_sub(length)..size).await
            }
            result => result?.bytes().await,
        }
    }

    fn damaged(&self, path: &Path, reason: impl std::fmt::Display) -> Error {
        let message = format!("{}/{path} is damaged: {reason}", self.root);
        Error::Generic { store: CHECKED_STORE, source: message.into() }
    }

    /// The `wanted` part of `bytes`, which are the whole blocks that it touches.
    fn checked_part(
        &self,
        path: &Path,
        checksums: &ChunkChecksums,
        wanted: &Range<u64>,
        bytes: &Bytes,
    ) -> Result<Bytes> {
        let whole = checksums.widen(wanted);
        if bytes.len() as u64 != whole.end - whole.start || !checksums.matches(whole.start, bytes) {
            return Err(self.damaged(path, "the checksum of a column does not match"));
        }
        Ok(bytes.slice((wanted.start - whole.start) as usize..(wanted.end - whole.start) as usize))
    }
}

impl std::fmt::Display for ReaderStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl ObjectStore for ReaderStore {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let Some(GetRange::Bounded(wanted)) = options.range.clone() else {
            return self.inner.get_opts(path, options).await;
        };
        let Some(checksums) = self.checksums_of(path).await? else {
            return self.inner.get_opts(path, options).await;
        };
        let result = self.inner.get_opts(path, options.with_range(Some(checksums.widen(&wanted)))).await?;
        let meta = result.meta.clone();
        let attributes = result.attributes.clone();
        let part = self.checked_part(path, &checksums, &wanted, &result.bytes().await?)?;
        let payload = GetResultPayload::Stream(futures::stream::iter([Ok(part)]).boxed());
        Ok(GetResult { payload, meta, range: wanted, attributes })
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let Some(checksums) = self.checksums_of(path).await? else {
            return self.inner.get_ranges(path, ranges).await;
        };
        let widened: Vec<_> = ranges.iter().map(|range| checksums.widen(range)).collect();
        let parts = self.inner.get_ranges(path, &widened).await?;
        ranges
            .iter()
            .zip(&parts)
            .map(|(wanted, bytes)| self.checked_part(path, &checksums, wanted, bytes))
            .collect()
    }

    /// The kernel lists a log with this, and puts each path into a URL without escaping it.
    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let escaped = async |file: ObjectMeta| {
            Ok(ObjectMeta { location: Path::parse(file.location.as_ref().replace('%', "%25"))?, ..file })
        };
        self.inner.list_with_offset(prefix, offset).and_then(escaped).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}
