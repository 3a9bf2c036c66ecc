//! The order of one key's changes. This is its only definition, and every other module asks it.
//!
//! Changes go by their sequence, and those with the same one by their arrival. Some need more:
//!
//! - A snapshot row comes before the other changes with its sequence.
//! - A change without a position follows the changes from before its time.
//! - A [tombstone](super::tombstones) has none either, and follows the change that arrived before it.
//! - Where positions are not in the order of the source's commits, [`commits`] corrects them.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{AsArray, BinaryArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;

use super::commits;
use super::own_times::OwnTimes;
use super::timeline::Truncates;
use super::tombstones;
use crate::error::Result;
use crate::model::arrays::{column, integers, optional_integers, value_at};
use crate::model::change::{CHANGE_ID, IMAGE, OP, Op, SENT_AT, SEQUENCE, TIME, Truncate};
use crate::model::order::{BOOTSTRAP, is_number, is_time};
use crate::model::sorted::compare;

/// How long before its stamp a row may have been read from its table.
pub(super) const LONGEST_READ: i64 = 3_600_000_000;

/// The columns of some changes that decide their order.
pub struct ChangeOrder {
    ops: StringArray,
    ids: Int64Array,
    times: Int64Array,
    sequences: BinaryArray,
    images: Option<Int64Array>,
    sent_at: Option<Int64Array>,
    pub(super) own_times: Option<OwnTimes>,
}

/// One change in its place among those of its key.
#[derive(Debug, Clone, Copy)]
pub struct OrderedChange<'a> {
    pub row: usize,
    pub op: Op,
    pub id: i64,
    pub time: i64,
    /// Its own sequence or, if it has none, that of the change which it follows.
    pub sequence: &'a [u8],
    /// Set if the sequence is another change's. The changes that share one go by this time.
    pub(super) borrowed_at: Option<i64>,
    pub(super) is_tombstone: bool,
}

impl ChangeOrder {
    /// The journal's columns that [`of`](Self::of) needs.
    pub const COLUMNS: [&str; 4] = [CHANGE_ID, OP, TIME, SEQUENCE];
    /// Those that it uses if the journal has them.
    pub(super) const OPTIONAL_COLUMNS: [&str; 2] = [IMAGE, SENT_AT];

    pub fn optional_columns(journal: &Schema) -> impl Iterator<Item = &'static str> {
        Self::OPTIONAL_COLUMNS.into_iter().filter(|name| journal.field_with_name(name).is_ok())
    }

    pub fn of(changes: &RecordBatch) -> Result<Self> {
        Ok(Self {
            ops: column(changes, OP)?.as_string().clone(),
            ids: integers(column(changes, CHANGE_ID)?)?,
            times: integers(column(changes, TIME)?)?,
            sequences: column(changes, SEQUENCE)?.as_binary().clone(),
            images: optional_integers(changes, IMAGE)?,
            sent_at: optional_integers(changes, SENT_AT)?,
            own_times: OwnTimes::of(changes)?,
        })
    }

    /// The changes at `rows`, which must be of one key, first to last. A tombstone that only echoes
    /// a delete is left out.
    pub fn sorted(&self, rows: Range<usize>) -> Vec<OrderedChange<'_>> {
        let mut changes = Vec::with_capacity(rows.len());
        self.sort_into(rows, &mut changes);
        changes
    }

    /// As [`sorted`](Self::sorted), into a buffer that a loop over many keys can reuse.
    pub fn sort_into<'a>(&'a self, rows: Range<usize>, changes: &mut Vec<OrderedChange<'a>>) {
        self.sort_among(rows, Truncates::none(), changes);
    }

    /// The last of a key's changes that does not follow `sequence`. It sorts them in `buffer`.
    #[inline]
    pub fn last_up_to<'a>(
        &'a self,
        rows: Range<usize>,
        sequence: &[u8],
        buffer: &mut Vec<OrderedChange<'a>>,
    ) -> Option<OrderedChange<'a>> {
        let is_reached = |change: &OrderedChange| compare(change.sequence, sequence).is_le();
        // Most keys have only one.
        if rows.len() == 1 {
            let only = self.change_at(rows.start);
            return if is_reached(&only) { Some(only) } else { None };
        }
        self.sort_into(rows, buffer);
        buffer.iter().copied().rfind(is_reached)
    }

    /// As [`sort_into`](Self::sort_into), where a change without a position may follow one of the `truncates`.
    pub(super) fn sort_among<'a>(
        &'a self,
        rows: Range<usize>,
        truncates: &'a Truncates,
        changes: &mut Vec<OrderedChange<'a>>,
    ) {
        changes.clear();
        changes.extend(rows.map(|row| self.change_at(row)));
        if changes.len() < 2 && truncates.is_empty() {
            return;
        }
        drop_times_among_positions(changes, truncates);
        if changes.iter().any(|change| change.sequence.is_empty()) {
            borrow_sequences_by_time(changes, truncates);
        }
        if changes.iter().any(|change| change.is_tombstone) {
            tombstones::place(self, changes, truncates);
        }
        changes.sort_unstable_by(by_sequence_then_arrival);
        if changes.last().is_some_and(|change| is_time(change.sequence)) {
            commits::order_waiting_statements_as_sent(changes);
        }
        commits::move_snapshot_rows_before_later_commits(changes);
    }

    pub(super) fn image(&self, change: &OrderedChange) -> Option<i64> {
        value_at(self.images.as_ref()?, change.row)
    }

    pub(super) fn sent_at(&self, change: &OrderedChange) -> Option<i64> {
        value_at(self.sent_at.as_ref()?, change.row)
    }

    #[inline]
    fn change_at(&self, row: usize) -> OrderedChange<'_> {
        let op = Op::named(self.ops.value(row));
        let sequence = self.sequences.value(row);
        OrderedChange {
            row,
            op,
            id: self.ids.value(row),
            time: self.times.value(row),
            sequence,
            borrowed_at: None,
            is_tombstone: op == Op::Delete && sequence.is_empty(),
        }
    }
}

