//! Adds a batch of changes to a journal, in runs that fit in memory and in one commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::admission::AdmissionCheck;
use super::columns::{AdmittedBlock, BlockPlacement, JournalColumns};
use super::extract_files::{ExtractFile, ScopeAtTime};
use super::files::{Run, write_file_with_stats};
use super::key_sizes::check_key_sizes;
use super::rewrite::rewrite_files;
use super::sorted_block::{SortedBlock, spelled_as_in};
use super::{FileStats, Journal, JournalFile, JournalSnapshot, JournalState, Segment};
use crate::config::Feed;
use crate::error::Result;
use crate::model::budget::MemoryBudget;
use crate::model::change::source_fields;
use crate::model::row_sizes::least_value_bytes;
use crate::model::sorted::SortedBatch;
use crate::source::{FileLedger, SourcePosition};
use crate::storage::{Commit, Operation, Uploads, sidecar};

/// Collects a batch. Nothing that it writes is part of the journal before [`PendingAppend::commit`].
pub struct Appender {
    /// The journal as it was when the batch began.
    base: JournalSnapshot,
    state: JournalState,
    columns: JournalColumns,
    check: Arc<AdmissionCheck>,
    budget: MemoryBudget,
    /// The blocks of the next run, and what they take in memory.
    waiting: Vec<AdmittedBlock>,
    waiting_bytes: usize,
    waiting_rows: usize,
    written: Vec<WrittenFile>,
    uploads: Uploads,
}

struct WrittenFile {
    file: JournalFile,
    /// Kept while the whole batch fits in memory, so that the dimensions need not read it back.
    rows: Option<SortedBatch>,
    /// How many widenings the columns had had by then.
    widenings: usize,
}

impl WrittenFile {
    fn segment(&self) -> Segment {
        match &self.rows {
            Some(rows) => {
                Segment::in_memory(rows.clone(), self.file.stats.clone(), Some(self.file.file.clone()))
            }
            None => Segment::of_file(&self.file),
        }
    }
}

impl Appender {
    pub fn new(base: JournalSnapshot, feed: &Feed, check: Arc<AdmissionCheck>, budget: MemoryBudget) -> Self {
        let mut state = base.state().clone();
        if !base.exists() {
            state.id = uuid::Uuid::new_v4().to_string();
            state.key = feed.key.to_vec();
            state.order = feed.order();
        }
        Self {
            state,
            columns: JournalColumns::of(base.schema()),
            check,
            budget,
            waiting: Vec::new(),
            waiting_bytes: 0,
            waiting_rows: 0,
            written: Vec::new(),
            uploads: Uploads::new(base.location()),
            base,
        }
    }

    pub fn base(&self) -> &JournalSnapshot {
        &self.base
    }

    /// The state that will be committed.
    pub fn state(&self) -> &JournalState {
        &self.state
    }

    /// For what the caller knows of the source. The ids, the counts and the sidecars are the appender's business.
    pub fn state_mut(&mut self) -> &mut JournalState {
        &mut self.state
    }

    /// The journal's columns with all that was added so far.
    pub fn schema(&self) -> SchemaRef {
        self.columns.schema()
    }

    /// The key's columns as the journal spells them.
    pub fn key(&self) -> Vec<String> {
        spelled_as_in(&self.schema(), &self.state.key)
    }

    pub fn added_changes(&self) -> u64 {
        self.state.rows - self.base.state().rows
    }

    /// Whether any of the changes that were added had this one of the journal's columns.
    pub fn was_delivered(&self, column: &str) -> bool {
        self.columns.was_delivered(column)
    }

    /// The source's columns that are new to the journal.
    pub fn added_columns(&self) -> Vec<String> {
        let earlier = source_fields(self.base.schema()).count();
        source_fields(&self.schema()).skip(earlier).map(|field| field.name().clone()).collect()
    }

    /// The journal's columns that none of the changes that were added had.
    pub fn missing_columns(&self) -> Vec<String> {
        let names = source_fields(self.base.schema()).map(|field| field.name().clone());
        names.filter(|name| !self.was_delivered(name)).collect()
    }

