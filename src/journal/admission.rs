//! Checks new changes against a journal's past. Those of erased keys stay out, those among thinned ones
//! are refused, and log positions that have started over stop the load.

use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray};

use super::columns::place_in;
use super::state::Thinned;
use super::{ForgottenKeys, JournalSnapshot, Reach, SortedBlock};
use crate::error::{Error, Result};
use crate::model::arrays::{column, integers, with_column};
use crate::model::change::{ChangeColumns, LOADED_AT, OLD_KEY, OP, Op, SEQUENCE, THINNED, TIME};
use crate::model::order::{are_of_different_servers, describe, is_number, is_time};
use crate::model::sorted::{KeySelection, SortedBatch, key_set, rows_of_key, seek};
use crate::model::time::format_micros;
use crate::rules::{ChangeOrder, value_fingerprints};
use crate::source::SourcePosition;

pub struct AdmissionCheck {
    journal: JournalSnapshot,
    forgotten: ForgottenKeys,
    /// By how much a change's time may contradict its sequence; `None` for any amount.
    most_skew: Option<i64>,
}

/// What [`AdmissionCheck::filter`] makes of a block.
pub struct Filtered {
    pub admitted: SortedBlock,
    /// The changes that are too late for what `retain` has left.
    pub too_late: Option<SortedBatch>,
}

/// Where a change says that it belongs.
#[derive(Clone, Copy)]
struct CommitStamp<'a> {
    sequence: &'a [u8],
    time: i64,
}

/// The columns that every block of changes has, before the journal has filled in the others.
struct Stamps {
    ops: StringArray,
    sequences: BinaryArray,
    times: Int64Array,
    loaded_at: Int64Array,
}

impl Stamps {
    fn of(changes: &RecordBatch) -> Result<Self> {
        Ok(Self {
            ops: column(changes, OP)?.as_string().clone(),
            sequences: column(changes, SEQUENCE)?.as_binary().clone(),
            times: integers(column(changes, TIME)?)?,
            loaded_at: integers(column(changes, LOADED_AT)?)?,
        })
    }

    fn op(&self, row: usize) -> Op {
        Op::named(self.ops.value(row))
    }

    fn get(&self, row: usize) -> CommitStamp<'_> {
        CommitStamp { sequence: self.sequences.value(row), time: self.times.value(row) }
    }

    /// Whether the change is placed by its time, having no exact sequence.
    fn goes_by_time(&self, row: usize) -> bool {
        self.op(row) == Op::Snapshot || (self.sequences.value(row).is_empty() && self.op(row).has_values())
    }
}

/// What becomes of a new change where the journal has been thinned.
#[derive(Clone, Copy, PartialEq)]
enum GapCheck {
    Outside,
    /// It falls among dropped changes, and says just what they said.
    Repeats,
    TooLate,
}

impl AdmissionCheck {
    pub fn new(journal: JournalSnapshot, most_skew: Option<i64>) -> Result<Self> {
        Ok(Self { forgotten: journal.forgotten_keys()?, journal, most_skew })
    }

    #[cfg(feature = "cluster")]
    pub fn most_skew(&self) -> Option<i64> {
        self.most_skew
    }

    pub(super) fn source(&self) -> Option<&SourcePosition> {
        self.journal.state().source.as_ref()
    }

    pub fn is_forgotten_for_good(&self, key: &[u8]) -> bool {
        self.forgotten.reach(key) == Some(&Reach::ForGood)
    }

    /// Takes out the changes of erased keys.
    pub fn without_forgotten(&self, block: SortedBlock) -> Result<SortedBlock> {
        if block.len() == 0 || self.forgotten.is_empty() {
            return Ok(block);
        }
        let mut rows = block.rows().clone();
        let new = Stamps::of(&rows.batch)?;
        for row in 0..rows.len() {
            if let Some(Reach::Until(delete)) = self.forgotten.reach(rows.keys.value(row)) {
                self.check_pair(
                    &rows,
                    &new,
                    row,
                    CommitStamp { sequence: &delete.sequence, time: delete.time },
                )?;
            }
        }
        let is_erased = |key: &[u8], row| {
            self.forgotten.covers_change(key, new.sequences.value(row), new.times.value(row))
        };
        if let Some(old_keys) = rows.batch.column_by_name(OLD_KEY) {
            let old_keys = old_keys.as_binary::<i32>().iter().enumerate();
            let kept: BinaryArray =
                old_keys.map(|(row, key)| key.filter(|key| !is_erased(key, row))).collect();
            rows.batch = with_column(&rows.batch, OLD_KEY, Arc::new(kept))?;
        }
        block.reduced_to(rows.filter(|row| !is_erased(rows.keys.value(row), row))?)
    }

