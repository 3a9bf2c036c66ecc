//! Cuts a flat column into pages, and describes the chunk that they make.

use arrow::array::{Array, ArrayRef};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::bits::{push_indices, push_levels, width_of};
use super::dictionary::Dictionary;
use super::values::{ValueCounts, Values};
use super::{ColumnOptions, IntegerEncoding, KEY_PAGE_ROWS, MOST_PAGE_ROWS, PAGE_BYTES};
use crate::error::{Error, Result};

/// No page is larger than this, unless a single value is.
const MOST_PAGE_BYTES: usize = 1 << 20;

/// The bytes of a column chunk, and what the file's writer needs to know of them.
pub fn write_chunk(
    column: ColumnDescPtr,
    array: &ArrayRef,
    values: &Values,
    options: ColumnOptions,
) -> Result<(Bytes, ColumnCloseResult)> {
    let count = array.len() - array.null_count();
    let size = values.size(0..count);
    let dictionary = Dictionary::of(array, values);
    let (encoding, compression) = if dictionary.is_some() {
        (Encoding::RLE_DICTIONARY, Compression::SNAPPY)
    } else {
        encoding_without_dictionary(values, count, options)
    };
    let capacity = if dictionary.is_some() { 2 * array.len() } else { size + array.len() };
    let mut pages = Pages::new(compression, capacity);
    let mut encodings = vec![encoding, Encoding::RLE];
    if let Some(dictionary) = &dictionary {
        pages.write_dictionary(values, dictionary)?;
        encodings.push(Encoding::PLAIN);
    }
    let first_data_page = pages.sink.bytes_written();

    let index_width =
        dictionary.as_ref().map(|dictionary| width_of(dictionary.first_rows.len() as u64 - 1).max(1));
    let row_bits = index_width.map_or(8 * size / array.len().max(1), |width| width as usize);
    let page_rows = page_rows(row_bits.max(1), options);
    let has_page_bounds = options.has_page_bounds(array);
    let mut column_index = ColumnIndexBuilder::new(column.physical_type());
    let mut offset_index = OffsetIndexBuilder::new();
    let mut next_value = 0;
    for start in (0..array.len()).step_by(page_rows) {
        let rows = page_rows.min(array.len() - start);
        let nulls = array.nulls().map(|nulls| nulls.slice(start, rows));
        let page_values =
            next_value..next_value + rows - nulls.as_ref().map_or(0, |nulls| nulls.null_count());
        next_value = page_values.end;
        let mut body = Vec::with_capacity(values.size(page_values.clone()) + rows + 64);
        push_levels(&mut body, nulls.as_ref(), rows);
        if has_page_bounds {
            let bounds = values.statistics(page_values.clone(), ValueCounts::default(), true);
            let min = bounds.min_bytes_opt().unwrap_or_default();
            let max = bounds.max_bytes_opt().unwrap_or_default();
            column_index.append(false, min.to_vec(), max.to_vec(), 0);
        }
        if let Some(dictionary) = &dictionary
            && let Some(width) = index_width
        {
            push_indices(&mut body, &dictionary.indices[page_values], width);
        } else {
            values.push(&mut body, page_values, encoding);
        }
        let written = pages.write_data(body, rows, encoding)?;
        offset_index.append_row_count(rows as i64);
        offset_index.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
    }

    let is_constant = dictionary.as_ref().is_some_and(|dictionary| dictionary.first_rows.len() == 1);
    let counts = ValueCounts { nulls: array.null_count(), is_constant };
    let bounded_rows = if is_constant { 0..1 } else { 0..count };
    let bytes = Bytes::from(pages.sink.into_inner()?);
    let metadata = ColumnChunkMetaData::builder(column)
        .set_compression(compression)
        .set_encodings(encodings)
        .set_num_values(array.len() as i64)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(pages.uncompressed_size as i64)
        .set_unencoded_byte_array_data_bytes(values.text_bytes())
        .set_dictionary_page_offset(dictionary.map(|_| 0))
        .set_data_page_offset(first_data_page as i64)
        .set_statistics(values.statistics(bounded_rows, counts, options.is_key))
        .build()?;
    let chunk = ColumnCloseResult {
        bytes_written: bytes.len() as u64,
        rows_written: array.len() as u64,
        metadata,
        bloom_filter: None,
        column_index: if has_page_bounds { Some(column_index.build()?) } else { None },
        offset_index: Some(offset_index.build()),
    };
    Ok((bytes, chunk))
}

