//! Finds a feed's files on the local disk or in an object store, and opens them.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use encoding_rs::Encoding;
use globset::GlobBuilder;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::config::Template;
use crate::error::{Error, Result};
use crate::model::names::is_glob;
use crate::storage::Location;

/// The ends of the names of files that other programs are still writing, or keep for themselves.
const TEMPORARY: [&str; 12] = [
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".inprogress",
    "._copying_",
    ".crc",
    "~",
    "thumbs.db",
    "desktop.ini",
];

#[derive(Debug, Clone, Serialize, Deserialize)]
enum Place {
    Disk(PathBuf),
    Store(Location, String),
    StandardInput,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceFile {
    /// The path as the configuration spells it, so that it stays the same when the project moves.
    pub name: String,
    /// The end of `name` that lies below the feed's folder.
    pub relative: String,
    pub size: u64,
    pub version: String,
    place: Place,
}

pub enum Content {
    /// Decompressed, and in UTF-8 if the file named its encoding.
    Text(Box<dyn Read + Send>),
    /// A Parquet file on the local disk; the second part keeps a downloaded one there.
    Parquet(PathBuf, Option<Arc<NamedTempFile>>),
}

/// The files at `path` in natural name order. A relative path starts at `base`.
pub fn discover(path: &Template, base: &Path) -> Result<Vec<SourceFile>> {
    let pattern = path.expand()?;
    if pattern == "-" {
        let name = "standard input".to_owned();
        return Ok(vec![SourceFile {
            relative: name.clone(),
            name,
            size: 0,
            version: String::new(),
            place: Place::StandardInput,
        }]);
    }
    let first_glob = pattern.split('/').position(is_glob).filter(|_| !base.join(&pattern).exists());
    let parts: Vec<_> = pattern.split('/').collect();
    let (root, glob) = parts.split_at(first_glob.unwrap_or(parts.len()));
    let root = root.join("/");
    let listed = if root.contains("://") && !root.starts_with("file://") {
        list_store(&root, base)
    } else {
        list_disk(&root, base)
    };
    let mut files = listed.map_err(|error| error.at(format!("cannot read \"{path}\"")))?;
    if !glob.is_empty() {
        let glob = GlobBuilder::new(glob.join("/").trim_end_matches('/')).literal_separator(true).build();
        let glob = glob
            .map_err(|error| Error::usage(error.to_string()).with_hint("a glob looks like feeds/*.csv"))?
            .compile_matcher();
        files.retain(|file| Path::new(&file.relative).ancestors().any(|path| glob.is_match(path)));
    }
    files.sort_by(|a, b| natord::compare(&a.name, &b.name).then_with(|| a.name.cmp(&b.name)));
    Ok(files)
}

fn is_passed_over(name: &str) -> bool {
    let name = name.to_lowercase();
    name.starts_with(['_', '.', '~']) || name == "scd.toml" || TEMPORARY.iter().any(|end| name.ends_with(end))
}

fn named(root: &str, relative: &str, size: u64, version: String, place: Place) -> SourceFile {
    let root = root.trim_start_matches("./").trim_end_matches('/');
    let (name, relative) = match (root, relative) {
        (_, "") => (root.to_owned(), root.rsplit('/').next().unwrap_or(root)),
        ("" | ".", _) => (relative.to_owned(), relative),
        _ => (format!("{root}/{relative}"), relative),
    };
    SourceFile { name, relative: relative.to_owned(), size, version, place }
}

fn list_disk(root: &str, base: &Path) -> Result<Vec<SourceFile>> {
    let top = base.join(root.trim_start_matches("file://"));
    if !top.exists() {
        return Err(Error::input("there is no such file or folder")
            .with_hint("a relative path starts at the folder of scd.toml"));
    }
    let is_wanted = |entry: &walkdir::DirEntry| {
        let is_table = entry.file_type().is_dir() && entry.path().join("_delta_log").exists();
        entry.depth() == 0 || !(is_table || is_passed_over(&entry.file_name().to_string_lossy()))
    };
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(&top).follow_links(true).into_iter().filter_entry(is_wanted) {
        let (metadata, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            // It was renamed or removed since its folder was listed.
            Err(error) if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound) => {
                continue;
            }
            found => found.map_err(io::Error::from)?,
        };
        if metadata.is_file() {
            let changed = metadata.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
            let relative =
                entry.path().strip_prefix(&top).unwrap_or(entry.path()).to_string_lossy().replace('\\', "/");
            files.push(named(
                root,
                &relative,
                metadata.len(),
                changed.as_nanos().to_string(),
                Place::Disk(entry.into_path()),
            ));
        }
    }
    Ok(files)
}

