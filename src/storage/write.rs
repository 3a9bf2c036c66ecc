//! Builds a Parquet file from column chunks, each either encoded anew or copied byte for byte.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{Field, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::encode::encode;
use super::read::DataFile;
use super::stats::delta_stats;
use super::table::Entry;
use super::upload::Uploads;
use crate::error::Result;
use crate::model::arrays::column;

/// Where one column of a row group comes from.
pub enum Chunk<'a> {
    Values(ArrayRef),
    /// The column of the same name in this row group of this file.
    Copy(&'a DataFile, usize),
}

pub struct FileWriter<'a> {
    schema: Schema,
    key: &'a [String],
    writer: SerializedFileWriter<Vec<u8>>,
}

impl<'a> FileWriter<'a> {
    /// `size` is a guess at the bytes of the finished file.
    pub fn new(schema: &Schema, key: &'a [String], size: usize) -> Result<Self> {
        // A column without a type yet is left out, so that it can take any type later.
        let typed = schema.fields().iter().filter(|field| !field.data_type().is_null());
        let schema = Schema::new(typed.cloned().collect::<Vec<_>>());
        let root = ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr();
        let writer =
            SerializedFileWriter::new(Vec::with_capacity(size), root, Arc::new(WriterProperties::new()))?;
        Ok(Self { schema, key, writer })
    }

    /// Adds a row group. It asks for one column at a time, so only that one need be in memory.
    pub fn add_group<'f>(&mut self, mut source: impl FnMut(&Field) -> Result<Chunk<'f>>) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for field in self.schema.fields() {
            let values = match source(field)? {
                Chunk::Values(values) => values,
                Chunk::Copy(file, index) if file.holds(field) => {
                    let (bytes, chunks) = file.raw_chunks(index, field.name())?;
                    chunks.into_iter().try_for_each(|chunk| group.append_column(&bytes, chunk))?;
                    continue;
                }
                Chunk::Copy(file, index) => file.column(index, field, super::Select::All)?,
            };
            let values = if values.data_type().is_null() {
                new_null_array(field.data_type(), values.len())
            } else {
                values
            };
            encode(field, &values, self.key.contains(field.name()), &mut group)?;
        }
        group.close()?;
        Ok(())
    }

    pub fn add_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        self.add_group(|field| Ok(Chunk::Values(column(batch, field.name())?.clone())))
    }

    /// Starts the file's upload, and returns its entry for the log.
    pub fn finish<F>(self, uploads: &Uploads, facts: F) -> Result<Entry<F>> {
        self.finish_in("", uploads, facts)
    }

    pub(super) fn finish_in<F>(mut self, folder: &str, uploads: &Uploads, facts: F) -> Result<Entry<F>> {
        let metadata = self.writer.finish()?;
        let bytes = Bytes::from(std::mem::take(self.writer.inner_mut()));
        Ok(Entry {
            size: bytes.len() as u64,
            stats: Some(delta_stats(&self.schema, &metadata)?),
            name: uploads.start(folder, "parquet", bytes)?,
            facts,
        })
    }
}