fn encoding_without_dictionary(
    values: &Values,
    count: usize,
    options: ColumnOptions,
) -> (Encoding, Compression) {
    match values {
        Values::Integers { .. } if options.integers == IntegerEncoding::Packed => {
            (Encoding::DELTA_BINARY_PACKED, Compression::UNCOMPRESSED)
        }
        Values::Integers { .. } if options.integers == IntegerEncoding::Uncompressed => {
            (Encoding::PLAIN, Compression::UNCOMPRESSED)
        }
        _ if compresses_well(values, count) => (Encoding::PLAIN, Compression::SNAPPY),
        _ => (Encoding::PLAIN, Compression::UNCOMPRESSED),
    }
}

/// A power of two, so that the pages of different columns often begin at the same rows.
fn page_rows(row_bits: usize, options: ColumnOptions) -> usize {
    let rows = if options.is_key {
        KEY_PAGE_ROWS.min(8 * MOST_PAGE_BYTES / row_bits)
    } else {
        MOST_PAGE_ROWS.min(8 * PAGE_BYTES / row_bits)
    };
    1 << rows.max(1).ilog2()
}

/// Compression is the slowest step of a rewrite, so it must save a third of the first values' bytes.
fn compresses_well(values: &Values, count: usize) -> bool {
    let mut sampled = count.min(MOST_PAGE_ROWS);
    while sampled > 1 && values.size(0..sampled) > PAGE_BYTES {
        sampled /= 2;
    }
    let mut page = Vec::new();
    values.push(&mut page, 0..sampled, Encoding::PLAIN);
    let compressed = snap::raw::Encoder::new().compress_vec(&page);
    compressed.is_ok_and(|compressed| 3 * compressed.len() < 2 * page.len())
}

/// The pages of one chunk so far.
struct Pages {
    sink: TrackedWrite<Vec<u8>>,
    snappy: Option<snap::raw::Encoder>,
    uncompressed_size: usize,
}

impl Pages {
    fn new(compression: Compression, capacity: usize) -> Self {
        let snappy = if compression == Compression::SNAPPY { Some(snap::raw::Encoder::new()) } else { None };
        Self { sink: TrackedWrite::new(Vec::with_capacity(capacity)), snappy, uncompressed_size: 0 }
    }

    fn write_dictionary(&mut self, values: &Values, dictionary: &Dictionary) -> Result<PageWriteSpec> {
        let mut body = Vec::new();
        for &row in &dictionary.first_rows {
            values.push(&mut body, row as usize..row as usize + 1, Encoding::PLAIN);
        }
        let num_values = dictionary.first_rows.len() as u32;
        self.write(body, |buf| Page::DictionaryPage {
            buf,
            num_values,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })
    }

    fn write_data(&mut self, body: Vec<u8>, rows: usize, encoding: Encoding) -> Result<PageWriteSpec> {
        self.write(body, |buf| Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })
    }

    fn write(&mut self, body: Vec<u8>, page_of: impl FnOnce(Bytes) -> Page) -> Result<PageWriteSpec> {
        let length = body.len();
        let stored = match &mut self.snappy {
            Some(snappy) => snappy.compress_vec(&body).map_err(|error| Error::storage(error.to_string()))?,
            None => body,
        };
        let page = CompressedPage::new(page_of(stored.into()), length);
        let written = SerializedPageWriter::new(&mut self.sink).write_page(page)?;
        self.uncompressed_size += written.uncompressed_size;
        Ok(written)
    }
}
