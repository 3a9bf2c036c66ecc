//! What the journal says the table was at an extract's time, and how the extract differs from that.

use std::sync::{Mutex, PoisonError};

use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use rayon::prelude::*;

use super::reconcile::DeleteCount;
use super::row_hashes::{RowHashes, hash_of};
use super::scope::{Scope, scope_hashes};
use super::series::Coverage;
use super::unchanged::UnchangedRowFilter;
use crate::error::{Error, Result};
use crate::journal::JournalSnapshot;
use crate::model::arrays::{column, find_column, integers, value_at};
use crate::model::budget::MemoryBudget;
use crate::model::change::ROW_HASH;
use crate::model::order::sequence_at;
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, key_groups, seek};
use crate::model::threads::lock;
use crate::rules::ChangeOrder;

/// About what a row takes in memory with only its key, its place in the order and its fingerprint.
const NARROW_ROW_BYTES: usize = 64;

/// It is read one range of keys at a time, on each core.
pub struct TableAtTime {
    journal: JournalSnapshot,
    /// The extract's.
    sequence: Vec<u8>,
    ranges: Vec<KeyRange>,
    range_rows: usize,
}

/// The keys of one range that are alive at the extract's time.
struct LivingKeys {
    /// With the scope's columns.
    rows: SortedBatch,
    hashes: Vec<u64>,
}

/// What an extract does, besides the changes that it holds.
#[derive(Default)]
pub struct Differences {
    /// The keys, in parts.
    pub deleted: Vec<SortedBatch>,
    /// How many keys were alive in its scope.
    living: usize,
    /// The first key that it has different rows for.
    pub repeated_key: Option<Vec<u8>>,
}

impl Differences {
    fn of_repeated_key(key: &[u8]) -> Self {
        Self { repeated_key: Some(key.to_vec()), ..Self::default() }
    }

    fn followed_by(mut self, other: Self) -> Self {
        self.deleted.extend(other.deleted);
        self.living += other.living;
        self.repeated_key = self.repeated_key.or(other.repeated_key);
        self
    }

    pub fn count(&self) -> DeleteCount {
        DeleteCount { living: self.living, deleted: self.deleted.iter().map(SortedBatch::len).sum() }
    }
}

impl TableAtTime {
    pub fn new(journal: JournalSnapshot, time: i64, budget: MemoryBudget) -> Result<Self> {
        let range_rows = budget.file_rows(1, NARROW_ROW_BYTES);
        let ranges = if journal.is_empty() {
            Vec::new()
        } else {
            key_ranges(&journal, range_rows, journal.segments().count())?
        };
        Ok(Self { journal, sequence: sequence_at(time), ranges, range_rows })
    }

    fn living_keys(&self, range: &KeyRange, scope_columns: &[String]) -> Result<LivingKeys> {
        let scope_columns: Vec<_> = scope_columns.iter().map(String::as_str).collect();
        let columns = [&ChangeOrder::COLUMNS[..], &[ROW_HASH], &scope_columns].concat();
        let changes = read_on_this_core(&self.journal, &columns_if_present(&self.journal, &columns)?, range)?;
        let order = ChangeOrder::of(&changes.batch)?;
        let fingerprints =
            changes.batch.column_by_name(ROW_HASH).map(|column| integers(column)).transpose()?;

        let mut rows = Vec::new();
        let mut hashes = Vec::new();
        let mut sorted = Vec::new();
        for key_rows in key_groups(&changes.keys) {
            if let Some(last) = order.last_up_to(key_rows, &self.sequence, &mut sorted)
                && last.op.has_values()
            {
                let fingerprint =
                    fingerprints.as_ref().and_then(|column| value_at(column, last.row)).unwrap_or(0);
                rows.push(last.row as u32);
                hashes.push(hash_of(changes.keys.value(last.row), fingerprint as u64));
            }
        }
        let kept_columns = columns_if_present(&self.journal, &scope_columns)?;
        Ok(LivingKeys { rows: changes.with_columns(&kept_columns)?.take(&rows.into())?, hashes })
    }

    /// The living keys of a range that are not in the `scope`.
    pub fn keys_outside(
        &self,
        scope: &Scope,
        scope_columns: &[String],
        range: &KeyRange,
    ) -> Result<SortedBatch> {
        let living = self.living_keys(range, scope_columns)?.rows;
        let scopes = scope_hashes(&living.batch, scope_columns)?;
        living.filter(|row| !scope.contains(scopes[row]))
    }

