//! Has executors decode a feed's files. A task takes some small files, or its share of a large one's blocks.
//!
//! Executors run the same loop as a local load, but their changes go to staging files. The client takes
//! all that they found in the order of the blocks, and so ends as a local load would.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::job::{JobKind, TaskSpec};
use super::journal_job::{StagedBlock, StagedRuns, stage};
use crate::config::Feed;
use crate::error::{Error, Result};
use crate::format::{Decoder, InputKind};
use crate::journal::{AdmissionCheck, JournalSnapshot, MostSkew, SortedBlock};
use crate::load::{
    Batch, BlockDecoder, BlockSource, Demand, Destination, FileBlocks, FileRead, FinishedFiles, NextBlock,
    PreparedBlock, RemoteDecoder, RowFingerprinter, UnchangedRowFilter, decode_into,
};
use crate::model::budget::MemoryBudget;
use crate::source::{FileLedger, SourceFile, changed_while_read};
use crate::storage::{Uploads, sidecar};

/// Each task makes at least one run, and merging costs more the more runs there are. So the input is
/// divided into about this many tasks, however large it is, and into none of fewer than this many bytes.
const TASKS: u64 = 32;
const LEAST_TASK_BYTES: u64 = 32 << 20;
/// Each task with a share of a text file reads all of it, though it decodes only its own blocks.
const MOST_SHARES: u64 = 8;

#[derive(Clone, Serialize, Deserialize)]
struct Task {
    files: Range<usize>,
    /// The blocks of those files are dealt out in turn to this many tasks.
    shares: usize,
    /// Which of those this one is, from 0.
    share: usize,
}

#[derive(Serialize, Deserialize)]
pub struct DecodeSpec {
    /// As written, so that each process reads `${NAME}` from its own environment.
    feed: String,
    input_kind: InputKind,
    files: Vec<SourceFile>,
    ledger: Option<FileLedger>,
    /// For an extract, with the name of the file that has the hashes of the table's rows.
    filter: Option<(RowFingerprinter, String)>,
    journal: JournalSnapshot,
    schema: SchemaRef,
    loaded_at: i64,
    most_skew: Option<MostSkew>,
    tasks: Vec<Task>,
}

