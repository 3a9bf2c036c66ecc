//! Takes changes back out of a journal: all that came from one file, or the one from a half-written line.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{Array, AsArray, BinaryArray, BooleanArray, Int64Array, StringArray};
use arrow::compute::filter_record_batch;

use super::{Journal, JournalSnapshot};
use crate::error::Result;
use crate::model::arrays::{column, from_integers, integers, with_column};
use crate::model::budget::MemoryBudget;
use crate::model::change::{CHANGE_ID, ChangeColumns, LINE, LOADED_AT, ORIGIN, Op, SEQUENCE, TIME};
use crate::model::order::sequence_at;
use crate::model::sorted::{SortedBatch, key_groups};
use crate::rules::ChangeOrder;
use crate::source::FileLedger;
use crate::storage::{Operation, sidecar};

/// The changes that came from one file, or from below one folder, in the loads from `since` on.
#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    pub origin: &'a str,
    pub since: i64,
}

impl Delivery<'_> {
    pub fn has_file(self, name: &str) -> bool {
        name.strip_prefix(self.origin).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    fn has_change(self, origin: &str, loaded_at: i64) -> bool {
        loaded_at >= self.since && self.has_file(origin)
    }
}

/// A delivery's share of one load.
#[derive(Clone, Copy)]
pub struct DeliveredChanges {
    pub count: u64,
    pub earliest_time: i64,
}

