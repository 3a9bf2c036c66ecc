//! Reads column types from a Kafka Connect schema, including Debezium's logical types.
//!
//! Such a schema comes with each JSON record when the converter has `schemas.enable`. Avro schemas are
//! translated to the same form, so both give a column the same type.

use std::collections::HashMap;

use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::model::number::MAX_DIGITS;
use crate::model::types::{ColumnType, Spelling};

/// The schema of a whole record, or of one of its fields.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "struct Schema")]
pub struct ConnectSchema {
    #[serde(rename = "type")]
    physical_type: String,
    #[serde(rename = "field")]
    field_name: Option<String>,
    #[serde(rename = "name")]
    logical_name: Option<String>,
    parameters: Option<HashMap<String, serde_json::Value>>,
    fields: Option<Vec<ConnectSchema>>,
    items: Option<Box<ConnectSchema>>,
}

/// The columns that a record's schema gives, whether it describes an envelope or a flattened row.
pub fn columns(json: &str) -> Result<Vec<(String, ColumnType)>> {
    let schema: Option<ConnectSchema> = serde_json::from_str(json).map_err(|error| {
        Error::input(format!("the record's `schema` is not Kafka Connect's: {error}"))
            .with_hint("check the feed's `format`")
    })?;
    let fields = schema.and_then(|schema| schema.fields).unwrap_or_default();
    let row = row_in_envelope(&fields).unwrap_or(&fields);
    Ok(row.iter().filter_map(|field| Some((field.field_name.clone()?, field.column_type()))).collect())
}

/// The fields of `after`, if these are the fields of a Debezium envelope.
fn row_in_envelope(fields: &[ConnectSchema]) -> Option<&[ConnectSchema]> {
    let find = |name: &str| fields.iter().find(|field| field.field_name.as_deref() == Some(name));
    find("op")?;
    find("after")?.fields.as_deref()
}

impl ConnectSchema {
    pub fn column_type(&self) -> ColumnType {
        self.logical_column_type().unwrap_or_else(|| self.physical_column_type())
    }

    fn logical_column_type(&self) -> Option<ColumnType> {
        let name = self.logical_name.as_deref()?;
        if !name.starts_with("io.debezium.") && !name.starts_with("org.apache.kafka.connect.data.") {
            return None;
        }
        let local_timestamp = |unit| ColumnType::Timestamp { zoned: false, unit: Some(unit) };
        Some(match name.rsplit('.').next()? {
            "Date" | "IsoDate" => ColumnType::Date,
            "Timestamp" | "IsoTimestamp" => local_timestamp(Millisecond),
            "MicroTimestamp" => local_timestamp(Microsecond),
            "NanoTimestamp" => local_timestamp(Nanosecond),
            "ZonedTimestamp" => ColumnType::Timestamp { zoned: true, unit: None },
            "Time" | "IsoTime" => ColumnType::Time(Some(Millisecond)),
            "MicroTime" => ColumnType::Time(Some(Microsecond)),
            "NanoTime" => ColumnType::Time(Some(Nanosecond)),
            "VariableScaleDecimal" => ColumnType::WideDecimal(None),
            "Decimal" => self.decimal_type(),
            _ => return None,
        })
    }

    fn physical_column_type(&self) -> ColumnType {
        match self.physical_type.as_str() {
            "int8" => ColumnType::Integer(8),
            "int16" => ColumnType::Integer(16),
            "int32" => ColumnType::Integer(32),
            "int64" => ColumnType::Integer(64),
            "float" | "float32" => ColumnType::Float,
            "double" | "float64" => ColumnType::Double,
            "boolean" => ColumnType::Boolean,
            "bytes" => ColumnType::Binary(Some(Spelling::Base64)),
            "array" => {
                let item_type = self.items.as_deref().map_or(ColumnType::Text, Self::column_type);
                ColumnType::List(Box::new(item_type))
            }
            _ => ColumnType::Text,
        }
    }

    fn decimal_type(&self) -> ColumnType {
        let max_digits = i32::from(MAX_DIGITS);
        let scale = self.integer_parameter("scale").unwrap_or(0);
        let precision = self.integer_parameter("connect.decimal.precision").unwrap_or(max_digits);
        let fits_in_delta = (1..=max_digits).contains(&precision) && (0..=precision).contains(&scale);
        if !fits_in_delta {
            return ColumnType::WideDecimal(Some(scale));
        }
        ColumnType::Decimal {
            precision: precision as u8,
            scale: scale as u8,
            spelling: Some(Spelling::Base64),
        }
    }

    fn integer_parameter(&self, name: &str) -> Option<i32> {
        match self.parameters.as_ref()?.get(name)? {
            serde_json::Value::String(text) => text.parse().ok(),
            other => other.to_string().parse().ok(),
        }
    }
}
