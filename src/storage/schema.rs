//! Arrow schemas to Delta's and back, and the protocol that a schema needs.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use deltalake::kernel::engine::arrow_conversion::{TryFromArrow, TryFromKernel};
use deltalake::kernel::{Protocol, StructType};
use serde_json::{Value, json};

use crate::error::Result;
use crate::model::arrays::field;
use crate::model::types::storable;

/// Marks a column that has held only NULLs. Delta calls it text until its type is known.
const UNTYPED: &str = "scd.untyped";

pub fn to_delta(schema: &Schema) -> Result<StructType> {
    let fields = schema.fields().iter().map(|column| match column.data_type() {
        DataType::Null => {
            field(column.name(), DataType::Utf8).with_metadata([(UNTYPED.into(), "yes".into())].into())
        }
        _ => column.as_ref().clone(),
    });
    Ok(StructType::try_from_arrow(&Schema::new(fields.collect::<Vec<_>>()))?)
}

pub fn from_delta(schema: &StructType) -> Result<SchemaRef> {
    let schema = Schema::try_from_kernel(schema)?;
    let fields = schema.fields().iter().map(|column| {
        let is_untyped = column.metadata().contains_key(UNTYPED);
        field(column.name(), if is_untyped { DataType::Null } else { storable(column.data_type()) })
    });
    Ok(Arc::new(Schema::new(fields.collect::<Vec<_>>())))
}

/// The lowest protocol for `schema`, unless the table's `present` one already covers it.
pub fn needed_protocol(schema: &Schema, present: Option<&Protocol>) -> Result<Option<Protocol>> {
    const ZONELESS: &str = "timestampNtz";
    let mut protocol = match present {
        Some(present) => serde_json::to_value(present)?,
        None => json!({ "minReaderVersion": 1, "minWriterVersion": 1 }),
    };
    let has_feature = protocol["readerFeatures"].as_array().is_some_and(|all| all.contains(&ZONELESS.into()));
    if !has_feature
        && schema
            .flattened_fields()
            .iter()
            .any(|field| matches!(field.data_type(), DataType::Timestamp(_, None)))
    {
        (protocol["minReaderVersion"], protocol["minWriterVersion"]) = (3.into(), 7.into());
        for side in ["readerFeatures", "writerFeatures"] {
            let mut features = protocol[side].as_array().cloned().unwrap_or_default();
            features.push(ZONELESS.into());
            protocol[side] = Value::Array(features);
        }
    } else if present.is_some() {
        return Ok(None);
    }
    Ok(Some(serde_json::from_value(protocol)?))
}
