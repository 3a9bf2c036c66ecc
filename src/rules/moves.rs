//! Finds what a merge does to surrogate keys: which come and go, and which stretches of time move.
//!
//! A fact table holds the `scd_id` that was valid at each fact's time. When a late change gives that
//! time to another id, the fact is wrong, and a row in `moves.<dimension>` says how to repair it:
//!
//! ```text
//! before   [id 1------------------------>
//! after    [id 1----)[id 3----)[id 2---->
//! moves              [1 to 3--)[1 to 2-->
//! ```

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::counts::Counts;
use super::groups::{KeyGroup, KeyGroups};
use super::input::MergeInput;
use super::layout::Layout;
use super::rows::fetch_values;
use super::version::{RowRef, Version};
use crate::error::Result;
use crate::model::arrays::{batch_of, column, from_integers};

pub const OLD_ID: &str = "old_scd_id";
pub const NEW_ID: &str = "new_scd_id";

const OPEN_START: i64 = i64::MIN;
const OPEN_END: i64 = i64::MAX;

/// The stretch of time for which an id stands.
struct Interval {
    id: i64,
    from: i64,
    to: i64,
}

impl Interval {
    /// Without history, a row's id stands for its key at any time.
    fn new(id: i64, from: i64, to: Option<i64>, keeps_history: bool) -> Self {
        Self { id, from: if keeps_history { from } else { OPEN_START }, to: to.unwrap_or(OPEN_END) }
    }
}

/// A key that has another id, or gains or loses one, at some time.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct IdChange {
    /// Of its encoding.
    pub key_hash: u64,
    /// The earliest such time.
    pub since: i64,
}

struct Move {
    /// A row that has the key.
    key: RowRef,
    from: i64,
    to: i64,
    old_id: Option<i64>,
    new_id: Option<i64>,
}

/// Compares the ids of one key after another, reusing its buffers.
pub struct IdChanges<'a> {
    layout: &'a Layout,
    groups: &'a KeyGroups,
    moves: Vec<Move>,
    old: Vec<Interval>,
    new: Vec<Interval>,
}

impl<'a> IdChanges<'a> {
    pub fn new(layout: &'a Layout, groups: &'a KeyGroups) -> Self {
        Self { layout, groups, moves: Vec::new(), old: Vec::new(), new: Vec::new() }
    }

    /// Counts the ids that the key gains and loses. With `merged_until`, it also looks for moves up to then.
    pub fn compare(
        &mut self,
        key: &KeyGroup,
        versions: &[Version],
        merged_until: Option<i64>,
        counts: &mut Counts,
    ) {
        let stored = &self.groups.stored;
        let rows = self.groups.stored_rows(key);
        if rows.is_empty() && merged_until.is_none() {
            counts.rows_gained += versions.len() as u64;
            return;
        }
        let had_history = stored.keeps_history();
        let has_history = self.layout.keeps_history;
        self.lay_out(key, versions);

        // Where neither side has history, a key that comes or goes moves no stretch of time.
        if let Some(merged_until) = merged_until
            && (had_history || has_history || self.old.len() == self.new.len())
        {
            let key_row = match key.first_change() {
                Some(row) => RowRef::State(row),
                None => rows.first().map_or(RowRef::Null, |&row| RowRef::Stored(row)),
            };
            self.find_moves(key_row, merged_until);
        }
        self.count_ids(counts);
    }

    /// Unlike a move, this may lie at any time. `None` if the key's ids stay as they are.
    pub fn first_change(
        &mut self,
        key: &KeyGroup,
        versions: &[Version],
        input: &MergeInput,
    ) -> Option<IdChange> {
        let encoded_key = match key.first_change() {
            Some(row) => input.changes.keys.value(row as usize),
            None => input.stored.keys.value(*self.groups.stored_rows(key).first()? as usize),
        };
        self.lay_out(key, versions);
        let mut old = &self.old[..];
        let mut new = &self.new[..];
        let mut since = OPEN_START;
        while since < OPEN_END {
            let (old_id, old_end) = advance_to(&mut old, since);
            let (new_id, new_end) = advance_to(&mut new, since);
            if old_id != new_id {
                return Some(IdChange { key_hash: xxh3_64(encoded_key), since });
            }
            since = old_end.min(new_end);
        }
        None
    }

