//! Carries out one shard's edits: by writing its live file again or, with deletion vectors, by marking rows.

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::concat_batches;

use super::history::HistoryEdits;
use super::marks::Marks;
use super::plan::MergePlan;
use super::rewrite::{FileRewrite, OldFile, ReusableChunks, RowEdit, RowUpdate};
use super::shard_merge::ShardResult;
use super::shards::Shard;
use super::state::FileKind;
use super::stored::{RowAddress, RowFile, read_at};
use crate::error::Result;
use crate::model::gather::gather;
use crate::model::sorted::KeySelection;
use crate::rules::{ColumnGroups, Edit, MergeOutput};
use crate::storage::Uploads;

/// Closing a version takes its whole old row. From one row in this many on, reading those rows costs
/// more than copying a local file.
const COPY_FROM_ONE_IN: usize = 32;

pub struct ShardWrite<'a> {
    plan: &'a MergePlan<'a>,
    shard: &'a Shard,
    live_file: Option<OldFile<'a>>,
    /// The rows that the edits and additions draw on.
    fresh: RecordBatch,
    /// The fresh rows to add, in key order.
    added: Vec<u32>,
    live_edits: Vec<RowEdit>,
    /// To rows in recent and history files.
    other_edits: Vec<RowEdit>,
    pub reusable: Option<ReusableChunks<'a>>,
}

impl<'a> ShardWrite<'a> {
    /// One that changes no row.
    pub fn new(plan: &'a MergePlan<'a>, shard: &'a Shard, live_file: Option<OldFile<'a>>) -> Self {
        Self {
            plan,
            shard,
            live_file,
            fresh: RecordBatch::new_empty(plan.layout.schema.clone()),
            added: Vec::new(),
            live_edits: Vec::new(),
            other_edits: Vec::new(),
            reusable: None,
        }
    }

    /// `addresses` says where each of the `stored` rows lies.
    pub fn with_edits(
        mut self,
        output: MergeOutput,
        stored: &RecordBatch,
        addresses: &[RowAddress],
    ) -> Result<Self> {
        let ends = self.plan.stored_names.ends(stored)?;
        for edit in output.edits {
            let (stored, update) = match edit {
                Edit::Add { fresh } => {
                    self.added.push(fresh);
                    continue;
                }
                Edit::Change { stored, fresh, groups } => {
                    (stored as usize, Some(RowUpdate { fresh_row: fresh, columns: groups }))
                }
                Edit::Remove { stored } => (stored as usize, None),
            };
            let was_closed = ends.as_ref().is_some_and(|ends| ends.is_valid(stored));
            let edit = RowEdit { address: addresses[stored], update, was_closed };
            if edit.address.file == RowFile::Live {
                self.live_edits.push(edit);
            } else {
                self.other_edits.push(edit);
            }
        }
        Ok(Self { fresh: output.fresh, ..self })
    }

    pub fn run(mut self, uploads: &Uploads, result: &mut ShardResult) -> Result<()> {
        let other_edits = std::mem::take(&mut self.other_edits);
        let compacts = self.shard.compacts;
        if !self.plan.settings.marks_rows() {
            if !other_edits.is_empty() {
                result.history_edits = Some(HistoryEdits::new(other_edits, &self.fresh)?);
            }
            if self.added.is_empty() && self.live_edits.is_empty() {
                return Ok(());
            }
            return self.rewrite_live_file(compacts, uploads, result);
        }

        let compacts = compacts || self.changes_most_rows();
        if !compacts && !self.is_faster_to_copy() {
            let edits = [other_edits, std::mem::take(&mut self.live_edits)].concat();
            self.mark(edits, &mut result.marks)?;
            result.new_rows = Some(self.fresh);
            return Ok(());
        }
        self.added.extend(other_edits.iter().filter_map(|edit| Some(edit.update?.fresh_row)));
        self.added.sort_unstable();
        self.mark(other_edits, &mut result.marks)?;
        if compacts {
            self.take_in_recent_rows(&mut result.marks)?;
        }
        self.rewrite_live_file(compacts, uploads, result)
    }

    /// Writes the live file anew though none of its rows has changed.
    pub fn compact(mut self, uploads: &Uploads, result: &mut ShardResult) -> Result<()> {
        self.take_in_recent_rows(&mut result.marks)?;
        self.rewrite_live_file(true, uploads, result)
    }

