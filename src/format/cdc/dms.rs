//! Reads the audit columns of the files that AWS Database Migration Service writes.
//!
//! The full load comes first, in files whose names start with `LOAD`. Then come the changes, ordered by
//! `AR_H_CHANGE_SEQ` if they have that column, and else by file and line.

use arrow::array::{AsArray, BinaryArray, StringArray};
use chrono_tz::Tz;

use super::audit_columns::{Operation, read_operations, read_text, take_text};
use crate::config::Format;
use crate::error::{Error, Result};
use crate::format::decoder::Decoder;
use crate::format::records::{Envelope, Records};
use crate::model::change::Op;
use crate::model::order::{encode_rows, push_integer, push_text, push_wide_integer};
use crate::model::time::ParsedTime;

const CHANGE_NUMBER: &str = "AR_H_CHANGE_SEQ";

pub fn take_envelope(records: &mut Records, decoder: &Decoder, origin: &str) -> Result<Envelope> {
    let file_name = origin.rsplit('/').next().unwrap_or(origin);
    if file_name.starts_with("CDC_TXN") {
        return Err(Error::input("this file mixes the tables of whole transactions")
            .with_hint("turn off PreserveTransactions on the DMS endpoint"));
    }
    let rows = records.lines.len();
    let ops = match take_text(records, "Op")? {
        _ if Format::Dms.is_full_load(file_name) => vec![Some(Op::Read); rows],
        Some(codes) => read_operations(records, "Op", &codes, operation),
        None if !decoder.csv.columns.is_empty() && starts_with_operations(records) => {
            return Err(Error::input(
                "the rows start with an operation, and have one value too few after it",
            )
            .with_hint(
                "if a column was dropped, take it out of `csv.columns` once the older files are loaded",
            ));
        }
        None => vec![Some(Op::Insert); rows],
    };
    let is_the_sequence = decoder.sequence.has(CHANGE_NUMBER) && !Format::Dms.is_full_load(file_name);
    let change_numbers =
        if is_the_sequence { read_text(records, CHANGE_NUMBER)? } else { take_text(records, CHANGE_NUMBER)? };
    let sequences = encode_sequences(change_numbers.as_ref(), file_name, &records.lines)?;

    // Without a `time`, the change's number starts with one, and a file is named for when it was written.
    let zone = decoder.dialect.zone;
    let file_time = leading_time(file_name, "20260301-093000123".len(), "%Y%m%d-%H%M%S%3f", zone);
    let time_in = |number: &str| leading_time(number, "20260301093000".len(), "%Y%m%d%H%M%S", zone);
    let times = match change_numbers {
        Some(numbers) if decoder.time.is_none() => {
            (0..rows).map(|row| time_in(numbers.value(row)).or(file_time)).collect()
        }
        _ => vec![file_time; rows],
    };
    Ok(Envelope::new(ops, times, sequences))
}

/// In a file without a header, only the number of values tells whether the first is `Op`.
fn starts_with_operations(records: &Records) -> bool {
    let first_column = records.values.columns().first().and_then(|column| column.as_string_opt::<i32>());
    first_column.is_some_and(|codes| {
        !records.lines.is_empty() && codes.iter().all(|code| matches!(code, Some("I" | "U" | "D")))
    })
}

fn operation(code: &str) -> Operation {
    match code {
        "I" => Operation::Change(Op::Insert),
        "U" => Operation::Change(Op::Update),
        "D" => Operation::Change(Op::Delete),
        _ => Operation::Unknown,
    }
}

fn encode_sequences(
    change_numbers: Option<&StringArray>,
    file_name: &str,
    lines: &[i64],
) -> Result<BinaryArray> {
    if Format::Dms.is_full_load(file_name) {
        return encode_rows(lines.len(), |out, _| push_integer(out, 0));
    }
    encode_rows(lines.len(), |out, row| {
        push_integer(out, 1);
        match change_numbers.and_then(|numbers| numbers.value(row).parse().ok()) {
            Some(number) => push_wide_integer(out, number),
            None => {
                push_text(out, file_name.as_bytes());
                push_integer(out, lines[row]);
            }
        }
    })
}

/// The time in the first `length` bytes of `text`.
fn leading_time(text: &str, length: usize, format: &str, zone: Tz) -> Option<i64> {
    ParsedTime::parse(text.get(..length)?, Some(format)).ok()?.instant(zone).ok()
}
