//! The future waits: finds the changes and ends that a dimension leaves in its journal, and the keys whose time has come.
//!
//! The rules pass over all that takes effect after a *horizon*. When a later load moves the horizon past
//! some of it, those keys are replayed.

use std::ops::RangeInclusive;

use arrow::array::{AsArray, BinaryArray};
use serde::{Deserialize, Serialize};

use super::DimensionState;
use crate::error::Result;
use crate::journal::JournalSnapshot;
use crate::model::arrays::{column, integers, value_at};
use crate::model::change::{CHANGE_ID, END, OWN_TIME, SEQUENCE, TIME};
use crate::model::order::{is_keyless, latest_time};
use crate::model::sorted::{KeySelection, SortedBatch, key_set};
use crate::rules::Horizons;

/// A source's clock may be this far ahead of ours, in microseconds.
const CLOCK_TOLERANCE: i64 = 60_000_000;

/// The latest time that a load at `now` applies. Where validity is counted in a sequence, nothing waits.
pub fn horizon_at(journal: &JournalSnapshot, now: i64) -> i64 {
    let counts_in_time =
        journal.schema().field_with_name(TIME).is_ok_and(|time| time.data_type().is_temporal());
    if counts_in_time { now.saturating_add(CLOCK_TOLERANCE) } else { i64::MAX }
}

/// The same for a dimension in this `state`. A clock that was set back withdraws nothing.
fn next_horizon(journal: &JournalSnapshot, state: Option<&DimensionState>, now: i64) -> i64 {
    let last_load = journal.state().loads.last().map(|load| load.loaded_at);
    let earlier_commands = last_load.into_iter().chain(state.map(|state| state.updated_at));
    horizon_at(journal, earlier_commands.fold(now, i64::max))
}

/// What a merge does about the future.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Schedule {
    /// They are the same unless something takes effect between them.
    pub horizons: Horizons,
    /// What is left after the merge.
    pub pending: Option<Pending>,
    /// How many changes fall due.
    pub due_changes: u64,
    /// Whether the table must change even without new input.
    pub is_due: bool,
}

impl Schedule {
    /// For a merge at `now`, or without that for one that applies nothing more.
    pub fn new(journal: &JournalSnapshot, state: Option<&DimensionState>, now: Option<i64>) -> Result<Self> {
        let old = state.map_or(i64::MAX, DimensionState::horizon);
        let new = now.map_or(old, |now| next_horizon(journal, state, now));
        let was_pending = state.and_then(|state| state.pending);
        if let Some(state) = state
            && let Some(waiting) = was_pending.filter(|pending| pending.next > new)
            && state.revision == journal.state().revision
            && state.erasures == journal.state().erasures.count
        {
            let added = Pending::among(&journal.after(state.last_change_id), new)?;
            let pending = added.into_iter().fold(Pending { horizon: new, ..waiting }, Pending::and);
            return Ok(Self {
                horizons: Horizons::unmoved(new),
                pending: Some(pending),
                due_changes: 0,
                is_due: false,
            });
        }
        let pending = Pending::among(journal, new)?;
        let count = |pending: Option<Pending>| pending.map_or(0, |pending| pending.changes);
        Ok(Self {
            horizons: Horizons { old, new },
            pending,
            due_changes: count(was_pending).saturating_sub(count(pending)),
            is_due: was_pending.is_some() || pending.is_some(),
        })
    }
}

/// What a journal holds beyond a dimension's horizon.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub horizon: i64,
    /// It leaves out ends, which any later change cancels.
    pub changes: u64,
    /// Nothing falls due before this time.
    pub next: i64,
}

impl Pending {
    /// `None` if all of the `changes` take effect by `horizon`.
    pub fn among(changes: &JournalSnapshot, horizon: i64) -> Result<Option<Self>> {
        let Some(first_instant) = horizon.checked_add(1) else { return Ok(None) };
        let future = first_instant..=i64::MAX;
        let mut found = search_times(changes, &future, |_, rows| {
            let next = rows.iter().map(|row| row.time).min();
            next.map(|next| Self { horizon, changes: rows.len() as u64, next })
        })?;

        // A file whose ends all lie ahead need not be read.
        let first_ends = changes.stats().filter_map(|stats| Some(stats.ends.as_ref()?.min));
        let mut ends: Vec<_> = first_ends.filter(|end| future.contains(end)).collect();
        let others =
            changes.only(|segment| segment.stats().ends.as_ref().is_some_and(|ends| ends.min <= horizon));
        ends.extend(search_ends(&others, &future, |_, rows| rows.iter().map(|row| row.time).min())?);
        found.extend(ends.into_iter().map(|next| Self { horizon, changes: 0, next }));
        Ok(found.into_iter().reduce(Self::and))
    }

