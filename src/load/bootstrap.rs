//! Reads a feed's `bootstrap`, and refuses one that gives a key two rows at one time.

use std::sync::Arc;

use arrow::datatypes::DataType;
use rayon::prelude::*;

use super::batch::Batch;
use super::file_blocks::{FileRead, FinishedFiles};
use super::history_ends::{self, NARROW_ROW_BYTES};
use super::kept_ids;
use crate::config::Bootstrap;
use crate::error::{Error, Result};
use crate::format::{DecodeContext, Decoder, FileExtent, FileSplitter, InputKind};
use crate::journal::{JournalSnapshot, SortedBlock};
use crate::model::budget::MemoryBudget;
use crate::model::sorted::{KeySelection, SortedBatch, key_groups};
use crate::model::types::timestamp;
use crate::rules::ChangeOrder;
use crate::source::SourceFile;

/// How many of the offending keys a message lists.
const SHOWN_KEYS: usize = 5;

/// What a bootstrap's rows are.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// The table at one time, with one row for each key.
    Dump,
    /// Versions, several of which may have one key.
    History,
}

/// `first_changes` is the file that will be read next, if there is one.
pub fn read(
    options: &Bootstrap,
    files: &[SourceFile],
    first_changes: Option<&SourceFile>,
    batch: &mut Batch,
) -> Result<FinishedFiles> {
    let Some(first_file) = files.first() else {
        return Err(Error::input(format!("the bootstrap \"{}\" has no files", options.path))
            .with_hint("check its `path`"));
    };
    if !batch.appender().state().extracts.is_empty() {
        return Err(Error::usage(
            "a bootstrap must come before the first extract, and this feed has had extracts",
        )
        .with_hint(
            "deliver the dump as an extract with its date in its name, or load the source as a new feed",
        ));
    }
    batch.set_input_kind(input_kind(options, files, batch)?)?;
    // A dump in text has no types, and takes those of the changes. Whatever is wrong with these shows
    // when they are read for good.
    if batch.feed().format().has_envelope()
        && !first_file.plain_name().ends_with(".parquet")
        && let Some(file) = first_changes.filter(|file| !file.is_standard_input())
        && let Ok(blocks) = columns_of_first_block(file, batch)
    {
        for block in blocks {
            batch.appender_mut().add(block)?;
        }
    }
    let finished = batch.read_files(FileRead { files, ledger: None })?;

    let rows = batch.appender_mut().flush()?;
    let state = batch.appender_mut().state_mut();
    state.is_bootstrapped = true;
    state.bootstrap_time = rows.stats().map(|stats| stats.times.max).max();
    let shape = if options.time.is_some() { Shape::Dump } else { Shape::History };
    check_keys(&rows, shape, batch.context().command.budget)?;
    if options.keep_ids {
        kept_ids::reserve(&rows, batch)?;
    }
    Ok(finished)
}

fn input_kind(options: &Bootstrap, files: &[SourceFile], batch: &Batch) -> Result<InputKind> {
    Ok(match &options.time {
        Some(toml::Value::Integer(number)) => InputKind::Bootstrap(*number, DataType::Int64),
        Some(time) => InputKind::Bootstrap(batch.feed().instant("the bootstrap's time", time)?, timestamp()),
        None => history_ends::input_kind(options, history_ends::find(options, files, batch)?),
    })
}

/// The columns of the file's first changes, without their rows.
fn columns_of_first_block(file: &SourceFile, batch: &Batch) -> Result<Vec<SortedBlock>> {
    let decoder = Decoder::new(batch.feed(), InputKind::Changes)?;
    let mut splitter = FileSplitter::open(file, FileExtent::Appended(None), &decoder, Arc::new(|_| ()))?;
    let Some(block) = splitter.next_block()? else { return Ok(Vec::new()) };
    let context =
        DecodeContext { decoder: &decoder, stored: &batch.appender().schema(), loaded_at: batch.loaded_at() };
    let decoded = context.decode(&block)?;
    decoded.changes.iter().map(|changes| SortedBlock::new(changes.slice(0, 0), &batch.feed().key)).collect()
}

fn check_keys(rows: &JournalSnapshot, shape: Shape, budget: MemoryBudget) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let schema = rows.columns(if shape == Shape::History { &ChangeOrder::COLUMNS } else { &[] })?;
    let mut clashes = Vec::new();
    for range in rows.key_ranges(budget.small_read_bytes() / NARROW_ROW_BYTES)? {
        let mut parts = rows.read_parts(&schema, KeySelection::Range(&range))?;
        if !rows.is_one_run() {
            parts = vec![SortedBatch::merge(&schema, &parts)?];
        }
        let found = parts.par_iter().map(|part| clashing_keys(part, shape)).collect::<Result<Vec<_>>>()?;
        clashes.extend(found.into_iter().flatten());
    }
    if clashes.is_empty() {
        return Ok(());
    }
    let listed = clashes
        .iter()
        .take(SHOWN_KEYS)
        .map(|key| rows.describe_places_of(key))
        .collect::<Result<String>>()?;
    Err(match shape {
        Shape::History => {
            Error::input(format!("versions overlap for {} of the history's keys:{listed}", clashes.len()))
                .with_hint(
                    "end each version no later than the next begins, and leave only one without an end",
                )
        }
        Shape::Dump => Error::input(format!("the bootstrap repeats {} of its keys:{listed}", clashes.len()))
            .with_hint(
                "check `key`; for a table of versions, give the bootstrap `valid_from` and `valid_to`",
            ),
    })
}

fn clashing_keys(rows: &SortedBatch, shape: Shape) -> Result<Vec<Vec<u8>>> {
    let order = if shape == Shape::History { Some(ChangeOrder::of(&rows.batch)?) } else { None };
    let mut keys = Vec::new();
    for key_rows in key_groups(&rows.keys).filter(|key_rows| key_rows.len() > 1) {
        let key = rows.keys.value(key_rows.start);
        let clashes = match &order {
            // Each version of a history is followed by a delete at its end, unless the next one overlaps it.
            Some(order) => {
                let changes = order.sorted(key_rows);
                changes.array_windows().any(|[change, next]| change.op.has_values() && next.op.has_values())
            }
            None => true,
        };
        if clashes {
            keys.push(key.to_vec());
        }
    }
    Ok(keys)
}
