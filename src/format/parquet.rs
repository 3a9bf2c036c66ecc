//! Parquet input, in slices that decode side by side.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Schema};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;

use super::avro;
use super::context::DecodeContext;
use super::convert::Converter;
use super::decoder::Decoder;
use super::parquet_sizes::GroupSize;
use super::records::{Records, too_many_columns};
use super::row_schema::{ColumnTypes, column_types};
use crate::error::{Error, Result};
use crate::model::arrays::{batch_of, find_column};
use crate::model::change::MAX_COLUMNS;
use crate::model::types::{ColumnType, storable};
use crate::source::LocalFile;
use crate::storage::reader_metadata;

/// About how many values a slice holds.
pub(super) const SLICE_VALUES: usize = 2 << 20;
pub(super) const SLICE_BYTES: usize = 32 << 20;

/// Some rows of one row group.
pub struct Slice {
    file: LocalFile,
    metadata: ArrowReaderMetadata,
    group: usize,
    rows: Range<usize>,
    /// Its share of the file's size.
    pub stored_bytes: u64,
    /// The rows of the file before it.
    pub rows_before: usize,
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot read the Parquet file: {error}"))
        .with_hint("if it is still being written, load again when it is complete; otherwise replace it")
}

/// The Parquet reader panics on some damaged files.
fn without_panic<T>(read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(read)) {
        Ok(result) => result.map_err(|error| unreadable(&error).caused_by(error)),
        Err(_) => Err(unreadable("it is damaged")),
    }
}

pub fn slices(file: &LocalFile) -> Result<Vec<Slice>> {
    let metadata = file.read(|opened| {
        without_panic(|| {
            reader_metadata(
                ParquetMetaDataReader::new().parse_and_finish(&opened)?,
                ArrowReaderOptions::new(),
            )
        })
    })?;
    if metadata.schema().fields().len() > MAX_COLUMNS {
        return Err(too_many_columns());
    }
    let mut slices = Vec::new();
    let mut rows_before = 0;
    for (number, group) in metadata.metadata().row_groups().iter().enumerate() {
        let rows = u32::try_from(group.num_rows())
            .map_err(|_| unreadable("a row group has an impossible number of rows"))?;
        let rows = rows as usize;
        let by_values = (rows * group.num_columns()).div_ceil(SLICE_VALUES);
        let size = file.read(|opened| without_panic(|| GroupSize::of(&Arc::new(opened), group, rows)))?;
        for slice_rows in size.slices(by_values, SLICE_BYTES) {
            slices.push(Slice {
                file: file.clone(),
                metadata: metadata.clone(),
                group: number,
                stored_bytes: (group.compressed_size() as f64 * slice_rows.len() as f64 / rows as f64) as u64,
                rows_before: rows_before + slice_rows.start,
                rows: slice_rows,
            });
        }
        rows_before += rows;
    }
    Ok(slices)
}

impl Slice {
    pub fn read(&self, context: &DecodeContext) -> Result<Vec<Records>> {
        let batches = self.read_batches(self.rows.len())?;
        let mut records = Vec::new();
        let mut next_row = self.rows_before as i64 + 1;
        for batch in &batches {
            records.push(records_of(batch, (next_row..).take(batch.num_rows()).collect(), context)?);
            next_row += batch.num_rows() as i64;
        }
        Ok(records)
    }

    /// For rows that lie within the file's records.
    pub fn column_types(&self, decoder: &Decoder) -> ColumnTypes {
        // Kafka Connect's sinks write Parquet by way of Avro, and only that schema has Debezium's logical types.
        let entries = self.metadata.metadata().file_metadata().key_value_metadata();
        let avro_schema = entries.into_iter().flatten().find(|entry| entry.key == "parquet.avro.schema");
        if let Some(schema) = avro_schema.and_then(|entry| entry.value.clone())
            && let Ok(types) = avro::column_types(&[schema], decoder)
        {
            return types;
        }
        nested_column_types(self.metadata.schema(), decoder)
    }

    pub fn read_batches(&self, batch_rows: usize) -> Result<Vec<RecordBatch>> {
        self.file.read(|opened| without_panic(|| self.decode(opened, batch_rows)))
    }

    fn decode(&self, file: File, batch_rows: usize) -> Result<Vec<RecordBatch>, ParquetError> {
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone())
            .with_row_groups(vec![self.group])
            .with_offset(self.rows.start)
            .with_limit(self.rows.len())
            .with_batch_size(batch_rows);
        Ok(reader.build()?.collect::<Result<_, _>>()?)
    }
}

/// The types of the rows that lie within records of this `schema`.
pub fn nested_column_types(schema: &Schema, decoder: &Decoder) -> ColumnTypes {
    let types = column_types(&DataType::Struct(schema.fields().clone()), decoder);
    // A number or text may stand for a date or decimal, which `types` then says as it does for JSON.
    let is_overruled = |(name, column_type): &&(String, ColumnType)| {
        matches!(column_type, ColumnType::Integer(_) | ColumnType::Text)
            && decoder.declared(&decoder.name_of(name)).is_some()
    };
    types.iter().filter(|column| !is_overruled(column)).cloned().collect()
}

/// Rows that come as Arrow already, under the feed's names and in types that Delta can store.
pub fn records_of(batch: &RecordBatch, lines: Vec<i64>, context: &DecodeContext) -> Result<Records> {
    let mut columns = Vec::new();
    let mut bad = Vec::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let name = context.decoder.name_of(field.name());
        let mut converter = Converter { name: &name, dialect: &context.decoder.dialect, bad: &mut bad };
        let array = converter.cast(array, &storable(field.data_type()))?;
        columns.push((name, array));
    }
    let values = batch_of(columns)?;
    let mut fields = values.schema_ref().fields().iter().enumerate();
    if let Some((_, twice)) =
        fields.find(|(index, field)| find_column(values.schema_ref(), field.name()) != Some(*index))
    {
        return Err(Error::input(format!("the column `{}` is there twice", twice.name()))
            .with_hint("names ignore letter case; have the writer leave one out, or give it another name"));
    }
    Ok(Records::plain(values, lines, bad))
}
