//! Cuts CSV text that has quotes into rows and cells.
//!
//! The csv crate says neither which cells were quoted nor that text followed a closing quote, and both
//! matter here. On all other text the two agree, as a test checks.

use std::ops::{ControlFlow, Range};

use super::rows::{QuoteFault, Row, Syntax};

pub fn for_each_row(text: &str, syntax: Syntax, mut visit: impl FnMut(Row) -> ControlFlow<()>) {
    let bytes = text.as_bytes();
    let mut scanner = Scanner {
        text,
        syntax,
        cells: Vec::new(),
        is_quoted: Vec::new(),
        rewritten: Vec::new(),
        fault: None,
    };
    let mut start = 0;
    let mut lines_before = 0;
    while let Some(&first) = bytes.get(start) {
        if matches!(first, b'\r' | b'\n') {
            lines_before += i64::from(first == b'\n');
            start += 1;
            continue;
        }
        let end = scanner.read_row(start);
        let with_rewritten = scanner.cells_with_rewritten();
        let cells = with_rewritten.as_ref().unwrap_or(&scanner.cells);
        let row =
            Row { start, end, lines_before, cells, is_quoted: &scanner.is_quoted, fault: scanner.fault };
        if visit(row).is_break() {
            break;
        }
        lines_before += memchr::memchr_iter(b'\n', &bytes[start..end]).count() as i64;
        start = end;
    }
}

/// Holds the cells of the row at hand.
struct Scanner<'a> {
    text: &'a str,
    syntax: Syntax,
    cells: Vec<&'a str>,
    is_quoted: Vec<bool>,
    /// The few cells that are no plain slice of the text, each with its index.
    rewritten: Vec<(usize, String)>,
    fault: Option<QuoteFault>,
}

impl Scanner<'_> {
    /// Returns where the row ends, before its line break.
    fn read_row(&mut self, mut position: usize) -> usize {
        let bytes = self.text.as_bytes();
        self.cells.clear();
        self.is_quoted.clear();
        self.rewritten.clear();
        self.fault = None;
        loop {
            let is_quoted = bytes.get(position) == Some(&b'"');
            self.is_quoted.push(is_quoted);
            let end = if is_quoted {
                self.read_quoted_cell(position + 1)
            } else {
                let end = self.cell_end(position);
                self.cells.push(&self.text[position..end]);
                end
            };
            if bytes.get(end) != Some(&self.syntax.delimiter) {
                return end;
            }
            position = end + 1;
        }
    }

    /// `start` is just after the opening quote. Returns where the cell ends.
    fn read_quoted_cell(&mut self, start: usize) -> usize {
        let Some(closing) = closing_quote(self.text.as_bytes(), start, self.syntax) else {
            self.fault = Some(QuoteFault::NeverClosed);
            self.cells.push(&self.text[start..]);
            return self.text.len();
        };
        let end = self.cell_end(closing.position + 1);
        let tail = &self.text[closing.position + 1..end];
        if closing.has_escapes || !tail.is_empty() {
            self.rewrite(start..closing.position, tail);
        }
        self.cells.push(&self.text[start..closing.position]);
        end
    }

    fn rewrite(&mut self, content: Range<usize>, tail: &str) {
        if !tail.trim().is_empty() {
            self.fault = Some(QuoteFault::TextAfterQuote);
        }
        let mut value = String::with_capacity(content.len());
        let mut rest = &self.text[content];
        while let Some(index) = self.syntax.find_quote_or_escape(rest.as_bytes()) {
            // The first of a pair is dropped. An escape before any other character is itself a character.
            let is_pair = rest.as_bytes().get(index + 1).is_some_and(|&next| self.syntax.can_escape(next));
            let kept = index + usize::from(is_pair);
            value.push_str(&rest[..index]);
            value.push_str(&rest[kept..=kept]);
            rest = &rest[kept + 1..];
        }
        self.rewritten.push((self.cells.len(), value + rest + tail));
    }

    #[inline]
    fn cell_end(&self, start: usize) -> usize {
        let rest = &self.text.as_bytes()[start..];
        start + rest.iter().position(|&byte| self.syntax.ends_cell(byte)).unwrap_or(rest.len())
    }

    /// `None` if `cells` are right as they are.
    fn cells_with_rewritten(&self) -> Option<Vec<&str>> {
        if self.rewritten.is_empty() {
            return None;
        }
        let mut cells = self.cells.clone();
        for (index, value) in &self.rewritten {
            cells[*index] = value;
        }
        Some(cells)
    }
}

pub struct ClosingQuote {
    pub position: usize,
    has_escapes: bool,
}

/// Of the cell whose content begins at `start`. `None` if it is never closed.
#[inline]
pub fn closing_quote(bytes: &[u8], start: usize, syntax: Syntax) -> Option<ClosingQuote> {
    let mut position = start;
    let mut has_escapes = false;
    loop {
        position += syntax.find_quote_or_escape(bytes.get(position..)?)?;
        if bytes[position] == b'"' && bytes.get(position + 1) != Some(&b'"') {
            return Some(ClosingQuote { position, has_escapes });
        }
        has_escapes = true;
        position += 2;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, escape: Option<u8>) -> Vec<(Vec<String>, Option<QuoteFault>)> {
        let mut rows = Vec::new();
        for_each_row(text, Syntax { delimiter: b',', escape }, |row| {
            rows.push((row.cells.iter().map(ToString::to_string).collect(), row.fault));
            ControlFlow::Continue(())
        });
        rows
    }

    #[test]
    fn it_reads_the_rows_that_the_csv_crate_does() {
        let pieces = ["a", "é", " ", "\\", ",", ",", "\"", "\"", "\n", "\r\n", "\r"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(..30)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let reader = Syntax { delimiter: b',', escape: None }.reader(text.as_bytes());
            let expected: Vec<_> = reader.into_records().map(Result::unwrap).collect();
            let rows = read(&text, None);
            assert_eq!(rows.len(), expected.len(), "{text:?}");
            for ((cells, fault), expected) in rows.iter().zip(&expected) {
                assert!(*fault == Some(QuoteFault::NeverClosed) || expected == cells, "{text:?}");
            }
        }
    }

    #[test]
    fn an_escape_counts_only_before_what_needs_one() {
        let rows = read(r#""a\"b","c\\","d\e\,f","g""h",i\"#, Some(b'\\'));
        assert_eq!(rows, [([r#"a"b"#, r"c\", r"d\e,f", r#"g"h"#, r"i\"].map(String::from).into(), None)]);
        assert_eq!(read(r#""a\"b",c"#, None)[0].1, Some(QuoteFault::TextAfterQuote));
    }
}
