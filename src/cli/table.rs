//! Tables for people to read, which is the default format of every command.
//!
//! A command turns its result into a [`Table`] of styled text, adjusts the columns, and writes it. A
//! table that is too wide for the terminal has its long cells cut. If that is not enough, each row is
//! written as a record, with one line for each column.

use std::io::Write;

use anstyle::Style;
use arrow::array::RecordBatch;
use itertools::Itertools;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::terminal::{BOLD, DIM, Terminal};
use crate::model::arrays::column_names;
use crate::model::text::{ColumnFormatter, printable};
use crate::{Result, Rows};

/// Column widths are set by this many rows, so that a long result starts at once.
const MEASURED_ROWS: usize = 1000;
/// Cutting cells to less than this would hide too much.
pub const MIN_CUT_WIDTH: usize = 28;
/// Of the line between two records.
const MAX_RULE_WIDTH: usize = 60;
const GAP: &str = "  ";
const NULL: &str = "NULL";

#[derive(Debug, Clone, Default)]
pub struct Cell {
    pub text: String,
    pub style: Style,
}

impl Cell {
    pub fn new(text: &str, style: Style) -> Self {
        Self { text: printable(text), style }
    }

    pub fn plain(text: impl AsRef<str>) -> Self {
        Self::new(text.as_ref(), Style::new())
    }

    /// Its style tells it from the text "NULL".
    fn null() -> Self {
        Self::new(NULL, DIM)
    }

    pub fn is_null(&self) -> bool {
        self.style == DIM && self.text == NULL
    }
}

/// Where several columns have one name, the methods that take a name mean the last. They do nothing if
/// there is no such column.
#[derive(Clone)]
pub struct Table {
    pub header: Vec<String>,
    /// For each column. Numbers are aligned to the right.
    is_number: Vec<bool>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn of(batch: &RecordBatch) -> Result<Self> {
        Ok(Self {
            header: column_names(batch.schema_ref()).iter().map(|name| printable(name)).collect(),
            is_number: batch.columns().iter().map(|array| array.data_type().is_numeric()).collect(),
            rows: cells_of(batch)?,
        })
    }

    /// Shows NULLs as nothing, in a report where they only mean "does not apply".
    pub fn without_nulls(mut self) -> Self {
        for cell in self.rows.iter_mut().flatten() {
            if cell.is_null() {
                *cell = Cell::default();
            }
        }
        self
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.header.iter().rposition(|heading| heading == name)
    }

    pub fn column(&self, name: &str) -> impl Iterator<Item = &Cell> {
        let index = self.index_of(name);
        self.rows.iter().filter_map(move |row| row.get(index?))
    }

    pub fn column_mut(&mut self, name: &str) -> impl Iterator<Item = &mut Cell> {
        let index = self.index_of(name);
        self.rows.iter_mut().filter_map(move |row| row.get_mut(index?))
    }

    pub fn rename(&mut self, name: &str, new_name: &str) {
        if let Some(index) = self.index_of(name) {
            self.header[index] = new_name.into();
        }
    }

    /// Takes a column out, and returns its cells.
    pub fn remove(&mut self, name: &str) -> Vec<Cell> {
        let Some(index) = self.index_of(name) else { return Vec::new() };
        self.header.remove(index);
        self.is_number.remove(index);
        self.rows.iter_mut().map(|row| row.remove(index)).collect()
    }

    /// Adds a column of text at `index`.
    pub fn insert(&mut self, index: usize, name: &str, cells: impl IntoIterator<Item = Cell>) {
        self.header.insert(index, name.into());
        self.is_number.insert(index, false);
        for (row, cell) in self.rows.iter_mut().zip(cells) {
            row.insert(index, cell);
        }
    }

    /// Adds a column of text at the end.
    pub fn push(&mut self, name: &str, cells: impl IntoIterator<Item = Cell>) {
        self.insert(self.header.len(), name, cells);
    }

    /// Lays out numbers like text.
    pub fn align_left(&mut self) {
        self.is_number.fill(false);
    }

    /// Whether it can be written in columns, if need be with its long cells cut.
    pub fn fits(&self, terminal: Terminal) -> bool {
        self.widths(terminal).is_some()
    }

    /// How wide one more column could be without any cell being cut. `None` if there is no limit.
    pub fn room_for_column(&self, terminal: Terminal) -> Option<usize> {
        let used: usize = (0..self.header.len()).map(|index| self.full_width(index) + GAP.len()).sum();
        Some(terminal.width?.saturating_sub(used))
    }

    /// Returns the widths of the columns, or `None` if it wrote records.
    pub fn write(&self, terminal: Terminal, out: &mut impl Write) -> Result<Option<Vec<usize>>> {
        let widths = self.widths(terminal);
        match &widths {
            Some(widths) => {
                self.write_header(widths, terminal, out)?;
                self.write_lines(widths, terminal, out)?;
            }
            None => self.write_records(terminal, out)?,
        }
        Ok(widths)
    }

    /// The width of each column, or `None` if the table cannot be made to fit.
    fn widths(&self, terminal: Terminal) -> Option<Vec<usize>> {
        let full_widths: Vec<_> = (0..self.header.len()).map(|index| self.full_width(index)).collect();
        let Some(available) = terminal.width else { return Some(full_widths) };
        let gaps = GAP.len() * full_widths.len().saturating_sub(1);
        for limit in (MIN_CUT_WIDTH..=available.max(MIN_CUT_WIDTH)).rev() {
            let widths = full_widths.iter().map(|&width| width.min(limit));
            if widths.clone().sum::<usize>() + gaps <= available {
                return Some(widths.collect());
            }
        }
        None
    }

