//! The fast path for CSV text that has no quote in it.
//!
//! Without quotes there is nothing to unescape, and every delimiter ends a cell. So those can be
//! found many bytes at a time. Only [`rows::for_each_row`](super::rows::for_each_row) calls this.

use std::ops::ControlFlow;

use super::rows::Row;

pub fn for_each_row(text: &str, delimiter: u8, mut visit: impl FnMut(Row) -> ControlFlow<()>) {
    let bytes = text.as_bytes();
    let mut start = 0;
    let mut lines_before = 0;
    let mut cells = Vec::new();
    for end in memchr::memchr2_iter(b'\n', b'\r', bytes).chain([bytes.len()]) {
        let mut cell_start = start;
        cells.clear();
        for_each_position(&bytes[start..end], delimiter, |offset| {
            cells.push(&text[cell_start..start + offset]);
            cell_start = start + offset + 1;
        });
        cells.push(&text[cell_start..end]);
        if end > start
            && visit(Row { start, end, lines_before, cells: &cells, is_quoted: &[], fault: None }).is_break()
        {
            break;
        }
        lines_before += i64::from(bytes.get(end) == Some(&b'\n'));
        start = end + 1;
    }
}

/// Finds each `wanted` byte, eight bytes at a time. Cells are too short for `memchr` to be worth its setup.
fn for_each_position(bytes: &[u8], wanted: u8, mut found: impl FnMut(usize)) {
    let (words, tail) = bytes.as_chunks();
    for (word_index, word) in words.iter().enumerate() {
        let mut matches = zero_bytes(u64::from_le_bytes(*word) ^ u64::from_le_bytes([wanted; 8]));
        while matches != 0 {
            found(8 * word_index + matches.trailing_zeros() as usize / 8);
            matches &= matches - 1;
        }
    }
    for (offset, &byte) in tail.iter().enumerate() {
        if byte == wanted {
            found(8 * words.len() + offset);
        }
    }
}

/// Has the high bit set in each byte that is zero in `word`, and no other.
#[inline(always)]
fn zero_bytes(word: u64) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7F; 8]);
    !(((word & LOW_BITS) + LOW_BITS) | word | LOW_BITS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::csv::quoted;
    use crate::format::csv::rows::Syntax;

    #[derive(Debug, PartialEq)]
    struct OwnedRow {
        start: usize,
        lines_before: i64,
        text: String,
        cells: Vec<String>,
    }

    fn keep(row: &Row, text: &str, rows: &mut Vec<OwnedRow>) -> ControlFlow<()> {
        rows.push(OwnedRow {
            start: row.start,
            lines_before: row.lines_before,
            text: text[row.start..row.end].trim_end_matches(['\r', '\n']).into(),
            cells: row.cells.iter().map(ToString::to_string).collect(),
        });
        ControlFlow::Continue(())
    }

    #[test]
    fn it_reads_the_rows_that_the_general_path_does() {
        // The last byte of `¬` differs from a comma only in its high bit, and `-` only in its low bit.
        let pieces = [
            "a", "\u{feff}", "12345", "é", "¬", "-", " ", "\0", "\\", ",", ",", ";", ";", "\t", "|", "\n",
            "\r\n", "\r",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(..60)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let delimiter = b",;\t|"[random.usize(..4)];
            let mut rows = Vec::new();
            for_each_row(&text, delimiter, |row| keep(&row, &text, &mut rows));
            let mut expected = Vec::new();
            quoted::for_each_row(&text, Syntax { delimiter, escape: None }, |row| {
                keep(&row, &text, &mut expected)
            });
            assert_eq!(rows, expected, "{text:?} with {:?}", char::from(delimiter));
        }
    }
}
