//! The stretches of time that passed from one `scd_id` to another, for repairing facts.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};

use super::fold::Pick;
use super::layout::{Layout, VALID_FROM, VALID_TO};
use super::rows::pick;
use crate::error::Result;
use crate::model::arrays::{batch_of, column, from_integers};

pub const OLD_ID: &str = "old_scd_id";
pub const NEW_ID: &str = "new_scd_id";

/// An id's stretch of time. The ends of `i64` stand for "always".
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub id: i64,
    pub from: i64,
    pub to: i64,
}

impl Span {
    /// Without history, a row's id stands for its key at any time.
    pub fn new(id: i64, from: i64, to: Option<i64>, keeps_history: bool) -> Self {
        Self { id, from: if keeps_history { from } else { i64::MIN }, to: to.unwrap_or(i64::MAX) }
    }
}

struct Move {
    key: Pick,
    from: i64,
    to: i64,
    old: Option<i64>,
    new: Option<i64>,
}

#[derive(Default)]
pub struct Moves(Vec<Move>);

impl Moves {
    /// Notes where one key's `old` and `new` spans, each in order, give different ids.
    /// What begins after the `horizon` is ordinary news, and no move.
    pub fn compare(&mut self, key: Pick, mut old: &[Span], mut new: &[Span], horizon: i64) {
        /// The id at `time`, and when that ends.
        fn at(spans: &mut &[Span], time: i64) -> (Option<i64>, i64) {
            *spans = &spans[spans.iter().take_while(|span| span.to <= time).count()..];
            match spans.first() {
                Some(span) if span.from <= time => (Some(span.id), span.to),
                next => (None, next.map_or(i64::MAX, |span| span.from)),
            }
        }
        let mut from = i64::MIN;
        while from <= horizon.min(i64::MAX - 1) {
            let ((old, old_end), (new, new_end)) = (at(&mut old, from), at(&mut new, from));
            let to = old_end.min(new_end);
            if old != new {
                self.0.push(Move { key, from, to, old, new });
            }
            from = to;
        }
    }

    pub fn into_batch(
        self,
        layout: &Layout,
        states: &RecordBatch,
        stored: &RecordBatch,
    ) -> Result<Option<RecordBatch>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let keys: Vec<_> = self.0.iter().map(|moved| moved.key).collect();
        let mut columns = Vec::new();
        for name in &layout.key {
            columns.push((
                name.as_str(),
                pick(column(states, name)?, stored.column_by_name(name), None, &keys)?,
            ));
        }
        let each = |value: fn(&Move) -> Option<i64>| self.0.iter().map(value).collect::<Int64Array>();
        columns.extend([
            (
                VALID_FROM,
                from_integers(each(|moved| (moved.from > i64::MIN).then_some(moved.from)), layout.axis())?,
            ),
            (
                VALID_TO,
                from_integers(each(|moved| (moved.to < i64::MAX).then_some(moved.to)), layout.axis())?,
            ),
            (OLD_ID, Arc::new(each(|moved| moved.old)) as ArrayRef),
            (NEW_ID, Arc::new(each(|moved| moved.new))),
        ]);
        batch_of(columns).map(Some)
    }
}
