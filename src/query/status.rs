//! `status`: how far each feed and dimension has come, from their logs alone.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use itertools::Itertools;

use crate::config::{Config, Feed};
use crate::dimension::{self, DimensionTable};
use crate::error::{ErrorKind, Result};
use crate::fact::Dimensions;
use crate::join::JoinedFeeds;
use crate::journal::{Failure, Journal, RecentLoad};
use crate::load::count_new_files;
use crate::model::arrays::{batch_of, from_integers, same_name};
use crate::model::budget::MemoryBudget;
use crate::model::types::timestamp;
use crate::source::{self, Lag};

const NEEDS_REBUILD: &str = "needs `scd rebuild`";

#[derive(Default)]
struct Line {
    feed: String,
    dimension: Option<String>,
    state: String,
    position: Option<i64>,
    /// In the unit that `state` names.
    lag: Option<i64>,
    /// The changes that wait for their time.
    pending: Option<i64>,
    rows: Option<i64>,
    files: Option<i64>,
    bytes: Option<i64>,
    updated_at: Option<i64>,
}

/// One row for each feed and dimension. One that cannot be read has the reason as its state.
pub fn status(config: &Config) -> Result<RecordBatch> {
    let mut lines = Vec::new();
    let mut add = |feed: &String, dimension: Option<&String>, line: Result<Line>| {
        let line = line.unwrap_or_else(|error| Line { state: error.message().into(), ..Line::default() });
        lines.push(Line { feed: feed.clone(), dimension: dimension.cloned(), ..line });
    };
    for (name, feed) in &config.feeds {
        let opened = config.journal_location(name).and_then(|location| Journal::open(&location));
        let journal = || opened.as_ref().map_err(Clone::clone);
        add(name, None, journal().and_then(|journal| feed_line(config, feed, journal)));
        for (dimension, _) in config.dimensions_of(name) {
            add(
                name,
                Some(dimension),
                journal().and_then(|journal| dimension_line(config, dimension, feed, journal)),
            );
        }
        for (dimension, options) in config.joined_dimensions() {
            if same_name(&options.feed, name) {
                add(name, Some(dimension), joined_line(config, dimension, feed));
            }
        }
    }
    let texts = |of: fn(&Line) -> Option<&String>| {
        Arc::new(lines.iter().map(of).collect::<StringArray>()) as ArrayRef
    };
    let numbers = |of: fn(&Line) -> Option<i64>| lines.iter().map(of).collect::<Int64Array>();
    batch_of([
        ("feed", texts(|line| Some(&line.feed))),
        ("dimension", texts(|line| line.dimension.as_ref())),
        ("state", texts(|line| Some(&line.state))),
        ("position", Arc::new(numbers(|line| line.position))),
        ("lag", Arc::new(numbers(|line| line.lag))),
        ("pending", Arc::new(numbers(|line| line.pending))),
        ("rows", Arc::new(numbers(|line| line.rows))),
        ("files", Arc::new(numbers(|line| line.files))),
        ("bytes", Arc::new(numbers(|line| line.bytes))),
        ("updated_at", from_integers(numbers(|line| line.updated_at), &timestamp())?),
    ])
}

fn counted(count: i64, unit: &str, how: &str) -> String {
    match count {
        0 => "up to date".into(),
        1 => format!("1 {unit} {how}"),
        _ => format!("{count} {unit}s {how}"),
    }
}

fn lag_of(config: &Config, feed: &Feed, journal: &Journal) -> Result<Lag> {
    if feed.path.is_some() {
        return Ok(Lag {
            amount: Some(count_new_files(config, feed, journal.ledger()?)? as i64),
            unit: "file",
        });
    }
    source::lag(config, feed, journal.source_position()?)
}

fn feed_line(config: &Config, feed: &Feed, journal: &Journal) -> Result<Line> {
    let lag = lag_of(config, feed, journal);
    Ok(Line {
        lag: lag.as_ref().ok().and_then(|lag| lag.amount),
        state: match lag {
            Ok(Lag { amount: Some(count), unit }) => counted(count, unit, "waiting"),
            Ok(_) if journal.state().is_none() => "not loaded".into(),
            Ok(_) => "compared at each load".into(),
            Err(error) => error.message().into(),
        },
        position: Some(journal.last_change_id()),
        rows: Some(journal.state().map_or(0, |state| state.rows as i64)),
        files: Some(journal.table().all_files().count() as i64),
        bytes: Some(journal.table().all_files().map(|file| file.size as i64).sum()),
        updated_at: journal.state().and_then(|state| state.loads.last()).map(|load| load.loaded_at),
        ..Line::default()
    })
}

