//! Notices log positions that have started over, as after a failover or a restore.
//!
//! The sign is a change that came later than another of its key, and happened clearly later, and yet has
//! a lower sequence. It would be taken for a late one, and the key would stay as it was.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{AdmissionCheck, CommitStamp, Stamps};
use crate::config::{Feed, Format};
use crate::error::{Error, Result};
use crate::journal::columns::place_in;
use crate::model::change::{ChangeColumns, Op};
use crate::model::order::{are_of_different_servers, describe, is_number, is_single_integer, is_time};
use crate::model::sorted::{KeySelection, SortedBatch, key_groups, key_set, rows_of_key, seek};
use crate::model::time::{MICROS_PER_DAY, format_micros};

/// A log's times are those of one clock, but MySQL dates a statement before it waits for a lock.
const MOST_SKEW_IN_A_LOG: i64 = 60_000_000;
/// In PostgreSQL's log a row's changes are in the order of their commits, and a failover takes longer than this.
const MOST_SKEW_AMONG_LSNS: i64 = 2_000_000;
/// A user's columns may come from many clocks.
const MOST_SKEW_IN_COLUMNS: i64 = MICROS_PER_DAY;

/// By how many microseconds a change's time may contradict its sequence.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MostSkew {
    anywhere: i64,
    /// Set if the feed's changes may have PostgreSQL's LSNs and commit times.
    among_lsns: Option<i64>,
}

impl MostSkew {
    pub fn of(feed: &Feed) -> Self {
        if !feed.sequence.is_empty() {
            return Self { anywhere: MOST_SKEW_IN_COLUMNS, among_lsns: None };
        }
        let may_have_lsns =
            matches!(feed.format(), Format::Debezium | Format::Wal2Json) && feed.time.is_none();
        let among_lsns = if may_have_lsns { Some(MOST_SKEW_AMONG_LSNS) } else { None };
        Self { anywhere: MOST_SKEW_IN_A_LOG, among_lsns }
    }
}

/// Some of one key's changes.
struct KeyChanges<'a> {
    stamps: &'a Stamps,
    rows: Range<usize>,
}

impl KeyChanges<'_> {
    /// Whether they show why a change with this `op` and `stamp` is behind others: it is a repeat, or an
    /// insert that was logged before it waited for a delete.
    fn explain(&self, op: Op, stamp: CommitStamp) -> bool {
        let may_have_waited = matches!(op, Op::Insert | Op::KeyChange);
        self.rows.clone().any(|row| {
            let sequence = self.stamps.sequences.value(row);
            let is_awaited =
                may_have_waited && self.stamps.op(row) == Op::Delete && sequence > stamp.sequence;
            sequence == stamp.sequence || is_awaited
        })
    }
}

impl AdmissionCheck {
    /// `rows` are new changes, each key's in the order of their arrival.
    pub(in crate::journal) fn check_for_reset(&self, rows: &SortedBatch) -> Result<()> {
        if self.most_skew.is_none() {
            return Ok(());
        }
        let new = Stamps::of(&rows.batch)?;
        for key_rows in key_groups(&rows.keys).filter(|key_rows| key_rows.len() > 1) {
            self.check_among_new(rows, &new, key_rows)?;
        }
        self.check_against_journal(rows, &new)
    }

    fn check_among_new(&self, rows: &SortedBatch, new: &Stamps, key_rows: Range<usize>) -> Result<()> {
        let mut highest: Option<CommitStamp> = None;
        for row in key_rows.clone() {
            let stamp = new.get(row);
            if let Some(highest) = highest.filter(|highest| stamp.sequence < highest.sequence) {
                self.check_pair(rows, new, row, highest)?;
                let before = KeyChanges { stamps: new, rows: key_rows.start..row };
                if self.suggests_failover(new, row, highest) && !before.explain(new.op(row), stamp) {
                    return Err(self.reset_error(rows, new, row, highest));
                }
            } else if new.op(row) != Op::Snapshot {
                highest = Some(stamp);
            }
        }
        Ok(())
    }

