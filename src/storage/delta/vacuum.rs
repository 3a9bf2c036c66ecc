//! Routine clean-up. Each load replaces the files that it touches, so without this the disk would fill.
//!
//! Nothing goes sooner than the table's properties declare, and only a file that we wrote or that the
//! log names. A failure here loses nothing, and so is only a warning.

use std::time::Duration;

use chrono::Utc;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::CHANGE_DATA_FOLDER;
use super::commit::Operation;
use super::log::{self, LogListing};
use super::table::{HasSidecars, Table};
use crate::error::{ErrorKind, Result};
use crate::storage::file_name::is_own_file;
use crate::storage::location::ListedFile;

/// A file that no commit names may be a running load's, so it stays at least this long.
pub const ORPHAN_RETENTION: Duration = Duration::from_secs(2 * 3600);

/// What an open table knows of the files that wait for their retention to end.
#[derive(Debug, Clone, Default)]
pub(super) struct SupersededFiles {
    /// Until they have been listed, only those that its own commits superseded.
    pub bytes: u64,
    were_listed: bool,
}

/// What a clean-up did.
#[derive(Debug, Default)]
pub struct CleanUp {
    pub deleted: usize,
    /// The size of the superseded files that must stay for now.
    pub superseded_bytes: u64,
    /// Whether there are old orphans, which can go only after another commit.
    has_orphans: bool,
    pub warnings: Vec<String>,
}

impl<S: HasSidecars, F: Serialize + DeserializeOwned> Table<S, F> {
    /// What follows each commit. At every checkpoint it deletes the data files and the log that have expired.
    /// It also deletes data files after a command's first commit, which may be its only one.
    pub fn clean_up(&mut self) -> CleanUp {
        let mut clean_up = CleanUp { superseded_bytes: self.superseded.bytes, ..CleanUp::default() };
        // A commit that supersedes nothing is spared the round trips to an object store.
        let is_worth_listing = self.superseded.bytes > 0 || !self.location.is_remote();
        if self.is_checkpoint_due() || (is_worth_listing && !self.superseded.were_listed) {
            self.try_step(&mut clean_up, |table, clean_up| table.delete_expired_files(clean_up));
            self.superseded = SupersededFiles { bytes: clean_up.superseded_bytes, were_listed: true };
        }
        if self.is_checkpoint_due() {
            self.try_step(&mut clean_up, Self::checkpoint_and_expire_log);
        }
        clean_up
    }

    /// Deletes all that has expired and writes nothing, so that it works on a full disk.
    pub fn free_space(&mut self) -> CleanUp {
        let mut clean_up = CleanUp::default();
        self.try_step(&mut clean_up, |table, clean_up| table.delete_expired_files(clean_up));
        self.try_step(&mut clean_up, |table, clean_up| {
            clean_up.deleted += table.expire_log(&LogListing::of(&table.location)?)?;
            Ok(())
        });
        clean_up
    }

    /// All clean-up at once, whatever the version. Here a failure is an error, since it is what was asked for.
    pub fn maintain(&mut self) -> Result<CleanUp> {
        let mut clean_up = CleanUp::default();
        if self.head.is_none() {
            return Ok(clean_up);
        }
        self.delete_expired_files(&mut clean_up)?;
        if clean_up.has_orphans {
            self.commit(self.begin(Operation::VacuumStart)?)?;
            self.delete_expired_files(&mut clean_up)?;
        }
        self.checkpoint_and_expire_log(&mut clean_up)?;
        Ok(clean_up)
    }

    /// The longer of what the table declares and what its next commit will. A full disk may hold that up.
    pub(super) fn file_retention(&self) -> Result<Duration> {
        let next = self.next_properties();
        Ok(self.properties().unwrap_or(&next).file_retention()?.max(next.file_retention()?))
    }

