//! Builds dimension rows from versions, a column at a time.
//!
//! A version only says which row has each of its values. Here they are copied out of the states and
//! the stored rows, and the columns that the dimension adds are made.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{interleave, take_record_batch};
use arrow::datatypes::{Field, Schema};

use super::input::ReadStored;
use super::layout::Layout;
use super::role::Role;
use super::version::{Previous, RowRef, Version};
use crate::error::Result;
use crate::model::arrays::{batch_of, column, from_integers};
use crate::model::gather::{gather, unless_identity};

pub struct RowBuilder<'a> {
    pub layout: &'a Layout,
    pub states: &'a RecordBatch,
    pub stored: &'a RecordBatch,
    /// What [`Version::previous_start`] points into.
    pub previous: &'a [Previous],
    pub read_stored: Option<&'a ReadStored<'a>>,
}

/// Stored rows whose tracked values go into new rows, as when a delete adds a flagged row.
struct CopiedRows {
    rows: RecordBatch,
    /// For each new row, where its values are. The states are numbered first, and these `rows` after them.
    indices: UInt32Array,
}

impl RowBuilder<'_> {
    /// One row for each version. Its key and tracked columns are those of the row in `tracked_values`,
    /// which is [`RowRef::Null`] where the stored ones stay.
    pub fn build(&self, versions: &[Version], tracked_values: &[RowRef]) -> Result<RecordBatch> {
        let indices = state_indices(tracked_values, self.states.num_rows());
        let copied = self.copied_rows(tracked_values)?;
        let from_starts = self.derive_from_starts(versions)?;
        let mut columns = Vec::with_capacity(self.layout.roles.len());
        for (field, role) in self.layout.columns() {
            columns.push(match role {
                Role::Key | Role::Tracked => {
                    let values = column(self.states, field.name())?;
                    match &copied {
                        None => gather(std::slice::from_ref(values), indices.as_ref())?,
                        Some(copied) => gather(
                            &[values.clone(), column(&copied.rows, field.name())?.clone()],
                            Some(&copied.indices),
                        )?,
                    }
                }
                Role::FromStart => column(&from_starts, field.name())?.clone(),
                _ => self.column(field, role, versions)?,
            });
        }
        Ok(RecordBatch::try_new(self.layout.schema.clone(), columns)?)
    }

    /// Fetches the stored rows among `tracked_values`, if there are any.
    fn copied_rows(&self, tracked_values: &[RowRef]) -> Result<Option<CopiedRows>> {
        let mut stored_rows = Vec::new();
        for row in tracked_values {
            if let RowRef::Stored(row) = row {
                stored_rows.push(*row);
            }
        }
        if stored_rows.is_empty() {
            return Ok(None);
        }
        let rows = match self.read_stored {
            Some(read) => read(&stored_rows, &self.layout.key_and_tracked_columns())?,
            None => take_record_batch(self.stored, &UInt32Array::from(stored_rows))?,
        };
        let mut copies = self.states.num_rows() as u32..;
        let indices = tracked_values.iter().map(|row| match row {
            RowRef::State(row) => Some(*row),
            RowRef::Stored(_) => copies.next(),
            RowRef::Null | RowRef::StoredPrevious(_) => None,
        });
        Ok(Some(CopiedRows { rows, indices: indices.collect() }))
    }

    pub fn column(&self, field: &Field, role: &Role, versions: &[Version]) -> Result<ArrayRef> {
        let name = field.name();
        let stored = self.stored.column_by_name(name);
        let rows = |row_of: &dyn Fn(&Version) -> RowRef| versions.iter().map(row_of).collect::<Vec<_>>();
        let values =
            |source: &str, rows: Vec<RowRef>| fetch_values(column(self.states, source)?, stored, None, &rows);
        let numbers = |numbers: Int64Array| from_integers(numbers, field.data_type());
        match role {
            Role::Key | Role::Tracked | Role::Untracked => values(name, rows(&|version| version.last)),
            Role::Overwrite => values(name, rows(&|version| version.life_last)),
            Role::Fixed => values(name, rows(&|version| version.life_first)),
            Role::Current(source) => values(source, rows(&|version| version.life_last)),
            Role::Previous(index) => {
                let source = &self.layout.previous[*index];
                let rows = rows(&|version| self.previous_of(version, *index).value);
                fetch_values(column(self.states, source)?, self.stored.column_by_name(source), stored, &rows)
            }
            Role::ChangedAt(index) => {
                numbers(versions.iter().map(|version| self.previous_of(version, *index).changed_at).collect())
            }
            Role::Id => numbers(Int64Array::from_iter_values(versions.iter().map(|version| version.id))),
            Role::ValidFrom => {
                numbers(Int64Array::from_iter_values(versions.iter().map(|version| version.valid_from)))
            }
            Role::LifeStart => {
                numbers(Int64Array::from_iter_values(versions.iter().map(|version| version.life_start)))
            }
            Role::ValidTo => {
                let ends = versions.iter().map(|version| version.valid_to).collect();
                numbers(self.layout.added.with_open_end(ends))
            }
            Role::Number if !self.layout.keeps_history => numbers(Int64Array::from_value(1, versions.len())),
            Role::Number => {
                numbers(Int64Array::from_iter_values(versions.iter().map(|version| version.number.into())))
            }
            Role::IsDeleted => {
                let is_deleted =
                    BooleanBuffer::collect_bool(versions.len(), |index| versions[index].is_deleted);
                Ok(Arc::new(BooleanArray::new(is_deleted, None)))
            }
            Role::FromStart => Ok(column(&self.derive_from_starts(versions)?, name)?.clone()),
            // The caller of the rules looks these up.
            Role::SurrogateKey => Ok(new_null_array(field.data_type(), versions.len())),
            Role::Hash => {
                numbers(Int64Array::from_iter_values(versions.iter().map(|version| version.hash as i64)))
            }
            Role::IsCurrent => {
                let is_current =
                    BooleanBuffer::collect_bool(versions.len(), |index| versions[index].valid_to.is_none());
                Ok(Arc::new(BooleanArray::new(is_current, None)))
            }
        }
    }

    fn derive_from_starts(&self, versions: &[Version]) -> Result<RecordBatch> {
        let derived = &self.layout.derived_from_start;
        if derived.is_empty() {
            return Ok(RecordBatch::new_empty(Arc::new(Schema::empty())));
        }
        let mut inputs = Vec::new();
        for (field, role) in self.layout.columns().filter(|(_, role)| role.describes_start()) {
            inputs.push((field.name(), self.column(field, role, versions)?));
        }
        derived.apply(batch_of(inputs)?)
    }

    fn previous_of(&self, version: &Version, index: usize) -> Previous {
        self.previous[version.previous_start + index]
    }
}

