//! `moves.<dimension>`: the stretches of time that passed to another `scd_id`. They lie in sidecars.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch};
use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::plan::MergePlan;
use super::{DimensionState, DimensionTable};
use crate::error::Result;
use crate::journal::ForgottenKeys;
use crate::model::arrays::{batch_of, column, column_names, field, from_integers, integers, with_column};
use crate::model::change::LOADED_AT;
use crate::model::order::encode_keys;
use crate::model::types::timestamp;
use crate::rules::{AddedColumns, NEW_ID, OLD_ID};
use crate::storage::{FileRef, Uploads, sidecar};

fn moves_schema(dimension: &Schema, key: &[String], added: &AddedColumns) -> Result<SchemaRef> {
    let axis = dimension.field_with_name(&added.valid_from)?.data_type();
    let mut fields = Vec::new();
    for name in key {
        fields.push(dimension.field_with_name(name)?.clone());
    }
    fields.extend([
        field(&added.valid_from, axis.clone()),
        field(&added.valid_to, axis.clone()),
        field(OLD_ID, DataType::Int64),
        field(NEW_ID, DataType::Int64),
        field(LOADED_AT, timestamp()),
    ]);
    Ok(Arc::new(Schema::new(fields)))
}

fn read_stored(table: &DimensionTable, state: &DimensionState) -> Result<RecordBatch> {
    let schema = moves_schema(table.schema(), &state.key, &state.rules.added_columns())?;
    sidecar::read_rows(table.location(), &state.moves, &schema)
}

/// With the dimension's `open_end`, which the sidecars do not depend on.
pub fn read_moves(table: &DimensionTable, state: &DimensionState) -> Result<RecordBatch> {
    let moves = read_stored(table, state)?;
    let added = state.rules.added_columns();
    let ends = column(&moves, &added.valid_to)?;
    with_column(
        &moves,
        &added.valid_to,
        from_integers(added.with_open_end(integers(ends)?), ends.data_type())?,
    )
}

/// Adds the moves that the rules have found in a load at `now`.
pub fn append_moves(
    uploads: &Uploads,
    files: &mut Vec<FileRef>,
    plan: &MergePlan,
    parts: &[&RecordBatch],
    now: i64,
) -> Result<()> {
    let Some(first) = parts.first() else { return Ok(()) };
    let layout = &plan.layout;
    let (_, mut columns, rows) = concat_batches(first.schema_ref(), parts.iter().copied())?.into_parts();
    columns.push(from_integers(Int64Array::from_value(now, rows), &timestamp())?);
    let mut moves = RecordBatch::try_new(moves_schema(&layout.schema, &layout.key, &layout.added)?, columns)?;
    // A replay after an erasure finds that the erased keys have lost their ids.
    if plan.replays_all {
        moves = without_forgotten(&moves, &layout.key, &plan.journal.forgotten_keys()?)?;
    }
    sidecar::append_rows(uploads, files, &moves)
}

fn without_forgotten(moves: &RecordBatch, key: &[String], forgotten: &ForgottenKeys) -> Result<RecordBatch> {
    let keys = encode_keys(moves, key)?;
    let stays: BooleanArray = keys.iter().map(|key| key.map(|key| forgotten.reach(key).is_none())).collect();
    Ok(filter_record_batch(moves, &stays)?)
}

/// Writes the moves anew, under these `names` and without those of the `forgotten` keys, and returns their files.
pub fn rewrite(
    table: &DimensionTable,
    state: &DimensionState,
    names: &AddedColumns,
    forgotten: &ForgottenKeys,
    uploads: &Uploads,
) -> Result<Vec<FileRef>> {
    let stored = read_stored(table, state)?;
    let mut column_names = column_names(stored.schema_ref());
    column_names[state.key.len()] = names.valid_from.clone();
    column_names[state.key.len() + 1] = names.valid_to.clone();
    let moves = batch_of(column_names.into_iter().zip(stored.into_parts().1))?;
    let mut files = Vec::new();
    sidecar::append_rows(uploads, &mut files, &without_forgotten(&moves, &state.key, forgotten)?)?;
    Ok(files)
}
