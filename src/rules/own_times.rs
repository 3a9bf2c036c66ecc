//! Dates the changes of extracts that have `time` or `scope`.
//!
//! A changed row takes effect at its own time if that lies after the key's last change and not after its
//! extract. Which change was the last can alter when an extract comes late, so the journal has both times,
//! and the choice is made here. With `scope`, a late extract can even show that a later delete was none.

use arrow::array::{Int64Array, RecordBatch};

use super::order::OrderedChange;
use crate::error::Result;
use crate::model::arrays::{column, integers, value_at};
use crate::model::change::{OWN_TIME, ROW_HASH};

pub struct OwnTimes {
    times: Int64Array,
    fingerprints: Int64Array,
}

impl OwnTimes {
    /// The journal's columns that this needs. It applies to the journals that have the first.
    pub const COLUMNS: [&str; 2] = [OWN_TIME, ROW_HASH];

    pub fn of(changes: &RecordBatch) -> Result<Option<Self>> {
        let Some(times) = changes.column_by_name(OWN_TIME) else { return Ok(None) };
        Ok(Some(Self { times: integers(times)?, fingerprints: integers(column(changes, ROW_HASH)?)? }))
    }

    /// `changes` are all those of a key, in order, and each has the time of its extract.
    pub fn apply(&self, changes: &mut Vec<OrderedChange>) {
        self.drop_corrected(changes);
        let mut last_change: Option<i64> = None;
        let mut last_row = None;
        for change in changes.iter_mut() {
            let row = self.row_of(change);
            // A row that arrived before an earlier extract did may turn out to be no change.
            if row != last_row || change.is_from_bootstrap() {
                let is_plausible =
                    |time: &i64| last_change.is_none_or(|last| last < *time) && *time <= change.time;
                last_change =
                    Some(value_at(&self.times, change.row).filter(is_plausible).unwrap_or(change.time));
            }
            last_row = row;
            change.time = last_change.unwrap_or(change.time);
        }
        // A delete of a key that was never alive must not delay its first change.
        for index in (1..changes.len()).rev() {
            changes[index - 1].time = changes[index - 1].time.min(changes[index].time);
        }
    }

    /// Of a key's changes at one extract only the last is true, and those that agree with it.
    fn drop_corrected(&self, changes: &mut Vec<OrderedChange>) {
        changes.reverse();
        changes.dedup_by(|earlier, last| {
            earlier.sequence == last.sequence && self.row_of(earlier) != self.row_of(last)
        });
        changes.reverse();
    }

    /// What tells a change's row from others. `None` for a delete.
    fn row_of(&self, change: &OrderedChange) -> Option<Option<i64>> {
        if change.op.has_values() { Some(value_at(&self.fingerprints, change.row)) } else { None }
    }
}
