//! The steps of normalizing that run the feed's SQL: `derive`, `delete_when` and `truncate_when`.
//!
//! To SQL, a value that was not sent looks like NULL. So a column that is derived from such a value is
//! marked as not sent too, and keeps its earlier value.

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;

use super::Normalizer;
use crate::error::{Error, ErrorKind, Result};
use crate::format::decoder::{DerivedColumn, InputKind};
use crate::format::members::root_of;
use crate::format::records::Problem;
use crate::model::arrays::{find_column, same_name};
use crate::model::change::{Op, with_unsent};
use crate::model::expression::Expression;
use crate::model::types::storable;

impl Normalizer<'_> {
    pub(super) fn derive_columns(&mut self) -> Result<()> {
        let decoder = self.decoder;
        for DerivedColumn { name, expression } in &decoder.derive {
            let mut array = self.evaluate(expression)?;
            array = self.converter(name).cast(&array, &storable(array.data_type()))?;
            array = self.propagate_unsent(name, expression, array)?;
            if let Some(declared) = decoder.declared(name) {
                array = self.converter(name).convert(&array, declared)?;
            }
            self.set_column(name, array)?;
        }
        Ok(())
    }

    /// Marks the `derived` values as not sent where their inputs were not. A row that sent only some of
    /// the inputs is bad, since its value may have changed and cannot be worked out.
    fn propagate_unsent(
        &mut self,
        name: &str,
        expression: &Expression,
        derived: ArrayRef,
    ) -> Result<ArrayRef> {
        // The key is always sent, so it does not tell whether the value changed.
        let inputs = expression.columns().iter().filter(|input| !self.decoder.key.has(input));
        let unsent_by_input: Vec<_> = inputs.map(|input| self.unsent_rows(input)).collect();
        let any_unsent = match unsent_by_input.iter().cloned().reduce(|a, b| &a | &b) {
            Some(rows) if rows.count_set_bits() > 0 => rows,
            _ => return Ok(derived),
        };
        for row in any_unsent.set_indices() {
            let is_partly_sent = unsent_by_input.iter().any(|unsent| !unsent.value(row));
            if is_partly_sent && self.ops[row].is_some_and(Op::has_values) {
                let error = Error::input("some of the columns that it is derived from were not sent")
                    .with_hint("derive it from one column, or compute it in your queries instead");
                self.bad.push((row, Problem::in_column(name, error)));
            }
        }
        self.unsent = with_unsent(&self.unsent, &[name.to_owned()], |row| any_unsent.value(row));
        Ok(nullif(&derived, &BooleanArray::new(any_unsent, None))?)
    }

    /// The records that did not send the column.
    pub(super) fn unsent_rows(&self, name: &str) -> BooleanBuffer {
        let is_absent = find_column(self.values.schema_ref(), name).is_none()
            && !self.absent_members.iter().any(|path| same_name(path, name));
        let every_null_is_unsent = self.decoder.partial || (is_absent && self.absent_means_unsent);
        let nulls = self.column(name).logical_nulls();
        BooleanBuffer::collect_bool(self.rows(), |row| {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            is_null && (every_null_is_unsent || self.is_listed_as_unsent(row, name))
        })
    }

    fn is_listed_as_unsent(&self, row: usize, name: &str) -> bool {
        if self.unsent.is_null(row) {
            return false;
        }
        let listed: Vec<String> = serde_json::from_str(self.unsent.value(row)).unwrap_or_default();
        listed.iter().any(|column| same_name(column, name) || same_name(column, root_of(name)))
    }

    pub(super) fn apply_conditions(&mut self) -> Result<()> {
        let decoder = self.decoder;
        if let Some(condition) = &decoder.delete_when {
            let keeps_deletes = match decoder.reading {
                InputKind::Changes | InputKind::ChangesAt(_) | InputKind::Bootstrap(..) => true,
                // The row still shows that there is an extract of its time and scope.
                InputKind::Extracts(_) => true,
                InputKind::Extract(_) => !decoder.scope.is_empty(),
                InputKind::Comparison(_) => !decoder.scope.is_empty() || decoder.extract_by.is_some(),
                InputKind::History { .. } => false,
            };
            // Otherwise the input says that a key is deleted by lacking its row.
            let op = if keeps_deletes { Some(Op::Delete) } else { None };
            self.set_op_where(condition, op)?;
        }
        if let Some(condition) = &decoder.truncate_when
            && decoder.reading.is_changes()
        {
            self.set_op_where(condition, Some(Op::Truncate))?;
        }
        Ok(())
    }

    /// A truncate stays one, and a record that is no change stays none.
    fn set_op_where(&mut self, condition: &Expression, op: Option<Op>) -> Result<()> {
        let answers = self.answer(condition)?;
        for row in answers.values().set_indices() {
            if answers.is_valid(row) && !matches!(self.ops[row], None | Some(Op::Truncate)) {
                self.ops[row] = op;
            }
        }
        Ok(())
    }

    /// A row that the condition fails on is bad, and its answer is NULL.
    pub(super) fn answer(&mut self, condition: &Expression) -> Result<BooleanArray> {
        match condition.test_or_null(&self.values) {
            Err(error) if error.kind() == ErrorKind::Input => Ok(self.answer_row_by_row(condition)),
            answered => answered,
        }
    }

    /// Finds the rows that a condition fails on, so that the message can name them.
    fn answer_row_by_row(&mut self, condition: &Expression) -> BooleanArray {
        let mut holds = Vec::with_capacity(self.rows());
        for row in 0..self.rows() {
            match condition.test_or_null(&self.values.slice(row, 1)) {
                Ok(answer) => holds.extend(answer.iter()),
                Err(error) => {
                    let column = condition.columns().first().cloned();
                    let problem = Problem { column, ..self.decoder.redact(condition, error).into() };
                    self.bad.push((row, problem));
                    holds.push(None);
                }
            }
        }
        holds.into()
    }

    pub(super) fn evaluate(&self, expression: &Expression) -> Result<ArrayRef> {
        expression.evaluate(&self.values).map_err(|error| self.decoder.redact(expression, error))
    }
}
