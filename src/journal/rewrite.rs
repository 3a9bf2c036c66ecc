//! The one way to change a journal's files: read some by key, edit their changes, and write them as a run.
//!
//! Compaction, thinning, renames, wider types, retraction and erasure differ only in which files they
//! take, in their edit, and in what they note in the state.

use rayon::prelude::*;

use super::files::write_file;
use super::{FileStats, Journal, JournalFile, JournalSnapshot, JournalState, Segment};
use crate::error::Result;
use crate::model::budget::MemoryBudget;
use crate::model::sorted::{KeySelection, SortedBatch};
use crate::storage::{Commit, Operation, Uploads};

pub type JournalCommit = Commit<JournalState, FileStats>;

/// Writes the `changes` anew. `edit` gets them a piece at a time, each with all the changes of its keys,
/// and must return them sorted by key.
pub fn rewrite_files(
    changes: &JournalSnapshot,
    budget: MemoryBudget,
    uploads: &Uploads,
    edit: impl Fn(SortedBatch) -> Result<SortedBatch> + Sync,
) -> Result<Vec<JournalFile>> {
    let mut files = Vec::new();
    for range in changes.key_ranges(budget.read_bytes() / 2 / changes.bytes_per_row() + 1)? {
        let parts = changes.read_parts(changes.schema(), KeySelection::Range(&range))?;
        let rows = parts.iter().map(SortedBatch::len).sum();
        let file_rows = budget.file_rows(rows, parts.iter().map(SortedBatch::bytes).sum());
        let pieces = SortedBatch::merge_into_pieces(changes.schema(), parts, file_rows)?;
        let written = pieces.into_par_iter().with_max_len(1).map(|piece| match edit(piece)? {
            edited if edited.len() == 0 => Ok(None),
            edited => write_file(&edited, changes.key(), uploads).map(Some),
        });
        files.extend(written.filter_map(Result::transpose).collect::<Result<Vec<_>>>()?);
    }
    Ok(files)
}

impl Journal {
    /// A commit that puts the edited `changes` in the place of their files, for the caller to complete.
    pub(super) fn rewrite(
        &self,
        operation: Operation,
        changes: &JournalSnapshot,
        budget: MemoryBudget,
        edit: impl Fn(SortedBatch) -> Result<SortedBatch> + Sync,
    ) -> Result<JournalCommit> {
        let mut commit = self.table.begin(operation)?;
        commit.schema = changes.schema().clone();
        commit.added = rewrite_files(changes, budget, &commit.uploads, edit)?;
        commit.removed = changes.segments().filter_map(Segment::file).cloned().collect();
        commit.state.rows -= changes.rows() as u64;
        commit.state.rows += commit.added.iter().map(|file| file.stats.rows as u64).sum::<u64>();
        Ok(commit)
    }
}
