//! Finds the records in JSON text, whether one to a line, spread over lines or in an array.
//!
//! The splitter asks [`last_boundary`] where a block may end. [`parse_records`] then hands each record
//! of the block to the [`RecordParser`] of the feed's format.

use jiter::Jiter;

use super::cdc;
use super::collector::Collector;
use super::json::JsonCursor;
use super::plain_rows::PlainRows;
use super::records::Problem;
use super::unwrap::Unwrap;
use crate::config::Format;

/// How many line starts are tried as a boundary before the block is parsed to find one.
const MAX_BOUNDARY_CANDIDATES: usize = 64;
/// Starts each record in a JSON text sequence (RFC 7464).
const RECORD_SEPARATOR: u8 = 0x1E;

/// Parses the records of one JSON format.
pub trait RecordParser<'a> {
    /// Consumes one record, and gives `out` the changes in it.
    fn parse(&mut self, json: &mut JsonCursor<'a>, out: &mut Collector) -> Result<(), Problem>;
}

/// The parser for the feed's records.
pub fn record_parser<'a>(out: &mut Collector) -> Box<dyn RecordParser<'a> + 'a> {
    match &out.decoder().unwrap {
        Some(path) => Box::new(Unwrap::new(path, format_parser(out))),
        None => format_parser(out),
    }
}

/// The parser for the feed's format, without regard to `unwrap`.
pub fn format_parser<'a>(out: &mut Collector) -> Box<dyn RecordParser<'a> + 'a> {
    match out.decoder().format {
        Format::Debezium => Box::new(cdc::Debezium::new(out)),
        Format::Maxwell => Box::new(cdc::Maxwell::default()),
        Format::Canal => Box::new(cdc::Canal::new(out)),
        Format::GoldenGate => Box::new(cdc::GoldenGate::default()),
        Format::Wal2Json => Box::new(cdc::Wal2Json::new(out)),
        _ => Box::new(PlainRows::default()),
    }
}

/// Parses every record of a block. A bad one is rejected, and parsing goes on after it.
pub fn parse_records<'a>(
    text: &'a str,
    first_line: i64,
    parser: &mut dyn RecordParser<'a>,
    out: &mut Collector,
) {
    let mut json = JsonCursor::new(text);
    let mut lines = LineCounter::new(text, first_line);
    while !out.has_too_many_rejects() {
        skip_to_record(&mut json);
        let start = json.position();
        if start == text.len() {
            break;
        }
        out.start_text_record(lines.line_at(start), start);
        if let Err(problem) = parser.parse(&mut json, out) {
            let end = start + bad_record_length(&text[start..]);
            out.reject(problem, &text[start..end]);
            json = JsonCursor::new(text);
            json.advance(end);
        }
    }
}

/// A bad record ends with its object if it is JSON at all, and else before the next line that could start one.
fn bad_record_length(text: &str) -> usize {
    let mut json = JsonCursor::new(text);
    if text.starts_with('{') && json.raw_value().is_ok() {
        return json.position();
    }
    text.find("\n{").unwrap_or(text.len())
}

/// Gives the line numbers of rising positions. To search for each line break is faster than to count them.
struct LineCounter<'a> {
    bytes: &'a [u8],
    line: i64,
    line_end: usize,
}

impl<'a> LineCounter<'a> {
    fn new(text: &'a str, first_line: i64) -> Self {
        let bytes = text.as_bytes();
        Self { bytes, line: first_line, line_end: end_of_line(bytes, 0) }
    }

    #[inline]
    fn line_at(&mut self, position: usize) -> i64 {
        while self.line_end < position {
            self.line += 1;
            self.line_end = end_of_line(self.bytes, self.line_end + 1);
        }
        self.line
    }
}

fn end_of_line(bytes: &[u8], start: usize) -> usize {
    memchr::memchr(b'\n', &bytes[start..]).map_or(bytes.len(), |length| start + length)
}

/// White space, and the brackets and commas of an array of records.
pub fn is_between_records(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b',' | b'[' | b']' | RECORD_SEPARATOR)
}

#[inline]
pub fn skip_to_record(json: &mut JsonCursor) {
    json.advance(gap_length(json.rest().as_bytes()));
}

#[inline]
fn gap_length(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| is_between_records(**byte)).count()
}

/// The end of the last whole record in `bytes`, which start between records.
pub fn last_boundary(bytes: &[u8]) -> Option<usize> {
    last_boundary_between_lines(bytes).or_else(|| last_boundary_by_parsing(bytes))
}

/// A line break between `}` and `{` must lie between records: a string cannot hold one, and within an
/// array there would be a comma too.
fn last_boundary_between_lines(bytes: &[u8]) -> Option<usize> {
    let line_break = memchr::memmem::rfind_iter(bytes, b"\n{")
        .take(MAX_BOUNDARY_CANDIDATES)
        .find(|&line_break| bytes[..line_break].trim_ascii_end().ends_with(b"}"))?;
    Some(line_break + 1)
}

fn last_boundary_by_parsing(bytes: &[u8]) -> Option<usize> {
    let mut boundary = None;
    let mut position = 0;
    loop {
        position += gap_length(&bytes[position..]);
        let mut parser = Jiter::new(&bytes[position..]).with_allow_inf_nan();
        match parser.next_skip().map_err(Problem::from) {
            Ok(()) if position + parser.current_index() < bytes.len() => {
                position += parser.current_index();
                boundary = Some(position);
            }
            // A malformed record goes into the block, so that its parser says what is wrong with it.
            Err(problem) if !problem.is_cut_short => {
                return memchr::memrchr(b'\n', bytes).map(|line_break| line_break + 1).or(boundary);
            }
            _ => return boundary,
        }
    }
}
