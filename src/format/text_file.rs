//! Cuts the text of a CSV or JSON file into stretches of whole records.

use std::collections::HashSet;
use std::sync::Arc;

use encoding_rs::Encoding;

use super::decoder::Decoder;
use super::folders::FolderColumn;
use super::long_list::LongList;
use super::split::BLOCK_BYTES;
use super::{csv, json_records};
use crate::error::{Error, Result};
use crate::source::{Content, SourceFile, TextOffset, TextReader, changed_while_read};

/// No record may be longer than this.
pub const MAX_RECORD_BYTES: usize = 64 << 20;
/// Room for titles and the longest header.
const HEAD_BYTES: usize = 512 << 10;
/// How far past a block to look for another row.
const TAIL_BYTES: usize = 64 << 10;
/// A record of this length is cut up, if it wraps a list of rows.
const LONG_LIST_BYTES: usize = 2 * BLOCK_BYTES;
/// About how many values, NULLs included, one block of JSON may come to.
const BLOCK_VALUES: usize = 2 << 20;
/// How much of a block of JSON is looked at to estimate that. No block is cut shorter.
const SAMPLE_BYTES: usize = 16 << 10;

pub struct TextFile {
    pub reader: TextReader,
    /// `None` for JSON.
    pub header: Option<Arc<csv::Header>>,
    pub has_begun: bool,
    file: SourceFile,
    encoding: Option<&'static Encoding>,
    has_filter: bool,
    quarantines: bool,
    unwrap: Option<String>,
    /// The list that the reader is in.
    long_list: Option<LongList>,
}

/// The text of one block. It is empty at the end of the file.
pub struct Stretch {
    pub start: TextOffset,
    pub bytes: Vec<u8>,
    pub is_open_line: bool,
}

impl TextFile {
    pub fn open(
        mut reader: TextReader,
        file: &SourceFile,
        decoder: &Decoder,
        folders: &[FolderColumn],
    ) -> Result<Self> {
        let head = reader.peek(HEAD_BYTES)?;
        let mut header = None;
        if !is_json(head, file, decoder)? {
            header = csv::Header::find(head, decoder, folders)?.map(Arc::new);
            // The file has nothing but blank lines.
            if header.is_none() {
                let length = head.len();
                reader.take(length);
            }
        }
        Ok(Self {
            reader,
            header,
            has_begun: false,
            file: file.clone(),
            encoding: decoder.csv.encoding()?,
            has_filter: decoder.filter.is_some(),
            quarantines: decoder.max_rejects > 0,
            unwrap: decoder.unwrap.clone(),
            long_list: None,
        })
    }

    /// Whether no CSV row is left, or only a last line without a line break, which `where` may pass over.
    pub fn has_given_last_rows(&mut self) -> Result<bool> {
        let Some(header) = &self.header else { return Ok(false) };
        let rest = self.reader.peek(TAIL_BYTES)?;
        let is_open_line = !rest.contains(&b'\n') && !rest.contains(&b'\r');
        let has_no_rows = header.syntax.has_no_values(rest) || (self.has_filter && is_open_line);
        Ok(has_no_rows && self.reader.is_exhausted())
    }

    pub fn next_stretch(&mut self) -> Result<Stretch> {
        loop {
            let start = self.reader.offset();
            let found = if self.long_list.is_some() {
                self.next_rows_of_list(start)
            } else {
                self.next_records(start)
            };
            if let Some(stretch) = found.map_err(|error| error.at(format!("line {}", start.lines + 1)))? {
                return Ok(stretch);
            }
        }
    }

    /// `None` at the end of the list, which the reader has now left.
    fn next_rows_of_list(&mut self, start: TextOffset) -> Result<Option<Stretch>> {
        let Some(list) = &self.long_list else { return Ok(None) };
        let Some(bytes) = list.next_record(&mut self.reader)? else {
            self.long_list = None;
            return Ok(None);
        };
        Ok(Some(Stretch { start, bytes, is_open_line: false }))
    }

    /// `None` if the next record wraps a long list, which the reader has now entered.
    fn next_records(&mut self, start: TextOffset) -> Result<Option<Stretch>> {
        let mut wanted = match self.header {
            Some(_) => BLOCK_BYTES,
            None => json_block_bytes(self.reader.peek(SAMPLE_BYTES)?),
        };
        loop {
            let available = self.reader.peek(wanted)?.len();
            let is_last = self.reader.is_exhausted() && available <= wanted;
            let bytes = &self.reader.peek(0)?[..available.min(wanted)];
            if let Some(Cut { length, is_open_line }) =
                find_cut(bytes, is_last, self.header.as_deref(), self.quarantines)
            {
                return Ok(Some(Stretch { start, bytes: self.reader.take(length), is_open_line }));
            }
            if wanted >= LONG_LIST_BYTES && self.enter_long_list()? {
                return Ok(None);
            }
            if wanted >= MAX_RECORD_BYTES {
                return Err(record_too_long());
            }
            wanted = (2 * wanted).min(MAX_RECORD_BYTES);
        }
    }

