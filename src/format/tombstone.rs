//! Turns a tombstone, a Kafka message with a key and no value, into a delete.
//!
//! After compaction, or in a flattened feed, a tombstone can be the only trace of a delete. They come
//! from a live topic, and from files that are a dump of one.

use super::cdc::spell_out_numbers;
use super::collector::{ChangeMetadata, Collector};
use super::connect;
use super::json::{Fields, JsonCursor, get_field};
use super::records::Problem;
use super::scalar::Value;
use super::table_filter::TableName;
use crate::config::Format;
use crate::error::{Error, Result};
use crate::model::change::Op;

pub struct Tombstone<'a> {
    pub topic: &'a str,
    /// JSON, or a single value as plain text.
    pub key: &'a str,
}

impl<'a> Tombstone<'a> {
    /// Adds the delete at its message's time, unless its key is the one that was `just_deleted`.
    pub fn push_delete(&self, just_deleted: &Fields, out: &mut Collector) -> Result<(), Problem> {
        // A topic's name ends as its table's does, but starts with a prefix that need not be the database.
        let table = TableName { database: "", ..TableName::parse(self.topic) };
        if out.decoder().has_audit_columns() || !out.tables.matches(table) {
            return Ok(());
        }
        let mut key = self.key_fields(out)?;
        if out.decoder().format == Format::Debezium {
            spell_out_numbers(&mut key, out);
        }
        if key.iter().all(|(name, value)| get_field(just_deleted, name) == Some(value)) {
            return Ok(());
        }
        out.push(&ChangeMetadata { op: Op::Delete, time: None, sequence: Some(&[]) }, &key)
    }

    fn key_fields(&self, out: &mut Collector) -> Result<Fields<'a>, Problem> {
        if !self.key.trim_start().starts_with('{') {
            let value = parse_single_value(self.key).unwrap_or(Value::Text(self.key.into()));
            return Ok(single_column_key(value, out)?);
        }
        let mut fields = Fields::new();
        JsonCursor::new(self.key).read_fields(&mut fields)?;
        if let Some(schema) = get_field(&fields, "schema") {
            if matches!(schema, Value::Json(_)) && get_field(&fields, "payload").is_some() {
                out.extend_schema(&connect::columns(schema.text())?)?;
            }
            match get_field(&fields, "payload").cloned() {
                Some(Value::Json(payload)) => JsonCursor::new(payload).read_fields(&mut fields)?,
                Some(value) => fields = single_column_key(value, out)?,
                None => {}
            }
        }
        Ok(fields)
    }
}

/// `None` unless all of `text` is one JSON value.
fn parse_single_value(text: &str) -> Option<Value<'_>> {
    let mut json = JsonCursor::new(text);
    let value = json.value().ok()?;
    json.finish().ok()?;
    Some(value)
}

/// A key that is a single value belongs to the feed's one key column.
fn single_column_key<'a>(value: Value<'a>, out: &mut Collector) -> Result<Fields<'a>> {
    let [name] = &out.decoder().key_inputs[..] else {
        return Err(Error::input("the tombstone's key is one value, and the feed's has several columns")
            .with_hint("have the producer write the key as an object"));
    };
    // Digits in plain text may be a number or a string, so the column decides.
    let holds_text = out.holds_text(name)?;
    let value = match value {
        Value::Number(digits) if holds_text => Value::Text(digits.into()),
        other => other,
    };
    Ok(vec![(name.clone().into(), value)])
}
