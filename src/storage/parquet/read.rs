//! Opens a table's Parquet file, and checks its bytes before they are used.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use parquet::arrow::arrow_reader::{self, ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{Encoding, Type};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use roaring::RoaringBitmap;

use super::bytes::{FileBytes, Windows, join_ranges};
use super::checksums::{Checksum, ChunkChecksums, byte_range};
use super::selection::RowSelection;
use crate::error::{Error, Result};
use crate::model::arrays::find_column;
use crate::storage::file_name::TailChecksum;
use crate::storage::{FileRef, Location};

/// Enough for the footer of most files, and for the whole of a small one.
const FIRST_READ_BYTES: u64 = 32 << 10;
const FIRST_REMOTE_READ_BYTES: u64 = 256 << 10;
/// Another engine's file may be too large to hold.
const MOST_WHOLE_BYTES: u64 = 128 << 20;

/// Cheap to clone.
#[derive(Debug, Clone)]
pub struct DataFile {
    bytes: FileBytes,
    pub(super) metadata: ArrowReaderMetadata,
    index_policy: PageIndexPolicy,
    checksums: Arc<ChunkChecksums>,
    marked: Arc<RoaringBitmap>,
}

/// A column's chunks as they are stored, ready to be appended to another file.
pub(super) struct RawChunks {
    pub bytes: Windows,
    /// One for each leaf of the column, with its checksums if it has any.
    pub chunks: Vec<(ColumnCloseResult, Option<Vec<Checksum>>)>,
}

/// How Arrow is to read a file. Spark's INT96 times come as microseconds, since nanoseconds reach
/// only from the year 1677 to 2262.
pub fn reader_metadata(
    footer: ParquetMetaData,
    options: ArrowReaderOptions,
) -> Result<ArrowReaderMetadata, ParquetError> {
    let footer = Arc::new(footer);
    let metadata = ArrowReaderMetadata::try_new(footer.clone(), options.clone())?;
    match Int96Coercer::new(metadata.parquet_schema(), metadata.schema(), &TimeUnit::Microsecond).coerce() {
        Some(schema) => ArrowReaderMetadata::try_new(footer, options.with_schema(Arc::new(schema))),
        None => Ok(metadata),
    }
}

impl DataFile {
    pub fn open(location: &Location, file: &FileRef) -> Result<Self> {
        Self::open_with(location, file, PageIndexPolicy::Optional)
    }

    /// For a reader of whole columns. The index of the pages takes longer to parse than the rest of the footer.
    pub fn open_without_page_index(location: &Location, file: &FileRef) -> Result<Self> {
        Self::open_with(location, file, PageIndexPolicy::Skip)
    }

    /// The same file, ready to skip pages.
    pub fn with_page_index(&self) -> Result<Self> {
        if self.index_policy != PageIndexPolicy::Skip {
            return Ok(self.clone());
        }
        let indexed = Self::read_footer(self.bytes.clone(), PageIndexPolicy::Optional)?;
        Self { marked: self.marked.clone(), ..indexed }.with_schema(self.schema().clone())
    }

    fn open_with(location: &Location, file: &FileRef, index_policy: PageIndexPolicy) -> Result<Self> {
        let read_footer = || Self::read_footer(FileBytes::new(location, file), index_policy);
        let Some(vector) = &file.deletion_vector else { return read_footer() };
        let read_marks = || vector.read(location, &file.name);
        if location.is_remote() {
            let (file, marked) = rayon::join(read_footer, read_marks);
            Ok(file?.with_marked(marked?))
        } else {
            Ok(read_footer()?.with_marked(read_marks()?))
        }
    }

    fn read_footer(mut bytes: FileBytes, index_policy: PageIndexPolicy) -> Result<Self> {
        let size = bytes.file().size;
        let tail = TailChecksum::in_name(&bytes.file().name);
        let first_read = if bytes.is_remote() { FIRST_REMOTE_READ_BYTES } else { FIRST_READ_BYTES };
        let mut end = bytes.keep_last(tail.map_or(0, |tail| tail.length).max(first_read))?;
        if tail.is_some_and(|tail| !tail.matches(&end)) {
            return Err(bytes.damaged("the checksum of its footer does not match"));
        }
        let mut reader = ParquetMetaDataReader::new().with_page_index_policy(index_policy);
        loop {
            match without_panic(|| reader.try_parse_sized(&end, size)) {
                Ok(()) => break,
                Err(ParquetError::NeedMoreData(length)) if length > end.len() && length as u64 <= size => {
                    end = bytes.keep_last(length as u64)?;
                }
                Err(error) => return Err(bytes.damaged(error)),
            }
        }
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = without_panic(|| reader_metadata(reader.finish()?, options));
        let metadata = metadata.map_err(|error| bytes.damaged(&error).caused_by(error))?;
        // An engine that rewrites a file may carry the footer's entries over, where they no longer hold.
        let checksums =
            if tail.is_some() { ChunkChecksums::of(metadata.metadata()) } else { ChunkChecksums::default() };
        Ok(Self { bytes, metadata, index_policy, checksums: Arc::new(checksums), marked: Arc::default() })
    }

