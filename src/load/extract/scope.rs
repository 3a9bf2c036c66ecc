//! The part of a table that an extract holds: the rows with one of its values in the feed's `scope` columns.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;

use crate::config::Feed;
use crate::error::Result;
use crate::journal::JournalSnapshot;
use crate::model::arrays::find_column;
use crate::model::fingerprint::fingerprints;

/// What [`scope_hashes`] gives every row of a feed that has no `scope`.
pub const HASH_WITHOUT_SCOPE: u64 = 0;

#[derive(Clone, Default)]
pub enum Scope {
    #[default]
    WholeTable,
    /// As [`scope_hashes`] gives them.
    Values(BTreeSet<u64>),
}

impl Scope {
    pub fn new(feed: &Feed, values: BTreeSet<u64>) -> Self {
        if feed.scope.is_empty() { Self::WholeTable } else { Self::Values(values) }
    }

    /// That of the journal's extract at `time`.
    pub fn stored(journal: &JournalSnapshot, feed: &Feed, time: i64) -> Result<Self> {
        Ok(journal.scope_of_extract(time)?.map_or(Self::WholeTable, |values| Self::new(feed, values)))
    }

    pub fn union(self, other: Self) -> Self {
        let Self::Values(mut values) = self else { return Self::WholeTable };
        let Self::Values(others) = other else { return Self::WholeTable };
        values.extend(others);
        Self::Values(values)
    }

    pub fn insert(&mut self, hash: u64) {
        if let Self::Values(values) = self {
            values.insert(hash);
        }
    }

    pub fn contains(&self, hash: u64) -> bool {
        match self {
            Self::WholeTable => true,
            Self::Values(values) => values.contains(&hash),
        }
    }
}

/// A hash of each row's values in the `columns`. One that the rows lack is NULL.
pub fn scope_hashes(rows: &RecordBatch, columns: &[String]) -> Result<Vec<u64>> {
    // A column goes by its place in the list, so that the stored hashes outlast a `rename`.
    let mut numbered = Vec::new();
    for (number, name) in columns.iter().enumerate() {
        if let Some(index) = find_column(rows.schema_ref(), name) {
            numbered.push((number.to_string(), rows.column(index)));
        }
    }
    fingerprints(rows.num_rows(), numbered.iter().map(|(number, array)| (number.as_str(), *array)))
}
