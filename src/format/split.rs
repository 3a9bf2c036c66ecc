//! Cuts a file into blocks of whole records, from where the last load left it, so that each core can decode one.

use std::sync::Arc;

use encoding_rs::Encoding;

use super::decoder::Decoder;
use super::folders::{FolderColumn, folder_columns};
use super::text_file::{Stretch, TextFile, holds_no_nested_rows};
use super::workbook::Sheet;
use super::{avro, batches, csv, parquet};
use crate::error::{Error, Result};
use crate::source::{
    BatchReader, Content, FileProgress, Payload, RawBlock, ReadListener, SourceFile, TextReader, arrow_ipc,
    changed_while_read,
};

/// Small enough to stay in a core's cache while it is decoded.
pub(super) const BLOCK_BYTES: usize = 2 << 20;

pub(super) enum Body {
    Json(Vec<u8>),
    Csv(Arc<csv::Header>, Vec<u8>),
    Parquet(Box<parquet::Slice>),
    Avro(avro::Slice),
    Arrow(batches::Slice),
    Live(Payload),
}

pub struct Block {
    pub origin: Arc<str>,
    pub(super) first_line: i64,
    pub(super) body: Body,
    pub(super) folders: Arc<[FolderColumn]>,
    /// Whether its rows are the last of a table of cells, where a total or trailer would be.
    pub(super) is_last: bool,
    /// Whether this is a last line without a line break, which its writer may not have finished.
    pub is_open_line: bool,
    /// Whether a later load can read on where this block ends, should the file grow.
    pub may_grow: bool,
}

impl Block {
    /// What the number in a record's place counts.
    pub fn unit(&self) -> &'static str {
        match &self.body {
            Body::Csv(header, _) if header.is_sheet => "row",
            Body::Json(_) | Body::Csv(..) => "line",
            Body::Parquet(_) | Body::Avro(_) | Body::Arrow(_) | Body::Live(Payload::CopyRows { .. }) => "row",
            Body::Live(Payload::Messages { .. }) => "offset",
            #[cfg(feature = "postgres")]
            Body::Live(Payload::WalChanges { .. }) => "commit",
            Body::Live(Payload::Truncate { .. }) => "commit",
            Body::Live(Payload::DeltaChanges(_)) => "version",
        }
    }

    fn new(origin: Arc<str>, body: Body) -> Self {
        Self {
            origin,
            first_line: 0,
            body,
            folders: Arc::new([]),
            is_last: false,
            is_open_line: false,
            may_grow: false,
        }
    }
}

impl From<RawBlock> for Block {
    fn from(raw: RawBlock) -> Self {
        Self::new(raw.origin, Body::Live(raw.payload))
    }
}

/// Files of one container agree on how values get their types.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Container {
    Json,
    Csv,
    Parquet,
    Avro,
    Arrow,
}

/// How much of a file to read.
#[derive(Clone, Copy)]
pub enum FileExtent<'a> {
    /// All of one version, as for an extract.
    Whole,
    /// What its writer has appended since an earlier load, if one has read it. It may go on growing meanwhile.
    Appended(Option<&'a FileProgress>),
}

enum Reader {
    Text(Box<TextFile>),
    Parquet(std::vec::IntoIter<parquet::Slice>),
    Avro(std::vec::IntoIter<avro::Slice>),
    Arrow(Box<batches::Slices>),
    /// `None` if the workbook has no rows.
    Workbook(Option<Sheet>),
}

impl Reader {
    fn of_batches(batches: BatchReader) -> Result<Self> {
        Ok(Self::Arrow(Box::new(batches::Slices::new(batches)?)))
    }
}

pub struct FileSplitter {
    file: SourceFile,
    origin: Arc<str>,
    folders: Arc<[FolderColumn]>,
    encoding: Option<&'static Encoding>,
    reader: Reader,
    on_read: ReadListener,
    progress: FileProgress,
    takes_appends: bool,
    /// Whether the file is as the last load found it, so that its writer seems to be done.
    is_stalled: bool,
    torn_line: Option<i64>,
}

