//! Parses JSON in which each record is a row, bare or in Kafka Connect's `{schema, payload}` wrapper.

use super::collector::{ChangeMetadata, Collector};
use super::connect;
use super::json::{Fields, JsonCursor, get_field};
use super::json_records::RecordParser;
use super::members::member_at;
use super::records::Problem;
use super::scalar::Value;

#[derive(Default)]
pub struct PlainRows<'a> {
    fields: Fields<'a>,
    /// The wrapper's schema that is in force, as JSON.
    schema: Option<&'a str>,
}

impl<'a> RecordParser<'a> for PlainRows<'a> {
    fn parse(&mut self, json: &mut JsonCursor<'a>, out: &mut Collector) -> Result<(), Problem> {
        json.read_fields(&mut self.fields)?;
        if let Some((schema, payload)) = self.wrapper() {
            self.set_schema(schema, out)?;
            JsonCursor::new(payload).read_fields(&mut self.fields)?;
        } else if self.schema.take().is_some() {
            out.dialect.dates_are_days = false;
            out.set_schema(&[])?;
        }
        if self.fields.is_empty() && out.outer_members.is_empty() {
            return Ok(());
        }
        out.push(&ChangeMetadata::PLAIN_ROW, &self.fields)
    }
}

impl<'a> PlainRows<'a> {
    /// The schema and the payload as JSON, if the fields are those of a wrapper.
    #[inline]
    fn wrapper(&self) -> Option<(&'a str, &'a str)> {
        if self.fields.len() != 2 {
            return None;
        }
        let json_of = |name| match get_field(&self.fields, name)? {
            Value::Json(json) => Some(*json),
            Value::Null => Some("null"),
            _ => None,
        };
        let schema = json_of("schema")?;
        let is_connect_schema =
            self.schema == Some(schema) || matches!(member_at(schema, "type"), Some("\"struct\"" | "null"));
        if is_connect_schema { Some((schema, json_of("payload")?)) } else { None }
    }

    fn set_schema(&mut self, schema: &'a str, out: &mut Collector) -> Result<(), Problem> {
        if self.schema != Some(schema) {
            out.set_schema(&connect::columns(schema)?)?;
            self.schema = Some(schema);
        }
        out.dialect.dates_are_days = true;
        Ok(())
    }
}
