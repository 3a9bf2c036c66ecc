//! Translates Arrow values to JSON, so that change events and wrapped rows in Parquet need no parsers of their own.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, TimeUnit};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use base64::Engine;

use super::json::{JsonCursor, canonical, non_finite_word};
use super::row_schema::SchemaNode;
use crate::error::{Error, Result};
use crate::model::arrays::field;
use crate::model::types::{ColumnType, Spelling, storable};

/// Debezium's times, which a sink may have turned into timestamps. Its parser wants the numbers.
const MILLISECOND_FIELDS: [&str; 3] = ["ts_ms", "__ts_ms", "__source_ts_ms"];

/// One object to a line.
pub fn to_json_lines(rows: &RecordBatch) -> Result<String> {
    let rows: ArrayRef = Arc::new(StructArray::from(rows.clone()));
    let mut text = Vec::new();
    with_encoder(&rows, |encoder| {
        for row in 0..rows.len() {
            encoder.encode(row, &mut text);
            text.push(b'\n');
        }
        Ok(())
    })?;
    String::from_utf8(text).map_err(|error| Error::storage(error.to_string()))
}

/// Structs, lists or maps as the text that nested JSON is stored as.
pub fn to_json_texts(values: &ArrayRef) -> Result<ArrayRef> {
    let mut texts = Vec::with_capacity(values.len());
    with_encoder(values, |encoder| {
        let mut json = Vec::new();
        for row in 0..values.len() {
            if encoder.is_null(row) {
                texts.push(None);
                continue;
            }
            json.clear();
            encoder.encode(row, &mut json);
            let json = String::from_utf8_lossy(&json);
            let checked = JsonCursor::new(&json).raw_value().map_err(|problem| problem.error)?;
            texts.push(Some(canonical(checked)?));
        }
        Ok(())
    })?;
    Ok(Arc::new(StringArray::from(texts)))
}

fn with_encoder(values: &ArrayRef, write: impl FnOnce(&mut NullableEncoder) -> Result<()>) -> Result<()> {
    let options =
        EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Spellings));
    let field = Arc::new(field("", values.data_type().clone()));
    let mut encoder = make_encoder(&field, values, &options).map_err(|error| {
        Error::input(format!("a nested value has no form in JSON: {error}"))
            .with_hint("write maps with text as their keys")
    })?;
    write(&mut encoder)
}

/// Writes NaN and the infinities as words, where Arrow would write null.
#[derive(Debug)]
pub struct NonFiniteAsWords;

impl EncoderFactory for NonFiniteAsWords {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Float32 => {
                let numbers = array.as_primitive::<Float32Type>();
                Box::new(EncodeWith(|row, out: &mut Vec<u8>| write_float(numbers.value(row), out)))
            }
            DataType::Float64 => {
                let numbers = array.as_primitive::<Float64Type>();
                Box::new(EncodeWith(|row, out: &mut Vec<u8>| write_float(numbers.value(row), out)))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

/// Where Kafka Connect's JSON differs from Arrow's, which has hexadecimal bytes and null for NaN.
#[derive(Debug)]
struct Spellings;

impl EncoderFactory for Spellings {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Binary
            | DataType::LargeBinary
            | DataType::BinaryView
            | DataType::FixedSizeBinary(_) => {
                let bytes = cast(array, &DataType::Binary)?.as_binary::<i32>().clone();
                Box::new(EncodeWith(move |row, out: &mut Vec<u8>| {
                    write_json(&base64::prelude::BASE64_STANDARD.encode(bytes.value(row)), out);
                }))
            }
            DataType::Timestamp(_, zone) if MILLISECOND_FIELDS.contains(&field.name().as_str()) => {
                let times = cast(array, &DataType::Timestamp(TimeUnit::Millisecond, zone.clone()))?;
                let millis = times.as_primitive::<arrow::datatypes::TimestampMillisecondType>().clone();
                Box::new(EncodeWith(move |row, out: &mut Vec<u8>| write_json(&millis.value(row), out)))
            }
            _ => return NonFiniteAsWords.make_default_encoder(field, array, options),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

struct EncodeWith<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for EncodeWith<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        (self.0)(row, out);
    }
}

fn write_float(number: impl serde::Serialize + Into<f64> + Copy, out: &mut Vec<u8>) {
    if number.into().is_finite() {
        write_json(&number, out);
    } else {
        write_json(&non_finite_word(number.into()), out);
    }
}

fn write_json(value: &impl serde::Serialize, out: &mut Vec<u8>) {
    // A number or a string cannot fail to go into memory.
    let _ = serde_json::to_writer(out, value);
}

impl SchemaNode for DataType {
    fn members(&self) -> Vec<(String, Self)> {
        match self {
            Self::Struct(fields) => {
                fields.iter().map(|field| (field.name().clone(), field.data_type().clone())).collect()
            }
            Self::List(item) | Self::LargeList(item) => item.data_type().members(),
            _ => Vec::new(),
        }
    }

    fn column_type(&self) -> Option<ColumnType> {
        match storable(self) {
            _ if matches!(self, Self::Duration(_)) => Some(ColumnType::Text),
            Self::Binary => Some(ColumnType::Binary(Some(Spelling::Base64))),
            Self::List(item) if item.data_type().is_nested() => Some(ColumnType::Text),
            Self::List(item) => Some(ColumnType::List(Box::new(item.data_type().column_type()?))),
            Self::Timestamp(_, zone) => {
                Some(ColumnType::Timestamp { zoned: zone.is_some(), unit: Some(TimeUnit::Millisecond) })
            }
            other => ColumnType::reading(&other),
        }
    }
}