impl FileSplitter {
    pub fn open(
        file: &SourceFile,
        extent: FileExtent,
        decoder: &Decoder,
        on_read: ReadListener,
    ) -> Result<Self> {
        let earlier = match extent {
            FileExtent::Appended(earlier) if !file.is_standard_input() => earlier,
            _ => None,
        };
        let takes_appends = matches!(extent, FileExtent::Appended(_)) && !file.is_standard_input();
        let file = match file.newer_version()? {
            Some(newer) if takes_appends => newer,
            Some(_) => return Err(changed_while_read()),
            None => file.clone(),
        };
        let encoding = decoder.csv.encoding()?;
        let mut progress = FileProgress { version: file.version.clone(), ..FileProgress::default() };
        let folders = folder_columns(&file.relative, decoder);
        let content = file.open(encoding, on_read.clone())?;
        if let Some(local) = content.local_file() {
            progress.read.digest = local.digest()?;
        }
        let reader = match content {
            Content::Text(input) => {
                let mut text = TextReader::new(input);
                if matches!(extent, FileExtent::Whole) && file.is_standard_input() && text.peek(1)?.is_empty()
                {
                    return Err(nothing_came());
                }
                Reader::Text(Box::new(TextFile::open(text, &file, decoder, &folders)?))
            }
            Content::Parquet(local) => Reader::Parquet(parquet::slices(&local)?.into_iter()),
            Content::Avro(local) => Reader::Avro(avro::slices(&local, decoder)?.into_iter()),
            Content::ArrowFile(local) => Reader::of_batches(local.read(arrow_ipc::read_file)?)?,
            Content::ArrowStream(local) => Reader::of_batches(local.read(arrow_ipc::read_stream)?)?,
            Content::Batches(batches) => Reader::of_batches(batches)?,
            Content::Workbook(_) if decoder.has_nested_rows() => {
                return Err(holds_no_nested_rows("a workbook", decoder));
            }
            Content::Workbook(local) => {
                let sheet = Sheet::open(&local, decoder, &folders)?;
                if file.is_on_disk() {
                    on_read(file.version.size);
                }
                Reader::Workbook(sheet)
            }
        };
        let mut splitter = Self {
            origin: file.name.as_str().into(),
            is_stalled: earlier.is_some_and(|earlier| earlier.version == file.version),
            file,
            folders,
            encoding,
            reader,
            on_read,
            progress,
            takes_appends,
            torn_line: None,
        };
        if splitter.resume(earlier)? {
            return Ok(splitter);
        }
        Self::open(&splitter.file, FileExtent::Appended(None), decoder, splitter.on_read)
    }

    /// Moves past what the `earlier` load has read. False if that text has changed since.
    fn resume(&mut self, earlier: Option<&FileProgress>) -> Result<bool> {
        let Reader::Text(text) = &mut self.reader else { return Ok(true) };
        let reader = &mut text.reader;
        let rows_start = text.header.as_ref().map_or(0, |header| header.end);
        let Some(earlier) = earlier.filter(|earlier| earlier.read.bytes > rows_start as u64) else {
            reader.take(rows_start);
            return Ok(true);
        };
        text.has_begun = true;
        // A JSON record that was read was whole. Only a CSV line can look whole and still grow.
        if let Some(open_line) = earlier.open_line
            && (text.header.is_some() || earlier.open_line_was_bad)
        {
            if !reader.skip_to(open_line)? {
                return Ok(false);
            }
            let length = (earlier.read.bytes - open_line.bytes) as usize;
            let line_and_next_byte = reader.peek(length + 1)?;
            let ends_a_line = line_and_next_byte.get(..length).is_some_and(|line| line.ends_with(b"\n"));
            match line_and_next_byte.get(length).copied() {
                None => {
                    self.progress.open_line = Some(open_line);
                    self.progress.open_line_was_bad = earlier.open_line_was_bad;
                }
                Some(b'\r' | b'\n') if !earlier.open_line_was_bad || !ends_a_line => {}
                // Whether the line grew or the file was replaced shows in the text up to the old end.
                Some(_) if reader.would_reach(length, earlier.read) => {
                    if !earlier.open_line_was_bad {
                        self.torn_line = Some(open_line.lines as i64 + 1);
                    }
                    return Ok(true);
                }
                Some(_) => return Ok(false),
            }
        }
        reader.skip_to(earlier.read)
    }