    /// Takes out the changes of erased keys, and those that fall into a gap that `retain` has left.
    pub fn filter(&self, block: SortedBlock) -> Result<Filtered> {
        let block = self.without_forgotten(block)?;
        let checks = match &self.journal.state().thinned {
            Some(thinned) if block.len() > 0 => self.check_gaps(block.rows(), thinned)?,
            _ => Vec::new(),
        };
        if checks.iter().all(|check| *check == GapCheck::Outside) {
            return Ok(Filtered { admitted: block, too_late: None });
        }
        let too_late = block.rows().filter(|row| checks[row] == GapCheck::TooLate)?;
        let outside = block.rows().filter(|row| checks[row] == GapCheck::Outside)?;
        Ok(Filtered { admitted: block.reduced_to(outside)?, too_late: Some(too_late) })
    }

    fn check_gaps(&self, rows: &SortedBatch, thinned: &Thinned) -> Result<Vec<GapCheck>> {
        let new = Stamps::of(&rows.batch)?;
        let may_be_in_gap = |&row: &usize| {
            let CommitStamp { sequence, time } = new.get(row);
            (new.goes_by_time(row) && time < thinned.time)
                || (!sequence.is_empty() && *sequence <= *thinned.sequence)
        };
        let suspects: Vec<_> = (0..rows.len()).filter(may_be_in_gap).collect();
        let mut checks = vec![GapCheck::Outside; rows.len()];
        if suspects.is_empty() {
            return Ok(checks);
        }
        let keys = key_set(suspects.iter().map(|&row| rows.keys.value(row)));
        let earlier = self.journal.read(self.journal.schema(), KeySelection::Keys(&keys))?;
        let order = ChangeOrder::of(&earlier.batch)?;
        let gap_marks = column(&earlier.batch, THINNED)?;
        let old_values = value_fingerprints(&earlier.batch, &thinned.ignored)?;
        let new_values = value_fingerprints(&rows.batch, &thinned.ignored)?;
        let truncates = &self.journal.state().truncates;

        for row in suspects {
            let CommitStamp { sequence, time } = new.get(row);
            if new.op(row) == Op::Truncate {
                if !truncates.iter().any(|known| *known.sequence == *sequence) {
                    checks[row] = GapCheck::TooLate;
                }
                continue;
            }
            let key = rows.keys.value(row);
            let past = order.sorted(rows_of_key(&earlier.keys, seek(&earlier.keys, 0, key), key));
            let before = past
                .iter()
                .rfind(|old| if new.goes_by_time(row) { old.time <= time } else { old.sequence <= sequence });
            let Some(before) = before.filter(|before| gap_marks.is_valid(before.row)) else { continue };
            // No truncate was among the dropped changes, so one ends the gap.
            if truncates.iter().any(|truncate| (before.sequence..=sequence).contains(&&*truncate.sequence)) {
                continue;
            }
            for old in past.iter().filter(|old| old.op != Op::Snapshot) {
                self.check_pair(rows, &new, row, CommitStamp { sequence: old.sequence, time: old.time })?;
            }
            let repeats = new.op(row).has_values() && old_values[before.row] == new_values[row];
            checks[row] = if repeats { GapCheck::Repeats } else { GapCheck::TooLate };
        }
        Ok(checks)
    }

    /// Refuses a change that came later than another of its key, and happened clearly later, and yet
    /// has a lower sequence. It would be taken for a late one, and the key would stay as it was.
    pub(super) fn check_for_reset(&self, rows: &SortedBatch) -> Result<()> {
        let Some(most_skew) = self.most_skew else { return Ok(()) };
        let new = Stamps::of(&rows.batch)?;
        for row in 1..rows.len() {
            // The cheap test comes first, since this runs on every change.
            if contradicts(new.get(row), new.get(row - 1), most_skew)
                && rows.keys.value(row) == rows.keys.value(row - 1)
                && new.op(row - 1) != Op::Snapshot
            {
                self.check_pair(rows, &new, row, new.get(row - 1))?;
            }
        }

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
        let mut start = 0;
        for row in suspects {
            let key = rows.keys.value(row);
            start = seek(&earlier.keys, start, key);
            for old_row in
                rows_of_key(&earlier.keys, start, key).filter(|&old_row| old.op(old_row) != Op::Snapshot)
            {
                self.check_pair(rows, &new, row, old.get(old_row))?;
            }
        }
        Ok(())
    }

    /// Fails if the change at `row` cannot have come before the `earlier` one, as its sequence says.
    fn check_pair(&self, rows: &SortedBatch, new: &Stamps, row: usize, earlier: CommitStamp) -> Result<()> {
        let stamp = new.get(row);
        let has_own_time = stamp.time != new.loaded_at.value(row) && new.op(row) != Op::Bootstrap;
        if !has_own_time || !self.most_skew.is_some_and(|most_skew| contradicts(stamp, earlier, most_skew)) {
            return Ok(());
        }
        Err(Error::input(format!(
            "{}: the source's positions seem to have started over: key {} is {stamp}, and was {earlier}",
            place_in(self.source(), &rows.batch, row),
            describe(rows.keys.value(row))
        ))
        .with_hint("if they have, add the time of the reset to the feed's `epochs`, as in epochs = [2026-03-01T09:30:00Z]; if only a clock was wrong, load once with --trust-order"))
    }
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