    /// What the changes that are not written yet take in memory.
    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub fn add(&mut self, block: SortedBlock) -> Result<()> {
        let placement = self.assign_ids(&block.rows().batch, block.len())?;
        if block.len() > 0 {
            self.waiting_bytes += block.bytes_while_sorted();
            self.waiting_rows += block.len();
            self.waiting.push(AdmittedBlock { block, placement });
        }
        if self.least_run_bytes() > self.budget.sort_bytes().max(self.waiting_bytes) {
            self.spill()?;
        }
        Ok(())
    }

    /// In a run, each row has every column. That is far more than blocks take that each have a few of many.
    fn least_run_bytes(&self) -> usize {
        let schema = self.schema();
        self.waiting_rows
            * schema.fields().iter().map(|field| least_value_bytes(field.data_type())).sum::<usize>()
    }

    /// Hands out the ids for a block of `rows` changes like those in `sample`, and makes room for their columns.
    pub fn assign_ids(&mut self, sample: &RecordBatch, rows: usize) -> Result<BlockPlacement> {
        self.columns.admit(sample, &self.base)?;
        let first_id = self.state.last_change_id + 1;
        self.state.last_change_id += rows as i64;
        self.state.rows += rows as u64;
        Ok(BlockPlacement { first_id, source_columns: self.columns.source_count() })
    }

    /// Takes over the files that another process has written for blocks that [got their ids](Self::assign_ids) here.
    #[cfg(feature = "cluster")]
    pub fn adopt(&mut self, files: Vec<JournalFile>, truncates: Vec<crate::model::change::Truncate>) {
        self.uploads.adopt(files.iter().map(|file| file.name().to_owned()));
        let widenings = self.columns.widenings();
        self.written.extend(files.into_iter().map(|file| WrittenFile { file, rows: None, widenings }));
        self.state.truncates.extend(truncates);
    }

    pub fn add_rejects(&mut self, rejects: &RecordBatch) -> Result<()> {
        sidecar::append_rows(&self.uploads, &mut self.state.rejects, rejects)
    }

    pub fn set_ledger(&mut self, ledger: &FileLedger) -> Result<()> {
        self.state.set_ledger(ledger, &self.uploads)
    }

    pub fn set_scope_of_extract(&mut self, time: i64, hashes: BTreeSet<u64>) -> Result<()> {
        self.state.extract_scopes.insert(time, sidecar::write_numbers(&self.uploads, hashes.into_iter())?);
        Ok(())
    }

    pub fn add_extract_file(
        &mut self,
        origin: &str,
        loaded_at: i64,
        scopes: &BTreeSet<ScopeAtTime>,
    ) -> Result<()> {
        self.state.extract_files.push(ExtractFile::write(origin, loaded_at, scopes, &self.uploads)?);
        Ok(())
    }

    pub fn set_source_position(&mut self, mut position: SourcePosition) -> Result<()> {
        self.state.polled_rows = None;
        if let SourcePosition::Poll(watermark) = &mut position {
            let hashes = std::mem::take(&mut watermark.seen);
            self.state.polled_rows = Some(sidecar::write_numbers(&self.uploads, hashes.into_iter())?);
        }
        self.state.source = Some(position);
        Ok(())
    }

    /// Writes what is waiting as one run, and frees its memory.
    pub fn spill(&mut self) -> Result<()> {
        self.write_run()?;
        for written in &mut self.written {
            written.rows = None;
        }
        Ok(())
    }

    /// Writes what is waiting, and returns all the changes that were added, without the journal's earlier ones.
    pub fn flush(&mut self) -> Result<JournalSnapshot> {
        // After a spill, the memory is better spent on reading the runs back.
        if self.written.iter().any(|written| written.rows.is_none()) {
            self.spill()?;
            self.uploads.wait()?;
        } else {
            self.write_run()?;
        }
        Ok(self.snapshot_of(self.written.iter().map(WrittenFile::segment).collect()))
    }

    fn snapshot_of(&self, segments: Vec<Segment>) -> JournalSnapshot {
        JournalSnapshot::new(self.base.location(), &self.schema(), self.state.clone(), segments)
    }

