//! Reads a dimension in the order of its key and `valid_from`, with all rows of a key in one batch.
//!
//! A key's versions lie in several files, each sorted by key. So the keys are divided into slices, and
//! the few sorted stretches of each slice are merged in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{SortOptions, cast, concat, concat_batches, take};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use itertools::Itertools;

use super::piece::Piece;
use super::request::Request;
use super::table::{KeyOrder, StoredFile};
use crate::error::Result;
use crate::model::arrays::{column, integers};
use crate::model::order::encode;
use crate::model::sorted::{KeyRange, KeySelection, cuts, even_share};
use crate::model::threads::lock;
use crate::storage::DataFile;

/// That of `ORDER BY`.
pub const ASCENDING: SortOptions = SortOptions { descending: false, nulls_first: false };
/// Sorts after the encoding of every value.
const LAST: u8 = 0xFF;

/// Reads one partition's share of the key ranges.
pub struct OrderedReader {
    request: Arc<Request>,
    order: KeyOrder,
    /// The files that later ranges may need again, by their place in the table.
    open_files: Mutex<HashMap<usize, DataFile>>,
}

/// Keys whose rows make one batch.
pub struct Slice {
    keys: KeyRange,
    files: Arc<[DataFile]>,
}

impl OrderedReader {
    pub fn new(request: Arc<Request>, order: KeyOrder) -> Self {
        Self { request, order, open_files: Mutex::default() }
    }

    /// Divides `range` into slices of about `bytes` each once they are decoded.
    pub fn divide(&self, range: &KeyRange, bytes: usize) -> Result<Vec<Slice>> {
        let files = self.files_in(range)?;
        let Some(row_bytes) = files.iter().map(|file| file.row_bytes(0, &self.request.schema)).max() else {
            return Ok(Vec::new());
        };
        let most_rows = (bytes / row_bytes).max(1);
        let mut samples = Vec::new();
        if files.iter().map(|file| file.first_row(file.groups().end) as usize).sum::<usize>() > most_rows {
            for file in files.iter() {
                samples.extend(
                    file.sample_keys(&self.request.table.schema, &self.order.key)?.unwrap_or_default(),
                );
            }
        }
        samples.retain(|sample| range.contains(&sample.key));
        samples.sort();
        let rows = samples.iter().map(|sample| sample.rows).sum();
        let largest_sample = samples.iter().map(|sample| sample.rows).max().unwrap_or(0);
        let slices = range.split(cuts(&samples, even_share(rows, most_rows) + largest_sample));
        Ok(slices.into_iter().map(|keys| Slice { keys, files: files.clone() }).collect())
    }

    fn files_in(&self, range: &KeyRange) -> Result<Arc<[DataFile]>> {
        let overlaps = |file: &StoredFile| {
            file.keys.as_ref().is_none_or(|keys| KeySelection::Range(range).overlaps(&keys.min, &keys.max))
        };

        let mut files = HashMap::new();
        for (index, file) in self.request.table.files.iter().enumerate() {
            if overlaps(file) && !self.request.is_hinted_away(file)? {
                let known = lock(&self.open_files).get(&index).cloned();
                let opened = match known {
                    Some(opened) => opened,
                    None => self.request.open(file)?.with_page_index()?,
                };
                files.insert(index, opened);
            }
        }
        lock(&self.open_files).clone_from(&files);
        Ok(files.into_iter().sorted_by_key(|(index, _)| *index).map(|(_, file)| file).collect())
    }

    /// The result's columns must include the key's.
    pub fn read(&self, slice: &Slice) -> Result<RecordBatch> {
        let schema = &self.request.schema;
        let key_fields: Vec<_> =
            self.order.key.iter().map(|name| schema.field_with_name(name)).try_collect()?;
        let mut parts = Vec::new();
        for file in slice.files.iter() {
            for group in file.groups() {
                let Some(mut candidates) = self.request.candidates(file, group)? else { continue };
                candidates.keep(&file.candidate_rows(
                    group,
                    &key_fields,
                    KeySelection::Range(&slice.keys),
                )?);
                let rows = Piece { file: file.clone(), candidates }.read(&self.request, schema)?;
                let rows = self.within(&rows, &slice.keys)?;
                if rows.num_rows() > 0 {
                    parts.push(rows);
                }
            }
        }
        self.merge(schema, &parts)
    }

