//! Adds a record's values to the collector's columns, as one row.

use std::borrow::Cow;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::problems::{repeated_field, truncate_of_one_table};
use super::{ChangeMetadata, Collector, MissingField};
use crate::format::filter::Pass;
use crate::format::json::{Fields, get_field};
use crate::format::records::Problem;
use crate::format::scalar::Value;
use crate::model::change::Op;

impl Collector<'_> {
    /// Adds an update, or a delete and a move if the key in `before` is another than in `after`.
    pub fn push_update(
        &mut self,
        metadata: &ChangeMetadata,
        before: &Fields,
        after: &Fields,
    ) -> Result<(), Problem> {
        if !self.key_differs(before, after) {
            return self.push(metadata, after);
        }
        // `before` may hold only the columns that changed, or in a file with a schema NULL for the others.
        let changed = before.iter().filter(|(_, value)| !value.is_null());
        let unchanged = after.iter().filter(|(name, _)| get_field(before, name).is_none_or(Value::is_null));
        let old_row = changed.chain(unchanged).cloned().collect();
        self.is_in_key_change = true;
        let deleted = self.push(&ChangeMetadata { op: Op::Delete, ..*metadata }, &old_row);
        self.is_in_key_change = false;
        deleted?;
        self.push(&ChangeMetadata { op: Op::KeyChange, ..*metadata }, after)
    }

    fn key_differs(&self, before: &Fields, after: &Fields) -> bool {
        before.iter().any(|(name, old)| {
            self.is_key(name)
                && !old.is_null()
                && get_field(after, name).is_some_and(|new| new.text() != old.text())
        })
    }

    /// Adds one change. Of a delete only the key is kept: its other values are often made up.
    pub fn push(&mut self, metadata: &ChangeMetadata, fields: &Fields) -> Result<(), Problem> {
        if metadata.op == Op::Truncate && self.decoder().takes_several_tables {
            return Err(truncate_of_one_table());
        }
        if matches!(self.pass, Pass::Everything) && self.outer_members.is_empty() {
            return self.push_row(metadata, fields, fields.len(), None);
        }
        self.push_selected(metadata, fields)
    }

    /// The fields after the first `own_fields` are members around the row. A `failure` makes the row bad.
    pub(super) fn push_row(
        &mut self,
        metadata: &ChangeMetadata,
        fields: &Fields,
        own_fields: usize,
        failure: Option<Problem>,
    ) -> Result<(), Problem> {
        if self.is_too_sparse() {
            self.start_without_columns()?;
        }
        self.find_columns(fields)?;
        if self.decoder().unwrap.is_some() {
            self.mark_outer_columns(fields.len(), own_fields)?;
        }
        let row = self.lines.len();
        let has_values = metadata.op.has_values();
        let mut filled_columns = 0;
        let problems_before = self.bad.len();
        self.bad.extend(failure.map(|problem| (row, problem)));
        for ((_, value), &index) in fields.iter().zip(&self.column_by_position) {
            let column = &mut self.columns[index];
            if column.values.len() > row {
                self.bad.push((row, repeated_field(&column.name)));
            } else if (has_values || column.is_key || column.is_outer) && !matches!(value, Value::Unsent) {
                filled_columns += 1;
                if let Err(error) = column.values.push(value, &self.dialect) {
                    self.bad.push((row, Problem::with_value(&column.name, value.text(), error)));
                }
            }
        }
        let is_complete = filled_columns == self.columns.len();
        let unsent = if is_complete { None } else { self.fill_missing_columns(row, has_values) };
        let image = if metadata.needs_image(self.message_time.is_some()) {
            Some(self.image_of(&fields[..own_fields]))
        } else {
            None
        };
        if let Some(envelope) = &mut self.envelope {
            envelope.push(metadata, self.message_time, image, unsent);
            self.last_op = Some(metadata.op);
        }
        self.lines.push(self.line);
        self.fields_in_batch += filled_columns;
        if self.decoder().max_rejects > 0 {
            self.starts.extend(self.start.map(|start| start as u32));
        }
        // Until `where` has had its say, a bad value may yet be passed over.
        if self.bad.len() > problems_before
            && (self.decoder().filter.is_none() || matches!(self.pass, Pass::Kept(_)))
        {
            self.problem_count += 1;
        }
        Ok(())
    }

    /// Puts NULL in each column that `row` has no value for. Returns those that count as unsent, as JSON.
    fn fill_missing_columns(&mut self, row: usize, has_values: bool) -> Option<String> {
        let counts_as_unsent = has_values && self.missing_field == MissingField::Unsent;
        let mut unsent = Vec::new();
        for column in self.columns.iter_mut().filter(|column| column.values.len() == row) {
            column.values.push_null();
            if counts_as_unsent && !column.is_outer {
                unsent.push(column.name.as_str());
            }
        }
        if unsent.is_empty() { None } else { Some(serde_json::Value::from(unsent).to_string()) }
    }

    /// The [`IMAGE`](crate::model::change::IMAGE) of the row whose columns were found last.
    fn image_of(&self, fields: &[(Cow<str>, Value)]) -> i64 {
        let mut hash = u64::from(self.is_in_key_change);
        for ((_, value), &index) in fields.iter().zip(&self.column_by_position) {
            if self.columns[index].is_stored && !value.is_null() {
                hash = xxh3_64_with_seed(value.text().as_bytes(), hash);
            }
        }
        i64::from(hash as u32)
    }
}
