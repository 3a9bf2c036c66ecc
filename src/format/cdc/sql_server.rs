//! Reads the audit columns of an export of one of SQL Server's change tables.
//!
//! Four of them together order the changes. None gives a time, so the feed's `time` has to.

use arrow::array::{Array, StringArray};

use super::audit_columns::{Operation, read_operations, take_column, take_required_text, take_text};
use crate::error::{Error, Result};
use crate::format::records::{Envelope, Problem, Records};
use crate::model::change::Op;
use crate::model::order::{encode_rows, push_wide_integer};

const START_LSN: &str = "__$start_lsn";
const COMMAND_ID: &str = "__$command_id";
const SEQVAL: &str = "__$seqval";
const OPERATION: &str = "__$operation";
const UNUSED_COLUMNS: [&str; 2] = ["__$end_lsn", "__$update_mask"];

pub fn take_envelope(records: &mut Records) -> Result<Envelope> {
    let rows = records.lines.len();
    let codes = take_required_text(records, OPERATION)?;
    let ops = read_operations(records, OPERATION, &codes, operation);
    let position_columns = [
        PositionColumn { name: START_LSN, values: Some(take_required_text(records, START_LSN)?), radix: 16 },
        PositionColumn { name: COMMAND_ID, values: take_text(records, COMMAND_ID)?, radix: 10 },
        PositionColumn { name: SEQVAL, values: take_text(records, SEQVAL)?, radix: 16 },
        PositionColumn { name: OPERATION, values: Some(codes), radix: 10 },
    ];
    for name in UNUSED_COLUMNS {
        take_column(records, name);
    }
    let sequences = encode_rows(rows, |out, row| {
        for column in &position_columns {
            match column.number(row) {
                Ok(number) => push_wide_integer(out, number),
                Err(problem) => records.bad.push((row, problem)),
            }
        }
    })?;
    Ok(Envelope::new(ops, vec![None; rows], sequences))
}

fn operation(code: &str) -> Operation {
    match code {
        "1" => Operation::Change(Op::Delete),
        "2" => Operation::Change(Op::Insert),
        // The row before an update.
        "3" => Operation::NoChange,
        "4" | "5" => Operation::Change(Op::Update),
        _ => Operation::Unknown,
    }
}

/// One part of the log position.
struct PositionColumn {
    name: &'static str,
    values: Option<StringArray>,
    radix: u32,
}

impl PositionColumn {
    /// A missing value counts as 0, except that of the commit.
    #[inline]
    fn number(&self, row: usize) -> Result<i128, Problem> {
        let text = match &self.values {
            Some(values) if values.is_valid(row) || self.name == START_LSN => values.value(row).trim(),
            _ => return Ok(0),
        };
        parse_number(text, self.radix).ok_or_else(|| {
            let error = Error::input("is not a log position").with_hint("export it in hexadecimal");
            Problem::with_value(self.name, text, error)
        })
    }
}

/// An LSN may be written as `0x0000002A000001F80003` or as `0000002A:000001F8:0003`.
fn parse_number(text: &str, radix: u32) -> Option<i128> {
    let digits = text.strip_prefix("0x").or(text.strip_prefix("\\x")).unwrap_or(text);
    let digits = if digits.bytes().any(|byte| byte == b':') { &digits.replace(':', "") } else { digits };
    // Most positions fit in 64 bits, which are far quicker to parse.
    match u64::from_str_radix(digits, radix) {
        Ok(number) => Some(number.into()),
        Err(_) => i128::from_str_radix(digits, radix).ok(),
    }
}
