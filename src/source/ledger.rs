//! The ledger of a feed of files: which it has read, and how far. Its names are part of the storage format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::file::{FileVersion, SourceFile};
use crate::error::Result;
use crate::model::tiers::joins_next_part;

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
        if self.unfinished || self.read == TextOffset::default() {
            return None;
        }
        Some(ContentId { size: self.version.size, digest: self.read.digest })
    }

    /// Takes back the open last line, so that the next load reads it again.
    pub fn leave_open_line(&mut self) {
        self.read = self.open_line.take().unwrap_or(self.read);
        self.unfinished = true;
    }
}

/// It is stored in parts, each of which overrides those before it. So a load writes little more than its own files.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileLedger {
    files: BTreeMap<String, FileProgress>,
    /// The parts that it was read from.
    #[serde(skip)]
    parts: Vec<StoredPart>,
    /// The files whose entries have changed since.
    #[serde(skip)]
    changed: BTreeSet<String>,
}

#[derive(Debug, Clone)]
struct StoredPart {
    name: String,
    files: Vec<String>,
}

/// What brings a stored ledger up to date.
pub struct NextPart {
    /// How many of the stored parts stay before it.
    pub kept_parts: usize,
    pub bytes: Vec<u8>,
}

impl FileLedger {
    /// Applies the next of its stored parts, in which `null` stands for a file that was forgotten.
    pub fn add_part(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let entries: BTreeMap<String, Option<FileProgress>> =
            serde_json::from_slice(&zstd::decode_all(bytes)?)?;
        self.parts.push(StoredPart { name: name.into(), files: entries.keys().cloned().collect() });
        for (file, progress) in entries {
            match progress {
                Some(progress) => self.files.insert(file, progress),
                None => self.files.remove(&file),
            };
        }
        Ok(())
    }

    /// The changed entries, and those of the parts that are not worth keeping or no longer among the `stored` ones.
    pub fn next_part(&self, stored: &[String]) -> Result<NextPart> {
        let still_stored =
            self.parts.iter().zip(stored).take_while(|(part, name)| part.name == **name).count();
        let mut files: BTreeSet<_> = self.changed.iter().collect();
        let mut kept = &self.parts[..];
        while let Some((last, earlier)) = kept.split_last()
            && (kept.len() > still_stored || joins_next_part(last.files.len(), files.len()))
        {
            files.extend(&last.files);
            kept = earlier;
        }
        let text = if kept.is_empty() {
            serde_json::to_vec(&self.files)?
        } else {
            let entries: BTreeMap<_, _> =
                files.into_iter().map(|file| (file, self.files.get(file))).collect();
            serde_json::to_vec(&entries)?
        };
        Ok(NextPart { kept_parts: kept.len(), bytes: zstd::bulk::compress(&text, 1)? })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// In the order of their names.
    pub fn files(&self) -> impl DoubleEndedIterator<Item = (&String, &FileProgress)> {
        self.files.iter()
    }

    pub fn get(&self, name: &str) -> Option<&FileProgress> {
        self.files.get(name)
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut FileProgress> {
        self.changed.insert(name.into());
        self.files.get_mut(name)
    }

    pub fn record(&mut self, name: String, mut progress: FileProgress) {
        progress.retracted = self.files.remove(&name).map(|earlier| earlier.retracted).unwrap_or_default();
        self.changed.insert(name.clone());
        self.files.insert(name, progress);
    }

    /// Has the files that are chosen count as never read.
    pub fn forget(&mut self, is_chosen: impl Fn(&str, &FileProgress) -> bool) {
        let forgotten = self.files.extract_if(.., |name, progress| is_chosen(name, progress));
        self.changed.extend(forgotten.map(|(name, _)| name));
    }

    /// Whether this very version of the file has been read to its end.
    pub fn has_read(&self, file: &SourceFile) -> bool {
        !file.is_standard_input()
            && self.get(&file.name).is_some_and(|known| known.version == file.version && !known.unfinished)
    }

    /// Remembers the present content of each file that `is_retracted`, so that it stays out.
    pub fn note_retraction(&mut self, is_retracted: impl Fn(&str) -> bool) {
        for (name, progress) in self.files.iter_mut().filter(|(name, _)| is_retracted(name)) {
            progress.retracted.extend(progress.content());
            self.changed.insert(name.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(parts: &[(String, Vec<u8>)]) -> FileLedger {
        let mut ledger = FileLedger::default();
        for (name, bytes) in parts {
            ledger.add_part(name, bytes).unwrap();
        }
        ledger
    }

    #[test]
    fn its_parts_add_up_to_what_was_recorded_and_forgotten() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut parts: Vec<(String, Vec<u8>)> = Vec::new();
        let mut most_parts = 0;
        for load in 0..20 {
            let mut ledger = read(&parts);
            // A backlog commits several times from one reading of the ledger.
            for commit in 0..2 {
                let count = if load == 0 { 1500 } else { random.usize(..60) };
                for _ in 0..count {
                    let progress = FileProgress { epochs: load, ..FileProgress::default() };
                    ledger.record(random.u32(..5000).to_string(), progress);
                }
                let ending = random.u32(100..1000).to_string();
                ledger.forget(|name, _| name.ends_with(&ending));
                let names: Vec<_> = parts.iter().map(|(name, _)| name.clone()).collect();
                let next = ledger.next_part(&names).unwrap();
                parts.truncate(next.kept_parts);
                parts.push((format!("{load}-{commit}"), next.bytes));
                assert_eq!(read(&parts).files, ledger.files);
                most_parts = most_parts.max(parts.len());
            }
        }
        assert!((3..=5).contains(&most_parts), "{most_parts}");
    }
}
