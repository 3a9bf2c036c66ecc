//! Finds rows by key in a data file, and reads only the pages that may hold them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, UInt32Array};
use arrow::datatypes::{Field, SchemaRef};

use super::read::DataFile;
use super::selection::RowSelection;
use crate::error::Result;
use crate::model::gather::gather;
use crate::model::order::encode;
use crate::model::sorted::{KeySample, KeySelection, SortedBatch, sort_order};
use crate::storage::file_name::is_own_file;

/// What a file's page index says of the keys in one row group.
struct KeyPages {
    rows: Vec<Range<u32>>,
    /// For each page, encoded keys that none of its own is below or above.
    mins: BinaryArray,
    maxes: BinaryArray,
}

impl DataFile {
    /// The rows of a row group that have the `wanted` keys, in key order and with the columns of
    /// `schema`, and where in the group each lies. Rows that are marked as deleted are left out.
    pub fn find(
        &self,
        group: usize,
        schema: &SchemaRef,
        key: &[String],
        wanted: KeySelection,
    ) -> Result<(SortedBatch, UInt32Array)> {
        let key_fields = fields_named(schema, key)?;
        let candidates = self.candidate_rows(group, &key_fields, wanted)?;
        let file = self.fetch_pages(group, schema, RowSelection::Ranges(&candidates))?;
        let mut key_columns = Vec::new();
        for field in key_fields {
            key_columns.push(file.column(group, field, RowSelection::Ranges(&candidates))?);
        }
        let keys = encode(&key_columns)?;

        // Another engine may have left the rows in any order.
        let is_sorted = is_own_file(self.name());
        let mut matches = if is_sorted {
            wanted.rows_of(&keys)
        } else {
            (0..keys.len() as u32).filter(|&index| wanted.contains(keys.value(index as usize))).collect()
        };
        let mut rows = rows_at(&candidates, &matches);
        if !self.marked().is_empty() {
            let first_row = self.first_row(group);
            let is_unmarked = |(_, row): &(u32, u32)| !self.marked().contains(first_row + row);
            (matches, rows) = matches.into_iter().zip(rows).filter(is_unmarked).unzip();
        }
        let rows = UInt32Array::from(rows);
        let picks = if matches.len() < keys.len() { Some(UInt32Array::from(matches)) } else { None };

        let mut columns = Vec::new();
        for field in schema.fields() {
            columns.push(match key.iter().position(|name| name == field.name()) {
                Some(index) => gather(&key_columns[index..=index], picks.as_ref())?,
                None => file.column(group, field, RowSelection::Rows(&rows))?,
            });
        }
        let found = SortedBatch {
            batch: RecordBatch::try_new(schema.clone(), columns)?,
            keys: gather(&[Arc::new(keys)], picks.as_ref())?.as_binary().clone(),
        };
        if !is_sorted && let Some(order) = sort_order(&found.keys) {
            let rows = order.values().iter().map(|&index| rows.value(index as usize)).collect();
            return Ok((SortedBatch::merge(schema, &[found])?, rows));
        }
        Ok((found, rows))
    }

    /// For a reader of these keys' rows. From an object store all the pages that may hold them then come side by side.
    pub fn fetch_keys(self, schema: &SchemaRef, key: &[String], wanted: KeySelection) -> Result<Self> {
        let mut file = self;
        if !file.is_remote() {
            return Ok(file);
        }
        for group in file.groups() {
            let candidates = file.candidate_rows(group, &fields_named(schema, key)?, wanted)?;
            file = file.fetch_pages(group, schema, RowSelection::Ranges(&candidates))?.into_owned();
        }
        Ok(file)
    }

    /// The greatest value that a column has in a row group, if the footer says.
    pub fn max_of(&self, group: usize, field: &Field) -> Result<Option<ArrayRef>> {
        let Some(bounds) = self.statistics_of(field) else { return Ok(None) };
        let max = bounds.row_group_maxes([self.footer().row_group(group)])?;
        Ok(if max.null_count() == 0 { Some(max) } else { None })
    }

