//! The files of a table with deletion vectors that take the rows which a load does not put into live files.
//!
//! The rows of many shards share a file, so that a small load writes only two: a *recent* file with the
//! current rows, and a history file with the closed ones. Later loads merge those files as they add up.

use std::cmp::Reverse;
use std::ops::Range;

use arrow::array::{RecordBatch, UInt32Array};
use rayon::prelude::*;

use super::marks::Marks;
use super::plan::MergePlan;
use super::shard_merge::ShardResult;
use super::shards::{COMPACTION_ROUNDS, FileSizes};
use super::state::{DimensionFile, FileKind};
use super::stored::{rows_in_file, write_file};
use crate::error::Result;
use crate::model::gather::{gather, unless_identity};
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, even_share};
use crate::model::tiers::due_for_merge;
use crate::storage::Uploads;

/// Once this many wide files overlap, they are merged into as many narrow ones.
const WIDE_FILES_TO_MERGE: usize = 8;

/// Writes the rows of neighbouring shards, which are in key order.
pub fn write_new_rows(
    plan: &MergePlan,
    parts: &[RecordBatch],
    uploads: &Uploads,
) -> Result<Vec<DimensionFile>> {
    let mut current = Vec::new();
    let mut closed = Vec::new();
    for (part, rows) in parts.iter().enumerate() {
        let flags = plan.layout.added.current_flags(rows);
        for row in 0..rows.num_rows() {
            let is_current = flags.is_none_or(|flags| flags.value(row));
            let chosen = if is_current { &mut current } else { &mut closed };
            chosen.push(PartRow { part: part as u32, row: row as u32 });
        }
    }
    let mut files = Vec::new();
    for (kind, chosen) in [(FileKind::Recent, &current), (FileKind::History, &closed)] {
        let share = even_share(chosen.len(), plan.settings.sizes.file_rows);
        files.extend(chosen.chunks(share).map(|chosen| (kind, chosen)));
    }
    let written = files.into_par_iter().with_max_len(1).map(|(kind, chosen)| {
        write_file(&rows_of_parts(parts, chosen)?, &plan.layout.key, &plan.layout.added, kind, uploads)
    });
    written.collect()
}

#[derive(Clone, Copy)]
struct PartRow {
    part: u32,
    row: u32,
}

