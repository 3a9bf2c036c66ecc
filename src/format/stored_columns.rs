//! Compares a feed's options with the columns that its journal has.
//!
//! A load does so before it commits, to catch a misspelt name. It also does so when it opens the
//! journal, to convert a column to or from text if that was declared later.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;

use super::convert::Converter;
use super::decoder::Decoder;
use crate::error::{Error, Result, nearest};
use crate::model::arrays::same_name;
use crate::model::change::source_fields;
use crate::model::names::check_columns;
use crate::model::number::has_leading_zero;
use crate::model::types::{ColumnType, type_name};

impl Decoder {
    /// Refuses options that name a column which the feed has never had. A column that only some
    /// records have can be announced in `types`.
    pub fn check_names(&self, seen: &[String]) -> Result<()> {
        self.check_declared_names(seen)?;
        let declared = self.types.iter().map(|(name, _)| name);
        let known: Vec<_> = seen.iter().chain(declared).unique().cloned().collect();
        self.exclude.check(&self.with_source_names(&known)).map_err(suggest_declaring)?;
        if self.reading.is_regular() {
            for expression in self.expressions() {
                expression.check_columns(&known).map_err(suggest_declaring)?;
            }
        }
        Ok(())
    }

    /// `types` may name a column that has not come yet, unless it looks like a misspelling of one that has.
    fn check_declared_names(&self, seen: &[String]) -> Result<()> {
        let undeclared: Vec<_> = seen.iter().filter(|name| self.declared(name).is_none()).cloned().collect();
        let misspelt = self
            .types
            .iter()
            .map(|(name, _)| name)
            .filter(|name| !seen.iter().any(|column| same_name(column, name)))
            .filter(|name| nearest(name, &undeclared).is_some());
        check_columns("types", misspelt, seen)
    }

    /// The `columns`, and the names that they had before `rename`.
    fn with_source_names(&self, columns: &[String]) -> Vec<String> {
        let mut names = columns.to_vec();
        for rename in &self.rename {
            if columns.iter().any(|column| same_name(column, &rename.to)) {
                names.push(rename.from.clone());
            }
        }
        names
    }

    /// Refuses those of the `old_names` in `rename` that no record has had.
    pub fn check_renames(&self, old_names: &[&String], seen: &[String]) -> Result<()> {
        // The formats with audit columns take those out before anything has seen them.
        if self.has_audit_columns() || !self.reading.is_regular() {
            return Ok(());
        }
        let is_known =
            |name: &str| self.declared(name).is_some() || seen.iter().any(|column| same_name(column, name));
        let unknown = old_names.iter().copied().filter(|old| !is_known(&self.name_of(old)));
        check_columns("rename", unknown, seen).map_err(|error| {
            let earlier_hint = error.hint().unwrap_or_default().trim_end_matches('?');
            let hint =
                format!("{earlier_hint}; if only later records have it, declare its new name in `types`");
            error.with_hint(hint)
        })
    }

    /// The columns of `stored` that `types` has since declared to be text, to be text no longer, or to be
    /// decimals in place of doubles.
    pub fn outdated_columns(&self, stored: &Schema) -> Vec<String> {
        let is_outdated = |field: &&Field| match self.declared(field.name()) {
            Some(declared) if *field.data_type() == DataType::Utf8 => declared.data_type() != DataType::Utf8,
            Some(ColumnType::Text) => !field.data_type().is_null(),
            Some(declared) => field.data_type().is_floating() && declared.data_type().is_decimal(),
            None => false,
        };
        source_fields(stored).filter(is_outdated).map(|field| field.name().clone()).collect()
    }

    /// `stored` values in their column's declared type. A code such as 007 would lose its zeros, and is refused.
    pub fn retype(&self, name: &str, stored: &ArrayRef) -> Result<ArrayRef> {
        let Some(declared) = self.declared(name) else { return Ok(stored.clone()) };
        let mut bad = Vec::new();
        let values = Converter { name, dialect: &self.dialect, bad: &mut bad }.convert(stored, declared)?;
        if let Some((_, problem)) = bad.first() {
            return Err(cannot_retype(name, stored.data_type(), values.data_type(), &problem.reason()));
        }
        if values.data_type().is_numeric()
            && let Some(texts) = stored.as_string_opt::<i32>()
            && let Some(code) = texts.iter().flatten().find(|text| has_leading_zero(text))
        {
            let reason = format!("{code:?} would lose its leading zeros");
            return Err(cannot_retype(name, stored.data_type(), values.data_type(), &reason));
        }
        Ok(values)
    }
}

fn suggest_declaring(error: Error) -> Error {
    let earlier_hint = error.hint().unwrap_or_default().trim_end_matches('?');
    let hint = format!("{earlier_hint}; if only later records have it, declare it in `types`");
    error.with_hint(hint)
}

fn cannot_retype(name: &str, from: &DataType, to: &DataType, reason: &str) -> Error {
    let stored = type_name(from);
    let shown = if *from == DataType::Utf8 { "text" } else { &stored };
    Error::input(format!(
        "column `{name}` is stored as {shown}, and cannot become {}: {reason}",
        type_name(to)
    ))
    .with_hint(format!("declare it as {stored}, and `derive` a typed column from it under a new name"))
}