    /// One sample for each page of the first row group, which stands for its unmarked rows. `None` if
    /// the file has no index of its keys.
    pub fn sample_keys(&self, schema: &SchemaRef, key: &[String]) -> Result<Option<Vec<KeySample>>> {
        let Some(pages) = self.key_pages(0, &fields_named(schema, key)?)? else { return Ok(None) };
        let samples = pages.rows.iter().enumerate().map(|(page, rows)| KeySample {
            key: pages.mins.value(page).into(),
            rows: rows.len() - self.marked().range_cardinality(rows.clone()) as usize,
        });
        Ok(Some(samples.collect()))
    }

    /// The rows of the pages that may hold the `wanted` keys.
    pub fn candidate_rows(
        &self,
        group: usize,
        key: &[&Field],
        wanted: KeySelection,
    ) -> Result<Vec<Range<u32>>> {
        let all_rows = 0..self.rows(group) as u32;
        let Some(pages) = self.key_pages(group, key)? else { return Ok(vec![all_rows]) };
        let mut candidates: Vec<Range<u32>> = Vec::new();
        for (page, rows) in pages.rows.into_iter().enumerate() {
            if !wanted.overlaps(pages.mins.value(page), pages.maxes.value(page)) {
                continue;
            }
            match candidates.last_mut() {
                Some(last) if last.end == rows.start => last.end = rows.end,
                _ => candidates.push(rows),
            }
        }
        Ok(candidates)
    }

    /// `None` unless each of the key's columns has bounds, for pages that begin at the same rows.
    fn key_pages(&self, group: usize, key: &[&Field]) -> Result<Option<KeyPages>> {
        let footer = self.footer();
        let Some(column_index) = footer.column_index() else { return Ok(None) };
        let Some(offset_index) = footer.offset_index() else { return Ok(None) };
        // Other engines' bounds may be cut short, or leave NULLs out.
        if !is_own_file(self.name()) {
            return Ok(None);
        }
        let mut page_starts: Vec<u32> = Vec::new();
        let mut mins = Vec::new();
        let mut maxes = Vec::new();
        for field in key {
            let Some(bounds) = self.statistics_of(field) else { return Ok(None) };
            let Some(leaf) = bounds.parquet_column_index() else { return Ok(None) };
            let pages = offset_index[group][leaf].page_locations();
            let starts: Vec<_> = pages.iter().map(|page| page.first_row_index as u32).collect();
            let column_mins = bounds.data_page_mins(column_index, offset_index, [&group])?;
            let is_aligned = mins.is_empty() || starts == page_starts;
            if !is_aligned || column_mins.len() != starts.len() || column_mins.null_count() > 0 {
                return Ok(None);
            }
            page_starts = starts;
            mins.push(column_mins);
            maxes.push(bounds.data_page_maxes(column_index, offset_index, [&group])?);
        }
        page_starts.push(self.rows(group) as u32);
        let rows = page_starts.windows(2).map(|pair| pair[0]..pair[1]).collect();
        Ok(Some(KeyPages { rows, mins: encode(&mins)?, maxes: encode(&maxes)? }))
    }
}

fn fields_named<'a>(schema: &'a SchemaRef, names: &[String]) -> Result<Vec<&'a Field>> {
    names.iter().map(|name| Ok(schema.field_with_name(name)?)).collect()
}

/// The rows at the rising `indices`, if those of the `ranges` are laid end to end.
fn rows_at(ranges: &[Range<u32>], indices: &[u32]) -> Vec<u32> {
    let mut rows = Vec::with_capacity(indices.len());
    let mut remaining = indices;
    let mut first_index = 0;
    for range in ranges {
        let end_index = first_index + range.len() as u32;
        let (inside, later) = remaining.split_at(remaining.partition_point(|&index| index < end_index));
        rows.extend(inside.iter().map(|index| range.start + (index - first_index)));
        remaining = later;
        first_index = end_index;
    }
    rows
}
