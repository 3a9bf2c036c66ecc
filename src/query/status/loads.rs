//! The last loads of each feed, and its last failures.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringArray};

use crate::config::Config;
use crate::error::Result;
use crate::journal::{Failure, Journal, RecentLoad};
use crate::model::arrays::{batch_of, from_integers};
use crate::model::types::timestamp;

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
