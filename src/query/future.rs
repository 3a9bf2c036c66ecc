//! A dimension's rows once all that is pending has taken effect. The table lacks those, so they are
//! replayed from the journal.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};

use super::loaded_dimension::LoadedDimension;
use super::past::{HistoryColumns, visible_columns};
use crate::dimension::{Replay, keys_due};
use crate::error::Result;
use crate::model::arrays::{batch_of, value_at, with_column};
use crate::model::budget::MemoryBudget;
use crate::model::order::encode_keys;
use crate::model::sorted::{KeyRange, KeySelection};
use crate::rules::AddedColumns;

pub struct Future {
    replay: Replay,
    /// The latest time that the table reflects.
    horizon: i64,
    /// The name of the column that marks the versions whose time has not come.
    pending_column: String,
}

impl Future {
    pub fn of(dimension: &LoadedDimension) -> Result<Self> {
        let replay = dimension.replay(None)?.until(dimension.state.last_change_id);
        let pending_column = HistoryColumns::of(dimension).pending;
        Ok(Self { replay, horizon: dimension.state.horizon(), pending_column })
    }

    /// The keys that have a change or an end ahead, sorted.
    pub fn pending_keys(&self) -> Result<BinaryArray> {
        keys_due(self.replay.journal(), &(self.horizon.saturating_add(1)..=i64::MAX))
    }

    /// Ranges that each take a small part of the memory to replay.
    pub fn ranges(&self, budget: MemoryBudget) -> Result<Vec<KeyRange>> {
        self.replay.ranges(budget)
    }

    /// The rows of the `wanted` keys, which lie in `range`, with the pending flag at the end. Of a
    /// dimension without history, they are today's row and the last pending one.
    pub fn rows(&self, wanted: KeySelection, range: &KeyRange) -> Result<RecordBatch> {
        let added = &self.replay.layout().added;
        let today = self.replay.rows_by(self.horizon, wanted, range)?;
        let future = self.replay.rows_by(i64::MAX, wanted, range)?;
        let is_pending = self.pending_rows(&future, &today)?;
        if added.keeps_history {
            let is_current = holds_at(&future, added, self.horizon)?;
            let is_current = BooleanArray::new(is_current.values() & &!is_pending.values(), None);
            return self
                .with_pending(&with_column(&future, &added.is_current, Arc::new(is_current))?, is_pending);
        }
        let today = self.with_pending(&today, vec![false; today.num_rows()].into())?;
        let pending = filter_record_batch(&self.with_pending(&future, is_pending.clone())?, &is_pending)?;
        Ok(concat_batches(&today.schema(), [&today, &pending])?)
    }

    /// With `first_valid_from`, even a pending version starts in the past if it is the first of its key.
    fn pending_rows(&self, future: &RecordBatch, today: &RecordBatch) -> Result<BooleanArray> {
        let layout = self.replay.layout();
        let todays_keys = encode_keys(today, &layout.key)?;
        let has_begun: HashSet<_> = todays_keys.iter().collect();
        let keys = encode_keys(future, &layout.key)?;
        let starts = layout.added.starts(future)?;
        let is_pending = |(key, start): (_, &i64)| Some(*start > self.horizon || !has_begun.contains(&key));
        Ok(keys.iter().zip(starts.values()).map(is_pending).collect())
    }

    fn with_pending(&self, rows: &RecordBatch, is_pending: BooleanArray) -> Result<RecordBatch> {
        let mut columns = visible_columns(rows);
        columns.push((self.pending_column.clone(), Arc::new(is_pending) as ArrayRef));
        batch_of(columns)
    }
}

/// Replayed `versions`, with `is_current` set for those that hold at `horizon` instead of the last ones.
pub fn with_todays_flags(versions: &RecordBatch, added: &AddedColumns, horizon: i64) -> Result<RecordBatch> {
    with_column(versions, &added.is_current, Arc::new(holds_at(versions, added, horizon)?))
}

/// Whether each of the `versions` of a dimension with history holds at `time`.
fn holds_at(versions: &RecordBatch, added: &AddedColumns, time: i64) -> Result<BooleanArray> {
    let starts = added.starts(versions)?;
    let ends = added.ends(versions)?;
    let holds = |(row, start): (usize, &i64)| {
        let end = ends.as_ref().and_then(|ends| value_at(ends, row));
        Some(*start <= time && end.is_none_or(|end| time < end))
    };
    Ok(starts.values().iter().enumerate().map(holds).collect())
}
