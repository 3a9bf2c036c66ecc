//! The result of a query or command: a schema, and record batches that are computed as they are read.
//!
//! A result may be larger than the memory, and an error may come after some of its rows.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

use crate::error::{Error, Result};

/// A result that is computed as it is read, a batch at a time.
pub struct Rows {
    schema: SchemaRef,
    batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
}

impl Rows {
    pub(crate) fn new(
        schema: SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Self {
        Self { schema, batches: Box::new(batches) }
    }

    /// The columns of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Computes at least so many `rows` now, and tells of an error among them. Nothing is taken from the result.
    pub(super) fn peek(mut self, rows: usize) -> (Self, Option<Error>) {
        let mut first = Vec::new();
        let mut count = 0;
        let mut error = None;
        while count < rows
            && error.is_none()
            && let Some(batch) = self.next()
        {
            count += batch.as_ref().map_or(0, RecordBatch::num_rows);
            error = batch.as_ref().err().cloned();
            first.push(batch);
        }
        (Self::new(self.schema(), first.into_iter().chain(self)), error)
    }

    /// Reads the whole result into memory.
    pub fn into_batch(self) -> Result<RecordBatch> {
        let batches = self.batches.collect::<Result<Vec<_>>>()?;
        Ok(concat_batches(&self.schema, &batches)?)
    }
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self::new(batch.schema(), std::iter::once(Ok(batch)))
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.next()
    }
}
