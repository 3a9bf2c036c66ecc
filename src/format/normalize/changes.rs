//! The last step of normalizing: builds the batch that the journal stores.
//!
//! It drops the excluded columns and the bad rows, and adds the journal's metadata columns, which are
//! described in [`crate::model::change`].

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Int32Array, Int64Array, RecordBatch, StringArray,
    new_null_array,
};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::Normalizer;
use super::timing::Timing;
use crate::error::{Error, Result};
use crate::format::records::Problem;
use crate::model::arrays::{batch_of, from_integers, same_name, value_at};
use crate::model::change::{self, Op, edit_unsent, is_metadata_column, source_fields, with_unsent};
use crate::model::gather::repeated;
use crate::model::order;
use crate::model::text::show;
use crate::model::types::timestamp;

pub struct Normalized {
    pub changes: RecordBatch,
    /// In the order of their lines.
    pub bad: Vec<BadRow>,
    /// The columns that are hidden, or that `exclude` dropped.
    pub excluded: Vec<String>,
}

pub struct BadRow {
    /// Its index among the records.
    pub row: usize,
    pub line: i64,
    pub problem: Problem,
    /// The row's values as JSON, without the excluded ones.
    pub values: String,
    /// Its encoded key, unless a part of that is NULL.
    pub key: Option<Vec<u8>>,
    pub extract_time: Option<i64>,
}

impl Normalizer<'_> {
    pub(super) fn into_changes(mut self, timing: Timing, origin: &str) -> Result<Normalized> {
        let rows = self.rows();
        let key: Vec<_> = self.decoder.key.iter().map(|name| self.column(name)).collect();
        let actors = self.actors()?;
        let old_keys = self.old_keys(&key, &timing.sequences)?;

        let mut columns = Vec::new();
        let mut excluded = Vec::new();
        for (name, array) in self.named_columns() {
            if self.decoder.excludes(&name) || self.hidden.contains(&name) {
                excluded.push(name);
            } else {
                check_storable_name(&name)?;
                columns.push((name, array));
            }
        }
        let bad = self.take_bad_rows(&key, &columns)?;

        let blanked = self.stored_columns_now_excluded();
        let unsent = if !self.decoder.partial {
            without_names(self.unsent, &blanked)
        } else if blanked.is_empty() {
            self.nulls_as_unsent(&columns)
        } else {
            self.nulls_listed_as_unsent(&columns)
        };
        // Were they left out, they would count as not sent, and new versions would get their last stored values.
        columns.extend(blanked.into_iter().map(|name| (name, new_null_array(&DataType::Null, rows))));
        // The rows without an operation are filtered out below, so any will do for them.
        let ops: Vec<_> = self.ops.iter().map(|op| op.unwrap_or(Op::Update)).collect();
        let loaded_at = from_integers(vec![self.loaded_at].into(), &timestamp())?;
        // The journal replaces a zero with its number of columns.
        let known = if self.absent_means_unsent || self.decoder.partial { Some(0) } else { None };
        let metadata: [(&str, ArrayRef); 10] = [
            (change::OP, Op::to_array(&ops)?),
            (change::TIME, timing.times),
            (change::SEQUENCE, Arc::new(timing.sequences)),
            (change::UNSENT, Arc::new(unsent)),
            (change::OLD_KEY, Arc::new(old_keys)),
            (change::ACTOR, actors),
            (change::ORIGIN, repeated(&StringArray::from(vec![origin]), rows)?),
            (change::LOADED_AT, repeated(&loaded_at, rows)?),
            (change::LINE, Arc::new(Int64Array::from(self.lines))),
            (change::KNOWN, repeated(&Int32Array::from(vec![known]), rows)?),
        ];
        for (name, array) in metadata {
            let is_all_null = rows > 0 && array.null_count() == rows;
            if !is_all_null {
                columns.push((name.into(), array));
            }
        }
        let optional = [
            (change::OLD_ID, self.old_ids),
            (change::KEPT_ID, self.kept_ids),
            (change::OWN_TIME, self.own_times),
            (change::END, self.lapse_times),
        ];
        for (name, array) in optional {
            if let Some(array) = array {
                columns.push((name.into(), array));
            }
        }
        for (name, array) in self.envelope.into_iter().flat_map(|envelope| envelope.order_columns) {
            columns.push((name.into(), array));
        }
        let changes = keep_changes(batch_of(columns)?, &self.ops)?;
        Ok(Normalized { changes, bad, excluded })
    }

    /// The feed's `actor` wins over the format's.
    fn actors(&self) -> Result<ArrayRef> {
        if let Some(actor) = &self.decoder.actor {
            return Ok(cast(&self.evaluate(actor)?, &DataType::Utf8)?);
        }
        match self.envelope.as_ref().and_then(|envelope| envelope.actors.as_ref()) {
            Some(actors) if actors.len() == self.rows() => Ok(Arc::new(actors.clone())),
            _ => Ok(Arc::new(StringArray::new_null(self.rows()))),
        }
    }

    /// The old key of each move that comes right after its delete.
    fn old_keys(&self, key: &[ArrayRef], sequences: &BinaryArray) -> Result<BinaryArray> {
        if !self.ops.contains(&Some(Op::KeyChange)) {
            return Ok(BinaryArray::new_null(self.rows()));
        }
        let keys = order::encode(key)?;
        let follows_its_delete = |row: usize| {
            row > 0
                && self.ops[row] == Some(Op::KeyChange)
                && self.ops[row - 1] == Some(Op::Delete)
                && sequences.value(row - 1) == sequences.value(row)
        };
        let old_key_of = |row| if follows_its_delete(row) { Some(keys.value(row - 1)) } else { None };
        Ok((0..self.rows()).map(old_key_of).collect())
    }

    /// In a `partial` feed, every NULL is a value that was not sent.
    fn nulls_as_unsent(&self, columns: &[(String, ArrayRef)]) -> StringArray {
        let null_buffers: Vec<_> = columns.iter().filter_map(|(_, array)| array.logical_nulls()).collect();
        let lacks_values = |row: usize| {
            null_buffers.iter().any(|nulls| nulls.is_null(row)) && self.ops[row].is_some_and(Op::has_values)
        };
        (0..self.rows()).map(|row| if lacks_values(row) { Some(change::EVERY_NULL) } else { None }).collect()
    }

    /// The same by their names, so that other NULLs can count as values.
    fn nulls_listed_as_unsent(&self, columns: &[(String, ArrayRef)]) -> StringArray {
        let mut lists = StringArray::new_null(self.rows());
        for (name, array) in columns {
            if let Some(nulls) = array.logical_nulls() {
                lists = with_unsent(&lists, std::slice::from_ref(name), |row| {
                    nulls.is_null(row) && self.ops[row].is_some_and(Op::has_values)
                });
            }
        }
        lists
    }

    fn stored_columns_now_excluded(&self) -> Vec<String> {
        if !self.decoder.reading.is_regular() || self.decoder.exclude.names.is_empty() {
            return Vec::new();
        }
        let stored = source_fields(self.stored).map(|field| field.name().clone());
        stored.filter(|name| self.decoder.excludes(name)).collect()
    }

    /// Marks each bad row to be left out, and describes the first thing wrong with it.
    fn take_bad_rows(&mut self, key: &[ArrayRef], columns: &[(String, ArrayRef)]) -> Result<Vec<BadRow>> {
        let mut problems = std::mem::take(&mut self.bad);
        problems.sort_by_key(|(row, _)| *row);
        let mut bad_rows = Vec::new();
        for of_row in problems.chunk_by(|(a, _), (b, _)| a == b) {
            let (row, mut problem) = of_row[0].clone();
            // The row is no change.
            if self.ops[row].is_none() {
                continue;
            }
            self.ops[row] = None;
            // One more than the limit is enough to stop the load.
            if bad_rows.len() as u64 > self.decoder.max_rejects {
                continue;
            }
            let is_excluded = problem.column.as_ref().is_some_and(|name| self.decoder.conceals(name));
            if is_excluded && problem.value.is_some() {
                problem.value = Some("(excluded)".into());
            }
            name_other_bad_columns(&mut problem, &of_row[1..]);
            let key = encoded_key(key, row)?;
            let extract_time = self.extract_times.as_ref().and_then(|times| value_at(times, row));
            let values = row_as_json(columns, row)?;
            bad_rows.push(BadRow { row, line: self.lines[row], problem, values, key, extract_time });
        }
        Ok(bad_rows)
    }
}

