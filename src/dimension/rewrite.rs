//! Writes a file's successors: its rows with the edits applied, encoding as little as it can.

use std::ops::Range;

use arrow::array::{BinaryArray, RecordBatch};
use serde::{Deserialize, Serialize};

use super::DimensionTable;
use super::plan::MergePlan;
use super::row_pool::RowPool;
use super::shards::FileSizes;
use super::state::{DimensionFile, FileKind, FileStats};
use super::stored::RowAddress;
use crate::error::Result;
use crate::model::bounds::Bounds;
use crate::model::order::encode_keys;
use crate::model::row_sizes::RowSizes;
use crate::model::sorted::{KeyRange, even_share};
use crate::rules::{ColumnGroups, Layout};
use crate::storage::{DataFile, FileWriter, Uploads};

/// A guess at a row's size in a file, where there is no earlier file to go by.
const USUAL_ROW_BYTES: usize = 80;

/// What is to become of a stored row.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct RowEdit {
    pub address: RowAddress,
    /// `None` if the row goes.
    pub update: Option<RowUpdate>,
    pub was_closed: bool,
}

/// These columns take their values from this fresh row.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct RowUpdate {
    pub fresh_row: u32,
    pub columns: ColumnGroups,
}

pub struct OldFile<'a> {
    entry: &'a DimensionFile,
    pub data: DataFile,
}

impl<'a> OldFile<'a> {
    pub fn open(table: &DimensionTable, entry: &'a DimensionFile) -> Result<Self> {
        Ok(Self { entry, data: table.open_file(&entry.file)? })
    }
}

/// In a first load, many of the dimension's columns are the very arrays that were just encoded for the journal.
pub struct ReusableChunks<'a> {
    pub file: DataFile,
    /// The rows of that file.
    pub changes: &'a RecordBatch,
}

pub struct FileRewrite<'a> {
    pub layout: &'a Layout,
    uploads: &'a Uploads,
    sizes: FileSizes,
    has_deletion_vectors: bool,
    pub old: Option<OldFile<'a>>,
    /// The rows that the rules have built, for the edits and additions to draw on.
    pub fresh: &'a RecordBatch,
    pub edits: Vec<RowEdit>,
    /// The fresh rows to add, in key order.
    pub added: Vec<u32>,
    pub reusable: Option<ReusableChunks<'a>>,
}

impl<'a> FileRewrite<'a> {
    /// One that changes nothing yet.
    pub fn new(
        plan: &'a MergePlan,
        uploads: &'a Uploads,
        old: Option<OldFile<'a>>,
        fresh: &'a RecordBatch,
    ) -> Result<Self> {
        let sizes = plan.settings.sizes;
        let old = match old {
            Some(old) => Some(OldFile { data: old.data.fetch_whole()?, ..old }),
            None => None,
        };
        Ok(Self {
            layout: &plan.layout,
            uploads,
            sizes,
            has_deletion_vectors: plan.settings.has_deletion_vectors,
            old,
            fresh,
            edits: Vec::new(),
            added: Vec::new(),
            reusable: None,
        })
    }

