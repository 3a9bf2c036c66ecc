//! Reads a dimension's stored rows as versions, for the fold to continue from and the diff to compare with.

use arrow::array::{Int64Array, RecordBatch};

use super::added_columns::{SCD_ID, VALID_FROM, VALID_TO};
use super::layout::{HASH, Layout, Role};
use super::version::{Previous, RowRef, Version};
use crate::error::Result;
use crate::model::arrays::{column, integers, value_at};

/// The columns that the dimension adds to its rows, typed for row-by-row access.
pub struct StoredVersions {
    ids: Int64Array,
    valid_from: Int64Array,
    /// Only Type 2 has it.
    valid_to: Option<Int64Array>,
    hashes: Int64Array,
    /// One for each `previous` column.
    changed_at: Vec<Int64Array>,
}

impl StoredVersions {
    pub fn of(layout: &Layout, batch: &RecordBatch) -> Result<Self> {
        let mut changed_at = Vec::new();
        for name in layout.names_where(|role| matches!(role, Role::ChangedAt(_))) {
            if let Some(times) = batch.column_by_name(name) {
                changed_at.push(integers(times)?);
            }
        }
        Ok(Self {
            ids: integers(column(batch, SCD_ID)?)?,
            valid_from: integers(column(batch, VALID_FROM)?)?,
            valid_to: batch.column_by_name(VALID_TO).map(|times| integers(times)).transpose()?,
            hashes: integers(column(batch, HASH)?)?,
            changed_at,
        })
    }

    /// In a rebuild to another type, this differs from [`Layout::keeps_history`].
    pub fn keeps_history(&self) -> bool {
        self.valid_to.is_some()
    }

    pub fn id(&self, row: u32) -> i64 {
        self.ids.value(row as usize)
    }

    pub fn valid_from(&self, row: u32) -> i64 {
        self.valid_from.value(row as usize)
    }

    pub fn valid_to(&self, row: u32) -> Option<i64> {
        value_at(self.valid_to.as_ref()?, row as usize)
    }

    pub fn hash(&self, row: u32) -> u64 {
        self.hashes.value(row as usize) as u64
    }

    pub fn version(&self, row: u32) -> Version {
        Version {
            id: self.id(row),
            valid_from: self.valid_from(row),
            valid_to: self.valid_to(row),
            hash: self.hash(row),
            last: RowRef::Stored(row),
            life_first: RowRef::Stored(row),
            life_last: RowRef::Stored(row),
            previous_start: 0,
        }
    }

    /// The row's entry for each `previous` column.
    pub fn previous(&self, row: u32) -> impl Iterator<Item = Previous> {
        self.changed_at.iter().map(move |times| Previous {
            value: RowRef::StoredPrevious(row),
            changed_at: value_at(times, row as usize),
        })
    }

    /// Of one key's `rows`, which are in order of time: those of the life that has not ended, latest first.
    pub fn open_life(&self, rows: &[u32]) -> impl Iterator<Item = u32> {
        let mut next_start = None;
        rows.iter().rev().copied().take_while(move |&row| {
            let has_no_gap = self.valid_to(row) == next_start;
            next_start = Some(self.valid_from(row));
            has_no_gap
        })
    }
}
