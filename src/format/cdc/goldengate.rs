//! Parses the output of Oracle GoldenGate's JSON formatter.
//!
//! A record has the row's `before` and `after` images, either of which may hold only some columns. Its
//! position in the trail, `pos`, orders the changes.

use super::{missing_row, parse_time_field, text_field, unknown_operation};
use crate::error::Error;
use crate::format::collector::{ChangeMetadata, Collector};
use crate::format::json::{Fields, JsonCursor, get_field};
use crate::format::json_records::RecordParser;
use crate::format::records::Problem;
use crate::format::scalar::Value;
use crate::format::table_filter::TableName;
use crate::model::change::Op;
use crate::model::order::push_wide_integer;

const MISSING_FLAG: &str = "_isMissing";

#[derive(Default)]
pub struct GoldenGate<'a> {
    before: Fields<'a>,
    after: Fields<'a>,
    /// The record's other fields.
    top: Fields<'a>,
    sequence: Vec<u8>,
}

impl<'a> RecordParser<'a> for GoldenGate<'a> {
    fn parse(&mut self, json: &mut JsonCursor<'a>, out: &mut Collector) -> Result<(), Problem> {
        json.read_nested_fields(&mut self.top, [("before", &mut self.before), ("after", &mut self.after)])?;
        drop_missing_columns(&mut self.before);
        drop_missing_columns(&mut self.after);
        let top = &self.top;
        if top.is_empty() {
            return Ok(());
        }
        let op = match text_field(top, "op_type") {
            "I" => Op::Insert,
            "U" => Op::Update,
            "D" => Op::Delete,
            "T" => Op::Truncate,
            other => return Err(unknown_operation("op_type", other)),
        };
        if !out.tables.admit(TableName::parse(text_field(top, "table"))) {
            return Ok(());
        }
        let time = parse_time_field("op_ts", text_field(top, "op_ts"), out.dialect.zone)?;
        let sequence = encode_position(text_field(top, "pos"), &mut self.sequence)?;
        let metadata = ChangeMetadata { op, time, sequence };
        if !op.has_values() {
            return out.push(&metadata, &self.before);
        }
        if self.after.is_empty() {
            return Err(missing_row("after"));
        }
        // An image may leave out what did not change, even the key.
        let unchanged_key: Fields = self
            .before
            .iter()
            .filter(|(name, _)| out.is_key(name) && get_field(&self.after, name).is_none())
            .cloned()
            .collect();
        self.after.extend(unchanged_key);
        out.push_update(&metadata, &self.before, &self.after)
    }
}

/// Avro cannot leave a column out, so there each has a flag beside it that says whether it was sent.
fn drop_missing_columns(image: &mut Fields) {
    let flags: Fields = image.extract_if(.., |(name, _)| name.ends_with(MISSING_FLAG)).collect();
    for (flag, is_missing) in flags {
        if is_missing == Value::Bool(true) {
            image.retain(|(name, _)| flag.strip_suffix(MISSING_FLAG) != Some(name));
        }
    }
}

/// The position in the trail, written to `buffer`.
fn encode_position<'b>(position: &str, buffer: &'b mut Vec<u8>) -> Result<Option<&'b [u8]>, Problem> {
    if position.is_empty() {
        return Ok(None);
    }
    let Ok(number) = position.parse() else {
        return Err(Problem::with_value("pos", position, Error::input("is not a trail position")));
    };
    buffer.clear();
    push_wide_integer(buffer, number);
    Ok(Some(buffer))
}
