//! Tells a reader of states, as a join is, which keys' new changes cannot be understood by themselves.

use arrow::array::BinaryArray;

use super::Replay;
use super::in_order::MergedChanges;
use crate::error::Result;
use crate::model::change::{ChangeColumns, END, OWN_TIME, Op};
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, key_groups, key_set};
use crate::rules::may_lack_values;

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
        let inheriting = match new_changes.stats().map(|stats| &stats.sequences.min).min() {
            Some(first_sequence) => earlier.keys_inheriting_since(first_sequence)?,
            None => Vec::new(),
        };
        let merged = MergedChanges {
            truncates: earlier.truncates().cloned().collect(),
            changes: earlier,
            inheriting_keys: key_set(inheriting.iter().map(|key| &**key)),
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
