//! Opens one of a feed's files, and keeps the read to one version of it.
//!
//! Half of one version and half of another would be a table that never existed. An object store is
//! asked for the ETag that was listed. A local file is looked at again once it has been read.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3Default;

use super::GivenBatches;
use super::arrow_ipc::{self, BatchReader};
use super::standard_input::STANDARD_INPUT;
use crate::error::{Error, Result};
use crate::storage::Location;

const DOWNLOAD_BYTES: u64 = 16 << 20;
const PARQUET_START: &[u8] = b"PAR1\x15";
const AVRO_START: &[u8] = b"Obj\x01";
const GZIP_START: &[u8] = &[0x1F, 0x8B];
const ZSTD_START: &[u8] = &[0x28, 0xB5, 0x2F, 0xFD];
const ZIP_START: &[u8] = b"PK\x03\x04";
/// Enough to tell every kind of file by.
const START_BYTES: u64 = 10;
/// Kinds of files that are recognised only to be refused: how each starts, what it is, and what to do.
const UNREADABLE_KINDS: [(&[u8], &str, &str); 6] = [
    (b"\xD0\xCF\x11\xE0", "an .xls workbook, or one with a password", "save it as .xlsx without a password"),
    (b"ORC\x0A\x06", "an ORC file", "write it as Parquet"),
    (b"\xFD7zXZ\0", "compressed with xz", "unpack it, or use gzip or zstd"),
    (b"BZh91AY&SY", "compressed with bzip2", "unpack it, or use gzip or zstd"),
    (b"\x04\x22\x4D\x18", "compressed with LZ4", "unpack it, or use gzip or zstd"),
    (b"\xFF\x06\0\0sNaPpY", "compressed with Snappy", "unpack it, or use gzip or zstd"),
];

/// Hears of each stretch of stored bytes that is read.
pub type ReadListener = Arc<dyn Fn(u64) + Send + Sync>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FileVersion {
    pub size: u64,
    /// The ETag, or on a local disk the time of the last change.
    #[serde(rename = "version")]
    pub tag: String,
}

