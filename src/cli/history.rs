//! The output of `scd history`: the versions of a key, with the values that changed marked.
//!
//! They are shown as a table with a timeline, or as a list if the terminal is too narrow for that.

use std::io::Write;

use anstyle::Style;
use arrow::array::{Array, AsArray, Int64Array, RecordBatch, StringArray};
use itertools::Itertools;

use super::log::note;
use super::output::Output;
use super::table::{Cell, Table, cut};
use super::terminal::{BOLD, DIM, GREEN, RED, Terminal, YELLOW};
use crate::Result;
use crate::model::arrays::{column, value_at};
use crate::model::text::printable;
use crate::query::{Histories, History, HistoryColumns, key_runs};
use crate::rules::AddedColumns;

const TIMELINE_WIDTH: usize = 12;
/// Long text, such as a description, would push the columns that change off the screen.
const MAX_VALUE_WIDTH: usize = 28;

const CHANGED_STYLE: Style = YELLOW;
/// Follows a value that changed, to show that where colour cannot.
const CHANGED_MARK: char = '*';
const CURRENT_STYLE: Style = GREEN;

// The length of a timestamp's text up to each of its parts.
const UP_TO_DAY: usize = "2026-03-01".len();
const UP_TO_SECONDS: usize = "2026-03-01T09:30:00".len();
const UP_TO_MILLIS: usize = "2026-03-01T09:30:00.000".len();
const UP_TO_MICROS: usize = "2026-03-01T09:30:00.000000".len();

pub fn print(output: &mut Output, dimension: &str, key: &[String], history: History) -> Result<()> {
    let History { rows, added, names } = history;
    note_if_unknown(dimension, key, &rows);
    if !output.is_for_reading() {
        return output.rows(rows);
    }
    if rows.num_rows() == 0 {
        return Ok(());
    }
    print_key(output, dimension, key.len(), &rows, &added, &names)
}

/// Prints the histories of the keys that meet a condition, one after another.
pub fn print_all(output: &mut Output, dimension: &str, histories: Histories) -> Result<()> {
    let Histories { rows, key, added, names } = histories;
    if !output.is_for_reading() {
        return output.rows(rows);
    }
    let mut is_first = true;
    for batch in rows {
        let batch = batch?;
        for versions in key_runs(&batch, &key)? {
            if !is_first {
                writeln!(output)?;
            }
            is_first = false;
            let versions = batch.slice(versions.start, versions.len());
            print_key(output, dimension, key.len(), &versions, &added, &names)?;
        }
    }
    if is_first {
        note(&format!("no version of {dimension} meets the condition"));
    }
    Ok(())
}

fn print_key(
    output: &mut Output,
    dimension: &str,
    key_length: usize,
    rows: &RecordBatch,
    added: &AddedColumns,
    names: &HistoryColumns,
) -> Result<()> {
    let terminal = output.terminal;
    let mut table = Table::of(rows)?;
    if !names.has_pending(rows) {
        table.remove(&names.pending);
    }
    let title = format!("{dimension}: {}", take_key(&mut table, key_length));
    let zone =
        if column(rows, &added.valid_from)?.data_type().is_temporal() { "  (times in UTC)" } else { "" };
    writeln!(output, "{}{}", terminal.paint(BOLD, &title), terminal.paint(DIM, zone))?;

    let versions = Versions::new(table, rows, added, names)?;
    let table = versions.to_table()?;
    if table.fits(terminal) {
        table.write(terminal, output)?;
    } else {
        versions.write_list(terminal, output)?;
    }
    Ok(())
}

pub fn note_if_unknown(dimension: &str, key: &[String], rows: &RecordBatch) {
    if rows.num_rows() == 0 {
        note(&format!("{dimension} has nothing for the key {}", key.join(", ")));
    }
}

/// Takes out the key's columns, which follow the first, and returns them as text such as `id = 42`.
fn take_key(table: &mut Table, key_length: usize) -> String {
    let names = table.header[1..=key_length].to_vec();
    let mut parts = Vec::new();
    for name in names {
        let cells = table.remove(&name);
        parts.push(format!("{name} = {}", cells[0].text));
    }
    parts.join(", ")
}

/// A key's versions as cells, oldest first.
struct Versions<'a> {
    rows: &'a RecordBatch,
    added: &'a AddedColumns,
    ids: Vec<Cell>,
    starts: Vec<Cell>,
    /// Empty if the rows have no `valid_to`.
    ends: Vec<Cell>,
    /// The names of the columns that each version changed. NULL if it follows no version directly.
    changed: &'a StringArray,
    values: Table,
}

impl<'a> Versions<'a> {
    /// `table` has the cells of `rows`, without the key.
    fn new(
        mut table: Table,
        rows: &'a RecordBatch,
        added: &'a AddedColumns,
        names: &HistoryColumns,
    ) -> Result<Self> {
        table.remove(&names.changed);
        let ids = table.remove(&added.id);
        let mut starts = table.remove(&added.valid_from);
        let mut ends = Vec::new();
        if let Some(times) = added.ends(rows)? {
            table.remove(&added.is_current);
            ends = table.remove(&added.valid_to);
            // Only the last version can lack an end, and it is pending if any is.
            let is_pending = names.has_pending(rows);
            for (end, time) in ends.iter_mut().zip(&times) {
                if time.is_none() {
                    *end = Cell::new(if is_pending { "pending" } else { "current" }, CURRENT_STYLE);
                }
            }
        }
        shorten_times(starts.iter_mut().chain(&mut ends));
        let changed = column(rows, &names.changed)?.as_string::<i32>();
        cut_and_mark_values(&mut table, changed);
        Ok(Self { rows, added, ids, starts, ends, changed, values: table })
    }

