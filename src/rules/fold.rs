//! The fold: one key's states, in order, become its versions.
//!
//! It takes the key's timeline an instant at a time. The last state at an instant begins a life, opens
//! a version or extends the current one, and a delete ends the life. All types are folded as Type 2,
//! and Types 1 and 3 then keep only the current version. With `deleted`, the time between lives is a version too.

use std::ops::Range;

use super::compare::StateComparer;
use super::first_valid_from::FirstStarts;
use super::groups::{KeyGroup, KeyGroups};
use super::input::MergeInput;
use super::timeline::Step;
use super::version::{Previous, RowRef, Version};
use crate::error::Result;

/// A truncate or a lapse has no change id of its own for each key. The flagged row that it adds takes this plus
/// the id of the version that it ends, which is above every change id and still exact as a double.
pub const FIRST_IMPLIED_ID: i64 = 1 << 52;

/// The ids that `keep_ids` can keep. They leave as many again for the changes that follow.
pub const KEPT_IDS: Range<i64> = 0..FIRST_IMPLIED_ID / 2;

/// What came of one change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It began a life: the key was new, or had been deleted.
    Began,
    /// It opened another version of a living key.
    Opened,
    /// It deleted the key, and so closed a version.
    Closed,
    /// It changed columns that open no version.
    Updated,
    /// It altered nothing.
    Noise,
    /// The same change had been delivered before.
    Repeat,
    /// Another change at the same instant came after it.
    Superseded,
    /// `apply_when` was not true for it.
    HeldBack,
    /// Its time has not come.
    Pending,
}

/// Folds one key after another, reusing its buffers.
pub struct Fold<'a> {
    groups: &'a KeyGroups,
    comparer: &'a StateComparer,
    keeps_history: bool,
    keeps_deleted: bool,
    /// A version then has the id of the instant at which it begins, whatever arrives for its later ones.
    is_joined: bool,
    horizon: i64,
    versions: Vec<Version>,
    outcomes: Vec<Outcome>,
    previous: Vec<Previous>,
    /// Set while the key is alive.
    life: Option<Life>,
    /// In Types 1 and 3, the row's id: the lowest among the changes since the key last had no row.
    lowest_id: i64,
}

struct Life {
    /// An index into [`Fold::versions`].
    first_version: usize,
}

impl<'a> Fold<'a> {
    pub fn new(input: &MergeInput, groups: &'a KeyGroups, comparer: &'a StateComparer) -> Self {
        let layout = input.layout;
        Self {
            groups,
            comparer,
            keeps_history: layout.keeps_history,
            keeps_deleted: layout.added.deleted.is_some(),
            is_joined: layout.is_joined,
            horizon: input.horizons.new,
            lowest_id: i64::MAX,
            versions: Vec::new(),
            outcomes: Vec::new(),
            previous: Vec::new(),
            life: None,
        }
    }

    /// The versions of the key that was folded last, oldest first.
    pub fn versions(&self) -> &[Version] {
        &self.versions
    }

    /// What came of each of that key's steps.
    pub fn outcomes(&self) -> &[Outcome] {
        &self.outcomes
    }

    /// One entry per `previous` column for each version of all the keys so far.
    pub fn previous(&self) -> &[Previous] {
        &self.previous
    }

    pub fn run(&mut self, key: &KeyGroup) {
        let groups = self.groups;
        self.versions.clear();
        self.outcomes.clear();
        self.lowest_id = i64::MAX;
        for &row in groups.resumed_rows(key) {
            self.resume(row);
        }
        // The version that a rewound key continues from may have ended since.
        if let Some(current) = self.versions.last_mut() {
            current.valid_to = None;
        }
        for instant in groups.steps(key).chunk_by(|a, b| a.time == b.time) {
            if instant[0].time > self.horizon {
                self.outcomes.extend(std::iter::repeat_n(Outcome::Pending, instant.len()));
            } else if self.is_joined {
                // What was corrected never held, even if `apply_when` holds its correction back.
                let (corrected, last) = instant.split_at(instant.len() - 1);
                self.outcomes.extend(std::iter::repeat_n(Outcome::Superseded, corrected.len()));
                self.apply_instant(last);
            } else {
                self.apply_instant(instant);
            }
        }
        self.take_life();
        if !self.keeps_history {
            self.keep_only_current_version();
        }
    }

    /// Moves the start of the key's first version back, if this fold made it. Returns whether it did.
    pub fn backdate(&mut self, starts: &FirstStarts) -> Result<bool> {
        if let Some(first) = self.versions.first_mut()
            && first.number == 1
            && let RowRef::State(row) = first.life_first
            && let Some(start) = starts.of_state(row as usize)?
            && start < first.valid_from
        {
            first.valid_from = start;
            return Ok(true);
        }
        Ok(false)
    }

    /// Takes up a stored version of the open life, or the row of a deleted key. The current one comes last.
    fn resume(&mut self, row: u32) {
        let stored = &self.groups.stored;
        self.versions.push(Version { previous_start: self.previous.len(), ..stored.version(row) });
        self.previous.extend(stored.previous(row));
        self.lowest_id = stored.id(row);
        if !stored.is_deleted(row) {
            self.life = Some(Life { first_version: 0 });
        }
    }

