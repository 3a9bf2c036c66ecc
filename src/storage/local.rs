//! The local disk as an object store whose writes survive a power cut.
//!
//! `LocalFileSystem` never syncs, so a commit could come back empty. Here a file gets its name only
//! once its bytes are on disk, and a write returns only once that name is too.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path as FilePath, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};

use super::file_name::{TEMPORARY_ID_LENGTH, TEMPORARY_PREFIX};
use crate::error::FAILED_WRITE;

#[derive(Debug, Default)]
pub struct DurableDisk(LocalFileSystem);

impl std::fmt::Display for DurableDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the local disk")
    }
}

/// Reads on this thread, even within a runtime. A part is cut short where the file ends.
pub fn read_ranges(location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
    let path = &LocalFileSystem::new().path_to_filesystem(location)?;
    let read = || -> io::Result<Vec<Bytes>> {
        let mut file = File::open(path)?;
        let mut parts = Vec::with_capacity(ranges.len());
        for range in ranges {
            let length = range.end - range.start;
            let mut part = Vec::with_capacity(length as usize);
            file.seek(SeekFrom::Start(range.start))?;
            (&file).take(length).read_to_end(&mut part)?;
            parts.push(part.into());
        }
        Ok(parts)
    };
    read().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::NotFound { path: path.display().to_string(), source: error.into() },
        _ => Error::Generic { store: "LocalFileSystem", source: error.into() },
    })
}

fn create_folder(folder: &FilePath) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let Some(parent) = folder.parent() else { return Ok(()) };
    create_folder(parent)?;
    match fs::create_dir(folder) {
        Err(error) if !folder.is_dir() => Err(io::Error::other(error)),
        _ => sync_folder(parent),
    }
}

fn sync_folder(folder: &FilePath) -> io::Result<()> {
    // Windows cannot open a folder, and keeps names in its file system's own journal.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}

fn write(path: &FilePath, parts: &[Bytes], mode: &PutMode) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let mut file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .rand_bytes(TEMPORARY_ID_LENGTH)
        .make_in(folder, |path| File::create_new(path))?;
    for part in parts {
        file.write_all(part)?;
    }
    file.as_file().sync_all()?;
    match mode {
        PutMode::Overwrite => file.persist(path)?,
        _ => file.persist_noclobber(path)?,
    };
    sync_folder(folder)
}

async fn put(path: PathBuf, parts: Vec<Bytes>, mode: PutMode) -> Result<PutResult> {
    let name = path.display().to_string();
    match tokio::task::spawn_blocking(move || write(&path, &parts, &mode)).await? {
        Ok(()) => Ok(PutResult { e_tag: None, version: None }),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            Err(Error::AlreadyExists { path: name, source: error.into() })
        }
        Err(error) => {
            Err(Error::Generic { store: "disk", source: format!("{FAILED_WRITE} {name}: {error}").into() })
        }
    }
}

#[async_trait]
impl ObjectStore for DurableDisk {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        put(self.0.path_to_filesystem(location)?, payload.into_iter().collect(), options.mode).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Parts { path: self.0.path_to_filesystem(location)?, parts: Vec::new() }))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(location, options).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.0.get_ranges(location, ranges).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list_with_offset(prefix, offset)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}

/// Only large checkpoints come in parts, and they fit in memory.
#[derive(Debug)]
struct Parts {
    path: PathBuf,
    parts: Vec<Bytes>,
}

#[async_trait]
impl MultipartUpload for Parts {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.parts.extend(data);
        Box::pin(std::future::ready(Ok(())))
    }

    async fn complete(&mut self) -> Result<PutResult> {
        put(self.path.clone(), std::mem::take(&mut self.parts), PutMode::Overwrite).await
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}