#[derive(Serialize, Deserialize)]
pub struct TaskOutput {
    /// The task's own blocks in order. An error is the last.
    blocks: Vec<Result<DecodedAndStaged>>,
    finished: FinishedFiles,
    /// For an extract: the file that says which of the table's rows the task has met unchanged.
    seen_file: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct DecodedAndStaged {
    decoded: PreparedBlock,
    staged: Vec<StagedBlock>,
}

impl RemoteDecoder for Cluster {
    fn read_files(&self, read: FileRead, batch: &mut Batch) -> Result<FinishedFiles> {
        let extension = |file: &SourceFile| file.plain_name().rsplit('.').next().map(str::to_owned);
        let mut finished = FinishedFiles::default();
        // How one kind of file is read depends on the columns that the kind before it has left.
        for files in read.files.chunk_by(|a, b| extension(a) == extension(b)) {
            let part = self.read_files_of_one_kind(FileRead { files, ..read }, batch)?;
            finished.files.extend(part.files);
            finished.torn_lines.extend(part.torn_lines);
        }
        Ok(finished)
    }
}

impl Cluster {
    fn read_files_of_one_kind(&self, read: FileRead, batch: &mut Batch) -> Result<FinishedFiles> {
        let budget = batch.context().command.budget;
        let decoder = batch.block_decoder();
        let scratch = Uploads::new(batch.appender().base().location());
        let spec = DecodeSpec::new(read, batch, &scratch)?;
        let mut outputs = self.run_job(&spec, scratch.location())?;
        let staged =
            outputs.iter().flat_map(|output| output.blocks.iter().flatten()).flat_map(|block| &block.staged);
        scratch.adopt(itertools::Itertools::dedup(staged.map(|block| block.file.clone())));
        scratch.adopt(outputs.iter().filter_map(|output| output.seen_file.clone()));

        let mut blocks = Vec::new();
        for (task, output) in spec.tasks.iter().zip(&mut outputs) {
            for (index, block) in output.blocks.drain(..).enumerate() {
                blocks.push(((task.files.start, index, task.share), block));
            }
        }
        blocks.sort_by_key(|(order, _)| *order);
        let mut runs = StagedRuns::default();
        for (_, block) in blocks {
            let DecodedAndStaged { decoded, staged } = block?;
            batch.accept(decoded)?;
            for block in staged {
                runs.assign_ids(block, batch.appender_mut())?;
            }
        }
        if let Some(filter) = &decoder.unchanged_rows {
            for name in outputs.iter().filter_map(|output| output.seen_file.as_ref()) {
                filter.add_seen_bits(&sidecar::read_numbers::<Vec<_>>(scratch.location(), name)?);
            }
        }
        let finished = spec.finished_files(outputs)?;
        self.write_runs(runs, batch.appender_mut(), spec.most_skew, budget)?;
        Ok(finished)
    }
}

impl DecodeSpec {
    fn new(read: FileRead, batch: &Batch, scratch: &Uploads) -> Result<Self> {
        let decoder = batch.block_decoder();
        let mut filter = None;
        if let Some((fingerprinter, hashes)) =
            decoder.unchanged_rows.as_deref().map(UnchangedRowFilter::parts)
        {
            filter = Some((fingerprinter.clone(), sidecar::write_numbers(scratch, hashes.iter().copied())?));
            scratch.wait()?;
        }
        Ok(Self {
            feed: batch.feed().written.to_string(),
            input_kind: decoder.decoder.reading.clone(),
            files: read.files.to_vec(),
            ledger: read.ledger.map(|ledger| entries_of(ledger, read.files)),
            filter,
            journal: batch.appender().base().clone(),
            schema: decoder.schema,
            loaded_at: decoder.loaded_at,
            most_skew: decoder.admission.most_skew(),
            tasks: divide_into_tasks(read.files, batch.context().command.budget),
        })
    }

    /// Tasks that share a file must all have read the same version of it, to its end.
    fn finished_files(&self, outputs: Vec<TaskOutput>) -> Result<FinishedFiles> {
        let mut finished = FinishedFiles::default();
        for (index, (task, output)) in self.tasks.iter().zip(&outputs).enumerate() {
            if output.finished != outputs[index - task.share].finished {
                return Err(changed_while_read().at(&self.files[task.files.start].name));
            }
            if task.share == 0 {
                finished.files.extend(output.finished.files.iter().cloned());
                finished.torn_lines.extend(output.finished.torn_lines.iter().cloned());
            }
        }
        if finished.files.len() < self.files.len() {
            return Err(Error::storage("an executor did not read its files to their end"));
        }
        Ok(finished)
    }
}

fn entries_of(ledger: &FileLedger, files: &[SourceFile]) -> FileLedger {
    let mut entries = FileLedger::default();
    for file in files {
        if let Some(progress) = ledger.get(&file.name) {
            entries.record(file.name.clone(), progress.clone());
        }
    }
    entries
}

fn divide_into_tasks(files: &[SourceFile], budget: MemoryBudget) -> Vec<Task> {
    let total_bytes: u64 = files.iter().map(|file| file.version.size).sum();
    let task_bytes = (total_bytes / TASKS).max(LEAST_TASK_BYTES.min(budget.memory as u64 / 64)).max(1);
    let mut tasks = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (end, file) in (1..).zip(files) {
        bytes += file.version.size;
        if files.get(end).is_none_or(|next| bytes + next.version.size > task_bytes) {
            let shares = (bytes / task_bytes).clamp(1, MOST_SHARES) as usize;
            tasks.extend((0..shares).map(|share| Task { files: start..end, shares, share }));
            start = end;
            bytes = 0;
        }
    }
    tasks
}

impl TaskSpec for DecodeSpec {
    const KIND: JobKind = JobKind::Decode;
    type Output = TaskOutput;

    fn tasks(&self) -> usize {
        self.tasks.len()
    }