    fn enter_long_list(&mut self) -> Result<bool> {
        let Some(path) = &self.unwrap else { return Ok(false) };
        // It takes a second reader, which standard input cannot give.
        if self.header.is_some() || self.file.is_standard_input() {
            return Ok(false);
        }
        let reopen = || match self.file.open(self.encoding, Arc::new(|_| ()))? {
            Content::Text(input) => Ok(TextReader::new(input)),
            _ => Err(changed_while_read()),
        };
        self.long_list = LongList::enter(&mut self.reader, path, reopen)?;
        Ok(self.long_list.is_some())
    }
}

/// Where a block ends.
struct Cut {
    length: usize,
    /// Whether that is within a last line, which has no line break.
    is_open_line: bool,
}

/// `None` if more `bytes` are needed.
fn find_cut(bytes: &[u8], is_last: bool, header: Option<&csv::Header>, quarantines: bool) -> Option<Cut> {
    // Where a quoted cell that is still open would be set aside, it gets the chance to be finished first.
    let ends_in_quotes =
        || quarantines && header.is_some_and(|header| csv::last_boundary(bytes, header.syntax).is_in_quotes);
    if is_last && bytes.last().is_none_or(|&byte| byte == b'\n') && !ends_in_quotes() {
        return Some(Cut { length: bytes.len(), is_open_line: false });
    }
    let boundary = match header {
        Some(header) => csv::last_boundary(bytes, header.syntax).end,
        None => json_records::last_boundary(bytes),
    };
    match boundary {
        Some(length) => Some(Cut { length, is_open_line: false }),
        None if is_last => {
            let is_open_line = header.is_some() || bytes.trim_ascii_start().starts_with(b"{");
            Some(Cut { length: bytes.len(), is_open_line })
        }
        None => None,
    }
}

/// Each row has a value for every name in its block. So where records each have a few of many names, a
/// block is cut short, or it would take a thousand times its size in memory.
fn json_block_bytes(text: &[u8]) -> usize {
    let Some(sample) = text.get(..SAMPLE_BYTES) else { return BLOCK_BYTES };
    let mut names = HashSet::new();
    for end in memchr::memmem::find_iter(sample, b"\":") {
        names.extend(sample[..end].rsplit(|&byte| byte == b'"').next());
    }
    let objects = memchr::memchr_iter(b'{', sample).count();
    let values_in_sample = (names.len() * objects).max(1);
    (BLOCK_VALUES / values_in_sample).saturating_mul(SAMPLE_BYTES).clamp(SAMPLE_BYTES, BLOCK_BYTES)
}

pub fn record_too_long() -> Error {
    Error::input(format!("a record is longer than {} MiB", MAX_RECORD_BYTES >> 20)).with_hint(
        "look for a quote or bracket that is never closed; if it holds a list of rows, name that in `unwrap`",
    )
}

fn is_json(head: &[u8], file: &SourceFile, decoder: &Decoder) -> Result<bool> {
    let first_byte = head.iter().find(|byte| !json_records::is_between_records(**byte));
    let starts_as_json = first_byte == Some(&b'{');
    match file.plain_name().rsplit('.').next() {
        Some("csv" | "tsv") if !decoder.has_nested_rows() => Ok(false),
        Some("csv" | "tsv") if !starts_as_json && first_byte.is_some() => {
            Err(holds_no_nested_rows("CSV", decoder))
        }
        Some("json" | "jsonl" | "ndjson") => Ok(true),
        _ => Ok(starts_as_json || decoder.has_nested_rows()),
    }
}

pub fn holds_no_nested_rows(container: &str, decoder: &Decoder) -> Error {
    let option = if decoder.format.has_envelope() {
        format!("format = \"{}\"", decoder.format.name())
    } else {
        "`unwrap`".into()
    };
    Error::input(format!("this is {container}, and {option} reads only JSON, Parquet, Arrow and Avro"))
        .with_hint(
            "narrow `path` to those files; plain rows need a feed with format = \"rows\", and no `unwrap`",
        )
}
