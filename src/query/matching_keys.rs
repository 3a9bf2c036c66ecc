//! `scd history --where`: the histories of the keys that ever met a condition.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, new_null_array};
use arrow::compute::{cast, concat_batches, partition};
use arrow::datatypes::{DataType, Schema, SchemaRef};

use super::future::Future;
use super::loaded_dimension::LoadedDimension;
use super::past::{HistoryColumns, changed_columns, visible_columns};
use super::session::SCRATCH_SCHEMA;
use super::shorthand::condition_sql;
use super::{Rows, Session};
use crate::error::Result;
use crate::model::arrays::{batch_of, column, field};
use crate::model::change::HIDDEN_PREFIX;
use crate::model::order::{encode_keys, is_keyless};
use crate::model::sorted::{KeySelection, key_set};
use crate::model::sql_template::{fill, list, quote, same_key};
use crate::rules::AddedColumns;

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// In key order. All versions of a key are in one batch.
pub struct Histories {
    pub rows: Rows,
    pub key: Vec<String>,
    pub added: AddedColumns,
    pub names: HistoryColumns,
}

pub fn histories_where(session: Session, name: &str, condition: &str) -> Result<Histories> {
    let config = session.catalog.config.clone();
    let dimension = LoadedDimension::open(&config, name)?;
    let key = dimension.state.key.clone();
    let shown =
        dimension.table.schema().fields().iter().filter(|field| !field.name().starts_with(HIDDEN_PREFIX));
    let mut fields: Vec<_> = shown.cloned().collect();
    let names = HistoryColumns::of(&dimension);
    let rows = if dimension.state.pending.is_some() {
        fields.push(field(&names.pending, DataType::Boolean).into());
        versions_with_pending(session, &dimension, condition)?
    } else {
        let sql = versions_sql(&dimension, &quote(dimension.name), condition)?;
        Box::new(session.query_with(&sql, Vec::new())?)
    };
    let stored = Arc::new(Schema::new(fields));
    let versions = WholeKeys { rows, key: key.clone(), schema: stored.clone(), waiting: Vec::new() };
    let describe = {
        let key = key.clone();
        let values = dimension.value_columns();
        let added = dimension.added.clone();
        let changed_name = names.changed.clone();
        move |versions: &RecordBatch| {
            let changed = changed_columns(versions, &key, &values, &added)?;
            let mut columns = visible_columns(versions);
            columns.push((changed_name.clone(), Arc::new(changed)));
            batch_of(columns)
        }
    };
    let schema = describe(&RecordBatch::new_empty(stored))?.schema();
    let rows = Rows::new(schema, versions.map(move |versions| describe(&versions?)));
    Ok(Histories { rows, key, added: dimension.added, names })
}

/// SQL for the versions of the matching keys in `table`, which has the dimension's columns.
fn versions_sql(dimension: &LoadedDimension, table: &str, condition: &str) -> Result<String> {
    let key = &dimension.state.key;
    let blanks = [
        ("table", table),
        ("key", &list(key, ", ", str::to_owned)),
        ("same_key", &same_key(key)),
        ("valid_from", &quote(&dimension.added.valid_from)),
        ("condition", &condition_sql(condition)?),
    ];
    Ok(fill(include_str!("../../sql/matching_keys.sql"), &blanks))
}

/// What is pending is not in the table. So the keys that match there, and those with something pending, are
/// replayed from the journal a range at a time, and the condition is put to those rows.
fn versions_with_pending(session: Session, dimension: &LoadedDimension, condition: &str) -> Result<Batches> {
    let key = &dimension.state.key;
    let name = dimension.name.to_owned();
    let future = Future::of(dimension)?;
    let key_names = list(key, ", ", str::to_owned);
    let matching = format!("SELECT {key_names} FROM {} WHERE ({})", quote(&name), condition_sql(condition)?);
    let stored = dimension.table.schema();
    let key_columns = key.iter().map(|name| stored.index_of(name)).collect::<Result<Vec<_>, _>>()?;
    let stored_key = Arc::new(stored.project(&key_columns)?);
    let mut candidates = vec![future.pending_keys()?];
    for batch in session.query_with(&matching, Vec::new())? {
        candidates.push(encode_keys(&as_stored(&batch?, &stored_key)?, key)?);
    }
    // The unknown member has no key, and no history.
    let candidates = key_set(candidates.iter().flatten().flatten().filter(|key| !is_keyless(key)));

    let ranges = future.ranges(session.budget)?;
    let sql = versions_sql(dimension, &format!("{SCRATCH_SCHEMA}.{}", quote(&name)), condition)?;
    let batches = ranges.into_iter().filter_map(move |range| {
        let keys = range.slice(&candidates);
        if keys.is_empty() {
            return None;
        }
        let replayed = future.rows(KeySelection::Keys(&keys), &range);
        Some(replayed.and_then(|rows| session.query_over(&name, rows, &sql)?.into_batch()))
    });
    Ok(Box::new(batches))
}

/// The columns of `schema`, in its types.
fn as_stored(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for field in schema.fields() {
        columns.push(match field.data_type() {
            untyped if untyped.is_null() => new_null_array(untyped, batch.num_rows()),
            data_type => cast(column(batch, field.name())?, data_type)?,
        });
    }
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

/// The rows of each key, among `rows` that are in key order.
pub fn key_runs(rows: &RecordBatch, key: &[String]) -> Result<Vec<std::ops::Range<usize>>> {
    let columns = key.iter().map(|name| column(rows, name).cloned()).collect::<Result<Vec<_>>>()?;
    Ok(partition(&columns)?.ranges())
}

/// Regroups rows that are in key order, so that no batch ends within a key.
struct WholeKeys {
    rows: Batches,
    key: Vec<String>,
    /// With the types that the table has.
    schema: SchemaRef,
    /// The rows of the last key so far.
    waiting: Vec<RecordBatch>,
}

impl WholeKeys {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(batch) = self.rows.next().transpose()? {
            let batch = as_stored(&batch, &self.schema)?;
            let last_start = key_runs(&batch, &self.key)?.last().map_or(0, |rows| rows.start);
            if last_start == 0 {
                self.waiting.push(batch);
                continue;
            }
            let last_key = batch.slice(last_start, batch.num_rows() - last_start);
            let mut whole = std::mem::replace(&mut self.waiting, vec![last_key]);
            whole.push(batch.slice(0, last_start));
            return Ok(Some(concat_batches(&self.schema, &whole)?));
        }
        if self.waiting.is_empty() {
            return Ok(None);
        }
        Ok(Some(concat_batches(&self.schema, &std::mem::take(&mut self.waiting))?))
    }
}

impl Iterator for WholeKeys {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
