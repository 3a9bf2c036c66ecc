//! Reads the audit columns that IBM InfoSphere Data Replication adds to rows.
//!
//! They have no log position, so time and then arrival order the changes. An update may come as two
//! rows, a before image and an after image, and that is how a key change shows.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BinaryArray, StringArray};

use super::audit_columns::{Operation, read_operations, take_column, take_required_text, take_text};
use crate::error::Result;
use crate::format::convert::{Converter, INSTANT};
use crate::format::decoder::Decoder;
use crate::format::records::{Envelope, Records};
use crate::model::arrays::{find_column, integers};
use crate::model::change::Op;
use crate::model::order;

const ENTRY_TYPE: &str = "A_ENTTYP";
const TIMESTAMP: &str = "A_TIMSTAMP";
const USER: &str = "A_USER";
/// The names of the same three in a flat file.
const FLAT_FILE_COLUMNS: [&str; 3] = ["DM_OPERATION_TYPE", "DM_TIMESTAMP", "DM_USER"];
/// These are dropped unless the feed's options use them.
const OTHER_COLUMNS: [&str; 13] = [
    "DM_TXID",
    "A_CCID",
    "A_JOBUSER",
    "A_JOB",
    "A_JOBNO",
    "A_PROGRAM",
    "A_SEQNO",
    "A_CNTRRN",
    "A_JOURNAL",
    "A_LIBRARY",
    "A_MEMBER",
    "A_OBJECT",
    "A_SYSTEM",
];

pub fn take_envelope(records: &mut Records, decoder: &Decoder) -> Result<Envelope> {
    let rows = records.lines.len();
    let is_flat_file = find_column(records.values.schema_ref(), FLAT_FILE_COLUMNS[0]).is_some();
    let [entry_type, timestamp, user] =
        if is_flat_file { FLAT_FILE_COLUMNS } else { [ENTRY_TYPE, TIMESTAMP, USER] };
    let codes = take_required_text(records, entry_type)?;
    let mut ops = read_operations(records, entry_type, &codes, operation);
    if let Some(keys) = encoded_keys(records, decoder)? {
        pair_images(&mut ops, &codes, &keys);
    }
    let times = take_times(records, timestamp, decoder)?;
    // The names are padded to a fixed length.
    let actors =
        take_text(records, user)?.map(|users| users.iter().map(|user| user.map(str::trim_end)).collect());
    for name in OTHER_COLUMNS {
        if !decoder.sequence.has(name) && !decoder.reads(name) {
            take_column(records, name);
        }
    }
    Ok(Envelope { actors, ..Envelope::new(ops, times, BinaryArray::new_null(rows)) })
}

/// The codes of one letter are those of flat files.
fn operation(code: &str) -> Operation {
    match code {
        "PT" | "PX" | "FI" | "I" => Operation::Change(Op::Insert),
        "UP" | "UR" | "RR" | "A" => Operation::Change(Op::Update),
        "DL" | "DR" | "FD" | "D" => Operation::Change(Op::Delete),
        "CR" | "MD" | "RS" => Operation::Change(Op::Truncate),
        "FP" => Operation::NoChange,
        // The after image undoes this delete at the same instant, unless the key changed.
        _ if is_before_image(code) => Operation::Change(Op::Delete),
        _ => Operation::Unknown,
    }
}

fn is_before_image(code: &str) -> bool {
    matches!(code, "UB" | "BR" | "FB" | "B")
}

/// `None` if the records lack a part of the key, as when it is derived.
fn encoded_keys(records: &Records, decoder: &Decoder) -> Result<Option<BinaryArray>> {
    let mut columns = Vec::new();
    for name in decoder.key.iter() {
        let Some(index) = find_column(records.values.schema_ref(), name) else { return Ok(None) };
        columns.push(records.values.column(index).clone());
    }
    order::encode(&columns).map(Some)
}

/// Drops a before image whose after image has the same key. With another key, the two are a key change.
fn pair_images(ops: &mut [Option<Op>], codes: &StringArray, keys: &BinaryArray) {
    for row in 1..codes.len() {
        if ops[row] != Some(Op::Update) || !is_before_image(codes.value(row - 1).trim()) {
            continue;
        }
        if keys.value(row - 1) == keys.value(row) {
            ops[row - 1] = None;
        } else {
            ops[row] = Some(Op::KeyChange);
        }
    }
}

fn take_times(records: &mut Records, name: &str, decoder: &Decoder) -> Result<Vec<Option<i64>>> {
    let Some(mut times) = take_column(records, name) else { return Ok(vec![None; records.lines.len()]) };
    if let Some(texts) = times.as_string_opt::<i32>() {
        let respelled: StringArray = texts.iter().map(|text| text.map(from_db2_timestamp)).collect();
        times = Arc::new(respelled);
    }
    let mut converter = Converter { name, dialect: &decoder.dialect, bad: &mut records.bad };
    Ok(integers(&converter.convert(&times, &INSTANT)?)?.iter().collect())
}

/// Db2 writes `2026-03-01-09.30.00.000000`.
fn from_db2_timestamp(text: &str) -> Cow<'_, str> {
    if let Some((date, rest)) = text.split_at_checked(10)
        && let Some(time_of_day) = rest.strip_prefix('-')
    {
        return format!("{date} {}", time_of_day.replacen('.', ":", 2)).into();
    }
    text.into()
}
