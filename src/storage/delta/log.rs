//! The files in a table's `_delta_log`, and what delta-rs reads from them.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use deltalake::logstore::LogStoreRef;
use deltalake::{DeltaTable, DeltaTableError};
use futures::TryStreamExt;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::error::{Error, ErrorKind, Result};
use crate::storage::location::ListedFile;
use crate::storage::{DataFile, FileRef, Location, block_on};

pub const FOLDER: &str = "_delta_log/";
pub const LAST_CHECKPOINT: &str = "_delta_log/_last_checkpoint";
/// Where other engines keep the parts of their V2 checkpoints.
pub const CHECKPOINT_PARTS_FOLDER: &str = "_delta_log/_sidecars/";
const VERSION_DIGITS: usize = 20;

pub fn commit_name(version: u64) -> String {
    format!("{FOLDER}{version:020}.json")
}

pub fn checkpoint_name(version: u64) -> String {
    format!("{FOLDER}{version:020}.checkpoint.parquet")
}

/// The Delta table at `location`, if there is one, for delta-rs to read any version of.
pub fn load_delta(location: &Location) -> Result<Option<DeltaTable>> {
    if location.local_path().is_some_and(|path| !path.join(FOLDER).exists()) {
        return Ok(None);
    }
    let load = || load_from(location.log_store());
    // delta-rs finds the last checkpoint by itself, so that is worth a request only after a failure.
    load().or_else(|_| read_despite_trimming(location, |_| load()))
}

