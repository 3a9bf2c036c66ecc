//! Shows values as text, the same way in messages and in every output format, and escapes text for
//! terminals and for Markdown.

use std::fmt::Write;

use arrow::array::{Array, AsArray, Int64Array, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Date32Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::arrays::integers;
use super::duration_text::duration_text;
use super::time::format_micros;
use crate::error::Result;

/// Formats the values of one column.
pub struct ColumnFormatter<'a> {
    array: &'a dyn Array,
    formatter: ArrayFormatter<'a>,
    nulls: Option<NullBuffer>,
    /// Arrow cannot print the infinite timestamps, so these are formatted here.
    timestamps: Option<Timestamps>,
}

struct Timestamps {
    micros: Int64Array,
    has_zone: bool,
}

impl<'a> ColumnFormatter<'a> {
    pub fn of(array: &'a dyn Array) -> Result<Self> {
        static OPTIONS: FormatOptions = FormatOptions::new().with_null("NULL");
        let timestamps = match array.data_type() {
            DataType::Timestamp(TimeUnit::Microsecond, zone)
                if zone.as_deref().is_none_or(|zone| zone == "UTC") =>
            {
                Some(Timestamps { micros: integers(array)?, has_zone: zone.is_some() })
            }
            _ => None,
        };
        Ok(Self {
            array,
            formatter: ArrayFormatter::try_new(array, &OPTIONS)?,
            nulls: array.logical_nulls(),
            timestamps,
        })
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a value that is not NULL.
    pub fn write(&self, row: usize, out: &mut String) {
        if let Some(timestamps) = &self.timestamps {
            let text = format_micros(timestamps.micros.value(row));
            out.push_str(if timestamps.has_zone { &text } else { text.trim_end_matches('Z') });
        } else if let Some(dates) = self.array.as_primitive_opt::<Date32Type>()
            && dates.value_as_date(row).is_none()
        {
            // Arrow cannot print the infinite dates either.
            out.push_str(if dates.value(row) < 0 { "-infinity" } else { "infinity" });
        } else if let Some(text) = duration_text(self.array, row) {
            out.push_str(&text);
        } else {
            // Writing to a string cannot fail, and Arrow puts its errors in the text.
            let _ = write!(out, "{}", self.formatter.value(row));
        }
    }

    /// `None` for NULL.
    pub fn get(&self, row: usize) -> Option<String> {
        if self.is_null(row) {
            return None;
        }
        let mut text = String::new();
        self.write(row, &mut text);
        Some(text)
    }
}

/// Each of the values as text. A NULL stays one.
pub fn as_texts(array: &dyn Array) -> Result<StringArray> {
    let texts = ColumnFormatter::of(array)?;
    Ok((0..array.len()).map(|row| texts.get(row)).collect())
}

/// One value as text, for messages.
pub fn show(array: &dyn Array, row: usize) -> String {
    ColumnFormatter::of(array).ok().and_then(|texts| texts.get(row)).unwrap_or_default()
}

/// `text` with the characters that could move a terminal's cursor or reorder its line spelled out.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        let sets_direction = matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || sets_direction {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// A cell of a Markdown table. Markup is escaped, and text that could be misread is quoted.
pub fn markdown_cell(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".into() };
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if "\\|<[*`&".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    let escaped = printable(&escaped);
    if text == "NULL" || text.trim() != text { format!("\"{escaped}\"") } else { escaped }
}
