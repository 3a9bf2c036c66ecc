//! A table's upkeep: checkpoints, and removing the files that no reader can still be using.
//!
//! Each load replaces the files that it touches, so without this the disk would fill.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use deltalake::checkpoints;
use futures::TryStreamExt;
use object_store::ObjectMeta;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::local::TEMPORARY_PREFIX;
use super::location::block_on;
use super::table::{CHECKPOINT_INTERVAL, Entry, RETENTION, SIDE_FOLDER, Table};
use super::upload::OWN_PREFIX;
use crate::error::Result;

/// Frequent loads would pile up far more than the table within that time. So beyond this many times
/// its size, and this many bytes, superseded files stay only for the shortest retention.
const MOST_SUPERSEDED: (u64, u64) = (10, 4 << 30);
const SHORTEST_RETENTION: Duration = Duration::from_secs(60);
/// The newest side files stay longer, so that a RESTORE finds the state that goes with its data.
const SIDE_RETENTION: (usize, Duration) = (100, Duration::from_secs(7 * 24 * 3600));
/// Log entries before this many go once they are older than [`RETENTION`], unless the table says otherwise.
const MOST_LOG_ENTRIES: u64 = 1000;
const LOG_FOLDER: &str = "_delta_log/";

/// A state that refers to files of its own.
pub trait HasSideFiles {
    fn side_files(&self) -> Vec<&str>;
}

/// A file in a table's folder that the table does not use.
struct Spare {
    name: String,
    size: u64,
    written_at: DateTime<Utc>,
}

fn is_own(name: &str) -> bool {
    let name = name.rsplit('/').next().unwrap_or(name);
    name.starts_with(OWN_PREFIX) || name.starts_with(TEMPORARY_PREFIX)
}

/// Those of the `spare` files that may go, given when the data files among them were `superseded`.
/// The others are orphans, or belong to a load that is still running.
fn expired<'a>(
    spare: &'a [Spare],
    superseded: &HashMap<String, DateTime<Utc>>,
    (retention, most_bytes): (Duration, u64),
    now: DateTime<Utc>,
) -> Vec<&'a str> {
    let unused_since = |file: &Spare| superseded.get(&file.name).copied().unwrap_or(file.written_at);
    let mut newest_first: Vec<_> = spare.iter().collect();
    newest_first.sort_by_key(|file| Reverse(unused_since(file)));
    let (mut side_files, mut bytes) = (0, 0);
    newest_first.retain(|file| {
        let is_side = file.name.starts_with(SIDE_FOLDER);
        side_files += usize::from(is_side);
        bytes += if superseded.contains_key(&file.name) { file.size } else { 0 };
        let stays = match () {
            () if is_side && side_files <= SIDE_RETENTION.0 => SIDE_RETENTION.1.max(retention),
            () if superseded.contains_key(&file.name) && bytes > most_bytes => SHORTEST_RETENTION,
            () => retention,
        };
        unused_since(file) < now - stays
    });
    newest_first.into_iter().map(|file| file.name.as_str()).collect()
}

impl<S: Serialize + DeserializeOwned + HasSideFiles + Clone, F: Serialize + DeserializeOwned> Table<S, F> {
    fn spare_files(&self, folders: &[&str]) -> Result<Vec<Spare>> {
        let files =
            self.files.iter().map(|file| &file.name).chain(self.foreign.iter().map(|file| &file.name));
        let live: HashSet<_> =
            files.map(String::as_str).chain(self.state.iter().flat_map(S::side_files)).collect();
        let mut spare = Vec::new();
        for folder in folders {
            for ObjectMeta { location, size, last_modified, .. } in self.location.list_folder(folder)? {
                let name = format!("{folder}{}", location.filename().unwrap_or_default());
                spare.extend((!live.contains(name.as_str())).then_some(Spare {
                    name,
                    size,
                    written_at: last_modified,
                }));
            }
        }
        Ok(spare)
    }

    /// Call this right after a commit. It returns how many files it has removed.
    pub fn tidy(&mut self) -> Result<usize> {
        if self.is_rehearsal {
            return Ok(0);
        }
        if self.is_unscrubbed {
            return self.scrub();
        }
        if self.version.is_some_and(|version| (version + 1) % CHECKPOINT_INTERVAL == 0) {
            self.checkpoint()?;
        }
        let expired = self.expired_files()?;
        // An old orphan might be a slow load's, but one that began before the last commit cannot win its own.
        if expired.is_empty() || self.is_stale() { Ok(0) } else { self.remove(&expired) }
    }

    /// As [`tidy`](Self::tidy), at any time, and always with a checkpoint.
    pub fn maintain(&mut self) -> Result<usize> {
        if self.is_unscrubbed {
            return self.scrub();
        }
        let expired = self.expired_files()?;
        if !expired.is_empty() {
            self.commit_nothing(Vec::new())?;
        }
        self.checkpoint()?;
        self.remove(&expired)
    }

