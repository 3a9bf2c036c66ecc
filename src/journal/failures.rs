//! A feed's last failed loads, for `scd status`. They are no part of any commit.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::error::{Error, Result};
use crate::storage::Location;

const FILE: &str = "_scd/failures.json";
const MOST_FAILURES: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub failed_at: i64,
    /// It begins with the name of what failed.
    pub message: String,
    hint: Option<String>,
    /// The dimension that failed, if the feed itself did not.
    pub dimension: Option<String>,
    /// Whether the feed itself failed, and no load of it has succeeded since.
    #[serde(default)]
    pub stops_feed: bool,
    /// Storage format 1 has none.
    checksum: Option<u64>,
}

impl Failure {
    pub fn of_feed(failed_at: i64, name: &str, error: &Error) -> Self {
        let message = format!("{name}: {}", error.message());
        Self {
            checksum: Some(checksum(failed_at, &message)),
            failed_at,
            message,
            hint: error.hint().map(str::to_owned),
            dimension: None,
            stops_feed: true,
        }
    }

    pub fn of_dimension(failed_at: i64, name: &str, error: &Error) -> Self {
        Self { dimension: Some(name.into()), stops_feed: false, ..Self::of_feed(failed_at, name, error) }
    }

    /// The error as the feed or dimension of that `name` had it.
    pub fn error_of(&self, name: &str) -> Error {
        let error = Error::input(self.message.strip_prefix(&format!("{name}: ")).unwrap_or(&self.message));
        match &self.hint {
            Some(hint) => error.with_hint(hint),
            None => error,
        }
    }

    /// Oldest first.
    pub fn read_all(journal: &Location) -> Result<Vec<Self>> {
        let Some(bytes) = journal.read(FILE)? else { return Ok(Vec::new()) };
        let is_intact = |failure: &Self| {
            failure.checksum.is_none_or(|sum| sum == checksum(failure.failed_at, &failure.message))
        };
        match serde_json::from_slice::<Vec<Self>>(&bytes) {
            Ok(failures) if failures.iter().all(is_intact) => Ok(failures),
            _ => Err(journal
                .damaged(FILE, "its checksum does not match")
                .with_hint("delete it; it only lists failed loads")),
        }
    }

    /// A feed that has never been loaded gets no folder for this.
    pub fn record(self, journal: &Location) -> Result<()> {
        if !journal.has_delta_log()? {
            return Ok(());
        }
        let mut failures = Self::read_all(journal).unwrap_or_default();
        failures.drain(..failures.len().saturating_sub(MOST_FAILURES - 1));
        failures.push(self);
        journal.write(FILE, serde_json::to_vec(&failures)?)
    }

    /// Whether the feed's last load failed. A list that cannot be read is for `status` and `verify` to report.
    pub fn is_feed_stopped(journal: &Location) -> bool {
        Self::read_all(journal).is_ok_and(|failures| failures.last().is_some_and(|last| last.stops_feed))
    }

    /// A load that finds nothing new commits nothing, so only this tells that the feed is well again.
    pub fn record_recovery(journal: &Location) -> Result<()> {
        let mut failures = Self::read_all(journal)?;
        let Some(last) = failures.last_mut().filter(|last| last.stops_feed) else { return Ok(()) };
        last.stops_feed = false;
        journal.write(FILE, serde_json::to_vec(&failures)?)
    }

    /// Their messages quote values, so an erasure must remove them.
    pub fn delete_all(journal: &Location) -> Result<()> {
        journal.delete(&[FILE])
    }
}

fn checksum(failed_at: i64, message: &str) -> u64 {
    xxh3_64_with_seed(message.as_bytes(), failed_at as u64)
}
