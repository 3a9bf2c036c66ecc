//! After an erasure, deletes every earlier version of a table: its files, and the log, whose
//! statistics hold values too.
//!
//! The erasure's commit marks the table until this is done, so the next command finishes one that was stopped.

use std::collections::HashSet;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::commit::Operation;
use super::log::{self, LogListing};
use super::properties;
use super::table::{HasSidecars, Table};
use crate::error::Result;
use crate::storage::file_name::is_own_file;
use crate::storage::{FileRef, sidecar};

#[derive(Debug, Default)]
pub struct Scrubbed {
    pub deleted: usize,
    /// Parquet files in the table's folder that we did not write and that its log does not name. They stay.
    pub unknown_files: Vec<String>,
}

impl<S: HasSidecars, F: Serialize + DeserializeOwned> Table<S, F> {
    pub fn needs_scrub(&self) -> bool {
        self.properties().is_some_and(|properties| properties.is_true(properties::UNSCRUBBED))
    }

    /// Does nothing unless an erasure has been committed.
    pub fn scrub(&mut self) -> Result<Scrubbed> {
        if !self.needs_scrub() || self.location.is_dry_run() {
            return Ok(Scrubbed::default());
        }
        let Some(recent) = self.log_if_latest()? else { return Err(self.conflict()) };
        let live = self.referenced_names();
        let removed: Vec<_> =
            log::tombstones(&recent.table)?.into_keys().filter(|name| !live.contains(name)).collect();
        let (old_files, unknown_files) = self.files_of_earlier_versions(&removed)?;
        let checkpoint_parts = self.location.list_folder(log::CHECKPOINT_PARTS_FOLDER)?;

        // A load that wrote any of those files began before this commit, and so cannot win its own.
        // It also replaces the log's tombstones, into which other engines copy statistics.
        let mut start = self.begin(Operation::VacuumStart)?;
        start.removed = removed.into_iter().map(|name| FileRef::new(name, 0)).collect();
        self.commit(start)?;
        let first_kept = self.checkpoint()?;

        // The log goes last, since only it tells which of other engines' files are the table's.
        self.location.delete(&old_files)?;
        let mut deleted = old_files.len();
        // A command that was paused may add an entry or a checkpoint to a version that is being deleted.
        // If it does so after the last listing, it finds that version gone and deletes its own file.
        loop {
            let log = LogListing::of(&self.location)?;
            let half_written = log.other_files.iter().map(|file| &file.name).filter(|name| is_own_file(name));
            self.location.delete(&half_written.collect::<Vec<_>>())?;
            match log.delete_before(&self.location, first_kept)? {
                0 => break,
                count => deleted += count,
            }
        }
        self.location.delete(&checkpoint_parts.iter().map(|file| &file.name).collect::<Vec<_>>())?;

        let mut end = self.begin(Operation::VacuumEnd)?;
        end.new_properties.push((properties::UNSCRUBBED, false.to_string()));
        end.new_properties.push((properties::ERASED_BEFORE, first_kept.to_string()));
        self.commit(end)?;
        Ok(Scrubbed { deleted: deleted + checkpoint_parts.len(), unknown_files })
    }

    /// The files that this version does not use: those that are the table's, and those that are not.
    fn files_of_earlier_versions(&self, removed: &[String]) -> Result<(Vec<String>, Vec<String>)> {
        let unused = self.unused_files()?.into_iter().map(|file| file.name);
        let (mut old_files, others): (Vec<_>, Vec<_>) = unused.partition(|name| is_own_file(name));
        let live = self.referenced_names();
        for file in self.location.list_folder(sidecar::FOLDER)? {
            if is_own_file(&file.name) && !live.contains(&file.name) {
                old_files.push(file.name);
            }
        }
        // Some engines put their files into subfolders. A path outside the folder is another table's file.
        let is_in_subfolder = |name: &&String| {
            name.contains('/')
                && !name.contains(':')
                && name.split('/').all(|part| !matches!(part, "" | ".."))
        };
        old_files.extend(removed.iter().filter(is_in_subfolder).cloned());
        if others.is_empty() {
            return Ok((old_files, others));
        }
        let mut named = self.names_in_commits()?;
        named.extend(removed.iter().cloned());
        let (foreign, unknown): (Vec<_>, Vec<_>) = others.into_iter().partition(|name| named.contains(name));
        old_files.extend(foreign);
        Ok((old_files, unknown))
    }

    /// Each data or change file that an entry of the log names.
    fn names_in_commits(&self) -> Result<HashSet<String>> {
        let mut names = HashSet::new();
        for (version, _) in LogListing::of(&self.location)?.commits() {
            for action in log::read_actions(&self.location, version)? {
                let paths =
                    ["add", "remove", "cdc"].into_iter().filter_map(|kind| action[kind]["path"].as_str());
                names.extend(paths.map(str::to_owned));
            }
        }
        Ok(names)
    }
}
