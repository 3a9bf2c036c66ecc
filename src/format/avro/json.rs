//! Writes an Avro value as Kafka Connect's JSON converter would: dates and times as numbers, and bytes
//! and decimals as base64. A decimal that knows its scale is a number.

use apache_avro::Duration;
use apache_avro::types::Value as Avro;
use base64::Engine;
use serde::ser::{Error, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::format::json::non_finite_word;

pub struct ConnectJson<'a>(pub &'a Avro);

impl Serialize for ConnectJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Avro::Null => out.serialize_unit(),
            Avro::Boolean(flag) => flag.serialize(out),
            Avro::Int(number) | Avro::Date(number) | Avro::TimeMillis(number) => number.serialize(out),
            Avro::Long(number)
            | Avro::TimeMicros(number)
            | Avro::TimestampMillis(number)
            | Avro::TimestampMicros(number)
            | Avro::TimestampNanos(number)
            | Avro::LocalTimestampMillis(number)
            | Avro::LocalTimestampMicros(number)
            | Avro::LocalTimestampNanos(number) => number.serialize(out),
            Avro::Float(number) if number.is_finite() => number.serialize(out),
            Avro::Double(number) if number.is_finite() => number.serialize(out),
            Avro::Float(number) => non_finite_word(f64::from(*number)).serialize(out),
            Avro::Double(number) => non_finite_word(*number).serialize(out),
            Avro::Bytes(bytes) | Avro::Fixed(_, bytes) => to_base64(bytes).serialize(out),
            Avro::Decimal(number) => {
                let bytes = Vec::try_from(number).map_err(S::Error::custom)?;
                to_base64(&bytes).serialize(out)
            }
            Avro::BigDecimal(number) => {
                RawValue::from_string(number.to_string()).map_err(S::Error::custom)?.serialize(out)
            }
            Avro::String(text) | Avro::Enum(_, text) => text.serialize(out),
            Avro::Uuid(id) => out.collect_str(id),
            Avro::Duration(duration) => serialize_duration(duration, out),
            Avro::Union(_, value) => ConnectJson(value).serialize(out),
            Avro::Array(items) => out.collect_seq(items.iter().map(ConnectJson)),
            Avro::Map(entries) => {
                out.collect_map(entries.iter().map(|(name, value)| (name, ConnectJson(value))))
            }
            Avro::Record(fields) => {
                out.collect_map(fields.iter().map(|(name, value)| (name, ConnectJson(value))))
            }
        }
    }
}

fn to_base64(bytes: &[u8]) -> String {
    base64::prelude::BASE64_STANDARD.encode(bytes)
}

/// In the form of ISO 8601.
fn serialize_duration<S: Serializer>(duration: &Duration, out: S) -> Result<S::Ok, S::Error> {
    let months = u32::from(duration.months());
    let days = u32::from(duration.days());
    let millis = u32::from(duration.millis());
    out.collect_str(&format_args!("P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000))
}
