//! The part of a merge that concerns several shards, and so follows them all: history files, which span
//! many, and live files that are divided among a few.

use std::collections::{BTreeMap, HashSet};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::plan::MergePlan;
use super::rewrite::{FileRewrite, OldFile, RowEdit};
use super::shard_merge::ShardResult;
use super::shard_write::ShardWrite;
use super::shards::Shard;
use super::stored::RowFile;
use crate::error::Result;
use crate::model::ipc::IpcBatch;
use crate::storage::Uploads;

/// Edits to rows in history files, with just the fresh rows that they draw on.
#[derive(Serialize, Deserialize)]
pub struct HistoryEdits {
    edits: Vec<RowEdit>,
    fresh: IpcBatch,
}

impl HistoryEdits {
    pub fn new(mut edits: Vec<RowEdit>, fresh: &RecordBatch) -> Result<Self> {
        let mut rows = Vec::new();
        for update in edits.iter_mut().filter_map(|edit| edit.update.as_mut()) {
            rows.push(update.fresh_row);
            update.fresh_row = rows.len() as u32 - 1;
        }
        Ok(Self { edits, fresh: IpcBatch(take_record_batch(fresh, &UInt32Array::from(rows))?) })
    }
}

/// Rewrites each history file that any shard has edits for.
pub fn edit_history_files(
    plan: &MergePlan,
    results: &[ShardResult],
    uploads: &Uploads,
) -> Result<Vec<ShardResult>> {
    let mut by_file: BTreeMap<usize, Vec<HistoryEdits>> = BTreeMap::new();
    for of_shard in results.iter().filter_map(|result| result.history_edits.as_ref()) {
        for (file, edits) in of_shard.edits.iter().copied().into_group_map_by(|edit| edit.address.file) {
            if let RowFile::Listed(index) = file {
                by_file.entry(index).or_default().push(HistoryEdits::new(edits, &of_shard.fresh.0)?);
            }
        }
    }
    let rewritten = by_file.into_par_iter().map(|(index, parts)| {
        let file = &plan.table.files()[index];
        let fresh = concat_batches(&plan.layout.schema, parts.iter().map(|part| &part.fresh.0))?;
        let mut rewrite = FileRewrite::new(plan, uploads, Some(OldFile::open(plan.table, file)?), &fresh)?;
        rewrite.edits = parts.into_iter().flat_map(|part| part.edits).collect();
        // Each part has one fresh row for each of its updates, in their order.
        for (row, update) in rewrite.edits.iter_mut().filter_map(|edit| edit.update.as_mut()).enumerate() {
            update.fresh_row = row as u32;
        }
        let added = rewrite.write_history()?.into_iter().collect();
        Ok(ShardResult { added, replaced: vec![file.name().into()], ..ShardResult::default() })
    });
    rewritten.collect()
}

/// Compacts the shards that had no edits, and yet need it: because another shard has replaced their live
/// file, or because it is their turn in a table with deletion vectors.
pub fn compact_unchanged_shards(
    plan: &MergePlan,
    shards: &[Shard],
    results: &[ShardResult],
    uploads: &Uploads,
) -> Result<Vec<ShardResult>> {
    if results.iter().all(|result| result.edits == 0) {
        return Ok(Vec::new());
    }
    let replaced: HashSet<_> =
        results.iter().flat_map(|result| &result.replaced).map(String::as_str).collect();
    let mut unchanged = Vec::new();
    for (shard, result) in shards.iter().zip(results) {
        if let Some(file) = &shard.live_file
            && result.replaced.is_empty()
            && (replaced.contains(file.name()) || (plan.settings.marks_rows() && shard.compacts))
        {
            unchanged.push((shard, file));
        }
    }
    let compacted = unchanged.into_par_iter().map(|(shard, file)| {
        let mut result = ShardResult::default();
        ShardWrite::new(plan, shard, Some(OldFile::open(plan.table, file)?)).compact(uploads, &mut result)?;
        Ok(result)
    });
    compacted.collect()
}
