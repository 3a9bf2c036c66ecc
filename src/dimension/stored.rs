//! Reads a dimension's stored rows by key, and writes rows that are in key order.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::DimensionTable;
use super::state::{DimensionFile, FileKind, FileStats};
use crate::error::{Error, Result};
use crate::model::arrays::byte_size;
use crate::model::bounds::Bounds;
use crate::model::order::encode_keys;
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, merge_keys};
use crate::rules::AddedColumns;
use crate::storage::{DataFile, FileRef, FileWriter, Location, RowSelection, Uploads};

/// Which file a stored row lies in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RowFile {
    /// The live file of the shard at hand.
    Live,
    /// The one at this index among the table's files.
    Listed(usize),
    /// Another engine's. Its rows are only ever compared, never edited.
    Foreign,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RowAddress {
    pub file: RowFile,
    pub group: u32,
    pub row: u32,
}

impl RowAddress {
    pub fn is_in_group_of(self, other: Self) -> bool {
        self.file == other.file && self.group == other.group
    }
}

/// Collects the rows of some keys from several files, and remembers where each lies.
pub struct RowFinder<'a> {
    schema: &'a SchemaRef,
    key: &'a [String],
    parts: Vec<SortedBatch>,
    addresses: Vec<RowAddress>,
}

impl<'a> RowFinder<'a> {
    pub fn new(schema: &'a SchemaRef, key: &'a [String]) -> Self {
        Self { schema, key, parts: Vec::new(), addresses: Vec::new() }
    }

    pub fn search(&mut self, data: &DataFile, file: RowFile, wanted: KeySelection) -> Result<()> {
        for group in data.groups() {
            let (part, rows) = data.find(group, self.schema, self.key, wanted)?;
            self.addresses.extend(rows.values().iter().map(|&row| RowAddress {
                file,
                group: group as u32,
                row,
            }));
            if part.len() > 0 {
                self.parts.push(part);
            }
        }
        Ok(())
    }

    /// The rows in key order, and the address of each.
    pub fn finish(self) -> Result<(SortedBatch, Vec<RowAddress>)> {
        let (_, order) = merge_keys(self.parts.iter().map(|part| &part.keys))?;
        let addresses = match order {
            Some(order) => order.values().iter().map(|&index| self.addresses[index as usize]).collect(),
            None => self.addresses,
        };
        Ok((SortedBatch::merge(self.schema, &self.parts)?, addresses))
    }
}

/// The rows at `addresses`, in that order. `open` gives each file.
pub fn read_at(
    addresses: &[RowAddress],
    schema: &SchemaRef,
    open: impl Fn(RowFile) -> Result<DataFile>,
) -> Result<RecordBatch> {
    let mut in_file_order = addresses.to_vec();
    in_file_order.sort_unstable();
    let mut parts = Vec::new();
    for group in in_file_order.chunk_by(|a, b| a.is_in_group_of(*b)) {
        let rows = UInt32Array::from_iter_values(group.iter().map(|address| address.row));
        parts.push(open(group[0].file)?.batch(group[0].group as usize, schema, RowSelection::Rows(&rows))?);
    }
    let rows = concat_batches(schema, &parts)?;
    if addresses == in_file_order {
        return Ok(rows);
    }
    let positions =
        addresses.iter().map(|address| in_file_order.partition_point(|other| other < address) as u32);
    Ok(take_record_batch(&rows, &UInt32Array::from_iter_values(positions))?)
}

/// The rows of the `wanted` keys in `files`, in key order.
pub fn read_rows(
    location: &Location,
    files: &[&FileRef],
    schema: &SchemaRef,
    key: &[String],
    wanted: KeySelection,
) -> Result<SortedBatch> {
    let parts =
        files.par_iter().map(|file| rows_in_file(&DataFile::open(location, file)?, schema, key, wanted));
    SortedBatch::merge(schema, &parts.collect::<Result<Vec<_>>>()?.concat())
}

/// The same for one file, as one part for each row group that has any.
pub fn rows_in_file(
    data: &DataFile,
    schema: &SchemaRef,
    key: &[String],
    wanted: KeySelection,
) -> Result<Vec<SortedBatch>> {
    let parts = data.groups().map(|group| Ok(data.find(group, schema, key, wanted)?.0));
    let mut parts = parts.collect::<Result<Vec<_>>>()?;
    parts.retain(|part| part.len() > 0);
    Ok(parts)
}

/// Writes `rows`, which are in key order and not empty, as a file with one row group.
pub fn write_file(
    rows: &RecordBatch,
    key: &[String],
    added: &AddedColumns,
    kind: FileKind,
    uploads: &Uploads,
) -> Result<DimensionFile> {
    let key_at = |row: usize| Ok::<_, Error>(encode_keys(&rows.slice(row, 1), key)?.value(0).into());
    let stats = FileStats {
        kind,
        keys: Bounds { min: key_at(0)?, max: key_at(rows.num_rows() - 1)? },
        rows: rows.num_rows(),
        closed: added.current_flags(rows).map_or(0, |flags| flags.false_count()),
        appended: 0,
        last_change_id: None,
    };
    let mut writer = FileWriter::new(rows.schema_ref(), key, byte_size(rows) / 2)?;
    writer.add_batch(rows)?;
    writer.finish()?.upload(uploads, stats)
}

/// Every row of the table in `range`. `key` names the key's columns.
pub fn read_range(table: &DimensionTable, key: &[String], range: &KeyRange) -> Result<RecordBatch> {
    let parts = read_columns(table, table.schema(), key, KeySelection::Range(range))?;
    Ok(SortedBatch::merge(table.schema(), &parts)?.batch)
}

/// The columns of `schema` from the table's rows with the `wanted` keys, as one part for each row group that has any.
pub fn read_columns(
    table: &DimensionTable,
    schema: &SchemaRef,
    key: &[String],
    wanted: KeySelection,
) -> Result<Vec<SortedBatch>> {
    let candidates = table.files().iter().filter(|file| file.stats.may_hold(wanted));
    let files: Vec<_> = candidates.map(|file| &file.file).chain(table.foreign_files()).collect();
    let parts = files.par_iter().map(|file| rows_in_file(&table.open_file(file)?, schema, key, wanted));
    Ok(parts.collect::<Result<Vec<_>>>()?.concat())
}

/// Ranges that cover all keys, one for each live file.
pub fn live_ranges(table: &DimensionTable) -> Vec<KeyRange> {
    let live_files = table.files().iter().filter(|file| file.stats.kind == FileKind::Live);
    KeyRange::between(live_files.map(|file| file.stats.keys.min.clone()).sorted().skip(1).collect())
}
