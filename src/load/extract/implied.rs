//! Adds the changes that extracts imply to a batch: their deletes, and what keeps later extracts as they were.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::Int32Type;

use super::reconcile::{DeleteCount, NeededChange, Reconciled, reconcile};
use super::repeated_key::repeated_key;
use super::series::{Coverage, ExtractsAtTime, series};
use crate::error::Result;
use crate::journal::{JournalSnapshot, place_of};
use crate::load::batch::Batch;
use crate::model::arrays::{batch_of, column, find_column, from_integers, integers, with_column};
use crate::model::change::{
    CHANGE_ID, KEPT_ID, KNOWN, LINE, LOADED_AT, OLD_ID, OP, ORIGIN, Op, SEQUENCE, TIME,
};
use crate::model::order::{encode_rows, push_instant};
use crate::model::sorted::{KeySelection, SortedBatch, key_set};
use crate::model::types::timestamp;

/// What the rows of some new extracts are.
#[derive(Clone, Copy, PartialEq)]
pub enum NewRows {
    /// One extract's differences from the journal, which the batch has already.
    Differences,
    /// All the rows of several extracts, none of which the batch has.
    All,
}

/// Sets new extracts, called `name`, among those of the journal.
pub struct Insertion<'a> {
    name: &'a str,
    kind: NewRows,
    series: Vec<ExtractsAtTime>,
    journal: JournalSnapshot,
}

impl<'a> Insertion<'a> {
    pub fn new(
        name: &'a str,
        kind: NewRows,
        extracts: BTreeMap<i64, Coverage>,
        batch: &Batch,
    ) -> Result<Self> {
        let journal = batch.appender().base().clone();
        Ok(Self { name, kind, series: series(&journal, batch.feed(), extracts)?, journal })
    }

    /// Adds what the `new` rows call for to the batch, and returns what the extract of each time deletes.
    pub fn run(&self, new: &JournalSnapshot, batch: &mut Batch) -> Result<Vec<(i64, DeleteCount)>> {
        let mut totals: Vec<_> =
            self.series.iter().map(|extracts| (extracts.time, DeleteCount::default())).collect();
        let all = self.journal.together_with(new);
        if all.is_empty() {
            return Ok(totals);
        }
        let range_rows = batch.context().command.budget.small_read_bytes() / all.bytes_per_row() + 1;
        for range in all.key_ranges(range_rows)? {
            let rows = match self.kind {
                NewRows::All => all.read(all.schema(), KeySelection::Range(&range))?,
                NewRows::Differences => {
                    let changed = new.read(&new.columns(&[])?, KeySelection::Range(&range))?;
                    all.read(all.schema(), KeySelection::Keys(&key_set(changed.keys.iter().flatten())))?
                }
            };
            let last_loaded_id = self.journal.state().last_change_id;
            let found = reconcile(&rows, last_loaded_id, &self.series, &batch.feed().scope)?;
            for ((_, total), count) in totals.iter_mut().zip(&found.counts) {
                total.living += count.living;
                total.deleted += count.deleted;
            }
            self.add(found, &rows, batch)?;
        }
        Ok(totals)
    }

    fn add(&self, mut found: Reconciled, rows: &SortedBatch, batch: &mut Batch) -> Result<()> {
        if let Some(pair) = found.repeated_key {
            let places = pair.map(|row| place_of(&rows.batch, row));
            return Err(repeated_key(self.name, rows.keys.value(pair[0]), &places));
        }
        if self.kind == NewRows::Differences {
            found.updates.retain(|change| change.extract > 0);
            found.deletes.retain(|change| change.extract > 0);
        }
        let key = batch.feed().key.iter().filter_map(|name| find_column(rows.batch.schema_ref(), name));
        let deletes = take_rows(&rows.batch.project(&key.collect::<Vec<_>>())?, &found.deletes)?;
        add_changes(&deletes, Op::Delete, &self.times_of(&found.deletes), Place::Implied(self.name), batch)?;

        let ids = integers(column(&rows.batch, CHANGE_ID)?)?;
        let times = integers(column(&rows.batch, TIME)?)?;
        let is_own_row = |change: &NeededChange| {
            ids.value(change.row) > self.journal.state().last_change_id
                && times.value(change.row) == self.series[change.extract].time
        };
        let (as_read, repeated): (Vec<_>, Vec<_>) = found.updates.into_iter().partition(is_own_row);
        add_changes(
            &take_rows(&rows.batch, &as_read)?,
            Op::Update,
            &self.times_of(&as_read),
            Place::AsRead,
            batch,
        )?;
        let repeated_rows = self.with_known_columns(take_rows(&rows.batch, &repeated)?, &repeated)?;
        add_changes(&repeated_rows, Op::Update, &self.times_of(&repeated), Place::Implied(self.name), batch)
    }

    fn times_of(&self, changes: &[NeededChange]) -> Vec<i64> {
        changes.iter().map(|change| self.series[change.extract].time).collect()
    }

    /// The `rows` as the extracts that repeat them had them, each with the columns that the journal had by then.
    fn with_known_columns(&self, rows: RecordBatch, changes: &[NeededChange]) -> Result<RecordBatch> {
        let known = column(&rows, KNOWN)?.as_primitive::<Int32Type>();
        let mut counts: Vec<_> = known.iter().collect();
        for (count, change) in counts.iter_mut().zip(changes) {
            if let Some(count) = count
                && let Some(extract) = &self.series[change.extract].loaded
            {
                *count = extract.source_columns as i32;
            }
        }
        with_column(&rows, KNOWN, Arc::new(Int32Array::from(counts)))
    }
}

fn take_rows(rows: &RecordBatch, changes: &[NeededChange]) -> Result<RecordBatch> {
    let indices = UInt32Array::from_iter_values(changes.iter().map(|change| change.row as u32));
    Ok(take_record_batch(rows, &indices)?)
}

/// Where a change says that it came from.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    AsRead,
    /// The extract with this name, though no line of it holds the change.
    Implied(&'a str),
}

/// Adds `rows` to the batch, each as a change of the extract at one of the `times`.
pub fn add_changes(rows: &RecordBatch, op: Op, times: &[i64], place: Place, batch: &mut Batch) -> Result<()> {
    let count = rows.num_rows();
    if count == 0 {
        return Ok(());
    }
    let mut metadata: Vec<(&str, ArrayRef)> = vec![
        (OP, Op::to_array(&vec![op; count])?),
        (TIME, from_integers(times.to_vec().into(), &timestamp())?),
        (SEQUENCE, Arc::new(encode_rows(count, |out, row| push_instant(out, times[row]))?)),
        (LOADED_AT, from_integers(Int64Array::from_value(batch.loaded_at(), count), &timestamp())?),
    ];
    if let Place::Implied(name) = place {
        metadata.push((ORIGIN, Arc::new(StringArray::new_repeated(name, count))));
        metadata.push((LINE, Arc::new(Int64Array::new_null(count))));
    }
    let mut columns = Vec::new();
    for (field, array) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let name = field.name().as_str();
        let is_replaced = metadata.iter().any(|(replaced, _)| *replaced == name);
        // The mere presence of this column would say that the missing ones were not sent.
        let is_blank = name == KNOWN && array.null_count() == count;
        if !is_replaced && !is_blank && ![OLD_ID, KEPT_ID].contains(&name) {
            columns.push((name, array.clone()));
        }
    }
    columns.extend(metadata);
    batch.add_changes(batch_of(columns)?)
}