/// `chosen` must be in order, and not empty.
fn rows_of_parts(parts: &[RecordBatch], chosen: &[PartRow]) -> Result<RecordBatch> {
    let mut slices = Vec::new();
    let mut indices = Vec::with_capacity(chosen.len());
    let mut rows_before = 0;
    for in_part in chosen.chunk_by(|a, b| a.part == b.part) {
        let first = in_part[0];
        let length = in_part[in_part.len() - 1].row + 1 - first.row;
        slices.push(parts[first.part as usize].slice(first.row as usize, length as usize));
        indices.extend(in_part.iter().map(|chosen| rows_before + chosen.row - first.row));
        rows_before += length;
    }
    let indices = unless_identity(UInt32Array::from(indices), rows_before as usize);
    let schema = slices[0].schema();
    let mut columns = Vec::new();
    for index in 0..schema.fields().len() {
        let arrays: Vec<_> = slices.iter().map(|slice| slice.column(index).clone()).collect();
        columns.push(gather(&arrays, indices.as_ref())?);
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}

/// Merges the recent and history files that are due, and leaves their marked rows out.
pub fn merge_files(plan: &MergePlan, marked: &Marks, uploads: &Uploads) -> Result<Vec<ShardResult>> {
    let mut results = Vec::new();
    for kind in [FileKind::Recent, FileKind::History] {
        for files in FileChoice::new(plan, marked, kind).groups_to_merge() {
            let everything = KeyRange::default();
            let parts = files.par_iter().map(|file| {
                let data = marked.applied_to(plan.table.open_file(&file.file)?);
                rows_in_file(&data, &plan.layout.schema, &plan.layout.key, KeySelection::Range(&everything))
            });
            let parts = parts.collect::<Result<Vec<_>>>()?.concat();
            let pieces =
                SortedBatch::merge_into_pieces(&plan.layout.schema, parts, plan.settings.sizes.file_rows)?;
            let added = pieces
                .par_iter()
                .map(|piece| write_file(&piece.batch, &plan.layout.key, &plan.layout.added, kind, uploads));
            results.push(ShardResult {
                added: added.collect::<Result<_>>()?,
                replaced: files.iter().map(|file| file.name().into()).collect(),
                ..ShardResult::default()
            });
        }
    }
    Ok(results)
}

/// Chooses among the files of one kind.
struct FileChoice<'a> {
    plan: &'a MergePlan<'a>,
    /// The first key of each live file, in order.
    live_starts: Vec<&'a [u8]>,
    /// Each with the number of its unmarked rows.
    files: Vec<(&'a DimensionFile, usize)>,
}

impl<'a> FileChoice<'a> {
    fn new(plan: &'a MergePlan<'a>, marked: &Marks, kind: FileKind) -> Self {
        let of_kind = |kind| plan.table.files().iter().filter(move |file| file.stats.kind == kind);
        let mut live_starts: Vec<&[u8]> = of_kind(FileKind::Live).map(|file| &*file.stats.keys.min).collect();
        live_starts.sort_unstable();
        let files =
            of_kind(kind).map(|file| (file, marked.unmarked_rows(file))).filter(|(_, rows)| *rows > 0);
        Self { plan, live_starts, files: files.collect() }
    }

    /// No file is in two groups.
    fn groups_to_merge(&self) -> Vec<Vec<&'a DimensionFile>> {
        let mut merged = self.small_files();
        if merged.is_empty() {
            merged = self.wide_files();
        }
        let mut worn = self.worn_files();
        worn.retain(|file| !merged.iter().any(|other| other.name() == file.name()));
        let groups = worn.into_iter().map(|file| vec![file]).chain([merged]);
        groups.filter(|files| !files.is_empty()).collect()
    }

    /// Those that are small and also spread thinly. The history files that compaction writes are not.
    fn small_files(&self) -> Vec<&'a DimensionFile> {
        let FileSizes { file_rows, file_bytes } = self.plan.settings.sizes;
        let is_small = |(file, rows): &(&DimensionFile, usize)| {
            2 * rows < file_rows && 2 * rows * file.stored_row_bytes() < file_bytes
        };
        let small = self.thin_files().filter(is_small).collect();
        due_for_merge(small, |(_, rows)| *rows).into_iter().map(|(file, _)| file).collect()
    }

    /// In a large table even a full file may span every shard, and a search for a key must open each such file.
    fn wide_files(&self) -> Vec<&'a DimensionFile> {
        let file_rows = self.plan.settings.sizes.file_rows;
        let mut wide: Vec<_> = self.thin_files().filter(|(_, rows)| 2 * rows >= file_rows).collect();
        let spans: Vec<_> = wide.iter().map(|(file, _)| self.span(file)).collect();
        let depth_at = |shard: &usize| spans.iter().filter(|span| span.contains(shard)).count();
        let deepest = spans.iter().map(|span| span.start).max_by_key(depth_at).unwrap_or(0);
        wide.retain(|(file, _)| self.span(file).contains(&deepest));
        if wide.len() < WIDE_FILES_TO_MERGE {
            return Vec::new();
        }
        wide.sort_by_key(|(file, rows)| rows / self.span(file).len());
        wide[..WIDE_FILES_TO_MERGE].iter().map(|(file, _)| *file).collect()
    }

    /// The history files with the most marked rows, if that is a quarter of them. Recent files need no
    /// such care, since compaction empties them.
    fn worn_files(&self) -> Vec<&'a DimensionFile> {
        let mut worn = self.files.clone();
        worn.retain(|(file, rows)| file.stats.kind == FileKind::History && 4 * rows <= 3 * file.stats.rows);
        worn.sort_by_key(|(file, rows)| Reverse(file.stats.rows - rows));
        worn.truncate(self.files.len().div_ceil(COMPACTION_ROUNDS));
        worn.into_iter().map(|(file, _)| file).collect()
    }

    /// The files that have few rows for each shard that they span.
    fn thin_files(&self) -> impl Iterator<Item = (&'a DimensionFile, usize)> {
        let least_rows = self.plan.settings.sizes.open_group_rows();
        self.files.iter().copied().filter(move |(file, rows)| rows / self.span(file).len() <= least_rows)
    }

    /// The shards that a file spans, by their numbers.
    fn span(&self, file: &DimensionFile) -> Range<usize> {
        let shard_of = |key: &[u8]| self.live_starts.partition_point(|start| *start <= key).saturating_sub(1);
        shard_of(&file.stats.keys.min)..shard_of(&file.stats.keys.max) + 1
    }
}
