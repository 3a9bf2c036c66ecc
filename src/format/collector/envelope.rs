//! Gathers what is known of each change apart from its values.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, Int64Builder, StringBuilder};

use crate::format::records::Envelope;
use crate::model::change::{IMAGE, Op, SENT_AT};
use crate::model::order::{commit_of, is_single_integer};

/// What a format says about one change, apart from its values: one row of an [`Envelope`].
#[derive(Debug, Clone, Copy)]
pub struct ChangeMetadata<'a> {
    pub op: Op,
    pub time: Option<i64>,
    /// The encoded log position, if the format has one.
    pub sequence: Option<&'a [u8]>,
}

impl ChangeMetadata<'_> {
    pub const PLAIN_ROW: Self = Self { op: Op::Update, time: None, sequence: None };

    /// Whether the rules may have to tell it from a change with the same position: in a key swap, or around a tombstone.
    #[inline]
    pub(super) fn needs_image(&self, is_from_message: bool) -> bool {
        let may_be_swapped = match self.op {
            Op::Delete | Op::KeyChange => true,
            Op::Insert => self.sequence.is_some_and(|sequence| commit_of(sequence).is_some()),
            _ => false,
        };
        (may_be_swapped || is_from_message)
            && self.time.is_some()
            && !self.sequence.is_some_and(is_single_integer)
    }
}

#[derive(Default)]
pub struct EnvelopeBuilder {
    ops: Vec<Option<Op>>,
    times: Vec<Option<i64>>,
    sequences: BinaryBuilder,
    unsent: StringBuilder,
    images: RareColumn,
    sent_at: RareColumn,
}

impl EnvelopeBuilder {
    #[inline]
    pub fn push(
        &mut self,
        metadata: &ChangeMetadata,
        message_time: Option<i64>,
        image: Option<i64>,
        unsent: Option<String>,
    ) {
        let row = self.ops.len();
        self.ops.push(Some(metadata.op));
        self.times.push(metadata.time.or(message_time));
        self.sequences.append_option(metadata.sequence);
        self.unsent.append_option(unsent);
        self.images.set(row, image);
        // A change without a time of its own has that of its message already.
        if metadata.time.is_some() {
            self.sent_at.set(row, message_time);
        }
    }

    pub fn finish(&mut self) -> Envelope {
        let rows = self.ops.len();
        let mut order_columns = Vec::new();
        order_columns.extend(self.images.finish(rows).map(|images| (IMAGE, images)));
        order_columns.extend(self.sent_at.finish(rows).map(|times| (SENT_AT, times)));
        Envelope {
            ops: take(&mut self.ops),
            times: take(&mut self.times),
            sequences: self.sequences.finish(),
            unsent: self.unsent.finish(),
            actors: None,
            order_columns,
        }
    }
}

/// Numbers that most feeds have none of. It costs nothing until it gets one.
#[derive(Default)]
struct RareColumn(Option<Int64Builder>);

impl RareColumn {
    /// The rows since the last one that was set are NULL.
    #[inline]
    fn set(&mut self, row: usize, value: Option<i64>) {
        if let Some(value) = value {
            let values = self.0.get_or_insert_default();
            values.append_nulls(row - values.values_slice().len());
            values.append_value(value);
        }
    }

    fn finish(&mut self, rows: usize) -> Option<ArrayRef> {
        let mut values = self.0.take()?;
        values.append_nulls(rows - values.values_slice().len());
        Some(Arc::new(values.finish()))
    }
}
