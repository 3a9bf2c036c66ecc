//! Encodes one column chunk, in the way that suits its values.
//!
//! Values are PLAIN or in a dictionary, as Spark writes them: several Spark versions misread text in
//! the newer encodings without an error. Only a journal's integers are packed.
//!
//! Parquet's own writer takes values one at a time, so the flat types are encoded here a page at a time,
//! straight from Arrow's buffers; `docs/performance.md` says what that gains. Page headers, footers,
//! wide decimals and nested types remain the library's work.

mod bits;
mod dictionary;
mod pages;
#[cfg(test)]
mod tests;
mod values;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{Field, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};

use self::values::Values;
use crate::error::Result;

/// Reading one row decodes one page of each column, so pages are small.
const PAGE_BYTES: usize = 8 << 10;
const MOST_PAGE_ROWS: usize = 8 << 10;
/// The columns of a key have their pages begin at the same rows, so that their bounds can be combined.
const KEY_PAGE_ROWS: usize = 1 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IntegerEncoding {
    Plain,
    /// PLAIN, and never compressed.
    Uncompressed,
    /// DELTA_BINARY_PACKED.
    Packed,
}

#[derive(Debug, Clone, Copy)]
pub struct ColumnOptions {
    /// For integers that get no dictionary.
    pub integers: IntegerEncoding,
    /// Only a key gets bounds for each page, and only there does text get any, as they are slow to find.
    pub is_key: bool,
}

impl ColumnOptions {
    /// Bounds leave NULLs out, and a search must not. Floats have none, since readers disagree on NaN.
    fn has_page_bounds(self, array: &ArrayRef) -> bool {
        self.is_key
            && array.null_count() == 0
            && !array.data_type().is_floating()
            && !array.data_type().is_nested()
    }
}

type RowGroupWriter<'a> = SerializedRowGroupWriter<'a, Vec<u8>>;

/// A column chunk that is yet to be appended to a row group.
pub enum EncodedChunk {
    Own(Bytes, Box<ColumnCloseResult>),
    Library(Box<ArrowColumnChunk>),
}

impl EncodedChunk {
    pub fn append_to(self, group: &mut RowGroupWriter) -> Result<()> {
        match self {
            Self::Own(bytes, chunk) => group.append_column(&bytes, *chunk)?,
            Self::Library(chunk) => chunk.append_to_row_group(group)?,
        }
        Ok(())
    }
}

/// One chunk for each leaf of the column. Only a nested one has several.
pub fn encode(field: &Field, array: &ArrayRef, options: ColumnOptions) -> Result<Vec<EncodedChunk>> {
    let Some(values) = Values::of(array)? else { return encode_with_library(field, array, options) };
    let descriptor = ArrowSchemaConverter::new().convert(&Schema::new(vec![field.clone()]))?;
    let (bytes, chunk) = pages::write_chunk(descriptor.column(0), array, &values, options)?;
    Ok(vec![EncodedChunk::Own(bytes, Box::new(chunk))])
}

fn encode_with_library(field: &Field, array: &ArrayRef, options: ColumnOptions) -> Result<Vec<EncodedChunk>> {
    let schema = Arc::new(Schema::new(vec![field.clone()]));
    let descriptor = ArrowSchemaConverter::new().convert(&schema)?;
    let statistics =
        if options.has_page_bounds(array) { EnabledStatistics::Page } else { EnabledStatistics::Chunk };
    let properties = WriterProperties::builder()
        .set_statistics_enabled(statistics)
        .set_data_page_row_count_limit(KEY_PAGE_ROWS)
        .set_dictionary_enabled(field.data_type().is_nested())
        .set_compression(Compression::SNAPPY)
        .build();
    // Column writers take their settings from a file's writer, though they write nothing to it.
    let settings =
        SerializedFileWriter::new(std::io::sink(), descriptor.root_schema_ptr(), Arc::new(properties))?;
    let writers = ArrowRowGroupWriterFactory::new(&settings, schema).create_column_writers(0)?;
    let mut chunks = Vec::new();
    for (mut writer, leaf) in writers.into_iter().zip(compute_leaves(field, array)?) {
        writer.write(&leaf)?;
        chunks.push(EncodedChunk::Library(Box::new(writer.close()?)));
    }
    Ok(chunks)
}
