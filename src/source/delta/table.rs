//! The Delta table that a feed reads, and which of its versions can still be read.
//!
//! The changes of a version are lost if its log entry has been cleaned up, if vacuum has removed their
//! files, or if the Change Data Feed was off when it was written.

use std::collections::HashSet;

use bytes::Bytes;
use deltalake::DeltaTable;
use deltalake::kernel::Action;
use deltalake::kernel::transaction::{PROTOCOL, TransactionError};
use itertools::Itertools;

use crate::error::Result;
use crate::storage::{Location, Properties, block_on, load_delta};

pub struct SourceTable {
    location: Location,
    /// As of the last [`update`](Self::update).
    latest: DeltaTable,
    /// The log entry of that version.
    latest_entry: Option<Bytes>,
}

impl SourceTable {
    /// `None` if there is no table at that location.
    pub fn open(location: Location) -> Result<Option<Self>> {
        let Some(latest) = load_delta(&location)? else { return Ok(None) };
        let latest_entry = block_on(latest.log_store().read_commit_entry(latest.version().unwrap_or(0)))?;
        Ok(Some(Self { location, latest, latest_entry }))
    }

    /// Catches up with the table's log, and says whether there still is a table.
    pub fn update(&mut self) -> Result<bool> {
        let known_version = self.latest_version();
        let updated = block_on(self.latest.update_state());
        let latest_entry = self.log_entry(self.latest_version())?;
        // delta-rs puts the later versions of a table that was made anew on top of the old one's.
        if self.latest_entry.is_some() && self.latest_entry == self.log_entry(known_version)? {
            updated?;
            self.latest_entry = latest_entry;
            return Ok(true);
        }
        let Some(reopened) = Self::open(self.location.clone())? else { return Ok(false) };
        *self = reopened;
        Ok(true)
    }

    /// A feature of the table under which delta-rs does not read its changes.
    pub fn unreadable_feature(&self) -> Result<Option<String>> {
        let snapshot = self.latest.snapshot()?;
        if properties_of(&self.latest)?.has_column_mapping() {
            return Ok(Some("columnMapping".into()));
        }
        match PROTOCOL.can_read_from(snapshot) {
            Err(TransactionError::UnsupportedTableFeatures(features)) => Ok(Some(features.iter().join(", "))),
            _ => Ok(None),
        }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The id in its metadata, which changes if the table is recreated.
    pub fn id(&self) -> Option<&str> {
        Some(self.latest.snapshot().ok()?.metadata().id())
    }

    pub fn latest(&self) -> &DeltaTable {
        &self.latest
    }

    pub fn latest_version(&self) -> u64 {
        self.latest.version().unwrap_or(0)
    }

    pub fn at_version(&self, version: u64) -> Result<DeltaTable> {
        if version >= self.latest_version() {
            return Ok(self.latest.clone());
        }
        let mut table = DeltaTable::new(self.latest.log_store());
        block_on(table.load_version(version))?;
        Ok(table)
    }

    /// When a version was committed, if its log entry says so.
    pub fn commit_millis(&self, version: u64) -> Result<Option<i64>> {
        let Some(actions) = self.actions(version)? else { return Ok(None) };
        Ok(actions.iter().find_map(|action| match action {
            Action::CommitInfo(info) => info.timestamp,
            _ => None,
        }))
    }

    /// The oldest version that can be read in full, and after which no change is lost.
    pub fn oldest_complete_snapshot(&self) -> Result<DeltaTable> {
        let mut oldest = self.latest_version();
        while oldest > 0 && self.can_start_before(oldest)? {
            oldest -= 1;
        }
        for version in oldest..self.latest_version() {
            if matches!(self.actions(version), Ok(Some(_)))
                && let Ok(table) = self.at_version(version)
            {
                return Ok(table);
            }
        }
        Ok(self.latest.clone())
    }

    /// Why the changes of a version can no longer be read, or `None` if they can.
    pub fn why_changes_are_lost(&self, version: u64) -> Result<Option<&'static str>> {
        let Some(actions) = self.actions(version)? else { return Ok(Some("its log has been cleaned up")) };
        if !self.has_all_files(files_with_changes(&actions))? {
            return Ok(Some("vacuum has removed their files"));
        }
        if !self.was_written_with_change_feed(version, &actions) {
            return Ok(Some("the change data feed was off"));
        }
        Ok(None)
    }

    /// Whether this version's changes are still there, and also the files that it removed, which a
    /// snapshot of the version before needs.
    fn can_start_before(&self, version: u64) -> Result<bool> {
        let Some(actions) = self.actions(version)? else { return Ok(false) };
        if !self.was_written_with_change_feed(version, &actions) {
            return Ok(false);
        }
        self.has_all_files(actions.iter().filter_map(|action| match action {
            Action::Cdc(file) => Some(&file.path),
            Action::Remove(file) => Some(&file.path),
            _ => None,
        }))
    }

    /// The feed is on in the latest version, and only a commit of new metadata can have turned it on.
    fn was_written_with_change_feed(&self, version: u64, actions: &[Action]) -> bool {
        if !actions.iter().any(|action| matches!(action, Action::Metadata(_))) {
            return true;
        }
        self.at_version(version - 1).and_then(|before| has_change_feed(&before)).unwrap_or(false)
    }

    /// `None` if the version's log entry has been cleaned up.
    fn actions(&self, version: u64) -> Result<Option<Vec<Action>>> {
        let Some(entry) = self.log_entry(version)? else { return Ok(None) };
        Ok(Some(deltalake::logstore::get_actions(version, &entry)?))
    }

    fn log_entry(&self, version: u64) -> Result<Option<Bytes>> {
        Ok(block_on(self.latest.log_store().read_commit_entry(version))?)
    }

    /// Whether vacuum has left all of these files. Those that are given by a URL are not checked.
    fn has_all_files<'a>(&self, paths: impl IntoIterator<Item = &'a String>) -> Result<bool> {
        for path in paths {
            if !path.contains("://") && self.location.find(path)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub fn has_change_feed(table: &DeltaTable) -> Result<bool> {
    Ok(properties_of(table)?.has_change_feed())
}

fn properties_of(table: &DeltaTable) -> Result<Properties> {
    Ok(table.snapshot()?.metadata().configuration().iter().collect())
}

/// A commit's change data files or, if it has none, the data files that it added and removed.
fn files_with_changes(actions: &[Action]) -> HashSet<&String> {
    let has_change_files = actions.iter().any(|action| matches!(action, Action::Cdc(_)));
    let paths = actions.iter().filter_map(|action| match action {
        Action::Cdc(file) => Some(&file.path),
        Action::Add(file) if file.data_change && !has_change_files => Some(&file.path),
        Action::Remove(file) if file.data_change && !has_change_files => Some(&file.path),
        _ => None,
    });
    paths.collect()
}
