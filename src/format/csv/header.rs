//! Finds the header and the delimiter of a CSV file.
//!
//! Exports often have titles or notes above the header, and do not say which delimiter they use. So each
//! of the top rows is read with each likely delimiter, and the one that looks most like a header wins.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::ControlFlow;

use csv::{ByteRecord, StringRecord};

use super::not_utf8;
use super::rows::{Syntax, for_each_row};
use crate::config::Format;
use crate::error::{Error, Result, nearest};
use crate::format::decoder::Decoder;
use crate::format::folders::FolderColumn;
use crate::format::members::root_of;
use crate::format::records::too_many_columns;
use crate::model::arrays::same_name;
use crate::model::change::MAX_COLUMNS;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// How many rows of titles and notes may stand above the header.
pub const MAX_TITLE_ROWS: usize = 50;
/// A file that starts with nothing but delimiters counts as empty if it is shorter than this.
const EMPTY_FILE_BYTES: usize = 200;

#[derive(Debug)]
pub struct Header {
    pub syntax: Syntax,
    /// Whether its names are quoted, as by a writer that quotes everything, NULL included.
    pub(super) is_quoted: bool,
    /// Whether the text stands for a workbook's sheet.
    pub is_sheet: bool,
    /// As the file spells them; empty for a file that has no header.
    cells: StringRecord,
    /// After `rename`. A column without a name has the empty one.
    names: Vec<String>,
    /// Up to the last column that has a name.
    width: usize,
    /// The byte at which the rows start.
    pub end: usize,
}

/// A row near the top of the file, read with one delimiter.
struct Candidate {
    header: Header,
    names_key: bool,
    /// Whether the row below shows it to be a title. Set only if the feed has no key to go by.
    is_ragged: bool,
}

impl Header {
    /// The header is the first row that names the key, with the delimiter that gives it most columns.
    /// `head` is the start of the file. `None` if the file has no rows at all.
    pub fn find(head: &[u8], decoder: &Decoder, folders: &[FolderColumn]) -> Result<Option<Self>> {
        let skipped_lines = head.split_inclusive(|&byte| byte == b'\n').take(decoder.csv.skip_rows);
        let start: usize = skipped_lines.map(<[u8]>::len).sum();
        let mut lines = head[start..].split(|&byte| byte == b'\n');
        let Some(first_line) = lines.find(|line| !line.trim_ascii().is_empty()) else { return Ok(None) };

        let mut candidates = Vec::new();
        for delimiter in possible_delimiters(head, decoder) {
            candidates.extend(read_candidates(head, start, delimiter, decoder, folders)?);
        }
        match candidates.into_iter().min_by_key(Candidate::rank) {
            Some(best) if best.names_key => {
                // The file's writer may be in the middle of the last name.
                if best.header.end == head.len() && !matches!(head.last(), Some(b'\n' | b'\r')) {
                    return Ok(None);
                }
                best.header.check()?;
                Ok(Some(best.header))
            }
            Some(best) if !decoder.csv.columns.is_empty() => {
                Ok(Some(Self::declared(&best.header, start, decoder)))
            }
            _ if head.len() < EMPTY_FILE_BYTES && has_no_values(first_line) => Ok(None),
            best => {
                let names = best.map(|best| best.header.names).unwrap_or_default();
                Err(missing_header(decoder, first_line, &names))
            }
        }
    }

    /// The header among the `top` rows of a sheet, which are not empty, and the number of the first row below it.
    pub fn of_sheet(
        top: &[(i64, Vec<String>)],
        decoder: &Decoder,
        folders: &[FolderColumn],
    ) -> Result<(Self, i64)> {
        let syntax = Syntax { delimiter: b',', escape: None };
        let header_of = |cells: &Vec<String>| Self {
            is_sheet: true,
            ..Self::new(cells.iter().collect(), syntax, decoder)
        };
        let (numbers, mut rows): (Vec<i64>, Vec<Self>) =
            top.iter().map(|(number, cells)| (*number, header_of(cells))).unzip();
        let widest = (0..rows.len()).min_by_key(|&index| Reverse(rows[index].headed_columns())).unwrap_or(0);
        let found = if decoder.key.is_empty() {
            Some(widest)
        } else {
            let candidates = if decoder.csv.columns.is_empty() { &rows[..] } else { &rows[..1] };
            candidates.iter().position(|header| header.names_key(decoder, folders))
        };
        if let Some(index) = found {
            let header = rows.swap_remove(index);
            header.check()?;
            return Ok((header, numbers[index] + 1));
        }
        if decoder.csv.columns.is_empty() {
            return Err(missing_header(decoder, rows[0].names.join(",").as_bytes(), &rows[widest].names));
        }
        Ok((Self::declared(&rows[0], 0, decoder), numbers[0]))
    }

