//! A dimension's `derive`: columns that are worked out from each state before the rules see it.
//!
//! One that reads the start of a version has to wait for the rules, and is worked out from each row.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, filter_record_batch, take};
use arrow::datatypes::{Field, Schema};
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::model::arrays::{batch_of, column_names, field, find_column, named_columns, same_name};
use crate::model::change::source_fields;
use crate::model::expression::Expression;
use crate::model::template::Template;
use crate::model::types::storable;

/// In order: each can read those before it, and one with a source column's name takes its place.
#[derive(Debug, Default)]
pub struct DerivedColumns(Vec<(String, Expression)>);

impl DerivedColumns {
    pub fn parse(options: &[(String, Template)]) -> Result<Self> {
        let mut columns = Vec::new();
        for (name, text) in options {
            columns.push((name.clone(), Expression::parse(&format!("derive.{name}"), text)?));
        }
        Ok(Self(columns))
    }

    /// Takes out those that read the column `name`.
    pub(super) fn take_readers_of(&mut self, name: &str) -> Self {
        let reads_it =
            |expression: &Expression| expression.columns().iter().any(|input| same_name(input, name));
        Self(self.0.extract_if(.., |(_, expression)| reads_it(expression)).collect())
    }

    /// The columns that these add to rows that have only the `inputs`.
    pub(super) fn fields_from(&self, inputs: Schema) -> Result<Vec<Field>> {
        let known = column_names(&inputs);
        let mut fields = Vec::new();
        let no_rows = RecordBatch::new_empty(Arc::new(inputs));
        for (name, expression) in &self.0 {
            expression.check_columns(&known).map_err(|error| {
                error.with_hint(format!("with the start of a version, it can read only {}", known.join(", ")))
            })?;
            fields.push(field(name, storable(expression.evaluate(&no_rows)?.data_type())));
        }
        Ok(fields)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(derived, _)| same_name(derived, name))
    }

    /// The columns that the expressions read.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|(_, expression)| expression.columns())
    }

    /// The journal's source columns as the rules see them.
    pub(super) fn schema(&self, journal: &Schema, key: &[String]) -> Result<Schema> {
        let source = Schema::new(source_fields(journal).cloned().collect::<Vec<_>>());
        if let Some(name) = key.iter().find(|name| self.has(name)) {
            return Err(Error::usage(format!("`derive` names `{name}`, which is part of the key"))
                .with_hint("all dimensions of a feed have its key; derive it on the feed"));
        }
        let mut known = column_names(&source);
        for (name, expression) in &self.0 {
            expression.check_columns(&known)?;
            known.push(name.clone());
        }
        Ok(self.apply(RecordBatch::new_empty(Arc::new(source)))?.schema().as_ref().clone())
    }

    /// `rows` with the derived columns.
    pub fn apply(&self, mut rows: RecordBatch) -> Result<RecordBatch> {
        for (name, expression) in &self.0 {
            let values = expression.evaluate(&rows)?;
            rows = set_column(&rows, name, cast(&values, &storable(values.data_type()))?)?;
        }
        Ok(rows)
    }

    /// As [`apply`](Self::apply), for the `wanted` rows only. An expression need not allow for the NULLs of a delete.
    pub(super) fn apply_where(&self, mut rows: RecordBatch, wanted: &BooleanArray) -> Result<RecordBatch> {
        if wanted.false_count() == 0 {
            return self.apply(rows);
        }
        let inputs: Vec<_> =
            self.inputs().filter_map(|name| find_column(rows.schema_ref(), name)).unique().collect();
        let derived = self.apply(filter_record_batch(&rows.project(&inputs)?, wanted)?)?;
        let positions = positions_among_wanted(wanted);
        for (field, values) in derived.schema_ref().fields().iter().zip(derived.columns()) {
            if self.has(field.name()) {
                rows = set_column(&rows, field.name(), take(values, &positions, None)?)?;
            }
        }
        Ok(rows)
    }
}

/// For each row that is `wanted`, how many such rows come before it. NULL for the others.
fn positions_among_wanted(wanted: &BooleanArray) -> UInt32Array {
    let mut positions = 0..;
    wanted.values().iter().map(|is_wanted| if is_wanted { positions.next() } else { None }).collect()
}

fn set_column(rows: &RecordBatch, name: &str, values: ArrayRef) -> Result<RecordBatch> {
    let mut columns = named_columns(rows);
    match find_column(rows.schema_ref(), name) {
        Some(index) => columns[index].1 = values,
        None => columns.push((name.to_owned(), values)),
    }
    batch_of(columns)
}
