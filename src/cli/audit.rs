//! The output of `scd audit`: a table of changes, coloured by what came of each.
//!
//! If the terminal is too narrow for the table, they are shown as a list.

use std::io::Write;

use arrow::array::RecordBatch;
use itertools::Itertools;

use super::history::{note_if_unknown, shorten_times};
use super::log::note;
use super::output::Output;
use super::table::{Table, cut};
use super::terminal::{BOLD, DIM, GREEN, RED};
use crate::model::arrays::column;
use crate::model::text::printable;
use crate::{Project, Result};

const INDENT: &str = "│   ";

pub fn print(project: &Project, output: &mut Output, dimension: &str, key: &[String]) -> Result<()> {
    let rows = project.audit(dimension, key)?;
    note_if_unknown(dimension, key, &rows);
    if !output.is_for_reading() {
        return output.rows(rows);
    }
    if rows.num_rows() > 0 {
        write_changes(&rows, &project.audited_columns(dimension)?, output)?;
    }
    Ok(())
}

/// Each batch is a table of its own, so the list may be of any length.
pub fn print_since(
    project: &Project,
    output: &mut Output,
    dimension: &str,
    key: &[String],
    since: &str,
) -> Result<()> {
    let rows = project.audit_since(dimension, key, since)?;
    if !output.is_for_reading() {
        return output.rows(rows);
    }
    let columns = project.audited_columns(dimension)?;
    let mut is_empty = true;
    for batch in rows {
        let batch = batch?;
        if batch.num_rows() > 0 {
            write_changes(&batch, &columns, output)?;
            is_empty = false;
        }
    }
    if is_empty {
        note(&format!("{dimension} has no such changes since {since}"));
    }
    Ok(())
}

fn write_changes(rows: &RecordBatch, columns: &[String], output: &mut Output) -> Result<()> {
    let table = audit_table(rows)?;
    if !table.fits(output.terminal) {
        return write_list(table, columns, output);
    }
    table.write(output.terminal, output)?;
    Ok(())
}

/// For each change, a line on what happened, one for each value, and one on where it came from.
fn write_list(mut table: Table, columns: &[String], output: &mut Output) -> Result<()> {
    let terminal = output.terminal;
    let value_width = terminal.width.unwrap_or(usize::MAX).saturating_sub(INDENT.chars().count());
    let labels = columns.iter().map(|name| format!("{}: ", printable(name))).collect_vec();
    let ids = table.remove("change_id");
    let outcomes = table.remove("outcome");
    let ops = table.remove("op");
    let origins = table.remove("origin");
    let changes = table.remove("changes");
    let mut load_times = table.remove("loaded_at (UTC)");
    load_times.extend(table.remove("loaded_at"));
    // What is left is the time, and then the key and the actor if they are shown.
    for (row, cells) in table.rows.iter().enumerate() {
        let others = table.header.iter().zip(cells).skip(1).filter(|(_, cell)| !cell.text.is_empty());
        let others = others.map(|(name, cell)| format!("  {name} = {}", cell.text)).join("");
        let zone = if table.header[0].ends_with("(UTC)") { " UTC" } else { "" };
        let time = terminal.paint(BOLD, &cells[0].text);
        let outcome = terminal.paint(outcomes[row].style, &outcomes[row].text);
        writeln!(output, "● {time}{zone}  {}: {outcome}{others}", ops[row].text)?;
        for change in split_changes(&changes[row].text, &labels) {
            writeln!(output, "{INDENT}{}", cut(change, value_width))?;
        }
        let source = format!("#{}  {}  loaded {}", ids[row].text, origins[row].text, load_times[row].text);
        writeln!(output, "{INDENT}{}", terminal.paint(DIM, &source))?;
    }
    Ok(())
}

/// Splits `city: Oslo; note: a; b` before each column's label, since a value may hold the separator too.
fn split_changes<'a>(text: &'a str, labels: &[String]) -> Vec<&'a str> {
    let mut changes = Vec::new();
    let mut start = 0;
    for (end, separator) in text.match_indices("; ") {
        let next_start = end + separator.len();
        if labels.iter().any(|label| text[next_start..].starts_with(label)) {
            changes.push(&text[start..end]);
            start = next_start;
        }
    }
    if start < text.len() {
        changes.push(&text[start..]);
    }
    changes
}

fn audit_table(rows: &RecordBatch) -> Result<Table> {
    let mut table = Table::of(rows)?.without_nulls();
    let late_flags = table.remove("late");
    // The widest column goes last.
    let changes = table.remove("changes");
    table.push("changes", changes);
    if column(rows, "actor")?.null_count() == rows.num_rows() {
        table.remove("actor");
    }
    for name in ["time", "loaded_at"] {
        shorten_times(table.column_mut(name));
        if column(rows, name)?.data_type().is_temporal() {
            table.rename(name, &format!("{name} (UTC)"));
        }
    }
    for (outcome, late) in table.column_mut("outcome").zip(late_flags) {
        outcome.style = match outcome.text.as_str() {
            "opened" | "updated" => GREEN,
            "closed" => RED,
            _ => DIM,
        };
        if late.text == "true" {
            outcome.text += ", late";
        }
    }
    Ok(table)
}