    fn sort_run(&mut self) -> Result<Vec<(FileStats, SortedBatch)>> {
        self.state.key = self.key();
        self.waiting_bytes = 0;
        self.waiting_rows = 0;
        let run = Run::sort(std::mem::take(&mut self.waiting), &self.schema(), self.budget, &self.check)?;
        self.state.truncates.extend(run.truncates);
        let pieces = run.pieces.into_par_iter().map(|piece| Ok((FileStats::of(&piece)?, piece)));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        let written = self.written.iter().map(|written| &written.file.stats);
        check_key_sizes(
            written.chain(pieces.iter().map(|(stats, _)| stats)),
            self.base.stats(),
            self.budget,
        )?;
        Ok(pieces)
    }

    fn write_run(&mut self) -> Result<()> {
        let pieces = self.sort_run()?;
        let widenings = self.columns.widenings();
        let written = pieces.into_par_iter().with_max_len(1).map(|(stats, piece)| {
            Ok(WrittenFile {
                file: write_file_with_stats(&piece, stats, &self.state.key, &self.uploads)?,
                rows: Some(piece),
                widenings,
            })
        });
        let written = written.collect::<Result<Vec<_>>>()?;
        self.written.extend(written);
        Ok(())
    }

    /// Ends the batch. Its changes can then be read, while they are still being written.
    pub fn finish(mut self) -> Result<PendingAppend> {
        let mut unwritten = Vec::new();
        // A first load writes at once, so that its dimensions can copy the encoded column chunks.
        if self.base.is_empty() || !self.written.is_empty() || self.columns.widenings() > 0 {
            self.flush()?;
            self.uploads.wait()?;
        } else {
            unwritten = self.sort_run()?;
        }
        let mut earlier: Vec<_> = self.base.segments().cloned().collect();
        let mut removed = Vec::new();
        if self.columns.widenings() > 0 {
            removed.extend(earlier.iter().filter_map(Segment::file).cloned());
            self.widen_files(std::mem::take(&mut earlier))?;
        }
        let in_memory =
            unwritten.iter().map(|(stats, rows)| Segment::in_memory(rows.clone(), stats.clone(), None));
        let segments =
            earlier.into_iter().chain(self.written.iter().map(WrittenFile::segment)).chain(in_memory);
        let snapshot = self.snapshot_of(segments.collect());

        let operation =
            if removed.is_empty() { Operation::Append } else { Operation::Overwrite("a wider type") };
        let mut commit = Commit::new(operation, self.columns.schema(), self.state, self.uploads);
        commit.added = self.written.into_iter().map(|written| written.file).collect();
        commit.removed = removed;
        Ok(PendingAppend { snapshot, unwritten, commit })
    }

    /// Delta cannot mix types within a column, so a wider one means writing every earlier file again.
    fn widen_files(&mut self, mut narrow: Vec<Segment>) -> Result<()> {
        let widenings = self.columns.widenings();
        let outdated = self.written.extract_if(.., |written| written.widenings < widenings);
        narrow.extend(outdated.map(|written| Segment::of_file(&written.file)));
        let files = rewrite_files(&self.snapshot_of(narrow), self.budget, &self.uploads, Ok)?;
        self.written.extend(files.into_iter().map(|file| WrittenFile { file, rows: None, widenings }));
        self.uploads.wait()
    }
}

/// A whole batch, sorted and checked, that is yet to be committed.
pub struct PendingAppend {
    snapshot: JournalSnapshot,
    unwritten: Vec<(FileStats, SortedBatch)>,
    commit: Commit<JournalState, FileStats>,
}

impl PendingAppend {
    /// The journal's earlier changes together with the batch's.
    pub fn changes(&self) -> JournalSnapshot {
        self.snapshot.clone()
    }

    /// Writes the rest of the batch, and commits it together with the source's new position.
    pub fn commit(mut self, journal: &mut Journal) -> Result<()> {
        let key = &self.commit.state.key;
        let pieces = self.unwritten.into_par_iter().with_max_len(1);
        let files =
            pieces.map(|(stats, rows)| write_file_with_stats(&rows, stats, key, &self.commit.uploads));
        let files = files.collect::<Result<Vec<_>>>()?;
        self.commit.added.extend(files);
        journal.table.commit(self.commit)
    }
}