impl JournalSnapshot {
    /// The delivery's changes, by the time of their load.
    pub fn loads_of(&self, delivery: Delivery) -> Result<BTreeMap<i64, DeliveredChanges>> {
        let loads = Mutex::new(BTreeMap::new());
        let recent = self.only(|segment| segment.stats().loaded_at.max >= delivery.since);
        recent.search::<()>(&[ORIGIN, LOADED_AT, TIME], |_, rows| {
            let origins = column(&rows.batch, ORIGIN)?.as_string::<i32>();
            let load_times = integers(column(&rows.batch, LOADED_AT)?)?;
            let times = integers(column(&rows.batch, TIME)?)?;
            let mut loads = loads.lock().unwrap_or_else(PoisonError::into_inner);
            for row in
                (0..rows.len()).filter(|&row| delivery.has_change(origins.value(row), load_times.value(row)))
            {
                let load = loads
                    .entry(load_times.value(row))
                    .or_insert(DeliveredChanges { count: 0, earliest_time: i64::MAX });
                load.count += 1;
                load.earliest_time = load.earliest_time.min(times.value(row));
            }
            Ok(Vec::new())
        })?;
        Ok(loads.into_inner().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Journal {
    /// Takes a delivery back out. For a feed of extracts, `extracts` are the times of those in it.
    pub fn retract(
        &mut self,
        delivery: Delivery,
        extracts: &BTreeSet<i64>,
        budget: MemoryBudget,
    ) -> Result<()> {
        let changes = self.snapshot();
        let mut extracts_left = changes.state().extracts.clone();
        extracts_left.retain(|time, _| !extracts.contains(time));
        let truncates_left = Mutex::new(Vec::new());
        let has_bootstrap = AtomicBool::new(false);
        let mut commit = self.rewrite(Operation::Delete("retract"), &changes, budget, |rows| {
            let rows = if extracts.is_empty() {
                without_delivery(&rows, delivery)?
            } else {
                without_extracts(&rows, delivery, extracts, &extracts_left)?
            };
            let left = ChangeColumns::of(&rows.batch)?;
            truncates_left.lock().unwrap_or_else(PoisonError::into_inner).extend(left.truncates());
            if (0..left.len()).any(|row| left.op(row) == Op::Bootstrap) {
                has_bootstrap.store(true, Ordering::Relaxed);
            }
            Ok(rows)
        })?;
        let state = &mut commit.state;
        state.extracts = extracts_left;
        state.is_bootstrapped &= has_bootstrap.into_inner();
        state.truncates = truncates_left.into_inner().unwrap_or_else(PoisonError::into_inner);
        state.revision += 1;
        state.merged_until = state.last_change_id;

        let rejects = changes.rejects()?;
        let origins = column(&rejects, "origin")?.as_string::<i32>();
        let load_times = integers(column(&rejects, "loaded_at")?)?;
        let stays = |row| Some(!delivery.has_change(origins.value(row), load_times.value(row)));
        let kept =
            filter_record_batch(&rejects, &(0..rejects.num_rows()).map(stays).collect::<BooleanArray>())?;
        state.rejects.clear();
        sidecar::append_rows(&commit.uploads, &mut state.rejects, &kept)?;

        if state.ledger.is_some() {
            let mut ledger = self.ledger()?;
            ledger.note_retraction(|name| delivery.has_file(name));
            state.set_ledger(&ledger, &commit.uploads)?;
        }
        self.table.commit(commit)
    }

    /// Removes the latest change that came from one line of a file. The `ledger` must have that line as unread.
    pub fn retract_line(
        &mut self,
        origin: &str,
        line: i64,
        ledger: &FileLedger,
        budget: MemoryBudget,
    ) -> Result<()> {
        let changes = self.snapshot();
        let found = changes.search(&[CHANGE_ID, ORIGIN, LINE], |segment, rows| {
            let ids = integers(column(&rows.batch, CHANGE_ID)?)?;
            let lines = integers(column(&rows.batch, LINE)?)?;
            let origins = column(&rows.batch, ORIGIN)?.as_string::<i32>();
            let from_line =
                (0..rows.len()).filter(|&row| lines.value(row) == line && origins.value(row) == origin);
            Ok(from_line.map(|row| (ids.value(row), segment.file().map(|file| file.name.clone()))).collect())
        })?;
        // The line may have been one that makes no change, such as a forgotten key's.
        let (id, file) = found.into_iter().max().unwrap_or_default();
        let holder = changes.only_files(|name| Some(name) == file.as_deref());
        let mut commit = self.rewrite(Operation::Delete("a half-written line"), &holder, budget, |rows| {
            let ids = integers(column(&rows.batch, CHANGE_ID)?)?;
            rows.filter(|row| ids.value(row) != id)
        })?;
        commit.state.revision += u64::from(file.is_some());
        commit.state.truncates.retain(|truncate| truncate.id != id);
        commit.state.set_ledger(ledger, &commit.uploads)?;
        self.table.commit(commit)
    }
}

fn without_delivery(rows: &SortedBatch, delivery: Delivery) -> Result<SortedBatch> {
    let origins = column(&rows.batch, ORIGIN)?.as_string::<i32>();
    let load_times = integers(column(&rows.batch, LOADED_AT)?)?;
    rows.filter(|row| !delivery.has_change(origins.value(row), load_times.value(row)))
}

/// The journal has only an extract's differences from the one before. So where the next extract that
/// is `left` agreed with one that is `gone`, that change moves on to it.
fn without_extracts(
    rows: &SortedBatch,
    delivery: Delivery,
    gone: &BTreeSet<i64>,
    left: &BTreeMap<i64, usize>,
) -> Result<SortedBatch> {
    let changes = ChangeColumns::of(&rows.batch)?;
    let order = ChangeOrder::of(&rows.batch)?;
    let is_gone = |row: usize| {
        let time = changes.times.value(row);
        gone.contains(&time) && *changes.sequences.value(row) == *sequence_at(time)
    };
    // `None` for a change that goes.
    let mut times: Vec<_> = changes.times.iter().collect();
    for key_rows in key_groups(&rows.keys).filter(|key_rows| key_rows.clone().any(is_gone)) {
        let sorted = order.sorted(key_rows);
        for (index, change) in sorted.iter().enumerate().filter(|(_, change)| is_gone(change.row)) {
            let next_extract = left.range(change.time..).next().map(|(time, _)| *time);
            let next_change = sorted.get(index + 1);
            times[change.row] = next_extract.filter(|time| next_change.is_none_or(|next| next.time > *time));
        }
    }
    let sequences = (0..rows.len()).map(|row| match times[row] {
        Some(time) if is_gone(row) => sequence_at(time),
        _ => changes.sequences.value(row).to_vec(),
    });
    let old_origins = column(&rows.batch, ORIGIN)?.as_string::<i32>();
    let next_origin = format!("the extract after {}", delivery.origin);
    let origins = (0..rows.len()).map(|row| match old_origins.value(row) {
        origin if is_gone(row) || delivery.has_change(origin, changes.loaded_at.value(row)) => &next_origin,
        origin => origin,
    });
    let mut batch = with_column(&rows.batch, SEQUENCE, Arc::new(BinaryArray::from_iter_values(sequences)))?;
    batch = with_column(&batch, ORIGIN, Arc::new(StringArray::from_iter_values(origins)))?;
    let times = Int64Array::from(times);
    batch = with_column(&batch, TIME, from_integers(times.clone(), column(&batch, TIME)?.data_type())?)?;
    SortedBatch { batch, keys: rows.keys.clone() }.filter(|row| times.is_valid(row))
}
