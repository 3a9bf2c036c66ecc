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
    fn replay_key(&self, key_rows: Range<usize>, left: &mut Vec<ChangeLeft>) {
        let key_row = key_rows.start;
        let series = &self.withdrawal.series;
        let changes = self.order.sorted(key_rows);
        let count_until =
            |time: i64| changes.partition_point(|change| change.is_from_bootstrap() || change.time <= time);
        let mut done = count_until(series.first().map_or(i64::MAX, |first| first.time - 1));
        left.extend(changes[..done].iter().map(|change| self.kept(change)));

        let mut state = changes[..done].last().and_then(state_after);
        let mut dropped = Vec::new();
        for extract in series {
            let so_far = &changes[..count_until(extract.time)];
            let here = &so_far[done..];
            done = so_far.len();
            let is_set_aside =
                here.is_empty() && extract.coverage.may_have_rejected(self.rows.keys.value(key_row));
            let right = if is_set_aside { state } else { self.state_after_extract(state, extract, so_far) };

            let may_stay = |change: &&OrderedChange| extract.loss.is_none() || !self.is_delivered(change);
            let if_they_stay = here.iter().rfind(may_stay).map_or(state, state_after);
            let they_stay = self.are_same(if_they_stay, right) && !extract.is_lost_whole;
            for change in here {
                if they_stay && may_stay(&change) {
                    left.push(self.kept(change));
                } else {
                    dropped.push(*change);
                }
            }
            if !they_stay && !self.are_same(state, right) {
                left.push(self.change_to(right, key_row, extract.time, &mut dropped));
            }
            state = right;
            if extract.time >= self.withdrawal.last_time
                && self.are_same(state, so_far.last().and_then(state_after))
            {
                break;
            }
        }
        left.extend(changes[done..].iter().map(|change| self.kept(change)));
    }

    /// What the remainder of the `extract` makes of a key that was in the state `before`.
    /// The key's `changes` up to there show which row the extract had, if any.
    fn state_after_extract(
        &self,
        before: State,
        extract: &RemainingExtract,
        changes: &[OrderedChange],
    ) -> State {
        let loss = extract.loss.as_ref();
        let is_untouched = |&row: &usize| {
            let scope = self.scopes[row];
            extract.coverage.scope.contains(scope) && !loss.is_some_and(|loss| loss.scope.contains(scope))
        };
        let was_corrected =
            |&row: &usize| loss.is_some_and(|loss| loss.corrected.contains(&self.scopes[row]));
        let precedes_correction = |change: &&OrderedChange| {
            loss.is_some_and(|loss| self.loaded_at.value(change.row) < loss.loaded_at)
        };

        if let Some(row) = changes.last().and_then(state_after).filter(is_untouched) {
            return Some(row);
        }
        if loss.is_some()
            && let Some(row) =
                changes.iter().rfind(precedes_correction).and_then(state_after).filter(was_corrected)
        {
            return Some(row);
        }
        before.filter(|row| !is_untouched(row) && !was_corrected(row))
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