    /// The line that an earlier load took for whole, and that has grown since.
    pub fn torn_line(&self) -> Option<i64> {
        self.torn_line
    }

    pub fn container(&self) -> Container {
        match &self.reader {
            Reader::Text(text) if text.header.is_some() => Container::Csv,
            Reader::Text(_) => Container::Json,
            Reader::Parquet(_) => Container::Parquet,
            Reader::Avro(_) => Container::Avro,
            Reader::Arrow(_) => Container::Arrow,
            Reader::Workbook(_) => Container::Csv,
        }
    }

    pub fn next_block(&mut self) -> Result<Option<Block>> {
        let block_of =
            |body| Block { folders: self.folders.clone(), ..Block::new(self.origin.clone(), body) };
        let text = match &mut self.reader {
            Reader::Text(text) => text,
            Reader::Parquet(slices) => {
                let Some(slice) = slices.next() else { return Ok(None) };
                (self.on_read)(slice.stored_bytes);
                return Ok(Some(block_of(Body::Parquet(Box::new(slice)))));
            }
            Reader::Avro(slices) => {
                let Some(slice) = slices.next() else { return Ok(None) };
                (self.on_read)(slice.stored_bytes);
                return Ok(Some(block_of(Body::Avro(slice))));
            }
            Reader::Arrow(slices) => {
                return Ok(slices.next_slice()?.map(|slice| block_of(Body::Arrow(slice))));
            }
            Reader::Workbook(None) => return Ok(None),
            Reader::Workbook(Some(sheet)) => {
                let Some((bytes, first_line)) = sheet.next_rows()? else { return Ok(None) };
                let block = block_of(Body::Csv(sheet.header.clone(), bytes));
                return Ok(Some(Block { first_line, is_last: sheet.is_exhausted(), ..block }));
            }
        };
        let Stretch { start, bytes, is_open_line } = text.next_stretch()?;
        let first_line = start.lines as i64 + 1;
        // Otherwise a mix of two versions would first be reported as a fault in the records.
        if !self.takes_appends && self.file.newer_version()?.is_some() {
            return Err(changed_while_read());
        }
        // A CSV file with no rows still has columns.
        if bytes.is_empty() && (text.has_begun || text.header.is_none()) {
            self.progress.read = start;
            return Ok(None);
        }
        text.has_begun = true;
        if !bytes.is_empty() {
            self.progress.open_line = if is_open_line { Some(start) } else { None };
            self.progress.open_line_was_bad = false;
        }
        let body = match &text.header {
            Some(header) => Body::Csv(header.clone(), bytes),
            None => Body::Json(bytes),
        };
        let may_grow = self.takes_appends && !self.is_stalled;
        let is_last = text.has_given_last_rows()?;
        Ok(Some(Block { first_line, is_last, is_open_line, may_grow, ..block_of(body) }))
    }

    /// What the ledger is to say of the file, once every block has been taken. It fails if the text
    /// that was read is no longer the file's.
    pub fn finish(self) -> Result<FileProgress> {
        // The other kinds of file check that at each read.
        if matches!(self.reader, Reader::Text(_) | Reader::Arrow(_))
            && let Some(newer) = self.file.newer_version()?
            && !(self.takes_appends && self.has_only_grown(&newer)?)
        {
            return Err(changed_while_read());
        }
        if matches!(self.reader, Reader::Arrow(_)) && self.file.is_on_disk() {
            (self.on_read)(self.file.version.size);
        }
        Ok(self.progress)
    }

    fn has_only_grown(&self, newer: &SourceFile) -> Result<bool> {
        match newer.open(self.encoding, Arc::new(|_| ()))? {
            Content::Text(input) => TextReader::new(input).skip_to(self.progress.read),
            _ => Ok(false),
        }
    }
}

/// A program that fails at once writes nothing, which must not pass for an empty table even with `--allow-deletes`.
fn nothing_came() -> Error {
    Error::input("it is empty").with_hint(
        "check that the program that writes it succeeds; for a table without rows, send a CSV header",
    )
}