    /// For a reader of most of the file. From an object store it then comes in one request.
    pub fn fetch_whole(&self) -> Result<Self> {
        let mut file = self.clone();
        let all_bytes = 0..self.bytes.file().size;
        if self.bytes.is_remote() && all_bytes.end <= MOST_WHOLE_BYTES {
            file.bytes.keep(vec![all_bytes])?;
        }
        Ok(file)
    }

    /// For a reader of these columns and rows. From an object store their pages then come side by side.
    pub fn fetch_pages(&self, group: usize, columns: &Schema, rows: RowSelection) -> Result<Cow<'_, Self>> {
        if !self.bytes.is_remote() || rows.count(self.rows(group)) == 0 {
            return Ok(Cow::Borrowed(self));
        }
        let selection = rows.for_reader(self.rows(group));
        let roots = columns.fields().iter().filter_map(|field| find_column(self.schema(), field.name()));
        let ranges = roots.flat_map(|root| self.byte_ranges(group, root, selection.as_ref()));
        let mut file = self.clone();
        file.bytes.keep(ranges.collect())?;
        Ok(Cow::Owned(file))
    }

    /// Reads all of the file, and fails if any of it is damaged.
    pub fn verify(&self) -> Result<()> {
        self.bytes.check_size()?;
        if self.bytes.window(0..4)?.bytes != b"PAR1"[..] {
            return Err(self.bytes.damaged("it does not begin as a Parquet file"));
        }
        let has_checksums = TailChecksum::in_name(self.name()).is_some();
        let file = self.fetch_whole()?;
        for group in self.groups() {
            for (root, field) in self.metadata.schema().fields().iter().enumerate() {
                if has_checksums {
                    file.checked_bytes(group, root, None)?;
                } else {
                    file.column(group, field, RowSelection::All)?;
                }
            }
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.bytes.file().name
    }

    pub(super) fn is_remote(&self) -> bool {
        self.bytes.is_remote()
    }

    pub(super) fn damaged(&self, reason: impl std::fmt::Display) -> Error {
        self.bytes.damaged(reason)
    }

    pub(super) fn footer(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    /// About what its text, binary and nested values take once they are decoded.
    pub fn text_bytes(&self) -> usize {
        let mut bytes = 0;
        for chunk in self.footer().row_groups().iter().flat_map(|group| group.columns()) {
            if chunk.column_type() == Type::BYTE_ARRAY || chunk.column_descr().max_rep_level() > 0 {
                bytes += chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size()).max(0);
            }
        }
        bytes as usize
    }

    /// The rows that its deletion vector marks, counted from the file's start.
    pub fn marked(&self) -> &RoaringBitmap {
        &self.marked
    }

    /// The file as it is with another deletion vector.
    pub fn with_marked(self, marked: RoaringBitmap) -> Self {
        Self { marked: Arc::new(marked), ..self }
    }

    /// Has its columns of text decoded straight into views or dictionaries.
    pub fn with_text_as(self, text_type: &DataType) -> Result<Self> {
        let fields = self.schema().fields().iter().map(|field| {
            let is_text = field.data_type().is_string();
            field.as_ref().clone().with_data_type(if is_text { text_type } else { field.data_type() }.clone())
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        self.with_schema(schema)
    }

    fn with_schema(self, schema: SchemaRef) -> Result<Self> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_schema(schema);
        Ok(Self {
            metadata: ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)?,
            ..self
        })
    }

    pub fn has_text_dictionary(&self, group: usize, name: &str) -> bool {
        let Some((root, stored)) = self.schema().column_with_name(name) else { return false };
        let mut chunks = self.leaves(root).map(|leaf| self.footer().row_group(group).column(leaf));
        stored.data_type().is_string() && chunks.all(|chunk| chunk.dictionary_page_offset().is_some())
    }

    /// About how many bytes a row takes once these `columns` are decoded.
    pub fn row_bytes(&self, group: usize, columns: &Schema) -> usize {
        /// That of a view of text.
        const SLOT_BYTES: usize = 16;
        let mut slots = 1;
        let mut of_varying_size = HashSet::new();
        for field in columns.fields() {
            match field.data_type().primitive_width() {
                Some(width) => slots += width,
                None => {
                    slots += SLOT_BYTES;
                    of_varying_size.insert(field.name());
                }
            }
        }
        let chunks = self.footer().row_group(group).columns().iter();
        let chunks = chunks.filter(|chunk| of_varying_size.contains(&chunk.column_path().parts()[0]));
        slots
            + chunks.map(|chunk| chunk.uncompressed_size() as usize).sum::<usize>() / self.rows(group).max(1)
    }

    /// How many rows come before the group.
    pub fn first_row(&self, group: usize) -> u32 {
        (0..group).map(|earlier| self.rows(earlier) as u32).sum()
    }

    /// The columns that the file itself has.
    pub fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub fn groups(&self) -> Range<usize> {
        0..self.metadata.metadata().num_row_groups()
    }

    pub fn rows(&self, group: usize) -> usize {
        self.metadata.metadata().row_group(group).num_rows() as usize
    }

    /// Whether the column's chunks can go into a dimension's file as they are: they have this very
    /// type, and only encodings that every reader knows.
    pub fn can_copy(&self, group: usize, field: &Field) -> bool {
        let Some((root, stored)) = self.schema().column_with_name(field.name()) else { return false };
        let chunks = self.metadata.metadata().row_group(group);
        let mut encodings = self.leaves(root).flat_map(|leaf| chunks.column(leaf).encodings());
        stored.data_type() == field.data_type()
            && encodings.all(|encoding| {
                matches!(encoding, Encoding::PLAIN | Encoding::RLE | Encoding::RLE_DICTIONARY)
            })
    }

    /// The Parquet columns that make up one Arrow column. A nested one has several.
    pub(super) fn leaves(&self, root: usize) -> impl Iterator<Item = usize> {
        let schema = self.metadata.parquet_schema();
        (0..schema.num_columns()).filter(move |&leaf| schema.get_column_root_idx(leaf) == root)
    }

    /// Where the pages lie that hold the selected rows of one column, in whole blocks that can be checked.
    fn byte_ranges(
        &self,
        group: usize,
        root: usize,
        selection: Option<&arrow_reader::RowSelection>,
    ) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        for leaf in self.leaves(root) {
            let chunk = byte_range(self.footer().row_group(group).column(leaf));
            let pages =
                self.footer().offset_index().map_or(&[][..], |index| index[group][leaf].page_locations());
            if let Some(selection) = selection
                && let Some(first_page) = pages.first()
            {
                let dictionary = chunk.start..first_page.offset as u64;
                if !dictionary.is_empty() {
                    ranges.push(dictionary);
                }
                ranges.extend(selection.scan_ranges(pages));
            } else {
                ranges.push(chunk);
            }
        }
        join_ranges(ranges.iter().map(|range| self.checksums.widen(range)).collect(), 0)
    }

    pub(super) fn checked_bytes(
        &self,
        group: usize,
        root: usize,
        selection: Option<&arrow_reader::RowSelection>,
    ) -> Result<Windows> {
        let windows = self.bytes.windows(&self.byte_ranges(group, root, selection))?;
        if !windows.iter().all(|window| self.checksums.matches(window.start, &window.bytes)) {
            let name = self.schema().field(root).name();
            return Err(self.bytes.damaged(format!("the checksum of column `{name}` does not match")));
        }
        Ok(Windows(windows))
    }

    pub(super) fn raw_chunks(&self, group: usize, name: &str) -> Result<RawChunks> {
        let root = self.schema().index_of(name)?;
        let metadata = self.metadata.metadata();
        let describe = |leaf| {
            let chunk = metadata.row_group(group).column(leaf);
            let column_index = metadata.column_index().map(|index| &index[group][leaf]);
            let description = ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: self.rows(group) as u64,
                metadata: chunk.clone(),
                bloom_filter: None,
                column_index: column_index
                    .filter(|index| !matches!(index, ColumnIndexMetaData::NONE))
                    .cloned(),
                offset_index: metadata.offset_index().map(|index| index[group][leaf].clone()),
            };
            (description, self.checksums.of_chunk(chunk))
        };
        Ok(RawChunks {
            bytes: self.checked_bytes(group, root, None)?,
            chunks: self.leaves(root).map(describe).collect(),
        })
    }
}

/// The library panics on some damage, and files without checksums reach it unchecked.
pub fn without_panic<T>(decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, ParquetError> {
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(ParquetError::General("it cannot be decoded".into())))
}
