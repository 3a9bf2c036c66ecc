//! Reads some rows of one row group as a batch, and decodes as little as it can.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, BooleanBufferBuilder, DictionaryArray, Int32Array, RecordBatch,
    RecordBatchOptions, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;

use super::condition::{Condition, RequiredText};
use super::request::{Candidates, Request, common_rows, text_dictionary};
use crate::error::Result;
use crate::model::arrays::field;
use crate::query::expressions::{passing_rows, true_rows};
use crate::storage::{DataFile, RowSelection};

/// Below one passing row in this many, skipping the others is faster than decoding them.
const SPARSE: usize = 32;

pub struct Piece {
    pub file: DataFile,
    pub candidates: Candidates,
}

impl Piece {
    /// Divides a file's candidates into pieces of about `bytes` each once they are decoded.
    pub fn divide(request: &Request, file: &DataFile, bytes: usize) -> Result<Vec<Self>> {
        let mut file = file.clone();
        let mut pieces = Vec::new();
        for group in file.groups() {
            let Some(candidates) = request.candidates(&file, group)? else { continue };
            // A power of two, as the number of rows in a page is.
            let step = 1 << (bytes / file.row_bytes(group, &request.schema)).max(1).ilog2();
            if step < file.rows(group) {
                file = file.with_page_index()?;
            }
            for start in (0..file.rows(group)).step_by(step) {
                let mut candidates = candidates.clone();
                let rows = start as u32..(start + step).min(file.rows(group)) as u32;
                candidates.keep(&[rows]);
                if !candidates.rows.is_empty() {
                    pieces.push(Self { file: file.clone(), candidates });
                }
            }
        }
        Ok(pieces)
    }

    /// The columns of `schema`, for the rows that pass the request's conditions.
    pub fn read(self, request: &Request, schema: &SchemaRef) -> Result<RecordBatch> {
        let Candidates { group, rows, open_conditions } = self.candidates;
        let conditions: Vec<_> = open_conditions.iter().map(|&index| &request.conditions[index]).collect();
        let mut reader = Reader { file: self.file, group, rows, passed: None, decoded: HashMap::new() };
        let tested = conditions.iter().flat_map(|condition| condition.schema.fields().iter().cloned());
        reader.fetch(&Schema::new(tested.collect_vec()))?;
        for text in conditions.iter().filter_map(|condition| condition.required_text.as_ref()) {
            reader.leave_out_pages_without(text)?;
        }
        reader.leave_out_marked_rows()?;
        for condition in conditions {
            reader.test(condition)?;
        }
        reader.fetch(schema)?;
        reader.into_batch(schema)
    }
}

struct Reader {
    file: DataFile,
    group: usize,
    /// The rows that are decoded.
    rows: Vec<Range<u32>>,
    /// Which of those have passed so far; `None` if all have.
    passed: Option<BooleanBuffer>,
    /// By name and type.
    decoded: HashMap<Field, ArrayRef>,
}

impl Reader {
    fn row_count(&self) -> usize {
        self.rows.iter().map(Range::len).sum()
    }

    fn fetch(&mut self, columns: &Schema) -> Result<()> {
        self.file =
            self.file.fetch_pages(self.group, columns, RowSelection::Ranges(&self.rows))?.into_owned();
        Ok(())
    }

    /// No row may have been decoded or tested yet.
    fn leave_out_pages_without(&mut self, text: &RequiredText) -> Result<()> {
        let pages = self.file.rows_of_pages_with(self.group, &text.column, &text.bytes, &self.rows)?;
        self.narrow_to(common_rows(&self.rows, &pages))
    }

    fn narrow_to(&mut self, rows: Vec<Range<u32>>) -> Result<()> {
        if !rows.is_empty() && rows != self.rows {
            self.file = self.file.with_page_index()?;
        }
        self.rows = rows;
        Ok(())
    }

