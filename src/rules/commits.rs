//! Corrects the order where a source's positions or times are not those of its commits.
//!
//! Each function takes one key's changes, sorted by sequence. None of them moves a change that is later
//! than all others in sequence, time and arrival, so a key can continue from its stored rows.

use super::order::{LONGEST_READ, OrderedChange};
use crate::model::change::Op;
use crate::model::order::{Note, split_note};

/// How long a statement is taken to wait for a lock, where only arrival shows that it did.
const LONGEST_WAIT: i64 = 60_000_000;
/// The same, where the records say when they were sent.
const LONGEST_PROVEN_WAIT: i64 = 3_600_000_000;

/// A transaction that was open during a snapshot has a lower sequence, but commits later.
pub fn move_snapshot_rows_before_later_commits(changes: &mut [OrderedChange]) {
    for mut index in 1..changes.len() {
        if changes[index].op != Op::Snapshot {
            continue;
        }
        let row = changes[index];
        // Its earlier deliveries may have moved already.
        let rows = changes[..index].iter().rev().filter(|other| other.op == Op::Snapshot);
        let first_arrival = first_arrival_among(&row, rows);
        while index > 0 && !matches!(changes[index - 1].op, Op::Snapshot | Op::Bootstrap) {
            let before = &changes[index - 1];
            // A row is stamped when it is sent, which may be after the commit of a change that it lacks.
            let raced = first_arrival_at(changes, index - 1) > first_arrival
                && before.time > row.time.saturating_sub(LONGEST_READ);
            if before.time <= row.time && !raced {
                break;
            }
            changes.swap(index - 1, index);
            index -= 1;
        }
    }
}

/// The id of the first delivery of the change at `index`, among those up to there.
pub fn first_arrival_at(changes: &[OrderedChange], index: usize) -> i64 {
    let others = changes[..index].iter().rev().filter(|other| other.op != Op::Snapshot);
    first_arrival_among(&changes[index], others)
}

/// `earlier` goes backwards from `change`.
fn first_arrival_among<'a>(
    change: &OrderedChange,
    earlier: impl Iterator<Item = &'a OrderedChange<'a>>,
) -> i64 {
    let tie = earlier.take_while(|other| other.sequence == change.sequence);
    tie.filter(|other| is_same_place(other, change)).map(|other| other.id).fold(change.id, i64::min)
}

fn is_same_place(a: &OrderedChange, b: &OrderedChange) -> bool {
    a.op == b.op && a.time == b.time && a.sequence == b.sequence
}

/// MySQL's log has the time at which a statement began, so one that waited for a lock seems older than
/// the one that held it. Changes that were sent against the order of their times go as they were sent.
pub fn order_waiting_statements_as_sent(changes: &mut [OrderedChange]) {
    if changes.is_sorted_by_key(|change| change.id) {
        return;
    }
    let mut lowest: Vec<_> =
        changes.iter().map(|change| Lowest { id: change.id, sent: sent_at(change) }).collect();
    for index in (1..lowest.len()).rev() {
        let later = lowest[index];
        let own = &mut lowest[index - 1];
        own.id = own.id.min(later.id);
        own.sent = own.sent.min(later.sent);
    }
    let mut start = 0;
    while start < changes.len() {
        let mut end = start + 1;
        let mut index = start;
        while index < end {
            end += count_awaited(&changes[index], &changes[end..], &lowest[end..]);
            index += 1;
        }
        if end - start > 1 {
            changes[start..end].sort_unstable_by_key(|change| (sent_at(change), change.id));
        }
        start = end;
    }
}

/// The lowest id and time of sending from one change on, which bound the search for those that it waited for.
#[derive(Clone, Copy)]
struct Lowest {
    id: i64,
    sent: Option<i64>,
}

/// How many of the `later` changes, up to the last that `change` waited for.
fn count_awaited(change: &OrderedChange, later: &[OrderedChange], lowest: &[Lowest]) -> usize {
    let Some(Note::Started { sent }) = split_note(change.sequence).1 else { return 0 };
    let longest = if sent.is_some() { LONGEST_PROVEN_WAIT } else { LONGEST_WAIT };
    let possible = &later[..lowest.partition_point(|lowest| lowest.id < change.id && lowest.sent <= sent)];
    let near =
        &possible[..possible.partition_point(|other| other.time <= change.time.saturating_add(longest))];
    let was_sent_first =
        |other: &OrderedChange| other.id < change.id && sent_at(other) <= sent && other.borrowed_at.is_none();
    near.iter().rposition(was_sent_first).map_or(0, |last| last + 1)
}

fn sent_at(change: &OrderedChange) -> Option<i64> {
    match split_note(change.sequence).1 {
        Some(Note::Started { sent }) => sent,
        _ => None,
    }
}