    fn new(cells: StringRecord, syntax: Syntax, decoder: &Decoder) -> Self {
        let names: Vec<_> = cells.iter().map(|cell| decoder.name_of(cell)).collect();
        let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        Self { syntax, is_quoted: false, is_sheet: false, cells, names, width, end: 0 }
    }

    /// The header that `csv.columns` gives a file whose `first_row` is data.
    fn declared(first_row: &Self, start: usize, decoder: &Decoder) -> Self {
        let mut columns = decoder.csv.columns.to_vec();
        // DMS puts the operation first in its files of changes, but not always in those of a full load.
        if decoder.format == Format::Dms && first_row.names.len() == columns.len() + 1 {
            columns.insert(0, "Op".into());
        }
        let header = Self::new(columns.into(), first_row.syntax, decoder);
        Self { cells: StringRecord::new(), is_sheet: first_row.is_sheet, end: start, ..header }
    }

    /// A part of the key may be in the names of the file's `folders`, or within a column of JSON.
    fn names_key(&self, decoder: &Decoder, folders: &[FolderColumn]) -> bool {
        let names = || self.names.iter().chain(folders.iter().map(|folder| &folder.name));
        decoder
            .key_inputs
            .iter()
            .all(|key| names().any(|name| same_name(name, key) || same_name(name, root_of(key))))
    }

    fn check(&self) -> Result<()> {
        if self.cells.as_slice().contains(char::REPLACEMENT_CHARACTER) {
            return Err(not_utf8().at("the header"));
        }
        let mut seen = HashSet::new();
        for name in self.names.iter().filter(|name| !name.is_empty()) {
            if !seen.insert(name.to_lowercase()) {
                return Err(Error::input(format!("the header has the column `{name}` twice"))
                    .with_hint("names ignore letter case; change one"));
            }
        }
        Ok(())
    }

    /// Semicolons are mostly used where the comma starts a fraction, and a point may separate thousands.
    pub fn point_is_ambiguous(&self) -> bool {
        self.syntax.delimiter == b';'
    }

    pub(super) fn names(&self) -> &[String] {
        &self.names
    }

    /// How many cells a row needs.
    #[inline]
    pub fn width(&self) -> usize {
        self.width
    }

    pub(super) fn named_columns(&self) -> usize {
        self.names.iter().filter(|name| !name.is_empty()).count()
    }

    /// pandas and R leave their first column without a name, which must not make the row below look more like a header.
    fn headed_columns(&self) -> usize {
        let named = self.named_columns();
        let lacks_only_first = named > 1 && named + 1 == self.names.len() && self.names[0].is_empty();
        named + usize::from(lacks_only_first)
    }

    pub(super) fn has_space_after_delimiter(&self) -> bool {
        !self.is_sheet && self.cells.len() > 1 && self.cells.iter().skip(1).all(|cell| cell.starts_with(' '))
    }

    /// Files that were joined have their header again among the rows, and maybe their byte order mark.
    #[inline]
    pub(super) fn is_repeated_by(&self, cells: &[&str]) -> bool {
        let Some((&first, rest)) = cells.split_first() else { return false };
        let first = first.strip_prefix('\u{feff}').map_or(first, |after_mark| after_mark.trim_matches('"'));
        self.cells.get(0) == Some(first) && self.cells.iter().skip(1).eq(rest.iter().copied())
    }
}

