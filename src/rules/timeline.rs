//! Puts one key's changes in order, and gives each the time at which it takes effect.

use std::ops::Range;

use crate::model::change::{Changes, Op, Truncate};
use crate::model::order::BOOTSTRAP;
use crate::model::sorted::compare;

/// One change in its place on a key's timeline.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    /// The change's row; a truncate has none.
    pub row: Option<u32>,
    pub id: i64,
    pub time: i64,
    pub deletes: bool,
}

impl Step {
    /// The row of the state that this step leads to, unless it is a delete.
    pub fn state(&self) -> Option<usize> {
        self.row.filter(|_| !self.deletes).map(|row| row as usize)
    }
}

/// A feed's truncates in order, each with the latest time up to it.
#[derive(Debug, Default)]
pub struct Truncates(Vec<Truncate>);

impl Truncates {
    pub fn new(truncates: impl IntoIterator<Item = Truncate>) -> Self {
        let mut truncates: Vec<_> = truncates.into_iter().collect();
        truncates.sort();
        let mut latest = i64::MIN;
        for truncate in &mut truncates {
            latest = latest.max(truncate.time);
            truncate.time = latest;
        }
        Self(truncates)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

struct Entry<'a> {
    sequence: &'a [u8],
    op: Op,
    id: i64,
    time: i64,
    row: u32,
    /// The time of a change that has no position, and so follows those with its borrowed one.
    placed_at: Option<i64>,
}

/// Gives each change without a position that of the change which it follows.
fn place_those_without_a_position(entries: &mut Vec<Entry>) {
    let is_tombstone = |entry: &Entry| entry.sequence.is_empty() && entry.op == Op::Delete;
    // A tombstone only echoes a delete, in a feed that sends those.
    let deletes =
        entries.iter().filter(|entry| entry.op == Op::Delete && entry.sequence > &[BOOTSTRAP + 1][..]);
    if let Some(first) = deletes.map(|entry| entry.time).min() {
        entries.retain(|entry| !is_tombstone(entry) || entry.time < first);
    }
    // A row that was read outside the log follows the changes from before its time.
    entries.sort_unstable_by_key(|entry| (entry.op != Op::Bootstrap, entry.time, !entry.sequence.is_empty()));
    let mut latest: &[u8] = &[];
    for entry in entries.iter_mut().filter(|entry| !is_tombstone(entry)) {
        if entry.sequence.is_empty() {
            (entry.sequence, entry.placed_at) = (latest, Some(entry.time));
        }
        latest = latest.max(entry.sequence);
    }
    // A tombstone's time is the broker's and can be later than the next change's, so it goes by arrival.
    entries.sort_unstable_by_key(|entry| entry.id);
    for at in 1..entries.len() {
        if is_tombstone(&entries[at]) {
            (entries[at].sequence, entries[at].placed_at) =
                (entries[at - 1].sequence, entries[at - 1].placed_at);
        }
    }
}

/// Lays out timelines one key after another, reusing its buffer.
pub struct Timeline<'a> {
    changes: &'a Changes,
    entries: Vec<Entry<'a>>,
}

impl<'a> Timeline<'a> {
    pub fn new(changes: &'a Changes) -> Self {
        Self { changes, entries: Vec::new() }
    }

    /// Appends the steps of the key whose changes are at `rows`.
    pub fn lay_out(&mut self, rows: Range<usize>, truncates: &Truncates, steps: &mut Vec<Step>) {
        let changes = self.changes;
        self.entries.clear();
        self.entries.extend(rows.map(|row| Entry {
            sequence: changes.sequences.value(row),
            op: changes.op(row),
            id: changes.ids.value(row),
            time: changes.times.value(row),
            row: row as u32,
            placed_at: None,
        }));
        if self.entries.len() > 1 {
            self.sort();
            self.limit_assumed_times();
        }

        let mut clock = i64::MIN;
        let mut ahead = &truncates.0[..];
        // Of several truncates in a row only the first deletes anything, but all move the clock.
        let pass = |passed: &[Truncate], clock: &mut i64| {
            let (first, last) = (passed.first()?, passed.last()?);
            let step = Step { row: None, id: first.id, time: first.time.max(*clock), deletes: true };
            *clock = last.time.max(*clock);
            Some(step)
        };
        for entry in &self.entries {
            let before =
                |truncate: &Truncate| (&*truncate.sequence, truncate.id) < (entry.sequence, entry.id);
            let passed;
            (passed, ahead) = ahead.split_at(ahead.partition_point(before));
            steps.extend(pass(passed, &mut clock));
            clock = clock.max(entry.time);
            steps.push(Step {
                row: Some(entry.row),
                id: entry.id,
                time: clock,
                deletes: entry.op == Op::Delete,
            });
        }
        steps.extend(pass(ahead, &mut clock));
    }

    fn sort(&mut self) {
        let entries = &mut self.entries;
        if entries.iter().any(|entry| entry.sequence.is_empty()) {
            place_those_without_a_position(entries);
        }
        let rank = |entry: &Entry| (entry.placed_at, !matches!(entry.op, Op::Read | Op::Snapshot), entry.id);
        entries.sort_unstable_by(|a, b| compare(a.sequence, b.sequence).then_with(|| rank(a).cmp(&rank(b))));

        // A transaction that was open during a snapshot has a lower position, but commits later.
        for mut at in 1..entries.len() {
            while at > 0
                && entries[at].op == Op::Snapshot
                && !matches!(entries[at - 1].op, Op::Snapshot | Op::Bootstrap)
                && entries[at - 1].time > entries[at].time
            {
                entries.swap(at - 1, at);
                at -= 1;
            }
        }
    }

    /// A change without a time was given that of its load. Were that to delay the changes after it,
    /// delivering it again would alter history.
    fn limit_assumed_times(&mut self) {
        let mut next = i64::MAX;
        for entry in self.entries.iter_mut().rev() {
            if entry.time == self.changes.loaded_at.value(entry.row as usize) {
                entry.time = entry.time.min(next);
            }
            next = entry.time;
        }
    }
}
