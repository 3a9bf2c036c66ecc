//! Sidecars: the files in a table's `_scd` folder that its state names.
//!
//! They hold what is too large for the state, and land with its commit without being the table's rows.
//! A sidecar is never changed, and is checked as a whole each time it is read.

use std::cmp::Reverse;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use serde::de::IgnoredAny;

use super::file_name::{TailChecksum, extension};
use super::{DataFile, FileRef, FileWriter, Location, RowSelection, Uploads};
use crate::error::Result;

/// Delta's VACUUM passes over names that start with `_`.
pub(super) const FOLDER: &str = "_scd/";
/// Past this many files in a small table, the smaller half is merged.
const MOST_FILES: usize = 16;

/// Starts writing `bytes`, and returns the name to read them by.
pub fn write(uploads: &Uploads, extension: &str, bytes: impl Into<Bytes>) -> Result<String> {
    Ok(uploads.start(FOLDER, extension, bytes.into(), 0)?.name)
}

pub fn read(location: &Location, name: &str) -> Result<Bytes> {
    let bytes = location.read(name)?.ok_or_else(|| location.damaged(name, "it is missing"))?;
    match TailChecksum::in_name(name) {
        Some(tail) if tail.length == bytes.len() as u64 && tail.matches(&bytes) => {}
        Some(_) => return Err(location.damaged(name, "its checksum does not match")),
        None => check_by_decoding(location, name, &bytes)?,
    }
    Ok(bytes)
}

/// Storage format 1 has no checksums, and a migration must not give one to a file that is plainly damaged.
fn check_by_decoding(location: &Location, name: &str, bytes: &[u8]) -> Result<()> {
    match extension(name) {
        "parquet" => DataFile::open(location, &FileRef::new(name, bytes.len() as u64))?.verify(),
        "json.zst" => {
            let text = zstd::decode_all(bytes).map_err(|error| location.damaged(name, error))?;
            serde_json::from_slice::<IgnoredAny>(&text).map_err(|error| location.damaged(name, error))?;
            Ok(())
        }
        _ => Ok(()),
    }
}

pub fn write_numbers(uploads: &Uploads, numbers: impl Iterator<Item = u64>) -> Result<String> {
    write(uploads, "bin", numbers.flat_map(u64::to_le_bytes).collect::<Vec<_>>())
}

pub fn read_numbers<C: FromIterator<u64>>(location: &Location, name: &str) -> Result<C> {
    Ok(read(location, name)?.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
}

/// Adds `rows` to the small table that `files` make up.
pub fn append_rows(uploads: &Uploads, files: &mut Vec<FileRef>, rows: &RecordBatch) -> Result<()> {
    if rows.num_rows() == 0 {
        return Ok(());
    }
    let schema = rows.schema();
    let mut rows = rows.clone();
    if files.len() >= MOST_FILES {
        files.sort_by_key(|file| Reverse(file.size));
        let merged = read_rows(uploads.location(), &files.split_off(MOST_FILES / 2), &schema)?;
        rows = concat_batches(&schema, [&merged, &rows])?;
    }
    let mut writer = FileWriter::new(&schema, &[], 0)?;
    writer.add_batch(&rows)?;
    files.push(uploads.start(FOLDER, "parquet", writer.finish()?.into_bytes(), 0)?);
    Ok(())
}

/// All rows of the small table that `files` make up.
pub fn read_rows(location: &Location, files: &[FileRef], schema: &SchemaRef) -> Result<RecordBatch> {
    let mut batches = Vec::new();
    for file in files {
        batches.push(DataFile::open(location, file)?.batch(0, schema, RowSelection::All)?);
    }
    Ok(concat_batches(schema, &batches)?)
}
