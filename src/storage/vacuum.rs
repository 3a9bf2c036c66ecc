//! Removes the files that loads have superseded, once no reader can still be using them.
//!
//! Each load replaces the files that it touches, so without this the disk would fill.

use std::collections::HashSet;
use std::time::Duration;

use chrono::{DateTime, Utc};
use deltalake::DeltaTable;
use futures::TryStreamExt;

use super::local::TEMPORARY_PREFIX;
use super::location::{Location, block_on};
use super::table::SIDE_FOLDER;
use super::upload::OWN_PREFIX;
use crate::error::Result;

/// How long a superseded file stays, unless the table's `delta.deletedFileRetentionDuration` is longer.
pub const RETENTION: Duration = Duration::from_secs(2 * 3600);
/// Small side files stay longer, so that a RESTORE finds the state that goes with its data.
const SIDE_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// The files that this crate wrote, that are not `live`, and that are old enough to have expired.
pub fn old_files(location: &Location, live: &[String]) -> Result<Vec<(String, DateTime<Utc>)>> {
    let live: HashSet<_> = live.iter().collect();
    let now = Utc::now();
    let is_expired = |name: &str, modified: DateTime<Utc>| {
        let (own, retention) =
            name.strip_prefix(SIDE_FOLDER).map_or((name, RETENTION), |name| (name, SIDE_RETENTION));
        !own.contains('/')
            && [OWN_PREFIX, TEMPORARY_PREFIX].iter().any(|prefix| own.starts_with(prefix))
            && modified < now - retention
    };
    let files = location.list()?.into_iter().map(|(name, file)| (name, file.last_modified));
    Ok(files.filter(|(name, modified)| is_expired(name, *modified) && !live.contains(name)).collect())
}

/// Deletes those of the `old` files that no version within the retention period refers to.
///
/// Call it only right after a commit. An old file of a load that is still running then belongs to
/// one that began before that commit, and so can no longer win its own.
pub fn remove_expired(
    location: &Location,
    table: &DeltaTable,
    old: Vec<(String, DateTime<Utc>)>,
) -> Result<()> {
    let snapshot = table.snapshot()?;
    if old.is_empty() || Some(block_on(table.get_latest_version())?) != table.version() {
        return Ok(());
    }
    let retention =
        snapshot.table_config().deleted_file_retention_duration.unwrap_or(SIDE_RETENTION).max(RETENTION);
    let cutoff = Utc::now() - retention;
    let log_store = table.log_store();
    let tombstones: Vec<_> = block_on(async { snapshot.all_tombstones(&log_store).try_collect().await })?;
    let is_recent = |at: Option<i64>| at.is_none_or(|at| at >= cutoff.timestamp_millis());
    let recent: HashSet<_> = tombstones
        .iter()
        .filter(|file| is_recent(file.deletion_timestamp()))
        .map(|file| file.path())
        .collect();
    for (name, modified) in old {
        if modified < cutoff && !recent.contains(name.as_str()) {
            location.delete(&name)?;
        }
    }
    Ok(())
}