impl Candidate {
    /// The best sorts first: one that names the key, is not ragged, has most columns, and is nearest the top.
    fn rank(&self) -> (bool, bool, Reverse<usize>, usize) {
        (!self.names_key, self.is_ragged, Reverse(self.header.headed_columns()), self.header.end)
    }
}

fn possible_delimiters(head: &[u8], decoder: &Decoder) -> Vec<u8> {
    if let Some(delimiter) = decoder.csv.delimiter {
        return vec![delimiter as u8];
    }
    // A file with one column has no delimiter, and is read with the comma.
    let is_possible = |&delimiter: &u8| delimiter == b',' || memchr::memchr(delimiter, head).is_some();
    DELIMITERS.into_iter().filter(is_possible).collect()
}

/// The rows from the byte `start` on, up to the first that names the key.
fn read_candidates(
    head: &[u8],
    start: usize,
    delimiter: u8,
    decoder: &Decoder,
    folders: &[FolderColumn],
) -> Result<Vec<Candidate>> {
    let has_key = !decoder.key.is_empty();
    let escape = decoder.csv.escape.filter(|&escape| escape != '"').map(|escape| escape as u8);
    let syntax = Syntax { delimiter, escape };
    let mut reader = syntax.reader(&head[start..]);
    let mut record = ByteRecord::new();
    let mut candidates: Vec<Candidate> = Vec::new();
    while candidates.len() < MAX_TITLE_ROWS && reader.read_byte_record(&mut record).unwrap_or(false) {
        if record.len() > MAX_COLUMNS {
            return Err(too_many_columns());
        }
        let row_start = candidates.last().map_or(start, |above| above.header.end);
        let end = start + reader.position().byte() as usize;
        let is_quoted = quotes_every_name(&head[row_start..end], syntax);
        let header = Header {
            is_quoted,
            end,
            ..Header::new(StringRecord::from_byte_record_lossy(record.clone()), syntax, decoder)
        };
        // With no key to go by, as in `scd init`, the header is as wide as the row below it. A first row
        // of names may also be wider, since rows can be short.
        let is_second_row = candidates.len() == 1;
        if !has_key && let Some(above) = candidates.last_mut() {
            let cells = header.names.len();
            let heads_short_row = is_second_row && cells > 1 && above.header.named_columns() > cells;
            above.is_ragged = above.header.names.len() != cells && !heads_short_row;
        }
        let names_key = header.names_key(decoder, folders);
        candidates.push(Candidate { header, names_key, is_ragged: false });
        // With `csv.columns`, the first row is either the header after all or data.
        if (has_key && names_key) || !decoder.csv.columns.is_empty() {
            break;
        }
    }
    Ok(candidates)
}

fn quotes_every_name(row: &[u8], syntax: Syntax) -> bool {
    let mut is_quoted = false;
    for_each_row(&String::from_utf8_lossy(row), syntax, |row| {
        let mut cells = row.cells.iter().zip(row.is_quoted);
        is_quoted = !row.is_quoted.is_empty() && cells.all(|(cell, &is_quoted)| is_quoted || cell.is_empty());
        ControlFlow::Break(())
    });
    is_quoted
}

fn has_no_values(line: &[u8]) -> bool {
    line.iter().all(|byte| DELIMITERS.contains(byte) || byte.is_ascii_whitespace())
}

/// `names` are those of the row that came closest to being the header.
fn missing_header(decoder: &Decoder, first_line: &[u8], names: &[String]) -> Error {
    let shown: String = String::from_utf8_lossy(first_line).trim().chars().take(100).collect();
    let key = &decoder.key.0;
    let error =
        Error::input(format!("no row near the top names the key {key:?}; the file starts with {shown:?}"));
    if first_line.contains(&0) {
        return error
            .with_hint("if this is UTF-16 without a byte order mark, add csv = { encoding = \"utf-16le\" }");
    }
    for input in &decoder.key_inputs {
        if let Some(similar) = nearest(input, names)
            && !same_name(similar, input)
        {
            return error.with_hint(format!("did you mean `{similar}`?"));
        }
    }
    error.with_hint(
        "check `key` and `csv.delimiter`; for a file without a header, list its columns in `csv.columns`",
    )
}
