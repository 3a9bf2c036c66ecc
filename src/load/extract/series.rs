//! A feed's extracts from some time on: when each was taken, and which keys it speaks of.

use std::collections::{BTreeMap, HashSet};

use arrow::array::AsArray;

use super::scope::Scope;
use crate::config::Feed;
use crate::error::Result;
use crate::format::Reject;
use crate::journal::{JournalSnapshot, REJECT_EXTRACT, REJECT_KEY};
use crate::model::arrays::{column, integers};

/// The keys that an extract deletes if it lacks them.
#[derive(Default)]
pub struct Coverage {
    pub scope: Scope,
    /// A row that was set aside is no delete.
    rejected_keys: HashSet<Vec<u8>>,
    /// Whether one's key could not be read, so that it may be any.
    has_unknown_reject: bool,
}

impl Coverage {
    /// For the extract at `time`, among others that were read with these `rejects`.
    pub fn new(scope: Scope, time: i64, rejects: &[Reject]) -> Self {
        let mut coverage = Self { scope, ..Self::default() };
        for reject in rejects {
            if reject.extract_time.is_some_and(|reject_time| reject_time != time) {
                continue;
            }
            if let Some(key) = &reject.key {
                coverage.rejected_keys.insert(key.clone());
            } else {
                coverage.has_unknown_reject = true;
            }
        }
        coverage
    }

    pub fn may_have_rejected(&self, key: &[u8]) -> bool {
        self.has_unknown_reject || self.rejected_keys.contains(key)
    }

    /// `scope` is the hash of the key's last values in the scope's columns.
    pub fn deletes_if_missing(&self, key: &[u8], scope: u64) -> bool {
        self.scope.contains(scope) && !self.may_have_rejected(key)
    }
}

/// An extract that the journal has.
pub struct LoadedExtract {
    pub coverage: Coverage,
    /// How many source columns the journal had with it.
    pub source_columns: usize,
}

/// A time with an extract. It has two if one corrects the other, or if their scopes differ.
pub struct ExtractsAtTime {
    pub time: i64,
    pub loaded: Option<LoadedExtract>,
    pub new: Option<Coverage>,
}

/// The `new` extracts, and those in the journal that are not before all of them, in the order of their times.
pub fn series(
    journal: &JournalSnapshot,
    feed: &Feed,
    new: BTreeMap<i64, Coverage>,
) -> Result<Vec<ExtractsAtTime>> {
    let Some(&start) = new.keys().next() else { return Ok(Vec::new()) };
    let mut series: BTreeMap<i64, ExtractsAtTime> = BTreeMap::new();
    for (time, loaded) in loaded_since(journal, feed, start)? {
        series.insert(time, ExtractsAtTime { time, loaded: Some(loaded), new: None });
    }
    for (time, coverage) in new {
        let extracts = series.entry(time).or_insert(ExtractsAtTime { time, loaded: None, new: None });
        extracts.new = Some(coverage);
    }
    Ok(series.into_values().collect())
}

/// The extracts in the journal, by their times.
pub fn loaded_since(
    journal: &JournalSnapshot,
    feed: &Feed,
    start: i64,
) -> Result<BTreeMap<i64, LoadedExtract>> {
    let mut extracts = BTreeMap::new();
    for (&time, &source_columns) in journal.state().extracts.range(start..) {
        let coverage = Coverage { scope: Scope::stored(journal, feed, time)?, ..Coverage::default() };
        extracts.insert(time, LoadedExtract { coverage, source_columns });
    }
    if extracts.is_empty() {
        return Ok(extracts);
    }
    let rejects = journal.rejects()?;
    let keys = column(&rejects, REJECT_KEY)?.as_binary::<i32>();
    for (time, key) in integers(column(&rejects, REJECT_EXTRACT)?)?.iter().zip(keys) {
        if let Some(key) = key
            && let Some(extract) = time.and_then(|time| extracts.get_mut(&time))
        {
            extract.coverage.rejected_keys.insert(key.to_vec());
        }
    }
    Ok(extracts)
}
