//! Decodes blocks on every core, as many as memory has room for.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::batch::Batch;
use crate::error::Result;
use crate::format::{Block, Context, Decoded, Decoder};
use crate::journal::Chunk;

/// Passes on those of a block's changes that are to be journaled.
pub type Sieve<'a> = &'a (dyn Fn(RecordBatch) -> Result<RecordBatch> + Sync);

/// What one block held. Its changes have moved from `decoded` to `chunks`.
pub struct Read {
    pub decoded: Decoded,
    pub chunks: Vec<Chunk>,
    pub rows: usize,
}

/// Decodes for one batch, with the columns that it has when the wave begins.
pub struct Decoding<'a> {
    decoder: &'a Decoder,
    sieve: Sieve<'a>,
    key: &'a [String],
    schema: SchemaRef,
    loaded_at: i64,
    rejects: AtomicU64,
    has_failed: AtomicBool,
}

impl<'a> Decoding<'a> {
    pub fn new(batch: &Batch<'a>, decoder: &'a Decoder, sieve: Sieve<'a>) -> Self {
        let (key, schema, loaded_at) = (&batch.feed.key, batch.appender.schema(), batch.loaded_at);
        Self { decoder, sieve, key, schema, loaded_at, rejects: 0.into(), has_failed: false.into() }
    }

    /// Whether the batch is sure to fail, so that further blocks are not worth reading.
    pub fn is_doomed(&self) -> bool {
        self.has_failed.load(Relaxed) || self.rejects.load(Relaxed) > self.decoder.max_rejects
    }

    pub fn decode(&self, block: Result<Block>) -> Result<Read> {
        let read = block.and_then(|block| {
            let context = Context { decoder: self.decoder, stored: &self.schema, loaded_at: self.loaded_at };
            let mut decoded = context.decode(&block)?;
            let rows = decoded.changes.iter().map(RecordBatch::num_rows).sum();
            let chunks =
                decoded.changes.drain(..).map(|changes| Chunk::new((self.sieve)(changes)?, self.key));
            Ok(Read { chunks: chunks.collect::<Result<_>>()?, decoded, rows })
        });
        let read = read.inspect_err(|_| self.has_failed.store(true, Relaxed))?;
        self.rejects.fetch_add(read.decoded.rejects.len() as u64, Relaxed);
        Ok(read)
    }
}

/// Decodes what `next` gives, until that is `None` or more than `room` bytes are decoded. `next`
/// hears how many are so far. The results are in its order, each with the label that it came with.
pub fn wave<'a, L: Send>(
    room: usize,
    mut next: impl FnMut(usize) -> Option<(L, &'a Decoding<'a>, Result<Block>)> + Send,
) -> Vec<(L, Result<Read>)> {
    let bytes = AtomicUsize::new(0);
    let blocks =
        std::iter::from_fn(|| Some(bytes.load(Relaxed)).filter(|bytes| *bytes <= room).and_then(&mut next));
    let decoded = blocks.fuse().enumerate().par_bridge().map(|(number, (label, decoding, block))| {
        let read = decoding.decode(block);
        bytes.fetch_add(read.iter().flat_map(|read| &read.chunks).map(Chunk::size).sum(), Relaxed);
        (number, (label, read))
    });
    let mut results: Vec<_> = decoded.collect();
    results.sort_by_key(|(number, _)| *number);
    results.into_iter().map(|(_, result)| result).collect()
}
