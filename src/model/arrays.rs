//! Small helpers over Arrow arrays and schemas: finding columns by name, building batches, and
//! treating times as plain numbers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, make_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, TimestampMicrosecondType};
use arrow::error::ArrowError;

use crate::error::{Error, Result};

/// Column names ignore letter case, as they do in Delta.
pub fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || (!a.is_ascii() && a.to_lowercase() == b.to_lowercase())
}

pub fn find_column(schema: &Schema, name: &str) -> Option<usize> {
    schema.fields().iter().position(|field| same_name(field.name(), name))
}

/// `name`, with as many underscores before it as it takes to differ from every column of `schema`.
pub fn unused_name(schema: &Schema, name: &str) -> String {
    let mut name = name.to_owned();
    while find_column(schema, &name).is_some() {
        name.insert(0, '_');
    }
    name
}

/// Fails for a value that does not fit, where Arrow's `cast` would give NULL.
pub fn strict_cast(values: &dyn Array, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(values, data_type, &CastOptions { safe: false, ..CastOptions::default() })
}

pub fn column_names(schema: &Schema) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

pub fn named_columns(batch: &RecordBatch) -> Vec<(String, ArrayRef)> {
    column_names(batch.schema_ref()).into_iter().zip(batch.columns().iter().cloned()).collect()
}

pub fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch.column_by_name(name).ok_or_else(|| Error::storage(format!("the table has no column `{name}`")))
}

/// Every stored column is nullable, so that files of any age fit the table's schema.
pub fn field(name: impl Into<String>, data_type: DataType) -> Field {
    Field::new(name, data_type, true)
}

pub fn batch_of<S: Into<String>>(columns: impl IntoIterator<Item = (S, ArrayRef)>) -> Result<RecordBatch> {
    let mut fields = Vec::new();
    let mut arrays = Vec::new();
    for (name, array) in columns {
        fields.push(field(name, array.data_type().clone()));
        arrays.push(array);
    }
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
}

/// A BIGINT or timestamp column as plain numbers, without a copy.
pub fn integers(array: &dyn Array) -> Result<Int64Array> {
    if let Some(numbers) = array.as_primitive_opt::<Int64Type>() {
        return Ok(numbers.clone());
    }
    match array.as_primitive_opt::<TimestampMicrosecondType>() {
        Some(timestamps) => Ok(timestamps.reinterpret_cast()),
        None => Err(Error::storage(format!("expected times or numbers, found {}", array.data_type()))),
    }
}

/// The reverse of [`integers`].
pub fn from_integers(values: Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(make_array(values.into_data().into_builder().data_type(data_type.clone()).build()?))
}

/// The bytes that a batch's rows occupy, leaving out the rest of any buffers that it is a slice of.
pub fn byte_size(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(array_size).sum()
}

/// The same for one column.
pub fn array_size(array: &ArrayRef) -> usize {
    array.to_data().get_slice_memory_size().unwrap_or(0)
}

/// `None` for NULL.
pub fn value_at(array: &Int64Array, row: usize) -> Option<i64> {
    if array.is_valid(row) { Some(array.value(row)) } else { None }
}

/// `batch` with other values, of the same type, in one column.
pub fn with_column(batch: &RecordBatch, name: &str, values: ArrayRef) -> Result<RecordBatch> {
    let mut columns = batch.columns().to_vec();
    columns[batch.schema_ref().index_of(name)?] = values;
    Ok(RecordBatch::try_new(batch.schema(), columns)?)
}

/// As [`integers`], for a column that the batch may lack.
pub fn optional_integers(batch: &RecordBatch, name: &str) -> Result<Option<Int64Array>> {
    batch.column_by_name(name).map(|array| integers(array)).transpose()
}
