//! The status of a feed: what waits at its source, whether its last load failed, and whether it is fresh.

use std::time::Duration;

use super::{State, TableStatus};
use crate::config::{Config, Feed};
use crate::error::Result;
use crate::journal::{Failure, Journal};
use crate::load::count_new_files;
use crate::source::{self, Lag, LagUnit};

pub(super) fn status(
    config: &Config,
    name: &str,
    feed: &Feed,
    journal: &Journal,
    failures: &Result<Vec<Failure>>,
    now: i64,
) -> TableStatus {
    let lag = lag_of(config, feed, journal);
    let mut status = TableStatus {
        position: Some(journal.last_change_id()),
        lag: lag.as_ref().ok().and_then(|lag| lag.amount),
        lag_unit: lag.as_ref().ok().map(|lag| lag.unit),
        rows: Some(journal.state().map_or(0, |state| state.rows as i64)),
        files: Some(journal.table().all_files().count() as i64),
        bytes: Some(journal.table().all_files().map(|file| file.size as i64).sum()),
        updated_at: journal.state().and_then(|state| state.loads.last()).map(|load| load.loaded_at),
        changed_at: last_load_with_changes(journal),
        fresh_within: feed.fresh_within,
        ..TableStatus::default()
    };
    if let Err(error) = lag {
        return status.with_error(State::Failing, error);
    }
    let failures = match failures {
        Ok(failures) => failures,
        Err(error) => return status.with_error(State::Failing, error.clone()),
    };
    // A later commit outdates a failure, since a load that was already running, as with `--follow`, does not clear it.
    if let Some(failure) = failures.last().filter(|failure| failure.stops_feed)
        && status.updated_at.is_none_or(|time| time <= failure.failed_at)
    {
        return status.with_failure(State::Failing, failure, name);
    }
    status.state = if journal.state().is_none() {
        State::NotLoaded
    } else if feed.fresh_within.is_some_and(|limit| is_older_than(status.changed_at, limit, now)) {
        State::Stale
    } else if status.lag.is_some_and(|lag| lag > 0) {
        State::Waiting
    } else {
        State::Ok
    };
    status
}

fn lag_of(config: &Config, feed: &Feed, journal: &Journal) -> Result<Lag> {
    if feed.path.is_some() {
        let files = count_new_files(config, feed, journal.ledger()?)?;
        return Ok(Lag { amount: Some(files as i64), unit: LagUnit::Files });
    }
    source::lag(config, feed, journal.source_position()?)
}

/// The journal lists only its last few loads, and all of those may have been extracts that changed nothing.
fn last_load_with_changes(journal: &Journal) -> Option<i64> {
    match journal.state()?.loads.iter().rfind(|load| load.changes > 0) {
        Some(load) => Some(load.loaded_at),
        None => journal.table().files().iter().map(|file| file.stats.loaded_at.max).max(),
    }
}

fn is_older_than(time: Option<i64>, limit: Duration, now: i64) -> bool {
    time.is_none_or(|time| i128::from(now - time) > limit.as_micros() as i128)
}