    fn changes_most_rows(&self) -> bool {
        let living_rows = self.shard.live_file.as_ref().map_or(0, |file| file.unmarked_rows());
        self.live_edits.len().max(self.added.len()) > living_rows / 2
    }

    fn is_faster_to_copy(&self) -> bool {
        let Some(file) = &self.shard.live_file else { return false };
        let only_closes =
            |edit: &RowEdit| edit.update.is_some_and(|update| update.columns == ColumnGroups::END);
        let closed_rows = self.live_edits.iter().filter(|edit| only_closes(edit)).count();
        file.file.deletion_vector.is_none()
            && !self.plan.table.location().is_remote()
            && closed_rows * COPY_FROM_ONE_IN >= self.plan.settings.sizes.file_rows.max(COPY_FROM_ONE_IN)
            && closed_rows == self.live_edits.len()
    }

    fn rewrite_live_file(self, compacts: bool, uploads: &Uploads, result: &mut ShardResult) -> Result<()> {
        let mut rewrite = FileRewrite::new(self.plan, uploads, self.live_file, &self.fresh)?;
        rewrite.added = self.added;
        rewrite.edits = self.live_edits;
        rewrite.reusable = self.reusable;
        let range = &self.shard.range;
        result.added = if compacts { rewrite.compact(range)? } else { rewrite.write_live(range)? };
        result.replaced.extend(self.shard.live_file.as_ref().map(|file| file.name().to_owned()));
        Ok(())
    }

    /// Marks the rows of the `edits`. The fresh rows then replace them, so they get the values that they lack.
    fn mark(&mut self, mut edits: Vec<RowEdit>, marks: &mut Marks) -> Result<()> {
        let open = |file| self.plan.file_of(file, self.live_file.as_ref());
        edits.sort_unstable_by_key(|edit| edit.address);
        for in_group in edits.chunk_by(|a, b| a.address.is_in_group_of(b.address)) {
            let first = in_group[0].address;
            marks.add(&open(first.file)?, first.group as usize, in_group.iter().map(|edit| edit.address.row));
        }

        // The rules leave the key and tracked columns NULL in a row that keeps their values. Those come
        // from the old rows, which are numbered after the fresh ones.
        let fresh_rows = self.fresh.num_rows();
        let mut sources: Vec<u32> = (0..fresh_rows as u32).collect();
        let mut addresses = Vec::new();
        for edit in &edits {
            if let Some(update) = edit.update
                && !update.columns.has(ColumnGroups::TRACKED)
            {
                sources[update.fresh_row as usize] = (fresh_rows + addresses.len()) as u32;
                addresses.push(edit.address);
            }
        }
        if addresses.is_empty() {
            return Ok(());
        }
        let layout = &self.plan.layout;
        let old_rows = read_at(&addresses, &layout.key_and_tracked_columns(), open)?;

        let sources = UInt32Array::from(sources);
        let mut columns = self.fresh.columns().to_vec();
        for (field, old_values) in old_rows.schema_ref().fields().iter().zip(old_rows.columns()) {
            let index = layout.schema.index_of(field.name())?;
            columns[index] = gather(&[columns[index].clone(), old_values.clone()], Some(&sources))?;
        }
        self.fresh = RecordBatch::try_new(layout.schema.clone(), columns)?;
        Ok(())
    }

    /// Moves the shard's rows out of the recent files, except those that are marked already.
    fn take_in_recent_rows(&mut self, marks: &mut Marks) -> Result<()> {
        let MergePlan { table, layout, open_files, .. } = self.plan;
        if !self.plan.settings.marks_rows() {
            return Ok(());
        }
        let wanted = KeySelection::Range(&self.shard.range);
        let mut parts = vec![self.fresh.clone()];
        for (index, file) in table.files().iter().enumerate() {
            if file.stats.kind != FileKind::Recent || !file.stats.may_hold(wanted) {
                continue;
            }
            let data = marks.applied_to(open_files.get(index)?.data.clone());
            let (found, rows) = data.find(0, &layout.schema, &layout.key, wanted)?;
            marks.add(&data, 0, rows.values().iter().copied());
            parts.push(found.batch);
        }
        if parts.len() > 1 {
            let first_row = self.fresh.num_rows() as u32;
            self.fresh = concat_batches(&layout.schema, &parts)?;
            self.added.extend(first_row..self.fresh.num_rows() as u32);
        }
        Ok(())
    }
}
