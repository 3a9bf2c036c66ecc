//! The changes of one block of input, sorted by key and numbered in their order of arrival.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::Schema;

use crate::error::Result;
use crate::model::arrays::{batch_of, byte_size, column, find_column, named_columns, with_column};
use crate::model::change::CHANGE_ID;
use crate::model::sorted::SortedBatch;

/// Until the journal hands out ids, the `_change_id` column counts from 0 within the block.
pub struct SortedBlock {
    rows: SortedBatch,
}

impl SortedBlock {
    pub fn new(changes: RecordBatch, key: &[String]) -> Result<Self> {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..changes.num_rows() as i64));
        let mut columns = named_columns(&changes);
        columns.retain(|(name, _)| name != CHANGE_ID);
        columns.push((CHANGE_ID.to_owned(), numbers));
        Self::of_numbered(batch_of(columns)?, key)
    }

    /// From the [`rows`](Self::rows) of another.
    pub fn of_numbered(changes: RecordBatch, key: &[String]) -> Result<Self> {
        let key = spelled_as_in(changes.schema_ref(), key);
        Ok(Self { rows: SortedBatch::sort(changes, &key)? })
    }

    /// The block with only the `kept` ones of its rows, numbered without gaps.
    pub(super) fn reduced_to(self, mut kept: SortedBatch) -> Result<Self> {
        if kept.len() < self.len() {
            let ranks = arrow::compute::rank(column(&kept.batch, CHANGE_ID)?, None)?;
            let numbers = Int64Array::from_iter_values(ranks.into_iter().map(|rank| i64::from(rank) - 1));
            kept.batch = with_column(&kept.batch, CHANGE_ID, Arc::new(numbers))?;
        }
        Ok(Self { rows: kept })
    }

    pub fn rows(&self) -> &SortedBatch {
        &self.rows
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// About what it takes in memory, with the indices that sorting it needs.
    pub fn bytes(&self) -> usize {
        let SortedBatch { batch, keys } = &self.rows;
        byte_size(batch) + keys.value_data().len() + 24 * self.len() + 200 * batch.num_columns()
    }
}

pub(super) fn spelled_as_in(schema: &Schema, names: &[String]) -> Vec<String> {
    let spelled = |name: &String| match find_column(schema, name) {
        Some(index) => schema.field(index).name().clone(),
        None => name.clone(),
    };
    names.iter().map(spelled).collect()
}