    /// Those of the sorted `rows` whose keys are in `range`.
    fn within(&self, rows: &RecordBatch, range: &KeyRange) -> Result<RecordBatch> {
        let start = self.first_row_from(rows, &range.start)?;
        let end = match &range.end {
            Some(end) => self.first_row_from(rows, end)?,
            None => rows.num_rows(),
        };
        Ok(rows.slice(start, end - start))
    }

    /// A binary search, which encodes only the keys that it looks at.
    fn first_row_from(&self, rows: &RecordBatch, key: &[u8]) -> Result<usize> {
        let mut low = 0;
        let mut high = rows.num_rows();
        while low < high {
            let middle = low.midpoint(high);
            if *self.encoded_key(rows, middle)? < *key {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// The unknown member's key is NULL, which a query sorts last.
    fn encoded_key(&self, rows: &RecordBatch, row: usize) -> Result<Vec<u8>> {
        let mut encoded = Vec::new();
        for name in &self.order.key {
            let value = column(rows, name)?.slice(row, 1);
            if value.is_null(0) {
                encoded.push(LAST);
            } else {
                encoded.extend(encode(&[value])?.value(0));
            }
        }
        Ok(encoded)
    }

    fn merge(&self, schema: &SchemaRef, parts: &[RecordBatch]) -> Result<RecordBatch> {
        if parts.is_empty() {
            return Ok(RecordBatch::new_empty(schema.clone()));
        }
        let sort_columns = sort_columns(&self.order, schema);
        let sort_parts: Vec<_> = parts.iter().map(|part| part.project(&sort_columns)).try_collect()?;
        let sort_values = concat_batches(sort_parts[0].schema_ref(), &sort_parts)?;
        let order = UInt32Array::from(merge_order(sort_values.columns())?);

        let mut columns = Vec::with_capacity(schema.fields().len());
        for index in 0..schema.fields().len() {
            let values = match sort_columns.iter().position(|column| *column == index) {
                Some(position) => sort_values.column(position).clone(),
                None => concat(&parts.iter().map(|part| part.column(index).as_ref()).collect_vec())?,
            };
            columns.push(take(&values, &order, None)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(order.len()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
    }
}

/// Where the key's columns are in `schema`, and then `valid_from` if it is there.
pub fn sort_columns(order: &KeyOrder, schema: &Schema) -> Vec<usize> {
    let names = order.key.iter().chain([&order.valid_from]);
    names.map_while(|name| schema.index_of(name).ok()).collect()
}

/// The rows in the order of the `columns`. A stable sort finds the sorted stretches, and only merges them.
fn merge_order(columns: &[ArrayRef]) -> Result<Vec<u32>> {
    let mut order: Vec<u32> = (0..columns[0].len() as u32).collect();
    let is_integer = |values: &ArrayRef| {
        values.null_count() == 0
            && matches!(values.data_type(), DataType::Int32 | DataType::Int64 | DataType::Timestamp(..))
    };
    // The commonest key is one integer, which compares several times faster than bytes.
    if columns.len() <= 2 && columns.iter().all(is_integer) {
        let first = integers(&cast(&columns[0], &DataType::Int64)?)?;
        let last = integers(&cast(&columns[columns.len() - 1], &DataType::Int64)?)?;
        let first: &[i64] = first.values();
        let last: &[i64] = last.values();
        order.sort_by(|&a, &b| {
            let by_first = first[a as usize].cmp(&first[b as usize]);
            by_first.then_with(|| last[a as usize].cmp(&last[b as usize]))
        });
        return Ok(order);
    }
    let fields =
        columns.iter().map(|values| SortField::new_with_options(values.data_type().clone(), ASCENDING));
    let rows = RowConverter::new(fields.collect())?.convert_columns(columns)?;
    order.sort_by_key(|&row| rows.row(row as usize));
    Ok(order)
}
