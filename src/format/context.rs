//! What decoding a block depends on besides its bytes, and the type that each column is read in.
//!
//! A type can come from the record's own schema, from the feed's options, from the journal, or from
//! the values themselves. This module decides which of those counts.

use arrow::datatypes::Schema;

use super::column::ColumnBuilder;
use super::convert::INSTANT;
use super::decoder::Decoder;
use crate::model::arrays::find_column;
use crate::model::types::ColumnType;

pub struct DecodeContext<'a> {
    pub decoder: &'a Decoder,
    /// The journal's columns so far.
    pub stored: &'a Schema,
    pub loaded_at: i64,
}

impl DecodeContext<'_> {
    /// CSV has no types of its own, so a column that is stored with one is read in that.
    pub(super) fn csv_type(&self, name: &str) -> ColumnType {
        self.configured_type(name).or_else(|| self.stored_input_type(name)).unwrap_or(ColumnType::Text)
    }

    /// A column whose type is inferred starts from the stored one, so that one odd value is a bad
    /// record and does not set the type for all that follow it.
    pub(super) fn json_column(&self, name: &str, schema_type: Option<ColumnType>) -> ColumnBuilder {
        match schema_type.or_else(|| self.json_type(name)) {
            Some(column_type) => ColumnBuilder::new(column_type),
            None => ColumnBuilder::inferring(self.stored_input_type(name)),
        }
    }

    /// The type of a JSON field that has no schema, or `None` to infer it from the values.
    fn json_type(&self, name: &str) -> Option<ColumnType> {
        if let Some(configured) = self.configured_type(name) {
            return Some(configured);
        }
        if self.decoder.ignores(name) {
            // Any value fits in text, so a column that nothing uses cannot make a record bad.
            return Some(ColumnType::Text);
        }
        if self.decoder.derives(name) {
            // What is stored is the result, whose type says nothing of the input.
            return None;
        }
        self.stored_type(name).filter(|stored| !is_native_to_json(stored))
    }

    /// The type that `types` or `time` asks for. That of a derived column is for the result, not the input.
    fn configured_type(&self, name: &str) -> Option<ColumnType> {
        match self.decoder.declared(name) {
            Some(declared) if !self.decoder.derives(name) => Some(declared.clone()),
            _ if self.decoder.is_time(name) => Some(INSTANT),
            _ => None,
        }
    }

    /// The stored type, unless the values are converted between their parsing and the journal.
    fn stored_input_type(&self, name: &str) -> Option<ColumnType> {
        if self.decoder.sequence.has(name) || self.decoder.derives(name) {
            return None;
        }
        self.stored_type(name)
    }

    fn stored_type(&self, name: &str) -> Option<ColumnType> {
        let index = find_column(self.stored, name)?;
        ColumnType::reading(self.stored.field(index).data_type())
    }
}

/// Whether a JSON value shows by itself that it is of this type.
fn is_native_to_json(column_type: &ColumnType) -> bool {
    matches!(
        column_type,
        ColumnType::Boolean | ColumnType::Integer(_) | ColumnType::Double | ColumnType::Text
    )
}
