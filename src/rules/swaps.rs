//! Puts an insert behind the delete that freed its key, where the log has them the other way round.
//!
//! PostgreSQL logs an insert before it waits on a unique index, and one statement may swap or shift keys.
//! Either way a row takes a key before the log shows that another row gave it up:
//!
//! ```text
//! key 2 in the log     B    A arrives    B leaves
//! key 2 in the table   B    B leaves     A arrives
//! ```

use super::commits::first_arrival_at;
use super::order::{ChangeOrder, OrderedChange};
use crate::model::change::Op;
use crate::model::order::{are_of_one_commit, commit_of, is_single_integer, split_note};

/// If the change at `index` is such an insert, moves that delete in front of it. `changes` are one key's,
/// in order, and `is_alive` is of the key just before `index`.
#[inline]
pub fn free_key_before_insert(
    order: &ChangeOrder,
    changes: &mut [OrderedChange],
    index: usize,
    is_alive: bool,
) {
    let insert = changes[index];
    if !matches!(insert.op, Op::Insert | Op::KeyChange) {
        return;
    }
    let Some(next) = changes.get(index + 1) else { return };
    if next.time > insert.time && !are_of_one_commit(insert.sequence, next.sequence) {
        return;
    }
    let is_this_insert = |other: &OrderedChange| is_same_change(order, other, &insert);
    // An insert that is sent again finds the key taken by its own row.
    let mut earlier_ties = changes[..index].iter().rev().take_while(|other| is_tie(other, &insert));
    if earlier_ties.any(is_this_insert) {
        return;
    }
    let deliveries = changes[index..].iter().take_while(|other| is_this_insert(other)).count();
    let Some(delete) = find_delete(&insert, &changes[index + deliveries..], is_alive) else { return };

    let through_delete = delete + 1 + gather_repeats(order, &mut changes[index + deliveries + delete..]);
    changes[index..index + deliveries + through_delete].rotate_left(deliveries);
}

/// The index of the delete among the `later` changes that freed the key for `insert`.
fn find_delete(insert: &OrderedChange, later: &[OrderedChange], is_alive: bool) -> Option<usize> {
    let is_delete = |change: &OrderedChange| change.op == Op::Delete && !change.is_tombstone;
    let has_lsn = is_single_integer(insert.sequence) && insert.borrowed_at.is_none();
    let committed_earlier = &later[..later.iter().take_while(|other| other.time < insert.time).count()];
    if has_lsn && let Some(delete) = committed_earlier.iter().rposition(is_delete) {
        // A clock may step back too, so something else must speak for a wait.
        let is_inserted_twice = later[..delete].first().is_some_and(|next| next.op == Op::Insert);
        let has_waited = is_alive || is_inserted_twice || first_arrival_at(later, delete) < insert.id;
        return if has_waited { Some(delete) } else { None };
    }
    // Debezium sends a new primary key as a delete and an insert. Only PostgreSQL and Oracle can swap those.
    let may_swap = insert.op == Op::KeyChange || has_lsn || commit_of(insert.sequence).is_some();
    if !is_alive || !may_swap {
        return None;
    }
    let is_simultaneous = |other: &&OrderedChange| {
        other.time == insert.time || are_of_one_commit(other.sequence, insert.sequence)
    };
    later.iter().take_while(is_simultaneous).position(is_delete)
}

/// Moves the later deliveries of the first of `changes` right behind it, and counts them. A redelivery may
/// begin at the delete, which would otherwise end the new row too.
fn gather_repeats(order: &ChangeOrder, changes: &mut [OrderedChange]) -> usize {
    let delete = changes[0];
    let ties = changes.iter().take_while(|other| is_tie(other, &delete)).count();
    let is_repeat = |other: &OrderedChange| is_same_change(order, other, &delete);
    let others = &mut changes[1..ties];
    others.sort_by_key(|other| !is_repeat(other));
    others.partition_point(is_repeat)
}

/// Canal's time of sending is no part of the position: it is new in each delivery.
fn is_tie(a: &OrderedChange, b: &OrderedChange) -> bool {
    split_note(a.sequence).0 == split_note(b.sequence).0
}

/// Whether the two may be deliveries of one change.
fn is_same_change(order: &ChangeOrder, a: &OrderedChange, b: &OrderedChange) -> bool {
    let have_different_rows = order.image(a).zip(order.image(b)).is_some_and(|(a, b)| a != b);
    a.op == b.op
        && a.is_tombstone == b.is_tombstone
        && a.time == b.time
        && is_tie(a, b)
        && !have_different_rows
}
