//! Turns changes into a journal's files.

use arrow::datatypes::{Schema, SchemaRef};
use rayon::prelude::*;

use super::admission::AdmissionCheck;
use super::columns::AdmittedBlock;
use super::state::{FileStats, JournalFile};
use crate::error::Result;
use crate::model::budget::MemoryBudget;
use crate::model::change::{ChangeColumns, Truncate};
use crate::model::order::is_keyless;
use crate::model::sorted::SortedBatch;
use crate::storage::{FileWriter, Uploads};

/// Changes in key order, as pieces of one file each.
pub struct Run {
    pub pieces: Vec<SortedBatch>,
    pub truncates: Vec<Truncate>,
}

impl Run {
    /// Merges the `blocks` under the journal's columns, and checks the order of each key's changes.
    pub fn sort(
        blocks: Vec<AdmittedBlock>,
        schema: &SchemaRef,
        budget: MemoryBudget,
        check: &AdmissionCheck,
    ) -> Result<Self> {
        let rows = blocks.iter().map(|admitted| admitted.block.len()).sum();
        let block_bytes: usize = blocks.iter().map(|admitted| admitted.block.bytes()).sum();
        let parts = blocks
            .into_par_iter()
            .map(|block| block.conform(schema, check.source()))
            .collect::<Result<Vec<_>>>()?;
        // The columns that a block lacked take room now.
        let bytes = block_bytes.max(parts.iter().map(SortedBatch::bytes).sum());
        let pieces = SortedBatch::merge_into_pieces(schema, parts, budget.file_rows(rows, bytes))?;
        pieces.par_iter().try_for_each(|piece| check.check_for_reset(piece))?;
        // Truncates have no key, and so sort first.
        let truncates = match pieces.first() {
            Some(first) if is_keyless(first.keys.value(0)) => {
                ChangeColumns::of(&first.batch)?.truncates().collect()
            }
            _ => Vec::new(),
        };
        Ok(Self { pieces, truncates })
    }
}

pub(super) fn new_writer<'a>(schema: &Schema, key: &'a [String], size: usize) -> Result<FileWriter<'a>> {
    Ok(FileWriter::new(schema, key, size)?.with_packed_integers())
}

/// `rows` must not be empty.
pub fn write_file(rows: &SortedBatch, key: &[String], uploads: &Uploads) -> Result<JournalFile> {
    write_file_with_stats(rows, FileStats::of(rows)?, key, uploads)
}

pub(super) fn write_file_with_stats(
    rows: &SortedBatch,
    stats: FileStats,
    key: &[String],
    uploads: &Uploads,
) -> Result<JournalFile> {
    // Delta reads a column that a file lacks as NULL.
    let columns = rows.batch.schema_ref().fields().iter().zip(rows.batch.columns());
    let filled =
        columns.filter(|(field, array)| array.null_count() < array.len() || key.contains(field.name()));
    let schema = Schema::new(filled.map(|(field, _)| field.clone()).collect::<Vec<_>>());
    let mut writer = new_writer(&schema, key, stats.bytes / 3)?;
    writer.add_batch(&rows.batch)?;
    writer.finish()?.upload(uploads, stats)
}
