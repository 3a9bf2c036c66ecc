//! Parses a block of Kafka messages.
//!
//! Every message first becomes JSON text: it either is that already, or is Avro and gets translated.
//! The parser of the feed's format then reads the texts just as it reads the records of a file.

use std::borrow::Cow;
use std::sync::Arc;

use super::avro::{AvroReader, WriterSchema};
use super::collector::Collector;
use super::decoder::Decoder;
use super::json::{Fields, JsonCursor};
use super::json_records::{RecordParser, skip_to_record};
use super::records::Problem;
use super::row_schema::ColumnTypes;
use super::tombstone::Tombstone;
use crate::error::{Error, Result};
use crate::model::change::Op;
use crate::source::{Datum, Message, RegisteredSchema};

/// The messages of one block as JSON. The parsers borrow from these texts, so all are made up front.
pub struct JsonMessages<'a> {
    topic: &'a str,
    messages: Vec<JsonMessage<'a>>,
}

struct JsonMessage<'a> {
    original: &'a Message,
    /// Its value, or the key of a tombstone.
    content: Result<JsonDatum<'a>>,
}

struct JsonDatum<'a> {
    text: Cow<'a, str>,
    /// From the schema, if it was Avro.
    columns: Option<ColumnTypes>,
}

impl<'a> JsonMessages<'a> {
    pub fn new(topic: &'a str, messages: &'a [Message], decoder: &Decoder) -> Self {
        let schemas = parse_schemas(messages, decoder);
        let mut readers = Vec::new();
        for (schema, parsed) in &schemas {
            readers.push((*schema, parsed.as_ref().map_err(Error::clone).and_then(AvroReader::new)));
        }
        let translate = |original: &'a Message| {
            Some(JsonMessage { original, content: to_json(content_of(original)?, &readers) })
        };
        Self { topic, messages: messages.iter().filter_map(translate).collect() }
    }

    pub fn parse<'t>(&'t self, parser: &mut dyn RecordParser<'t>, out: &mut Collector) {
        let mut just_deleted = None;
        let mut current_columns = None;
        for JsonMessage { original, content } in &self.messages {
            if out.has_too_many_rejects() {
                break;
            }
            out.start_message(original.offset, original.time);
            let key = original.key.as_ref().map(|key| &key.bytes);
            out.dialect.dates_are_days = content.as_ref().is_ok_and(|datum| datum.columns.is_some());
            let parsed = match content {
                Err(error) => Err(error.clone().into()),
                Ok(value) if value_of(original).is_some() => {
                    parse_value(value, &mut current_columns, parser, out)
                }
                // The tombstone that follows a delete says nothing new.
                Ok(_) if key == just_deleted => Ok(()),
                Ok(json_key) => {
                    let tombstone = Tombstone { topic: self.topic, key: &json_key.text };
                    parse_tombstone(&tombstone, json_key, out)
                }
            };
            just_deleted = if out.last_op() == Some(Op::Delete) { key } else { None };
            if let Err(problem) = parsed {
                out.reject(problem, content.as_ref().map_or("", |datum| &datum.text));
            }
        }
    }
}

fn parse_tombstone(tombstone: &Tombstone, key: &JsonDatum, out: &mut Collector) -> Result<(), Problem> {
    out.extend_schema(key.columns.as_deref().unwrap_or_default())?;
    tombstone.push_delete(&Fields::new(), out)
}

/// Parses the one or more records in a message's value. `current_columns` are those of the last value.
fn parse_value<'t>(
    value: &'t JsonDatum,
    current_columns: &mut Option<&'t ColumnTypes>,
    parser: &mut dyn RecordParser<'t>,
    out: &mut Collector,
) -> Result<(), Problem> {
    let columns = value.columns.as_ref();
    // Messages with one schema share its columns, so the addresses tell whether it changed.
    if columns.map(Arc::as_ptr) != current_columns.map(Arc::as_ptr) {
        *current_columns = columns;
        out.set_schema(value.columns.as_deref().unwrap_or_default())?;
    }
    let mut json = JsonCursor::new(&value.text);
    loop {
        skip_to_record(&mut json);
        if json.rest().is_empty() {
            return Ok(());
        }
        parser.parse(&mut json, out)?;
    }
}

