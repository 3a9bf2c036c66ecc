//! One shard's merge: reads its stored rows, runs the rules, and writes what they changed.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::history::HistoryEdits;
use super::marks::Marks;
use super::past::{Past, Rewound};
use super::plan::{MergePlan, Strategy};
use super::rewrite::{OldFile, ReusableChunks};
use super::shard_write::ShardWrite;
use super::shards::Shard;
use super::state::{DimensionFile, FileKind};
use super::stored::{RowAddress, RowFile, RowFinder, read_at};
use crate::error::{Error, Result};
use crate::model::arrays::batch_of;
use crate::model::change::ChangeColumns;
use crate::model::ipc::IpcBatch;
use crate::model::order::is_keyless;
use crate::model::sorted::{KeySelection, SortedBatch, key_set, rows_of_key, seek};
use crate::rules::{self, Counts, IdChange, MergeInput, MergeScope, ReplayedKeys, RewoundKeys, UnsentValues};
use crate::storage::{DataFile, Uploads};

pub struct ShardMerge<'a> {
    pub plan: &'a MergePlan<'a>,
    pub shard: &'a Shard,
    /// `None` to count the changes and write nothing.
    pub uploads: Option<&'a Uploads>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ShardResult {
    pub(super) counts: Counts,
    /// How many rows are added, changed or removed.
    pub(super) edits: usize,
    pub added: Vec<DimensionFile>,
    /// The names of the files that those replace.
    pub(super) replaced: Vec<String>,
    pub(super) marks: Marks,
    /// The rows that go into no live file, until they are written along with those of other shards.
    #[serde(skip)]
    pub(super) new_rows: Option<RecordBatch>,
    /// History files span several shards, so they are edited once all are done.
    pub(super) history_edits: Option<HistoryEdits>,
    pub(super) moves: Option<IpcBatch>,
    pub(super) id_changes: Vec<IdChange>,
    /// The keys that were merged, as one column, if they were asked for and are not the whole range.
    pub(super) keys: Option<IpcBatch>,
}

