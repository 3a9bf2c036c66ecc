//! Finds the keys that cannot continue from their stored rows, and so must be replayed.
//!
//! A change that is later than all that was merged before, in sequence and in time, is in order. The
//! stats of the journal's files usually prove that. Only for the rest are the key's own changes read.

use arrow::array::{AsArray, BinaryArray};
use arrow::compute::min;
use rayon::prelude::*;

use super::{Replay, pending};
use crate::error::Result;
use crate::journal::{JournalSnapshot, Segment};
use crate::model::arrays::{column, integers, value_at};
use crate::model::change::{
    CHANGE_ID, ChangeColumns, END, END_NOT_SENT, OWN_TIME, Op, SEQUENCE, TIME, Truncate,
};
use crate::model::order::{Note, counts_anew, is_keyless, is_time, latest_time, split_note};
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, key_groups, key_set};
use crate::rules::{Layout, may_lack_values};

/// The latest sequence and the latest time of some changes.
#[derive(Debug, Clone, Copy)]
pub struct MergedUpTo<'a> {
    sequence: &'a [u8],
    pub time: i64,
}

impl<'a> MergedUpTo<'a> {
    fn latest(marks: impl Iterator<Item = Self>) -> Option<Self> {
        marks.reduce(Self::and)
    }

    pub fn and(self, other: Self) -> Self {
        Self { sequence: self.sequence.max(other.sequence), time: self.time.max(other.time) }
    }

    /// No change among them takes effect later.
    pub fn latest_time(self) -> i64 {
        latest_time(self.sequence, self.time)
    }

    pub fn of_segment(segment: &'a Segment) -> Self {
        let stats = segment.stats();
        let sequence = &stats.sequences.max;
        // A polled row may take effect at its load, whatever its place in the order.
        let is_polled = is_time(sequence) && matches!(split_note(sequence).1, Some(Note::Committed(_)));
        let time = if is_polled { stats.times.max.max(stats.loaded_at.max) } else { stats.times.max };
        Self { sequence, time }
    }

    pub fn of_changes(changes: &'a JournalSnapshot) -> Option<Self> {
        Self::latest(changes.segments().map(Self::of_segment))
    }

    /// Whether a change fails to be strictly later, in sequence and in time.
    pub fn is_not_passed_by(self, sequence: &[u8], time: i64) -> bool {
        time <= self.latest_time() || sequence <= self.sequence || counts_anew(sequence, time)
    }
}

/// What a dimension already reflects.
pub struct MergedChanges {
    pub changes: JournalSnapshot,
    pub truncates: Vec<Truncate>,
    /// The keys whose inherited values the new changes may alter, sorted.
    pub inheriting_keys: BinaryArray,
    /// The keys with a change or an end that falls due, sorted.
    pub due_keys: BinaryArray,
    pub horizon: i64,
}

/// Both are sorted.
pub struct KeysToReplay {
    pub all: BinaryArray,
    /// Those that have a late change, and no other reason.
    pub only_late: BinaryArray,
}

/// A key, and the least sequence and time among those of its new changes that may be out of order.
struct Suspect<'a> {
    key: &'a [u8],
    sequence: &'a [u8],
    time: i64,
}

