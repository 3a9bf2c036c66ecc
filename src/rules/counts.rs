//! Counts what the changes of a load came to, for its report.

use serde::{Deserialize, Serialize};

use super::fold::Outcome;
use super::outcomes::ExplainedChange;

/// What a load or rebuild did to a dimension.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Counts {
    /// Changes taken from the journal.
    pub read: u64,
    /// Changes that brought a key to life.
    pub new_keys: u64,
    /// Changes that opened another version of a living key.
    pub new_versions: u64,
    /// Changes to columns that open no version.
    pub updates: u64,
    /// Keys that a delete, a truncate or an `end` ended.
    pub deletes: u64,
    /// Changes that altered nothing, or that another at the same instant replaced.
    pub noise: u64,
    /// Changes that had been delivered before.
    pub repeats: u64,
    /// Changes that `apply_when` held back.
    pub held_back: u64,
    /// Changes that belong before one from an earlier load. Each also counts under its outcome.
    pub late: u64,
    /// Rows with an `scd_id` that the table did not have.
    pub rows_gained: u64,
    /// Rows whose `scd_id` the table no longer has.
    pub rows_lost: u64,
    /// Stretches of time that passed to another `scd_id`.
    pub moves: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        *self = Self {
            read: self.read + other.read,
            new_keys: self.new_keys + other.new_keys,
            new_versions: self.new_versions + other.new_versions,
            updates: self.updates + other.updates,
            deletes: self.deletes + other.deletes,
            noise: self.noise + other.noise,
            repeats: self.repeats + other.repeats,
            held_back: self.held_back + other.held_back,
            late: self.late + other.late,
            rows_gained: self.rows_gained + other.rows_gained,
            rows_lost: self.rows_lost + other.rows_lost,
            moves: self.moves + other.moves,
        };
    }
}

impl Counts {
    pub(super) fn record_arrival(&mut self, change: &ExplainedChange) {
        self.read += u64::from(change.row.is_some());
        self.late += u64::from(change.late);
    }

    pub(super) fn record_outcome(&mut self, change: &ExplainedChange) {
        // A truncate is on every key's timeline, and counts only for the keys that it ends.
        if change.row.is_none() {
            self.deletes += u64::from(change.outcome == Outcome::Closed);
            return;
        }
        match change.outcome {
            Outcome::Began => self.new_keys += 1,
            Outcome::Opened => self.new_versions += 1,
            Outcome::Updated => self.updates += 1,
            Outcome::Closed => self.deletes += 1,
            Outcome::Noise | Outcome::Superseded => self.noise += 1,
            Outcome::Repeat => self.repeats += 1,
            Outcome::HeldBack => self.held_back += 1,
            Outcome::Pending => {}
        }
    }
}
