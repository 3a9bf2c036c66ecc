//! Has executors write decoded changes as runs of the journal.
//!
//! The changes wait in *staging* files until the client has given them their ids and settled the journal's
//! columns. Each staging file then becomes one run.

use std::ops::Range;

use arrow::array::{Array, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use indexmap::IndexMap;
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::job::{JobKind, TaskSpec};
use crate::error::Result;
use crate::journal::{
    AdmissionCheck, AdmittedBlock, Appender, BlockPlacement, JournalFile, JournalSnapshot, MostSkew, Run,
    SortedBlock, write_file,
};
use crate::model::budget::MemoryBudget;
use crate::model::change::Truncate;
use crate::model::ipc::{IpcBatch, pack, unpack};
use crate::storage::{Uploads, sidecar};

/// One block in a staging file.
#[derive(Clone, Serialize, Deserialize)]
pub struct StagedBlock {
    pub file: String,
    bytes: Range<usize>,
    rows: usize,
    /// A few of its rows, with a value of each column that has any. They stand for it in choosing types.
    sample: IpcBatch,
}

/// Writes the `blocks` to one staging file.
pub fn stage(blocks: &[SortedBlock], uploads: &Uploads) -> Result<Vec<StagedBlock>> {
    if blocks.is_empty() {
        return Ok(Vec::new());
    }
    let packed = blocks.par_iter().map(|block| pack(&block.rows().batch)).collect::<Result<Vec<_>>>()?;
    let file = sidecar::write(uploads, "arrows", packed.concat())?;
    let mut staged = Vec::new();
    let mut start = 0;
    for (block, bytes) in blocks.iter().zip(&packed) {
        let end = start + bytes.len();
        let sample = IpcBatch(rows_with_first_values(&block.rows().batch)?);
        staged.push(StagedBlock { file: file.clone(), bytes: start..end, rows: block.len(), sample });
        start = end;
    }
    Ok(staged)
}

/// The rows in which some column has its first value.
fn rows_with_first_values(rows: &RecordBatch) -> Result<RecordBatch> {
    let first_value = |array: &dyn Array| match array.logical_nulls() {
        Some(nulls) => nulls.valid_indices().next(),
        None if array.is_empty() => None,
        None => Some(0),
    };
    let first_rows = rows.columns().iter().filter_map(|array| first_value(array)).unique();
    Ok(take_record_batch(rows, &UInt32Array::from_iter_values(first_rows.map(|row| row as u32)))?)
}

/// The staged blocks that a batch has taken: by file, where each lies in it and its place in the journal.
#[derive(Default, Serialize, Deserialize)]
pub struct StagedRuns(IndexMap<String, Vec<(Range<usize>, BlockPlacement)>>);

impl StagedRuns {
    pub fn assign_ids(&mut self, block: StagedBlock, appender: &mut Appender) -> Result<()> {
        let placement = appender.assign_ids(&block.sample.0, block.rows)?;
        if block.rows > 0 {
            self.0.entry(block.file).or_default().push((block.bytes, placement));
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct JournalSpec {
    journal: JournalSnapshot,
    schema: SchemaRef,
    key: Vec<String>,
    most_skew: Option<MostSkew>,
    /// The client's, so that files have the size that it would give them.
    budget: MemoryBudget,
    runs: StagedRuns,
}

#[derive(Serialize, Deserialize)]
pub struct WrittenRun {
    files: Vec<JournalFile>,
    truncates: Vec<Truncate>,
}

impl Cluster {
    pub(super) fn write_runs(
        &self,
        runs: StagedRuns,
        appender: &mut Appender,
        most_skew: Option<MostSkew>,
        budget: MemoryBudget,
    ) -> Result<()> {
        let spec = JournalSpec {
            journal: appender.base().clone(),
            schema: appender.schema(),
            key: appender.key(),
            most_skew,
            budget,
            runs,
        };
        for run in self.run_job(&spec, spec.journal.location())? {
            appender.adopt(run.files, run.truncates);
        }
        Ok(())
    }
}

impl TaskSpec for JournalSpec {
    const KIND: JobKind = JobKind::Journal;
    type Output = WrittenRun;

    fn tasks(&self) -> usize {
        self.runs.0.len()
    }

    fn run(mut self, task: usize, uploads: &Uploads, _: MemoryBudget) -> Result<WrittenRun> {
        let (file, blocks) = self.runs.0.swap_remove_index(task).unwrap_or_default();
        let bytes = sidecar::read(self.journal.location(), &file)?;
        let blocks = blocks.into_par_iter().map(|(range, placement)| {
            Ok(AdmittedBlock {
                block: SortedBlock::of_numbered(unpack(&bytes[range])?, &self.key)?,
                placement,
            })
        });
        let blocks = blocks.collect::<Result<Vec<_>>>()?;
        drop(bytes);
        let check = AdmissionCheck::new(self.journal, self.most_skew)?;
        let run = Run::sort(blocks, &self.schema, self.budget, &check)?;
        let files =
            run.pieces.into_par_iter().with_max_len(1).map(|piece| write_file(&piece, &self.key, uploads));
        Ok(WrittenRun { files: files.collect::<Result<_>>()?, truncates: run.truncates })
    }
}
