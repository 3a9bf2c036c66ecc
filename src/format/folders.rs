//! The columns that a file has from folders named `name=value`, as Hive and Spark lay out a table.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Scalar, StringArray};
use arrow::compute::is_null;
use arrow::compute::kernels::zip::zip;
use percent_encoding::percent_decode_str;

use super::context::DecodeContext;
use super::convert::Converter;
use super::decoder::Decoder;
use super::records::Records;
use crate::config::Format;
use crate::error::{Error, Result};
use crate::model::arrays::{batch_of, find_column, named_columns, same_name};
use crate::model::gather::repeated;
use crate::model::types::ColumnType;

const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
const DATE_PARTS: [&str; 9] = ["year", "yyyy", "y", "month", "mm", "m", "day", "dd", "d"];
const TIME_PARTS: [&str; 7] = ["hour", "hh", "hr", "h", "minute", "second", "time"];
/// As in `20260301`.
const DATE_DIGITS: usize = 8;

pub struct FolderColumn {
    /// After `rename`.
    pub name: String,
    value: Option<String>,
}

/// `path` is that of a file below the feed's folder.
pub fn folder_columns(path: &str, decoder: &Decoder) -> Arc<[FolderColumn]> {
    // A change format has the whole row in each record, and its folders are the sink's own business.
    if decoder.format != Format::Rows {
        return Arc::new([]);
    }
    let mut columns = Vec::new();
    let mut is_dated = false;
    let (folders, _file_name) = path.rsplit_once('/').unwrap_or(("", path));
    for folder in folders.split('/') {
        let Some((name, value)) = folder.split_once('=').filter(|(name, _)| !name.is_empty()) else {
            is_dated |= holds_date(folder);
            continue;
        };
        let name = decoder.name_of(&percent_decode_str(name).decode_utf8_lossy());
        let value = percent_decode_str(value).decode_utf8_lossy();
        let is_first_date = !is_dated && holds_date(&value);
        let is_part_of_date = !is_dated && is_number_named(&name, &value, &DATE_PARTS);
        let dates_the_file = is_first_date || is_part_of_date || is_number_named(&name, &value, &TIME_PARTS);
        is_dated |= is_first_date || (is_part_of_date && name.starts_with(['d', 'D']));
        if !(dates_the_file && decoder.is_dated_by_name) {
            let is_null = value.is_empty() || value == NULL_FOLDER;
            columns.push(FolderColumn { name, value: if is_null { None } else { Some(value.into()) } });
        }
    }
    columns.into()
}

fn is_number_named(name: &str, value: &str, names: &[&str]) -> bool {
    value.starts_with(|c: char| c.is_ascii_digit()) && names.iter().any(|known| same_name(known, name))
}

/// Whether `text` has a date that starts with its year, or seconds or milliseconds since 1970.
fn holds_date(text: &str) -> bool {
    let numbers: Vec<_> =
        text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).collect();
    let is_date = |year: &str, month: &str, day: &str| {
        let date = chrono::NaiveDate::parse_from_str(&format!("{year}-{month}-{day}"), "%Y-%m-%d");
        year.len() == 4 && ("1970".."2200").contains(&year) && date.is_ok()
    };
    let is_whole_date = |digits: &&str| match digits.len() {
        10 | 13 => digits.starts_with('1'),
        DATE_DIGITS | 12 | 14 => is_date(&digits[..4], &digits[4..6], &digits[6..DATE_DIGITS]),
        _ => false,
    };
    numbers.iter().any(is_whole_date)
        || numbers.array_windows().any(|[year, month, day]| is_date(year, month, day))
}

/// A column that the file has itself wins. JSON has no header, so there each record decides.
pub fn add_folder_columns(
    records: &mut Records,
    folders: &[FolderColumn],
    context: &DecodeContext,
) -> Result<()> {
    let rows = records.lines.len();
    for folder in folders {
        let Some(index) = find_column(records.values.schema_ref(), &folder.name) else {
            let value = folder.value_as(&context.csv_type(&folder.name), context)?;
            records.add_column(&folder.name, repeated(&value, rows)?)?;
            continue;
        };
        let in_records = records.values.column(index).clone();
        if records.has_header || in_records.logical_null_count() == 0 {
            continue;
        }
        let filled = if in_records.logical_null_count() == rows {
            repeated(&folder.value_as(&context.csv_type(&folder.name), context)?, rows)?
        } else if let Some(column_type) = ColumnType::reading(in_records.data_type()) {
            let of_folder = Scalar::new(folder.value_as(&column_type, context)?);
            zip(&is_null(&in_records)?, &of_folder, &in_records)?
        } else {
            continue;
        };
        let mut columns = named_columns(&records.values);
        columns[index].1 = filled;
        records.values = batch_of(columns)?;
    }
    Ok(())
}

impl FolderColumn {
    /// As an array of one row.
    fn value_as(&self, column_type: &ColumnType, context: &DecodeContext) -> Result<ArrayRef> {
        let name = &self.name;
        let text: ArrayRef = Arc::new(StringArray::from(vec![self.value.as_deref()]));
        let mut bad = Vec::new();
        let mut converter = Converter { name, dialect: &context.decoder.dialect, bad: &mut bad };
        let value = converter.convert(&text, column_type)?;
        let Some((_, problem)) = bad.first() else { return Ok(value) };
        Err(Error::input(format!("in the folder for `{name}`, {}", problem.reason()))
            .with_hint("rename the folder, or give the column another type in `types`"))
    }
}
