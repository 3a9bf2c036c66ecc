//! Reduces a new copy of a source's table to its differences from the journal.
//!
//! The copy comes as a truncate and then every row. The rows are sorted aside, and set against the journal's
//! living keys one range at a time. Those that differ go into the batch, and a key that the copy lacks gets
//! a delete in the truncate's place.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use itertools::{EitherOrBoth, Itertools};

use super::batch::Batch;
use super::decode::{BlockDecoder, BlockSource, Destination, PreparedBlock, decode_into};
use crate::dimension::Replay;
use crate::error::{Error, Result};
use crate::journal::{AdmissionCheck, Appender, JournalSnapshot};
use crate::model::arrays::{batch_of, column};
use crate::model::change::{LINE, LOADED_AT, OP, ORIGIN, Op, SEQUENCE, TIME, source_fields};
use crate::model::fingerprint::fingerprints;
use crate::model::gather::repeated;
use crate::model::names::Names;
use crate::model::sorted::{KeySelection, SortedBatch};
use crate::rules::{DimensionType, Rules, SCD_ID, VALID_FROM};

pub fn read_differences(blocks: &mut dyn BlockSource, batch: &mut Batch) -> Result<()> {
    let journal = batch.appender().base().clone();
    let budget = batch.context().command.budget;
    let mut sorted = SortedCopy::new(batch)?;
    decode_into(blocks, &mut sorted, budget.sort_bytes())?;
    // The appender's files go when it does, so it lives to the end.
    let SortedCopy { mut rows, truncate, delivered, .. } = sorted;
    let truncate =
        truncate.ok_or_else(|| Error::storage("the copy of the table did not begin with a truncate"))?;
    let copy = rows.flush()?;

    let rules = latest_states();
    let is_compared = |name: &&str| delivered.contains(&name.to_lowercase()) && !rules.steering.has(name);
    let names = source_fields(copy.schema()).map(|field| field.name().as_str());
    let compared = copy.columns(&names.filter(is_compared).collect_vec())?;
    let rejected_keys: Option<HashSet<_>> = batch.rejects().iter().map(|reject| reject.key.clone()).collect();
    if rejected_keys.is_none() {
        batch.warn("the copy deletes no key, because it has a bad record whose key cannot be read".into());
    }

    let replay = Replay::new(journal.clone(), &rules)?.without_ends();
    let both = journal.together_with(&copy);
    for range in both.key_ranges(budget.small_read_bytes() / both.bytes_per_row() + 1)? {
        let living = SortedBatch::sort(replay.rows(&range)?, journal.key())?.with_columns(&compared)?;
        let copied = copy.read(copy.schema(), KeySelection::Range(&range))?;
        let Differences { changed, missing } = compare(&living, &copied, &compared)?;
        batch.add_changes(changed.batch)?;
        // A row that was set aside is no delete.
        let deleted = missing.filter(|row| {
            rejected_keys.as_ref().is_some_and(|keys| !keys.contains(missing.keys.value(row)))
        })?;
        batch.add_changes(deletes(&deleted, &copy, &truncate)?)?;
    }
    Ok(())
}

/// Takes the copy's rows in place of the batch, which still hears of their count and of bad records.
struct SortedCopy<'b, 'a> {
    batch: &'b mut Batch<'a>,
    rows: Appender,
    truncate: Option<RecordBatch>,
    /// The copy's columns, in lower case. One that the source has dropped keeps its values.
    delivered: HashSet<String>,
}

impl<'b, 'a> SortedCopy<'b, 'a> {
    fn new(batch: &'b mut Batch<'a>) -> Result<Self> {
        let empty = batch.appender().base().without_changes();
        let check = Arc::new(AdmissionCheck::new(empty.clone(), None)?);
        let rows = Appender::new(empty, batch.feed(), check, batch.context().command.budget);
        Ok(Self { batch, rows, truncate: None, delivered: HashSet::new() })
    }
}

impl Destination for SortedCopy<'_, '_> {
    fn block_decoder(&self) -> BlockDecoder {
        BlockDecoder { schema: self.rows.schema(), ..self.batch.block_decoder() }
    }

    fn accept(&mut self, mut changes: PreparedBlock) -> Result<()> {
        for block in std::mem::take(&mut changes.sorted) {
            let rows = &block.rows().batch;
            if block.len() == 1 && Op::named(column(rows, OP)?.as_string::<i32>().value(0)) == Op::Truncate {
                self.truncate = Some(rows.clone());
                changes.records -= 1;
                continue;
            }
            self.delivered.extend(source_fields(rows.schema_ref()).map(|field| field.name().to_lowercase()));
            self.rows.add(block)?;
        }
        self.batch.accept(changes)
    }

    fn held_bytes(&self) -> usize {
        self.rows.waiting_bytes()
    }

    fn spill(&mut self) -> Result<()> {
        self.rows.spill()
    }
}

/// The rules that give each living key's latest state, without any column that has the name of one of theirs.
fn latest_states() -> Rules {
    Rules {
        kind: DimensionType::One,
        steering: Names(vec![SCD_ID.into(), VALID_FROM.into()]),
        ..Rules::default()
    }
}

struct Differences {
    /// The copied rows that the journal does not have in this state.
    changed: SortedBatch,
    /// The living keys that the copy lacks.
    missing: SortedBatch,
}

fn compare(living: &SortedBatch, copied: &SortedBatch, columns: &SchemaRef) -> Result<Differences> {
    let living_values = fingerprints_over(living, columns)?;
    let copied_values = fingerprints_over(copied, columns)?;
    let ops = column(&copied.batch, OP)?.as_string::<i32>();
    // `delete_when` makes a delete of a row.
    let is_alive = |row| Op::named(ops.value(row)).has_values();
    let mut changed = Vec::new();
    let mut missing = Vec::new();
    let by_key = |&a: &usize, &b: &usize| living.keys.value(a).cmp(copied.keys.value(b));
    for pair in (0..living.len()).merge_join_by(0..copied.len(), by_key) {
        match pair {
            EitherOrBoth::Left(row) => missing.push(row as u32),
            EitherOrBoth::Right(row) if is_alive(row) => changed.push(row as u32),
            EitherOrBoth::Both(known, row)
                if !is_alive(row) || living_values[known] != copied_values[row] =>
            {
                changed.push(row as u32);
            }
            EitherOrBoth::Right(_) | EitherOrBoth::Both(..) => {}
        }
    }
    Ok(Differences { changed: copied.take(&changed.into())?, missing: living.take(&missing.into())? })
}

fn fingerprints_over(rows: &SortedBatch, columns: &SchemaRef) -> Result<Vec<u64>> {
    let mut named = Vec::new();
    for field in columns.fields() {
        named.push((field.name().as_str(), column(&rows.batch, field.name())?));
    }
    fingerprints(rows.len(), named)
}

/// A delete for each of the `keys`, with the time and the place of the `truncate`.
fn deletes(keys: &SortedBatch, copy: &JournalSnapshot, truncate: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = vec![(OP, Op::to_array(&vec![Op::Delete; keys.len()])?)];
    for name in copy.key() {
        columns.push((name, column(&keys.batch, name)?.clone()));
    }
    for name in [TIME, SEQUENCE, ORIGIN, LINE, LOADED_AT] {
        columns.push((name, repeated(column(truncate, name)?, keys.len())?));
    }
    batch_of(columns)
}