impl FileVersion {
    pub(super) fn on_disk(metadata: &Metadata) -> io::Result<Self> {
        let changed = metadata.modified()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        Ok(Self { size: metadata.len(), tag: changed.as_nanos().to_string() })
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum FileAddress {
    Disk(PathBuf),
    Store {
        location: Location,
        name: String,
        e_tag: Option<String>,
    },
    StandardInput,
    /// They take the place of standard input, and like it never go to a cluster.
    #[serde(skip)]
    Given(GivenBatches),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceFile {
    /// The path as the configuration spells it, so that it stays the same when the project moves.
    pub name: String,
    /// The end of `name` that lies below the feed's folder.
    pub relative: String,
    /// As it was listed. Only this many bytes are read.
    pub version: FileVersion,
    pub(super) address: FileAddress,
    /// All its stored bytes, if they were [fetched ahead](super::fetch_ahead).
    #[serde(skip)]
    pub(super) fetched: Option<Bytes>,
}

pub enum Content {
    /// Decompressed, and in UTF-8 if the file named its encoding.
    Text(Box<dyn Read + Send>),
    Parquet(LocalFile),
    Avro(LocalFile),
    /// Any ZIP archive, since only its parts tell whether it is an `.xlsx` file.
    Workbook(LocalFile),
    ArrowFile(LocalFile),
    ArrowStream(LocalFile),
    /// Rows that can be had only once, such as an Arrow stream on standard input.
    Batches(BatchReader),
}

impl Content {
    /// `None` for what is read only from its start to its end.
    pub fn local_file(&self) -> Option<&LocalFile> {
        match self {
            Self::Text(_) | Self::Batches(_) => None,
            Self::Parquet(file)
            | Self::Avro(file)
            | Self::Workbook(file)
            | Self::ArrowFile(file)
            | Self::ArrowStream(file) => Some(file),
        }
    }
}

/// The variant of [`Content`] for a file with this `start`, if it is of a binary kind, which needs random access.
fn binary_content(start: &[u8]) -> Option<fn(LocalFile) -> Content> {
    if start.starts_with(PARQUET_START) {
        Some(Content::Parquet)
    } else if start.starts_with(AVRO_START) {
        Some(Content::Avro)
    } else if start.starts_with(ZIP_START) {
        Some(Content::Workbook)
    } else if start.starts_with(arrow_ipc::FILE_START) {
        Some(Content::ArrowFile)
    } else if start.starts_with(arrow_ipc::STREAM_START) {
        Some(Content::ArrowStream)
    } else {
        None
    }
}

/// A file on the local disk that can be read at any place: the feed's own, or a copy of it.
#[derive(Clone)]
pub struct LocalFile {
    path: PathBuf,
    version: FileVersion,
    /// Keeps a copy in place.
    _copy: Option<Arc<NamedTempFile>>,
}

impl LocalFile {
    /// Calls `read` on the file, and fails unless that was all of the one version.
    pub fn read<T>(&self, read: impl FnOnce(File) -> Result<T>) -> Result<T> {
        let file = File::open(&self.path)?;
        let result = read(file.try_clone()?);
        if FileVersion::on_disk(&file.metadata()?)? != self.version {
            return Err(changed_while_read());
        }
        result
    }

    pub fn digest(&self) -> Result<u64> {
        self.read(digest_of)
    }
}

pub fn changed_while_read() -> Error {
    Error::input("the file changed while it was read").with_hint(
        "load again when it is complete; a writer should use another name, such as NAME.tmp, until then",
    )
}

impl SourceFile {
    pub(super) fn new(name: String, relative: String, version: FileVersion, address: FileAddress) -> Self {
        Self { name, relative, version, address, fetched: None }
    }

    pub(super) fn standard_input() -> Self {
        Self::new(
            STANDARD_INPUT.into(),
            STANDARD_INPUT.into(),
            FileVersion::default(),
            FileAddress::StandardInput,
        )
    }

    pub fn of_batches(batches: GivenBatches) -> Self {
        let name = "record batches";
        Self::new(name.into(), name.into(), FileVersion::default(), FileAddress::Given(batches))
    }

    /// Or the batches that take its place.
    pub fn is_standard_input(&self) -> bool {
        matches!(self.address, FileAddress::StandardInput | FileAddress::Given(_))
    }

    pub fn is_on_disk(&self) -> bool {
        matches!(self.address, FileAddress::Disk(_))
    }

    /// The file's name without its folder or the ending of its compression, in lower case.
    pub fn plain_name(&self) -> String {
        let name = self.name.rsplit('/').next().unwrap_or_default().to_lowercase();
        let without_ending = [".gz", ".gzip", ".zst", ".zstd"].iter().find_map(|end| name.strip_suffix(end));
        without_ending.unwrap_or(&name).to_owned()
    }

    /// The file as it is now, if it is a local one that has changed since it was listed.
    pub fn newer_version(&self) -> Result<Option<Self>> {
        let FileAddress::Disk(path) = &self.address else { return Ok(None) };
        let version = FileVersion::on_disk(&std::fs::metadata(path).map_err(|_| changed_while_read())?)?;
        if version == self.version {
            return Ok(None);
        }
        Ok(Some(Self { version, ..self.clone() }))
    }

    /// XXH3-64 of the content: of the text as [`open`](Self::open) gives it, or else of the file's bytes.
    pub fn digest(&self, encoding: Option<&'static Encoding>) -> Result<u64> {
        match self.open(encoding, Arc::new(|_| ()))? {
            Content::Text(text) => digest_of(text),
            binary => match binary.local_file() {
                Some(file) => file.digest(),
                None => Ok(0),
            },
        }
    }

    pub fn open(&self, encoding: Option<&'static Encoding>, on_read: ReadListener) -> Result<Content> {
        if let FileAddress::Given(batches) = &self.address {
            return Ok(Content::Batches(batches.take_reader()?));
        }
        let mut stored = BufReader::new(Counted { inner: self.stored_bytes()?, on_read });
        let start = stored.fill_buf()?;
        if let FileAddress::Disk(path) = &self.address
            && let Some(content) = binary_content(start)
        {
            return Ok(content(LocalFile { path: path.clone(), version: self.version.clone(), _copy: None }));
        }
        let mut bytes: Box<dyn Read + Send> = if start.starts_with(GZIP_START) {
            Box::new(flate2::bufread::MultiGzDecoder::new(stored))
        } else if start.starts_with(ZSTD_START) {
            Box::new(zstd::Decoder::with_buffer(stored)?)
        } else {
            Box::new(stored)
        };
        let mut start = Vec::new();
        bytes.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        let mut bytes = Read::chain(io::Cursor::new(start.clone()), bytes);
        if let Some((_, kind, remedy)) = UNREADABLE_KINDS.iter().find(|(mark, ..)| start.starts_with(mark)) {
            return Err(Error::input(format!("this is {kind}, which cannot be read")).with_hint(*remedy));
        }
        if self.is_standard_input() && start.starts_with(arrow_ipc::STREAM_START) {
            return Ok(Content::Batches(arrow_ipc::read_stream(bytes)?));
        }
        if let Some(content) = binary_content(&start) {
            let mut copy = NamedTempFile::new()?;
            io::copy(&mut bytes, &mut copy)?;
            let version = FileVersion::on_disk(&copy.as_file().metadata()?)?;
            return Ok(content(LocalFile {
                path: copy.path().to_owned(),
                version,
                _copy: Some(Arc::new(copy)),
            }));
        }
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        // A byte order mark knows better than the feed, whose files may not all be saved alike.
        if encoding != Some(encoding_rs::UTF_8) && Encoding::for_bom(&start).is_none() {
            decoder.encoding(encoding);
        }
        Ok(Content::Text(Box::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes))))
    }

    pub(super) fn stored_bytes(&self) -> Result<Box<dyn Read + Send>> {
        if let Some(bytes) = &self.fetched {
            return Ok(Box::new(bytes.clone().reader()));
        }
        Ok(match &self.address {
            FileAddress::Disk(path) => Box::new(File::open(path)?.take(self.version.size)),
            FileAddress::Store { location, name, e_tag } => Box::new(Download {
                location: location.clone(),
                name: name.clone(),
                e_tag: e_tag.clone(),
                left: 0..self.version.size,
                fetched: Bytes::new(),
            }),
            FileAddress::StandardInput => Box::new(io::stdin()),
            FileAddress::Given(_) => return Err(Error::input("record batches cannot be read as a file")),
        })
    }
}

fn digest_of(input: impl Read) -> Result<u64> {
    let mut input = BufReader::with_capacity(256 << 10, input);
    let mut digest = Xxh3Default::new();
    loop {
        let bytes = input.fill_buf()?;
        let count = bytes.len();
        if count == 0 {
            return Ok(digest.digest());
        }
        digest.update(bytes);
        input.consume(count);
    }
}

struct Counted {
    inner: Box<dyn Read + Send>,
    on_read: ReadListener,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        (self.on_read)(count as u64);
        Ok(count)
    }
}

/// One version of an object, fetched a range at a time.
struct Download {
    location: Location,
    name: String,
    e_tag: Option<String>,
    left: std::ops::Range<u64>,
    fetched: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.fetched.is_empty() && !self.left.is_empty() {
            let end = self.left.end.min(self.left.start + DOWNLOAD_BYTES);
            let fetched =
                self.location.read_range_of_version(&self.name, self.left.start..end, self.e_tag.as_deref());
            self.fetched = fetched
                .map_err(io::Error::other)?
                .ok_or_else(|| io::Error::other(changed_while_read().message()))?;
            self.left.start = end;
        }
        (&mut self.fetched).reader().read(buffer)
    }
}
