//! Cuts a flat column into pages, and describes the chunk that they make.

use arrow::array::{Array, ArrayRef};
use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::PAGE_ROWS;
use super::bits::{push_indices, push_levels, width_of};
use super::values::Values;
use crate::error::{Error, Result};

/// Long values make for fewer rows in a page.
const PAGE_BYTES: usize = 1 << 20;

/// Compression is the slowest step of a rewrite, so it must save a third of the first page's bytes.
fn compresses_well(values: &Values, count: usize, encoding: Encoding) -> bool {
    let mut page = Vec::new();
    values.push(&mut page, 0..count.min(PAGE_ROWS / 4), encoding);
    page.truncate(PAGE_BYTES);
    snap::raw::Encoder::new()
        .compress_vec(&page)
        .is_ok_and(|compressed| 3 * compressed.len() < 2 * page.len())
}

pub fn write(
    column: ColumnDescPtr,
    array: &ArrayRef,
    values: &Values,
    is_key: bool,
) -> Result<(Bytes, ColumnCloseResult)> {
    let dictionary = values.dictionary();
    let (encoding, compresses) =
        if dictionary.is_some() { (Encoding::RLE_DICTIONARY, true) } else { values.encoding() };
    let compresses = compresses
        && (dictionary.is_some() || compresses_well(values, array.len() - array.null_count(), encoding));
    let size = values.size(0..array.len() - array.null_count());
    let mut sink = TrackedWrite::new(Vec::with_capacity(if dictionary.is_some() {
        2 * array.len()
    } else {
        size + array.len()
    }));
    let mut writer = SerializedPageWriter::new(&mut sink);
    let (mut snappy, mut plain_size) = (snap::raw::Encoder::new(), 0);
    let mut write_page = |body: Vec<u8>, describe: &dyn Fn(Bytes) -> Page| {
        let length = body.len();
        let stored = if compresses {
            snappy.compress_vec(&body).map_err(|error| Error::storage(error.to_string()))?
        } else {
            body
        };
        let written = writer.write_page(CompressedPage::new(describe(stored.into()), length))?;
        plain_size += written.uncompressed_size as i64;
        Ok::<_, Error>(written)
    };

    let mut first_data_page = 0;
    if let Some(dictionary) = &dictionary {
        let (mut body, num_values) = (Vec::new(), dictionary.firsts.len() as u32);
        values.push_plain(&mut body, dictionary.firsts.iter().map(|&row| row as usize));
        first_data_page = write_page(body, &|buf| Page::DictionaryPage {
            buf,
            num_values,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?
        .bytes_written;
    }
    let page_rows = (PAGE_BYTES / (size / array.len().max(1)).max(1)).clamp(1, PAGE_ROWS);
    let (mut index, mut next_value) = (OffsetIndexBuilder::new(), 0);
    for start in (0..array.len()).step_by(page_rows) {
        let rows = page_rows.min(array.len() - start);
        let nulls = array.nulls().map(|nulls| nulls.slice(start, rows));
        let own = next_value..next_value + rows - nulls.as_ref().map_or(0, |nulls| nulls.null_count());
        next_value = own.end;
        let mut body = Vec::with_capacity(values.size(own.clone()) + rows + 64);
        push_levels(&mut body, nulls.as_ref(), rows);
        match &dictionary {
            Some(dictionary) => push_indices(
                &mut body,
                &dictionary.indices[own],
                width_of(dictionary.firsts.len() as u64 - 1).max(1),
            ),
            None => values.push(&mut body, own, encoding),
        }
        let written = write_page(body, &|buf| Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        index.append_row_count(rows as i64);
        index.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
    }

    let bytes = Bytes::from(sink.into_inner()?);
    let metadata = ColumnChunkMetaData::builder(column)
        .set_compression(if compresses { Compression::SNAPPY } else { Compression::UNCOMPRESSED })
        .set_encodings(
            [encoding, Encoding::RLE]
                .into_iter()
                .chain(dictionary.as_ref().map(|_| Encoding::PLAIN))
                .collect(),
        )
        .set_num_values(array.len() as i64)
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(plain_size)
        .set_dictionary_page_offset(dictionary.map(|_| 0))
        .set_data_page_offset(first_data_page as i64)
        .set_statistics(values.statistics(array.null_count(), is_key))
        .build()?;
    let (bytes_written, rows_written) = (bytes.len() as u64, array.len() as u64);
    Ok((
        bytes,
        ColumnCloseResult {
            bytes_written,
            rows_written,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(index.build()),
        },
    ))
}
