//! Checkpoints, which spare a reader the log before them, and the expiry of that log and of old sidecars.

use std::collections::HashSet;
use std::time::Duration;

use chrono::Utc;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::log::{self, LogListing};
use super::properties::{self, DELTAS_FILE_RETENTION, Properties};
use super::table::{HasSidecars, Table};
use super::vacuum::{CleanUp, ORPHAN_RETENTION};
use crate::error::Result;
use crate::storage::file_name::is_own_file;
use crate::storage::sidecar;

/// The sidecars of this many versions stay for Delta's seven days, whatever the table's retention, since
/// a journal's data files are rarely superseded and a RESTORE needs the state that goes with them.
const RESTORABLE_VERSIONS: u64 = 100;
/// Listing a longer log slows every reader down.
const MOST_COMMITS: usize = 10_000;

impl<S: HasSidecars, F: Serialize + DeserializeOwned> Table<S, F> {
    pub(super) fn is_checkpoint_due(&self) -> bool {
        let Some(properties) = self.properties() else { return false };
        self.next_version().is_multiple_of(properties.checkpoint_interval())
    }

    /// Writes a checkpoint, and returns its version.
    pub(super) fn checkpoint(&mut self) -> Result<u64> {
        let declared = self.properties().and_then(|properties| properties.get(properties::FILE_RETENTION));
        let respelled = self.properties().and_then(Properties::respelled_file_retention);
        let Some((declared, respelled)) = declared.map(str::to_owned).zip(respelled) else {
            return self.write_checkpoint();
        };
        // delta-rs would misread the retention and leave tombstones out, and any VACUUM would then delete
        // their files early. So the checkpoint is of a version that spells it as delta-rs needs.
        self.set_property(properties::FILE_RETENTION, respelled)?;
        let version = self.write_checkpoint()?;
        self.set_property(properties::FILE_RETENTION, declared)?;
        Ok(version)
    }

    fn write_checkpoint(&self) -> Result<u64> {
        let version = self.version().unwrap_or(0);
        let Some(recent) = self.log_if_latest()? else { return Err(self.conflict()) };
        recent.write_checkpoint(&self.location)?;
        // If an erasure has deleted this version meanwhile, the checkpoint may hold the erased keys.
        if self.location.find(&log::commit_name(version))?.is_none() {
            self.location.delete(&[log::checkpoint_name(version)])?;
            return Err(self.conflict());
        }
        Ok(version)
    }

    /// Deletes the sidecars and the entries of the log that have expired. It writes nothing.
    pub(super) fn expire_log(&self, log: &LogListing) -> Result<usize> {
        let Some(head) = &self.head else { return Ok(0) };
        let properties = &head.metadata.configuration;
        let mut expired = self.expired_sidecars(log, self.file_retention()?)?;
        let is_orphan =
            |name: &str, written_at| is_own_file(name) && written_at < Utc::now() - ORPHAN_RETENTION;
        let orphans = log.other_files.iter().filter(|file| is_orphan(&file.name, file.written_at));
        expired.extend(orphans.map(|file| file.name.clone()));
        self.location.delete(&expired)?;

        // A command that was killed may have left an entry behind an erasure.
        let mut first_kept = properties.erased_before();
        if let Some(retention) = self.log_retention()?
            && !head.protocol.has_writer_feature("checkpointProtection")
        {
            first_kept = first_kept.max(log.checkpoint_for(log.version_at(Utc::now() - retention)));
        }
        Ok(expired.len() + log.delete_before(&self.location, first_kept.unwrap_or(0))?)
    }

    /// The sidecars and files of deletion vectors that no version within the retention names.
    fn expired_sidecars(&self, log: &LogListing, retention: Duration) -> Result<Vec<String>> {
        let now = Utc::now();
        let restorable = log.version_at(now - DELTAS_FILE_RETENTION);
        let restorable = restorable.max(self.next_version().saturating_sub(RESTORABLE_VERSIONS));
        let oldest_kept = restorable.min(log.version_at(now - retention.max(ORPHAN_RETENTION)));

        // A later version names only the sidecars of this one, and younger ones.
        for (version, committed_at) in log.commits().rev().filter(|(version, _)| *version <= oldest_kept) {
            let actions = log::read_actions(&self.location, version)?;
            let property = |name: &str| {
                actions.iter().find_map(|action| action["metaData"]["configuration"][name].as_str())
            };
            // Another engine's commit leaves the state as it was.
            let Some(state) = property(properties::STATE) else { continue };
            let mut needed: HashSet<_> = self.referenced_names();
            needed.extend(serde_json::from_str::<S>(state)?.sidecars());
            needed.extend(serde_json::from_str::<Vec<String>>(
                property(properties::VECTOR_FILES).unwrap_or("[]"),
            )?);
            let written_before = committed_at.min(now - retention.max(ORPHAN_RETENTION));
            let files = self.location.list_folder(sidecar::FOLDER)?.into_iter();
            let old_files = files.filter(|file| is_own_file(&file.name) && file.written_at < written_before);
            return Ok(old_files.map(|file| file.name).filter(|name| !needed.contains(name)).collect());
        }
        Ok(Vec::new())
    }

    /// Where commits come so often that Delta's 30 days would make the log too long, has the table
    /// declare a shorter time, unless it declares one already.
    pub(super) fn limit_log(&mut self, log: &LogListing, clean_up: &mut CleanUp) -> Result<()> {
        let Some(properties) = self.properties() else { return Ok(()) };
        let Some(default) = properties.log_retention()? else { return Ok(()) };
        let Some((_, committed_at)) = log.commits().nth_back(MOST_COMMITS) else { return Ok(()) };
        let retention =
            (Utc::now() - committed_at).to_std().unwrap_or_default().max(properties.file_retention()?);
        if properties.get(properties::LOG_RETENTION).is_some() || retention >= default {
            return Ok(());
        }
        let retention = properties::in_hours(retention);
        self.set_property(properties::LOG_RETENTION, retention.clone())?;
        clean_up.warnings.push(format!(
            "the log of {} has more than {MOST_COMMITS} commits, so its {} is now \"{retention}\"; a value that you set stays",
            self.location,
            properties::LOG_RETENTION
        ));
        Ok(())
    }
}