    fn writer(&self, size: usize) -> Result<FileWriter<'_>> {
        let writer = FileWriter::new(&self.layout.schema, &self.layout.key, size)?;
        Ok(if self.has_deletion_vectors { writer.with_uncompressed_integers() } else { writer })
    }

    /// The successors of a live file that has no marked rows and no keys outside `range`.
    pub fn write_live(&self, range: &KeyRange) -> Result<Vec<DimensionFile>> {
        let Some(old) = &self.old else { return self.compact(range) };
        let stats = self.stats_after(&old.entry.stats)?;
        // Taking a row out of a group means encoding all of it, which is most of a compaction.
        let loses_rows = self.edits.iter().any(|edit| edit.update.is_none() && edit.address.group == 0);
        let groups = old.data.groups().end;
        let extends_last_group =
            !self.added.is_empty() && old.data.rows(groups - 1) < self.sizes.open_group_rows();
        if loses_rows
            || self.has_too_much_text()
            || stats.misplaced_rows() > self.sizes.most_misplaced_rows()
            || (extends_last_group && groups == 1)
        {
            return self.compact(range);
        }
        let kept_groups = if extends_last_group { groups - 1 } else { groups };
        let mut writer = self.patch_groups(old, 0..kept_groups)?;
        let mut tail = RowPool::new(self, kept_groups..groups);
        let (rows, _) = tail.rows_in_key_order(range)?;
        if !rows.is_empty() {
            tail.write(&mut writer, &rows)?;
        }
        Ok(vec![writer.finish()?.upload(self.uploads, stats)?])
    }

    /// Whether the rows may be so long that their number says too little about the size of a file.
    fn has_too_much_text(&self) -> bool {
        let old_bytes = self.old.as_ref().map_or(0, |old| old.data.text_bytes());
        let fresh_bytes = RowSizes::of(self.fresh.columns()).varying_bytes(0..self.fresh.num_rows());
        old_bytes + fresh_bytes > self.sizes.most_text_bytes()
    }

    /// The successor of a history file, unless no row is left.
    pub fn write_history(&self) -> Result<Option<DimensionFile>> {
        let Some(old) = &self.old else { return Ok(None) };
        let stats = self.stats_after(&old.entry.stats)?;
        if stats.rows == 0 {
            return Ok(None);
        }
        Ok(Some(self.patch_groups(old, old.data.groups())?.finish()?.upload(self.uploads, stats)?))
    }

    /// Begins a file with these row groups of the old one, each with its edits.
    fn patch_groups(&self, old: &OldFile, groups: Range<usize>) -> Result<FileWriter<'_>> {
        let mut writer = self.writer(old.entry.file.size as usize * 9 / 8)?;
        for group in groups {
            let mut pool = RowPool::new(self, group..group + 1);
            let rows = pool.remaining_rows();
            if !rows.is_empty() {
                pool.write(&mut writer, &rows)?;
            }
        }
        Ok(writer)
    }

    /// The old file's stats with the edits applied and the new rows appended.
    fn stats_after(&self, old: &FileStats) -> Result<FileStats> {
        let is_current = self.layout.added.current_flags(self.fresh);
        let is_closed = |&fresh_row: &u32| is_current.is_some_and(|flags| !flags.value(fresh_row as usize));
        let updated_rows = self.edits.iter().filter_map(|edit| Some(edit.update?.fresh_row));
        let mut stats = old.clone();
        stats.closed += updated_rows.chain(self.added.iter().copied()).filter(is_closed).count();
        stats.closed -= self.edits.iter().filter(|edit| edit.was_closed).count();
        stats.rows += self.added.len();
        stats.rows -= self.edits.iter().filter(|edit| edit.update.is_none()).count();
        stats.appended += self.added.len();
        for &fresh_row in self.added.first().into_iter().chain(self.added.last()) {
            let key = encode_keys(&self.fresh.slice(fresh_row as usize, 1), &self.layout.key)?;
            stats.keys.extend_to(key.value(0).into());
        }
        Ok(stats)
    }

    /// Sorts all rows in `range` into new files, the closed ones apart if there are enough of them.
    pub fn compact(&self, range: &KeyRange) -> Result<Vec<DimensionFile>> {
        let mut pool = RowPool::new(self, self.old.as_ref().map_or(0..0, |old| old.data.groups()));
        let (rows, keys) = pool.rows_in_key_order(range)?;
        let is_closed = pool.closed_flags(&rows)?;
        let text_bytes = if self.has_too_much_text() { Some(pool.text_bytes(&rows)?) } else { None };
        let moves_closed_rows = text_bytes.is_some()
            || is_closed.iter().filter(|&&closed| closed).count() >= self.sizes.history_rows();
        let (history, live): (Vec<_>, Vec<_>) =
            (0..rows.len()).partition(|&index| moves_closed_rows && is_closed[index]);

        let mut outputs = self.divide_into_files(FileKind::Live, &live, &keys, text_bytes.as_deref());
        outputs.extend(self.divide_into_files(FileKind::History, &history, &keys, text_bytes.as_deref()));
        if outputs.len() > 1 {
            pool.keep_columns_once_read();
        }
        let row_bytes = self.old.as_ref().map_or(USUAL_ROW_BYTES, |old| old.entry.stored_row_bytes());
        let mut files = Vec::new();
        for (kind, indices) in outputs {
            let mut writer = self.writer(indices.len() * (row_bytes + 8))?;
            pool.write(&mut writer, &indices.iter().map(|&index| rows[index]).collect::<Vec<_>>())?;
            let stats = FileStats {
                kind,
                keys: Bounds {
                    min: keys.value(indices[0]).into(),
                    max: keys.value(indices[indices.len() - 1]).into(),
                },
                rows: indices.len(),
                closed: indices.iter().filter(|&&index| is_closed[index]).count(),
                appended: 0,
                last_change_id: None,
            };
            files.push(writer.finish()?.upload(self.uploads, stats)?);
        }
        Ok(files)
    }

    /// Divides `indices` into `keys` evenly among as few files as can hold them. `text_bytes` has
    /// the size of each row, if that matters.
    fn divide_into_files<'i>(
        &self,
        kind: FileKind,
        mut indices: &'i [usize],
        keys: &BinaryArray,
        text_bytes: Option<&[usize]>,
    ) -> Vec<(FileKind, &'i [usize])> {
        let share = even_share(indices.len(), self.sizes.most_rows());
        let mut files = Vec::new();
        while !indices.is_empty() {
            // One live file holds all that is live of a key.
            let may_end_at = |&end: &usize| {
                kind == FileKind::History || keys.value(indices[end - 1]) != keys.value(indices[end])
            };
            let mut rows = share;
            if let Some(text_bytes) = text_bytes {
                rows = rows.min(rows_that_fill(self.sizes.file_bytes, indices, text_bytes));
            }
            let end = (rows..indices.len()).find(may_end_at).unwrap_or(indices.len());
            files.push((kind, &indices[..end]));
            indices = &indices[end..];
        }
        files
    }
}

/// How many of the first `indices` into `row_bytes` it takes to fill `room`, or all of them.
fn rows_that_fill(room: usize, indices: &[usize], row_bytes: &[usize]) -> usize {
    let mut bytes = 0;
    for (count, &index) in indices.iter().enumerate() {
        bytes += row_bytes[index];
        if bytes >= room {
            return count + 1;
        }
    }
    indices.len()
}