    fn check_against_journal(&self, rows: &SortedBatch, new: &Stamps) -> Result<()> {
        let Some(last_sequence) = self.journal.stats().map(|stats| &stats.sequences.max).max() else {
            return Ok(());
        };
        let last_time = self.journal.stats().map(|stats| stats.times.max).max().unwrap_or(i64::MIN);
        let is_suspect =
            |&row: &usize| new.times.value(row) > last_time && *new.sequences.value(row) < **last_sequence;
        let suspects: Vec<_> = (0..rows.len()).filter(is_suspect).collect();
        if suspects.is_empty() {
            return Ok(());
        }
        let keys = key_set(suspects.iter().map(|&row| rows.keys.value(row)));
        let earlier =
            self.journal.read(&self.journal.columns(&ChangeColumns::COLUMNS)?, KeySelection::Keys(&keys))?;
        let old = Stamps::of(&earlier.batch)?;
        let mut old_start = 0;
        let mut new_start = 0;
        for row in suspects {
            let key = rows.keys.value(row);
            old_start = seek(&earlier.keys, old_start, key);
            new_start = seek(&rows.keys, new_start, key);
            let journaled = KeyChanges { stamps: &old, rows: rows_of_key(&earlier.keys, old_start, key) };
            let before = KeyChanges { stamps: new, rows: new_start..row };
            let mut contradicted = None;
            for old_row in journaled.rows.clone().filter(|&old_row| old.op(old_row) != Op::Snapshot) {
                self.check_pair(rows, new, row, old.get(old_row))?;
                if self.suggests_failover(new, row, old.get(old_row)) {
                    contradicted = Some(old.get(old_row));
                }
            }
            if let Some(contradicted) = contradicted
                && !journaled.explain(new.op(row), new.get(row))
                && !before.explain(new.op(row), new.get(row))
            {
                return Err(self.reset_error(rows, new, row, contradicted));
            }
        }
        Ok(())
    }

    /// Fails if the change at `row` cannot have come before the `earlier` one, as its sequence says.
    pub(super) fn check_pair(
        &self,
        rows: &SortedBatch,
        new: &Stamps,
        row: usize,
        earlier: CommitStamp,
    ) -> Result<()> {
        let is_contradiction =
            self.most_skew.is_some_and(|most_skew| contradicts(new.get(row), earlier, most_skew.anywhere));
        if is_contradiction && has_own_time(new, row) {
            return Err(self.reset_error(rows, new, row, earlier));
        }
        Ok(())
    }

    /// Whether the change at `row` has a lower LSN than the `earlier` one, and was committed seconds after it.
    fn suggests_failover(&self, new: &Stamps, row: usize, earlier: CommitStamp) -> bool {
        let Some(most_skew) = self.most_skew.and_then(|most_skew| most_skew.among_lsns) else { return false };
        let stamp = new.get(row);
        contradicts(stamp, earlier, most_skew)
            && is_single_integer(stamp.sequence)
            && is_single_integer(earlier.sequence)
            && new.op(row) != Op::Snapshot
            && has_own_time(new, row)
    }

    fn reset_error(&self, rows: &SortedBatch, new: &Stamps, row: usize, earlier: CommitStamp) -> Error {
        Error::input(format!(
            "{}: the source's positions seem to have started over: key {} is {}, and was {earlier}",
            place_in(self.source(), &rows.batch, row),
            describe(rows.keys.value(row)),
            new.get(row)
        ))
        .with_hint("if they have, add the time of the reset to the feed's `epochs`, as in epochs = [2026-03-01T09:30:00Z]; if only a clock was wrong, load once with --trust-order")
    }
}

fn has_own_time(changes: &Stamps, row: usize) -> bool {
    changes.times.value(row) != changes.loaded_at.value(row) && changes.op(row) != Op::Bootstrap
}

fn contradicts(new: CommitStamp, earlier: CommitStamp, most_skew: i64) -> bool {
    if new.time <= earlier.time || new.sequence >= earlier.sequence || new.sequence.is_empty() {
        return false;
    }
    // A time that stood in for a position does not compare with a real one.
    if is_time(earlier.sequence) && is_number(new.sequence) {
        return false;
    }
    new.time.saturating_sub(most_skew) > earlier.time
        || are_of_different_servers(earlier.sequence, new.sequence)
}

impl std::fmt::Display for CommitStamp<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "at {} on {}", describe(self.sequence), format_micros(self.time))
    }
}
