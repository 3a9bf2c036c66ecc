//! Kafka Connect's schemas, and the logical types that Debezium puts in them.

use std::collections::HashMap;

use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::model::number::MAX_DIGITS;
use crate::model::types::{ColumnType, Spelling};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    #[serde(rename = "type")]
    base: String,
    field: Option<String>,
    name: Option<String>,
    parameters: Option<HashMap<String, serde_json::Value>>,
    fields: Option<Vec<Schema>>,
    items: Option<Box<Schema>>,
}

/// The columns that a record's schema gives, whether it describes an envelope or a flattened row.
pub fn columns(json: &str) -> Result<Vec<(String, ColumnType)>> {
    let schema: Option<Schema> = serde_json::from_str(json).map_err(|error| {
        Error::input(format!("the record's `schema` is not Kafka Connect's: {error}"))
            .with_hint("check the feed's `format`")
    })?;
    let top = schema.and_then(|schema| schema.fields).unwrap_or_default();
    let named = |name: &str| top.iter().find(|field| field.field.as_deref() == Some(name));
    let row = named("op").and(named("after")).and_then(|after| after.fields.as_ref()).unwrap_or(&top);
    Ok(row.iter().filter_map(|field| Some((field.field.clone()?, field.column_type()))).collect())
}

impl Schema {
    fn parameter(&self, name: &str) -> Option<i32> {
        let value = self.parameters.as_ref()?.get(name)?;
        value.as_str().map_or_else(|| value.to_string(), str::to_owned).parse().ok()
    }

    pub fn column_type(&self) -> ColumnType {
        let clock = |unit| ColumnType::Timestamp { zoned: false, unit: Some(unit) };
        let logical = self.name.as_deref().unwrap_or_default();
        let is_known =
            logical.starts_with("io.debezium.") || logical.starts_with("org.apache.kafka.connect.data.");
        match (logical.rsplit('.').next().filter(|_| is_known).unwrap_or_default(), self.base.as_str()) {
            ("Date" | "IsoDate", _) => ColumnType::Date,
            ("Timestamp" | "IsoTimestamp", _) => clock(Millisecond),
            ("MicroTimestamp", _) => clock(Microsecond),
            ("NanoTimestamp", _) => clock(Nanosecond),
            ("ZonedTimestamp", _) => ColumnType::Timestamp { zoned: true, unit: None },
            ("Time" | "IsoTime", _) => ColumnType::Time(Some(Millisecond)),
            ("MicroTime", _) => ColumnType::Time(Some(Microsecond)),
            ("NanoTime", _) => ColumnType::Time(Some(Nanosecond)),
            ("VariableScaleDecimal", _) => ColumnType::WideDecimal(None),
            ("Decimal", _) => {
                let scale = self.parameter("scale").unwrap_or(0);
                match self.parameter("connect.decimal.precision").unwrap_or(MAX_DIGITS.into()) {
                    precision @ 1..=38 if (0..=precision).contains(&scale) => ColumnType::Decimal {
                        precision: precision as u8,
                        scale: scale as u8,
                        spelling: Some(Spelling::Base64),
                    },
                    _ => ColumnType::WideDecimal(Some(scale)),
                }
            }
            (_, "int8") => ColumnType::Integer(8),
            (_, "int16") => ColumnType::Integer(16),
            (_, "int32") => ColumnType::Integer(32),
            (_, "int64") => ColumnType::Integer(64),
            (_, "float" | "float32") => ColumnType::Float,
            (_, "double" | "float64") => ColumnType::Double,
            (_, "boolean") => ColumnType::Boolean,
            (_, "bytes") => ColumnType::Binary(Some(Spelling::Base64)),
            (_, "array") => ColumnType::List(Box::new(
                self.items.as_ref().map_or(ColumnType::Text, |items| items.column_type()),
            )),
            _ => ColumnType::Text,
        }
    }
}