    fn run(self, task: usize, uploads: &Uploads, budget: MemoryBudget) -> Result<TaskOutput> {
        let task = &self.tasks[task];
        let feed: Feed = toml::from_str(&self.feed).map_err(|error| Error::usage(error.message()))?;
        let mut filter = None;
        if let Some((fingerprinter, file)) = self.filter {
            let hashes = sidecar::read_numbers(self.journal.location(), &file)?;
            filter = Some(Arc::new(UnchangedRowFilter::from_parts(fingerprinter, hashes)));
        }
        let decoder = BlockDecoder {
            decoder: Arc::new(Decoder::new(&feed, self.input_kind)?),
            unchanged_rows: filter.clone(),
            admission: Arc::new(AdmissionCheck::new(self.journal, self.most_skew)?),
            schema: self.schema,
            loaded_at: self.loaded_at,
        };
        let read = FileRead { files: &self.files[task.files.clone()], ledger: self.ledger.as_ref() };
        let files = FileBlocks::new(read, &decoder.decoder, Arc::new(|_| ()), &|_| false);
        let mut share = ShareOfBlocks { files, task, next_number: 0 };
        let mut staging =
            Staging { decoder: &decoder, uploads, waiting: Vec::new(), blocks: Vec::new(), rejects: 0 };
        let outcome = decode_into(&mut share, &mut staging, budget.read_bytes());
        staging.spill()?;

        let mut blocks: Vec<_> = staging.blocks.into_iter().map(Ok).collect();
        if let Err(error) = outcome {
            blocks.push(Err(error));
        }
        let seen_file =
            filter.map(|filter| sidecar::write_numbers(uploads, filter.seen_bits())).transpose()?;
        Ok(TaskOutput { blocks, finished: share.files.into_finished(), seen_file })
    }
}

/// Passes over the blocks that are other tasks'.
struct ShareOfBlocks<'a> {
    files: FileBlocks<'a>,
    task: &'a Task,
    next_number: usize,
}

impl BlockSource for ShareOfBlocks<'_> {
    fn next_block(&mut self, demand: Demand) -> Result<NextBlock> {
        loop {
            let next = self.files.next_block(demand)?;
            let NextBlock::Block { block: Ok(_), .. } = next else { return Ok(next) };
            let is_ours = self.next_number % self.task.shares == self.task.share;
            self.next_number += 1;
            if is_ours {
                return Ok(next);
            }
        }
    }
}

/// Writes what a task decodes to staging files.
struct Staging<'a> {
    decoder: &'a BlockDecoder,
    uploads: &'a Uploads,
    waiting: Vec<PreparedBlock>,
    blocks: Vec<DecodedAndStaged>,
    rejects: u64,
}

impl Destination for Staging<'_> {
    fn block_decoder(&self) -> BlockDecoder {
        self.decoder.clone()
    }

    fn accept(&mut self, changes: PreparedBlock) -> Result<()> {
        if !changes.is_open_line {
            self.rejects += changes.diagnostics.rejects.len() as u64;
        }
        self.waiting.push(changes);
        // The client meets those records before this error, and reports them in its place.
        if self.rejects > self.decoder.decoder.max_rejects {
            Err(Error::input("too many records are bad"))
        } else {
            Ok(())
        }
    }

    fn held_bytes(&self) -> usize {
        self.waiting.iter().flat_map(|changes| &changes.sorted).map(SortedBlock::bytes_while_sorted).sum()
    }

    fn spill(&mut self) -> Result<()> {
        let counts: Vec<_> = self.waiting.iter().map(|changes| changes.sorted.len()).collect();
        let sorted: Vec<_> = self.waiting.iter_mut().flat_map(|changes| changes.sorted.drain(..)).collect();
        let mut staged = stage(&sorted, self.uploads)?.into_iter();
        for (decoded, count) in self.waiting.drain(..).zip(counts) {
            self.blocks.push(DecodedAndStaged { decoded, staged: staged.by_ref().take(count).collect() });
        }
        Ok(())
    }
}
