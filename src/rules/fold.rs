//! The fold: one key's states, in order, become its versions.
//!
//! It sees values only through fingerprints, and says where each value of a version is to be
//! found. `rows` fetches them afterwards, a column at a time.

use arrow::array::{BinaryArray, BooleanArray};

use super::timeline::Step;

/// What came of one change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// It began a life: the key was new, or had been deleted.
    Began,
    Opened,
    /// It deleted the key, and so closed a version.
    Closed,
    /// It changed columns that open no version.
    Updated,
    Noise,
    /// The same change had been delivered before.
    Repeat,
    /// Another change at the same instant came after it.
    Superseded,
    HeldBack,
}

/// Where a value is to be found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pick {
    Null,
    State(u32),
    Stored(u32),
    /// In a stored row's `previous_` column.
    StoredPrevious(u32),
}

#[derive(Debug, Clone, Copy)]
pub struct Version {
    pub id: i64,
    pub from: i64,
    pub to: Option<i64>,
    pub hash: u64,
    /// The version's last state.
    pub last: Pick,
    pub life_first: Pick,
    pub life_last: Pick,
    /// Where the version's entries start in [`Fold::previous`].
    pub previous_at: usize,
}

/// A column's value before its latest change, and the time of that change.
#[derive(Debug, Clone, Copy)]
pub struct Previous {
    pub value: Pick,
    pub changed_at: Option<i64>,
}

/// Fingerprints of some columns, for the states and for the stored rows.
#[derive(Default)]
pub struct Fingerprints {
    pub states: Vec<u64>,
    pub stored: Vec<u64>,
}

impl Fingerprints {
    fn of(&self, row: Pick) -> Option<&u64> {
        match row {
            Pick::State(row) => self.states.get(row as usize),
            Pick::Stored(row) => self.stored.get(row as usize),
            Pick::Null | Pick::StoredPrevious(_) => None,
        }
    }

    fn differ(&self, a: Pick, b: Pick) -> bool {
        self.of(a) != self.of(b)
    }
}

/// What the fold needs to know about the states.
pub struct Facts {
    pub keeps_history: bool,
    pub sequences: BinaryArray,
    /// The states that `apply_when` lets through.
    pub applies: Option<BooleanArray>,
    pub tracked: Vec<u64>,
    /// Of the columns that change without opening a version.
    pub untracked: Fingerprints,
    /// Of each `previous` column.
    pub watched: Vec<Fingerprints>,
}

pub struct Fold<'a> {
    facts: &'a Facts,
    /// The versions of the key at hand, oldest first.
    pub versions: Vec<Version>,
    /// For the versions of all keys so far, one entry per `previous` column.
    pub previous: Vec<Previous>,
    /// The first version and the lowest change id of the open life.
    life: Option<(usize, i64)>,
}

