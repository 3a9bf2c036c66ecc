//! Parses Debezium's JSON.
//!
//! A change event is an envelope, `{before, after, source, op}`, or a flattened row whose metadata is in
//! fields that start with `__`. Either may lie in a `{schema, payload}` wrapper, and that again in the
//! `{topic, key, value}` of a topic's dump. One feed may mix them all, so each record is told by its fields.

pub mod numbers;
mod placeholders;
mod source;

use std::mem::{swap, take};

use arrow::datatypes::TimeUnit;

use self::placeholders::Placeholders;
use self::source::SourceInfo;
use super::{integer_field, millis_to_micros, missing_row, refuse_dml, text_field, unknown_operation};
use crate::error::Error;
use crate::format::collector::{ChangeMetadata, Collector};
use crate::format::connect;
use crate::format::json::{Fields, JsonCursor, get_field};
use crate::format::json_records::RecordParser;
use crate::format::records::Problem;
use crate::format::scalar::Value;
use crate::format::tombstone::Tombstone;
use crate::model::change::Op;
use crate::model::time::instant_from_number;
use crate::model::types::Spelling;

/// The fields that a dump of a topic may have for each message.
const MESSAGE_FIELDS: [&str; 12] = [
    "topic",
    "partition",
    "offset",
    "timestamp",
    "timestampType",
    "ts",
    "tstype",
    "broker",
    "headers",
    "key",
    "value",
    "payload",
];
const HEARTBEAT_FIELDS: [&str; 3] = ["ts_ms", "ts_us", "ts_ns"];

pub struct Debezium<'a> {
    before: Fields<'a>,
    after: Fields<'a>,
    source: SourceInfo<'a>,
    /// The record's other fields.
    top: Fields<'a>,
    sequence: Vec<u8>,
    placeholders: Placeholders,
    /// The schema in force, as JSON. Empty for none.
    schema: String,
    /// The last record up to its payload. To compare with it is far faster than to parse a schema.
    schema_prefix: &'a str,
    /// The key of the last change, if it was a delete: the tombstone that follows says nothing new.
    just_deleted: Fields<'a>,
}

/// The innermost wrapper around an object.
#[derive(Clone, Copy, PartialEq)]
enum Wrapper {
    None,
    Message,
    Schema,
}

enum EventKind {
    Envelope,
    FlattenedRow,
    SchemaWrapper,
    MessageWrapper,
    SchemaChange,
    /// A heartbeat, or the start or end of a transaction.
    NoChange,
}

impl<'a> RecordParser<'a> for Debezium<'a> {
    fn parse(&mut self, json: &mut JsonCursor<'a>, out: &mut Collector) -> Result<(), Problem> {
        if self.schema_prefix.is_empty() || !json.rest().starts_with(self.schema_prefix) {
            return self.parse_event(json, Wrapper::None, out);
        }
        json.advance(self.schema_prefix.len());
        self.parse_event(json, Wrapper::Schema, out)?;
        json.close_object()
    }
}

impl<'a> Debezium<'a> {
    pub fn new(out: &mut Collector) -> Self {
        out.dialect.connect_time_unit = Some(TimeUnit::Microsecond);
        out.dialect.binary_spelling = Some(Spelling::Base64);
        Self {
            before: Fields::new(),
            after: Fields::new(),
            source: SourceInfo::default(),
            top: Fields::new(),
            sequence: Vec::new(),
            placeholders: Placeholders::new(&out.decoder().placeholder),
            schema: String::new(),
            schema_prefix: "",
            just_deleted: Fields::new(),
        }
    }

    fn parse_event(
        &mut self,
        json: &mut JsonCursor<'a>,
        wrapper: Wrapper,
        out: &mut Collector,
    ) -> Result<(), Problem> {
        if !json.next_is_object() {
            // This passes over a null, and refuses anything else.
            return json.read_fields(&mut self.top);
        }
        let record = json.rest();
        let has_envelope_parts = self.read_object(json)?;
        match self.event_kind(has_envelope_parts, wrapper) {
            EventKind::Envelope => self.push_envelope(wrapper, out),
            EventKind::FlattenedRow => {
                // Columns that happen to be called `source` or `after` were taken for parts of an envelope.
                if has_envelope_parts {
                    JsonCursor::new(record).read_fields(&mut self.top)?;
                }
                self.push_flattened_row(wrapper, out)
            }
            EventKind::SchemaWrapper => self.unwrap_schema(record, wrapper, out),
            EventKind::MessageWrapper => self.unwrap_message(out),
            EventKind::SchemaChange => refuse_dml(text_field(&self.top, "ddl")),
            EventKind::NoChange => Ok(()),
        }
    }