    fn and(self, other: Self) -> Self {
        Self {
            horizon: self.horizon.max(other.horizon),
            changes: self.changes + other.changes,
            next: self.next.min(other.next),
        }
    }
}

/// The keys that have a change or an end within `times`, sorted.
pub fn keys_due(changes: &JournalSnapshot, times: &RangeInclusive<i64>) -> Result<BinaryArray> {
    if times.is_empty() {
        return Ok(BinaryArray::new_null(0));
    }
    let keys_of = |changes: &SortedBatch, rows: &[TimedRow]| {
        let keys = rows.iter().map(|row| changes.keys.value(row.row));
        Some(BinaryArray::from_iter_values(keys.filter(|key| !is_keyless(key)).collect::<Vec<_>>()))
    };
    let mut keys = search_times(changes, times, keys_of)?;
    keys.extend(search_ends(changes, times, keys_of)?);
    Ok(key_set(keys.iter().flatten().flatten()))
}

/// Those of the sorted `keys` that have an end within `times`.
pub fn keys_with_ends(
    changes: &JournalSnapshot,
    keys: &BinaryArray,
    times: &RangeInclusive<i64>,
) -> Result<BinaryArray> {
    let parts = changes.read_parts(&changes.columns(&[CHANGE_ID, END])?, KeySelection::Keys(keys))?;
    let mut found = Vec::new();
    for part in &parts {
        found.extend(ends_within(part, times)?.iter().map(|end| part.keys.value(end.row)));
    }
    Ok(key_set(found))
}

/// Only the files that may have an end within `times`.
pub fn with_ends(changes: &JournalSnapshot, times: &RangeInclusive<i64>) -> JournalSnapshot {
    let overlaps = |min: i64, max: i64| !times.is_empty() && min <= *times.end() && *times.start() <= max;
    changes.only(|segment| segment.stats().ends.as_ref().is_some_and(|ends| overlaps(ends.min, ends.max)))
}

struct TimedRow {
    row: usize,
    time: i64,
}

/// Has `summarize` look at each file's changes that may take effect within `times`.
fn search_times<T: Send>(
    changes: &JournalSnapshot,
    times: &RangeInclusive<i64>,
    summarize: impl Fn(&SortedBatch, &[TimedRow]) -> Option<T> + Sync,
) -> Result<Vec<T>> {
    let candidates = changes.only(|segment| {
        let stats = segment.stats();
        latest_time(&stats.sequences.max, stats.times.max) >= *times.start()
    });
    let mut columns = vec![CHANGE_ID, SEQUENCE, TIME];
    if changes.schema().field_with_name(OWN_TIME).is_ok() {
        columns.push(OWN_TIME);
    }
    candidates.search(&columns, |_, changes| {
        let sequences = column(&changes.batch, SEQUENCE)?.as_binary::<i32>();
        let stated_times = integers(column(&changes.batch, TIME)?)?;
        let own_times = changes.batch.column_by_name(OWN_TIME).map(|times| integers(times)).transpose()?;
        let mut rows = Vec::new();
        for row in 0..changes.len() {
            // Which of these the rules choose depends on the key's other changes.
            let stated = stated_times.value(row);
            let own_time = own_times.as_ref().and_then(|own_times| value_at(own_times, row));
            let choices =
                [own_time.unwrap_or(stated).min(stated), stated, latest_time(sequences.value(row), stated)];
            rows.extend(
                choices.into_iter().find(|time| times.contains(time)).map(|time| TimedRow { row, time }),
            );
        }
        Ok(Vec::from_iter(summarize(changes, &rows)))
    })
}

/// Has `summarize` look at each file's ends within `times`.
fn search_ends<T: Send>(
    changes: &JournalSnapshot,
    times: &RangeInclusive<i64>,
    summarize: impl Fn(&SortedBatch, &[TimedRow]) -> Option<T> + Sync,
) -> Result<Vec<T>> {
    with_ends(changes, times).search(&[CHANGE_ID, END], |_, changes| {
        Ok(Vec::from_iter(summarize(changes, &ends_within(changes, times)?)))
    })
}

fn ends_within(changes: &SortedBatch, times: &RangeInclusive<i64>) -> Result<Vec<TimedRow>> {
    let ends = integers(column(&changes.batch, END)?)?;
    let rows = ends.iter().enumerate().filter_map(|(row, end)| Some(TimedRow { row, time: end? }));
    Ok(rows.filter(|end| times.contains(&end.time)).collect())
}