    fn to_table(&self) -> Result<Table> {
        let mut table = self.values.clone();
        table.align_left();
        table.insert(0, &self.added.id, self.ids.clone());
        table.insert(1, &self.added.valid_from, self.starts.clone());
        if let Some(ends) = self.added.ends(self.rows)? {
            table.insert(2, &self.added.valid_to, self.ends.clone());
            table.insert(0, "timeline", timeline(&self.added.starts(self.rows)?, &ends));
        }
        Ok(table)
    }

    fn write_list(&self, terminal: Terminal, out: &mut impl Write) -> Result<()> {
        for (version, start) in self.starts.iter().enumerate() {
            let until = match self.ends.get(version) {
                Some(end) => format!(" → {}", terminal.paint(end.style, &end.text)),
                None => String::new(),
            };
            let id = terminal.paint(DIM, &format!("#{}", self.ids[version].text));
            writeln!(out, "● {}{until}  {id}", start.text)?;
            self.write_values(version, terminal, out)?;
            if let Some(time) = self.deleted_at(version) {
                writeln!(out, "{}", terminal.paint(RED, &format!("✕ {time} deleted")))?;
            }
        }
        Ok(())
    }

    /// Writes what changed if the version follows another directly, and else all its values.
    fn write_values(&self, version: usize, terminal: Terminal, out: &mut impl Write) -> Result<()> {
        let follows_another = version > 0 && self.changed.is_valid(version);
        for (index, (name, cell)) in self.values.header.iter().zip(&self.values.rows[version]).enumerate() {
            let value = terminal.paint(cell.style, without_mark(cell));
            if !follows_another {
                writeln!(out, "│   {name}: {value}")?;
            } else if cell.style == CHANGED_STYLE {
                let before = without_mark(&self.values.rows[version - 1][index]);
                writeln!(out, "│   {name}: {before} → {value}")?;
            }
        }
        Ok(())
    }

    /// The end of a version, unless it is current or the next one starts there.
    fn deleted_at(&self, version: usize) -> Option<&str> {
        let end = self.ends.get(version)?;
        let is_continued = self.starts.get(version + 1).is_some_and(|next| next.text == end.text);
        if end.style == CURRENT_STYLE || is_continued { None } else { Some(&end.text) }
    }
}

fn cut_and_mark_values(values: &mut Table, changed: &StringArray) {
    for (row, changed_names) in values.rows.iter_mut().zip(changed) {
        // With a separator at both ends, a name cannot match part of a longer one.
        let changed_names = changed_names.map(|names| printable(&format!(", {names}, ")));
        for (cell, name) in row.iter_mut().zip(&values.header) {
            cell.text = cut(&cell.text, MAX_VALUE_WIDTH);
            if changed_names.as_ref().is_some_and(|names| names.contains(&format!(", {name}, "))) {
                cell.text.push(CHANGED_MARK);
                cell.style = CHANGED_STYLE;
            }
        }
    }
}

fn without_mark(cell: &Cell) -> &str {
    if cell.style == CHANGED_STYLE {
        cell.text.strip_suffix(CHANGED_MARK).unwrap_or(&cell.text)
    } else {
        &cell.text
    }
}

/// Cuts all timestamps among the cells to one length, the shortest that keeps them apart.
pub fn shorten_times<'a>(cells: impl Iterator<Item = &'a mut Cell>) {
    let cells: Vec<_> =
        cells.filter(|cell| cell.text.len() > UP_TO_SECONDS && cell.text.ends_with('Z')).collect();
    let times: Vec<_> = cells.iter().map(|cell| with_all_decimals(&cell.text)).collect();
    let length = shortest_length(&times);
    for (cell, time) in cells.into_iter().zip(&times) {
        cell.text = time[..length].replace('T', " ");
    }
}

/// A timestamp in UTC, with six decimals and without its `Z`.
fn with_all_decimals(timestamp: &str) -> String {
    let mut time = timestamp.trim_end_matches('Z').to_owned();
    if timestamp.len() == UP_TO_SECONDS + 1 {
        time.push('.');
    }
    format!("{time:0<UP_TO_MICROS$}")
}

fn shortest_length(times: &[String]) -> usize {
    if times.iter().all(|time| time.ends_with("T00:00:00.000000")) {
        return UP_TO_DAY;
    }
    let count_distinct = |length: usize| times.iter().map(|time| &time[..length]).unique().count();
    [UP_TO_SECONDS, UP_TO_MILLIS]
        .into_iter()
        .find(|&length| count_distinct(length) == count_distinct(UP_TO_MICROS))
        .unwrap_or(UP_TO_MICROS)
}

/// A bar for each version, which shows where it lies between the key's first change and its last.
fn timeline(starts: &Int64Array, ends: &Int64Array) -> Vec<Cell> {
    let first = starts.value(0);
    let last = starts.iter().chain(ends).flatten().max().unwrap_or(0);
    let span = u128::from(last.abs_diff(first)).max(1);
    // Two places are left for a current version that starts at the last change: its bar and its arrow.
    let place = |time: i64| (u128::from(time.abs_diff(first)) * (TIMELINE_WIDTH as u128 - 2) / span) as usize;
    let bars = (0..starts.len()).map(|row| bar(place(starts.value(row)), value_at(ends, row).map(place)));
    bars.collect()
}

fn bar(start: usize, end: Option<usize>) -> Cell {
    let mut text = "·".repeat(start);
    match end {
        Some(end) => text += &"━".repeat((end - start).max(1)),
        None => text += &("━".repeat(TIMELINE_WIDTH - 1 - start) + "▶"),
    }
    let style = if end.is_none() { CURRENT_STYLE } else { Style::new() };
    Cell { text: format!("{text:·<TIMELINE_WIDTH$}"), style }
}
