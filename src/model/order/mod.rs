//! Keys and sequences as bytes that compare the way their values do.
//!
//! The encoding is part of the storage format. Each value starts with a tag and ends by itself, so
//! values can be joined into composite keys. A number has the same bytes whatever its type.

mod sequence;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Decimal128Array, Float64Array, Int64Array, RecordBatch,
};
use arrow::buffer::{OffsetBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, TimeUnit};
use serde::{Deserialize, Serialize};

pub use self::sequence::{
    Note, are_of_different_servers, are_of_one_commit, commit_of, counts_anew, is_number, is_single_integer,
    is_time, latest_time, push_epoch, sequence_at, split_note,
};
use super::arrays::{column, integers};
use super::number::Number;
use super::time::format_micros;
use crate::error::{Error, Result};

/// Starts the sequence of bootstrap rows, which come before every change.
pub const BOOTSTRAP: u8 = 0x01;
const NULL: u8 = 0x10;
/// An integer's tag is this, plus or minus the number of its bytes.
const ZERO: u8 = 0x80;
const INSTANT: u8 = 0xA0;
const TEXT: u8 = 0xB0;
/// Starts a sequence of a later epoch, and is followed by that epoch's number.
const EPOCH: u8 = 0xC0;
/// Start a [`Note`]. They are above the tag of every value, so a position with one follows those without.
const STARTED: u8 = 0xD0;
const SERVER: u8 = 0xD1;
const COMMITTED: u8 = 0xD2;
/// Follows a number's whole part. It is above every tag, so 1.5 sorts after (1, anything).
const FRACTION: u8 = 0xFF;

/// One encoded key or sequence; hexadecimal in JSON.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct OrderedBytes(pub Vec<u8>);

impl From<OrderedBytes> for String {
    fn from(encoded: OrderedBytes) -> Self {
        hex::encode(encoded.0)
    }
}

impl TryFrom<String> for OrderedBytes {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::decode(text).map(Self)
    }
}

impl From<&[u8]> for OrderedBytes {
    fn from(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

impl std::ops::Deref for OrderedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

pub fn push_null(out: &mut Vec<u8>) {
    out.push(NULL);
}

/// Writes as few big-endian bytes as hold the value, after a tag that sorts by sign and by their number.
#[inline]
pub fn push_integer(out: &mut Vec<u8>, value: i64) {
    let magnitude = if value < 0 { !value } else { value };
    let width = (i64::BITS - magnitude.leading_zeros()).div_ceil(8).max(1) as usize;
    let mut bytes = [0; 9];
    bytes[0] = integer_tag(value < 0, width as u8);
    bytes[1..].copy_from_slice(&(value << (64 - 8 * width)).to_be_bytes());
    // Writing all the bytes and cutting back is faster than a copy of varying length.
    out.extend_from_slice(&bytes);
    out.truncate(out.len() - 8 + width);
}

/// Gives the same bytes as [`push_integer`] for a value that both take.
pub fn push_wide_integer(out: &mut Vec<u8>, value: i128) {
    let magnitude = if value < 0 { !value } else { value };
    let width = (i128::BITS - magnitude.leading_zeros()).div_ceil(8).max(1) as u8;
    out.push(integer_tag(value < 0, width));
    out.extend_from_slice(&value.to_be_bytes()[16 - usize::from(width)..]);
}

#[inline]
fn integer_tag(is_negative: bool, width: u8) -> u8 {
    if is_negative { ZERO - width } else { ZERO + width }
}

/// Writes the number rounded down, and then the digits of what remains.
pub fn push_number(out: &mut Vec<u8>, number: Number) {
    let unit = 10_i128.pow(number.scale.into());
    push_wide_integer(out, number.unscaled.div_euclid(unit));
    let fraction = number.unscaled.rem_euclid(unit);
    if fraction != 0 {
        let digits = format!("{fraction:0width$}", width = usize::from(number.scale));
        out.push(FRACTION);
        out.extend_from_slice(digits.trim_end_matches('0').as_bytes());
        out.push(0);
    }
}

pub fn push_instant(out: &mut Vec<u8>, micros: i64) {
    out.push(INSTANT);
    // With the sign bit flipped, times before 1970 sort first.
    out.extend_from_slice(&(micros ^ i64::MIN).to_be_bytes());
}

/// A zero byte ends the text, so bytes 0 and 1 within it are written as 1 1 and 1 2.
pub fn push_text(out: &mut Vec<u8>, text: &[u8]) {
    out.push(TEXT);
    // Unlike `any`, a fold has no early exit, and so is vectorised.
    let needs_escapes = text.iter().fold(false, |found, &byte| found | (byte < 2));
    if needs_escapes {
        for &byte in text {
            if byte < 2 {
                out.extend([1, byte + 1]);
            } else {
                out.push(byte);
            }
        }
    } else {
        out.extend_from_slice(text);
    }
    out.push(0);
}

/// A column made ready to encode one value at a time.
pub enum Column {
    Integers(Int64Array),
    Instants(Int64Array),
    Decimals(Decimal128Array),
    Floats(Float64Array),
    Bytes(BinaryArray),
}

impl Column {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Utf8 | DataType::Utf8View | DataType::Binary => {
                Self::Bytes(cast(array, &DataType::Binary)?.as_binary().clone())
            }
            DataType::Decimal128(..) => Self::Decimals(array.as_primitive::<Decimal128Type>().clone()),
            DataType::Float32 | DataType::Float64 => {
                Self::Floats(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
            }
            DataType::Date32 => {
                let micros = DataType::Timestamp(TimeUnit::Microsecond, None);
                Self::Instants(integers(&cast(array, &micros)?)?)
            }
            DataType::Timestamp(..) => Self::Instants(integers(array)?),
            nested if nested.is_nested() => {
                return Err(Error::usage("a key or sequence column cannot be a list, map or struct")
                    .with_hint("choose columns that hold single values"));
            }
            _ => Self::Integers(integers(&cast(array, &DataType::Int64)?)?),
        })
    }

