//! A record batch in key order, with its encoded keys beside it so that they are computed only once.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{take, take_record_batch};
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::{KeyRange, cuts, even_share, merge_keys, sample_by_weight};
use crate::error::Result;
use crate::model::arrays::column;
use crate::model::gather::gather;
use crate::model::order::encode_keys;
use crate::model::row_sizes::RowSizes;
use crate::model::types::cast_exactly;

const SAMPLES_PER_PIECE: usize = 256;

/// Rows in the order of their encoded keys.
#[derive(Debug, Clone)]
pub struct SortedBatch {
    pub batch: RecordBatch,
    pub keys: BinaryArray,
}

impl SortedBatch {
    /// Sorts `batch` by the columns named in `key`. Equal keys keep their order.
    pub fn sort(batch: RecordBatch, key: &[String]) -> Result<Self> {
        let keys = encode_keys(&batch, key)?;
        Self::merge(&batch.schema(), &[Self { batch, keys }])
    }

    /// The columns of `schema` from all `parts`, in key order. Equal keys keep the order of the parts.
    pub fn merge(schema: &SchemaRef, parts: &[Self]) -> Result<Self> {
        let (keys, order) = merge_keys(parts.iter().map(|part| &part.keys))?;
        if parts.is_empty() {
            return Ok(Self { batch: RecordBatch::new_empty(schema.clone()), keys });
        }
        let mut columns = Vec::with_capacity(schema.fields().len());
        for field in schema.fields() {
            let arrays = parts.iter().map(|part| column(&part.batch, field.name()).cloned());
            let arrays = arrays.collect::<Result<Vec<_>>>()?;
            columns.push(gather(&arrays, order.as_ref())?);
        }
        Ok(Self { batch: RecordBatch::try_new(schema.clone(), columns)?, keys })
    }

    /// Merges `parts` into pieces of about `rows` average rows, each with all the rows of its keys.
    ///
    /// It goes column by column and frees each as it is done, so it needs little more memory than
    /// the parts hold. A piece is small enough to gather within the processor's cache.
    pub fn merge_into_pieces(schema: &SchemaRef, parts: Vec<Self>, rows: usize) -> Result<Vec<Self>> {
        let ranges = piece_ranges(&parts, rows);
        let mut pieces: Vec<_> =
            ranges.par_iter().map(|range| PieceBuilder::new(&parts, range)).collect::<Result<_>>()?;
        pieces.retain(|piece| !piece.slices.is_empty());

        let mut remaining_columns = Vec::with_capacity(parts.len());
        for part in parts {
            let (_, columns, _) = part.batch.into_parts();
            remaining_columns.push(columns.into_iter());
        }
        for _ in schema.fields() {
            let arrays: Vec<ArrayRef> = remaining_columns.iter_mut().filter_map(Iterator::next).collect();
            pieces.par_iter_mut().try_for_each(|piece| piece.add_column(&arrays))?;
        }
        pieces.into_iter().map(|piece| piece.finish(schema)).collect()
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// What the rows take in memory, without their encoded keys.
    pub fn bytes(&self) -> usize {
        RowSizes::of(self.batch.columns()).bytes(0..self.len())
    }

    /// The rows in `range`, if there are any. If that is all of them, the arrays are the very same.
    pub fn within(&self, range: &KeyRange) -> Option<Self> {
        let rows = range.rows_of(&self.keys);
        if rows.is_empty() {
            return None;
        }
        if rows.len() == self.len() {
            return Some(self.clone());
        }
        Some(Self {
            batch: self.batch.slice(rows.start, rows.len()),
            keys: self.keys.slice(rows.start, rows.len()),
        })
    }

    /// The same rows with the columns of `schema`, which may have grown or widened since they were read.
    pub fn with_columns(self, schema: &SchemaRef) -> Result<Self> {
        let mut columns = Vec::with_capacity(schema.fields().len());
        for field in schema.fields() {
            columns.push(match self.batch.column_by_name(field.name()) {
                Some(array) => cast_exactly(array, field.data_type())?.0,
                None => new_null_array(field.data_type(), self.len()),
            });
        }
        Ok(Self { batch: RecordBatch::try_new(schema.clone(), columns)?, keys: self.keys })
    }

    /// `rows` must be in rising order.
    pub fn take(&self, rows: &UInt32Array) -> Result<Self> {
        Ok(Self {
            batch: take_record_batch(&self.batch, rows)?,
            keys: take(&self.keys, rows, None)?.as_binary().clone(),
        })
    }

    pub fn filter(&self, keep: impl Fn(usize) -> bool) -> Result<Self> {
        let kept = (0..self.len() as u32).filter(|&row| keep(row as usize));
        self.take(&UInt32Array::from_iter_values(kept))
    }
}

/// Ranges of keys that each hold about `rows` of the rows in `parts`.
fn piece_ranges(parts: &[SortedBatch], rows: usize) -> Vec<KeyRange> {
    let step = rows.div_ceil(SAMPLES_PER_PIECE);
    let total_rows: usize = parts.iter().map(SortedBatch::len).sum();
    let row_bytes = parts.iter().map(SortedBatch::bytes).sum::<usize>().div_ceil(total_rows.max(1));
    let mut samples: Vec<_> = parts.iter().flat_map(|part| sample_by_weight(part, step, row_bytes)).collect();
    samples.sort();
    let rows_per_piece = even_share(samples.iter().map(|sample| sample.rows).sum(), rows);
    KeyRange::between(cuts(&samples, rows_per_piece + step))
}

/// Builds one piece of [`SortedBatch::merge_into_pieces`], a column at a time.
struct PieceBuilder {
    slices: Vec<PartSlice>,
    keys: BinaryArray,
    /// Puts the rows of the slices in key order.
    order: Option<UInt32Array>,
    columns: Vec<ArrayRef>,
}

/// The rows that one part gives to a piece.
struct PartSlice {
    part: usize,
    rows: Range<usize>,
}

impl PieceBuilder {
    fn new(parts: &[SortedBatch], range: &KeyRange) -> Result<Self> {
        let mut slices = Vec::new();
        let mut slice_keys = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            let rows = range.rows_of(&part.keys);
            if !rows.is_empty() {
                slice_keys.push(part.keys.slice(rows.start, rows.len()));
                slices.push(PartSlice { part: index, rows });
            }
        }
        let (keys, order) = merge_keys(&slice_keys)?;
        Ok(Self { slices, keys, order, columns: Vec::new() })
    }

    /// `arrays` has the same column of every part.
    fn add_column(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        let cut_out = |slice: &PartSlice| arrays[slice.part].slice(slice.rows.start, slice.rows.len());
        let slices: Vec<_> = self.slices.iter().map(cut_out).collect();
        self.columns.push(gather(&slices, self.order.as_ref())?);
        Ok(())
    }

    fn finish(self, schema: &SchemaRef) -> Result<SortedBatch> {
        Ok(SortedBatch { batch: RecordBatch::try_new(schema.clone(), self.columns)?, keys: self.keys })
    }
}
