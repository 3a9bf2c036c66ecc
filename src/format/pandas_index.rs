//! The index of a pandas frame, which PyArrow describes in the schema's metadata.
//!
//! An index with a name is a column like any other. One without only numbers the rows, so it would open a
//! version whenever their order changed, and is left out.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::Schema;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::model::arrays::{batch_of, find_column};

/// How PyArrow names the column of an index that has no name, or that of another column.
const UNNAMED_PREFIX: &str = "__index_level_";

#[derive(Default)]
pub struct PandasIndex {
    unnamed_columns: Vec<String>,
    range: Option<NamedRange>,
}

#[derive(Deserialize)]
struct Metadata {
    /// Each is the name of a column, or a range.
    index_columns: Vec<serde_json::Value>,
}

/// An index of evenly spaced integers, such as the keys 1, 2 and 3, has no column but only this.
#[derive(Deserialize)]
struct NamedRange {
    name: String,
    start: i64,
    stop: i64,
    step: i64,
}

impl NamedRange {
    fn value(&self, row: usize) -> i64 {
        self.start.saturating_add(self.step.saturating_mul(row as i64))
    }

    fn has_row(&self, row: usize) -> bool {
        if self.step > 0 { self.value(row) < self.stop } else { self.value(row) > self.stop }
    }
}

impl PandasIndex {
    pub fn of(schema: &Schema) -> Self {
        let metadata = schema.metadata().get("pandas").and_then(|text| serde_json::from_str(text).ok());
        let Some(Metadata { index_columns }) = metadata else { return Self::default() };
        let names = index_columns.iter().filter_map(serde_json::Value::as_str);
        let range = index_columns.iter().find_map(|index| NamedRange::deserialize(index).ok());
        Self {
            unnamed_columns: names.filter(|name| name.starts_with(UNNAMED_PREFIX)).map(Into::into).collect(),
            range: range.filter(|range| find_column(schema, &range.name).is_none()),
        }
    }

    /// `batch`, which comes after `rows_before` others, with a named index as a column and without any other.
    pub fn apply(&self, batch: &RecordBatch, rows_before: usize) -> Result<RecordBatch> {
        if self.range.is_none() && self.unnamed_columns.is_empty() {
            return Ok(batch.clone());
        }
        let mut columns: Vec<(&String, ArrayRef)> = Vec::new();
        if let Some(range) = &self.range {
            let values = (rows_before..rows_before + batch.num_rows()).map(|row| range.value(row));
            columns.push((&range.name, Arc::new(Int64Array::from_iter_values(values))));
        }
        for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            if !self.unnamed_columns.contains(field.name()) {
                columns.push((field.name(), values.clone()));
            }
        }
        batch_of(columns)
    }

    /// A table keeps its metadata when it is filtered or added to, and the range is then that of other rows.
    pub fn check_length(&self, rows: usize) -> Result<()> {
        let Some(range) = &self.range else { return Ok(()) };
        if rows == 0 || (range.has_row(rows - 1) && !range.has_row(rows)) {
            return Ok(());
        }
        Err(Error::input(format!("the pandas index `{}` is not that of these {rows} rows", range.name))
            .with_hint("make it a column with reset_index() before the frame becomes Arrow"))
    }
}