impl MergedChanges {
    /// The keys in `range` that must be replayed, given the `new` changes there.
    pub fn keys_to_replay(
        &self,
        layout: &Layout,
        new: &[SortedBatch],
        range: &KeyRange,
    ) -> Result<KeysToReplay> {
        let Some(merged_up_to) = MergedUpTo::of_changes(&self.changes) else {
            return Ok(KeysToReplay { all: BinaryArray::new_null(0), only_late: BinaryArray::new_null(0) });
        };
        let truncates = self
            .truncates
            .iter()
            .map(|truncate| MergedUpTo { sequence: &truncate.sequence, time: truncate.time });
        let last_truncate = MergedUpTo::latest(truncates);
        let columns = new.iter().map(|part| ChangeColumns::of(&part.batch)).collect::<Result<Vec<_>>>()?;
        let inheriting_keys = range.slice(&self.inheriting_keys);
        let mut to_replay: Vec<&[u8]> = inheriting_keys.iter().flatten().collect();
        let due_keys = range.slice(&self.due_keys);
        let lapsed_keys = self.keys_that_lapsed_since(new, &columns)?;
        to_replay.extend(due_keys.iter().chain(&lapsed_keys).flatten());
        let mut suspects = Vec::new();
        for (part, changes) in new.iter().zip(&columns) {
            if part.batch.column_by_name(OWN_TIME).is_some() {
                // When such a change takes effect depends on the key's last one, which only the journal has.
                to_replay.extend(part.keys.iter().flatten());
                continue;
            }
            if let Some(ends) = part.batch.column_by_name(END) {
                // Only the journal has the end that such a change keeps.
                let ends = integers(ends)?;
                let lacking = (0..part.len()).filter(|&row| value_at(&ends, row) == Some(END_NOT_SENT));
                to_replay.extend(lacking.map(|row| part.keys.value(row)));
            }
            if layout.hides_states() {
                to_replay.extend(
                    may_lack_values(layout, &part.batch)?.set_indices().map(|row| part.keys.value(row)),
                );
            }
            if layout.apply_when.is_some() {
                // Only the journal says whether the key was alive, on which it depends whose row a delete ends.
                let deletes = (0..changes.len()).filter(|&row| changes.op(row) == Op::Delete);
                to_replay.extend(deletes.map(|row| part.keys.value(row)));
            }
            for row in 0..changes.len() {
                let key = part.keys.value(row);
                let sequence = changes.lowest_sequence_affected(row);
                let time = changes.times.value(row);
                if is_keyless(key) || !merged_up_to.is_not_passed_by(sequence, time) {
                    continue;
                }
                if last_truncate.is_some_and(|truncate| truncate.is_not_passed_by(sequence, time)) {
                    to_replay.push(key);
                } else {
                    suspects.push(Suspect { key, sequence, time });
                }
            }
        }
        let suspects = one_for_each_key(suspects);
        let segments: Vec<_> = self.changes.segments().collect();
        let confirmed = segments.par_iter().map(|segment| self.confirmed_by(segment, &suspects));
        let mut late = confirmed.collect::<Result<Vec<_>>>()?.concat();
        let for_other_reasons = key_set(to_replay);
        late.retain(|key| !KeySelection::Keys(&for_other_reasons).contains(key));
        let only_late = key_set(late);
        Ok(KeysToReplay { all: key_set(for_other_reasons.iter().chain(&only_late).flatten()), only_late })
    }

    /// The keys with a `new` change that may have come in time to stop a lapse.
    fn keys_that_lapsed_since(&self, new: &[SortedBatch], columns: &[ChangeColumns]) -> Result<BinaryArray> {
        let has_ends = self.changes.stats().any(|stats| stats.ends.is_some());
        let earliest =
            if has_ends { columns.iter().filter_map(|changes| min(&changes.times)).min() } else { None };
        let Some(earliest) = earliest else { return Ok(BinaryArray::new_null(0)) };
        let times = earliest..=self.horizon;
        let candidates = pending::with_ends(&self.changes, &times);
        if candidates.is_empty() {
            return Ok(BinaryArray::new_null(0));
        }
        pending::keys_with_ends(
            &candidates,
            &key_set(new.iter().flat_map(|part| part.keys.iter().flatten())),
            &times,
        )
    }

