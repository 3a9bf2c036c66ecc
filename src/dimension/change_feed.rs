//! Writes the files of Delta's Change Data Feed.
//!
//! Without them a consumer would see each rewritten file deleted and inserted whole. They are found in
//! one way for loads, rebuilds and repairs: the merged keys' rows in the files that go are set against
//! those in the files that come.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt32Array};
use rayon::prelude::*;

use super::plan::MergePlan;
use super::shard_merge::ShardResult;
use super::shards::Shard;
use super::state::{DimensionFile, FileKind};
use super::stored::read_rows;
use crate::error::Result;
use crate::model::arrays::{batch_of, column_names, value_at};
use crate::model::fingerprint::fingerprints;
use crate::model::gather::gather;
use crate::model::sorted::{KeySelection, SortedBatch};
use crate::model::types::widest;
use crate::rules::Layout;
use crate::storage::{FileRef, FileWriter, Uploads};

const CHANGE_TYPE: &str = "_change_type";

/// The rows before a commit, for one range of keys.
pub type OldRows<'a> = dyn Fn(&Shard, KeySelection) -> Result<SortedBatch> + Sync + 'a;

/// Whether the table's rows can be read under its new columns. If not, Delta's own account must do.
pub fn can_compare(plan: &MergePlan) -> bool {
    let stays_readable =
        |old: &arrow::datatypes::FieldRef| match plan.layout.schema.field_with_name(old.name()) {
            Ok(new) => widest(old.data_type(), new.data_type()).as_ref() == Some(new.data_type()),
            Err(_) => true,
        };
    let has_same_key = plan.table.state().is_some_and(|state| state.key == plan.layout.key);
    let has_same_id =
        plan.table.state().is_some_and(|state| state.rules.names.scd_id == plan.layout.added.id);
    has_same_key && has_same_id && plan.table.schema().fields().iter().all(stays_readable)
}

/// The rows of the `wanted` keys in some of our `files`, and in any `foreign` ones.
pub fn rows_in(
    plan: &MergePlan,
    files: &[&DimensionFile],
    foreign: &[&FileRef],
    wanted: KeySelection,
) -> Result<SortedBatch> {
    let candidates =
        files.iter().filter(|file| file.stats.kind == FileKind::UnknownMember || file.stats.may_hold(wanted));
    let files: Vec<_> = candidates.map(|file| &file.file).chain(foreign.iter().copied()).collect();
    read_rows(plan.table.location(), &files, &plan.layout.schema, &plan.layout.key, wanted)
}

/// One file for each shard in which a row differs.
pub fn write_change_files(
    plan: &MergePlan,
    shards: &[Shard],
    results: &[ShardResult],
    old_rows: &OldRows,
    added: &[DimensionFile],
    uploads: &Uploads,
) -> Result<Vec<FileRef>> {
    uploads.wait()?;
    let added: Vec<_> = added.iter().collect();
    let write = |(shard, result): (&Shard, &ShardResult)| {
        let wanted = match &result.keys {
            Some(keys) => KeySelection::Keys(keys.0.column(0).as_binary()),
            None if plan.concerns_all_keys() => KeySelection::Range(&shard.range),
            None => return Ok(None),
        };
        let changes =
            differences(&plan.layout, &old_rows(shard, wanted)?, &rows_in(plan, &added, &[], wanted)?)?;
        if changes.num_rows() == 0 {
            return Ok(None);
        }
        let mut writer = FileWriter::new(changes.schema_ref(), &plan.layout.key, 0)?;
        writer.add_batch(&changes)?;
        writer.finish()?.upload_as_change_file(uploads).map(Some)
    };
    // A few at a time, since each holds two copies of its rows.
    let mut files = Vec::new();
    for (shards, results) in
        shards.chunks(rayon::current_num_threads()).zip(results.chunks(rayon::current_num_threads()))
    {
        let written = shards.par_iter().zip(results).map(write).filter_map(Result::transpose);
        files.extend(written.collect::<Result<Vec<_>>>()?);
    }
    Ok(files)
}

/// The rows that differ, with their `_change_type`. A row is updated if its key and `scd_id` stay.
fn differences(layout: &Layout, old: &SortedBatch, new: &SortedBatch) -> Result<RecordBatch> {
    let old_ids = layout.added.ids(&old.batch)?;
    let new_ids = layout.added.ids(&new.batch)?;
    let old_values = whole_row_fingerprints(&old.batch)?;
    let new_values = whole_row_fingerprints(&new.batch)?;
    // Another engine may have written a row twice, and then all but one of them are deleted.
    let mut unmatched: HashMap<_, _, foldhash::fast::RandomState> =
        (0..old.len()).map(|row| ((old.keys.value(row), value_at(&old_ids, row)), row)).collect();
    let mut is_matched = vec![false; old.len()];

    // The old rows are numbered first, and the new ones after them.
    let mut changes = Vec::new();
    for (row, new_value) in new_values.iter().enumerate() {
        let Some(old_row) = unmatched.remove(&(new.keys.value(row), value_at(&new_ids, row))) else {
            changes.push((old.len() + row, "insert"));
            continue;
        };
        is_matched[old_row] = true;
        if old_values[old_row] != *new_value {
            changes.push((old_row, "update_preimage"));
            changes.push((old.len() + row, "update_postimage"));
        }
    }
    let deletes = (0..old.len()).filter(|&row| !is_matched[row]).map(|row| (row, "delete"));
    let changes: Vec<_> = deletes.chain(changes).collect();

    let rows = UInt32Array::from_iter_values(changes.iter().map(|(row, _)| *row as u32));
    let mut columns: Vec<(String, ArrayRef)> = Vec::new();
    for (index, name) in column_names(&layout.schema).into_iter().enumerate() {
        columns.push((
            name,
            gather(&[old.batch.column(index).clone(), new.batch.column(index).clone()], Some(&rows))?,
        ));
    }
    let change_types = StringArray::from_iter_values(changes.iter().map(|(_, change_type)| change_type));
    columns.push((CHANGE_TYPE.into(), Arc::new(change_types)));
    batch_of(columns)
}

fn whole_row_fingerprints(rows: &RecordBatch) -> Result<Vec<u64>> {
    let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    fingerprints(rows.num_rows(), names.zip(rows.columns()))
}
