//! The rows of a sheet, with each cell's value spelled as a CSV file would have it.

use std::fmt::Write;
use std::fs::File;
use std::io::BufReader;

use calamine::{DataRef, ExcelDateTime, XlsxCellFormulaMetadataRecord, XlsxCellReader};
use chrono::NaiveTime;

use super::{Workbook, unreadable};
use crate::error::{Error, Result};
use crate::format::decoder::Decoder;
use crate::format::records::too_many_columns;
use crate::model::change::MAX_COLUMNS;
use crate::model::time::format_time_of_day;

/// What a sheet can have.
const MAX_ROWS: u32 = 1 << 20;
/// The errors that a spreadsheet shows in place of a formula's value.
const FORMULA_ERRORS: [&str; 10] =
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#DATA!"];
/// These stand for cells that cannot be read, in the same way.
const OTHER_ERROR: &str = "#ERROR!";
const NO_VALUE: &str = "#UNCALCULATED!";
const NO_DATE: &str = "#DATE!";
const LOST_DIGITS: &str = "#ROUNDED!";
/// Whole numbers of these sizes are most likely ids, whose last digits a double has lost.
const INEXACT_INTEGERS: std::ops::Range<f64> = 9_007_199_254_740_992.0..1e20;
/// A spreadsheet shows 15 digits. If a number has no more than this many then, the rest was an error of arithmetic.
const MEANT_DIGITS: usize = 12;

/// What is wrong with a cell that shows an error.
pub fn cell_error(cell: &str) -> Option<Error> {
    match cell {
        NO_VALUE => Some(
            Error::input("stands for a formula whose value was not saved")
                .with_hint("open the workbook in a spreadsheet program, and save it"),
        ),
        LOST_DIGITS => Some(
            Error::input("stands for a whole number with more digits than a workbook keeps")
                .with_hint("export the column as text"),
        ),
        NO_DATE => Some(
            Error::input("stands for a date outside the years that a workbook can show")
                .with_hint("write it as text"),
        ),
        _ if cell == OTHER_ERROR || FORMULA_ERRORS.contains(&cell) => Some(
            Error::input("is the error of a formula")
                .with_hint(format!("correct it, or read it as NULL with csv = {{ null = [{cell:?}] }}")),
        ),
        _ => None,
    }
}

#[derive(Default)]
pub struct SheetRow {
    /// As the spreadsheet shows it.
    pub number: i64,
    text: String,
    /// Where each cell ends in `text`, up to the last that has a value.
    ends: Vec<usize>,
}

impl SheetRow {
    pub fn cells(&self) -> impl Iterator<Item = &str> {
        let starts = std::iter::once(&0).chain(&self.ends);
        starts.zip(&self.ends).map(|(&start, &end)| &self.text[start..end])
    }

    /// Replaces the values of some columns.
    pub fn set_cells<'a>(&mut self, values: impl Iterator<Item = (usize, &'a str)>) {
        let mut cells: Vec<_> = self.cells().map(str::to_owned).collect();
        for (column, value) in values {
            cells.resize(cells.len().max(column + 1), String::new());
            cells[column] = value.into();
        }
        self.text.clear();
        self.ends.clear();
        for cell in cells {
            self.text.push_str(&cell);
            self.ends.push(self.text.len());
        }
    }

    /// With at least `width` cells.
    pub fn write_csv(&self, width: usize, out: &mut Vec<u8>) {
        for cell in self.cells() {
            if cell.bytes().any(|byte| matches!(byte, b',' | b'"' | b'\r' | b'\n')) {
                out.push(b'"');
                out.extend_from_slice(cell.replace('"', "\"\"").as_bytes());
                out.push(b'"');
            } else {
                out.extend_from_slice(cell.as_bytes());
            }
            out.push(b',');
        }
        out.resize(out.len() + width.saturating_sub(self.ends.len()), b',');
        out.pop();
        out.push(b'\n');
    }
}

pub struct SheetRows<'a> {
    reader: XlsxCellReader<'a, BufReader<File>>,
    /// The first cell of the next row, once that has been met.
    next: Option<XlsxCellFormulaMetadataRecord<'a>>,
    has_ended: bool,
    /// Numbers are spelled with the feed's mark, since the cells of text are read with that too.
    has_decimal_comma: bool,
}

impl<'a> SheetRows<'a> {
    pub fn of(workbook: &'a mut Workbook, name: &str, decoder: &Decoder) -> Result<Self> {
        let reader = workbook.worksheet_cells_reader(name).map_err(unreadable)?;
        Ok(Self { reader, next: None, has_ended: false, has_decimal_comma: decoder.csv.decimal == Some(',') })
    }

