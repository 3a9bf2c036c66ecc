//! The change formats. Each is a small decoder into the one model of a change.

mod audit_columns;
mod canal;
mod debezium;
mod debezium_source;
pub mod delta;
mod goldengate;
mod maxwell;
pub mod postgres;
mod sql_types;
mod wal2json;

pub use audit_columns::unwrap_rows;
pub use canal::Canal;
pub use debezium::Debezium;
pub use goldengate::GoldenGate;
pub use maxwell::Maxwell;
pub use wal2json::Wal2Json;

use super::json::{Fields, member};
use super::records::Problem;
use super::scalar::Value;
use crate::error::Error;

/// The text of a member; empty if it is missing or null.
fn text<'f>(fields: &'f Fields, name: &str) -> &'f str {
    member(fields, name).map_or("", Value::text)
}

fn integer(fields: &Fields, name: &str) -> Option<i64> {
    member(fields, name)?.integer()
}

/// The number at the end of a binlog's name, such as `mysql-bin.000012`.
fn binlog_number(file: &str) -> Option<i64> {
    file.rsplit('.').next()?.parse().ok()
}

fn unknown_operation(field: &str, value: &str) -> Problem {
    let error = Error::input("is not an operation of this format").with_hint("check the feed's `format`");
    Problem::with_value(field, value, error)
}

fn no_row(field: &str) -> Problem {
    Problem::in_column(
        field,
        Error::input("the change has no row").with_hint("make the source send row images with its changes"),
    )
}

/// Refuses a change that is logged as its SQL statement.
fn refuse_statement(sql: &str) -> Result<(), Problem> {
    let verb = sql.split_whitespace().next().unwrap_or_default();
    if !["insert", "update", "delete", "replace"].iter().any(|own| own.eq_ignore_ascii_case(verb)) {
        return Ok(());
    }
    let error = Error::input(format!(
        "this is a statement-based log: it has the {} statement, but not the rows that it changed",
        verb.to_uppercase()
    ));
    Err(error.with_hint("set binlog_format = ROW at the source, and capture the table anew").into())
}
