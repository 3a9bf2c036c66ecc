//! Sets a key's versions against its stored rows, to find the least that must be written.
//!
//! An edit names the groups of columns that it changes. Closing a version, for example, changes only
//! `valid_to` and `is_current`, so the other columns of its file can be copied without being decoded.

use arrow::array::RecordBatch;

use super::compare::fingerprint_columns;
use super::layout::Layout;
use super::role::ColumnGroups;
use super::rows::RowBuilder;
use super::stored::StoredVersions;
use super::version::{RowRef, Version};
use crate::error::Result;
use crate::model::fingerprint::fingerprints;

/// One difference between what is stored and what should be. `stored` is a row of the input's stored
/// rows, and `fresh` one of [`MergeOutput::fresh`](super::MergeOutput::fresh).
#[derive(Debug, Clone, Copy)]
pub enum Edit {
    Add { fresh: u32 },
    Change { stored: u32, fresh: u32, groups: ColumnGroups },
    Remove { stored: u32 },
}

/// How a version that may need writing relates to what is stored.
struct Candidate {
    /// The row that holds this version now.
    stored: Option<u32>,
    changed: ColumnGroups,
}

/// A stored row of the key at hand.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StoredRow {
    /// See [`Diff::pairing_id`].
    id: i64,
    /// Taken once a version is paired with it.
    row: Option<u32>,
}

pub struct Diff<'a> {
    stored: &'a StoredVersions,
    /// Whether some column can change within a version. Those are compared at the end, a column at a time.
    has_mutable_columns: bool,
    versions: Vec<Version>,
    /// One for each of `versions`.
    candidates: Vec<Candidate>,
    removed: Vec<u32>,
    rows_by_id: Vec<StoredRow>,
}

impl<'a> Diff<'a> {
    pub fn new(layout: &Layout, stored: &'a StoredVersions, capacity: usize) -> Self {
        Self {
            stored,
            has_mutable_columns: layout.roles.iter().any(|role| role.group() == ColumnGroups::MUTABLE),
            versions: Vec::with_capacity(capacity),
            candidates: Vec::with_capacity(capacity),
            removed: Vec::new(),
            rows_by_id: Vec::new(),
        }
    }

    /// Pairs one key's `versions` with its stored `rows`, and notes how they differ. A fact that `is_stale` needs
    /// other surrogate keys even if they do not.
    pub fn compare(&mut self, rows: &[u32], versions: &[Version], is_stale: bool) {
        self.rows_by_id.clear();
        for &row in rows {
            let id = self.pairing_id(self.stored.id(row));
            self.rows_by_id.push(StoredRow { id, row: Some(row) });
        }
        self.rows_by_id.sort_unstable();

        for version in versions {
            let stored = self.take_row_of(version);
            let changed = stored.map_or(ColumnGroups::NONE, |row| self.changed_columns(row, version));
            let changed =
                changed.with(ColumnGroups::SURROGATE_KEYS, is_stale || changed.has(ColumnGroups::TRACKED));
            if stored.is_none() || changed != ColumnGroups::NONE || self.has_mutable_columns {
                self.versions.push(*version);
                self.candidates.push(Candidate { stored, changed });
            }
        }
        self.removed.extend(self.rows_by_id.iter().filter_map(|unpaired| unpaired.row));
    }

    /// In Type 2 a version pairs with the row that has its id. In the others, with the key's only row.
    fn pairing_id(&self, id: i64) -> i64 {
        if self.stored.keeps_history() { id } else { 0 }
    }

    /// The stored row that can be edited to hold `version`.
    fn take_row_of(&mut self, version: &Version) -> Option<u32> {
        let id = self.pairing_id(version.id);
        let index = self.rows_by_id.binary_search_by_key(&id, |stored| stored.id).ok()?;
        let row = self.rows_by_id[index].row.take()?;
        // A row that is current again is removed and added, since closed rows may lie in files of their own.
        if version.valid_to.is_none() && self.stored.valid_to(row).is_some() {
            self.removed.push(row);
            return None;
        }
        Some(row)
    }

    fn changed_columns(&self, row: u32, version: &Version) -> ColumnGroups {
        let has_same_start = self.stored.valid_from(row) == version.valid_from
            && self.stored.number(row).is_none_or(|number| number == version.number)
            && self.stored.is_deleted(row) == version.is_deleted;
        ColumnGroups::NONE
            .with(ColumnGroups::TRACKED, self.stored.hash(row) != version.hash)
            .with(ColumnGroups::ID, self.stored.id(row) != version.id)
            .with(ColumnGroups::START, !has_same_start)
            .with(ColumnGroups::END, self.stored.valid_to(row) != version.valid_to)
    }

    /// The edits, and the rows that they refer to.
    pub fn finish(mut self, builder: &RowBuilder) -> Result<(Vec<Edit>, RecordBatch)> {
        if self.has_mutable_columns && self.candidates.iter().any(|candidate| candidate.stored.is_some()) {
            self.compare_mutable_columns(builder)?;
        }
        let mut edits = Vec::with_capacity(self.versions.len());
        let mut tracked_values = Vec::with_capacity(self.versions.len());
        for (index, candidate) in self.candidates.iter().enumerate() {
            let groups = candidate.changed;
            let fresh = edits.len() as u32;
            edits.push(match candidate.stored {
                None => Edit::Add { fresh },
                Some(_) if groups == ColumnGroups::NONE => continue,
                Some(stored) => Edit::Change { stored, fresh, groups },
            });
            let version = self.versions[index];
            let needs_values = candidate.stored.is_none() || groups.has(ColumnGroups::TRACKED);
            tracked_values.push(if needs_values { version.last } else { RowRef::Null });
            // The versions to write move up to the front, which saves a second vector.
            self.versions[fresh as usize] = version;
        }
        let fresh_rows = builder.build(&self.versions[..edits.len()], &tracked_values)?;
        edits.extend(self.removed.iter().map(|&stored| Edit::Remove { stored }));
        Ok((edits, fresh_rows))
    }

    fn compare_mutable_columns(&mut self, builder: &RowBuilder) -> Result<()> {
        let mut names = Vec::new();
        let mut arrays = Vec::new();
        for (field, role) in builder.layout.columns() {
            if role.group() == ColumnGroups::MUTABLE {
                names.push(field.name().as_str());
                arrays.push(builder.column(field, role, &self.versions)?);
            }
        }
        let new_hashes = fingerprints(self.versions.len(), names.iter().copied().zip(&arrays))?;
        let stored_hashes = fingerprint_columns(builder.stored, &names)?;
        for (candidate, new_hash) in self.candidates.iter_mut().zip(new_hashes) {
            let differs = candidate.stored.is_some_and(|row| stored_hashes[row as usize] != new_hash);
            // A fact's only mutable column is the time of its insert, which its surrogate keys depend on.
            candidate.changed = candidate
                .changed
                .with(ColumnGroups::MUTABLE, differs)
                .with(ColumnGroups::SURROGATE_KEYS, differs);
        }
        Ok(())
    }
}