impl OrderedChange<'_> {
    /// A truncate takes its place by sequence and arrival too.
    pub(super) fn follows(&self, truncate: &Truncate) -> bool {
        let wins_tie = match self.borrowed_at {
            Some(time) => time > truncate.time,
            None => self.id > truncate.id,
        };
        match self.sequence.cmp(&truncate.sequence) {
            Ordering::Less => false,
            Ordering::Equal => wins_tie,
            Ordering::Greater => true,
        }
    }

    pub fn is_from_bootstrap(&self) -> bool {
        self.sequence.first() == Some(&BOOTSTRAP)
    }

    fn tie_breaker(&self) -> (Option<i64>, bool, i64) {
        let is_snapshot_row = matches!(self.op, Op::Read | Op::Snapshot);
        (self.borrowed_at, !is_snapshot_row, self.id)
    }
}

fn by_sequence_then_arrival(a: &OrderedChange, b: &OrderedChange) -> Ordering {
    compare(a.sequence, b.sequence).then_with(|| a.tie_breaker().cmp(&b.tie_breaker()))
}

/// A time that stands in for a position does not compare with real ones, as when a source starts to send them.
fn drop_times_among_positions(changes: &mut [OrderedChange], truncates: &Truncates) {
    if !changes.iter().any(|change| is_time(change.sequence)) {
        return;
    }
    if changes.iter().any(|change| is_number(change.sequence)) || truncates.have_positions() {
        changes.sort_unstable_by(by_sequence_then_arrival);
        commits::order_waiting_statements_as_sent(changes);
        // Their times must now keep them in this order.
        let mut clock = i64::MIN;
        for change in changes.iter_mut().filter(|change| is_time(change.sequence)) {
            clock = clock.max(change.time);
            change.time = clock;
            change.sequence = &[];
        }
    }
}

/// A row that was read outside the log follows the changes and truncates from before its time. But it is
/// stamped when it is sent, so a change that arrived after it may be a little older and yet be missing from it.
fn borrow_sequences_by_time<'a>(changes: &mut [OrderedChange<'a>], truncates: &'a Truncates) {
    changes.sort_unstable_by_key(|change| {
        (change.op != Op::Bootstrap, change.time, !change.sequence.is_empty(), change.id)
    });
    let mut latest: &[u8] = &[];
    // The changes so far that are beyond `latest`, because they arrived after the rows so far.
    let mut waiting: Vec<OrderedChange> = Vec::new();
    let mut last_time = None;
    for change in changes.iter_mut().filter(|change| !change.is_tombstone) {
        if !change.sequence.is_empty() {
            waiting.push(*change);
            continue;
        }
        // A row that is delivered again keeps the place of its first delivery.
        if last_time != Some(change.time) {
            last_time = Some(change.time);
            let surely_read_after = change.time.saturating_sub(LONGEST_READ);
            for other in &waiting {
                if other.id < change.id || other.time <= surely_read_after || other.is_from_bootstrap() {
                    latest = latest.max(other.sequence);
                }
            }
            if let Some(truncate) = truncates.last_before(change.time) {
                latest = latest.max(&truncate.sequence);
            }
            waiting.retain(|other| other.sequence > latest);
        }
        change.sequence = latest;
        change.borrowed_at = Some(change.time);
    }
}
