//! `status`: how far each feed and dimension has come, from their logs alone, and whether that is as it should be.

mod dimension;
mod feed;
mod loads;

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, ListBuilder, RecordBatch, StringArray, StringBuilder,
};

pub use self::loads::recent_loads;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::journal::{Failure, Journal};
use crate::model::arrays::{batch_of, from_integers, same_name};
use crate::model::types::timestamp;
use crate::source::LagUnit;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Ok,
    /// A feed's source has something for the next load, or a dimension's pending changes have fallen due.
    Waiting,
    NotLoaded,
    /// A feed has had no change within its `fresh_within`.
    Stale,
    /// A feed's last load failed, or its journal or source cannot be read.
    Failing,
    /// The next load will move a dimension on.
    Behind,
    /// No load will move a dimension on until its error is dealt with.
    Blocked,
}

impl State {
    pub const OF_FEEDS: [Self; 5] = [Self::Ok, Self::Waiting, Self::NotLoaded, Self::Stale, Self::Failing];
    pub const OF_DIMENSIONS: [Self; 5] =
        [Self::Ok, Self::Waiting, Self::NotLoaded, Self::Behind, Self::Blocked];

    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Waiting => "waiting",
            Self::NotLoaded => "not_loaded",
            Self::Stale => "stale",
            Self::Failing => "failing",
            Self::Behind => "behind",
            Self::Blocked => "blocked",
        }
    }

    pub fn is_healthy(self) -> bool {
        matches!(self, Self::Ok | Self::Waiting)
    }
}

/// Of a feed, or of one of its dimensions. Times are in microseconds since 1970.
#[derive(Default)]
pub struct TableStatus {
    pub feed: String,
    pub dimension: Option<String>,
    pub state: State,
    pub position: Option<i64>,
    pub lag: Option<i64>,
    pub lag_unit: Option<LagUnit>,
    /// The changes that wait for their time.
    pub pending: Option<i64>,
    pub rows: Option<i64>,
    pub files: Option<i64>,
    pub bytes: Option<i64>,
    pub updated_at: Option<i64>,
    /// A feed's latest load with changes.
    pub changed_at: Option<i64>,
    pub fresh_within: Option<Duration>,
    /// When a load failed with the `error`.
    pub failed_at: Option<i64>,
    /// The feeds that a joined dimension has yet to follow, or the dimensions that a fact table has.
    pub waits_for: Vec<String>,
    pub error: Option<Error>,
}

impl TableStatus {
    pub fn name(&self) -> &str {
        self.dimension.as_ref().unwrap_or(&self.feed)
    }

    fn with_error(self, state: State, error: Error) -> Self {
        Self { state, error: Some(error), ..self }
    }

    fn with_failure(self, state: State, failure: &Failure, name: &str) -> Self {
        Self { failed_at: Some(failure.failed_at), ..self.with_error(state, failure.error_of(name)) }
    }
}

/// Each feed, followed by its dimensions. One that cannot be read has the reason as its error.
pub fn status(config: &Config, now: i64) -> Vec<TableStatus> {
    let mut tables = Vec::new();
    for (name, feed) in &config.feeds {
        let opened = config.journal_location(name).and_then(|location| Journal::open(&location));
        let journal = || opened.as_ref().map_err(Clone::clone);
        let failures = journal().and_then(|journal| Failure::read_all(journal.location()));

        let of_feed = journal().map(|journal| feed::status(config, name, feed, journal, &failures, now));
        let of_feed =
            of_feed.unwrap_or_else(|error| TableStatus::default().with_error(State::Failing, error));
        tables.push(TableStatus { feed: name.clone(), ..of_feed });

        let mut add = |dimension: &String, status: Result<TableStatus>| {
            let status = match status {
                Ok(status) => {
                    dimension::with_last_failure(status, dimension, failures.as_deref().unwrap_or_default())
                }
                Err(error) => TableStatus::default().with_error(State::Blocked, error),
            };
            tables.push(TableStatus { feed: name.clone(), dimension: Some(dimension.clone()), ..status });
        };
        for (dimension, _) in config.dimensions_of(name) {
            add(
                dimension,
                journal().and_then(|journal| dimension::status(config, dimension, feed, journal, now)),
            );
        }
        for (dimension, options) in config.joined_dimensions() {
            if same_name(&options.feed, name) {
                add(dimension, dimension::joined_status(config, dimension, feed, now));
            }
        }
    }
    tables
}

/// One row for each of the `tables`.
pub fn status_batch(tables: &[TableStatus]) -> Result<RecordBatch> {
    let texts = |of: fn(&TableStatus) -> Option<&str>| -> ArrayRef {
        Arc::new(tables.iter().map(of).collect::<StringArray>())
    };
    let numbers = |of: fn(&TableStatus) -> Option<i64>| -> ArrayRef {
        Arc::new(tables.iter().map(of).collect::<Int64Array>())
    };
    let times =
        |of: fn(&TableStatus) -> Option<i64>| from_integers(tables.iter().map(of).collect(), &timestamp());
    let healthy: BooleanArray = tables.iter().map(|table| Some(table.state.is_healthy())).collect();
    let mut waits_for = ListBuilder::new(StringBuilder::new());
    for table in tables {
        waits_for.append_value(table.waits_for.iter().map(Some));
    }
    batch_of([
        ("feed", texts(|table| Some(&table.feed))),
        ("dimension", texts(|table| table.dimension.as_deref())),
        ("state", texts(|table| Some(table.state.word()))),
        ("healthy", Arc::new(healthy)),
        ("position", numbers(|table| table.position)),
        ("lag", numbers(|table| table.lag)),
        ("lag_unit", texts(|table| table.lag_unit.map(LagUnit::plural))),
        ("waits_for", Arc::new(waits_for.finish())),
        ("pending", numbers(|table| table.pending)),
        ("rows", numbers(|table| table.rows)),
        ("files", numbers(|table| table.files)),
        ("bytes", numbers(|table| table.bytes)),
        ("updated_at", times(|table| table.updated_at)?),
        ("changed_at", times(|table| table.changed_at)?),
        ("failed_at", times(|table| table.failed_at)?),
        ("error", texts(|table| table.error.as_ref().map(Error::message))),
        ("hint", texts(|table| table.error.as_ref().and_then(Error::hint))),
    ])
}
