//! Plans a merge: which of the journal's changes to read, and how many shards to merge at a time.

use arrow::array::{Array, BinaryArray};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::in_order::{MergedChanges, MergedUpTo};
use super::new_rows::write_new_rows;
use super::open_files::OpenFiles;
use super::pending::{self, Schedule};
use super::shard_merge::{ShardMerge, ShardResult};
use super::shards::{self, FileSizes, KeySamples, Shard, range_of, windows};
use super::state::DimensionFile;
use super::{DimensionTable, FactKeys};
use crate::error::Result;
use crate::journal::JournalSnapshot;
use crate::model::budget::MemoryBudget;
use crate::model::change::Truncate;
use crate::model::sorted::KeySelection;
use crate::rules::{AddedColumns, Layout, Rules, Truncates};
use crate::storage::Uploads;

/// What becomes of the table's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Strategy {
    /// Only those with rows that change are replaced.
    Patch,
    /// All are replaced. Their ids are compared with the new ones, to count and list what has moved.
    Replace,
    /// All are replaced unread, since their ids are of another journal or cannot be read.
    Discard,
}

/// All that a plan is made from, besides the table and the journal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MergeSettings {
    pub(super) rules: Rules,
    pub(super) strategy: Strategy,
    /// The last change that the table reflects.
    pub(super) last_change_id: i64,
    pub(super) schedule: Schedule,
    pub(super) sizes: FileSizes,
    /// Whether each shard is to list the keys that it has merged, for the Change Data Feed.
    pub(super) lists_keys: bool,
    /// Whether a fact table holds ids of this table.
    pub(super) has_facts: bool,
    pub(super) has_deletion_vectors: bool,
}

impl MergeSettings {
    /// Whether this merge may mark rows as deleted.
    pub(super) fn marks_rows(&self) -> bool {
        self.has_deletion_vectors && self.strategy == Strategy::Patch
    }
}

/// Merges shards in other processes.
pub trait ShardRunner: Sync {
    /// One result for each shard, in order. `uploads` takes charge of the files that they name.
    fn merge_shards(
        &self,
        plan: &MergePlan,
        shards: &[Shard],
        uploads: &Uploads,
        budget: MemoryBudget,
    ) -> Result<Vec<ShardResult>>;
}

pub struct MergePlan<'a> {
    pub table: &'a DimensionTable,
    pub journal: &'a JournalSnapshot,
    pub settings: MergeSettings,
    pub(super) layout: Layout,
    /// Those of the rows that are read from the table. In a rebuild, they may differ from the layout's.
    pub(super) stored_names: AddedColumns,
    pub(super) open_files: OpenFiles<'a>,
    /// Whether every key starts from nothing, as in a rebuild or after a late truncate.
    pub(super) replays_all: bool,
    /// The changes to apply.
    pub(super) incoming: JournalSnapshot,
    pub(super) truncates: Truncates,
    pub(super) new_truncates: Truncates,
    /// The latest time that the table reflects. Facts before it may carry its ids already.
    pub(super) merged_until: Option<i64>,
    pub(super) merged: MergedChanges,
    /// Only for a fact table.
    pub(super) fact_keys: Option<&'a FactKeys<'a>>,
}

impl<'a> MergePlan<'a> {
    pub fn new(
        table: &'a DimensionTable,
        journal: &'a JournalSnapshot,
        settings: MergeSettings,
    ) -> Result<Self> {
        let earlier = journal.until(settings.last_change_id);
        let watermark = MergedUpTo::of_changes(&earlier);
        let truncates = &journal.state().truncates;
        let (old_truncates, new_truncates): (Vec<_>, Vec<_>) =
            truncates.iter().cloned().partition(|truncate| truncate.id <= settings.last_change_id);
        // A late truncate concerns every key.
        let has_late_truncate = watermark.is_some_and(|watermark| {
            new_truncates.iter().any(|new| watermark.is_not_passed_by(&new.sequence, new.time))
        });
        let horizons = settings.schedule.horizons;
        let precedes_a_lapse =
            |new: &Truncate| !pending::with_ends(&earlier, &(new.time..=horizons.new)).is_empty();
        let has_due_truncate = old_truncates.iter().any(|old| horizons.between().contains(&old.time));
        let replays_all = settings.strategy != Strategy::Patch
            || has_late_truncate
            || has_due_truncate
            || new_truncates.iter().any(precedes_a_lapse);
        // Nothing refers to a fact table's own ids, so it lists no moves.
        let is_fact = !settings.rules.surrogate_keys.is_empty();
        let merged_until = if settings.strategy == Strategy::Discard || is_fact {
            None
        } else {
            watermark.map(|watermark| watermark.time.min(horizons.old).min(horizons.new))
        };

        let incoming = if replays_all { journal.clone() } else { journal.after(settings.last_change_id) };
        let earlier = if replays_all { journal.until(0) } else { earlier };
        let inheriting_keys = earlier.keys_inheriting_since(&incoming)?;
        let layout = Layout::new(&settings.rules, journal.key(), journal.schema())?;
        let stored_names = match table.state() {
            Some(state) if settings.strategy == Strategy::Replace => state.rules.added_columns(),
            _ => layout.added.clone(),
        };
        Ok(Self {
            table,
            stored_names,
            journal,
            open_files: OpenFiles::new(table, &layout)?,
            layout,
            settings,
            replays_all,
            incoming,
            truncates: Truncates::new(truncates.iter().cloned()),
            new_truncates: Truncates::new(new_truncates),
            merged_until,
            fact_keys: None,
            merged: MergedChanges {
                due_keys: pending::keys_due(&earlier, &horizons.between())?,
                horizon: horizons.new,
                changes: earlier,
                truncates: old_truncates,
                inheriting_keys,
            },
        })
    }