/// `None` for a tombstone. Some producers write one as the JSON `null`, or as no bytes.
fn value_of(message: &Message) -> Option<&Datum> {
    let value = message.value.as_ref()?;
    let is_empty = value.schema.is_none() && matches!(value.bytes.trim_ascii(), b"" | b"null");
    if is_empty { None } else { Some(value) }
}

fn content_of(message: &Message) -> Option<&Datum> {
    value_of(message).or(message.key.as_ref())
}

/// Each schema that the messages use, once.
fn parse_schemas<'a>(
    messages: &'a [Message],
    decoder: &Decoder,
) -> Vec<(&'a Arc<RegisteredSchema>, Result<WriterSchema>)> {
    let mut schemas: Vec<(&Arc<RegisteredSchema>, _)> = Vec::new();
    for schema in messages.iter().filter_map(|message| content_of(message)?.schema.as_ref()) {
        if !schemas.iter().any(|(known, _)| Arc::ptr_eq(known, schema)) {
            schemas.push((schema, parse_schema(schema, decoder)));
        }
    }
    schemas
}

fn parse_schema(schema: &RegisteredSchema, decoder: &Decoder) -> Result<WriterSchema> {
    if schema.language != "AVRO" {
        return Err(Error::input(format!("the message's schema is {}, and not Avro", schema.language))
            .with_hint(
                "have the producer write Avro, or JSON without a registry; \
                 to go on without the messages that it has written, set on_error = \"quarantine\"",
            ));
    }
    WriterSchema::parse(&schema.texts, decoder)
}

fn to_json<'a>(
    datum: &'a Datum,
    readers: &[(&Arc<RegisteredSchema>, Result<AvroReader>)],
) -> Result<JsonDatum<'a>> {
    if let Some(schema) = &datum.schema
        && let Some((_, reader)) = readers.iter().find(|(known, _)| Arc::ptr_eq(known, schema))
    {
        let reader = reader.as_ref().map_err(Error::clone)?;
        return Ok(JsonDatum { text: reader.to_json(&datum.bytes)?.into(), columns: Some(reader.columns()) });
    }
    match str::from_utf8(&datum.bytes) {
        // A zero is the first byte of the schema registry's wire format.
        Ok(text) if !text.starts_with('\0') => Ok(JsonDatum { text: text.into(), columns: None }),
        _ => {
            Err(Error::input("the message is not text")
                .with_hint("for Avro, give `kafka` a `schema_registry`"))
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;

    use super::*;
    use crate::format::collector::{MissingField, RecordKind};
    use crate::format::context::DecodeContext;
    use crate::format::decoder::InputKind;
    use crate::format::plain_rows::PlainRows;
    use crate::model::text::show;

    /// The second day of 1970, in a record whose namespace has a hyphen.
    fn avro_date() -> Datum {
        let schema = r#"{"type":"record","name":"Key","namespace":"my-shop.public","fields":[
            {"name":"day","type":{"type":"int","logicalType":"date"}}]}"#;
        let schema = RegisteredSchema { language: "AVRO".into(), texts: vec![schema.into()] };
        Datum { bytes: vec![2], schema: Some(schema.into()) }
    }

    fn first_value(message: Message) -> String {
        let feed = toml::from_str("path = 'in'\nkey = 'day'").unwrap();
        let decoder = Decoder::new(&feed, InputKind::Changes).unwrap();
        let context = DecodeContext { decoder: &decoder, stored: &Schema::empty(), loaded_at: 0 };
        let mut out = Collector::new(&context, RecordKind::Change, MissingField::Null);
        JsonMessages::new("t", &[message], &decoder).parse(&mut PlainRows::default(), &mut out);
        show(out.finish().unwrap().records[0].values.column(0), 0)
    }

    #[test]
    fn an_avro_date_counts_days() {
        let message = Message { offset: 0, time: None, key: None, value: Some(avro_date()) };
        assert_eq!(first_value(message), "1970-01-02");
    }

    #[test]
    fn a_tombstone_s_key_has_the_types_of_its_schema() {
        let message = Message { offset: 0, time: None, key: Some(avro_date()), value: None };
        assert_eq!(first_value(message), "1970-01-02");
    }
}