/// `None` if there is no table.
pub fn load_from(log_store: LogStoreRef) -> Result<Option<DeltaTable>> {
    let mut table = DeltaTable::new(log_store);
    match block_on(table.load()) {
        Ok(()) => Ok(Some(table)),
        Err(DeltaTableError::NotATable(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// What `_last_checkpoint` says.
#[derive(Deserialize)]
struct CheckpointHint {
    version: u64,
}

/// Calls `read` with the version of the last checkpoint, or 0. Another command may delete the files that it
/// has listed, but writes a checkpoint before that. So it is tried again for as long as there is a new one.
pub fn read_despite_trimming<T>(location: &Location, read: impl Fn(u64) -> Result<T>) -> Result<T> {
    let mut failed_checkpoint = None;
    loop {
        let hint = location.read(LAST_CHECKPOINT).map_err(|error| cannot_open(location, error))?;
        let hint = hint.and_then(|bytes| serde_json::from_slice::<CheckpointHint>(&bytes).ok());
        let checkpoint = hint.map_or(0, |hint| hint.version);
        match read(checkpoint) {
            Err(_) if failed_checkpoint != Some(checkpoint) => failed_checkpoint = Some(checkpoint),
            outcome => return outcome.map_err(|error| cannot_open(location, error)),
        }
    }
}

fn cannot_open(location: &Location, error: Error) -> Error {
    let error = error.at(format!("cannot open {location}"));
    if !location.is_remote() {
        return error;
    }
    error.with_hint(
        "check the bucket and the credentials; an http:// endpoint needs AWS_ALLOW_HTTP, AZURE_ALLOW_HTTP or GOOGLE_ALLOW_HTTP set to true",
    )
}

/// Names the file at fault if `error` says that the log cannot be parsed, since delta-rs does not.
pub fn name_damaged_file(location: &Location, error: Error) -> Error {
    // Any other error may mean that the store is down, and asking it again would only double the wait.
    if !["Json error", "Parquet error"].iter().any(|kind| error.message().contains(kind)) {
        return error;
    }
    let Ok(Err(damage)) = LogListing::of(location).map(|log| log.check_files(location)) else { return error };
    if damage.kind() != ErrorKind::Damaged {
        return error;
    }
    damage.with_hint(
        "put the file back from a backup; if the table is a dimension, you can instead move its folder away and run `scd load`",
    )
}

/// When each file that the log remembers was last removed from the table.
pub fn tombstones(table: &DeltaTable) -> Result<HashMap<String, DateTime<Utc>>> {
    let snapshot = table.snapshot()?;
    let log_store = table.log_store();
    let removals: Vec<_> = block_on(async { snapshot.all_tombstones(&log_store).try_collect().await })?;
    let mut tombstones = HashMap::new();
    for removal in removals {
        let time =
            removal.deletion_timestamp().and_then(DateTime::from_timestamp_millis).unwrap_or_else(Utc::now);
        let latest = tombstones.entry(removal.path().into_owned()).or_insert(time);
        *latest = time.max(*latest);
    }
    Ok(tombstones)
}

/// The files that commits have removed since `time`, oldest first, and when they did.
pub fn removals_since(location: &Location, time: DateTime<Utc>) -> Result<Vec<(String, DateTime<Utc>)>> {
    let mut removals = Vec::new();
    for (version, committed_at) in LogListing::of(location)?.commits().filter(|(_, at)| *at >= time) {
        let actions = read_actions(location, version)?;
        let names = actions.iter().filter_map(|action| action["remove"]["path"].as_str());
        removals.extend(names.map(|name| (name.to_owned(), committed_at)));
    }
    Ok(removals)
}

/// The actions of one commit; none if its entry is gone.
pub fn read_actions(location: &Location, version: u64) -> Result<Vec<Value>> {
    let entry = location.read(&commit_name(version))?.unwrap_or_default();
    Ok(serde_json::Deserializer::from_slice(&entry).into_iter().collect::<Result<_, _>>()?)
}

/// The files of a log that belong to a version: commits, checkpoints and other engines' checksums.
pub struct LogListing {
    /// In the order of their versions.
    files: Vec<(u64, ListedFile)>,
    /// The files that belong to none.
    pub other_files: Vec<ListedFile>,
}

impl LogListing {
    pub fn of(location: &Location) -> Result<Self> {
        Ok(Self::from_files(location.list_folder(FOLDER)?))
    }

    /// From `version` on. The files in subfolders are among the other ones.
    pub fn since(location: &Location, version: u64) -> Result<Self> {
        Ok(Self::from_files(location.list_after(FOLDER, &format!("{FOLDER}{version:020}"))?))
    }

    fn from_files(files: Vec<ListedFile>) -> Self {
        let mut listing = Self { files: Vec::new(), other_files: Vec::new() };
        for file in files {
            let digits = file.name[FOLDER.len()..].trim_start_matches('.').get(..VERSION_DIGITS);
            match digits.and_then(|digits| digits.parse().ok()) {
                Some(version) => listing.files.push((version, file)),
                None => listing.other_files.push(file),
            }
        }
        listing.files.sort_by_key(|(version, _)| *version);
        listing
    }

    /// Of any engine's kind.
    pub fn has_checkpoint(&self) -> bool {
        self.files.iter().any(|(_, file)| file.name.contains(".checkpoint."))
    }

    /// The files that a reader of the latest version may need.
    pub fn names_for_latest_version(&self) -> Vec<&str> {
        let first_version = self.checkpoint_for(u64::MAX).unwrap_or(0);
        let of_versions =
            self.files.iter().filter(|(version, _)| *version >= first_version).map(|(_, file)| file);
        let parts = self.other_files.iter().filter(|file| file.name.starts_with(CHECKPOINT_PARTS_FOLDER));
        let names = of_versions.chain(parts).map(|file| file.name.as_str());
        names.filter(|name| name.ends_with(".json") || name.ends_with(".parquet")).collect()
    }

    /// The version and time of each commit, oldest first.
    pub fn commits(&self) -> impl DoubleEndedIterator<Item = (u64, DateTime<Utc>)> {
        let commits = self.files.iter().filter(|(version, file)| file.name == commit_name(*version));
        commits.map(|(version, file)| (*version, file.written_at))
    }

    /// The version that was the latest at `time`, or the oldest that is left if that is a later one.
    pub fn version_at(&self, time: DateTime<Utc>) -> u64 {
        let until_then = self.commits().take_while(|(_, committed_at)| *committed_at <= time);
        until_then.last().or(self.commits().next()).map_or(0, |(version, _)| version)
    }

    /// The latest checkpoint from which `version` can be read.
    pub fn checkpoint_for(&self, version: u64) -> Option<u64> {
        let is_usable =
            |(number, file): &&(u64, ListedFile)| *number <= version && file.name == checkpoint_name(*number);
        self.files.iter().rfind(is_usable).map(|(number, _)| *number)
    }

    /// Parses the latest checkpoint and the commits after it.
    fn check_files(&self, location: &Location) -> Result<()> {
        for (version, file) in self.files.iter().rev() {
            if file.name == commit_name(*version) {
                let entry = location.read(&file.name)?.unwrap_or_default();
                for action in serde_json::Deserializer::from_slice(&entry).into_iter::<IgnoredAny>() {
                    action.map_err(|error| location.damaged(&file.name, error))?;
                }
            } else if file.name == checkpoint_name(*version) {
                return DataFile::open(location, &FileRef::new(&file.name, file.size))?.verify();
            }
        }
        Ok(())
    }

    /// Deletes the files of the versions before `version`, and returns how many they were.
    pub fn delete_before(&self, location: &Location, version: u64) -> Result<usize> {
        let files = &self.files[..self.files.partition_point(|(number, _)| *number < version)];
        location.delete(&files.iter().map(|(_, file)| &file.name).collect::<Vec<_>>())?;
        Ok(files.len())
    }
}
