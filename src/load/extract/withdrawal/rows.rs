//! Builds the journal's rows for the changes that a withdrawal leaves.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::compute::nullif;

use crate::error::Result;
use crate::model::arrays::{column, from_integers};
use crate::model::change::{
    CHANGE_ID, ChangeColumns, KEPT_ID, LINE, LOADED_AT, OLD_ID, OP, ORIGIN, Op, SEQUENCE, TIME,
};
use crate::model::order::sequence_at;
use crate::model::sorted::SortedBatch;

/// A change that the journal has afterwards.
pub struct ChangeLeft {
    /// The row that has its values, or for a delete its key.
    pub row: usize,
    pub id: i64,
    pub loaded_at: i64,
    /// Its operation and the time of its extract, unless they are those of that row.
    pub placed: Option<(Op, i64)>,
    /// Whether its origin is no longer that row's.
    pub is_renamed: bool,
}

pub fn build_rows(
    rows: &SortedBatch,
    left: &[ChangeLeft],
    key: &[String],
    origin: &str,
) -> Result<SortedBatch> {
    let taken = rows.take(&left.iter().map(|change| change.row as u32).collect())?;
    let old = ChangeColumns::of(&taken.batch)?;
    let old_origins = column(&taken.batch, ORIGIN)?.as_string::<i32>();
    let mut ops = Vec::new();
    let mut times = Vec::new();
    let mut sequences = Vec::new();
    let mut origins = Vec::new();
    for (row, change) in left.iter().enumerate() {
        if let Some((op, time)) = change.placed {
            ops.push(op);
            times.push(time);
            sequences.push(sequence_at(time));
        } else {
            ops.push(old.op(row));
            times.push(old.times.value(row));
            sequences.push(old.sequences.value(row).to_vec());
        }
        origins.push(if change.is_renamed { origin } else { old_origins.value(row) });
    }
    let is_placed: BooleanArray = left.iter().map(|change| Some(change.placed.is_some())).collect();
    let is_placed_delete: BooleanArray =
        left.iter().map(|change| Some(matches!(change.placed, Some((Op::Delete, _))))).collect();

    let mut columns = Vec::new();
    for (field, values) in taken.batch.schema_ref().fields().iter().zip(taken.batch.columns()) {
        let values: ArrayRef = match field.name().as_str() {
            CHANGE_ID => Arc::new(Int64Array::from_iter_values(left.iter().map(|change| change.id))),
            LOADED_AT => {
                from_integers(left.iter().map(|change| change.loaded_at).collect(), field.data_type())?
            }
            OP => Op::to_array(&ops)?,
            TIME => from_integers(times.clone().into(), field.data_type())?,
            SEQUENCE => Arc::new(BinaryArray::from_iter_values(&sequences)),
            ORIGIN => Arc::new(StringArray::from_iter_values(&origins)),
            LINE | OLD_ID | KEPT_ID => nullif(values, &is_placed)?,
            _ if key.contains(field.name()) => values.clone(),
            _ => nullif(values, &is_placed_delete)?,
        };
        columns.push(values);
    }
    Ok(SortedBatch { batch: RecordBatch::try_new(taken.batch.schema(), columns)?, keys: taken.keys })
}