/// Otherwise it would take one failed load to learn of each.
fn name_other_bad_columns(first: &mut Problem, others: &[(usize, Problem)]) {
    let mut names = Vec::new();
    for (_, problem) in others {
        if problem.value.is_some() && problem.column != first.column {
            names.extend(&problem.column);
        }
    }
    let names = names.into_iter().unique().map(|name| format!("`{name}`")).join(", ");
    if !names.is_empty() {
        let hint = first.error.hint().unwrap_or("correct the record and load again");
        first.error =
            first.error.clone().with_hint(format!("{hint}. The record also has a bad value in {names}"));
    }
}

/// The `lists` of unsent columns without these `names`.
fn without_names(lists: StringArray, names: &[String]) -> StringArray {
    if names.is_empty() {
        return lists;
    }
    edit_unsent(&lists, |_, unsent| unsent.retain(|column| !names.iter().any(|name| same_name(name, column))))
}

fn check_storable_name(name: &str) -> Result<()> {
    if name.is_empty() || is_metadata_column(name) {
        return Err(Error::usage(format!("the journal cannot hold a column called `{name}`"))
            .with_hint(format!("give the feed rename = {{ \"{name}\" = \"source{name}\" }}")));
    }
    Ok(())
}

/// The rows that have an operation.
fn keep_changes(batch: RecordBatch, ops: &[Option<Op>]) -> Result<RecordBatch> {
    if !ops.contains(&None) {
        return Ok(batch);
    }
    let is_change: BooleanArray = ops.iter().map(|op| Some(op.is_some())).collect();
    Ok(filter_record_batch(&batch, &is_change)?)
}

fn row_as_json(columns: &[(String, ArrayRef)], row: usize) -> Result<String> {
    let mut values = serde_json::Map::new();
    for (name, array) in columns {
        if !array.data_type().is_null() && array.is_valid(row) {
            values.insert(name.clone(), show(array, row).into());
        }
    }
    Ok(serde_json::to_string(&values)?)
}

fn encoded_key(key: &[ArrayRef], row: usize) -> Result<Option<Vec<u8>>> {
    let parts: Vec<_> = key.iter().map(|array| array.slice(row, 1)).collect();
    if parts.iter().any(|part| part.logical_null_count() > 0) {
        return Ok(None);
    }
    Ok(Some(order::encode(&parts)?.value(0).to_vec()))
}
