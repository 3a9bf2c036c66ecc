//! Answers the fold's questions about values: whether two states differ, and whether one is held back.
//!
//! Fingerprints and `apply_when` are computed beforehand, a column at a time. The fold then goes
//! row by row and compares only integers.

use arrow::array::{BinaryArray, BooleanArray, RecordBatch};

use super::input::MergeInput;
use super::role::Role;
use super::timeline::Step;
use super::version::RowRef;
use crate::error::Result;
use crate::model::change::ChangeColumns;
use crate::model::fingerprint::fingerprints;

pub struct StateComparer {
    sequences: BinaryArray,
    /// The states that `apply_when` lets through.
    applies: Option<BooleanArray>,
    /// The fingerprint of each state's tracked columns.
    tracked: Vec<u64>,
    /// Of the columns that change without opening a version.
    pub updated_in_place: Fingerprints,
    /// One for each `previous` column.
    pub previous: Vec<Fingerprints>,
}

impl StateComparer {
    pub fn new(input: &MergeInput, changes: &ChangeColumns, states: &RecordBatch) -> Result<Self> {
        let layout = input.layout;
        let stored = &input.stored.batch;
        let tracked = layout.names_where(|role| *role == Role::Tracked);
        let untracked = layout.names_where(|role| matches!(role, Role::Untracked | Role::Overwrite));
        let previous = layout.previous.iter().map(|name| Fingerprints::new(states, stored, &[name]));
        Ok(Self {
            sequences: changes.sequences.clone(),
            applies: layout.apply_when.as_ref().map(|condition| condition.test(states)).transpose()?,
            tracked: fingerprint_columns(states, &tracked)?,
            updated_in_place: Fingerprints::new(states, stored, &untracked)?,
            previous: previous.collect::<Result<_>>()?,
        })
    }

    pub fn may_hold_back(&self) -> bool {
        self.applies.is_some()
    }

    /// A delete is never held back.
    pub fn is_held_back(&self, step: &Step) -> bool {
        let Some(applies) = &self.applies else { return false };
        step.state().is_some_and(|row| !applies.value(row))
    }

    pub fn tracked_hash(&self, row: usize) -> u64 {
        self.tracked[row]
    }

    /// Whether both steps delete, or both lead to the same tracked values.
    pub fn have_same_result(&self, a: &Step, b: &Step) -> bool {
        a.state().map(|row| self.tracked[row]) == b.state().map(|row| self.tracked[row])
    }

    /// Whether `step` has the sequence and the values of the one `before` it.
    pub fn repeats(&self, before: &Step, step: &Step) -> bool {
        let Some(a) = before.row else { return false };
        let Some(b) = step.row else { return false };
        before.deletes == step.deletes
            && self.sequences.value(a as usize) == self.sequences.value(b as usize)
            && self.tracked[a as usize] == self.tracked[b as usize]
            && !self.updated_in_place.differ(RowRef::State(a), RowRef::State(b))
    }
}

/// The fingerprints of some columns, for the states and for the stored rows.
#[derive(Default)]
pub struct Fingerprints {
    states: Vec<u64>,
    stored: Vec<u64>,
}

impl Fingerprints {
    fn new(states: &RecordBatch, stored: &RecordBatch, names: &[&str]) -> Result<Self> {
        // Without columns no rows differ, and empty vectors say so at no cost.
        if names.is_empty() {
            return Ok(Self::default());
        }
        Ok(Self { states: fingerprint_columns(states, names)?, stored: fingerprint_columns(stored, names)? })
    }

    pub fn differ(&self, a: RowRef, b: RowRef) -> bool {
        self.of(a) != self.of(b)
    }

    fn of(&self, row: RowRef) -> Option<&u64> {
        match row {
            RowRef::State(row) => self.states.get(row as usize),
            RowRef::Stored(row) => self.stored.get(row as usize),
            RowRef::Null | RowRef::StoredPrevious(_) => None,
        }
    }
}

/// Each row's fingerprint over those columns in `names` that `batch` has.
pub fn fingerprint_columns(batch: &RecordBatch, names: &[&str]) -> Result<Vec<u64>> {
    let columns = names.iter().filter_map(|&name| Some((name, batch.column_by_name(name)?)));
    fingerprints(batch.num_rows(), columns)
}