    fn remove(&self, names: &[String]) -> Result<usize> {
        names.iter().try_for_each(|name| self.location.delete(name)).map(|()| names.len())
    }

    fn checkpoint(&mut self) -> Result<()> {
        let Some(delta) = self.delta()? else { return Ok(()) };
        block_on(checkpoints::create_checkpoint(delta, None))?;
        block_on(checkpoints::cleanup_metadata(delta, None))?;
        let snapshot = delta.snapshot()?;
        if let Some(oldest) = snapshot.version().checked_sub(MOST_LOG_ENTRIES)
            && snapshot.table_config().log_retention_duration.is_none()
        {
            let (log, before) = (delta.log_store(), (Utc::now() - RETENTION).timestamp_millis());
            block_on(checkpoints::cleanup_expired_logs_for(oldest, log.as_ref(), before, None))?;
        }
        Ok(())
    }

    fn expired_files(&mut self) -> Result<Vec<String>> {
        let mut spare = self.spare_files(&["", SIDE_FOLDER])?;
        spare.retain(|file| is_own(&file.name));
        let size: u64 = self.files.iter().map(|file| file.size).sum();
        let (most_bytes, now) = (MOST_SUPERSEDED.1.max(MOST_SUPERSEDED.0 * size), Utc::now());
        // Reading the log is worth it only if something could have expired.
        let at_the_earliest = spare.iter().map(|file| (file.name.clone(), file.written_at)).collect();
        if expired(&spare, &at_the_earliest, (RETENTION, most_bytes), now).is_empty() {
            return Ok(Vec::new());
        }
        let Some(delta) = self.delta()? else { return Ok(Vec::new()) };
        let limits = match delta
            .snapshot()?
            .table_config()
            .deleted_file_retention_duration
            .unwrap_or(SIDE_RETENTION.1)
        {
            longer if longer > RETENTION => (longer, u64::MAX),
            _ => (RETENTION, most_bytes),
        };
        Ok(expired(&spare, &self.superseded()?, limits, now).into_iter().map(str::to_owned).collect())
    }

    /// When each file that the log remembers was removed from the table.
    fn superseded(&mut self) -> Result<HashMap<String, DateTime<Utc>>> {
        let Some(delta) = self.delta()? else { return Ok(HashMap::new()) };
        let (snapshot, log, now) = (delta.snapshot()?, delta.log_store(), Utc::now());
        let tombstones: Vec<_> = block_on(async { snapshot.all_tombstones(&log).try_collect().await })?;
        let superseded = tombstones.iter().map(|file| {
            (
                file.path().into_owned(),
                file.deletion_timestamp().and_then(DateTime::from_timestamp_millis).unwrap_or(now),
            )
        });
        Ok(superseded.collect())
    }

    /// Removes every earlier version: its files, and the log, whose statistics hold values too.
    fn scrub(&mut self) -> Result<usize> {
        let mut spare = self.spare_files(&["", SIDE_FOLDER, "_change_data/", LOG_FOLDER])?;
        // A load that wrote any of those files began before this commit, and so cannot win its own.
        // It also replaces the log's records of removed files, into which other engines copy statistics.
        let removed =
            self.superseded()?.into_keys().map(|name| Entry { name, ..Entry::unwritten(()) }).collect();
        self.commit_nothing(removed)?;
        self.checkpoint()?;
        spare.retain(|Spare { name, .. }| match name.strip_prefix(LOG_FOLDER) {
            Some(entry) => entry != "_last_checkpoint",
            None => name.contains('/') || name.ends_with(".parquet") || is_own(name),
        });
        // Oldest first, so that a stale writer who finds the next version's name free also finds its own gone.
        let mut names: Vec<_> = spare.into_iter().map(|file| file.name).collect();
        names.sort();
        let removed = self.remove(&names)?;
        self.is_unscrubbed = false;
        self.commit_nothing(Vec::new()).map(|()| removed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn superseded_files_go_early_only_beyond_the_limit() {
        let now = DateTime::UNIX_EPOCH + Duration::from_secs(1 << 30);
        let ago = |minutes: u64| now - Duration::from_secs(60 * minutes);
        let file = |name: &str, minutes| Spare { name: name.into(), size: 10, written_at: ago(minutes) };
        let spare = [
            file("just-superseded", 999),
            file("within-the-limit", 999),
            file("beyond-the-limit", 999),
            file("running-load", 100),
            file("orphan", 130),
            file("_scd/ledger", 999),
        ];
        let superseded =
            [(0, 0), (1, 5), (2, 6)].map(|(at, minutes)| (spare[at].name.clone(), ago(minutes))).into();
        assert_eq!(expired(&spare, &superseded, (RETENTION, 20), now), ["beyond-the-limit", "orphan"]);
        assert_eq!(
            expired(&spare, &superseded, (RETENTION, 0), now),
            ["within-the-limit", "beyond-the-limit", "orphan"]
        );
        assert_eq!(expired(&spare, &superseded, (RETENTION, u64::MAX), now), ["orphan"]);
    }
}
