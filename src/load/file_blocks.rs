//! The blocks of one file after another, and how far each file was read.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::decode::{BlockSource, Demand, NextBlock};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Container, Decoder, FileExtent, FileSplitter};
use crate::source::{FileLedger, FileProgress, ReadListener, SourceFile, fetch_ahead};

/// Which files to read.
#[derive(Clone, Copy)]
pub struct FileRead<'a> {
    pub files: &'a [SourceFile],
    /// For files of changes, which are read on from where they ended and may make several batches.
    /// `None` for files that are read whole, and belong in one batch.
    pub ledger: Option<&'a FileLedger>,
}

/// The files that have been read to their end.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct FinishedFiles {
    /// With what the ledger is to say of each.
    pub files: Vec<(String, FileProgress)>,
    /// The file and number of each line that an earlier load took for whole, and that has grown since.
    pub torn_lines: Vec<(String, i64)>,
}

pub struct FileBlocks<'a> {
    files: VecDeque<SourceFile>,
    ledger: Option<&'a FileLedger>,
    decoder: &'a Decoder,
    on_read: ReadListener,
    /// Asked after each file: whether to leave the rest for another batch.
    is_enough: &'a (dyn Fn(Demand) -> bool + Sync),
    open: Option<(SourceFile, FileSplitter)>,
    /// That of the last block.
    container: Option<Container>,
    finished: FinishedFiles,
}

impl<'a> FileBlocks<'a> {
    pub fn new(
        read: FileRead<'a>,
        decoder: &'a Decoder,
        on_read: ReadListener,
        is_enough: &'a (dyn Fn(Demand) -> bool + Sync),
    ) -> Self {
        Self {
            files: read.files.to_vec().into(),
            ledger: read.ledger,
            decoder,
            on_read,
            is_enough,
            open: None,
            container: None,
            finished: FinishedFiles::default(),
        }
    }

    pub fn into_finished(self) -> FinishedFiles {
        self.finished
    }

    fn advance(&mut self, demand: Demand) -> Result<NextBlock> {
        loop {
            if let Some((file, mut splitter)) = self.open.take() {
                let container = splitter.container();
                let last_container = self.container.replace(container);
                if last_container.is_some_and(|last| last != container) {
                    self.open = Some((file, splitter));
                    return Ok(NextBlock::Barrier);
                }
                if let Some(block) = splitter.next_block().map_err(|error| as_input_error(error, &file))? {
                    self.open = Some((file, splitter));
                    return Ok(NextBlock::Block { destination: 0, block: Ok(block) });
                }
                let progress = splitter.finish().map_err(|error| as_input_error(error, &file))?;
                self.finished.files.push((file.name.clone(), progress));
                if (self.is_enough)(demand) {
                    return Ok(NextBlock::End);
                }
            }
            fetch_ahead(self.files.make_contiguous())?;
            let Some(file) = self.files.pop_front() else { return Ok(NextBlock::End) };
            let extent = match self.ledger {
                Some(ledger) => FileExtent::Appended(ledger.get(&file.name)),
                None => FileExtent::Whole,
            };
            let splitter = FileSplitter::open(&file, extent, self.decoder, self.on_read.clone());
            let splitter = splitter.map_err(|error| as_input_error(error, &file))?;
            if let Some(line) = splitter.torn_line() {
                self.finished.torn_lines.push((file.name.clone(), line));
            }
            self.open = Some((file, splitter));
        }
    }
}

impl BlockSource for FileBlocks<'_> {
    fn next_block(&mut self, demand: Demand) -> Result<NextBlock> {
        if demand.is_hopeless {
            return Ok(NextBlock::End);
        }
        self.advance(demand).or_else(|error| {
            // It goes the way of a block, so that a bad record before it is the one that is reported.
            self.files.clear();
            Ok(NextBlock::Block { destination: 0, block: Err(error) })
        })
    }
}

fn as_input_error(error: Error, file: &SourceFile) -> Error {
    let hint = error.hint().unwrap_or("if the file is still being written, load again when it is complete");
    let hint = hint.to_owned();
    error.of_kind(ErrorKind::Input).with_hint(hint).at(&file.name)
}
