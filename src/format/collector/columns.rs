//! The collector's columns: their types, and which of them each field goes to.

use super::{Collector, MissingField};
use crate::error::Result;
use crate::format::column::ColumnBuilder;
use crate::format::json::Fields;
use crate::format::records::too_many_columns;
use crate::model::arrays::same_name;
use crate::model::change::MAX_COLUMNS;
use crate::model::types::ColumnType;

/// A batch ends once it has this many values, if no more than a share of them came from the records.
const SPARSE_BATCH_VALUES: usize = 128 << 10;
const SPARSE_SHARE: usize = 16;

pub struct CollectedColumn {
    /// As the records spell it.
    pub field_name: String,
    /// After `rename`.
    pub name: String,
    pub is_key: bool,
    /// Whether it is a member around the row.
    pub is_outer: bool,
    /// Whether its values are stored as they came, and are neither excluded nor replaced by `derive`.
    pub is_stored: bool,
    pub values: ColumnBuilder,
}

impl Collector<'_> {
    /// Sets the types of the records that follow.
    pub fn set_schema(&mut self, schema: &[(String, ColumnType)]) -> Result<()> {
        if self.schema != schema {
            self.start_without_columns()?;
            self.schema = schema.to_vec();
        }
        Ok(())
    }

    pub(super) fn start_without_columns(&mut self) -> Result<()> {
        self.finish_batch()?;
        self.columns.clear();
        self.column_by_field_name.clear();
        self.column_by_position.clear();
        Ok(())
    }

    /// Whether the batch is mostly NULLs for fields that its records lack. A new one has only the next records' fields.
    #[inline]
    pub(super) fn is_too_sparse(&self) -> bool {
        let values = self.lines.len() * self.columns.len();
        values > SPARSE_BATCH_VALUES.max(SPARSE_SHARE * self.fields_in_batch)
            && self.missing_field == MissingField::Null
    }

    /// Adds the types of those `columns` that the schema lacks, as for the key of a tombstone.
    pub fn extend_schema(&mut self, columns: &[(String, ColumnType)]) -> Result<()> {
        let is_new = |(name, _): &&(String, ColumnType)| self.schema.iter().all(|(known, _)| known != name);
        if !columns.iter().any(|column| is_new(&column)) {
            return Ok(());
        }
        let schema: Vec<_> = self.schema.iter().chain(columns.iter().filter(is_new)).cloned().collect();
        self.set_schema(&schema)
    }

    /// As [`set_schema`](Self::set_schema), where every record has just these columns.
    pub fn set_columns(&mut self, columns: &[(String, ColumnType)]) -> Result<()> {
        self.set_schema(columns)?;
        for (field_name, _) in columns {
            self.column_for(field_name)?;
        }
        Ok(())
    }

    pub fn is_key(&self, field_name: &str) -> bool {
        match self.column_by_field_name.get(field_name) {
            Some(&index) => self.columns[index].is_key,
            None => self.decoder().is_key_input(&self.decoder().name_of(field_name)),
        }
    }

    /// Whether the field's column is one of text so far. Adds the column if it is new.
    pub fn holds_text(&mut self, field_name: &str) -> Result<bool> {
        let index = self.column_for(field_name)?;
        Ok(self.columns[index].values.holds_text())
    }

    /// A name may be a field of one row, and a member around the next. Those cannot share a batch.
    pub(super) fn mark_outer_columns(&mut self, fields: usize, own_fields: usize) -> Result<()> {
        for position in 0..fields {
            let index = self.column_by_position[position];
            let is_outer = position >= own_fields;
            if self.columns[index].is_outer != is_outer {
                self.finish_batch()?;
                self.columns[index].is_outer = is_outer;
            }
        }
        Ok(())
    }

    /// Makes `column_by_position` fit these fields.
    #[inline]
    pub(super) fn find_columns(&mut self, fields: &Fields) -> Result<()> {
        for (position, (field_name, _)) in fields.iter().enumerate() {
            match self.column_by_position.get(position) {
                Some(&index) if short_strings_equal(&self.columns[index].field_name, field_name) => {}
                Some(_) => self.column_by_position[position] = self.column_for(field_name)?,
                None => {
                    let index = self.column_for(field_name)?;
                    self.column_by_position.push(index);
                }
            }
        }
        Ok(())
    }

    /// The index of the field's column, which is added if it is new.
    fn column_for(&mut self, field_name: &str) -> Result<usize> {
        if let Some(&index) = self.column_by_field_name.get(field_name) {
            return Ok(index);
        }
        let name = self.decoder().name_of(field_name);
        let index = match self.columns.iter().position(|column| same_name(&column.name, &name)) {
            Some(index) => index,
            None => self.add_column(field_name, name)?,
        };
        self.column_by_field_name.insert(field_name.into(), index);
        Ok(index)
    }

    fn add_column(&mut self, field_name: &str, name: String) -> Result<usize> {
        self.column_names.insert(name.to_lowercase());
        if self.column_names.len() > MAX_COLUMNS {
            return Err(self.failure.insert(too_many_columns()).clone());
        }
        // The changes so far did not send this column. A batch that lacks it says just that.
        // Nor is it worth filling in for many rows, as one record may bring a thousand such columns.
        if self.missing_field == MissingField::Unsent
            || self.lines.len() * self.columns.len() > SPARSE_BATCH_VALUES
        {
            self.finish_batch()?;
        }
        let in_schema = self.schema.iter().find(|(name, _)| name == field_name);
        let schema_type = in_schema.map(|(_, column_type)| column_type.clone());
        let mut values = self.context.json_column(&name, schema_type);
        for _ in 0..self.lines.len() {
            values.push_null();
        }
        let is_key = self.decoder().is_key_input(&name);
        let is_stored = !self.decoder().excludes(&name) && !self.decoder().derives(&name);
        self.columns.push(CollectedColumn {
            field_name: field_name.into(),
            name,
            is_key,
            is_outer: false,
            is_stored,
            values,
        });
        Ok(self.columns.len() - 1)
    }
}

/// As `==`, but without a call to `memcmp` for the lengths that most field names have.
#[inline]
fn short_strings_equal(a: &str, b: &str) -> bool {
    let a = a.as_bytes();
    let b = b.as_bytes();
    match a.len() {
        length if length != b.len() => false,
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        4..8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
        _ => a == b,
    }
}