fn dimension_line(config: &Config, name: &str, feed: &Feed, journal: &Journal) -> Result<Line> {
    let table = DimensionTable::open(&config.dimension_location(name)?)?;
    let position = table.state().map_or(0, |state| state.last_change_id);
    let lag = journal.last_change_id() - position;
    let state =
        match dimension::check(&table, name, &journal.snapshot(), &config.dimension(name)?.1.rules(feed)?) {
            Err(error) if error.kind() == ErrorKind::Damaged => return Err(error),
            Err(_) => NEEDS_REBUILD.into(),
            Ok(()) if table.state().is_none() => "not loaded".into(),
            Ok(()) if table.was_altered() => "altered by another writer".into(),
            Ok(()) => describe_lag(config, &table, lag)?,
        };
    // The log does not say how many rows another engine's files have.
    let can_count_rows = table.foreign_files().next().is_none();
    Ok(Line {
        state,
        position: Some(position),
        lag: Some(lag),
        pending: table.state().map(|state| state.pending.map_or(0, |pending| pending.changes as i64)),
        rows: can_count_rows.then(|| table.files().iter().map(|file| file.unmarked_rows() as i64).sum()),
        files: Some(table.all_files().count() as i64),
        bytes: Some(table.all_files().map(|file| file.size as i64).sum()),
        updated_at: table.state().map(|state| state.updated_at),
        ..Line::default()
    })
}

/// A fact table can be behind its dimensions as well as its journal.
fn describe_lag(config: &Config, table: &DimensionTable, changes: i64) -> Result<String> {
    let behind_journal = counted(changes, "change", "behind");
    let Some(state) = table.state() else { return Ok(behind_journal) };
    let dimensions = Dimensions::open(config, &state.rules, MemoryBudget { memory: 0 })?;
    let ahead = dimensions.ahead_of(state).into_iter().join(", ");
    Ok(match changes {
        _ if ahead.is_empty() => behind_journal,
        0 => format!("behind {ahead}"),
        _ => format!("{behind_journal}, and behind {ahead}"),
    })
}

/// Its position is in its own journal, and its lag counts the changes of its feeds too.
fn joined_line(config: &Config, name: &str, feed: &Feed) -> Result<Line> {
    let options = config.dimension(name)?.1;
    let journal = Journal::open(&config.joined_journal_location(name)?)?;
    let mut line = dimension_line(config, name, feed, &journal)?;
    let feeds = JoinedFeeds::open(config, &options.feed, &options.rules(feed)?)?;
    let never_loaded = feeds.never_loaded();
    let ahead = feeds.ahead_of(&journal);
    if line.state == NEEDS_REBUILD || feeds.check(&journal, name).is_err() {
        line.state = NEEDS_REBUILD.into();
    } else if !never_loaded.is_empty() {
        line.state = format!("waits for the first changes of {}", never_loaded.join(", "));
    } else if !ahead.is_empty() {
        let names: Vec<_> = ahead.iter().map(|(feed, _)| *feed).collect();
        line.state = format!("behind {}", names.join(", "));
        line.lag = line.lag.map(|lag| lag + ahead.iter().map(|(_, changes)| changes).sum::<i64>());
    }
    Ok(line)
}

struct PastLoad<'a> {
    time: i64,
    feed: &'a str,
    /// Its counts, or the message that it failed with.
    outcome: Result<RecentLoad, String>,
}

/// The last few commits and failures of each feed whose journal can be read, newest first.
pub fn recent_loads(config: &Config) -> Result<RecordBatch> {
    let mut loads = Vec::new();
    for feed in config.feeds.keys() {
        let Ok(journal) = config.journal_location(feed).and_then(|location| Journal::open(&location)) else {
            continue;
        };
        for load in journal.state().iter().flat_map(|state| &state.loads) {
            loads.push(PastLoad { time: load.loaded_at, feed, outcome: Ok(*load) });
        }
        for failure in Failure::read_all(journal.location())? {
            loads.push(PastLoad { time: failure.failed_at, feed, outcome: Err(failure.message) });
        }
    }
    loads.sort_by_key(|load| std::cmp::Reverse(load.time));
    let counts = |count_of: fn(&RecentLoad) -> u64| {
        let counts = loads.iter().map(|load| load.outcome.as_ref().ok().map(|load| count_of(load) as i64));
        Arc::new(counts.collect::<Int64Array>())
    };
    batch_of([
        ("loaded_at", from_integers(loads.iter().map(|load| load.time).collect(), &timestamp())?),
        ("feed", Arc::new(StringArray::from_iter_values(loads.iter().map(|load| load.feed)))),
        ("files", counts(|load| load.files)),
        ("changes", counts(|load| load.changes)),
        ("rejected", counts(|load| load.rejects)),
        ("error", Arc::new(loads.iter().map(|load| load.outcome.as_ref().err()).collect::<StringArray>())),
    ])
}