    pub fn row_hashes(&self) -> Result<RowHashes> {
        // One list for all, since collecting the parts first would take twice the memory.
        let hashes = Mutex::new(Vec::with_capacity(self.journal.rows()));
        self.ranges.par_iter().try_for_each(|range| {
            let living = self.living_keys(range, &[])?;
            lock(&hashes).extend(living.hashes);
            Ok::<_, Error>(())
        })?;
        Ok(RowHashes::new(hashes.into_inner().unwrap_or_else(PoisonError::into_inner)))
    }

    /// Sets the extract against the journal: its `changed` rows, and those that the `filter` has found unchanged.
    pub fn compare(
        &self,
        changed: &JournalSnapshot,
        filter: &UnchangedRowFilter,
        coverage: &Coverage,
        scope_columns: &[String],
    ) -> Result<Differences> {
        let ranges = if changed.rows() > self.ranges.len() * self.range_rows / 2 {
            key_ranges(&self.journal.together_with(changed), self.range_rows, changed.segments().count())?
        } else {
            self.ranges.clone()
        };
        let comparison = Comparison { past: self, changed, unseen: filter.unseen(), coverage, scope_columns };
        let parts = ranges.par_iter().map(|range| comparison.of_range(range)).collect::<Result<Vec<_>>>()?;
        Ok(parts.into_iter().fold(Differences::default(), Differences::followed_by))
    }
}

struct Comparison<'a> {
    past: &'a TableAtTime,
    changed: &'a JournalSnapshot,
    unseen: RowHashes,
    coverage: &'a Coverage,
    scope_columns: &'a [String],
}

impl Comparison<'_> {
    fn of_range(&self, range: &KeyRange) -> Result<Differences> {
        let changed =
            read_on_this_core(self.changed, &columns_if_present(self.changed, &[ROW_HASH])?, range)?;
        for key_rows in key_groups(&changed.keys).filter(|key_rows| key_rows.len() > 1) {
            let fingerprints = integers(column(&changed.batch, ROW_HASH)?)?;
            if !fingerprints.values()[key_rows.clone()].iter().all_equal() {
                return Ok(Differences::of_repeated_key(changed.keys.value(key_rows.start)));
            }
        }
        let journal = &self.past.journal;
        if journal.is_empty() {
            return Ok(Differences::default());
        }
        let living = self.past.living_keys(range, self.scope_columns)?;
        let scopes = scope_hashes(&living.rows.batch, self.scope_columns)?;
        let is_unseen: Vec<_> = self.unseen.find_all(&living.hashes).iter().map(Option::is_some).collect();
        // A key with a changed row must not have an unchanged one as well.
        for row in KeySelection::Keys(&changed.keys).rows_of(&living.rows.keys) {
            if !is_unseen[row as usize] {
                return Ok(Differences::of_repeated_key(living.rows.keys.value(row as usize)));
            }
        }
        let mut deleted = Vec::new();
        let mut next_changed = 0;
        for row in (0..is_unseen.len()).filter(|&row| is_unseen[row]) {
            let key = living.rows.keys.value(row);
            next_changed = seek(&changed.keys, next_changed, key);
            let is_changed = next_changed < changed.len() && changed.keys.value(next_changed) == key;
            if !is_changed && self.coverage.deletes_if_missing(key, scopes[row]) {
                deleted.push(row as u32);
            }
        }
        Ok(Differences {
            deleted: vec![living.rows.take(&deleted.into())?.with_columns(&journal.columns(&[])?)?],
            living: scopes.iter().filter(|&&scope| self.coverage.scope.contains(scope)).count(),
            repeated_key: None,
        })
    }
}

/// The key's columns, and those of `names` that the changes have. A bootstrap has no fingerprints, for one.
fn columns_if_present(changes: &JournalSnapshot, names: &[&str]) -> Result<SchemaRef> {
    let schema = changes.schema();
    let present =
        names.iter().filter_map(|name| find_column(schema, name)).map(|index| schema.field(index).name());
    let outside_key: Vec<_> =
        present.filter(|name| !changes.key().contains(name)).map(String::as_str).collect();
    changes.columns(&outside_key)
}

/// A range reads a stretch of each run, so the more `files` there are, the longer it should be.
fn key_ranges(changes: &JournalSnapshot, range_rows: usize, files: usize) -> Result<Vec<KeyRange>> {
    changes.key_ranges(range_rows * (1 + files / 100))
}

/// Each range has a core of its own. One that waited for others would take up further ranges meanwhile, and their memory.
fn read_on_this_core(changes: &JournalSnapshot, schema: &SchemaRef, range: &KeyRange) -> Result<SortedBatch> {
    let mut parts = Vec::new();
    for segment in changes.segments() {
        parts.extend(changes.read_segment(segment, schema, KeySelection::Range(range))?);
    }
    SortedBatch::merge(schema, &parts)
}
