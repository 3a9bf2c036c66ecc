//! Values as text, the same in messages and in every output format.

use std::fmt::Write;

use arrow::array::{Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::arrays::integers;
use super::time::format_micros;
use crate::error::Result;

pub struct Texts<'a> {
    formatter: ArrayFormatter<'a>,
    nulls: Option<NullBuffer>,
    /// Timestamps and whether they have a zone. Arrow cannot print the infinite ones.
    instants: Option<(Int64Array, bool)>,
}

impl<'a> Texts<'a> {
    pub fn of(array: &'a dyn Array) -> Result<Self> {
        static OPTIONS: FormatOptions = FormatOptions::new().with_null("NULL");
        let instants = match array.data_type() {
            DataType::Timestamp(TimeUnit::Microsecond, zone)
                if zone.as_deref().is_none_or(|zone| zone == "UTC") =>
            {
                Some((integers(array)?, zone.is_some()))
            }
            _ => None,
        };
        Ok(Self {
            formatter: ArrayFormatter::try_new(array, &OPTIONS)?,
            nulls: array.logical_nulls(),
            instants,
        })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut String) {
        match &self.instants {
            Some((micros, true)) => out.push_str(&format_micros(micros.value(row))),
            Some((micros, false)) => out.push_str(format_micros(micros.value(row)).trim_end_matches('Z')),
            // Writing to a string cannot fail, and Arrow puts its own errors in the text.
            None => drop(write!(out, "{}", self.formatter.value(row))),
        }
    }

    pub fn get(&self, row: usize) -> Option<String> {
        let mut text = String::new();
        (!self.is_null(row)).then(|| self.write(row, &mut text)).map(|()| text)
    }
}

/// One value as text, for messages.
pub fn show(array: &dyn Array, row: usize) -> String {
    Texts::of(array).ok().and_then(|texts| texts.get(row)).unwrap_or_default()
}

/// `text` with the characters that could move a terminal's cursor or reorder its line spelled out.
pub fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .flat_map(|c| {
            is_unsafe(c).then(|| c.escape_default()).into_iter().flatten().chain((!is_unsafe(c)).then_some(c))
        })
        .collect()
}

/// A cell of a Markdown table, in which text stays text and differs from NULL.
pub fn markdown_cell(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".into() };
    let escaped = text.chars().flat_map(|c| "\\|<[*`&".contains(c).then_some('\\').into_iter().chain([c]));
    let escaped = printable(&escaped.collect::<String>());
    if text == "NULL" || text.trim() != text { format!("\"{escaped}\"") } else { escaped }
}