    /// Likewise for the log; `None` is for ever.
    pub(super) fn log_retention(&self) -> Result<Option<Duration>> {
        let next = self.next_properties();
        let declared = self.properties().unwrap_or(&next).log_retention()?;
        Ok(declared.zip(next.log_retention()?).map(|(declared, next)| declared.max(next)))
    }

    fn try_step(&mut self, clean_up: &mut CleanUp, step: impl FnOnce(&mut Self, &mut CleanUp) -> Result<()>) {
        if self.head.is_none() || self.location.is_dry_run() {
            return;
        }
        // A writer that has overtaken this one cleans up after its own commit.
        if let Err(error) = step(self, clean_up)
            && error.kind() != ErrorKind::Conflict
            && !self.is_stale()
        {
            clean_up.warnings.push(format!("cannot clean up {}: {}", self.location, error.message()));
        }
    }

    fn checkpoint_and_expire_log(&mut self, clean_up: &mut CleanUp) -> Result<()> {
        self.checkpoint()?;
        let log = LogListing::of(&self.location)?;
        clean_up.deleted += self.expire_log(&log)?;
        self.limit_log(&log, clean_up)
    }

    /// The data and change files in the table's folder that this version does not use.
    pub(super) fn unused_files(&self) -> Result<Vec<ListedFile>> {
        let mut files = self.location.list_folder("")?;
        if self.head.as_ref().is_some_and(|head| head.protocol.supports_change_feed()) {
            files.extend(self.location.list_folder(CHANGE_DATA_FOLDER)?);
        }
        let live = self.referenced_names();
        files.retain(|file| {
            !live.contains(&file.name) && (is_own_file(&file.name) || file.name.ends_with(".parquet"))
        });
        Ok(files)
    }

    fn delete_expired_files(&self, clean_up: &mut CleanUp) -> Result<()> {
        let Some(head) = &self.head else { return Ok(()) };
        let retention = self.file_retention()?;
        let now = Utc::now();
        let unused = self.unused_files()?;
        clean_up.superseded_bytes =
            unused.iter().filter(|file| is_own_file(&file.name)).map(|file| file.size).sum();
        // Reading the log is worth it only if something could have expired.
        if unused.iter().all(|file| file.written_at >= now - retention) {
            return Ok(());
        }
        let Some(recent) = self.log_if_latest()? else { return Ok(()) };
        let mut tombstones = log::tombstones(&recent.table)?;
        let may_have_lost_tombstone = |file: &ListedFile| {
            is_own_file(&file.name)
                && file.written_at < now - retention
                && !file.name.starts_with(CHANGE_DATA_FOLDER)
                && !tombstones.contains_key(&file.name)
        };
        // An engine that misreads the retention leaves tombstones out of its checkpoints too soon.
        if head.metadata.configuration.respelled_file_retention().is_some()
            && unused.iter().any(may_have_lost_tombstone)
        {
            tombstones.extend(log::removals_since(&self.location, now - retention)?);
        }
        let Some(last_commit) = self.location.find(&log::commit_name(head.version))? else { return Ok(()) };

        let mut expired = Vec::new();
        for file in &unused {
            let is_old_orphan =
                is_own_file(&file.name) && file.written_at < now - retention.max(ORPHAN_RETENTION);
            match tombstones.get(&file.name) {
                Some(&removed_at) if removed_at < now - retention => expired.push(file),
                // It might be a slow load's, but one that began before the last commit cannot win its own.
                None if is_old_orphan && file.written_at < last_commit.written_at => expired.push(file),
                None if is_old_orphan => clean_up.has_orphans = true,
                _ => {}
            }
        }
        self.location.delete(&expired.iter().map(|file| &file.name).collect::<Vec<_>>())?;
        clean_up.deleted += expired.len();
        let freed: u64 = expired.iter().map(|file| file.size).sum();
        clean_up.superseded_bytes = clean_up.superseded_bytes.saturating_sub(freed);
        Ok(())
    }
}
