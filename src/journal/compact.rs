//! Keeps a journal quick to read: merges small files and runs, thins old noise, and sorts the files
//! that another engine has written.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::{DataType, Schema};
use rayon::prelude::*;

use super::files::write_file;
use super::state::Thinned;
use super::{Journal, JournalSnapshot, Segment};
use crate::error::{Error, Result};
use crate::model::arrays::{byte_size, column, field, with_column};
use crate::model::budget::MemoryBudget;
use crate::model::change::{ChangeColumns, THINNED};
use crate::model::sorted::SortedBatch;
use crate::model::threads::lock;
use crate::model::tiers::due_for_merge;
use crate::rules::{ThinDecision, thin};
use crate::storage::{Operation, RowSelection};

impl Journal {
    /// Merges small files once there are many, and says whether it did.
    pub fn merge_small_files(&mut self, budget: MemoryBudget) -> Result<bool> {
        let mut small: Vec<_> = self.table.files().iter().collect();
        small.retain(|file| file.stats.rows < budget.file_rows(file.stats.rows, file.stats.bytes) / 2);
        let small = due_for_merge(small, |file| file.stats.rows);
        if small.is_empty() {
            return Ok(false);
        }
        let changes = self.snapshot().only_files(|name| small.iter().any(|file| file.name() == name));
        let commit = self.rewrite(Operation::Optimize("small files"), &changes, budget, Ok)?;
        self.table.commit(commit)?;
        Ok(true)
    }

    /// Merges the runs into one, so that a key's past lies in one file, once a tenth of the changes is new.
    pub fn merge_runs(&mut self, budget: MemoryBudget) -> Result<()> {
        let changes = self.snapshot();
        let state = changes.state();
        if changes.is_one_run() || 10 * (state.last_change_id - state.merged_until) < state.rows as i64 {
            return Ok(());
        }
        let mut commit = self.rewrite(Operation::Optimize("merging runs"), &changes, budget, Ok)?;
        commit.state.merged_until = state.last_change_id;
        self.table.commit(commit)
    }

    /// Drops the changes loaded `before` then that altered nothing but `ignored` columns, and merges the runs.
    pub fn thin(&mut self, before: i64, ignored: Vec<String>, budget: MemoryBudget) -> Result<()> {
        let changes = self.snapshot_with_gap_marks();
        let state = changes.state();
        let mut thinned =
            state.thinned.clone().unwrap_or_else(|| Thinned { time: i64::MIN, ..Thinned::default() });
        let last_old_enough = changes.last_change_id_at(before - 1)?;
        if last_old_enough <= thinned.last_change_id {
            return self.merge_runs(budget);
        }
        thinned.last_change_id = last_old_enough;
        thinned.lost.extend(ignored.iter().cloned());
        thinned.ignored = ignored.clone();

        let thinned = Mutex::new(thinned);
        let mut commit = self.rewrite(Operation::Delete("retain"), &changes, budget, |rows| {
            let decisions = thin(&rows, &ignored, &state.truncates, before)?;
            note_dropped(&rows, &decisions, &mut lock(&thinned))?;
            without_dropped(rows, &decisions)
        })?;
        commit.state.thinned = Some(thinned.into_inner().unwrap_or_else(PoisonError::into_inner));
        commit.state.merged_until = state.last_change_id;
        self.table.commit(commit)
    }

    /// With the column that marks where changes were dropped, which a journal gains when it is first thinned.
    fn snapshot_with_gap_marks(&self) -> JournalSnapshot {
        let mut fields = self.schema().fields().to_vec();
        if self.schema().field_with_name(THINNED).is_err() {
            fields.push(field(THINNED, DataType::Boolean).into());
        }
        let segments = self.table.files().iter().map(Segment::of_file).collect();
        let state = self.state().cloned().unwrap_or_default();
        JournalSnapshot::new(self.location(), &Arc::new(Schema::new(fields)), state, segments)
    }

    /// Sorts the files that another engine has merged into our own, once it is clear that no change is missing.
    pub fn adopt_foreign_files(&mut self, budget: MemoryBudget) -> Result<()> {
        if !self.table.was_altered() {
            return Ok(());
        }
        let mut commit = self.table.begin(Operation::Optimize("sorting another engine's files"))?;
        commit.is_repair = true;
        commit.removed = self.table.foreign_files().cloned().collect();
        for file in &commit.removed {
            let data = self.table.open_file(file)?;
            for group in data.groups() {
                let rows = SortedBatch::sort(
                    data.batch(group, self.schema(), RowSelection::All)?,
                    &commit.state.key,
                )?;
                let file_rows = budget.file_rows(rows.len(), byte_size(&rows.batch));
                let pieces = SortedBatch::merge_into_pieces(self.schema(), vec![rows], file_rows)?;
                let files =
                    pieces.par_iter().map(|piece| write_file(piece, &commit.state.key, &commit.uploads));
                commit.added.extend(files.collect::<Result<Vec<_>>>()?);
            }
        }
        let rows: usize = self.table.files().iter().chain(&commit.added).map(|file| file.stats.rows).sum();
        if rows as u64 != commit.state.rows || self.table.has_deletion_vectors() {
            return Err(Error::storage(format!(
                "another writer has added or deleted changes in {}, which should hold {}",
                self.location(),
                commit.state.rows
            ))
            .with_hint("RESTORE the journal to the last version that scd wrote"));
        }
        self.table.commit(commit)
    }
}

fn note_dropped(rows: &SortedBatch, decisions: &[ThinDecision], thinned: &mut Thinned) -> Result<()> {
    let changes = ChangeColumns::of(&rows.batch)?;
    for row in (0..rows.len()).filter(|&row| decisions[row] == ThinDecision::Goes) {
        thinned.time = thinned.time.max(changes.times.value(row));
        if *changes.sequences.value(row) > *thinned.sequence {
            thinned.sequence = changes.sequences.value(row).into();
        }
    }
    Ok(())
}

/// The changes that stay, with a mark on each that a gap follows.
fn without_dropped(mut rows: SortedBatch, decisions: &[ThinDecision]) -> Result<SortedBatch> {
    let old_marks = column(&rows.batch, THINNED)?.as_boolean().iter().zip(decisions);
    let marks: BooleanArray = old_marks
        .map(|(mark, decision)| if *decision == ThinDecision::OpensGap { Some(true) } else { mark })
        .collect();
    rows.batch = with_column(&rows.batch, THINNED, Arc::new(marks))?;
    rows.filter(|row| decisions[row] != ThinDecision::Goes)
}