    /// Reads the object as if it were an envelope, and says whether it had `before`, `after` or `source`.
    #[inline]
    fn read_object(&mut self, json: &mut JsonCursor<'a>) -> Result<bool, Problem> {
        self.clear_envelope_parts();
        self.top.clear();
        let mut has_envelope_parts = false;
        json.object(|json, name| match &*name {
            "before" | "after" if json.next_is_object() => {
                has_envelope_parts = true;
                json.read_fields(if name == "after" { &mut self.after } else { &mut self.before })
            }
            "source" if json.next_is_object() => {
                has_envelope_parts = true;
                self.source.read(json)
            }
            _ => json.push_field(name, &mut self.top),
        })?;
        Ok(has_envelope_parts)
    }

    #[inline]
    fn clear_envelope_parts(&mut self) {
        self.before.clear();
        self.after.clear();
        self.source.clear();
    }

    #[inline]
    fn event_kind(&self, has_envelope_parts: bool, wrapper: Wrapper) -> EventKind {
        let has = |name| get_field(&self.top, name).is_some();
        let has_only = |names: &[&str]| {
            !has_envelope_parts && self.top.iter().all(|(name, _)| names.contains(&name.as_ref()))
        };
        let is_schema_wrapper = || has("schema") && has("payload") && has_only(&["schema", "payload"]);
        let is_message_wrapper =
            || (has("value") || has("payload")) && (has("key") || has("topic")) && has_only(&MESSAGE_FIELDS);
        let is_transaction_marker =
            || has("event_count") && matches!(text_field(&self.top, "status"), "BEGIN" | "END");

        if has("op") && (has_envelope_parts || has("after")) {
            EventKind::Envelope
        } else if wrapper != Wrapper::Schema && is_schema_wrapper() {
            EventKind::SchemaWrapper
        } else if wrapper == Wrapper::None && is_message_wrapper() {
            EventKind::MessageWrapper
        } else if has_envelope_parts && (has("ddl") || has("tableChanges")) {
            EventKind::SchemaChange
        } else if has_only(&HEARTBEAT_FIELDS) || is_transaction_marker() {
            EventKind::NoChange
        } else {
            EventKind::FlattenedRow
        }
    }

    /// `record` is the text from the start of the `{schema, payload}` object on.
    fn unwrap_schema(
        &mut self,
        record: &'a str,
        wrapper: Wrapper,
        out: &mut Collector,
    ) -> Result<(), Problem> {
        let Some(Value::Json(payload)) = get_field(&self.top, "payload").cloned() else { return Ok(()) };
        let schema = text_field(&self.top, "schema").to_owned();
        self.set_schema(&schema, out)?;
        let (first_field, _) = &self.top[0];
        if wrapper == Wrapper::None && first_field == "schema" {
            let payload_start = payload.as_ptr() as usize - record.as_ptr() as usize;
            self.schema_prefix = &record[..payload_start];
        }
        self.parse_event(&mut JsonCursor::new(payload), Wrapper::Schema, out)
    }

    fn set_schema(&mut self, schema: &str, out: &mut Collector) -> Result<(), Problem> {
        if self.schema != schema {
            let columns = if schema.is_empty() { Vec::new() } else { connect::columns(schema)? };
            out.set_schema(&columns)?;
            self.schema = schema.into();
            self.schema_prefix = "";
        }
        Ok(())
    }

    fn unwrap_message(&mut self, out: &mut Collector) -> Result<(), Problem> {
        let message = take(&mut self.top);
        let timestamp = integer_field(&message, "timestamp").or(integer_field(&message, "ts"));
        let time = timestamp.and_then(|timestamp| instant_from_number(timestamp, out.dialect.zone).ok());
        out.message_time = time.or(out.message_time);
        match get_field(&message, "value").or(get_field(&message, "payload")) {
            Some(Value::Json(event)) => self.parse_event(&mut JsonCursor::new(event), Wrapper::Message, out),
            Some(Value::Text(event)) => self.parse_quoted_event(event, out),
            _ => self.push_tombstone(&message, out),
        }
    }

    /// Some dumps have the event as a string. Its unescaped text lives too briefly for this parser to
    /// borrow from, so another one reads it.
    fn parse_quoted_event(&mut self, event: &str, out: &mut Collector) -> Result<(), Problem> {
        let mut inner = Debezium { schema: take(&mut self.schema), ..Debezium::new(out) };
        let parsed = inner.parse_event(&mut JsonCursor::new(event), Wrapper::Message, out);
        self.schema = inner.schema;
        self.schema_prefix = "";
        self.just_deleted.clear();
        parsed
    }

    fn push_tombstone(&self, message: &Fields, out: &mut Collector) -> Result<(), Problem> {
        let Some(key) = get_field(message, "key").filter(|key| !key.is_null()) else { return Ok(()) };
        let tombstone = Tombstone { topic: text_field(message, "topic"), key: key.text() };
        tombstone.push_delete(&self.just_deleted, out)
    }

