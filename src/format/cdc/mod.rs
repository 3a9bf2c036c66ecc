//! The change data capture formats, one module each.
//!
//! A format's module says only what is particular to it: where a record has its operation, row, time and
//! log position. They come in three kinds:
//!
//! - JSON events implement [`RecordParser`](super::json_records::RecordParser): Debezium, Maxwell, Canal,
//!   GoldenGate and wal2json.
//! - Plain rows with [`audit_columns`] are parsed like any others first: DMS, SQL Server and IIDR.
//! - [`postgres`], `pgoutput` and [`delta`] take what a live source has read.

mod audit_columns;
mod canal;
mod debezium;
pub mod delta;
mod dms;
mod goldengate;
mod iidr;
mod maxwell;
#[cfg(feature = "postgres")]
pub mod pgoutput;
pub mod postgres;
mod sql_server;
mod sql_types;
mod wal2json;

use chrono_tz::Tz;

pub use self::audit_columns::read_audit_columns;
pub use self::canal::Canal;
pub use self::debezium::Debezium;
pub use self::debezium::numbers::spell_out as spell_out_numbers;
pub use self::goldengate::GoldenGate;
pub use self::maxwell::Maxwell;
pub use self::wal2json::Wal2Json;
use super::decoder::Decoder;
use super::json::{Fields, get_field};
use super::records::Problem;
use super::scalar::Value;
use crate::error::Error;
use crate::model::order::{Note, push_instant};
use crate::model::time::parse_instant;

/// Empty if the field is missing or null.
fn text_field<'f>(fields: &'f Fields, name: &str) -> &'f str {
    get_field(fields, name).map_or("", Value::text)
}

fn integer_field(fields: &Fields, name: &str) -> Option<i64> {
    get_field(fields, name)?.integer()
}

/// The `text` of the field `name` as an instant, or `None` if it is empty.
fn parse_time_field(name: &str, text: &str, zone: Tz) -> Result<Option<i64>, Problem> {
    if text.is_empty() {
        return Ok(None);
    }
    match parse_instant(text, None, zone) {
        Ok(time) => Ok(Some(time)),
        Err(error) => Err(Problem::with_value(name, text, error)),
    }
}

/// For a MySQL change that has only the `time` at which its statement began: the sequence, written to `buffer`.
fn statement_sequence<'b>(
    time: Option<i64>,
    sent: Option<i64>,
    decoder: &Decoder,
    buffer: &'b mut Vec<u8>,
) -> Option<&'b [u8]> {
    if decoder.time.is_some() {
        return None;
    }
    let time = time?;
    buffer.clear();
    push_instant(buffer, time);
    Note::Started { sent }.push(buffer);
    Some(buffer)
}

fn millis_to_micros(millis: i64) -> Option<i64> {
    millis.checked_mul(1000)
}

/// The number at the end of a binlog's name, such as `mysql-bin.000012`.
fn binlog_number(file: &str) -> Option<i64> {
    file.rsplit('.').next()?.parse().ok()
}

fn unknown_operation(field: &str, value: &str) -> Problem {
    let error = Error::input("is not an operation of this format").with_hint("check the feed's `format`");
    Problem::with_value(field, value, error)
}

fn missing_row(field: &str) -> Problem {
    let error =
        Error::input("the change has no row").with_hint("make the source send row images with its changes");
    Problem::in_column(field, error)
}

/// Fails if `sql` changes rows. The log then has the statement in place of the rows, which is of no use.
fn refuse_dml(sql: &str) -> Result<(), Problem> {
    let verb = sql.split_whitespace().next().unwrap_or_default();
    if !["insert", "update", "delete", "replace"].iter().any(|dml| dml.eq_ignore_ascii_case(verb)) {
        return Ok(());
    }
    let error = Error::input(format!(
        "this is a statement-based log: it has the {} statement, but not the rows that it changed",
        verb.to_uppercase()
    ));
    Err(error.with_hint("set binlog_format = ROW at the source, and capture the table anew").into())
}