    /// Of the steps at one instant, only the last that is not held back counts.
    fn apply_instant(&mut self, steps: &[Step]) {
        let comparer = self.comparer;
        let groups = self.groups;
        let last = steps.iter().rfind(|step| !comparer.is_held_back(step));
        let first_outcome = self.outcomes.len();

        // The first arrival of that result gets the credit for it, so that a repeat changes no id.
        let mut credited: Option<usize> = None;
        let mut lowest_id = i64::MAX;
        for (index, step) in steps.iter().enumerate() {
            let is_held_back = comparer.is_held_back(step);
            let has_last_result =
                !is_held_back && last.is_some_and(|last| comparer.have_same_result(last, step));
            if has_last_result
                && credited.is_none_or(|credited| groups.id_of(step) < groups.id_of(&steps[credited]))
            {
                credited = Some(index);
            }
            if !is_held_back && !step.deletes {
                lowest_id = lowest_id.min(groups.id_of(step));
            }
            self.outcomes.push(if index > 0 && comparer.repeats(&steps[index - 1], step) {
                Outcome::Repeat
            } else if is_held_back {
                Outcome::HeldBack
            } else if has_last_result {
                Outcome::Noise
            } else {
                Outcome::Superseded
            });
        }

        if let Some(last) = last
            && let Some(credited) = credited
        {
            self.outcomes[first_outcome + credited] = match last.state() {
                Some(row) => {
                    let version = self.version_of(row, groups.id_of(&steps[credited]), last.time);
                    self.apply_state(version, lowest_id)
                }
                None => self.apply_delete(&steps[credited]),
            };
        }
    }

    /// The version that the state in `row` would be on its own.
    fn version_of(&self, row: usize, id: i64, time: i64) -> Version {
        let state = RowRef::State(row as u32);
        Version {
            id,
            valid_from: time,
            valid_to: None,
            hash: self.comparer.tracked_hash(row),
            last: state,
            life_start: time,
            life_first: state,
            life_last: state,
            previous_start: self.previous.len(),
            number: self.versions.last().map_or(1, |last| last.number + 1),
            is_deleted: false,
        }
    }

    /// `lowest_id` is that of all the states at the instant, superseded ones included.
    fn apply_state(&mut self, next: Version, lowest_id: i64) -> Outcome {
        let previous_columns = self.comparer.previous.len();
        self.lowest_id = self.lowest_id.min(lowest_id);
        if self.life.is_none() {
            if let Some(deleted) = self.versions.last_mut().filter(|last| last.is_deleted) {
                deleted.valid_to = Some(next.valid_from);
            }
            self.life = Some(Life { first_version: self.versions.len() });
            self.versions.push(next);
            self.previous.extend(std::iter::repeat_n(Previous::NEVER_CHANGED, previous_columns));
            return Outcome::Began;
        }

        let current = self.versions.len() - 1;
        let before = self.versions[current];
        if before.hash == next.hash {
            if !self.is_joined {
                self.versions[current].id = before.id.min(next.id);
            }
            self.versions[current].last = next.last;
            self.update_previous(before.previous_start, before.last, &next);
            let is_updated = self.comparer.updated_in_place.differ(before.last, next.last);
            if is_updated { Outcome::Updated } else { Outcome::Noise }
        } else {
            self.versions[current].valid_to = Some(next.valid_from);
            self.versions.push(Version {
                life_start: before.life_start,
                life_first: before.life_first,
                ..next
            });
            self.previous.extend_from_within(before.previous_start..before.previous_start + previous_columns);
            self.update_previous(next.previous_start, before.last, &next);
            Outcome::Opened
        }
    }

    /// In the entries from `start` on, notes each `previous` column that changes from `before` to `next`.
    fn update_previous(&mut self, start: usize, before: RowRef, next: &Version) {
        for (entry, column) in self.previous[start..].iter_mut().zip(&self.comparer.previous) {
            if column.differ(before, next.last) {
                *entry = Previous { value: before, changed_at: Some(next.valid_from) };
            }
        }
    }

    fn apply_delete(&mut self, delete: &Step) -> Outcome {
        let was_alive = self.take_life().is_some();
        let Some(current) = self.versions.last_mut() else { return Outcome::Noise };
        if !was_alive {
            if !self.is_joined && current.is_deleted && current.id < FIRST_IMPLIED_ID && delete.row.is_some()
            {
                current.id = current.id.min(self.groups.id_of(delete));
            }
            return Outcome::Noise;
        }
        let ended = *current;
        current.valid_to = Some(delete.time);
        if self.keeps_deleted {
            let id =
                if delete.row.is_some() { self.groups.id_of(delete) } else { FIRST_IMPLIED_ID + ended.id };
            self.versions.push(Version {
                id,
                valid_from: delete.time,
                number: ended.number + 1,
                is_deleted: true,
                ..ended
            });
        } else {
            self.lowest_id = i64::MAX;
        }
        Outcome::Closed
    }

    /// Takes the open life, now that its last state is known, and gives that state to its versions.
    fn take_life(&mut self) -> Option<Life> {
        let life = self.life.take()?;
        let last = self.versions.last()?.last;
        for version in &mut self.versions[life.first_version..] {
            version.life_last = last;
        }
        Some(life)
    }

    fn keep_only_current_version(&mut self) {
        let current = self.versions.pop().filter(|last| last.valid_to.is_none());
        self.versions.clear();
        if let Some(current) = current {
            self.versions.push(Version { id: self.lowest_id, ..current });
        }
    }
}
