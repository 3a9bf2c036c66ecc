//! Gives the decimals in an Avro value their scale, which only the schema has.
//!
//! A column has its type passed on beside the JSON. A decimal deeper down has not, and as base64 it
//! could no longer be read.

use apache_avro::schema::NamesRef;
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};

pub fn apply_scales(value: &mut Value, schema: &Schema, named: &NamesRef) {
    match (&mut *value, schema) {
        (_, Schema::Ref { name }) => {
            if let Some(definition) = named.get(name) {
                apply_scales(value, definition, named);
            }
        }
        (Value::Decimal(unscaled), Schema::Decimal(decimal)) => {
            *value = Value::BigDecimal(BigDecimal::new(unscaled.clone().into(), decimal.scale as i64));
        }
        (Value::Union(branch, inner), Schema::Union(union)) => {
            if let Some(variant) = union.variants().get(*branch as usize) {
                apply_scales(inner, variant, named);
            }
        }
        (Value::Record(members), Schema::Record(record)) => {
            for ((_, member), field) in members.iter_mut().zip(&record.fields) {
                apply_scales(member, &field.schema, named);
            }
        }
        (Value::Array(items), Schema::Array(array)) => {
            for item in items {
                apply_scales(item, &array.items, named);
            }
        }
        (Value::Map(entries), Schema::Map(map)) => {
            for entry in entries.values_mut() {
                apply_scales(entry, &map.types, named);
            }
        }
        _ => {}
    }
}
