//! Applies the extracts that remain after a withdrawal to each key again, and finds the changes that it then needs.

use std::ops::Range;

use arrow::array::{AsArray, Int64Array, StringArray};

use super::rows::{ChangeLeft, build_rows};
use super::{RemainingExtract, Withdrawal};
use crate::error::Result;
use crate::journal::{Delivery, NewIds};
use crate::load::extract::reconcile::{State, state_after};
use crate::load::extract::scope::scope_hashes;
use crate::model::arrays::{column, integers, optional_integers, value_at};
use crate::model::change::{LOADED_AT, ORIGIN, Op, ROW_HASH};
use crate::model::sorted::{SortedBatch, key_groups};
use crate::rules::{ChangeOrder, OrderedChange};

impl Withdrawal {
    /// `rows` are all the changes of some keys. Returns those that they have without the `delivery`.
    pub fn apply(&self, rows: &SortedBatch, delivery: Delivery, new_ids: &NewIds) -> Result<SortedBatch> {
        let replay = Replay {
            withdrawal: self,
            delivery,
            new_ids,
            rows,
            order: ChangeOrder::of(&rows.batch)?,
            hashes: optional_integers(&rows.batch, ROW_HASH)?,
            scopes: scope_hashes(&rows.batch, &self.scope_columns)?,
            origins: column(&rows.batch, ORIGIN)?.as_string().clone(),
            loaded_at: integers(column(&rows.batch, LOADED_AT)?)?,
        };
        let mut left = Vec::with_capacity(rows.len());
        for key_rows in key_groups(&rows.keys) {
            let start = left.len();
            replay.replay_key(key_rows, &mut left);
            left[start..].sort_unstable_by_key(|change| change.id);
        }
        build_rows(rows, &left, &self.key, &self.origin)
    }
}

struct Replay<'a> {
    withdrawal: &'a Withdrawal,
    delivery: Delivery<'a>,
    new_ids: &'a NewIds,
    rows: &'a SortedBatch,
    order: ChangeOrder,
    hashes: Option<Int64Array>,
    scopes: Vec<u64>,
    origins: StringArray,
    loaded_at: Int64Array,
}

impl Replay<'_> {
    /// Adds the changes that one key is `left` with.
    fn replay_key(&self, key_rows: Range<usize>, left: &mut Vec<ChangeLeft>) {
        let key_row = key_rows.start;
        let key = self.rows.keys.value(key_row);
        let series = &self.withdrawal.series;
        let changes = self.order.sorted(key_rows);
        let count_until =
            |time: i64| changes.partition_point(|change| change.is_from_bootstrap() || change.time <= time);
        let mut handled = count_until(series.first().map_or(i64::MAX, |first| first.time - 1));
        left.extend(changes[..handled].iter().map(|change| self.kept(change)));

        let mut before = changes[..handled].last().and_then(state_after);
        let mut dropped = Vec::new();
        for extract in series {
            let until_extract = &changes[..count_until(extract.time)];
            let at_extract = &until_extract[handled..];
            handled = until_extract.len();
            let was_rejected = at_extract.is_empty() && extract.coverage.may_have_rejected(key);
            let after =
                if was_rejected { before } else { self.state_after_extract(before, extract, until_extract) };

            // The changes from other files stay, if they still lead to the right state.
            let (withdrawn, others): (Vec<_>, Vec<_>) =
                at_extract.iter().partition(|change| extract.loss.is_some() && self.is_delivered(change));
            dropped.extend(withdrawn);
            let after_others = others.last().map_or(before, state_after);
            if self.are_same(after_others, after) && !extract.is_lost_whole {
                left.extend(others.iter().map(|change| self.kept(change)));
            } else {
                dropped.extend(others);
                if !self.are_same(before, after) {
                    left.push(self.change_to(after, key_row, extract.time, &mut dropped));
                }
            }

            let journaled = until_extract.last().and_then(state_after);
            if extract.time >= self.withdrawal.last_time && self.are_same(after, journaled) {
                break;
            }
            before = after;
        }
        left.extend(changes[handled..].iter().map(|change| self.kept(change)));
    }

    /// What the remainder of the `extract` makes of a key that was in the state `before`.
    /// The key's `changes` up to there show which row the extract had, if any.
    fn state_after_extract(
        &self,
        before: State,
        extract: &RemainingExtract,
        changes: &[OrderedChange],
    ) -> State {
        if let Some(row) = changes.last().and_then(state_after)
            && extract.keeps(self.scopes[row])
        {
            return Some(row);
        }
        if let Some(loss) = &extract.loss
            && let Some(uncorrected) =
                changes.iter().rfind(|change| self.loaded_at.value(change.row) < loss.loaded_at)
            && let Some(row) = state_after(uncorrected)
            && extract.restores(self.scopes[row])
        {
            return Some(row);
        }
        // The extract lacks the key, which is a delete only within its scope.
        before.filter(|&row| !extract.keeps(self.scopes[row]) && !extract.restores(self.scopes[row]))
    }

    /// A change that leads to `state`. It keeps the id of the `dropped` one that did so, if there is one.
    fn change_to(
        &self,
        state: State,
        key_row: usize,
        time: i64,
        dropped: &mut Vec<OrderedChange>,
    ) -> ChangeLeft {
        let op = if state.is_some() { Op::Update } else { Op::Delete };
        let placed = Some((op, time));
        if let Some(index) = dropped.iter().rposition(|change| state_after(change) == state) {
            return ChangeLeft { placed, is_renamed: true, ..self.kept(&dropped.remove(index)) };
        }
        ChangeLeft {
            row: state.unwrap_or(key_row),
            id: self.new_ids.next(),
            loaded_at: self.withdrawal.loaded_at,
            placed,
            is_renamed: true,
        }
    }

    fn kept(&self, change: &OrderedChange) -> ChangeLeft {
        ChangeLeft {
            row: change.row,
            id: change.id,
            loaded_at: self.loaded_at.value(change.row),
            placed: None,
            is_renamed: self.is_delivered(change),
        }
    }

    fn is_delivered(&self, change: &OrderedChange) -> bool {
        self.delivery.has_change(self.origins.value(change.row), self.loaded_at.value(change.row))
    }

    fn are_same(&self, a: State, b: State) -> bool {
        let hash_of = |row| value_at(self.hashes.as_ref()?, row);
        a.map(hash_of) == b.map(hash_of)
    }
}
