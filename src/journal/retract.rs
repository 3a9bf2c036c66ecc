//! Takes changes back out of a journal: all that came from one file, or the one from a half-written line.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Mutex, PoisonError};

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::filter_record_batch;

use super::{Journal, JournalSnapshot};
use crate::error::Result;
use crate::model::arrays::{column, integers};
use crate::model::budget::MemoryBudget;
use crate::model::change::{CHANGE_ID, ChangeColumns, LINE, LOADED_AT, ORIGIN, Op, TIME};
use crate::model::sorted::SortedBatch;
use crate::model::threads::lock;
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

    pub fn has_change(self, origin: &str, loaded_at: i64) -> bool {
        loaded_at >= self.since && self.has_file(origin)
    }

    /// The `rows` that came from elsewhere.
    pub fn others_among(self, rows: &SortedBatch) -> Result<SortedBatch> {
        let origins = column(&rows.batch, ORIGIN)?.as_string::<i32>();
        let load_times = integers(column(&rows.batch, LOADED_AT)?)?;
        rows.filter(|row| !self.has_change(origins.value(row), load_times.value(row)))
    }
}

/// The time of each extract that a delivery had a part in, with the scopes that remain there. With none, the extract goes.
pub type ExtractsLeft = BTreeMap<i64, BTreeSet<u64>>;

/// Hands out ids for the changes that a retraction adds.
pub struct NewIds(AtomicI64);

impl NewIds {
    pub fn next(&self) -> i64 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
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
        let recent = self.only(|segment| segment.stats().loaded_at.max >= delivery.since);
        recent.loads_where(|origin, loaded_at| delivery.has_change(origin, loaded_at))
    }

    /// The same for the changes that are `wanted` for their origin and the time of their load.
    pub fn loads_where(
        &self,
        wanted: impl Fn(&str, i64) -> bool + Sync,
    ) -> Result<BTreeMap<i64, DeliveredChanges>> {
        let loads = Mutex::new(BTreeMap::new());
        self.search::<()>(&[ORIGIN, LOADED_AT, TIME], |_, rows| {
            let origins = column(&rows.batch, ORIGIN)?.as_string::<i32>();
            let load_times = integers(column(&rows.batch, LOADED_AT)?)?;
            let times = integers(column(&rows.batch, TIME)?)?;
            let mut loads = lock(&loads);
            for row in (0..rows.len()).filter(|&row| wanted(origins.value(row), load_times.value(row))) {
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
    /// Takes a delivery back out. `edit` gets all the changes of some keys, and returns those that they have without it.
    pub fn retract(
        &mut self,
        delivery: Delivery,
        extracts_left: &ExtractsLeft,
        budget: MemoryBudget,
        edit: impl Fn(&SortedBatch, &NewIds) -> Result<SortedBatch> + Sync,
    ) -> Result<()> {
        let changes = self.snapshot();
        let new_ids = NewIds(changes.state().last_change_id.into());
        let truncates_left = Mutex::new(Vec::new());
        let has_bootstrap = AtomicBool::new(false);
        let mut commit = self.rewrite(Operation::Delete("retract"), &changes, budget, |rows| {
            let rows = edit(&rows, &new_ids)?;
            let left = ChangeColumns::of(&rows.batch)?;
            lock(&truncates_left).extend(left.truncates());
            if (0..left.len()).any(|row| left.op(row) == Op::Bootstrap) {
                has_bootstrap.store(true, Ordering::Relaxed);
            }
            Ok(rows)
        })?;
        let state = &mut commit.state;
        for (time, scopes) in extracts_left {
            if scopes.is_empty() {
                state.extracts.remove(time);
                state.extract_scopes.remove(time);
            } else if let Some(name) = state.extract_scopes.get_mut(time) {
                *name = sidecar::write_numbers(&commit.uploads, scopes.iter().copied())?;
            }
        }
        state.extract_files.retain(|file| !delivery.has_change(&file.origin, file.loaded_at));
        state.repeated_extracts.retain(|file| !delivery.has_change(&file.origin, file.loaded_at));
        state.last_change_id = new_ids.0.into_inner();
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
        if file.is_some() {
            commit.state.revision += 1;
        }
        commit.state.truncates.retain(|truncate| truncate.id != id);
        commit.state.set_ledger(ledger, &commit.uploads)?;
        self.table.commit(commit)
    }
}