    /// Reads the next row that has a value. False if there is none.
    pub fn read_next(&mut self, row: &mut SheetRow) -> Result<bool> {
        row.text.clear();
        row.ends.clear();
        while let Some(cell) = self.next_cell()? {
            let (row_index, column) = cell.pos;
            let number = i64::from(row_index) + 1;
            if !row.ends.is_empty() && number != row.number {
                self.next = Some(cell);
                break;
            }
            if column as usize >= MAX_COLUMNS {
                return Err(too_many_columns());
            }
            if (column as usize) < row.ends.len() || number < row.number || row_index >= MAX_ROWS {
                return Err(unreadable("its cells are out of order"));
            }
            row.number = number;
            row.ends.resize(column as usize, row.text.len());
            self.write_value(&cell.value, &mut row.text);
            row.ends.push(row.text.len());
        }
        Ok(!row.ends.is_empty())
    }

    /// Passes over the cells that have only a style.
    fn next_cell(&mut self) -> Result<Option<XlsxCellFormulaMetadataRecord<'a>>> {
        while self.next.is_none() && !self.has_ended {
            let cell = self.reader.next_cell_with_formula_metadata().map_err(unreadable)?;
            self.has_ended = cell.is_none();
            self.next = cell.filter(|cell| cell.value != DataRef::Empty || cell.formula.is_some());
        }
        Ok(self.next.take())
    }

    fn write_value(&self, value: &DataRef, out: &mut String) {
        match value {
            DataRef::SharedString(text) => out.push_str(text),
            DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
                out.push_str(text)
            }
            DataRef::Int(number) => write_text(number, out),
            DataRef::Float(number) if self.has_decimal_comma => {
                out.push_str(&spell_number(*number).replace('.', ","))
            }
            DataRef::Float(number) => out.push_str(&spell_number(*number)),
            DataRef::Bool(flag) => write_text(flag, out),
            DataRef::DateTime(time) => write_time(time, out),
            DataRef::Error(error) => {
                let shown = error.to_string();
                out.push_str(if FORMULA_ERRORS.contains(&shown.as_str()) { &shown } else { OTHER_ERROR });
            }
            DataRef::Empty => out.push_str(NO_VALUE),
        }
    }
}

fn write_text(value: impl std::fmt::Display, out: &mut String) {
    // Writing to a string cannot fail.
    let _ = write!(out, "{value}");
}

fn spell_number(number: f64) -> String {
    if INEXACT_INTEGERS.contains(&number.abs()) {
        return LOST_DIGITS.into();
    }
    let exact = number.to_string();
    if number.fract() == 0.0 || significant_digits(&exact) <= MEANT_DIGITS {
        return exact;
    }
    let shown = format!("{number:.14e}").parse().unwrap_or(number).to_string();
    if significant_digits(&shown) <= MEANT_DIGITS { shown } else { exact }
}

fn significant_digits(number: &str) -> usize {
    number.trim_start_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}

/// A workbook has days since its epoch. Less than one day is a time without a date.
fn write_time(time: &ExcelDateTime, out: &mut String) {
    const MILLIS_PER_DAY: f64 = 86_400_000.0;
    const DAYS_TO_THE_YEAR_10000: f64 = 2_958_466.0;
    let days = time.as_f64();
    if !(-DAYS_TO_THE_YEAR_10000..DAYS_TO_THE_YEAR_10000).contains(&days) {
        return out.push_str(NO_DATE);
    }
    if time.is_duration() || (0.0..1.0).contains(&days) {
        return out.push_str(&format_time_of_day((days * MILLIS_PER_DAY).round() as i64 * 1000));
    }
    match time.as_datetime() {
        // A spreadsheet shows no dates before its epoch, and programs disagree on what they mean.
        Some(_) if days < 0.0 => out.push_str(NO_DATE),
        Some(clock) if clock.time() == NaiveTime::MIN => write_text(clock.date(), out),
        Some(clock) => write_text(clock, out),
        None => out.push_str(NO_DATE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_errors_of_arithmetic_are_rounded_away() {
        assert_eq!(spell_number(0.1 + 0.2), "0.3");
        assert_eq!(spell_number(1.1 * 1100.0), "1210");
        assert_eq!(spell_number(1.0 / 3.0), "0.3333333333333333");
        assert_eq!(spell_number(1234567890123456.0), "1234567890123456");
        assert_eq!(spell_number(12345678901234567.0), LOST_DIGITS);
    }
}