impl ShardMerge<'_> {
    /// `new` has the shard's new changes.
    pub fn run(&self, new: &[SortedBatch], mut past: Past) -> Result<ShardResult> {
        let plan = self.plan;
        let layout = &plan.layout;
        let parts = [&past.parts, new].concat();
        let stale_keys = plan.fact_keys.map(|facts| self.shard.range.slice(&facts.stale_keys));
        let stale_keys = stale_keys.filter(|keys| !keys.is_empty());
        if parts.is_empty() && stale_keys.is_none() && !plan.concerns_all_keys() {
            return Ok(ShardResult::default());
        }
        let linked = plan.journal.with_old_keys(SortedBatch::merge(&layout.input, &parts)?, &layout.input)?;
        let changes = &linked.changes;
        let replayed_keys = key_set(past.replayed.iter().chain(&linked.added_keys).flatten());
        let unsent = UnsentValues::of(layout, &changes.batch)?;

        let keys = match &stale_keys {
            Some(stale_keys) => key_set(changes.keys.iter().chain(stale_keys).flatten()),
            None => changes.keys.clone(),
        };
        let live_file = self.open_live_file(&keys)?;
        let (stored, addresses) = self.read_stored_rows(
            live_file.as_ref(),
            &keys,
            &unsent.names(&changes.batch),
            &replayed_keys,
            past.rewound.as_ref(),
        )?;

        let ended_lives = self.changes_of_ended_lives(changes, &stored, &replayed_keys)?;
        if !ended_lives.is_empty() {
            past.replayed =
                key_set(ended_lives.iter().flat_map(|part| &part.keys).chain(&past.replayed).flatten());
            past.parts.extend(ended_lives);
            return self.run(new, past);
        }

        let input = MergeInput {
            layout,
            changes,
            unsent: &unsent,
            stored: &stored,
            stored_names: &plan.stored_names,
            horizons: plan.settings.schedule.horizons,
            replayed: if plan.replays_all { ReplayedKeys::All } else { ReplayedKeys::Keys(&replayed_keys) },
            rewound: past
                .rewound
                .as_ref()
                .map(|rewound| RewoundKeys { keys: &rewound.keys, time: rewound.time }),
            old_keys: &linked.old_keys,
            truncates: &plan.truncates,
            new_truncates: &plan.new_truncates,
            last_change_id: plan.settings.last_change_id,
        };
        let replaces = plan.settings.strategy != Strategy::Patch;
        let read_stored = |rows: &[u32], schema: &SchemaRef| {
            let wanted: Vec<_> = rows.iter().map(|&row| addresses[row as usize]).collect();
            read_at(&wanted, schema, |file| plan.file_of(file, live_file.as_ref()))
        };
        let mut output = rules::merge(
            &input,
            &MergeScope {
                range: &self.shard.range,
                replaces,
                merged_until: plan.merged_until,
                read_stored: Some(&read_stored),
                stale_keys: stale_keys.as_ref(),
                lists_id_changes: plan.logs_ids(),
            },
        )?;
        if let Some(facts) = plan.fact_keys {
            facts.fill(layout, &mut output, &stored.batch)?;
        }

        let mut result = ShardResult {
            counts: output.counts,
            edits: output.edits.len(),
            moves: output.moves.clone().map(IpcBatch),
            id_changes: std::mem::take(&mut output.id_changes),
            ..ShardResult::default()
        };
        if plan.settings.lists_keys && !plan.concerns_all_keys() && !output.edits.is_empty() {
            let keys: ArrayRef = Arc::new(self.shard.range.slice(&keys));
            result.keys = Some(IpcBatch(batch_of([("key", keys)])?));
        }
        if let Some(uploads) = self.uploads
            && !output.edits.is_empty()
        {
            let mut write =
                ShardWrite::new(plan, self.shard, live_file).with_edits(output, &stored.batch, &addresses)?;
            if self.shard.live_file.is_none() {
                let journal_file = plan.incoming.file_with_arrays_of(&changes.batch)?;
                write.reusable = journal_file.map(|file| ReusableChunks { file, changes: &changes.batch });
            }
            write.run(uploads, &mut result)?;
        }
        Ok(result)
    }

    /// The earlier changes of the keys that have no current row to continue from, if the rules need those.
    fn changes_of_ended_lives(
        &self,
        changes: &SortedBatch,
        stored: &SortedBatch,
        replayed_keys: &BinaryArray,
    ) -> Result<Vec<SortedBatch>> {
        let MergePlan { layout, merged, .. } = self.plan;
        if merged.changes.is_empty() || self.plan.replays_all {
            return Ok(Vec::new());
        }
        let needs_all_keys = layout.needs_ended_lives();
        let columns = ChangeColumns::of(&changes.batch)?;
        let concerned =
            (0..changes.len()).filter(|&row| needs_all_keys || columns.keeps_values_of_deleted_row(row));
        let concerned = concerned.map(|row| changes.keys.value(row)).dedup().collect_vec();
        if concerned.is_empty() {
            return Ok(Vec::new());
        }
        let ends = layout.added.ends(&stored.batch)?;
        let deleted = layout.added.deleted_flags(&stored.batch);
        let is_current = |row: usize| {
            ends.as_ref().is_none_or(|ends| ends.is_null(row))
                && deleted.is_none_or(|deleted| !deleted.value(row))
        };
        let mut stored_row = 0;
        let mut keys = Vec::new();
        for key in concerned {
            stored_row = seek(&stored.keys, stored_row, key);
            let has_current_row = rows_of_key(&stored.keys, stored_row, key).any(is_current);
            if !has_current_row && !is_keyless(key) && !KeySelection::Keys(replayed_keys).contains(key) {
                keys.push(key);
            }
        }
        merged.changes.read_parts(&layout.input, KeySelection::Keys(&BinaryArray::from_iter_values(keys)))
    }

    fn merged_keys<'k>(&'k self, keys: &'k BinaryArray) -> KeySelection<'k> {
        if self.plan.concerns_all_keys() {
            KeySelection::Range(&self.shard.range)
        } else {
            KeySelection::Keys(keys)
        }
    }

    fn open_live_file(&self, keys: &BinaryArray) -> Result<Option<OldFile<'_>>> {
        let Some(entry) = &self.shard.live_file else { return Ok(None) };
        let layout = &self.plan.layout;
        let mut file = OldFile::open(self.plan.table, entry)?;
        // Closing a version takes its whole row, and one round trip costs more than the pages that go unused.
        if self.plan.settings.marks_rows() && layout.keeps_history {
            file.data = file.data.fetch_keys(&layout.schema, &layout.key, self.merged_keys(keys))?;
        }
        Ok(Some(file))
    }

    /// The rows that the rules may continue from or replace, with only the columns that they need.
    fn read_stored_rows(
        &self,
        live_file: Option<&OldFile>,
        keys: &BinaryArray,
        unsent_columns: &[String],
        replayed_keys: &BinaryArray,
        rewound: Option<&Rewound>,
    ) -> Result<(SortedBatch, Vec<RowAddress>)> {
        let MergePlan { table, layout, .. } = self.plan;
        let strategy = self.plan.settings.strategy;
        let schema = match strategy {
            Strategy::Replace => layout.identity_columns(table.schema(), &self.plan.stored_names),
            Strategy::Patch | Strategy::Discard => layout.stored_columns(unsent_columns),
        };
        let mut finder = RowFinder::new(&schema, &layout.key);
        if strategy == Strategy::Discard {
            return finder.finish();
        }
        let merged_keys = self.merged_keys(keys);
        if let Some(live_file) = live_file {
            finder.search(&live_file.data, RowFile::Live, merged_keys)?;
        }
        // Closed rows change only for a replayed key, unless a column follows the life's latest value.
        let closed_keys = if self.plan.replays_all || layout.rewrites_past() {
            merged_keys
        } else {
            KeySelection::Keys(replayed_keys)
        };
        // A rewound key needs the rows that were closed after the position that it goes back to.
        let rewound_keys = rewound.iter().flat_map(|rewound| &rewound.keys);
        let late_keys = key_set(replayed_keys.iter().chain(rewound_keys).flatten());
        let was_written_since = |file: &DimensionFile| {
            rewound
                .is_some_and(|rewound| file.stats.last_change_id.is_none_or(|id| id > rewound.last_change_id))
        };
        for (index, file) in table.files().iter().enumerate() {
            let wanted = match file.stats.kind {
                FileKind::Live if strategy == Strategy::Patch => continue,
                FileKind::Recent => merged_keys,
                FileKind::History if was_written_since(file) => KeySelection::Keys(&late_keys),
                _ => closed_keys,
            };
            if !file.stats.may_hold(wanted) {
                continue;
            }
            let file = self.plan.open_files.get(index)?;
            if file.may_hold(wanted) {
                finder.search(&file.data, RowFile::Listed(index), wanted)?;
            }
        }
        for file in table.foreign_files() {
            finder.search(&table.open_file(file)?, RowFile::Foreign, closed_keys)?;
        }
        finder.finish()
    }
}

impl MergePlan<'_> {
    pub(super) fn file_of(&self, file: RowFile, live_file: Option<&OldFile>) -> Result<DataFile> {
        match file {
            RowFile::Live if let Some(live_file) = live_file => Ok(live_file.data.clone()),
            RowFile::Listed(index) => Ok(self.open_files.get(index)?.data.clone()),
            _ => Err(Error::storage("a row in another engine's file cannot be edited")),
        }
    }

    /// Whether even keys without a new change may get other rows.
    pub(super) fn concerns_all_keys(&self) -> bool {
        self.replays_all || !self.new_truncates.is_empty()
    }
}
