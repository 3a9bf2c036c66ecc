//! Reads a dimension's stored rows as versions, for the fold to continue from and the diff to compare with.

use arrow::array::{BooleanArray, Int64Array, RecordBatch};

use super::added_columns::AddedColumns;
use super::layout::{HASH, Layout};
use super::role::Role;
use super::surrogate_key::INSERTED_AT;
use super::version::{Previous, RowRef, Version};
use crate::error::Result;
use crate::model::arrays::{column, integers, optional_integers, value_at};

/// The columns that the dimension adds to its rows, typed for row-by-row access.
pub struct StoredVersions {
    ids: Int64Array,
    valid_from: Int64Array,
    /// Only Type 2 has it.
    valid_to: Option<Int64Array>,
    hashes: Int64Array,
    /// With the option `version`, in Type 2.
    numbers: Option<Int64Array>,
    /// With the option `deleted`.
    deleted: Option<BooleanArray>,
    /// In a fact table that is dated by `inserted()`.
    life_starts: Option<Int64Array>,
    /// One for each `previous` column.
    changed_at: Vec<Int64Array>,
}

impl StoredVersions {
    pub fn of(layout: &Layout, batch: &RecordBatch, added: &AddedColumns) -> Result<Self> {
        let numbers = match &added.version {
            Some(name) if added.keeps_history => batch.column_by_name(name),
            _ => None,
        };
        let mut changed_at = Vec::new();
        for name in layout.names_where(|role| matches!(role, Role::ChangedAt(_))) {
            if let Some(times) = batch.column_by_name(name) {
                changed_at.push(integers(times)?);
            }
        }
        Ok(Self {
            ids: added.ids(batch)?,
            valid_from: added.starts(batch)?,
            valid_to: added.ends(batch)?,
            numbers: numbers.map(|numbers| integers(numbers)).transpose()?,
            deleted: added.deleted_flags(batch).cloned(),
            hashes: integers(column(batch, HASH)?)?,
            life_starts: optional_integers(batch, INSERTED_AT)?,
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

    /// `None` if the rows are not numbered.
    pub fn number(&self, row: u32) -> Option<u32> {
        Some(self.numbers.as_ref()?.value(row as usize) as u32)
    }

    pub fn is_deleted(&self, row: u32) -> bool {
        self.deleted.as_ref().is_some_and(|deleted| deleted.value(row as usize))
    }

    pub fn version(&self, row: u32) -> Version {
        Version {
            id: self.id(row),
            valid_from: self.valid_from(row),
            valid_to: self.valid_to(row),
            hash: self.hash(row),
            last: RowRef::Stored(row),
            life_start: self.life_starts.as_ref().unwrap_or(&self.valid_from).value(row as usize),
            life_first: RowRef::Stored(row),
            life_last: RowRef::Stored(row),
            previous_start: 0,
            number: self.number(row).unwrap_or(1),
            is_deleted: self.is_deleted(row),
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
    /// A deleted key's flagged row is like a life of its own.
    pub fn open_life(&self, rows: &[u32]) -> impl Iterator<Item = u32> {
        let is_deleted = rows.last().is_some_and(|&row| self.is_deleted(row));
        let mut next_start = None;
        rows.iter().rev().copied().take_while(move |&row| {
            let has_no_gap = self.valid_to(row) == next_start;
            next_start = Some(self.valid_from(row));
            has_no_gap && self.is_deleted(row) == is_deleted
        })
    }
}
