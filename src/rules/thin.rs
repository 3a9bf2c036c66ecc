//! Finds the old changes that `retain` may drop: those that say the same as the change before them.
//!
//! Without them every dimension stays as it is, ids included. What is lost is the means to place a
//! late change among them, so the change before each gap is marked.

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int32Type;

use super::compare::fingerprint_columns;
use super::order::{ChangeOrder, OrderedChange};
use crate::error::Result;
use crate::model::arrays::{column, optional_integers, same_name, value_at};
use crate::model::change::{ChangeColumns, END, END_NOT_SENT, KNOWN, Op, Truncate, UNSENT, source_fields};
use crate::model::order::{counts_anew, latest_time};
use crate::model::sorted::{SortedBatch, key_groups};

/// A fingerprint of each change's values, but for the `ignored` columns.
pub fn value_fingerprints(changes: &RecordBatch, ignored: &[String]) -> Result<Vec<u64>> {
    let mut names: Vec<_> = source_fields(changes.schema_ref()).map(|field| field.name().as_str()).collect();
    names.retain(|name| !ignored.iter().any(|ignored| same_name(ignored, name)));
    names.push(END);
    fingerprint_columns(changes, &names)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ThinDecision {
    Stays,
    /// It stays, and those right after it go.
    OpensGap,
    Goes,
}

/// Decides for each of `rows`, which has every change of its keys. A change can go only if it and the
/// next one were loaded `before` then, so a key's last change always stays.
pub fn thin(
    rows: &SortedBatch,
    ignored: &[String],
    truncates: &[Truncate],
    before: i64,
) -> Result<Vec<ThinDecision>> {
    let order = ChangeOrder::of(&rows.batch)?;
    let thinning = Thinning {
        columns: ChangeColumns::of(&rows.batch)?,
        contents: contents(&rows.batch, ignored)?,
        ends: optional_integers(&rows.batch, END)?,
        truncates,
        before,
    };
    let mut decisions = vec![ThinDecision::Stays; rows.len()];
    for key_rows in key_groups(&rows.keys).filter(|key_rows| key_rows.len() > 2) {
        let all_have_sequences =
            key_rows.clone().all(|row| !thinning.columns.sequences.value(row).is_empty());
        if all_have_sequences {
            let changes = order.sorted(key_rows);
            if changes.array_windows().all(|[a, b]| are_in_plain_order(a, b)) {
                thinning.decide(&changes, &mut decisions);
            }
        }
    }
    Ok(decisions)
}

/// Otherwise one change's place or time can depend on its neighbours, and then none of them may go.
fn are_in_plain_order(a: &OrderedChange, b: &OrderedChange) -> bool {
    let goes_by_arrival = a.id < b.id && !matches!(b.op, Op::Read | Op::Snapshot);
    // A key's times may stand still or start over, and then each change can move those after it.
    let has_own_time =
        !counts_anew(b.sequence, b.time) && (a.time < b.time || latest_time(b.sequence, b.time) == b.time);
    has_own_time
        && a.borrowed_at.is_none()
        && b.borrowed_at.is_none()
        && a.time <= b.time
        && (a.sequence < b.sequence || (a.sequence == b.sequence && goes_by_arrival))
}

/// What a change says, apart from the ignored columns.
#[derive(PartialEq)]
struct Content<'a> {
    fingerprint: u64,
    unsent: Option<&'a str>,
    known_columns: Option<i32>,
}

fn contents<'a>(changes: &'a RecordBatch, ignored: &[String]) -> Result<Vec<Content<'a>>> {
    let fingerprints = value_fingerprints(changes, ignored)?;
    let unsent = column(changes, UNSENT)?.as_string::<i32>();
    let known = column(changes, KNOWN)?.as_primitive::<Int32Type>();
    let rows = itertools::izip!(fingerprints, unsent, known);
    Ok(rows
        .map(|(fingerprint, unsent, known_columns)| Content { fingerprint, unsent, known_columns })
        .collect())
}

struct Thinning<'a> {
    columns: ChangeColumns,
    contents: Vec<Content<'a>>,
    ends: Option<Int64Array>,
    truncates: &'a [Truncate],
    before: i64,
}

impl Thinning<'_> {
    /// Decides for one key's `changes`, which are in order.
    fn decide(&self, changes: &[OrderedChange], decisions: &mut [ThinDecision]) {
        let Some(mut kept) = changes.first() else { return };
        for [change, next] in changes[1..].array_windows() {
            // In a key swap, the insert is what keeps the delete from ending the key.
            let may_be_swapped = change.op == Op::Insert && next.op == Op::Delete;
            if self.is_redundant(change, kept) && !may_be_swapped && self.is_old(change) && self.is_old(next)
            {
                decisions[kept.row] = ThinDecision::OpensGap;
                decisions[change.row] = ThinDecision::Goes;
            } else {
                kept = change;
            }
        }
    }

    /// Whether `change` would alter no value and no id if it came right after `kept`.
    fn is_redundant(&self, change: &OrderedChange, kept: &OrderedChange) -> bool {
        let lies_between =
            |truncate: &Truncate| (kept.sequence..=change.sequence).contains(&&*truncate.sequence);
        // The end that it would keep may have passed, and then it begins a life.
        let lacks_its_end =
            self.ends.as_ref().is_some_and(|ends| value_at(ends, change.row) == Some(END_NOT_SENT));
        matches!(change.op, Op::Insert | Op::Update)
            && !lacks_its_end
            && !matches!(kept.op, Op::Delete | Op::Snapshot)
            && self.contents[kept.row] == self.contents[change.row]
            && change.id > kept.id
            && !self.truncates.iter().any(lies_between)
    }

    fn is_old(&self, change: &OrderedChange) -> bool {
        self.columns.loaded_at.value(change.row) < self.before
    }
}
