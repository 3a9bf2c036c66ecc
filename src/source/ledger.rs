//! The ledger of a feed of files: which it has read, and how far. Its names are part of the storage format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::file::{FileVersion, SourceFile};
use crate::error::Result;

/// A place in a file's text, after decompression.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct TextOffset {
    pub bytes: u64,
    pub lines: u64,
    /// XXH3-64 of the text before this place, which shows whether the file has only grown.
    pub digest: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FileProgress {
    #[serde(flatten)]
    pub version: FileVersion,
    /// Of a Parquet file this has only the digest, and in storage format 1 not even that.
    pub read: TextOffset,
    /// Where the last record began, if no line break ended it. It may yet turn out to be cut short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_line: Option<TextOffset>,
    /// Whether that last record was set aside, so that the journal has nothing of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub open_line_was_bad: bool,
    /// Whether a half-written record follows `read`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unfinished: bool,
    /// The name under which this content was loaded, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loaded_as: Option<String>,
    /// The contents under this name that were retracted. They outlast the file's replacement.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retracted: Vec<ContentId>,
    /// Only for a file of a DMS full load: how many `epochs` the feed had when it was read.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub epochs: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// What a file is known by, whatever its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentId {
    pub size: u64,
    /// See [`SourceFile::digest`].
    pub digest: u64,
}

impl FileProgress {
    /// `None` unless all of the file was read.
    pub fn content(&self) -> Option<ContentId> {
        let is_known = !self.unfinished && self.read != TextOffset::default();
        is_known.then_some(ContentId { size: self.version.size, digest: self.read.digest })
    }

    /// Takes back the open last line, so that the next load reads it again.
    pub fn leave_open_line(&mut self) {
        self.read = self.open_line.take().unwrap_or(self.read);
        self.unfinished = true;
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileLedger(BTreeMap<String, FileProgress>);

impl FileLedger {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(serde_json::from_slice(&zstd::decode_all(bytes)?)?)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(zstd::bulk::compress(&serde_json::to_vec(self)?, 1)?)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In the order of their names.
    pub fn files(&self) -> impl DoubleEndedIterator<Item = (&String, &FileProgress)> {
        self.0.iter()
    }

    pub fn get(&self, name: &str) -> Option<&FileProgress> {
        self.0.get(name)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut FileProgress> {
        self.0.get_mut(name)
    }

    pub fn record(&mut self, name: String, mut progress: FileProgress) {
        progress.retracted = self.0.remove(&name).map(|earlier| earlier.retracted).unwrap_or_default();
        self.0.insert(name, progress);
    }

    /// Has the files that are chosen count as never read.
    pub fn forget(&mut self, is_chosen: impl Fn(&str, &FileProgress) -> bool) {
        self.0.retain(|name, progress| !is_chosen(name, progress));
    }

    /// Whether this very version of the file has been read to its end.
    pub fn has_read(&self, file: &SourceFile) -> bool {
        !file.is_standard_input()
            && self.get(&file.name).is_some_and(|known| known.version == file.version && !known.unfinished)
    }

    /// Remembers the present content of each file that `is_retracted`, so that it stays out.
    pub fn note_retraction(&mut self, is_retracted: impl Fn(&str) -> bool) {
        for (_, progress) in self.0.iter_mut().filter(|(name, _)| is_retracted(name)) {
            progress.retracted.extend(progress.content());
        }
    }
}
