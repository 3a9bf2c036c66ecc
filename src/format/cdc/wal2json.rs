//! Parses format 2 of wal2json, a logical decoding plugin for PostgreSQL.
//!
//! A record has the new row in `columns` and the old key or row in `identity`. Both are arrays of
//! `{name, type, value}`, so the schema comes with every change.

use std::borrow::Cow;

use chrono_tz::Tz;

use super::{missing_row, parse_time_field, sql_types, text_field, unknown_operation};
use crate::error::Error;
use crate::format::collector::{ChangeMetadata, Collector};
use crate::format::json::{Fields, JsonCursor, get_field};
use crate::format::json_records::RecordParser;
use crate::format::records::Problem;
use crate::format::scalar::{Value, parse_lsn};
use crate::format::table_filter::TableName;
use crate::model::change::Op;
use crate::model::order::push_integer;
use crate::model::types::Spelling;

#[derive(Default)]
pub struct Wal2Json<'a> {
    columns: Fields<'a>,
    identity: Fields<'a>,
    /// The record's other fields.
    top: Fields<'a>,
    /// The PostgreSQL type of each column of the record at hand.
    record_types: Fields<'a>,
    /// That of every column so far. An update leaves out the TOAST values that it did not change.
    known_types: Fields<'a>,
    commit_time: CommitTime,
    sequence: Vec<u8>,
}

impl<'a> RecordParser<'a> for Wal2Json<'a> {
    fn parse(&mut self, json: &mut JsonCursor<'a>, out: &mut Collector) -> Result<(), Problem> {
        if !json.next_is_object() {
            // This passes over a null, and refuses anything else.
            return json.read_fields(&mut self.top);
        }
        self.read_record(json)?;
        let Some(op) = parse_op(&self.top)? else { return Ok(()) };
        let schema = text_field(&self.top, "schema");
        if !out.tables.admit(TableName { database: "", schema, table: text_field(&self.top, "table") }) {
            return Ok(());
        }
        self.update_schema(out)?;
        let time = self.commit_time.parse(text_field(&self.top, "timestamp"), out.dialect.zone)?;
        let sequence = encode_position(text_field(&self.top, "lsn"), &mut self.sequence);
        let metadata = ChangeMetadata { op, time, sequence };
        if !op.has_values() {
            return out.push(&metadata, &self.identity);
        }
        if self.columns.is_empty() {
            return Err(missing_row("columns"));
        }
        // With REPLICA IDENTITY FULL, the old row has the values that the new one leaves out.
        let unchanged: Fields = self
            .identity
            .iter()
            .filter(|(name, _)| get_field(&self.columns, name).is_none())
            .cloned()
            .collect();
        self.columns.extend(unchanged);
        out.push_update(&metadata, &self.identity, &self.columns)
    }
}

impl<'a> Wal2Json<'a> {
    pub fn new(out: &mut Collector) -> Self {
        out.dialect.binary_spelling = Some(Spelling::Hex);
        Self::default()
    }

    fn read_record(&mut self, json: &mut JsonCursor<'a>) -> Result<(), Problem> {
        self.columns.clear();
        self.identity.clear();
        self.top.clear();
        self.record_types.clear();
        json.object(|json, name| match &*name {
            "columns" => json.array(|json| read_column(json, &mut self.columns, &mut self.record_types)),
            "identity" => json.array(|json| read_column(json, &mut self.identity, &mut self.record_types)),
            _ => json.push_field(name, &mut self.top),
        })
    }

    /// Tells `out` if the record has a new column, or one with another type.
    fn update_schema(&mut self, out: &mut Collector) -> Result<(), Problem> {
        let mut has_changed = false;
        for (index, column) in self.record_types.iter().enumerate() {
            if self.known_types.get(index) == Some(column) || self.known_types.contains(column) {
                continue;
            }
            let (name, _) = column;
            self.known_types.retain(|(known_name, _)| known_name != name);
            self.known_types.push(column.clone());
            has_changed = true;
        }
        if has_changed {
            let schema: Vec<_> = self
                .known_types
                .iter()
                .map(|(name, sql_type)| (name.to_string(), sql_types::postgres(sql_type.text())))
                .collect();
            out.set_schema(&schema)?;
        }
        Ok(())
    }
}

/// The last `timestamp`. A whole transaction shares it, so it is parsed only when it changes.
#[derive(Default)]
struct CommitTime {
    text: String,
    micros: Option<i64>,
}

impl CommitTime {
    fn parse(&mut self, text: &str, zone: Tz) -> Result<Option<i64>, Problem> {
        if self.text != text {
            self.micros = parse_time_field("timestamp", text, zone)?;
            self.text = text.into();
        }
        Ok(self.micros)
    }
}

/// Reads one `{name, type, value}`.
fn read_column<'a>(
    json: &mut JsonCursor<'a>,
    values: &mut Fields<'a>,
    types: &mut Fields<'a>,
) -> Result<(), Problem> {
    let mut name = Cow::from("");
    let mut sql_type = Value::Null;
    let mut value = Value::Null;
    json.object(|json, field| {
        let found = json.value()?;
        match &*field {
            "name" => {
                if let Value::Text(text) = found {
                    name = text;
                }
            }
            "type" => sql_type = found,
            "value" => value = found,
            _ => {}
        }
        Ok(())
    })?;
    if !sql_type.is_null() {
        types.push((name.clone(), sql_type));
    }
    values.push((name, value));
    Ok(())
}

/// `None` for the start or end of a transaction, and for a logical decoding message.
fn parse_op(record: &Fields) -> Result<Option<Op>, Problem> {
    match text_field(record, "action") {
        "I" => Ok(Some(Op::Insert)),
        "U" => Ok(Some(Op::Update)),
        "D" => Ok(Some(Op::Delete)),
        "T" => Ok(Some(Op::Truncate)),
        "B" | "C" | "M" => Ok(None),
        _ if get_field(record, "change").is_some() => Err(Error::input("this is wal2json's format 1")
            .with_hint("read the slot with the option format-version=2")
            .into()),
        other => Err(unknown_operation("action", other)),
    }
}

/// The position is that of the change and not of its commit, which the rules allow for.
fn encode_position<'b>(lsn: &str, buffer: &'b mut Vec<u8>) -> Option<&'b [u8]> {
    buffer.clear();
    push_integer(buffer, parse_lsn(lsn)?);
    Some(buffer)
}
