//! Kafka's messages: JSON or Avro values, and tombstones.

use std::borrow::Cow;
use std::sync::Arc;

use super::avro;
use super::collector::{Collector, Head};
use super::json::{Fields, Json, member};
use super::json_records::{RecordReader, is_between_records};
use super::records::Problem;
use super::scalar::Value;
use crate::error::{Error, Result};
use crate::model::change::Op;
use crate::model::types::ColumnType;
use crate::source::{AvroSchema, Datum, Message};

/// A message's key or value as JSON, with the columns that its Avro schema gives.
struct Text<'a> {
    json: Cow<'a, str>,
    columns: Option<Arc<[(String, ColumnType)]>>,
}

pub struct Texts<'a> {
    topic: &'a str,
    /// The value of each message, or the key of a tombstone.
    messages: Vec<(&'a Message, Result<Text<'a>>)>,
}

impl<'a> Texts<'a> {
    pub fn of(topic: &'a str, messages: &'a [Message]) -> Self {
        let datum = |message: &'a Message| value_of(message).or(message.key.as_ref());
        let mut schemas: Vec<(&AvroSchema, Result<avro::Schemas>)> = Vec::new();
        for schema in messages.iter().filter_map(|message| datum(message)?.schema.as_ref()) {
            if !schemas.iter().any(|(known, _)| Arc::ptr_eq(known, schema)) {
                schemas.push((schema, avro::Schemas::parse(schema)));
            }
        }
        let readers: Vec<_> = schemas
            .iter()
            .map(|(id, own)| (*id, own.as_ref().map_err(Clone::clone).and_then(avro::Reader::new)))
            .collect();
        let text = |datum: &'a Datum| {
            let reader =
                readers.iter().find(|(id, _)| datum.schema.as_ref().is_some_and(|own| Arc::ptr_eq(id, own)));
            let Some((_, reader)) = reader else { return as_text(&datum.bytes) };
            let reader = reader.as_ref().map_err(Clone::clone)?;
            Ok(Text { json: reader.to_json(&datum.bytes)?.into(), columns: Some(reader.columns()) })
        };
        Self {
            topic,
            messages: messages.iter().filter_map(|message| Some((message, text(datum(message)?)))).collect(),
        }
    }

    pub fn read<'t>(&'t self, mut reader: impl RecordReader<'t>, out: &mut Collector) {
        let (mut deleted, mut columns) = (None, None);
        for (message, text) in &self.messages {
            if out.has_seen_enough() {
                break;
            }
            (out.line, out.sent_at, out.last_op) = (message.offset, message.time, None);
            let key = message.key.as_ref().map(|key| &key.bytes);
            let read = text.as_ref().map_err(|error| error.clone().into()).and_then(|text| {
                match value_of(message) {
                    // The tombstone that follows a delete says nothing new.
                    None if deleted == key => Ok(()),
                    None => tombstone(self.topic, &text.json, message.time, &Fields::new(), out),
                    Some(_) => {
                        let own = text.columns.as_ref().map(Arc::as_ptr);
                        if std::mem::replace(&mut columns, own) != own {
                            out.set_schema(text.columns.as_deref().unwrap_or_default())?;
                        }
                        read_all(&text.json, &mut reader, out)
                    }
                }
            });
            deleted = key.filter(|_| out.last_op == Some(Op::Delete));
            if let Err(problem) = read {
                out.reject(problem, text.as_ref().map_or("", |text| &text.json));
            }
        }
    }
}

/// Some producers write a tombstone as the JSON `null`, or as no bytes.
fn value_of(message: &Message) -> Option<&Datum> {
    message
        .value
        .as_ref()
        .filter(|value| value.schema.is_some() || !matches!(value.bytes.trim_ascii(), b"" | b"null"))
}

fn as_text(bytes: &[u8]) -> Result<Text<'_>> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.starts_with('\0')).ok_or_else(|| {
        Error::input("the message is not text").with_hint("for Avro, give `kafka` a `schema_registry`")
    })?;
    Ok(Text { json: text.into(), columns: None })
}

/// A message holds one record, or several.
fn read_all<'t>(
    text: &'t str,
    reader: &mut impl RecordReader<'t>,
    out: &mut Collector,
) -> Result<(), Problem> {
    let mut json = Json::new(text);
    loop {
        json.advance(json.rest().bytes().take_while(|byte| is_between_records(*byte)).count());
        if json.rest().is_empty() {
            return Ok(());
        }
        reader.read(&mut json, out)?;
    }
}

/// Adds the delete that a message without a value stands for, unless its key is the one just `deleted`.
/// After compaction, or in a flattened feed, it can be the only trace of that delete.
pub fn tombstone(
    topic: &str,
    key: &str,
    time: Option<i64>,
    deleted: &Fields,
    out: &mut Collector,
) -> Result<(), Problem> {
    let (mut fields, mut parts) = (Fields::new(), topic.rsplit('.'));
    let (table, schema) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    if !out.takes_tombstones() || !out.wants(["", schema, table]) {
        return Ok(());
    }
    if key.trim_start().starts_with('{') {
        Json::new(key).fields(&mut fields)?;
    } else {
        let mut json = Json::new(key);
        let value = json.value().and_then(|value| json.finish().map(|()| value));
        fields.push(out.lone_key(value.unwrap_or(Value::Text(key.into())))?);
    }
    match (member(&fields, "schema"), member(&fields, "payload").cloned()) {
        (Some(_), Some(Value::Json(payload))) => Json::new(payload).fields(&mut fields)?,
        (Some(_), Some(value)) => fields = vec![out.lone_key(value)?],
        _ => {}
    }
    if fields.iter().all(|(name, value)| member(deleted, name) == Some(value)) {
        return Ok(());
    }
    out.push(&Head { op: Op::Delete, time, sequence: Some(&[]) }, &fields)
}