    fn leave_out_marked_rows(&mut self) -> Result<()> {
        if self.file.marked().is_empty() {
            return Ok(());
        }
        let first_row = self.file.first_row(self.group);
        let mut unmarked = BooleanBufferBuilder::new(self.row_count());
        for rows in &self.rows {
            let offset = unmarked.len();
            unmarked.append_n(rows.len(), true);
            let start = first_row + rows.start;
            for marked in self.file.marked().range(start..first_row + rows.end) {
                unmarked.set_bit(offset + (marked - start) as usize, false);
            }
        }
        self.keep(unmarked.finish())
    }

    fn test(&mut self, condition: &Condition) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let input = self.all_rows(&condition.schema)?;
        let mut passed = passing_rows(&condition.test, &input);
        // A row that is out already, as by `x <> 0 AND 1 / x > 0`, must not make the query fail.
        if passed.is_err()
            && let Some(earlier) = &self.passed
        {
            let selection = BooleanArray::new(earlier.clone(), None);
            passed = true_rows(condition.test.evaluate_selection(&input, &selection)?, input.num_rows());
        }
        self.keep(passed?)
    }

    fn keep(&mut self, mut passed: BooleanBuffer) -> Result<()> {
        if let Some(earlier) = self.passed.take() {
            passed = &passed & &earlier;
        }
        let count = passed.count_set_bits();
        if count == passed.len() {
            return Ok(());
        }
        if count * SPARSE >= passed.len() {
            self.passed = Some(passed);
            return Ok(());
        }
        self.narrow_to(rows_where(&self.rows, &passed))?;
        let filter = FilterBuilder::new(&BooleanArray::new(passed, None)).optimize().build();
        for values in self.decoded.values_mut() {
            *values = filter.filter(values)?;
        }
        Ok(())
    }

    fn all_rows(&mut self, schema: &SchemaRef) -> Result<RecordBatch> {
        let mut columns = Vec::with_capacity(schema.fields().len());
        for field in schema.fields() {
            if !self.decoded.contains_key(field.as_ref()) {
                self.decoded.insert(field.as_ref().clone(), self.decode(field)?);
            }
            columns.push(self.decoded[field.as_ref()].clone());
        }
        let options = RecordBatchOptions::new().with_row_count(Some(self.row_count()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
    }

    fn into_batch(mut self, schema: &SchemaRef) -> Result<RecordBatch> {
        if self.rows.is_empty() {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        let Some(passed) = self.passed.take() else { return self.all_rows(schema) };
        let filter = FilterBuilder::new(&BooleanArray::new(passed, None)).optimize().build();
        // Each column is filtered while it is still in the processor's cache.
        let mut columns = Vec::with_capacity(schema.fields().len());
        for field in schema.fields() {
            let values = match self.decoded.remove(field.as_ref()) {
                Some(values) => values,
                None => self.decode(field)?,
            };
            columns.push(filter.filter(&values)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(filter.count()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
    }

    fn decode(&self, wanted: &Field) -> Result<ArrayRef> {
        let rows = RowSelection::Ranges(&self.rows);
        if !self.file.group_bounds(self.group, wanted).may_have_values {
            return Ok(new_null_array(wanted.data_type(), self.row_count()));
        }
        if *wanted.data_type() != text_dictionary() {
            return self.file.column(self.group, wanted, rows);
        }
        if self.file.has_text_dictionary(self.group, wanted.name()) {
            return self.file.clone().with_text_as(wanted.data_type())?.column(self.group, wanted, rows);
        }
        // Finding the repeats among so many different values would cost more than it saves.
        let plain = self.file.clone().with_text_as(&DataType::Utf8)?;
        let values = plain.column(self.group, &field(wanted.name(), DataType::Utf8), rows)?;
        let indices = Int32Array::new((0..values.len() as i32).collect(), values.nulls().cloned());
        Ok(Arc::new(DictionaryArray::try_new(indices, values)?))
    }
}

/// The rows that have `passed`, which has one bit for each row of the `ranges`.
fn rows_where(ranges: &[Range<u32>], passed: &BooleanBuffer) -> Vec<Range<u32>> {
    let mut kept = Vec::new();
    let mut offset = 0;
    for rows in ranges {
        for (start, end) in passed.slice(offset, rows.len()).set_slices() {
            kept.push(rows.start + start as u32..rows.start + end as u32);
        }
        offset += rows.len();
    }
    kept
}