fn list_store(root: &str, base: &Path) -> Result<Vec<SourceFile>> {
    let location = Location::parse(root, base)?;
    let single = if root.ends_with('/') { None } else { location.as_file()? };
    let objects = single.map_or_else(|| location.list(), |object| Ok(vec![(String::new(), object)]))?;
    let wanted =
        objects.into_iter().filter(|(name, object)| object.size > 0 && !name.split('/').any(is_passed_over));
    Ok(wanted
        .map(|(name, object)| {
            let version = object.e_tag.unwrap_or_else(|| object.last_modified.to_rfc3339());
            named(root, &name, object.size, version, Place::Store(location.clone(), name.clone()))
        })
        .collect())
}

impl SourceFile {
    pub fn is_standard_input(&self) -> bool {
        matches!(self.place, Place::StandardInput)
    }

    /// The file's name without its folder or the ending of its compression, in lower case.
    pub fn plain_name(&self) -> String {
        let name = self.name.rsplit('/').next().unwrap_or_default().to_lowercase();
        [".gz", ".gzip", ".zst", ".zstd"]
            .iter()
            .find_map(|end| name.strip_suffix(end))
            .unwrap_or(&name)
            .to_owned()
    }

    /// `on_read` hears of each stretch of stored bytes that is read.
    pub fn open(
        &self,
        encoding: Option<&'static Encoding>,
        on_read: Arc<dyn Fn(u64) + Send + Sync>,
    ) -> Result<Content> {
        let raw: Box<dyn Read + Send> = match &self.place {
            Place::Disk(path) => Box::new(File::open(path)?),
            Place::Store(location, name) => Box::new(Download {
                location: location.clone(),
                name: name.clone(),
                left: 0..self.size,
                fetched: Bytes::new(),
            }),
            Place::StandardInput => Box::new(io::stdin()),
        };
        let mut raw = BufReader::new(Counted(raw, on_read));
        let mut bytes: Box<dyn Read + Send> = match (raw.fill_buf()?, &self.place) {
            ([b'P', b'A', b'R', b'1', 0x15, ..], Place::Disk(path)) => {
                return Ok(Content::Parquet(path.clone(), None));
            }
            ([0x1F, 0x8B, ..], _) => Box::new(flate2::bufread::MultiGzDecoder::new(raw)),
            ([0x28, 0xB5, 0x2F, 0xFD, ..], _) => Box::new(zstd::Decoder::with_buffer(raw)?),
            _ => Box::new(raw),
        };
        let mut start = Vec::new();
        bytes.by_ref().take(5).read_to_end(&mut start)?;
        if start.starts_with(b"PK\x03\x04") {
            return Err(Error::input("this is a ZIP archive or an Excel workbook")
                .with_hint("unpack it, or save the sheet as CSV"));
        }
        // A byte order mark knows better than the feed, whose files may not all be saved alike.
        let encoding = encoding
            .filter(|&own| own != encoding_rs::UTF_8 && encoding_rs::Encoding::for_bom(&start).is_none());
        let is_parquet = start == b"PAR1\x15";
        let mut bytes = Read::chain(io::Cursor::new(start), bytes);
        if is_parquet {
            let mut copy = NamedTempFile::new()?;
            io::copy(&mut bytes, &mut copy)?;
            return Ok(Content::Parquet(copy.path().to_owned(), Some(Arc::new(copy))));
        }
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        decoder.encoding(encoding);
        Ok(Content::Text(Box::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes))))
    }
}

struct Counted(Box<dyn Read + Send>, Arc<dyn Fn(u64) + Send + Sync>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1(count as u64))
    }
}

/// An object, fetched a range at a time.
struct Download {
    location: Location,
    name: String,
    left: std::ops::Range<u64>,
    fetched: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.fetched.is_empty() && !self.left.is_empty() {
            let end = self.left.end.min(self.left.start + (16 << 20));
            self.fetched =
                self.location.read_range(&self.name, self.left.start..end).map_err(io::Error::other)?;
            self.left.start = end;
        }
        (&mut self.fetched).reader().read(buffer)
    }
}