    fn push_envelope(&mut self, wrapper: Wrapper, out: &mut Collector) -> Result<(), Problem> {
        let Some(op) = parse_op("op", text_field(&self.top, "op"))? else { return Ok(()) };
        // Debezium 1.1 gives snapshot rows the time 0, so the time of processing is all there is.
        let processed_millis =
            if self.source.has_zero_time() { integer_field(&self.top, "ts_ms") } else { None };
        self.push_change(op, processed_millis, wrapper, out)
    }

    /// Sorts the fields into the parts of an envelope, and adds that.
    fn push_flattened_row(&mut self, wrapper: Wrapper, out: &mut Collector) -> Result<(), Problem> {
        self.clear_envelope_parts();
        let mut op = Some(Op::Update);
        let mut processed_millis = None;
        for (name, value) in self.top.drain(..) {
            match name.strip_prefix("__") {
                None => self.after.push((name, value)),
                Some("op") if op != Some(Op::Delete) => op = parse_op("__op", value.text())?,
                Some("deleted") if value.text() == "true" => op = Some(Op::Delete),
                // Without `source_`, these two are the time of processing and not that of the change.
                Some("ts_ms") => processed_millis = value.integer(),
                Some("ts_us") => {}
                Some(name) => self.source.set(name.strip_prefix("source_").unwrap_or(name), value),
            }
        }
        let Some(op) = op else { return Ok(()) };
        if op == Op::Delete {
            swap(&mut self.before, &mut self.after);
        }
        self.push_change(op, processed_millis, wrapper, out)
    }

    /// Adds the change in `before`, `after` and `source`. `processed_millis` stands in for a missing time.
    fn push_change(
        &mut self,
        op: Op,
        processed_millis: Option<i64>,
        wrapper: Wrapper,
        out: &mut Collector,
    ) -> Result<(), Problem> {
        if !out.tables.admit(self.source.table()) {
            return Ok(());
        }
        if wrapper != Wrapper::Schema && !self.schema.is_empty() {
            self.set_schema("", out)?;
        }
        out.dialect.connect_time_unit = Some(self.source.usual_time_unit());
        if self.schema.is_empty() {
            numbers::spell_out(&mut self.before, out);
            numbers::spell_out(&mut self.after, out);
        }
        let lacks_values = self.placeholders.replace_in(&mut self.after, &self.before);
        let op = match op {
            Op::Read => self.source.snapshot_op(),
            Op::Insert if self.source.is_snapshot() => self.source.snapshot_op(),
            // A true insert has every value, so this is the second half of a key change.
            Op::Insert if lacks_values => Op::KeyChange,
            op => op,
        };
        let metadata = ChangeMetadata {
            op,
            time: self.source.time().or(processed_millis.and_then(millis_to_micros)),
            sequence: self.source.sequence(op, &mut self.sequence),
        };
        self.just_deleted.clear();
        match op {
            Op::Truncate => out.push(&metadata, &Fields::new()),
            Op::Delete => {
                if self.source.is_from_postgres() {
                    refuse_filler_key(&self.before, out)?;
                }
                self.just_deleted.extend(self.before.iter().filter(|(name, _)| out.is_key(name)).cloned());
                out.push(&metadata, &self.before)
            }
            _ if self.after.is_empty() => Err(missing_row("after")),
            _ => out.push_update(&metadata, &self.before, &self.after),
        }
    }
}

/// Outside the replica identity, a delete has an empty text for each NOT NULL column of text.
fn refuse_filler_key(before: &Fields, out: &Collector) -> Result<(), Problem> {
    let is_filler = |value: &Value| matches!(value.text(), "" | "0" | "0.0" | "false");
    let is_empty_text = |value: &Value| matches!(value, Value::Text(text) if text.is_empty());
    let Some((name, _)) = before.iter().find(|(name, value)| is_empty_text(value) && out.is_key(name)) else {
        return Ok(());
    };
    // An empty text may be a real key, unless the row is known by other columns and not by the key.
    let (key, others): (Vec<_>, Vec<_>) = before.iter().partition(|(name, _)| out.is_key(name));
    if key.iter().any(|(_, value)| !is_filler(value)) || others.iter().all(|(_, value)| is_filler(value)) {
        return Ok(());
    }
    let error = Error::input(
        "the delete has an empty key, as it does when the key is not the table's replica identity",
    )
    .with_hint("make the primary key the feed's `key`, or set REPLICA IDENTITY FULL on the table");
    Err(Problem::in_column(name, error))
}

/// `None` for a logical decoding message, which is no change.
#[inline]
fn parse_op(field: &str, code: &str) -> Result<Option<Op>, Problem> {
    match code {
        "c" => Ok(Some(Op::Insert)),
        "u" => Ok(Some(Op::Update)),
        "d" => Ok(Some(Op::Delete)),
        "r" => Ok(Some(Op::Read)),
        "t" => Ok(Some(Op::Truncate)),
        "m" => Ok(None),
        _ => Err(unknown_operation(field, code)),
    }
}
