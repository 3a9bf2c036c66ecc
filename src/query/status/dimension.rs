//! The status of a dimension or fact table: whether it can follow its journal, and what it has yet to follow.

use super::{State, TableStatus};
use crate::config::{Config, Feed};
use crate::dimension::{self, DimensionTable};
use crate::error::{Error, Result};
use crate::fact::Dimensions;
use crate::join::JoinedFeeds;
use crate::journal::{Failure, Journal};
use crate::model::budget::MemoryBudget;
use crate::source::LagUnit;

pub(super) fn status(
    config: &Config,
    name: &str,
    feed: &Feed,
    journal: &Journal,
    now: i64,
) -> Result<TableStatus> {
    let table = DimensionTable::open(&config.dimension_location(name)?)?;
    let position = table.state().map_or(0, |state| state.last_change_id);
    // A load may have moved both on since the journal was read. It commits to the journal first.
    let reopened;
    let journal = if position > journal.last_change_id() {
        reopened = Journal::open(journal.location())?;
        &reopened
    } else {
        journal
    };
    let lag = journal.last_change_id() - position;
    // The log does not say how many rows another engine's files have.
    let rows = if table.foreign_files().next().is_none() {
        Some(table.files().iter().map(|file| file.unmarked_rows() as i64).sum())
    } else {
        None
    };
    let mut status = TableStatus {
        position: Some(position),
        lag: Some(lag),
        lag_unit: Some(LagUnit::Changes),
        pending: table.state().map(|state| state.pending.map_or(0, |pending| pending.changes as i64)),
        rows,
        files: Some(table.all_files().count() as i64),
        bytes: Some(table.all_files().map(|file| file.size as i64).sum()),
        updated_at: table.state().map(|state| state.updated_at),
        ..TableStatus::default()
    };
    let rules = config.dimension(name)?.1.rules(feed)?;
    if let Err(error) = dimension::check(&table, name, &journal.snapshot(), &rules) {
        return Ok(status.with_error(State::Blocked, error));
    }
    let Some(state) = table.state() else { return Ok(TableStatus { state: State::NotLoaded, ..status }) };
    if table.was_altered() {
        let error = Error::storage("another writer has altered it").with_hint("`scd load` repairs it");
        return Ok(status.with_error(State::Behind, error));
    }
    // A fact table can be behind its dimensions as well as its journal.
    let dimensions = Dimensions::open(config, &state.rules, MemoryBudget { memory: 0 })?;
    status.waits_for = dimensions.ahead_of(state).into_iter().cloned().collect();
    // A retraction or an erasure changes the journal, and yet adds no change to it.
    let lacks_rewrite = journal.state().is_some_and(|journal| {
        journal.revision != state.revision || journal.erasures.count != state.erasures
    });
    if lag > 0 || lacks_rewrite || !status.waits_for.is_empty() {
        status.state = State::Behind;
    } else if state.pending.is_some_and(|pending| pending.next <= now) {
        status.state = State::Waiting;
    }
    Ok(status)
}

/// Its position is in its own journal, and its lag counts the changes of its feeds too.
pub(super) fn joined_status(config: &Config, name: &str, feed: &Feed, now: i64) -> Result<TableStatus> {
    let options = config.dimension(name)?.1;
    let journal = Journal::open(&config.joined_journal_location(name)?)?;
    let mut status = status(config, name, feed, &journal, now)?;
    if status.state == State::Blocked {
        return Ok(status);
    }
    let feeds = JoinedFeeds::open(config, &options.feed, &options.rules(feed)?)?;
    if let Err(error) = feeds.check(&journal, name) {
        return Ok(status.with_error(State::Blocked, error));
    }
    let never_loaded = feeds.never_loaded();
    if !never_loaded.is_empty() {
        status.state = State::NotLoaded;
        status.waits_for = never_loaded.into_iter().map(str::to_owned).collect();
        return Ok(status);
    }
    for (feed, changes) in feeds.ahead_of(&journal) {
        status.state = State::Behind;
        status.waits_for.push(feed.to_owned());
        status.lag = status.lag.map(|lag| lag + changes);
    }
    Ok(status)
}

/// A table that is behind is blocked if the last load tried to move it on, and could not.
pub(super) fn with_last_failure(status: TableStatus, name: &str, failures: &[Failure]) -> TableStatus {
    if matches!(status.state, State::Behind | State::NotLoaded)
        && let Some(failure) = failures.last().filter(|failure| failure.dimension.as_deref() == Some(name))
        && status.updated_at.is_none_or(|time| time < failure.failed_at)
    {
        return status.with_failure(State::Blocked, failure, name);
    }
    status
}
