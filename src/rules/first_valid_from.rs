//! `first_valid_from`: an earlier start for each key's first version, so that older facts find one.

use arrow::array::{Array, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::fixed_time::FixedTime;
use super::layout::Layout;
use crate::error::{Error, Result};
use crate::model::arrays::{column_names, find_column, integers, value_at};
use crate::model::names::UNSAFE_IN_NAMES;
use crate::model::sql_template::quote;
use crate::model::text::ColumnFormatter;
use crate::model::time::parse_instant;
use crate::model::types::toml_key;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FirstValidFrom {
    Time(FixedTime),
    /// The value that this column has in the key's first state.
    Column(String),
}

/// The start that each state would give to a first version.
pub enum FirstStarts<'a> {
    Fixed(i64),
    Times(Int64Array),
    /// Most states begin no first version, so a text is parsed only when it is asked for.
    Texts {
        name: &'a str,
        texts: ColumnFormatter<'a>,
        zone: Tz,
    },
}

impl<'a> FirstStarts<'a> {
    /// `None` without the option.
    pub fn of(layout: &'a Layout, states: &'a RecordBatch) -> Result<Option<Self>> {
        let name = match &layout.first_valid_from {
            None => return Ok(None),
            Some(FirstValidFrom::Time(time)) => return Ok(Some(Self::Fixed(time.value()))),
            Some(FirstValidFrom::Column(name)) => name,
        };
        let schema = states.schema_ref();
        let index =
            find_column(schema, name).ok_or_else(|| Error::unknown("column", name, column_names(schema)))?;
        let values = states.column(index);
        let needs_no_parsing = match values.data_type() {
            DataType::Timestamp(_, Some(_)) | DataType::Null => true,
            DataType::Timestamp(_, None) | DataType::Date32 => layout.timezone == Tz::UTC,
            _ => false,
        };
        if needs_no_parsing || *layout.axis() == DataType::Int64 {
            return Ok(Some(Self::Times(integers(&cast(values, layout.axis())?)?)));
        }
        Ok(Some(Self::Texts { name, texts: ColumnFormatter::of(values)?, zone: layout.timezone }))
    }

    pub fn of_state(&self, row: usize) -> Result<Option<i64>> {
        match self {
            Self::Fixed(time) => Ok(Some(*time)),
            Self::Times(times) => Ok(value_at(times, row)),
            Self::Texts { name, texts, zone } => {
                let Some(text) = texts.get(row).filter(|text| !text.trim().is_empty()) else {
                    return Ok(None);
                };
                let time = parse_instant(&text, None, *zone).map_err(|error| {
                    Error::input(format!("`first_valid_from`: {text:?} in `{name}` {}", error.message()))
                        .with_hint(hint_to_pass_over(name))
                })?;
                Ok(Some(time))
            }
        }
    }
}

impl FirstValidFrom {
    /// Refuses a time or a column that cannot be set on the `axis` of validity.
    pub(super) fn check(&self, columns: &Schema, axis: &DataType) -> Result<()> {
        const OPTION: &str = "first_valid_from";
        let name = match self {
            Self::Time(time) => return time.check_axis(OPTION, axis),
            Self::Column(name) => name,
        };
        let Some(index) = find_column(columns, name) else {
            return Err(Error::unknown("column", name, column_names(columns)).at(format!("`{OPTION}`")));
        };
        let data_type = columns.field(index).data_type();
        if *axis == DataType::Int64 && !data_type.is_integer() && !data_type.is_null() {
            return Err(Error::usage(format!(
                "`{OPTION}` names `{name}`, which holds no whole numbers, and the feed counts validity in its sequence"
            ))
            .with_hint("name a column of sequence numbers, or give the feed a `time`"));
        }
        Ok(())
    }
}

fn hint_to_pass_over(name: &str) -> String {
    // A derived column cannot have every name that a source's can.
    let derived = name.replace(UNSAFE_IN_NAMES, "_");
    let expression = format!("try_cast({} AS TIMESTAMP(6))", quote(name));
    let mut options = format!("derive = {{ {} = {expression:?} }}", toml_key(&derived));
    if derived != name {
        options += &format!(" and first_valid_from = {derived:?}");
    }
    format!("to pass over such values, give the dimension {options}, and rebuild it")
}
