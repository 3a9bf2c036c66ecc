//! Builds a Parquet file from column chunks, each either encoded anew or copied byte for byte.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{Field, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use rayon::prelude::*;

use super::checksums::{Checksum, byte_range, checksums_of, footer_entry};
use super::encode::{ColumnOptions, EncodedChunk, IntegerEncoding, encode};
use super::read::DataFile;
use super::selection::RowSelection;
use super::stats::delta_stats;
use crate::error::Result;
use crate::model::arrays::column;
use crate::storage::{FileRef, TableFile, Uploads};

/// Spark 3 refuses dates before 1582 unless this key says that they are in the calendar that it took up with 3.0.
const SPARK_VERSION_KEY: &str = "org.apache.spark.version";

/// Where one column of a row group comes from.
pub enum ColumnSource<'a> {
    Values(ArrayRef),
    /// The column of the same name in a row group of another file.
    Copy {
        file: &'a DataFile,
        group: usize,
    },
}

pub struct FileWriter<'a> {
    schema: Schema,
    encoder: ColumnEncoder<'a>,
    writer: SerializedFileWriter<Vec<u8>>,
    /// The checksums that copied chunks have brought along, by row group and leaf.
    known_checksums: HashMap<(usize, usize), Vec<Checksum>>,
}

struct ColumnEncoder<'a> {
    key: &'a [String],
    integers: IntegerEncoding,
}

impl ColumnEncoder<'_> {
    fn encode(&self, field: &Field, values: &ArrayRef) -> Result<Vec<EncodedChunk>> {
        let options = ColumnOptions { integers: self.integers, is_key: self.key.contains(field.name()) };
        if values.data_type().is_null() {
            return encode(field, &new_null_array(field.data_type(), values.len()), options);
        }
        encode(field, values, options)
    }
}

/// A whole Parquet file in memory.
pub struct EncodedFile {
    bytes: Bytes,
    /// Where the last column chunk ends.
    footer_start: usize,
    delta_stats: String,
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
        let encoder = ColumnEncoder { key, integers: IntegerEncoding::Plain };
        Ok(Self { schema, encoder, writer, known_checksums: HashMap::new() })
    }

    /// Stores integers as packed differences, which are far smaller and which old readers lack.
    pub fn with_packed_integers(mut self) -> Self {
        self.encoder.integers = IntegerEncoding::Packed;
        self
    }

    /// For a file that is searched far more often than it is copied. Each search reads keys and ids.
    pub fn with_uncompressed_integers(mut self) -> Self {
        self.encoder.integers = IntegerEncoding::Uncompressed;
        self
    }

    /// Adds a row group. It asks for one column at a time, so only that one need be in memory.
    pub fn add_group<'f>(
        &mut self,
        mut source_of: impl FnMut(&Field) -> Result<ColumnSource<'f>>,
    ) -> Result<()> {
        let number = self.writer.flushed_row_groups().len();
        let mut target = self.writer.next_row_group()?;
        let mut leaf = 0;
        for field in self.schema.fields() {
            let values = match source_of(field)? {
                ColumnSource::Copy { file, group } if file.can_copy(group, field) => {
                    let raw = file.raw_chunks(group, field.name())?;
                    for (chunk, checksums) in raw.chunks {
                        target.append_column(&raw.bytes, chunk)?;
                        if let Some(checksums) = checksums {
                            self.known_checksums.insert((number, leaf), checksums);
                        }
                        leaf += 1;
                    }
                    continue;
                }
                ColumnSource::Copy { file, group } => file.column(group, field, RowSelection::All)?,
                ColumnSource::Values(values) => values,
            };
            for chunk in self.encoder.encode(field, &values)? {
                chunk.append_to(&mut target)?;
                leaf += 1;
            }
        }
        target.close()?;
        Ok(())
    }

    /// Adds a row group. Cores that have no file of their own to write help with its columns.
    pub fn add_batch(&mut self, batch: &RecordBatch) -> Result<()> {
        let fields = self.schema.fields().par_iter();
        let columns = fields.map(|field| self.encoder.encode(field, column(batch, field.name())?));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let mut target = self.writer.next_row_group()?;
        for chunk in columns.into_iter().flatten() {
            chunk.append_to(&mut target)?;
        }
        target.close()?;
        Ok(())
    }

    pub fn finish(mut self) -> Result<EncodedFile> {
        self.writer.flush()?;
        let footer_start = self.writer.bytes_written();
        let mut checksums = Vec::new();
        for (number, group) in self.writer.flushed_row_groups().iter().enumerate() {
            for (leaf, chunk) in group.columns().iter().enumerate() {
                let range = byte_range(chunk);
                let bytes = &self.writer.inner()[range.start as usize..range.end as usize];
                match self.known_checksums.get(&(number, leaf)) {
                    Some(known) => checksums.extend(known),
                    None => checksums.extend(checksums_of(bytes)),
                }
            }
        }
        self.writer.append_key_value_metadata(footer_entry(&checksums));
        self.writer.append_key_value_metadata(KeyValue::new(SPARK_VERSION_KEY.into(), "3.5.0".to_owned()));
        let metadata = self.writer.finish()?;
        let bytes = Bytes::from(std::mem::take(self.writer.inner_mut()));
        Ok(EncodedFile { bytes, footer_start, delta_stats: delta_stats(&self.schema, &metadata)? })
    }
}

impl EncodedFile {
    /// Starts writing it as one of the table's data files, of which its writer knows the `stats`.
    pub fn upload<F>(self, uploads: &Uploads, stats: F) -> Result<TableFile<F>> {
        let file = uploads.start("", "parquet", self.bytes, self.footer_start)?;
        Ok(TableFile::new(file, stats, self.delta_stats))
    }

    /// Starts writing it as a file of the table's Change Data Feed.
    pub fn upload_as_change_file(self, uploads: &Uploads) -> Result<FileRef> {
        uploads.start(crate::storage::delta::CHANGE_DATA_FOLDER, "parquet", self.bytes, self.footer_start)
    }

    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }
}