    #[inline]
    pub fn push(&self, out: &mut Vec<u8>, row: usize) {
        match self {
            Self::Integers(values) if values.is_valid(row) => push_integer(out, values.value(row)),
            Self::Instants(values) if values.is_valid(row) => push_instant(out, values.value(row)),
            Self::Bytes(values) if values.is_valid(row) => push_text(out, values.value(row)),
            Self::Decimals(values) if values.is_valid(row) => {
                push_number(out, Number { unscaled: values.value(row), scale: values.scale().max(0) as u8 });
            }
            Self::Floats(values) if values.is_valid(row) => {
                let text = values.value(row).to_string();
                match Number::parse(&text) {
                    Some(number) => push_number(out, number),
                    None => push_text(out, text.as_bytes()),
                }
            }
            _ => push_null(out),
        }
    }
}

/// Builds an array of encoded values; `push` writes the bytes of one row.
pub fn encode_rows(rows: usize, mut push: impl FnMut(&mut Vec<u8>, usize)) -> Result<BinaryArray> {
    let mut bytes = Vec::with_capacity(rows * 6 + 16);
    let mut offsets = Vec::with_capacity(rows + 1);
    offsets.push(0);
    for row in 0..rows {
        push(&mut bytes, row);
        offsets.push(bytes.len() as i32);
    }
    if i32::try_from(bytes.len()).is_err() {
        return Err(Error::input("the keys of one batch exceed 2 GiB").with_hint("choose a shorter key"));
    }
    Ok(BinaryArray::try_new(OffsetBuffer::new(ScalarBuffer::from(offsets)), bytes.into(), None)?)
}

/// Each row of `arrays` as one composite value.
pub fn encode(arrays: &[ArrayRef]) -> Result<BinaryArray> {
    let columns = arrays.iter().map(Column::of).collect::<Result<Vec<_>>>()?;
    let rows = arrays.first().map_or(0, |array| array.len());
    match &columns[..] {
        // The commonest key gets a loop of its own.
        [Column::Integers(only)] if only.null_count() == 0 => {
            encode_rows(rows, |out, row| push_integer(out, only.value(row)))
        }
        _ => encode_rows(rows, |out, row| {
            for column in &columns {
                column.push(out, row);
            }
        }),
    }
}