/// One column's values in `rows`. A value from a stored column that was not read is NULL.
pub fn fetch_values(
    states: &ArrayRef,
    stored: Option<&ArrayRef>,
    stored_previous: Option<&ArrayRef>,
    rows: &[RowRef],
) -> Result<ArrayRef> {
    let is_stored = |row: &RowRef| matches!(row, RowRef::Stored(_) | RowRef::StoredPrevious(_));
    if stored.or(stored_previous).is_none() || !rows.iter().any(is_stored) {
        return gather(std::slice::from_ref(states), state_indices(rows, states.len()).as_ref());
    }
    let null = new_null_array(states.data_type(), 1);
    let arrays: [&dyn Array; 4] = [&null, states, stored.unwrap_or(&null), stored_previous.unwrap_or(&null)];
    let array_and_index = |row: &RowRef| match *row {
        RowRef::State(row) => (1, row as usize),
        RowRef::Stored(row) if stored.is_some() => (2, row as usize),
        RowRef::StoredPrevious(row) if stored_previous.is_some() => (3, row as usize),
        _ => (0, 0),
    };
    Ok(interleave(&arrays, &rows.iter().map(array_and_index).collect::<Vec<_>>())?)
}

/// `rows` as indices for [`gather`] into that many `states`, with NULL for any other row.
fn state_indices(rows: &[RowRef], states: usize) -> Option<UInt32Array> {
    let indices = rows.iter().map(|row| match row {
        RowRef::State(row) => *row,
        _ => 0,
    });
    let is_state = BooleanBuffer::collect_bool(rows.len(), |index| matches!(rows[index], RowRef::State(_)));
    let nulls = NullBuffer::new(is_state);
    let nulls = if nulls.null_count() > 0 { Some(nulls) } else { None };
    unless_identity(UInt32Array::new(indices.collect(), nulls), states)
}