    /// The `suspects` that have a change in `segment` which is not earlier than theirs.
    fn confirmed_by<'s>(&self, segment: &Segment, suspects: &[Suspect<'s>]) -> Result<Vec<&'s [u8]>> {
        let bounds = &segment.stats().keys;
        let start = suspects.partition_point(|suspect| *suspect.key < *bounds.min);
        let end = suspects.partition_point(|suspect| *suspect.key <= *bounds.max);
        let merged_up_to = MergedUpTo::of_segment(segment);
        let candidates: Vec<_> = suspects[start..end]
            .iter()
            .filter(|suspect| merged_up_to.is_not_passed_by(suspect.sequence, suspect.time))
            .collect();
        let keys = BinaryArray::from_iter_values(candidates.iter().map(|suspect| suspect.key));
        let schema = self.changes.columns(&[CHANGE_ID, SEQUENCE, TIME])?;
        let Some(rows) = self.changes.read_segment(segment, &schema, KeySelection::Keys(&keys))? else {
            return Ok(Vec::new());
        };

        let sequences = column(&rows.batch, SEQUENCE)?.as_binary::<i32>();
        let times = integers(column(&rows.batch, TIME)?)?;
        let mut confirmed = Vec::new();
        let mut next = 0;
        for row in 0..rows.len() {
            while candidates[next].key < rows.keys.value(row) {
                next += 1;
            }
            let suspect = candidates[next];
            let earlier = MergedUpTo { sequence: sequences.value(row), time: times.value(row) };
            if earlier.is_not_passed_by(suspect.sequence, suspect.time) {
                confirmed.push(suspect.key);
            }
        }
        Ok(confirmed)
    }
}

/// In key order.
fn one_for_each_key(mut suspects: Vec<Suspect>) -> Vec<Suspect> {
    suspects.par_sort_by_key(|suspect| suspect.key);
    suspects.dedup_by(|next, kept| {
        let has_same_key = next.key == kept.key;
        if has_same_key {
            kept.sequence = kept.sequence.min(next.sequence);
            kept.time = kept.time.min(next.time);
        }
        has_same_key
    });
    suspects
}

impl Replay {
    /// The keys in `range` whose changes after `last_change_id` only add to their past: a replay of those
    /// changes alone gives the states that follow the earlier ones, if the key was alive. They are sorted.
    pub fn keys_that_only_continue(&self, last_change_id: i64, range: &KeyRange) -> Result<BinaryArray> {
        let layout = self.layout();
        let journal = self.journal();
        let new_changes = journal.after(last_change_id);
        // With either column, when a state begins or ends depends on the change before it.
        let has_dating_column = [OWN_TIME, END].iter().any(|name| layout.input.index_of(name).is_ok());
        if has_dating_column || new_changes.truncates().next().is_some() {
            return Ok(BinaryArray::new_null(0));
        }
        let new = new_changes.read(&layout.input, KeySelection::Range(range))?;
        let earlier = journal.until(last_change_id);
        let inheriting_keys = earlier.keys_inheriting_since(&new_changes)?;
        let merged = MergedChanges {
            truncates: earlier.truncates().cloned().collect(),
            changes: earlier,
            inheriting_keys,
            due_keys: BinaryArray::new_null(0),
            horizon: i64::MAX,
        };
        let late_keys = merged.keys_to_replay(layout, std::slice::from_ref(&new), range)?.all;
        let mut needs_past = self.changes_that_need_their_past(&new)?;
        for row in KeySelection::Keys(&late_keys).rows_of(&new.keys) {
            needs_past[row as usize] = true;
        }
        let continuing = key_groups(&new.keys).filter(|rows| !needs_past[rows.clone()].contains(&true));
        let keys: Vec<_> = continuing.map(|rows| new.keys.value(rows.start)).collect();
        Ok(BinaryArray::from_iter_values(keys))
    }

    /// Whether each does so even if it is in order.
    fn changes_that_need_their_past(&self, new: &SortedBatch) -> Result<Vec<bool>> {
        let changes = ChangeColumns::of(&new.batch)?;
        let lacks_values = may_lack_values(self.layout(), &new.batch)?;
        let mut needs_past = Vec::with_capacity(new.len());
        for rows in key_groups(&new.keys) {
            for row in rows.clone() {
                needs_past.push(match changes.op(row) {
                    Op::Insert | Op::Update => lacks_values.value(row),
                    // Its order among others at its position depends on whether the key was alive.
                    Op::Delete => rows.len() > 1,
                    _ => true,
                });
            }
        }
        Ok(needs_past)
    }
}
