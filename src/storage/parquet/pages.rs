//! Answers that a column's pages give without being decoded value by value.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::datatypes::DataType;
use memchr::memmem::Finder;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::bytes::Windows;
use super::read::{DataFile, without_panic};
use super::selection::RowSelection;
use crate::error::Result;

/// The pages with a match are decompressed again for their values. So a search ends once it has found
/// this many more pages with a match than without.
const MOST_EXCESS_MATCHES: usize = 2;

impl DataFile {
    /// The rows of the pages whose text may have `needle` in it. Only the pages of these `rows` are searched.
    pub fn rows_of_pages_with(
        &self,
        group: usize,
        column: &str,
        needle: &[u8],
        rows: &[Range<u32>],
    ) -> Result<Vec<Range<u32>>> {
        let text_column =
            self.schema().column_with_name(column).filter(|(_, field)| field.data_type().is_string());
        let Some((root, _)) = text_column else { return Ok(rows.to_vec()) };
        let Some(first) = rows.first() else { return Ok(Vec::new()) };
        let span = first.start..rows[rows.len() - 1].end;
        let pages = self.pages(group, root, RowSelection::Ranges(std::slice::from_ref(&span)))?;
        without_panic(|| search(pages, &Finder::new(needle), span)).map_err(|error| self.damaged(error))
    }

    /// A whole column of booleans without NULLs, whose pages are Arrow's own bitmap. `None` for any other.
    pub(super) fn whole_booleans(&self, group: usize, root: usize) -> Result<Option<ArrayRef>> {
        if *self.schema().field(root).data_type() != DataType::Boolean {
            return Ok(None);
        }
        let (_, chunk) = self.flat_chunk(group, root);
        let has_no_nulls = chunk.statistics().and_then(|statistics| statistics.null_count_opt()) == Some(0);
        if !has_no_nulls || chunk.column_descr().max_def_level() != 1 {
            return Ok(None);
        }
        let pages = self.pages(group, root, RowSelection::All)?;
        let flags = without_panic(|| join_bitmaps(pages)).map_err(|error| self.damaged(error))?;
        Ok(flags.filter(|flags| flags.len() == self.rows(group)))
    }

    /// The place and description of a column that is not nested.
    fn flat_chunk(&self, group: usize, root: usize) -> (usize, &ColumnChunkMetaData) {
        let leaf = self.leaves(root).next().unwrap_or(root);
        (leaf, self.footer().row_group(group).column(leaf))
    }

    /// Of a column that is not nested. The pages without any of the `rows` must be skipped.
    fn pages(&self, group: usize, root: usize, rows: RowSelection) -> Result<SerializedPageReader<Windows>> {
        let (leaf, chunk) = self.flat_chunk(group, root);
        let bytes = self.checked_bytes(group, root, rows.for_reader(self.rows(group)).as_ref())?;
        let locations = self.footer().offset_index().map(|index| index[group][leaf].page_locations().clone());
        SerializedPageReader::new(Arc::new(bytes), chunk, self.rows(group), locations)
            .map_err(|error| self.damaged(error))
    }
}

fn search(
    mut pages: impl PageReader,
    needle: &Finder,
    span: Range<u32>,
) -> Result<Vec<Range<u32>>, ParquetError> {
    let mut found = Vec::new();
    let mut pages_without = 0;
    let mut start = 0;
    while start < span.end
        && found.len() < pages_without + MOST_EXCESS_MATCHES
        && let Some(next) = pages.peek_next_page()?
    {
        let rows = if next.is_dict { 0 } else { next.num_rows.or(next.num_levels).unwrap_or(0) as u32 };
        let end = start + rows;
        if !next.is_dict && end <= span.start {
            pages.skip_next_page()?;
            start = end;
            continue;
        }
        let Some(page) = pages.get_next_page()? else { break };
        let may_match = match page.encoding() {
            Encoding::PLAIN => needle.find(page.buffer()).is_some(),
            // The search would have ended at a dictionary with a match.
            Encoding::RLE_DICTIONARY => false,
            _ => true,
        };
        if !may_match {
            pages_without += 1;
        } else if next.is_dict {
            break;
        } else {
            found.push(start..end);
        }
        start = end;
    }
    if start < span.end {
        found.push(start..span.end);
    }
    Ok(found)
}

/// `None` if a page is laid out in another way than ours: the length of its levels, those, and a bitmap.
fn join_bitmaps(pages: SerializedPageReader<Windows>) -> Result<Option<ArrayRef>, ParquetError> {
    let mut flags = BooleanBufferBuilder::new(0);
    for page in pages {
        let Page::DataPage {
            buf,
            num_values,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            ..
        } = page?
        else {
            return Ok(None);
        };
        let count = num_values as usize;
        let bitmap = buf
            .split_first_chunk()
            .and_then(|(length, rest)| rest.get(u32::from_le_bytes(*length) as usize..));
        let Some(bitmap) = bitmap.filter(|bitmap| bitmap.len() >= count.div_ceil(8)) else { return Ok(None) };
        flags.append_packed_range(0..count, bitmap);
    }
    Ok(Some(Arc::new(BooleanArray::new(flags.finish(), None))))
}
