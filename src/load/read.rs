//! Reads files into a batch, and notes how far each was read.

use std::sync::Arc;

use super::batch::Batch;
use super::blocks::{Blocks, Finished, Reading};
use super::decode::{Read, wave};
use super::remote;
use crate::error::{Error, Result};
use crate::source::SourceFile;
use crate::storage::Executors;

/// The last lines without a line break that were bad.
#[derive(Default)]
struct OpenLines {
    /// Those that their writer may yet finish.
    unfinished: Vec<(Arc<str>, i64)>,
    set_aside: Vec<Arc<str>>,
}

impl Reading<'_> {
    /// Returns how many of the files it has read.
    pub fn read_into(&self, batch: &mut Batch) -> Result<usize> {
        let mut lines = OpenLines::default();
        let mut finished =
            match batch.run.executors.filter(|_| !self.files.iter().any(SourceFile::is_standard_input)) {
                Some(executors) => self.read_on(executors, batch, &mut lines)?,
                None => self.read_here(batch, &mut lines)?,
            };
        for (name, seen) in &mut finished.files {
            seen.open_line_was_bad |= lines.set_aside.iter().any(|own| **own == **name);
            if let Some((_, line)) = lines.unfinished.iter().find(|(own, _)| **own == **name) {
                seen.leave_open_line();
                batch.warnings.push(format!(
                    "{name}, line {line}: the last record is not complete, so it is left for the next load"
                ));
            }
        }
        let count = finished.files.len();
        batch.files.extend(finished.files);
        batch.torn_lines.extend(finished.torn_lines);
        Ok(count)
    }

    fn read_on(
        &self,
        executors: &dyn Executors,
        batch: &mut Batch,
        lines: &mut OpenLines,
    ) -> Result<Finished> {
        let (mut all, ending) = (Finished::default(), |file: &SourceFile| {
            file.plain_name().rsplit('.').next().map(str::to_owned)
        });
        // How one kind of file is read depends on the columns that the kind before it has left.
        for files in self.files.chunk_by(|a, b| ending(a) == ending(b)) {
            let (reads, finished) = remote::decode(executors, &Reading { files, ..*self }, batch)?;
            reads.into_iter().try_for_each(|read| self.take(read?, batch, lines))?;
            if finished.files.len() < files.len() {
                return Err(Error::storage("an executor did not read its files to their end"));
            }
            batch.appender.write_staged(executors)?;
            all.files.extend(finished.files);
            all.torn_lines.extend(finished.torn_lines);
        }
        Ok(all)
    }

    fn read_here(&self, batch: &mut Batch, lines: &mut OpenLines) -> Result<Finished> {
        let (mut blocks, mut spills) =
            (Blocks::new(self.files, self.decoder, self.earlier, batch.on_read.clone()), 0);
        loop {
            // A wave also ends where the kind of file changes, since how the next kind is read
            // depends on the columns so far.
            let (decoding, mut kind, mut has_failed) =
                (batch.decoding(self.decoder, self.sieve), None, false);
            let (run, began) = (batch.run, batch.began);
            let reads = wave(batch.appender.room(), |_| {
                let is_enough = |most| spills >= most || (blocks.is_within_a_file() && run.is_due(began));
                let takes_more = !self.max_spills.is_some_and(is_enough);
                let block = (!has_failed && !decoding.is_doomed())
                    .then(|| blocks.next(&mut kind, takes_more))?
                    .transpose()?;
                has_failed = block.is_err();
                Some(((), &decoding, block))
            });
            reads.into_iter().try_for_each(|((), read)| self.take(read?, batch, lines))?;
            if !blocks.is_within_a_file() {
                return Ok(blocks.finished);
            }
            if batch.appender.room() == 0 {
                batch.appender.spill()?;
                spills += 1;
            }
        }
    }

    fn take(&self, read: Read, batch: &mut Batch, lines: &mut OpenLines) -> Result<()> {
        let is_stalled = |name: &str| {
            let file = self.files.iter().find(|file| file.name == name);
            self.earlier.zip(file).is_none_or(|(ledger, file)| {
                file.is_standard_input() || ledger.0.get(name).is_some_and(|seen| seen.is(file))
            })
        };
        if let Some(bad) = read.decoded.rejects.first().filter(|_| read.is_open_line && read.rows == 0) {
            if bad.problem.is_cut_short && !is_stalled(&bad.origin) {
                lines.unfinished.push((bad.origin.clone(), bad.line));
                return Ok(());
            }
            lines.set_aside.push(bad.origin.clone());
        }
        batch.take(read, self.decoder.max_rejects)
    }
}
