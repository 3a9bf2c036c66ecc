//! Finds the records in JSON text, whether one to a line, spread over lines or in an array.

use jiter::Jiter;

use super::collector::{Collector, Head};
use super::json::{Fields, Json};
use super::records::Problem;

/// Reads the records of one format.
pub trait RecordReader<'a> {
    /// Consumes one record, and gives `out` the changes in it.
    fn read(&mut self, json: &mut Json<'a>, out: &mut Collector) -> Result<(), Problem>;
}

/// Each record is a row.
#[derive(Default)]
pub struct PlainRows<'a>(Fields<'a>);

impl<'a> RecordReader<'a> for PlainRows<'a> {
    fn read(&mut self, json: &mut Json<'a>, out: &mut Collector) -> Result<(), Problem> {
        json.fields(&mut self.0)?;
        if self.0.is_empty() { Ok(()) } else { out.push(&Head::default(), &self.0) }
    }
}

/// Reads every record of a block: one per line, spread over lines, or the items of an array.
pub fn read_records<'a>(
    text: &'a str,
    first_line: i64,
    mut reader: impl RecordReader<'a>,
    out: &mut Collector,
) {
    let mut json = Json::new(text);
    let break_after =
        |from: usize| memchr::memchr(b'\n', &text.as_bytes()[from..]).map_or(text.len(), |at| from + at);
    let (mut line, mut next_break) = (first_line, break_after(0));
    while !out.has_seen_enough() {
        let gap = json.rest().bytes().take_while(|byte| is_between_records(*byte)).count();
        let start = json.position() + gap;
        if start == text.len() {
            break;
        }
        json.advance(gap);
        // The search for one line break runs at memory speed. Counting them does not.
        while next_break < start {
            line += 1;
            next_break = break_after(next_break + 1);
        }
        out.line = line;
        if let Err(problem) = reader.read(&mut json, out) {
            // Carry on after the record if it is JSON at all, and else at the next line that could start one.
            let mut again = Json::new(&text[start..]);
            let next_line = || text[start..].find("\n{").unwrap_or(text.len() - start);
            let length = if again.raw().is_ok() && text[start..].starts_with('{') {
                again.position()
            } else {
                next_line()
            };
            out.reject(problem, &text[start..start + length]);
            json = Json::new(text);
            json.advance(start + length);
        }
    }
}

/// Also the brackets and commas of an array of records, and the separator of RFC 7464.
pub fn is_between_records(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | b',' | b'[' | b']' | 0x1E)
}

/// The end of the last whole record in `bytes`, which start between records.
pub fn last_boundary(bytes: &[u8]) -> Option<usize> {
    // No string holds a line break, and within a value a comma would have to come between } and {.
    let between = memchr::memmem::rfind_iter(bytes, b"\n{")
        .take(64)
        .find(|&at| bytes[..at].trim_ascii_end().ends_with(b"}"));
    between.map(|at| at + 1).or_else(|| {
        let (mut end, mut start) = (None, 0);
        loop {
            start += bytes[start..].iter().take_while(|byte| is_between_records(**byte)).count();
            let mut parser = Jiter::new(&bytes[start..]).with_allow_inf_nan();
            match parser.next_skip().map_err(Problem::from) {
                Ok(()) if start + parser.current_index() < bytes.len() => start += parser.current_index(),
                // The decoder will say what is wrong with it.
                Err(problem) if !problem.is_cut_short => {
                    return memchr::memrchr(b'\n', bytes).map(|at| at + 1).or(end);
                }
                _ => return end,
            }
            end = Some(start);
        }
    })
}
