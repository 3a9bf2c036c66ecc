//! Parses what the PostgreSQL source reads: the text of COPY here, and its log in `pgoutput`.
//!
//! In both, every value is text. The source passes the table's columns along, and those give the types.

use std::borrow::Cow;

use super::sql_types;
use crate::error::{Error, Result};
use crate::format::collector::{ChangeMetadata, Collector, MissingField, RecordKind};
use crate::format::context::DecodeContext;
use crate::format::decoder::Decoder;
use crate::format::json::Fields;
use crate::format::records::ParsedBlock;
use crate::format::scalar::{Dialect, Value};
use crate::model::change::Op;
use crate::model::types::ColumnType;
use crate::source::{Columns, CommitStamp};

/// The truncate that comes before a new copy of the table.
pub fn truncate(columns: &Columns, stamp: CommitStamp, context: &DecodeContext) -> Result<ParsedBlock> {
    let mut out = new_collector(columns, RecordKind::Change, context)?;
    out.start_record(stamp.commit);
    let metadata =
        ChangeMetadata { op: Op::Truncate, time: Some(stamp.time), sequence: Some(&stamp.sequence()) };
    out.push(&metadata, &Fields::new()).map_err(|problem| problem.error)?;
    out.finish()
}

/// With a `stamp` the rows are a snapshot at that place in the log, and without one plain rows.
pub fn parse_copy(
    columns: &Columns,
    text: &[u8],
    rows_before: i64,
    stamp: Option<CommitStamp>,
    context: &DecodeContext,
) -> Result<ParsedBlock> {
    let kind = if stamp.is_some() { RecordKind::Change } else { RecordKind::Row };
    let mut out = new_collector(columns, kind, context)?;
    let text = str::from_utf8(text).map_err(not_utf8)?;
    let sequence = stamp.map(CommitStamp::sequence);
    let time = stamp.map(|stamp| stamp.time);
    let metadata = ChangeMetadata { op: Op::Read, time, sequence: sequence.as_deref() };
    let mut fields = Fields::new();
    for (row_number, row) in (rows_before + 1..).zip(text.split_terminator('\n')) {
        if out.has_too_many_rejects() {
            break;
        }
        fields.clear();
        for ((name, _), cell) in columns.iter().zip(row.split('\t')) {
            fields.push((name.into(), parse_copy_cell(cell)));
        }
        apply_null_markers(columns, &context.decoder.nulls, &mut fields);
        out.start_record(row_number);
        out.push(&metadata, &fields).map_err(|problem| problem.error)?;
    }
    out.finish()
}

pub(super) fn new_collector<'c>(
    columns: &Columns,
    kind: RecordKind,
    context: &'c DecodeContext<'c>,
) -> Result<Collector<'c>> {
    let mut out = Collector::new(context, kind, MissingField::Unsent);
    // PostgreSQL writes numbers and dates in its own way, whatever the feed's `csv` options say.
    out.dialect = Dialect { zone: out.dialect.zone, ..Dialect::default() };
    let types: Vec<_> = columns
        .iter()
        .map(|(name, sql_type)| (name.clone(), column_type(name, sql_type, context.decoder)))
        .collect();
    out.set_columns(&types)?;
    Ok(out)
}

/// Every value comes as text, so a column that is declared as that can stay so.
fn column_type(source_name: &str, sql_type: &str, decoder: &Decoder) -> ColumnType {
    let name = decoder.name_of(source_name);
    if decoder.declared(&name) == Some(&ColumnType::Text) && !decoder.derives(&name) {
        return ColumnType::Text;
    }
    sql_types::postgres(sql_type)
}

/// Applies the feed's `csv.null`. Text has a NULL of its own here, and is left alone.
pub(super) fn apply_null_markers(columns: &Columns, markers: &[String], fields: &mut Fields) {
    for ((_, sql_type), (_, value)) in columns.iter().zip(fields) {
        if markers.iter().any(|marker| marker == value.text())
            && *value != Value::Unsent
            && sql_types::postgres(sql_type) != ColumnType::Text
        {
            *value = Value::Null;
        }
    }
}

fn parse_copy_cell(cell: &str) -> Value<'_> {
    if cell == "\\N" {
        Value::Null
    } else if cell.bytes().any(|byte| byte == b'\\') {
        Value::Text(Cow::Owned(unescape(cell)))
    } else {
        Value::Text(Cow::Borrowed(cell))
    }
}

fn unescape(cell: &str) -> String {
    let mut text = String::with_capacity(cell.len());
    let mut characters = cell.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            text.push(character);
        } else if let Some(escaped) = characters.next() {
            text.push(match escaped {
                'b' => '\x08',
                'f' => '\x0C',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0B',
                other => other,
            });
        }
    }
    text
}

pub(super) fn not_utf8(_: std::str::Utf8Error) -> Error {
    Error::input("the text is not UTF-8")
        .with_hint("correct the value in the database, whose encoding may be SQL_ASCII")
}