    /// Fills the old and the new intervals.
    fn lay_out(&mut self, key: &KeyGroup, versions: &[Version]) {
        let stored = &self.groups.stored;
        let rows = self.groups.stored_rows(key);
        let had_history = stored.keeps_history();
        let has_history = self.layout.keeps_history;
        self.old.clear();
        for &row in rows {
            self.old.push(Interval::new(
                stored.id(row),
                stored.valid_from(row),
                stored.valid_to(row),
                had_history,
            ));
        }
        self.new.clear();
        for version in versions {
            self.new.push(Interval::new(version.id, version.valid_from, version.valid_to, has_history));
        }
    }

    /// Notes where the old and new intervals give different ids. No fact has an id yet for what begins
    /// after `merged_until`.
    fn find_moves(&mut self, key: RowRef, merged_until: i64) {
        let mut old = &self.old[..];
        let mut new = &self.new[..];
        let mut from = OPEN_START;
        while from <= merged_until && from < OPEN_END {
            let (old_id, old_end) = advance_to(&mut old, from);
            let (new_id, new_end) = advance_to(&mut new, from);
            let to = old_end.min(new_end);
            if old_id != new_id {
                self.moves.push(Move { key, from, to, old_id, new_id });
            }
            from = to;
        }
    }

    fn count_ids(&mut self, counts: &mut Counts) {
        self.old.sort_unstable_by_key(|old| old.id);
        let was_stored = |new: &&Interval| self.old.binary_search_by_key(&new.id, |old| old.id).is_ok();
        let kept = self.new.iter().filter(was_stored).count();
        counts.rows_gained += (self.new.len() - kept) as u64;
        counts.rows_lost += (self.old.len() - kept) as u64;
    }

    /// The moves as rows, if there are any.
    pub fn into_moves(self, states: &RecordBatch, stored: &RecordBatch) -> Result<Option<RecordBatch>> {
        if self.moves.is_empty() {
            return Ok(None);
        }
        let key_rows: Vec<_> = self.moves.iter().map(|moved| moved.key).collect();
        let mut columns = Vec::new();
        for name in &self.layout.key {
            let values = fetch_values(column(states, name)?, stored.column_by_name(name), None, &key_rows)?;
            columns.push((name.as_str(), values));
        }
        let numbers =
            |number_of: fn(&Move) -> Option<i64>| self.moves.iter().map(number_of).collect::<Int64Array>();
        let starts = numbers(|moved| if moved.from == OPEN_START { None } else { Some(moved.from) });
        let ends = numbers(|moved| if moved.to == OPEN_END { None } else { Some(moved.to) });
        columns.push((&self.layout.added.valid_from, from_integers(starts, self.layout.axis())?));
        columns.push((&self.layout.added.valid_to, from_integers(ends, self.layout.axis())?));
        columns.push((OLD_ID, Arc::new(numbers(|moved| moved.old_id))));
        columns.push((NEW_ID, Arc::new(numbers(|moved| moved.new_id))));
        batch_of(columns).map(Some)
    }
}

/// Drops the intervals that are over at `time`. Returns the id that holds then, if any, and until when.
fn advance_to(intervals: &mut &[Interval], time: i64) -> (Option<i64>, i64) {
    let ended = intervals.iter().take_while(|interval| interval.to <= time).count();
    *intervals = &intervals[ended..];
    match intervals.first() {
        Some(interval) if interval.from <= time => (Some(interval.id), interval.to),
        Some(later) => (None, later.from),
        None => (None, OPEN_END),
    }
}
