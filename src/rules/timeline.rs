//! Gives each of a key's changes the time at which it takes effect, and puts the truncates among them.
//!
//! The log's order wins over clocks: a change takes effect at its time, or at the latest time before it
//! in the order if that is later. So time never runs backwards along a timeline.

use std::ops::Range;

use arrow::array::Int64Array;

use super::order::{ChangeOrder, OrderedChange};
use super::swaps::free_key_before_insert;
use crate::model::change::{ChangeColumns, Op, Truncate};
use crate::model::order::{Note, counts_anew, is_number, is_time, split_note};

/// One change in its place on a key's timeline.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    /// The change's row; a truncate or a lapse has none.
    pub row: Option<u32>,
    pub id: i64,
    /// When it takes effect.
    pub time: i64,
    pub deletes: bool,
    pub is_lapse: bool,
}

impl Step {
    /// The row of the state that this step leads to, unless it is a delete.
    pub fn state(&self) -> Option<usize> {
        if self.deletes { None } else { self.row.map(|row| row as usize) }
    }
}

/// A feed's truncates in order, each with the latest time up to it.
#[derive(Debug, Clone, Default)]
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

    pub fn none() -> &'static Self {
        static NONE: Truncates = Truncates(Vec::new());
        &NONE
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn have_positions(&self) -> bool {
        self.0.first().is_some_and(|truncate| is_number(&truncate.sequence))
    }

    /// The last of those that took effect before `time`.
    pub(super) fn last_before(&self, time: i64) -> Option<&Truncate> {
        self.0[..self.0.partition_point(|truncate| truncate.time < time)].last()
    }
}

/// Lays out timelines one key after another, reusing its buffer.
pub struct Timeline<'a> {
    order: &'a ChangeOrder,
    loaded_at: &'a Int64Array,
    changes: Vec<OrderedChange<'a>>,
}

impl<'a> Timeline<'a> {
    /// `order` and `columns` are of the same changes.
    pub fn new(order: &'a ChangeOrder, columns: &'a ChangeColumns) -> Self {
        Self { order, loaded_at: &columns.loaded_at, changes: Vec::new() }
    }

    /// Appends the steps of the key whose changes are at `rows`.
    pub fn lay_out(&mut self, rows: Range<usize>, truncates: &'a Truncates, steps: &mut Vec<Step>) {
        self.lay_out_from(false, rows, truncates, steps);
    }

    /// As [`lay_out`](Self::lay_out), for a key that earlier changes may have left alive.
    pub(super) fn lay_out_from(
        &mut self,
        mut is_alive: bool,
        rows: Range<usize>,
        truncates: &'a Truncates,
        steps: &mut Vec<Step>,
    ) {
        self.order.sort_among(rows, truncates, &mut self.changes);
        if self.changes.len() > 1 {
            self.limit_assumed_times();
            self.date_by_commit_where_time_stood_still();
        }
        if let Some(own_times) = &self.order.own_times {
            own_times.apply(&mut self.changes);
        }

        let mut clock = i64::MIN;
        let mut remaining = &truncates.0[..];
        let mut previous: Option<OrderedChange> = None;
        for index in 0..self.changes.len() {
            let next = self.changes[index];
            let (earlier, later) =
                remaining.split_at(remaining.partition_point(|truncate| next.follows(truncate)));
            push_truncates(earlier, &mut clock, steps);
            remaining = later;
            free_key_before_insert(self.order, &mut self.changes, index, is_alive && earlier.is_empty());
            let change = self.changes[index];
            // Validity cannot go back with the numbers, so each takes the next that is free.
            if counts_anew(change.sequence, change.time)
                && previous.is_none_or(|last| last.sequence != change.sequence)
            {
                clock = clock.saturating_add(1);
            }
            clock = clock.max(change.time);
            is_alive = change.op != Op::Delete;
            steps.push(Step {
                row: Some(change.row as u32),
                id: change.id,
                time: clock,
                deletes: !is_alive,
                is_lapse: false,
            });
            previous = Some(change);
        }
        push_truncates(remaining, &mut clock, steps);
    }

    /// A change without a time was given that of its load. That is only a guess, so it must not delay
    /// the changes after it.
    fn limit_assumed_times(&mut self) {
        let mut next_time = i64::MAX;
        // A snapshot row begins just before a change with a real time, or it would make no version.
        let mut latest_for_snapshot = i64::MAX;
        for change in self.changes.iter_mut().rev() {
            if change.time != self.loaded_at.value(change.row) {
                latest_for_snapshot = change.time.saturating_sub(1);
            } else if change.op == Op::Read {
                change.time = change.time.min(next_time).min(latest_for_snapshot);
            } else {
                change.time = change.time.min(next_time);
            }
            next_time = change.time;
        }
    }

    /// An update that leaves the `time` column alone would replace the version before it back to its start.
    fn date_by_commit_where_time_stood_still(&mut self) {
        let mut first_load_of_later_ones = i64::MAX;
        for index in (1..self.changes.len()).rev() {
            let change = self.changes[index];
            let previous = self.changes[index - 1];
            let loaded_at = self.loaded_at.value(change.row);
            if change.time == previous.time
                && let (position, Some(Note::Committed(commit))) = split_note(change.sequence)
                && split_note(previous.sequence).1 != Some(Note::Committed(commit))
            {
                // A polled row whose time has gone back would hold up the changes that were found before it.
                let has_gone_back = is_time(position) && first_load_of_later_ones < loaded_at;
                if !has_gone_back {
                    self.changes[index].time = commit.max(change.time);
                }
            }
            first_load_of_later_ones = first_load_of_later_ones.min(loaded_at);
        }
    }
}

/// Of several truncates in a row only the first deletes anything, but all move the clock.
fn push_truncates(truncates: &[Truncate], clock: &mut i64, steps: &mut Vec<Step>) {
    if let Some(first) = truncates.first()
        && let Some(last) = truncates.last()
    {
        steps.push(Step {
            row: None,
            id: first.id,
            time: first.time.max(*clock),
            deletes: true,
            is_lapse: false,
        });
        *clock = last.time.max(*clock);
    }
}
