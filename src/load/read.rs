//! Reads files into an appender, decoding on every core and within the memory allowed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use arrow::array::RecordBatch;
use rayon::prelude::*;

use super::capture::Batch;
use crate::error::{Error, Result};
use crate::format::{Block, Context, Decoded, Decoder, Splitter};
use crate::journal::Chunk;
use crate::source::{Ledger, Seen, SourceFile};

/// Passes on those of a block's changes that are to be journaled.
pub type Sieve<'a> = &'a (dyn Fn(RecordBatch) -> Result<RecordBatch> + Sync);

/// The blocks of one file after another.
struct Blocks<'a> {
    files: std::slice::Iter<'a, SourceFile>,
    decoder: &'a Decoder,
    earlier: Option<&'a Ledger>,
    on_read: Arc<dyn Fn(u64) + Send + Sync>,
    open: Option<(&'a SourceFile, Splitter)>,
    finished: Vec<(String, Seen)>,
    torn_lines: Vec<(String, i64)>,
}

impl Blocks<'_> {
    /// `None` after the last block, before a file of another `kind`, or before any file unless `takes_more`.
    fn next(&mut self, kind: &mut Option<u8>, takes_more: bool) -> Result<Option<Block>> {
        loop {
            if let Some((file, splitter)) = &mut self.open {
                if *kind.get_or_insert(splitter.kind()) != splitter.kind() {
                    return Ok(None);
                }
                if let Some(block) = splitter.next_block().map_err(|error| as_input(error, file))? {
                    return Ok(Some(block));
                }
            }
            self.finished
                .extend(self.open.take().map(|(file, splitter)| (file.name.clone(), splitter.finish())));
            let Some(file) = takes_more.then(|| self.files.next()).flatten() else { return Ok(None) };
            let earlier = self.earlier.and_then(|ledger| ledger.0.get(&file.name));
            let splitter = Splitter::open(file, earlier, self.decoder, self.on_read.clone())
                .map_err(|error| as_input(error, file))?;
            self.torn_lines.extend(splitter.torn_line.map(|line| (file.name.clone(), line)));
            self.open = Some((file, splitter));
        }
    }
}

fn as_input(error: Error, file: &SourceFile) -> Error {
    let hint = error
        .hint()
        .unwrap_or("if the file is still being written, load again when it is complete")
        .to_owned();
    Error::input(error.message()).with_hint(hint).at(&file.name)
}

struct Read {
    decoded: Decoded,
    chunks: Vec<Chunk>,
    rows: usize,
    /// The file, if the block is an open last line that is bad.
    bad_open_line: Option<Arc<str>>,
}

pub struct Reading<'a> {
    pub decoder: &'a Decoder,
    pub files: &'a [SourceFile],
    /// The ledger, if files that only grew are to be read on from where they ended.
    pub earlier: Option<&'a Ledger>,
    /// After this many spills no further file is begun, so that a backlog commits in steps.
    pub max_spills: usize,
    pub sieve: Sieve<'a>,
}

impl Reading<'_> {
    /// Returns how many of the files it has read.
    pub fn read_into(&self, batch: &mut Batch) -> Result<usize> {
        let mut blocks = Blocks {
            files: self.files.iter(),
            decoder: self.decoder,
            earlier: self.earlier,
            on_read: batch.on_read.clone(),
            open: None,
            finished: Vec::new(),
            torn_lines: Vec::new(),
        };
        let (mut spills, mut unfinished, mut set_aside) = (0, Vec::new(), Vec::new());
        loop {
            for read in self.read_wave(&mut blocks, batch, spills < self.max_spills) {
                let read = read?;
                let is_stalled = |name: &Arc<str>| {
                    let earlier = self.earlier.map(|ledger| ledger.0.get(&**name));
                    let file = self.files.iter().find(|file| *file.name == **name);
                    earlier.zip(file).is_none_or(|(seen, file)| {
                        file.is_standard_input() || seen.is_some_and(|seen| seen.is(file))
                    })
                };
                match read.bad_open_line {
                    Some(name) if read.decoded.rejects[0].problem.is_cut_short && !is_stalled(&name) => {
                        unfinished.push((name, read.decoded.rejects[0].line))
                    }
                    name => {
                        set_aside.extend(name);
                        batch.take(read.decoded, read.chunks, read.rows, self.decoder.max_rejects)?;
                    }
                }
            }
            if blocks.open.is_none() {
                break;
            }
            if batch.appender.room() == 0 {
                batch.appender.spill()?;
                spills += 1;
            }
        }
        for (name, seen) in &mut blocks.finished {
            seen.open_line_was_bad |= set_aside.iter().any(|own| **own == **name);
        }
        let count = blocks.finished.len();
        batch.files.extend(blocks.finished);
        batch.torn_lines.extend(blocks.torn_lines);
        for (name, line) in unfinished {
            batch
                .files
                .iter_mut()
                .filter(|(own, _)| **own == *name)
                .for_each(|(_, seen)| seen.leave_open_line());
            batch.warnings.push(format!(
                "{name}, line {line}: the last record is not complete, so it is left for the next load"
            ));
        }
        Ok(count)
    }

    /// Decodes blocks until memory is full or the kind of file changes, since how the next kind is
    /// read depends on the columns so far. The results are in the order of the blocks.
    fn read_wave(&self, blocks: &mut Blocks, batch: &Batch, takes_more: bool) -> Vec<Result<Read>> {
        let (schema, room) = (batch.appender.schema(), batch.appender.room());
        let context = Context { decoder: self.decoder, stored: &schema, loaded_at: batch.loaded_at };
        let (bytes, rejects, has_failed) = (AtomicUsize::new(0), AtomicU64::new(0), AtomicBool::new(false));
        let mut kind = None;
        let next = || {
            let is_over = has_failed.load(Relaxed)
                || rejects.load(Relaxed) > self.decoder.max_rejects
                || bytes.load(Relaxed) > room;
            let block = if is_over { None } else { blocks.next(&mut kind, takes_more).transpose() };
            has_failed.fetch_or(block.as_ref().is_some_and(Result::is_err), Relaxed);
            block
        };
        let decode = |block: Result<Block>| {
            let block = block?;
            let mut decoded = context.decode(&block)?;
            let rows = decoded.changes.iter().map(RecordBatch::num_rows).sum();
            let chunks =
                decoded.changes.drain(..).map(|changes| Chunk::new((self.sieve)(changes)?, batch.key));
            let chunks = chunks.collect::<Result<Vec<_>>>()?;
            let is_bad = block.is_open_line && rows == 0 && !decoded.rejects.is_empty();
            bytes.fetch_add(chunks.iter().map(Chunk::size).sum(), Relaxed);
            rejects.fetch_add(decoded.rejects.len() as u64, Relaxed);
            Ok(Read { decoded, chunks, rows, bad_open_line: is_bad.then_some(block.origin) })
        };
        let mut results: Vec<_> = (std::iter::from_fn(next).enumerate().par_bridge())
            .map(|(number, block)| (number, decode(block).inspect_err(|_| has_failed.store(true, Relaxed))))
            .collect();
        results.sort_by_key(|(number, _)| *number);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
