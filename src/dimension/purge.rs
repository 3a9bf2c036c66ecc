//! Takes the rows of the keys that its journal has forgotten out of a dimension.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::state::{DimensionFile, FileKind, FileStats};
use super::stored::{read_rows, write_file};
use super::{DimensionTable, Pending, UpdateOptions, moves, prepare_update};
use crate::error::Result;
use crate::journal::{ForgottenKeys, JournalSnapshot};
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch};
use crate::rules::{AddedColumns, Rules};
use crate::storage::{FileRef, Operation, Scrubbed, Uploads};

#[derive(Default)]
pub struct Purged {
    pub rows: usize,
    pub scrubbed: Scrubbed,
}

/// Applies the journal's erasures to the table, and deletes its earlier versions. It finishes an erasure
/// that was stopped, and does nothing if the table has had them all.
pub fn purge(
    table: &mut DimensionTable,
    journal: &JournalSnapshot,
    options: UpdateOptions,
) -> Result<Purged> {
    let source = journal.state();
    let mut rows = 0;
    if let Some(state) = table.state()
        && state.journal_id == source.id
        && state.erasures != source.erasures.count
    {
        let forgotten = journal.forgotten_keys()?;
        let rules = state.rules.clone();
        rows = if rules.is_joined() && state.revision != source.revision {
            // Its own keys go first, so that no move names them. The replay then takes out what other feeds
            // have erased, and only that completes the erasure.
            let erasures_so_far = state.erasures;
            commit_erasure(table, journal, &forgotten, erasures_so_far)?
                + replay_without_erased(table, journal, &rules, options)?
        } else if rules.looks_across_lives() && forgotten.lets_keys_live_again() {
            replay_without_erased(table, journal, &rules, options)?
        } else {
            commit_erasure(table, journal, &forgotten, source.erasures.count)?
        };
    }
    Ok(Purged { rows, scrubbed: table.scrub()? })
}

/// Without a key's earlier lives its later rows may change too, as their numbers do. Returns how many rows have gone.
fn replay_without_erased(
    table: &mut DimensionTable,
    journal: &JournalSnapshot,
    rules: &Rules,
    options: UpdateOptions,
) -> Result<usize> {
    let Some(update) = prepare_update(table, journal, rules, options)? else { return Ok(0) };
    table.commit(update.commit)?;
    Ok(update.counts.rows_lost as usize)
}

/// Records that the table has had this count of `erasures`, and returns how many rows have gone.
fn commit_erasure(
    table: &mut DimensionTable,
    journal: &JournalSnapshot,
    forgotten: &ForgottenKeys,
    erasures: u64,
) -> Result<usize> {
    let mut commit = table.begin(Operation::Delete("erasure"))?;
    let key = commit.state.key.clone();
    let added = commit.state.rules.added_columns();
    let purge = FilePurge { table, key: &key, added: &added, forgotten, uploads: &commit.uploads };
    let listed = table.files().iter().filter(|file| file.stats.kind != FileKind::UnknownMember);
    let listed = listed.map(|file| (&file.file, Some(&file.stats)));
    let files: Vec<_> = listed.chain(table.foreign_files().map(|file| (file, None))).collect();
    let outcomes =
        files.par_iter().map(|(file, stats)| purge.run(file, *stats)).collect::<Result<Vec<_>>>()?;

    let mut rows = 0;
    for ((file, _), outcome) in files.into_iter().zip(outcomes) {
        let Some(purged) = outcome else { continue };
        rows += purged.erased_rows;
        commit.removed.push(file.clone());
        commit.added.extend(purged.successor);
    }
    commit.state.moves = moves::rewrite(table, &commit.state, &added, forgotten, &commit.uploads)?;
    commit.state.id_log.clear();
    commit.state.erasures = erasures;
    commit.state.pending =
        Pending::among(&journal.until(commit.state.last_change_id), commit.state.horizon())?;
    // Even if no row goes: a consumer may hold one whose delete the journal no longer has.
    commit.state.generation += 1;
    commit.is_erasure = true;
    table.commit(commit)?;
    Ok(rows)
}

struct FilePurge<'a> {
    table: &'a DimensionTable,
    key: &'a [String],
    added: &'a AddedColumns,
    forgotten: &'a ForgottenKeys,
    uploads: &'a Uploads,
}

struct PurgedFile {
    erased_rows: usize,
    successor: Option<DimensionFile>,
}

impl FilePurge<'_> {
    /// `None` if the file can stay. Another engine's file has no `stats`.
    fn run(&self, file: &FileRef, stats: Option<&FileStats>) -> Result<Option<PurgedFile>> {
        let schema = self.table.schema();
        let names = self.key.iter().chain([&self.added.id, &self.added.valid_from]);
        let identity =
            schema.project(&names.map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()?)?;
        // A row that is only marked as deleted is still in the file.
        let without_marks = FileRef::new(&file.name, file.size);
        let (_, erased_rows) = self.remaining_rows(&without_marks, &Arc::new(identity))?;
        // The log has a file's bounds, which can outlast the row that they came from.
        let is_forgotten = |key: &[u8]| self.forgotten.reach(key).is_some();
        let has_forgotten_bound =
            stats.is_some_and(|stats| is_forgotten(&stats.keys.min) || is_forgotten(&stats.keys.max));
        if erased_rows == 0 && !has_forgotten_bound {
            return Ok(None);
        }
        let (rows, erased_rows) = self.remaining_rows(file, schema)?;
        let kind = stats.map_or(FileKind::History, |stats| stats.kind);
        let successor = if rows.len() == 0 {
            None
        } else {
            Some(write_file(&rows.batch, self.key, self.added, kind, self.uploads)?)
        };
        Ok(Some(PurgedFile { erased_rows, successor }))
    }

    /// The rows that stay, and how many go.
    fn remaining_rows(&self, file: &FileRef, schema: &SchemaRef) -> Result<(SortedBatch, usize)> {
        let rows = read_rows(
            self.table.location(),
            &[file],
            schema,
            self.key,
            KeySelection::Range(&KeyRange::default()),
        )?;
        let ids = self.added.ids(&rows.batch)?;
        let starts = self.added.starts(&rows.batch)?;
        let remaining = rows.filter(|row| {
            !self.forgotten.covers_version(rows.keys.value(row), ids.value(row), starts.value(row))
        })?;
        let erased_rows = rows.len() - remaining.len();
        Ok((remaining, erased_rows))
    }
}
