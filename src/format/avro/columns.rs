//! Reads column types from an Avro schema.
//!
//! It works on the schema's JSON, because apache-avro drops the `connect.` attributes that name
//! Debezium's logical types. Most types are restated as a [`ConnectSchema`], which then decides.

use std::collections::HashMap;

use arrow::datatypes::TimeUnit;
use serde_json::{Value, json};

use crate::error::Result;
use crate::format::connect::ConnectSchema;
use crate::format::decoder::Decoder;
use crate::format::row_schema::{ColumnTypes, SchemaNode, column_types};
use crate::model::types::ColumnType;

/// How many levels of nested arrays are followed.
const MAX_DEPTH: usize = 16;

/// The last of `texts` is the schema itself, and the others are those that it refers to.
pub fn of_schema(texts: &[String], decoder: &Decoder) -> Result<ColumnTypes> {
    let schemas = texts.iter().map(|text| serde_json::from_str(text)).collect::<Result<Vec<Value>, _>>()?;
    let mut named_types = NamedTypes::default();
    for schema in &schemas {
        named_types.add_all_in(schema);
    }
    let root = Node { schema: schemas.last().unwrap_or(&Value::Null), named_types: &named_types };
    Ok(column_types(&root, decoder))
}

#[derive(Clone)]
struct Node<'a> {
    schema: &'a Value,
    named_types: &'a NamedTypes<'a>,
}

impl SchemaNode for Node<'_> {
    fn members(&self) -> Vec<(String, Self)> {
        let schema = self.named_types.resolve(self.schema);
        let record = self.named_types.resolve(schema.get("items").unwrap_or(schema));
        let mut members = Vec::new();
        for field in items_of(&record["fields"]) {
            let name = field["name"].as_str().unwrap_or_default();
            members.push((name.into(), Self { schema: &field["type"], ..*self }));
        }
        members
    }

    fn column_type(&self) -> Option<ColumnType> {
        Some(self.named_types.column_type(self.schema, 0))
    }
}

/// The records, enums and fixed types that schemas define, by their names without the namespace.
#[derive(Default)]
struct NamedTypes<'a> {
    definitions: HashMap<&'a str, &'a Value>,
}

impl<'a> NamedTypes<'a> {
    fn add_all_in(&mut self, schema: &'a Value) {
        if let Some(name) = schema["name"].as_str()
            && matches!(schema["type"].as_str(), Some("record" | "enum" | "fixed"))
        {
            self.definitions.insert(without_namespace(name), schema);
        }
        for attribute in ["type", "fields", "items", "values"] {
            if let Some(child) = schema.get(attribute) {
                self.add_all_in(child);
            }
        }
        for child in items_of(schema) {
            self.add_all_in(child);
        }
    }

    /// The type itself, for a name or for a union of it with null.
    fn resolve(&self, schema: &'a Value) -> &'a Value {
        let branches: Vec<_> = items_of(schema).iter().filter(|branch| *branch != "null").collect();
        let schema = if let [only] = branches[..] { only } else { schema };
        let definition = schema.as_str().and_then(|name| self.definitions.get(without_namespace(name)));
        definition.copied().unwrap_or(schema)
    }

    fn column_type(&self, schema: &'a Value, depth: usize) -> ColumnType {
        let schema = self.resolve(schema);
        let logical_type = schema["logicalType"].as_str().unwrap_or_default();
        let mut connect = if schema.get("connect.name").is_some() && logical_type != "decimal" {
            json!({ "name": schema["connect.name"], "parameters": schema["connect.parameters"] })
        } else if logical_type.split('-').next() == Some("decimal") {
            connect_decimal(schema)
        } else if let Some(column_type) = logical_column_type(logical_type) {
            return column_type;
        } else {
            json!({})
        };
        let physical_type = match schema.as_str().or(schema["type"].as_str()).unwrap_or_default() {
            "array" if depth < MAX_DEPTH => {
                return ColumnType::List(Box::new(self.column_type(&schema["items"], depth + 1)));
            }
            "int" => schema["connect.type"].as_str().unwrap_or("int32"),
            "long" => "int64",
            "fixed" => "bytes",
            other => other,
        };
        connect["type"] = physical_type.into();
        match serde_json::from_value::<ConnectSchema>(connect) {
            Ok(connect) => connect.column_type(),
            Err(_) => ColumnType::Text,
        }
    }
}

fn connect_decimal(schema: &Value) -> Value {
    let scale = schema.get("scale").cloned().unwrap_or(json!(0));
    json!({
        "name": "org.apache.kafka.connect.data.Decimal",
        "parameters": { "scale": scale, "connect.decimal.precision": schema["precision"] },
    })
}

/// For Avro's own logical types, such as `date` or `local-timestamp-millis`.
fn logical_column_type(logical_type: &str) -> Option<ColumnType> {
    let unit = match logical_type.rsplit('-').next() {
        Some("millis") => TimeUnit::Millisecond,
        Some("nanos") => TimeUnit::Nanosecond,
        _ => TimeUnit::Microsecond,
    };
    match logical_type.split('-').next()? {
        "date" => Some(ColumnType::Date),
        "time" => Some(ColumnType::Time(Some(unit))),
        "timestamp" => Some(ColumnType::Timestamp { zoned: true, unit: Some(unit) }),
        "local" => Some(ColumnType::Timestamp { zoned: false, unit: Some(unit) }),
        "uuid" | "big" | "duration" => Some(ColumnType::Text),
        _ => None,
    }
}

/// Empty if it is not an array.
fn items_of(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

fn without_namespace(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}
