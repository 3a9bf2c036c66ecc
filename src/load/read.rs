//! Reads files into a batch, and notes how far each was read.

use std::sync::Arc;

use super::batch::Batch;
use super::decode::{Decoding, Sieve, wave};
use crate::error::{Error, Result};
use crate::format::{Block, Decoder, Splitter};
use crate::source::{Ledger, Seen, SourceFile};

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

pub struct Reading<'a> {
    pub decoder: &'a Decoder,
    pub files: &'a [SourceFile],
    /// The ledger, if files that only grew are to be read on from where they ended.
    pub earlier: Option<&'a Ledger>,
    /// After this many spills no further file is begun, so that a backlog commits in steps.
    /// `None` if the files belong in one commit.
    pub max_spills: Option<usize>,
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
            // A wave also ends where the kind of file changes, since how the next kind is read
            // depends on the columns so far.
            let (decoding, mut kind, mut has_failed) =
                (Decoding::new(batch, self.decoder, self.sieve), None, false);
            let (run, began) = (batch.run, batch.began);
            let reads = wave(batch.appender.room(), |_| {
                let is_enough = |most| spills >= most || (blocks.open.is_some() && run.is_due(began));
                let takes_more = !self.max_spills.is_some_and(is_enough);
                let block = (!has_failed && !decoding.is_doomed())
                    .then(|| blocks.next(&mut kind, takes_more))?
                    .transpose()?;
                has_failed = block.is_err();
                let open_file =
                    block.as_ref().ok().filter(|block| block.is_open_line).map(|block| block.origin.clone());
                Some((open_file, &decoding, block))
            });
            for (open_file, read) in reads {
                let read = read?;
                let is_stalled = |name: &Arc<str>| {
                    let earlier = self.earlier.map(|ledger| ledger.0.get(&**name));
                    let file = self.files.iter().find(|file| *file.name == **name);
                    earlier.zip(file).is_none_or(|(seen, file)| {
                        file.is_standard_input() || seen.is_some_and(|seen| seen.is(file))
                    })
                };
                match open_file.filter(|_| read.rows == 0 && !read.decoded.rejects.is_empty()) {
                    Some(name) if read.decoded.rejects[0].problem.is_cut_short && !is_stalled(&name) => {
                        unfinished.push((name, read.decoded.rejects[0].line))
                    }
                    name => {
                        set_aside.extend(name);
                        batch.take(read, self.decoder.max_rejects)?;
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
}