pub fn encode_keys(batch: &RecordBatch, key: &[String]) -> Result<BinaryArray> {
    let arrays = key.iter().map(|name| column(batch, name).cloned()).collect::<Result<Vec<_>>>()?;
    encode(&arrays)
}

/// Truncates have no key, and sort before every change that has one.
pub fn is_keyless(key: &[u8]) -> bool {
    key.first() == Some(&NULL)
}

/// The values in `bytes` as text, for people to read.
pub fn describe(bytes: &[u8]) -> String {
    let (mut bytes, _) = split_note(bytes);
    let mut parts = Vec::new();
    while let Some((part, rest)) = describe_first(bytes) {
        parts.push(part);
        bytes = rest;
    }
    parts.join(", ")
}

/// The first value as text, and the bytes after it.
fn describe_first(bytes: &[u8]) -> Option<(String, &[u8])> {
    let (&tag, rest) = bytes.split_first()?;
    match tag {
        BOOTSTRAP => Some(("bootstrap".into(), rest)),
        NULL => Some(("NULL".into(), rest)),
        EPOCH => {
            let (number, rest) = describe_first(rest)?;
            Some((format!("epoch {number}"), rest))
        }
        INSTANT => {
            let (value, rest) = rest.split_first_chunk()?;
            Some((format_micros(i64::from_be_bytes(*value) ^ i64::MIN), rest))
        }
        TEXT => {
            let (text, rest) = split_at_zero(rest)?;
            Some((String::from_utf8_lossy(text).into(), rest))
        }
        _ => {
            let (number, rest) = read_number(tag, rest)?;
            Some((number.to_string(), rest))
        }
    }
}

/// The reverse of [`push_number`], given the tag and the bytes after it.
fn read_number(tag: u8, bytes: &[u8]) -> Option<(Number, &[u8])> {
    let (whole_bytes, rest) = bytes.split_at_checked(tag.abs_diff(ZERO).into())?;
    let mut whole: i128 = if tag < ZERO { -1 } else { 0 };
    for &byte in whole_bytes {
        whole = (whole << 8) | i128::from(byte);
    }
    let Some((&FRACTION, rest)) = rest.split_first() else {
        return Some((Number { unscaled: whole, scale: 0 }, rest));
    };
    let (digits, rest) = split_at_zero(rest)?;
    let scale = u8::try_from(digits.len()).ok()?;
    let fraction: i128 = str::from_utf8(digits).ok()?.parse().ok()?;
    let unscaled = whole.checked_mul(10_i128.checked_pow(scale.into())?)?.checked_add(fraction)?;
    Some((Number { unscaled, scale }, rest))
}

fn split_at_zero(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = memchr::memchr(0, bytes)?;
    Some((&bytes[..end], &bytes[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Vec<u8> {
        let mut out = Vec::new();
        push_number(&mut out, Number::parse(text).unwrap());
        out
    }

    #[test]
    fn numbers_sort_as_numbers_and_read_back() {
        let rising = [
            "-70000",
            "-257",
            "-256",
            "-1.5",
            "-1",
            "0",
            "0.05",
            "0.5",
            "9",
            "255",
            "256",
            "9007199254740993",
        ];
        assert!(rising.map(number).is_sorted_by(|a, b| a < b));
        assert_eq!(rising.map(|text| describe(&number(text))), rising);
        assert_eq!(number("1.50"), number("1.5"));
    }

    #[test]
    fn composite_text_keys_stay_apart() {
        let key = |parts: [&[u8]; 2]| {
            let mut out = Vec::new();
            for part in parts {
                push_text(&mut out, part);
            }
            out
        };
        let rising = [[&b"4"[..], b"56"], [b"4\0", b"5"], [b"4\x01", b""], [b"45", b"6"]];
        assert!(rising.map(key).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn the_stored_bytes_never_change() {
        for value in [i64::MIN, -257, -1, 0, 255, 256, i64::MAX] {
            let mut narrow = Vec::new();
            push_integer(&mut narrow, value);
            assert_eq!(narrow, number(&value.to_string()));
        }
        assert_eq!(number("300"), [0x82, 0x01, 0x2C]);
        assert_eq!(number("-1.5"), [0x7F, 0xFE, 0xFF, b'5', 0]);
    }
}
