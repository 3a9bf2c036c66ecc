//! Input that is Arrow already, in slices that decode side by side.
//!
//! A data frame often comes as one batch of all its rows, so batches are cut as Parquet's row groups are.

use std::collections::VecDeque;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, TimeUnit};

use super::pandas_index::PandasIndex;
use super::parquet::{SLICE_BYTES, SLICE_VALUES};
use super::records::too_many_columns;
use crate::error::{Error, Result};
use crate::model::arrays::batch_of;
use crate::model::change::MAX_COLUMNS;
use crate::model::row_sizes::value_bytes;
use crate::source::BatchReader;
use crate::source::arrow_ipc::read_checked;

/// Some rows of one batch.
pub struct Slice {
    /// It shares the buffers of its whole batch.
    rows: RecordBatch,
    /// The rows of the input before it.
    pub rows_before: usize,
}

pub struct Slices {
    reader: BatchReader,
    index: PandasIndex,
    /// Those of the last batch that was read.
    waiting: VecDeque<Slice>,
    rows_read: usize,
}

impl Slices {
    pub fn new(reader: BatchReader) -> Result<Self> {
        let schema = reader.schema();
        if schema.fields().len() > MAX_COLUMNS {
            return Err(too_many_columns());
        }
        let fields = schema.flattened_fields();
        if let Some(union) = fields.iter().find(|field| matches!(field.data_type(), DataType::Union(..))) {
            return Err(Error::input(format!(
                "`{}` is a union, which a Delta table cannot hold",
                union.name()
            ))
            .with_hint("cast it to text or to a struct before it is sent"));
        }
        Ok(Self { reader, index: PandasIndex::of(&schema), waiting: VecDeque::new(), rows_read: 0 })
    }

    pub fn next_slice(&mut self) -> Result<Option<Slice>> {
        while self.waiting.is_empty() {
            let Some(batch) = read_checked(|| self.reader.next().transpose())? else {
                self.index.check_length(self.rows_read)?;
                return Ok(None);
            };
            let batch = self.index.apply(&batch, self.rows_read)?;
            self.cut(batch);
        }
        Ok(self.waiting.pop_front())
    }

    /// Halves `rows` until each part is small enough.
    fn cut(&mut self, rows: RecordBatch) {
        let count = rows.num_rows();
        let is_too_large = count * rows.num_columns() > SLICE_VALUES
            || rows.columns().iter().map(|column| plain_bytes(column)).sum::<usize>() > SLICE_BYTES;
        if is_too_large && count > 1 {
            self.cut(rows.slice(0, count / 2));
            self.cut(rows.slice(count / 2, count - count / 2));
        } else if count > 0 {
            self.waiting.push_back(Slice { rows, rows_before: self.rows_read });
            self.rows_read += count;
        }
    }
}

impl Slice {
    /// A copy of the rows, so that what a load keeps of them does not hold on to their whole batch.
    pub fn read(&self) -> Result<RecordBatch> {
        let all_rows = UInt64Array::from_iter_values(0..self.rows.num_rows() as u64);
        let mut columns = Vec::new();
        for (field, values) in self.rows.schema_ref().fields().iter().zip(self.rows.columns()) {
            let copy = match values.as_any_dictionary_opt() {
                Some(dictionary) => take(dictionary.values(), dictionary.keys(), None)?,
                None => take(values, &all_rows, None)?,
            };
            columns.push((field.name(), in_microseconds(copy)?));
        }
        batch_of(columns)
    }
}

/// A duration is stored as a bare number, and pandas picks its unit anew for each frame.
fn in_microseconds(values: ArrayRef) -> Result<ArrayRef> {
    if !matches!(values.data_type(), DataType::Duration(_)) {
        return Ok(values);
    }
    Ok(cast(&values, &DataType::Duration(TimeUnit::Microsecond))?)
}

/// About what the values take once each is written out, though many may share their bytes for now.
fn plain_bytes(array: &dyn Array) -> usize {
    let span = |offsets: &[i64]| offsets[0] as usize..offsets[array.len()] as usize;
    let items_bytes =
        |items: &ArrayRef, span: Range<usize>| plain_bytes(&items.slice(span.start, span.len()));
    match array.data_type() {
        DataType::LargeUtf8 => span(array.as_string::<i64>().value_offsets()).len(),
        DataType::LargeBinary => span(array.as_binary::<i64>().value_offsets()).len(),
        DataType::Utf8View => array.as_string_view().lengths().map(|length| length as usize).sum(),
        DataType::BinaryView => array.as_binary_view().lengths().map(|length| length as usize).sum(),
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let offsets = lists.value_offsets();
            items_bytes(lists.values(), offsets[0] as usize..offsets[array.len()] as usize)
        }
        DataType::LargeList(_) => {
            let lists = array.as_list::<i64>();
            items_bytes(lists.values(), span(lists.value_offsets()))
        }
        DataType::FixedSizeList(..) => plain_bytes(array.as_fixed_size_list().values()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|member| plain_bytes(member)).sum(),
        DataType::Dictionary(..) => {
            let values = array.as_any_dictionary().values();
            plain_bytes(values) / values.len().max(1) * array.len()
        }
        _ => value_bytes(array, 0..array.len()),
    }
}