    /// Ranges that cover all keys.
    pub(super) fn shards(&self) -> Result<Vec<Shard>> {
        let files = if self.settings.strategy == Strategy::Patch { self.table.files() } else { &[] };
        let sizes = self.settings.sizes;
        let changes = self.incoming.sample_keys_by_weight(sizes.most_rows(), self.usual_row_bytes())?;
        let recent =
            if self.settings.marks_rows() { Some(self.open_files.sample_recent_keys(sizes)?) } else { None };
        Ok(shards::divide(files, &KeySamples { changes, recent }, sizes))
    }

    /// What the shard's new changes take in memory.
    pub fn bytes_of(&self, shard: &Shard) -> usize {
        shard.changes * self.usual_row_bytes()
    }

    /// The sizes of files follow from the journal's average, so longer changes than that must count as several.
    fn usual_row_bytes(&self) -> usize {
        self.incoming.bytes_per_row().min(self.journal.bytes_per_row())
    }

    /// Merges `shards`, which lie side by side, and calls `on_done` after each. Without `uploads` it only counts.
    pub fn merge(
        &self,
        shards: &[Shard],
        uploads: Option<&Uploads>,
        budget: MemoryBudget,
        on_done: &(dyn Fn() + Sync),
    ) -> Result<Vec<ShardResult>> {
        let mut results = Vec::new();
        for window in windows(shards, budget.read_bytes(), |shard| self.bytes_of(shard)) {
            let range = range_of(window);
            let new = self.incoming.read_parts(&self.layout.input, KeySelection::Range(&range))?;
            let keys_to_replay = self.merged.keys_to_replay(&self.layout, &new, &range)?;
            // The whole past of the late keys is read too, so they may need smaller steps.
            let bytes_per_key = self.bytes_per_key(&keys_to_replay.all);
            let bytes_held = |shard: &Shard| {
                let stored_row_bytes = shard.live_file.as_ref().map_or(0, DimensionFile::stored_row_bytes);
                let past_bytes =
                    shard.range.rows_of(&keys_to_replay.all).len() * bytes_per_key.max(stored_row_bytes);
                // Where rows are marked, their successors wait for the end of the step.
                past_bytes + if self.settings.marks_rows() { self.bytes_of(shard) } else { 0 }
            };
            for step in windows(window, budget.small_read_bytes(), bytes_held) {
                let past = self.merged.read_past(&self.layout, &keys_to_replay, &range_of(step), &new)?;
                let merged = step.par_iter().with_max_len(1).map(|shard| {
                    let new: Vec<_> = new.iter().filter_map(|part| part.within(&shard.range)).collect();
                    let result =
                        ShardMerge { plan: self, shard, uploads }.run(&new, past.within(&shard.range));
                    on_done();
                    result
                });
                let mut merged = merged.collect::<Result<Vec<_>>>()?;
                let new_rows: Vec<_> =
                    merged.iter_mut().filter_map(|result| result.new_rows.take()).collect();
                if let Some(uploads) = uploads {
                    merged[0].added.extend(write_new_rows(self, &new_rows, uploads)?);
                }
                results.extend(merged);
                self.open_files.close_up_to(&range_of(step));
            }
        }
        Ok(results)
    }

    /// About what one key's journaled changes take in memory.
    fn bytes_per_key(&self, keys_to_replay: &BinaryArray) -> usize {
        let living_keys: usize = self
            .table
            .files()
            .iter()
            .map(|file| file.unmarked_rows().saturating_sub(file.stats.closed))
            .sum();
        self.journal.bytes() / living_keys.max(keys_to_replay.len()).max(1)
    }
}
