//! Cuts CSV text into rows and cells, without regard to what they mean.
//!
//! A quoted cell may hold line breaks, so not every line ends a row. [`last_boundary`] tells the splitter
//! where a block may end, and [`for_each_row`] gives the rows of a block.

use std::ops::{ControlFlow, Range};

use csv::{Reader, ReaderBuilder};

use super::{quoted, unquoted};

#[derive(Debug, Clone, Copy)]
pub struct Syntax {
    pub delimiter: u8,
    /// The character before a quote inside quotes. A doubled quote counts as one in any case.
    pub escape: Option<u8>,
}

pub struct Row<'a> {
    /// The bytes of the text that it takes up, without its line break.
    pub start: usize,
    pub end: usize,
    pub lines_before: i64,
    pub cells: &'a [&'a str],
    /// For each cell, or empty if the text has no quotes.
    pub is_quoted: &'a [bool],
    pub fault: Option<QuoteFault>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum QuoteFault {
    /// The row runs to the end of the text.
    NeverClosed,
    TextAfterQuote,
}

impl Syntax {
    /// For the top of a file, which may be in any encoding and stop anywhere.
    pub fn reader(self, bytes: &[u8]) -> Reader<&[u8]> {
        let mut builder = ReaderBuilder::new();
        builder
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .escape(self.escape)
            .from_reader(bytes)
    }

    #[inline]
    pub fn ends_cell(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    pub fn can_escape(self, byte: u8) -> bool {
        byte == b'"' || Some(byte) == self.escape || self.ends_cell(byte)
    }

    #[inline]
    pub fn find_quote_or_escape(self, bytes: &[u8]) -> Option<usize> {
        memchr::memchr2(b'"', self.escape.unwrap_or(b'"'), bytes)
    }

    pub fn has_no_values(self, text: &[u8]) -> bool {
        text.iter().all(|&byte| byte == self.delimiter || byte.is_ascii_whitespace())
    }
}

/// Passes each row to `visit` until that breaks off. An empty line is no row.
pub fn for_each_row(text: &str, syntax: Syntax, visit: impl FnMut(Row) -> ControlFlow<()>) {
    // This is the only use of the fast path. The other reads any text.
    if memchr::memchr(b'"', text.as_bytes()).is_none() {
        unquoted::for_each_row(text, syntax.delimiter, visit);
    } else {
        quoted::for_each_row(text, syntax, visit);
    }
}

/// The text of the row that `text` starts with.
pub fn first_record(text: &str, syntax: Syntax) -> Option<&str> {
    let mut record = None;
    quoted::for_each_row(text, syntax, |row| {
        record = Some(text[row.start..row.end].trim_end());
        ControlFlow::Break(())
    });
    record
}

#[derive(Debug, PartialEq)]
pub struct Boundary {
    /// Where the last whole record ends. `None` if there is none.
    pub end: Option<usize>,
    /// Whether the text after that stops within a quoted cell.
    pub is_in_quotes: bool,
}

/// Where a block of these `bytes` may end.
///
/// It visits only the quotes, and searches the stretches between quoted cells for a line break.
pub fn last_boundary(bytes: &[u8], syntax: Syntax) -> Boundary {
    let mut boundary = None;
    let mut unquoted_start = 0;
    let mut position = 0;
    while let Some(offset) = memchr::memchr(b'"', &bytes[position..]) {
        let quote = position + offset;
        position = quote + 1;
        // A quote opens a cell only at its start.
        if quote > 0 && !syntax.ends_cell(bytes[quote - 1]) {
            continue;
        }
        boundary = last_line_end(bytes, unquoted_start..quote).or(boundary);
        let Some(closing) = quoted::closing_quote(bytes, position, syntax) else {
            return Boundary { end: boundary, is_in_quotes: true };
        };
        position = closing.position + 1;
        unquoted_start = position;
    }
    Boundary { end: last_line_end(bytes, unquoted_start..bytes.len()).or(boundary), is_in_quotes: false }
}

/// The position after the last line break `within` the bytes.
#[inline]
fn last_line_end(bytes: &[u8], within: Range<usize>) -> Option<usize> {
    let Range { start, end } = within;
    if let Some(offset) = memchr::memrchr(b'\n', &bytes[start..end]) {
        return Some(start + offset + 1);
    }
    // A lone CR ends a line too, unless it is the last byte and LF may follow.
    let end = end.min(bytes.len().saturating_sub(1)).max(start);
    memchr::memrchr(b'\r', &bytes[start..end]).map(|offset| start + offset + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMAS: Syntax = Syntax { delimiter: b',', escape: None };

    fn records(bytes: &[u8], syntax: Syntax) -> Vec<csv::ByteRecord> {
        syntax.reader(bytes).into_byte_records().map(Result::unwrap).collect()
    }

    #[test]
    fn a_line_break_in_quotes_is_no_boundary() {
        assert_eq!(
            last_boundary(b"1,a\n2,\"b\"\"\nc", COMMAS),
            Boundary { end: Some(4), is_in_quotes: true }
        );
        assert_eq!(
            last_boundary(b"1,5\" disk\n2,\"b\nc\"\n3", COMMAS),
            Boundary { end: Some(18), is_in_quotes: false }
        );
        assert_eq!(last_boundary(b"1,a\r", COMMAS), Boundary { end: None, is_in_quotes: false });
    }

    #[test]
    fn the_csv_crate_reads_the_same_rows_after_a_cut_at_the_boundary() {
        let alphabet = b"aab\\,,\"\"\n\r";
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..1000 {
            let syntax = if round % 2 == 0 { COMMAS } else { Syntax { escape: Some(b'\\'), ..COMMAS } };
            let bytes: Vec<u8> = (0..40).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            let boundary = last_boundary(&bytes[..random.usize(..=bytes.len())], syntax).end;
            let (before, after) = bytes.split_at(boundary.unwrap_or(0));
            let rejoined = [records(before, syntax), records(after, syntax)].concat();
            assert_eq!(rejoined, records(&bytes, syntax), "{}", bytes.escape_ascii());
        }
    }
}
