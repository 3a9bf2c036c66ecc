//! `scd history --where`: the histories of the keys that ever met a condition.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{cast, concat_batches, partition};
use arrow::datatypes::{Schema, SchemaRef};

use super::loaded_dimension::LoadedDimension;
use super::past::{CHANGED, changed_columns, visible_columns};
use super::shorthand::condition_sql;
use super::{Rows, Session};
use crate::error::Result;
use crate::model::arrays::{batch_of, column};
use crate::model::change::HIDDEN_PREFIX;
use crate::model::sql_template::{fill, list, quote, same_key};
use crate::rules::AddedColumns;

/// In key order. All versions of a key are in one batch.
pub struct Histories {
    pub rows: Rows,
    pub key: Vec<String>,
    pub added: AddedColumns,
}

pub fn histories_where(session: &Session, name: &str, condition: &str) -> Result<Histories> {
    let dimension = LoadedDimension::open(&session.catalog.config, name)?;
    let key = dimension.state.key.clone();
    let sql = fill(
        include_str!("../../sql/matching_keys.sql"),
        &[
            ("dimension", &quote(dimension.name)),
            ("key", &list(&key, ", ", str::to_owned)),
            ("same_key", &same_key(&key)),
            ("valid_from", &quote(&dimension.added.valid_from)),
            ("condition", &condition_sql(condition)?),
        ],
    );
    let shown =
        dimension.table.schema().fields().iter().filter(|field| !field.name().starts_with(HIDDEN_PREFIX));
    let stored = Arc::new(Schema::new(shown.cloned().collect::<Vec<_>>()));
    let versions = WholeKeys {
        rows: session.query_with(&sql, Vec::new())?,
        key: key.clone(),
        schema: stored.clone(),
        waiting: Vec::new(),
    };
    let describe = {
        let key = key.clone();
        let values = dimension.value_columns();
        let added = dimension.added.clone();
        move |versions: &RecordBatch| {
            let mut columns = visible_columns(versions);
            columns.push((CHANGED.to_owned(), Arc::new(changed_columns(versions, &key, &values, &added)?)));
            batch_of(columns)
        }
    };
    let schema = describe(&RecordBatch::new_empty(stored))?.schema();
    let rows = Rows::new(schema, versions.map(move |versions| describe(&versions?)));
    Ok(Histories { rows, key, added: dimension.added })
}

/// The rows of each key, among `rows` that are in key order.
pub fn key_runs(rows: &RecordBatch, key: &[String]) -> Result<Vec<std::ops::Range<usize>>> {
    let columns = key.iter().map(|name| column(rows, name).cloned()).collect::<Result<Vec<_>>>()?;
    Ok(partition(&columns)?.ranges())
}

/// Divides rows in key order anew, so that no batch ends within a key.
struct WholeKeys {
    rows: Rows,
    key: Vec<String>,
    /// With the types that the table has.
    schema: SchemaRef,
    /// The rows of the last key so far.
    waiting: Vec<RecordBatch>,
}

impl WholeKeys {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(batch) = self.rows.next().transpose()? {
            let batch = self.as_stored(&batch)?;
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

    fn as_stored(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for field in self.schema.fields() {
            columns.push(match field.data_type() {
                untyped if untyped.is_null() => arrow::array::new_null_array(untyped, batch.num_rows()),
                data_type => cast(column(batch, field.name())?, data_type)?,
            });
        }
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

impl Iterator for WholeKeys {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}