    fn full_width(&self, index: usize) -> usize {
        let widest_cell = self.rows.iter().map(|row| row[index].text.width()).max().unwrap_or(0);
        widest_cell.max(self.header[index].width())
    }

    fn write_header(&self, widths: &[usize], terminal: Terminal, out: &mut impl Write) -> Result<()> {
        let names: Vec<_> = self.header.iter().map(|name| Cell::new(name, BOLD)).collect();
        let rules: Vec<_> = widths.iter().map(|&width| Cell::new(&"─".repeat(width), DIM)).collect();
        self.write_line(&names, widths, terminal, out)?;
        self.write_line(&rules, widths, terminal, out)
    }

    fn write_lines(&self, widths: &[usize], terminal: Terminal, out: &mut impl Write) -> Result<()> {
        for row in &self.rows {
            self.write_line(row, widths, terminal, out)?;
        }
        Ok(())
    }

    fn write_line(
        &self,
        cells: &[Cell],
        widths: &[usize],
        terminal: Terminal,
        out: &mut impl Write,
    ) -> Result<()> {
        let columns = cells.iter().zip(widths).zip(&self.is_number);
        let line =
            columns.map(|((cell, &width), &is_number)| pad(cell, width, is_number, terminal)).join(GAP);
        Ok(writeln!(out, "{}", line.trim_end())?)
    }

    fn write_records(&self, terminal: Terminal, out: &mut impl Write) -> Result<()> {
        let label_width = self.header.iter().map(|name| name.width()).max().unwrap_or(0);
        let rule = terminal.paint(DIM, &"─".repeat(terminal.width.unwrap_or(0).min(MAX_RULE_WIDTH)));
        for row in &self.rows {
            writeln!(out, "{rule}")?;
            for (name, cell) in self.header.iter().zip(row).filter(|(_, cell)| !cell.text.is_empty()) {
                let label = terminal.paint(BOLD, name);
                let padding = " ".repeat(label_width - name.width());
                let value = terminal.paint(cell.style, &cell.text);
                writeln!(out, "{label}{padding}{GAP}{value}")?;
            }
        }
        Ok(())
    }
}

/// Writes a result of any length as it comes, and then the number of its rows.
pub fn write_rows(mut rows: Rows, terminal: Terminal, out: &mut impl Write) -> Result<()> {
    let mut table = Table::of(&RecordBatch::new_empty(rows.schema()))?;
    if table.header.is_empty() {
        // There is nothing to show, but the statement runs only as its result is read.
        for batch in rows {
            batch?;
        }
        return Ok(());
    }
    while table.rows.len() < MEASURED_ROWS
        && let Some(batch) = rows.next()
    {
        table.rows.extend(cells_of(&batch?)?);
    }
    if table.header == ["plan_type", "plan"] {
        return write_plans(&table, terminal, out);
    }
    let widths = table.write(terminal, out)?;
    let mut row_count = table.rows.len();
    for batch in rows {
        table.rows = cells_of(&batch?)?;
        row_count += table.rows.len();
        match &widths {
            // These rows had no say in the widths, so they overflow and are not cut.
            Some(widths) => table.write_lines(widths, Terminal { width: None, ..terminal }, out)?,
            None => table.write_records(terminal, out)?,
        }
    }
    let noun = if row_count == 1 { "row" } else { "rows" };
    Ok(writeln!(out, "{}", terminal.paint(DIM, &format!("({row_count} {noun})")))?)
}

/// Writes the result of EXPLAIN, in which one cell holds the many lines of a plan.
fn write_plans(table: &Table, terminal: Terminal, out: &mut impl Write) -> Result<()> {
    for (plan_type, plan) in table.column("plan_type").zip(table.column("plan")) {
        writeln!(out, "{}\n{}", terminal.paint(BOLD, &plan_type.text), plan.text.replace("\\n", "\n"))?;
    }
    Ok(())
}

/// The cells of each row.
fn cells_of(batch: &RecordBatch) -> Result<Vec<Vec<Cell>>> {
    let columns =
        batch.columns().iter().map(|array| ColumnFormatter::of(array)).collect::<Result<Vec<_>>>()?;
    let row_cells = |row: usize| -> Vec<Cell> {
        columns.iter().map(|column| column.get(row).map_or_else(Cell::null, Cell::plain)).collect()
    };
    Ok((0..batch.num_rows()).map(row_cells).collect())
}

/// A cell's text in its style, brought to the width of its column.
fn pad(cell: &Cell, width: usize, is_number: bool, terminal: Terminal) -> String {
    // A number is never cut, as its start would pass for another number.
    let text =
        if terminal.width.is_some() && !is_number { cut(&cell.text, width) } else { cell.text.clone() };
    let padding = " ".repeat(width.saturating_sub(text.width()));
    let painted = terminal.paint(cell.style, &text);
    if is_number { padding + &painted } else { painted + &padding }
}

/// `text` in at most `width` columns, ending in an ellipsis if it was longer.
pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut kept = String::new();
    // The ellipsis takes one column.
    let mut used = 1;
    for character in text.chars() {
        used += character.width().unwrap_or(0);
        if used > width {
            break;
        }
        kept.push(character);
    }
    kept + "…"
}
