//! Takes the changes and bad records of some keys out of a journal.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{BinaryArray, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use rayon::prelude::*;

use super::rejects::without_erased;
use super::{Erasure, Failure, ForgottenKeys, Journal, JournalSnapshot, Segment};
use crate::error::Result;
use crate::model::arrays::{column, integers, with_column};
use crate::model::budget::MemoryBudget;
use crate::model::change::{CHANGE_ID, ChangeColumns, OLD_KEY, Op, UNSENT};
use crate::model::order::OrderedBytes;
use crate::model::sorted::{KeySelection, SortedBatch, key_set};
use crate::storage::{Operation, Scrubbed, sidecar};

/// What an erasure touches.
pub struct ErasurePlan {
    erasures: Vec<Erasure>,
    /// With these erasures among them.
    forgotten: ForgottenKeys,
    files: HashSet<String>,
    rejects_left: RecordBatch,
    pub changes: usize,
    pub rejects: usize,
    /// The key changes away from an erased key.
    pub successors: Vec<Successor>,
    /// The keys that an erased one had before a key change.
    pub former_keys: Vec<OrderedBytes>,
}

/// The first change of a key that took the place of an erased one, and may inherit its values.
pub struct Successor {
    pub key: OrderedBytes,
    pub change_id: i64,
}

impl ErasurePlan {
    pub fn new(journal: &JournalSnapshot, erasures: &[Erasure]) -> Result<Self> {
        let mut forgotten = journal.forgotten_keys()?;
        forgotten.add(erasures);
        let (rejects_left, rejects) = without_erased(journal.rejects()?, erasures)?;
        let mut plan = Self {
            erasures: erasures.to_vec(),
            forgotten,
            files: HashSet::new(),
            rejects_left,
            changes: 0,
            rejects,
            successors: Vec::new(),
            former_keys: Vec::new(),
        };
        let deletes = plan.find_changes(journal)?;
        plan.find_successors(journal, &deletes)?;
        Ok(plan)
    }

    fn covers(&self, key: &[u8], changes: &ChangeColumns, row: usize) -> bool {
        self.forgotten.covers_change(key, changes.sequences.value(row), changes.times.value(row))
    }

    /// Notes the changes that go, and returns the sequences of the deletes among them.
    fn find_changes(&mut self, journal: &JournalSnapshot) -> Result<HashSet<OrderedBytes>> {
        let keys = key_set(self.erasures.iter().map(|erasure| &*erasure.key));
        let schema = journal.columns(&ChangeColumns::COLUMNS)?;
        let segments: Vec<_> = journal.segments().collect();
        let parts = segments
            .par_iter()
            .map(|segment| journal.read_segment(segment, &schema, KeySelection::Keys(&keys)));
        let mut deletes = HashSet::new();
        for (segment, rows) in segments.iter().zip(parts.collect::<Result<Vec<_>>>()?) {
            let Some(rows) = rows else { continue };
            let changes = ChangeColumns::of(&rows.batch)?;
            for row in 0..rows.len() {
                if !self.covers(rows.keys.value(row), &changes, row) {
                    continue;
                }
                self.changes += 1;
                self.files.insert(name_of(segment));
                if let Some(old_key) = changes.old_key(row)
                    && self.forgotten.reach(old_key).is_none()
                {
                    self.former_keys.push(old_key.into());
                }
                if changes.op(row) == Op::Delete {
                    deletes.insert(changes.sequences.value(row).into());
                }
            }
        }
        Ok(deletes)
    }

    /// The two halves of a key change have one sequence, so only files with that of a delete can hold any.
    fn find_successors(&mut self, journal: &JournalSnapshot, deletes: &HashSet<OrderedBytes>) -> Result<()> {
        let concerned = journal
            .only(|segment| deletes.iter().any(|sequence| segment.stats().sequences.contains(sequence)));
        let found = concerned.search(&ChangeColumns::COLUMNS, |segment, rows| {
            let changes = ChangeColumns::of(&rows.batch)?;
            let mut found = Vec::new();
            for row in 0..rows.len() {
                let follows_erased_key = match changes.old_key(row) {
                    Some(old_key) => self.covers(old_key, &changes, row),
                    None => {
                        changes.op(row) == Op::KeyChange
                            && deletes.contains(&changes.sequences.value(row).into())
                    }
                };
                let key = rows.keys.value(row);
                if follows_erased_key && !self.covers(key, &changes, row) {
                    found.push((
                        name_of(segment),
                        Successor { key: key.into(), change_id: changes.ids.value(row) },
                    ));
                }
            }
            Ok(found)
        })?;
        for (file, successor) in found {
            self.files.insert(file);
            self.successors.push(successor);
        }
        Ok(())
    }
}

fn name_of(segment: &Segment) -> String {
    segment.file().map(|file| file.name.clone()).unwrap_or_default()
}

impl Journal {
    /// Commits the erasure, which is not complete before [`scrub`](Self::scrub). The `successors` replace the
    /// changes with their ids, and hold the values that those inherited from an erased key.
    pub fn erase(
        &mut self,
        plan: &ErasurePlan,
        successors: &[RecordBatch],
        budget: MemoryBudget,
    ) -> Result<()> {
        let changes = self.snapshot().only_files(|name| plan.files.contains(name));
        let mut successors = concat_batches(self.schema(), successors)?;
        let count = successors.num_rows();
        successors = with_column(&successors, UNSENT, Arc::new(StringArray::new_null(count)))?;
        successors = with_column(&successors, OLD_KEY, Arc::new(BinaryArray::new_null(count)))?;
        let successors = SortedBatch::sort(successors, changes.key())?;
        let successor_ids = integers(column(&successors.batch, CHANGE_ID)?)?;
        let replaced_ids: HashSet<_> = successor_ids.values().iter().copied().collect();

        let mut commit = self.rewrite(Operation::Delete("erasure"), &changes, budget, |rows| {
            let columns = ChangeColumns::of(&rows.batch)?;
            let replaced_here: HashSet<_> =
                columns.ids.values().iter().filter(|id| replaced_ids.contains(id)).collect();
            let kept = rows.filter(|row| {
                !plan.covers(rows.keys.value(row), &columns, row)
                    && !replaced_here.contains(&columns.ids.value(row))
            })?;
            let replacements = successors.filter(|row| replaced_here.contains(&successor_ids.value(row)))?;
            SortedBatch::merge(changes.schema(), &[kept, replacements])
        })?;
        commit.is_erasure = true;
        let state = &mut commit.state;
        state.erasures.count += 1;
        if !plan.successors.is_empty() {
            state.erasures.last_with_successors = state.erasures.count;
        }
        sidecar::append_rows(
            &commit.uploads,
            &mut state.erasures.keys,
            &plan.forgotten.rows_of(&plan.erasures)?,
        )?;
        if plan.rejects > 0 {
            state.rejects.clear();
            sidecar::append_rows(&commit.uploads, &mut state.rejects, &plan.rejects_left)?;
        }
        self.table.commit(commit)
    }

    /// Deletes all that an erasure has left in earlier versions. It does nothing unless one was committed.
    pub fn scrub(&mut self) -> Result<Scrubbed> {
        if self.table.needs_scrub() {
            Failure::delete_all(self.location())?;
        }
        self.table.scrub()
    }
}
