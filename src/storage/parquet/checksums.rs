//! The checksums of a file's column chunks, which its footer lists in the order of the chunks.
//!
//! Each chunk is divided into blocks with a checksum each, so that a reader of one page need not fetch
//! the whole chunk. Blocks count from the chunk's start, so they stay valid when it is copied.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue, ParquetMetaData};
use xxhash_rust::xxh3::xxh3_64;

const FOOTER_KEY: &str = "scd.checksums";
const BLOCK_BYTES: u64 = 4 << 10;

pub type Checksum = [u8; 4];

/// Empty for another engine's file, and for one of storage format 1.
#[derive(Debug, Default)]
pub struct ChunkChecksums {
    chunks: Vec<Chunk>,
    checksums: Vec<Checksum>,
}

#[derive(Debug)]
struct Chunk {
    bytes: Range<u64>,
    /// Its share of the file's checksums.
    blocks: Range<usize>,
}

pub fn byte_range(chunk: &ColumnChunkMetaData) -> Range<u64> {
    let (start, length) = chunk.byte_range();
    start..start + length
}

/// One for each block of `bytes`, which begin where a block does.
pub fn checksums_of(bytes: &[u8]) -> impl Iterator<Item = Checksum> {
    bytes.chunks(BLOCK_BYTES as usize).map(|block| (xxh3_64(block) as u32).to_le_bytes())
}

pub fn footer_entry(checksums: &[Checksum]) -> KeyValue {
    KeyValue::new(FOOTER_KEY.into(), BASE64_STANDARD.encode(checksums.as_flattened()))
}

impl ChunkChecksums {
    /// The footer itself must have been checked.
    pub fn of(metadata: &ParquetMetaData) -> Self {
        let mut entries = metadata.file_metadata().key_value_metadata().into_iter().flatten();
        let listed = entries.find(|entry| entry.key == FOOTER_KEY).and_then(|entry| entry.value.as_deref());
        let decoded = BASE64_STANDARD.decode(listed.unwrap_or_default()).unwrap_or_default();
        let checksums = decoded.as_chunks().0.to_vec();

        let mut chunks = Vec::new();
        let mut first_block = 0;
        for chunk in metadata.row_groups().iter().flat_map(|group| group.columns()) {
            let bytes = byte_range(chunk);
            let end_block = first_block + (bytes.end - bytes.start).div_ceil(BLOCK_BYTES) as usize;
            chunks.push(Chunk { bytes, blocks: first_block..end_block });
            first_block = end_block;
        }
        if first_block == checksums.len() { Self { chunks, checksums } } else { Self::default() }
    }

    fn overlapping(&self, range: &Range<u64>) -> &[Chunk] {
        let start = self.chunks.partition_point(|chunk| chunk.bytes.end <= range.start);
        let end = self.chunks.partition_point(|chunk| chunk.bytes.start < range.end);
        &self.chunks[start..end.max(start)]
    }

    /// `range`, extended to take in the whole of each block that it touches.
    pub fn widen(&self, range: &Range<u64>) -> Range<u64> {
        let chunks = self.overlapping(range);
        let mut widened = range.clone();
        if let Some(first) = chunks.first() {
            widened.start -= range.start.saturating_sub(first.bytes.start) % BLOCK_BYTES;
        }
        if let Some(last) = chunks.last() {
            let block_end = last.bytes.start + (range.end - last.bytes.start).next_multiple_of(BLOCK_BYTES);
            widened.end = range.end.max(block_end.min(last.bytes.end));
        }
        widened
    }

    /// Whether `bytes` are as they were written. They are a [widened](Self::widen) range from `start` on.
    pub fn matches(&self, start: u64, bytes: &[u8]) -> bool {
        let end = start + bytes.len() as u64;
        self.overlapping(&(start..end)).iter().all(|chunk| {
            let from = start.max(chunk.bytes.start);
            let to = end.min(chunk.bytes.end);
            let first_block = chunk.blocks.start + ((from - chunk.bytes.start) / BLOCK_BYTES) as usize;
            let found = checksums_of(&bytes[(from - start) as usize..(to - start) as usize]);
            found.zip(&self.checksums[first_block..]).all(|(found, written)| found == *written)
        })
    }

    pub fn of_chunk(&self, chunk: &ColumnChunkMetaData) -> Option<Vec<Checksum>> {
        let chunk = self.overlapping(&byte_range(chunk)).first()?;
        Some(self.checksums[chunk.blocks.clone()].to_vec())
    }
}
