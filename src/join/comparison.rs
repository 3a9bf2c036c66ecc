//! How `on` compares two columns, in a join and in a fact table's `keys` alike.
//!
//! Numbers match numbers of any type, and dates match timestamps, since keys are encoded that way. Between text
//! and whole numbers, the values that are looked for are read in the type of those that they are looked for in.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Field};

use crate::error::{Error, Result};
use crate::format::read_as;
use crate::journal::JournalSnapshot;
use crate::model::arrays::column;
use crate::model::change::CHANGE_ID;
use crate::model::sorted::{KeyRange, KeySelection};
use crate::model::types::{toml_key, type_name};

/// One side of a comparison.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    /// The feed or dimension, for messages.
    pub table: &'a str,
    pub field: &'a Field,
}

/// Whether one is text, and the other whole numbers.
pub fn needs_conversion(a: &DataType, b: &DataType) -> bool {
    (a.is_string() && b.is_integer()) || (a.is_integer() && b.is_string())
}

/// The `values` as they are to be looked for in a column of type `other`. Text that is no number there is NULL.
pub fn comparable_with(values: &ArrayRef, other: &DataType) -> Result<ArrayRef> {
    if !needs_conversion(values.data_type(), other) {
        return Ok(values.clone());
    }
    read_as(values, if other.is_string() { &DataType::Utf8 } else { &DataType::Int64 })
}

/// A column without a single value has no type yet, and matches nothing.
pub fn check_types(left: &Field, right: Side) -> Result<()> {
    let left_type = left.data_type();
    let right_type = right.field.data_type();
    if left_type.is_nested() || right_type.is_nested() {
        return Err(Error::usage("`on` cannot compare a list, map or struct")
            .with_hint("choose columns that hold single values"));
    }
    let are_of_one_kind = left_type == right_type
        || (left_type.is_numeric() && right_type.is_numeric())
        || (left_type.is_temporal() && right_type.is_temporal());
    if are_of_one_kind
        || needs_conversion(left_type, right_type)
        || left_type.is_null()
        || right_type.is_null()
    {
        return Ok(());
    }
    let declare = |text: &Field, other: &DataType| {
        format!("add types = {{ {} = \"{}\" }} to its feed", toml_key(text.name()), type_name(other))
    };
    let remedy = if left_type.is_string() {
        declare(left, right_type)
    } else if right_type.is_string() {
        declare(right.field, left_type)
    } else {
        "give both one type in their feeds' `types`".into()
    };
    Err(Error::usage(format!(
        "`{}` is {}, and cannot match `{}` of `{}`, which is {}",
        left.name(),
        type_name(left_type),
        right.field.name(),
        right.table,
        type_name(right_type)
    ))
    .with_hint(format!("name another column in `on`, or {remedy}")))
}

/// Refuses to compare whole numbers with a column of text that has values, none of which is such a number.
/// `changes` are those of the feed that has the `text`.
pub fn check_text_has_numbers(text: &Field, changes: &JournalSnapshot, numbers: Side) -> Result<()> {
    if !text.data_type().is_string() || !numbers.field.data_type().is_integer() {
        return Ok(());
    }
    let mut names = vec![CHANGE_ID];
    if !changes.key().contains(text.name()) {
        names.push(text.name());
    }
    let columns = changes.columns(&names)?;
    let everything = KeyRange::default();
    let mut has_values = false;
    for segment in changes.segments() {
        let Some(rows) = changes.read_segment(segment, &columns, KeySelection::Range(&everything))? else {
            continue;
        };
        let values = column(&rows.batch, text.name())?;
        if comparable_with(values, numbers.field.data_type())?.null_count() < values.len() {
            return Ok(());
        }
        has_values |= values.null_count() < values.len();
    }
    if !has_values {
        return Ok(());
    }
    Err(Error::usage(format!(
        "`{}` is text without a single whole number, and cannot match `{}` of `{}`, which is {}",
        text.name(),
        numbers.field.name(),
        numbers.table,
        type_name(numbers.field.data_type())
    ))
    .with_hint(format!(
        "name another column in `on`, or compare both as text: add types = {{ {} = \"string\" }} to the feed of the numbers",
        toml_key(numbers.field.name())
    )))
}