impl<'a> Fold<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        Self { facts, versions: Vec::new(), previous: Vec::new(), life: None }
    }

    pub fn start_key(&mut self) {
        self.versions.clear();
        self.life = None;
    }

    /// Takes up a stored version of the open life. The current one comes last.
    pub fn resume(&mut self, version: Version, previous: impl Iterator<Item = Previous>) {
        self.versions.push(Version { previous_at: self.previous.len(), ..version });
        self.previous.extend(previous);
        self.life = Some((0, version.id));
    }

    /// Applies `steps`, and notes what came of each in `outcomes`.
    pub fn run(&mut self, steps: &[Step], outcomes: &mut [Outcome]) {
        let mut done = 0;
        for instant in steps.chunk_by(|a, b| a.time == b.time) {
            self.apply(instant, &mut outcomes[done..done + instant.len()]);
            done += instant.len();
        }
        let life = self.end_life();
        if !self.facts.keeps_history {
            let current = life.and_then(|id| self.versions.pop().map(|version| Version { id, ..version }));
            self.versions.clear();
            self.versions.extend(current);
        }
    }

    /// Of the states at one instant, only the last that is not held back counts.
    fn apply(&mut self, instant: &[Step], outcomes: &mut [Outcome]) {
        let facts = self.facts;
        let applies = |step: &Step| {
            step.state().zip(facts.applies.as_ref()).is_none_or(|(row, tests)| tests.value(row))
        };
        let hash_of = |step: &Step| step.state().map(|row| facts.tracked[row]);
        let last = instant.iter().rfind(|step| applies(step));

        // The first arrival of the state that counts stands for it, so that a repeat changes no id.
        let (mut first, mut lowest_id) = (None::<usize>, i64::MAX);
        for (at, step) in instant.iter().enumerate() {
            let counts = applies(step) && last.is_some_and(|last| hash_of(last) == hash_of(step));
            if counts && first.is_none_or(|first| step.id < instant[first].id) {
                first = Some(at);
            }
            if applies(step) && !step.deletes {
                lowest_id = lowest_id.min(step.id);
            }
            outcomes[at] = match () {
                () if at > 0 && self.repeats(&instant[at - 1], step) => Outcome::Repeat,
                () if !applies(step) => Outcome::HeldBack,
                () if counts => Outcome::Noise,
                () => Outcome::Superseded,
            };
        }
        let (Some(last), Some(first)) = (last, first) else { return };
        outcomes[first] = match last.state() {
            Some(row) => self.change(row, last.time, instant[first].id, lowest_id),
            None => self.delete(last.time),
        };
    }

    fn repeats(&self, before: &Step, step: &Step) -> bool {
        let (Some(a), Some(b), facts) = (before.row, step.row, self.facts) else { return false };
        before.deletes == step.deletes
            && facts.sequences.value(a as usize) == facts.sequences.value(b as usize)
            && facts.tracked[a as usize] == facts.tracked[b as usize]
            && !facts.untracked.differ(Pick::State(a), Pick::State(b))
    }

    fn change(&mut self, row: usize, time: i64, id: i64, lowest_id: i64) -> Outcome {
        let (facts, state) = (self.facts, Pick::State(row as u32));
        let next = Version {
            id,
            from: time,
            to: None,
            hash: facts.tracked[row],
            last: state,
            life_first: state,
            life_last: state,
            previous_at: self.previous.len(),
        };
        let (Some((_, life_id)), Some(current)) = (&mut self.life, self.versions.last_mut()) else {
            self.life = Some((self.versions.len(), lowest_id));
            self.versions.push(next);
            self.previous
                .extend(facts.watched.iter().map(|_| Previous { value: Pick::Null, changed_at: None }));
            return Outcome::Began;
        };
        *life_id = lowest_id.min(*life_id);
        let before = *current;
        let (outcome, previous_at) = if before.hash == next.hash {
            (current.id, current.last) = (id.min(before.id), state);
            let updated = facts.untracked.differ(before.last, state);
            (if updated { Outcome::Updated } else { Outcome::Noise }, before.previous_at)
        } else {
            current.to = Some(time);
            self.versions.push(Version { life_first: before.life_first, ..next });
            self.previous.extend_from_within(before.previous_at..before.previous_at + facts.watched.len());
            (Outcome::Opened, next.previous_at)
        };
        for (previous, column) in self.previous[previous_at..].iter_mut().zip(&facts.watched) {
            if column.differ(before.last, state) {
                *previous = Previous { value: before.last, changed_at: Some(time) };
            }
        }
        outcome
    }

    fn delete(&mut self, time: i64) -> Outcome {
        let (Some(_), Some(current)) = (self.end_life(), self.versions.last_mut()) else {
            return Outcome::Noise;
        };
        current.to = Some(time);
        Outcome::Closed
    }

    /// Gives the versions of the open life its last state, and returns its lowest change id.
    fn end_life(&mut self) -> Option<i64> {
        let (start, id) = self.life.take()?;
        let last = self.versions.last()?.last;
        self.versions[start..].iter_mut().for_each(|version| version.life_last = last);
        Some(id)
    }
}
