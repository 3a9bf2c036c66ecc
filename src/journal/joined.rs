//! The journal of a joined dimension, whose changes are worked out from other journals and not read from a source.

use std::sync::Arc;

use arrow::array::{BinaryArray, Int64Array};
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::files::write_file;
use super::rewrite::{JournalCommit, rewrite_files};
use super::{Journal, JournalSnapshot, RecentLoad};
use crate::error::Result;
use crate::model::arrays::{byte_size, column, integers, with_column};
use crate::model::budget::MemoryBudget;
use crate::model::change::CHANGE_ID;
use crate::model::sorted::{KeySelection, SortedBatch};
use crate::storage::{Commit, Operation, Uploads, sidecar};

/// What a joined journal reflects. The serialized names are part of the storage format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JoinedState {
    /// A short hash of the joins, with the values of their variables.
    pub definition: u32,
    /// The dimension's own feed, and then that of each join.
    pub feeds: Vec<FeedPosition>,
    /// The journal no longer shows what was known before this time.
    pub rewritten_at: Option<i64>,
}

/// How far a feed's journal had come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FeedPosition {
    pub journal_id: String,
    pub revision: u64,
    pub erasures: u64,
    pub last_change_id: i64,
    /// The time of the load that brought it there. After a RESTORE, other changes get the same ids.
    pub loaded_at: Option<i64>,
}

impl FeedPosition {
    pub fn of(journal: &JournalSnapshot) -> Self {
        let state = journal.state();
        Self {
            journal_id: state.id.clone(),
            revision: state.revision,
            erasures: state.erasures.count,
            last_change_id: state.last_change_id,
            loaded_at: state.loads.last().map(|load| load.loaded_at),
        }
    }

    /// Whether the journal has at most gained changes since it stood at `earlier`.
    pub fn has_only_grown_since(&self, earlier: &Self) -> bool {
        self.journal_id == earlier.journal_id
            && self.revision == earlier.revision
            && self.erasures == earlier.erasures
            && self.last_change_id >= earlier.last_change_id
    }
}

/// Collects one commit to a joined journal.
pub struct JoinedWriter {
    commit: JournalCommit,
    budget: MemoryBudget,
    new_changes: u64,
}

impl JoinedWriter {
    /// A journal that is yet to be made gives out ids above `last_used_id`.
    pub fn new(
        journal: &Journal,
        schema: &SchemaRef,
        key: &[String],
        last_used_id: i64,
        budget: MemoryBudget,
    ) -> Self {
        let mut state = journal.state().cloned().unwrap_or_default();
        if journal.state().is_none() {
            state.id = uuid::Uuid::new_v4().to_string();
            state.last_change_id = last_used_id;
        }
        state.key = key.to_vec();
        let commit = Commit::new(Operation::Append, schema.clone(), state, Uploads::new(journal.location()));
        Self { commit, budget, new_changes: 0 }
    }

    /// Has the commit take the place of all that the `journal` holds.
    pub fn replace_all(&mut self, journal: &Journal) {
        self.commit.operation = Operation::Overwrite("a feed or a join has changed");
        self.commit.removed = journal.table().all_files().cloned().collect();
        self.commit.state.rows = 0;
        self.require_replay();
    }

    /// Takes the changes of the sorted `keys` out of the `journal`, by writing again the files that hold any.
    pub fn remove(&mut self, journal: &JournalSnapshot, keys: &BinaryArray) -> Result<()> {
        let wanted = KeySelection::Keys(keys);
        let candidates = journal.only(|segment| segment.stats().may_hold(wanted));
        let files = candidates.search(&[], |segment, rows| {
            let has_any = !wanted.rows_of(&rows.keys).is_empty();
            match segment.file() {
                Some(file) if has_any => Ok(vec![file.clone()]),
                _ => Ok(Vec::new()),
            }
        })?;
        let holders = journal.only_files(|name| files.iter().any(|file| file.name == name));
        let kept = rewrite_files(&holders, self.budget, &self.commit.uploads, |rows| {
            let unwanted = wanted.rows_of(&rows.keys);
            rows.filter(|row| unwanted.binary_search(&(row as u32)).is_err())
        })?;
        let commit = &mut self.commit;
        commit.operation = Operation::Overwrite("a feed has lost changes");
        commit.state.rows += kept.iter().map(|file| file.stats.rows as u64).sum::<u64>();
        commit.state.rows -= holders.rows() as u64;
        commit.added.extend(kept);
        commit.removed.extend(files);
        Ok(())
    }

    /// Obliges the dimension to replay the journal.
    pub fn require_replay(&mut self) {
        self.commit.state.revision += 1;
    }

    /// Makes the commit an erasure, and has the dimension purge the keys that its `own_feed` has forgotten.
    pub fn erase(&mut self, own_feed: &JournalSnapshot) -> Result<()> {
        self.commit.is_erasure = true;
        let erasures = &mut self.commit.state.erasures;
        erasures.count += 1;
        erasures.keys.clear();
        let forgotten = own_feed.forgotten_rows_for_any_id()?;
        if forgotten.num_rows() > 0 {
            sidecar::append_rows(&self.commit.uploads, &mut erasures.keys, &forgotten)?;
        }
        Ok(())
    }

    /// Writes the `parts`, which have no key in common. A change without an id gets the next.
    pub fn add(&mut self, parts: Vec<SortedBatch>) -> Result<()> {
        let mut pieces = Vec::new();
        for mut part in parts.into_iter().filter(|part| part.len() > 0) {
            let known_ids = integers(column(&part.batch, CHANGE_ID)?)?;
            let ids = known_ids.iter().map(|id| id.unwrap_or_else(|| self.next_id()));
            part.batch = with_column(&part.batch, CHANGE_ID, Arc::new(Int64Array::from_iter_values(ids)))?;
            self.commit.state.rows += part.len() as u64;
            let file_rows = self.budget.file_rows(part.len(), byte_size(&part.batch));
            pieces.extend(SortedBatch::merge_into_pieces(&self.commit.schema, vec![part], file_rows)?);
        }
        let commit = &self.commit;
        let files = pieces.par_iter().map(|piece| write_file(piece, &commit.state.key, &commit.uploads));
        let files = files.collect::<Result<Vec<_>>>()?;
        self.commit.added.extend(files);
        Ok(())
    }

    fn next_id(&mut self) -> i64 {
        self.new_changes += 1;
        self.commit.state.last_change_id += 1;
        self.commit.state.last_change_id
    }

    pub fn commit(mut self, journal: &mut Journal, joined: JoinedState, loaded_at: i64) -> Result<()> {
        let state = &mut self.commit.state;
        state.joined = Some(joined);
        if self.new_changes > 0 {
            state.loads = vec![RecentLoad { loaded_at, files: 0, changes: self.new_changes, rejects: 0 }];
        }
        journal.table.commit(self.commit)
    }
}
