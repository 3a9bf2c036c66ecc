//! Places a key's tombstones, and leaves out those that say nothing new.
//!
//! A tombstone has no position, and its time is the broker's: later than the delete, and new each time
//! that a producer sends it. So it follows the change that arrived before it. It may be the only trace
//! of a delete, as on a compacted topic, or the echo of one, or one that is delivered again.

use super::order::{ChangeOrder, OrderedChange};
use super::timeline::Truncates;
use crate::model::change::Op;

/// A tombstone that is stamped less than this after a delete belongs to it, however late it arrives.
const ECHO_DELAY: u64 = 1_000_000;

/// Gives each tombstone the place of the change that arrived before it. The others must have theirs.
pub fn place(order: &ChangeOrder, changes: &mut Vec<OrderedChange>, truncates: &Truncates) {
    changes.sort_unstable_by_key(|change| change.id);
    drop_copies_behind_tombstones(order, changes);
    let deletes = Deletes::among(changes);
    let mut deliveries: foldhash::HashMap<_, Deliveries> = Default::default();
    for (index, change) in changes.iter().enumerate().filter(|(_, change)| !change.is_tombstone) {
        let ends_in_tombstone = changes.get(index + 1).is_some_and(|next| next.is_tombstone);
        deliveries.entry((change.sequence, change.time)).or_default().last_has_tombstone = ends_in_tombstone;
    }

    let mut earlier_times = foldhash::HashSet::default();
    let mut last_change: Option<OrderedChange> = None;
    changes.retain_mut(|change| {
        if !change.is_tombstone {
            last_change = Some(*change);
            return true;
        }
        let may_be_sent_again = !earlier_times.is_empty() || deletes.any_by(change.time);
        let has_known_time = !earlier_times.insert(change.time) || deletes.any_by(change.time);
        let Some(before) = last_change else { return !deletes.any_by(change.time) };
        let is_echo = before.op == Op::Delete
            || deletes.is_echoed(before.sequence, change.time)
            || truncates.last_before(change.time).is_some_and(|truncate| !before.follows(truncate));
        let deliveries = deliveries.entry((before.sequence, before.time)).or_default();
        let is_older =
            change.time < before.time || order.sent_at(&before).is_some_and(|sent| change.time < sent);
        let is_of_earlier_life = has_known_time && is_older && deliveries.tombstone_time.is_none();
        // It only stands where a redelivery began, which then went past that change without it.
        let starts_redelivery = may_be_sent_again && !deliveries.last_has_tombstone;
        if is_echo || is_of_earlier_life || starts_redelivery {
            return false;
        }
        change.sequence = before.sequence;
        change.borrowed_at = before.borrowed_at;
        change.time = *deliveries.tombstone_time.get_or_insert(change.time);
        true
    });
}

/// A message that arrives again with its old timestamp is a copy, as in a file that is delivered twice. Behind
/// a tombstone it would undo that, as only a change that its producer sends anew should.
fn drop_copies_behind_tombstones(order: &ChangeOrder, changes: &mut Vec<OrderedChange>) {
    let mut first_deliveries = foldhash::HashMap::default();
    let mut tombstone_times = foldhash::HashSet::default();
    let mut last_new_tombstone = i64::MIN;
    let mut follows_change = false;
    changes.retain(|change| {
        let mut is_kept = true;
        if change.is_tombstone {
            if tombstone_times.insert(change.time) {
                last_new_tombstone = change.id;
            } else {
                // Right after a change it may be another tombstone of the same millisecond.
                is_kept = follows_change;
            }
        } else if let Some(sent_at) = order.sent_at(change) {
            let message = (change.op.name(), change.sequence, change.time, sent_at, order.image(change));
            is_kept = *first_deliveries.entry(message).or_insert(change.id) > last_new_tombstone;
        }
        follows_change = is_kept && !change.is_tombstone;
        is_kept
    });
}

/// What followed the changes that have one sequence and time.
#[derive(Default)]
struct Deliveries {
    last_has_tombstone: bool,
    /// That of the first tombstone, which those sent again take too.
    tombstone_time: Option<i64>,
}

/// The deletes that the feed itself sent, by time, each with the highest sequence up to it.
struct Deletes<'a>(Vec<Delete<'a>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Delete<'a> {
    time: i64,
    highest_sequence: &'a [u8],
}

impl<'a> Deletes<'a> {
    fn among(changes: &[OrderedChange<'a>]) -> Self {
        let mut deletes = Vec::new();
        for change in changes {
            if change.op == Op::Delete && !change.is_tombstone && !change.is_from_bootstrap() {
                deletes.push(Delete { time: change.time, highest_sequence: change.sequence });
            }
        }
        deletes.sort_unstable();
        for index in 1..deletes.len() {
            let highest_before = deletes[index - 1].highest_sequence;
            deletes[index].highest_sequence = deletes[index].highest_sequence.max(highest_before);
        }
        Self(deletes)
    }

    fn any_by(&self, time: i64) -> bool {
        self.0.first().is_some_and(|first| first.time <= time)
    }

    /// Whether a tombstone at `time`, after a change at `sequence`, belongs to one of these.
    fn is_echoed(&self, sequence: &[u8], time: i64) -> bool {
        let count = self.0.partition_point(|delete| delete.time <= time);
        let Some(last) = self.0[..count].last() else { return false };
        last.highest_sequence > sequence || time.abs_diff(last.time) < ECHO_DELAY
    }
}
