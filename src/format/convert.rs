//! Converts a whole Arrow column to another type, and says which rows would not go.
//!
//! Unlike Arrow's `cast`, it reads text in the feed's [`Dialect`] and never changes a value silently.
//! Queries and upkeep use it too, so that a value means the same there as in a load.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, TimestampMicrosecondBuilder};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, TimeUnit};
use chrono::DateTime;
use chrono_tz::Tz;

use super::arrow_json::to_json_texts;
use super::column::ColumnBuilder;
use super::records::Problem;
use super::scalar::{Dialect, Value};
use crate::error::{Error, Result};
use crate::model::arrays::integers;
use crate::model::text::show;
use crate::model::time::ParsedTime;
use crate::model::types::{ColumnType, cast_exactly, type_name};

pub const INSTANT: ColumnType = ColumnType::Timestamp { zoned: true, unit: None };

/// Converts the column called `name`, and adds each row that does not fit to `bad`.
pub struct Converter<'a> {
    pub name: &'a str,
    pub dialect: &'a Dialect,
    pub bad: &'a mut Vec<(usize, Problem)>,
}

impl Converter<'_> {
    pub fn convert(&mut self, array: &ArrayRef, to: &ColumnType) -> Result<ArrayRef> {
        let source = array.data_type();
        let target = to.data_type();
        let is_instant = matches!(to, ColumnType::Timestamp { zoned: true, .. });
        match source {
            _ if *source == target => Ok(array.clone()),
            DataType::Utf8 => self.parse(array, to, |text| Value::Text(text.into())),
            _ if source.is_nested() && *to == ColumnType::Text => to_json_texts(array),
            // A number stands for a time or a flag in the same way as in JSON.
            _ if source.is_integer() && !target.is_numeric() => {
                self.parse(&cast(array, &DataType::Utf8)?, to, |digits| Value::Number(digits))
            }
            // Arrow's cast multiplies, which can turn 0.87 into 0.869989888. The shortest text is what was meant.
            _ if source.is_floating() && target.is_decimal() => {
                self.parse(&cast(array, &DataType::Utf8)?, to, |digits| Value::Number(digits))
            }
            DataType::Date32 | DataType::Timestamp(_, None) if is_instant => self.place_in_zone(array),
            _ => self.cast(array, &target),
        }
    }

    /// Arrow's cast, except that a value which it would change is a bad row.
    pub fn cast(&mut self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let Ok((values, changed_rows)) = cast_exactly(array, to) else {
            let from = type_name(array.data_type());
            let message = format!("column `{}` is {from}, which cannot become {}", self.name, type_name(to));
            let hint = "change its type in `types`; \"string\" holds any value";
            return Err(Error::input(message).with_hint(hint));
        };
        for row in changed_rows {
            let error = Error::input(format!("would change if it were stored as {}", type_name(to)))
                .with_hint("declare a wider type in `types`");
            self.reject(array, row, error);
        }
        Ok(values)
    }

    pub fn reject(&mut self, array: &ArrayRef, row: usize, error: Error) {
        self.bad.push((row, Problem::with_value(self.name, show(array, row), error)));
    }

    fn parse(
        &mut self,
        texts: &ArrayRef,
        to: &ColumnType,
        to_value: impl Fn(&str) -> Value,
    ) -> Result<ArrayRef> {
        let mut column = ColumnBuilder::new(to.clone());
        for (row, text) in texts.as_string::<i32>().iter().enumerate() {
            let value = text.map_or(Value::Null, &to_value);
            if let Err(error) = column.push(&value, self.dialect) {
                self.reject(texts, row, error);
            }
        }
        column.finish()
    }

    /// Reads dates or local timestamps as instants in the dialect's zone.
    fn place_in_zone(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        let local_times = integers(&cast(array, &DataType::Timestamp(TimeUnit::Microsecond, None))?)?;
        let mut instants = TimestampMicrosecondBuilder::with_capacity(array.len());
        for (row, local) in local_times.iter().enumerate() {
            match local.map(|micros| local_to_instant(micros, self.dialect.zone)) {
                None => instants.append_null(),
                Some(Ok(instant)) => instants.append_value(instant),
                Some(Err(error)) => {
                    self.reject(array, row, error);
                    instants.append_null();
                }
            }
        }
        Ok(Arc::new(instants.finish().with_timezone("UTC")))
    }
}

/// A time beyond the calendar's range stays as it is.
fn local_to_instant(micros: i64, zone: Tz) -> Result<i64> {
    match DateTime::from_timestamp_micros(micros) {
        Some(time) => ParsedTime { clock: time.naive_utc(), offset: None }.instant(zone),
        None => Ok(micros),
    }
}

/// A value typed on the command line, as a one-row column of `data_type`.
pub fn parse_value(text: &str, data_type: &DataType, zone: Tz) -> Result<ArrayRef> {
    let dialect = Dialect { zone, ..Dialect::default() };
    let mut column = ColumnBuilder::new(ColumnType::reading(data_type).unwrap_or(ColumnType::Text));
    if let Err(error) = column.push(&Value::Text(text.into()), &dialect) {
        return Err(Error::usage(format!("{text:?} {}", error.message())));
    }
    column.finish()
}

/// A column of text, dates or local timestamps as instants. Those that name no zone are in `zone`.
pub fn parse_instants(times: &ArrayRef, zone: Tz, date_format: Option<String>) -> Result<ArrayRef> {
    let times = match times.data_type() {
        DataType::Timestamp(..) | DataType::Date32 if zone == Tz::UTC => {
            return Ok(cast(times, &INSTANT.data_type())?);
        }
        data_type if data_type.is_string() => cast(times, &DataType::Utf8)?,
        _ => times.clone(),
    };
    let dialect = Dialect { zone, date_format, ..Dialect::default() };
    let mut bad = Vec::new();
    let instants = Converter { name: "", dialect: &dialect, bad: &mut bad }.convert(&times, &INSTANT)?;
    if let Some((_, problem)) = bad.first() {
        return Err(Error::input(format!("the time {}", problem.reason()))
            .with_hint("convert it in the query, with to_timestamp or AT TIME ZONE"));
    }
    Ok(instants)
}

/// The values in another type, with NULL for those that have no equal in it.
pub fn read_as(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let mut bad = Vec::new();
    let mut converter = Converter { name: "", dialect: &Dialect::default(), bad: &mut bad };
    let values = match ColumnType::reading(to) {
        Some(to) => converter.convert(array, &to)?,
        None => converter.cast(array, to)?,
    };
    with_nulls_for(&bad, &values)
}

/// `values`, with NULL in each of the `bad` rows.
pub(super) fn with_nulls_for(bad: &[(usize, Problem)], values: &ArrayRef) -> Result<ArrayRef> {
    let mut is_bad = vec![false; values.len()];
    for (row, _) in bad {
        is_bad[*row] = true;
    }
    Ok(nullif(values, &BooleanArray::from(is_bad))?)
}
