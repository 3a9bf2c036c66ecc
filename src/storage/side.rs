//! Files that a table's state refers to. They land with its commit without being its rows.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

use super::table::SIDE_FOLDER;
use super::{Entry, FileWriter, Location, Select, Uploads};
use crate::error::Result;

/// Past this many files, the smaller half is merged.
const MAX_FILES: usize = 16;

/// Starts writing `bytes`, and returns the name to read them by.
pub fn put(uploads: &Uploads, extension: &str, bytes: Vec<u8>) -> Result<String> {
    uploads.start(SIDE_FOLDER, extension, bytes.into())
}

/// Adds `rows` to the small table that `files` make up.
pub fn append(
    location: &Location,
    uploads: &Uploads,
    files: &mut Vec<Entry<()>>,
    rows: &RecordBatch,
) -> Result<()> {
    let mut batches = Vec::new();
    if files.len() >= MAX_FILES {
        files.sort_by_key(|file| std::cmp::Reverse(file.size));
        batches = read(location, &files.split_off(MAX_FILES / 2), &rows.schema())?;
    }
    let mut writer = FileWriter::new(rows.schema_ref(), &[], 0)?;
    writer.add_batch(&concat_batches(rows.schema_ref(), batches.iter().chain([rows]))?)?;
    files.push(writer.finish_in(SIDE_FOLDER, uploads, ())?.without_facts());
    Ok(())
}

pub fn read(location: &Location, files: &[Entry<()>], schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    files.iter().map(|file| file.open(location)?.batch(0, schema, Select::All)).collect()
}

pub fn put_numbers(uploads: &Uploads, numbers: impl Iterator<Item = u64>) -> Result<String> {
    put(uploads, "bin", numbers.flat_map(u64::to_le_bytes).collect())
}

/// The numbers in a file that [`put_numbers`] wrote.
pub fn numbers(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}
