//! Checks new changes against a journal's past. Those of erased keys stay out, those among thinned ones
//! are refused, and log positions that have [started over](resets) stop the load.

mod resets;

use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray};

pub use self::resets::MostSkew;
use super::state::Thinned;
use super::{ForgottenKeys, JournalSnapshot, Reach, SortedBlock};
use crate::error::Result;
use crate::model::arrays::{column, integers, with_column};
use crate::model::change::{LOADED_AT, OLD_KEY, OP, Op, SEQUENCE, THINNED, TIME};
use crate::model::sorted::{KeySelection, SortedBatch, key_set, rows_of_key, seek};
use crate::rules::{ChangeOrder, value_fingerprints};
use crate::source::SourcePosition;

pub struct AdmissionCheck {
    journal: JournalSnapshot,
    forgotten: ForgottenKeys,
    /// `None` if a change's time may contradict its sequence by any amount.
    most_skew: Option<MostSkew>,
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
    pub fn new(journal: JournalSnapshot, most_skew: Option<MostSkew>) -> Result<Self> {
        Ok(Self { forgotten: journal.forgotten_keys()?, journal, most_skew })
    }

    #[cfg(feature = "cluster")]
    pub fn most_skew(&self) -> Option<MostSkew> {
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
                let stamp = CommitStamp { sequence: &delete.sequence, time: delete.time };
                self.check_pair(&rows, &new, row, stamp)?;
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
}
