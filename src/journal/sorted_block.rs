//! The changes of one block of input, sorted by key and numbered in their order of arrival.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::Schema;

use crate::error::Result;
use crate::model::arrays::{
    array_size, batch_of, byte_size, column, find_column, named_columns, with_column,
};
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

    /// A run is sorted a column at a time, and that column is then in memory twice. The budget leaves room for
    /// that, unless one column has most of the bytes.
    pub fn bytes_while_sorted(&self) -> usize {
        let bytes = self.bytes();
        let largest_column = self.rows.batch.columns().iter().map(array_size).max().unwrap_or(0);
        if 2 * largest_column > bytes { bytes + largest_column } else { bytes }
    }
}

pub(super) fn spelled_as_in(schema: &Schema, names: &[String]) -> Vec<String> {
    let spelled = |name: &String| match find_column(schema, name) {
        Some(index) => schema.field(index).name().clone(),
        None => name.clone(),
    };
    names.iter().map(spelled).collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::*;

    fn block_with_texts_of(lengths: &[usize]) -> SortedBlock {
        let mut columns = vec![("id".to_owned(), Arc::new(Int64Array::from(vec![1])) as ArrayRef)];
        for (index, &length) in lengths.iter().enumerate() {
            columns.push((format!("text_{index}"), Arc::new(StringArray::from(vec!["x".repeat(length)]))));
        }
        SortedBlock::new(batch_of(columns).unwrap(), &["id".into()]).unwrap()
    }

    #[test]
    fn only_a_column_with_most_of_the_bytes_counts_twice() {
        let one_long_text = block_with_texts_of(&[30_000, 10]);
        assert!(one_long_text.bytes_while_sorted() >= 60_000);
        let three_texts = block_with_texts_of(&[10_000; 3]);
        assert_eq!(three_texts.bytes_while_sorted(), three_texts.bytes());
    }
}
