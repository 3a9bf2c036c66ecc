//! Cuts one JSON record that wraps a long list of rows, such as an API's response, into several.
//!
//! Each has the members before and after the list, and a part of its rows. So the parser needs to know
//! nothing of this. The members after the list are found by reading ahead with a second reader.

use jiter::{Jiter, Peek};

use super::json_records::is_between_records;
use super::members::path_within;
use super::records::Problem;
use super::split::BLOCK_BYTES;
use super::text_file::{MAX_RECORD_BYTES, record_too_long};
use crate::error::Result;
use crate::source::TextReader;

pub struct LongList {
    /// The record up to the list's opening bracket, on one line so that the rows keep their line numbers.
    opening: Vec<u8>,
    /// The record from the list's closing bracket on.
    closing: Vec<u8>,
}

impl LongList {
    /// If the next record has the start of a list at `path` in what `reader` has shown, moves on to that
    /// list's first row. `reopen` gives another reader of the same text.
    pub fn enter(
        reader: &mut TextReader,
        path: &str,
        reopen: impl FnOnce() -> Result<TextReader>,
    ) -> Result<Option<Self>> {
        let bytes = reader.peek(0)?;
        let gap = bytes.iter().take_while(|byte| is_between_records(**byte)).count();
        let Some(length) = opening_length(&bytes[gap..], path) else { return Ok(None) };
        let mut opening = reader.take(gap + length).split_off(gap);
        for byte in opening.iter_mut().filter(|byte| **byte == b'\n') {
            *byte = b' ';
        }

        let mut ahead = reopen()?;
        ahead.skip_to(reader.offset())?;
        while !take_rows(&mut ahead)?.is_empty() {}
        let closing = read_closing(&opening, &mut ahead)?;
        Ok(Some(Self { opening, closing }))
    }

    /// A record with the next rows. `None` once the list, and the record around it, have been taken.
    pub fn next_record(&self, reader: &mut TextReader) -> Result<Option<Vec<u8>>> {
        let mut rows = take_rows(reader)?;
        if rows.is_empty() {
            let length = reader.peek(self.closing.len())?.len().min(self.closing.len());
            reader.take(length);
            return Ok(None);
        }
        if let Some(comma) =
            rows.iter_mut().find(|byte| !byte.is_ascii_whitespace()).filter(|byte| **byte == b',')
        {
            *comma = b' ';
        }
        Ok(Some([&self.opening[..], &rows, &self.closing].concat()))
    }
}

/// Up to and with the bracket that opens the list at `path`.
fn opening_length(record: &[u8], mut path: &str) -> Option<usize> {
    let mut json = Jiter::new(record).with_allow_inf_nan();
    while !path.is_empty() {
        let mut name = json.next_object().ok()??;
        path = loop {
            if let Some(rest) = path_within(path, name) {
                break rest;
            }
            json.next_skip().ok()?;
            name = json.next_key().ok()??;
        };
    }
    if json.peek().ok()? == Peek::Array { Some(json.current_index() + 1) } else { None }
}

/// About a block's worth of whole rows, each with the comma before it. Empty at the end of the list.
fn take_rows(reader: &mut TextReader) -> Result<Vec<u8>> {
    let mut wanted = BLOCK_BYTES;
    loop {
        let bytes = reader.peek(wanted)?;
        let available = bytes.len();
        match whole_rows(bytes) {
            Ok(length) => return Ok(reader.take(length)),
            Err(problem) if !problem.is_cut_short || reader.is_exhausted() => return Err(problem.error),
            Err(_) if available >= MAX_RECORD_BYTES => return Err(record_too_long()),
            Err(_) => wanted = 2 * available,
        }
    }
}

/// How many of the `bytes` are whole rows. It fails only if the very first is not.
fn whole_rows(bytes: &[u8]) -> Result<usize, Problem> {
    let mut end = 0;
    loop {
        let gap = bytes[end..].iter().take_while(|&&byte| byte == b',' || byte.is_ascii_whitespace()).count();
        if bytes.get(end + gap) == Some(&b']') || end >= BLOCK_BYTES {
            return Ok(end);
        }
        let mut json = Jiter::new(&bytes[end + gap..]).with_allow_inf_nan();
        match json.next_skip() {
            Ok(()) => end += gap + json.current_index(),
            Err(error) if end == 0 => return Err(error.into()),
            Err(_) => return Ok(end),
        }
    }
}

/// `reader` is at the end of the list's last row.
fn read_closing(opening: &[u8], reader: &mut TextReader) -> Result<Vec<u8>> {
    let mut wanted = BLOCK_BYTES;
    loop {
        let mut record = [opening, reader.peek(wanted)?].concat();
        let mut json = Jiter::new(&record).with_allow_inf_nan();
        match json.next_skip().map_err(Problem::from) {
            Ok(()) => {
                record.truncate(json.current_index());
                return Ok(record.split_off(opening.len()));
            }
            Err(problem) if !problem.is_cut_short || reader.is_exhausted() => return Err(problem.error),
            Err(_) if record.len() >= MAX_RECORD_BYTES => return Err(record_too_long()),
            Err(_) => wanted = 2 * record.len(),
        }
    }
}
