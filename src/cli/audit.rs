//! The output of `scd audit`: a table of changes, coloured by what came of each.

use arrow::array::RecordBatch;

use super::history::{note_if_unknown, shorten_times};
use super::log::note;
use super::output::Output;
use super::table::Table;
use super::terminal::{DIM, GREEN, RED};
use crate::model::arrays::column;
use crate::{Result, Rows};

pub fn print(output: &mut Output, dimension: &str, key: &[String], rows: RecordBatch) -> Result<()> {
    note_if_unknown(dimension, key, &rows);
    if !output.is_for_reading() {
        return output.rows(rows);
    }
    if rows.num_rows() > 0 {
        audit_table(&rows)?.write(output.terminal, output)?;
    }
    Ok(())
}

/// Each batch is a table of its own, so the list may be of any length.
pub fn print_since(output: &mut Output, dimension: &str, since: &str, rows: Rows) -> Result<()> {
    if !output.is_for_reading() {
        return output.rows(rows);
    }
    let mut is_empty = true;
    for batch in rows {
        let batch = batch?;
        if batch.num_rows() > 0 {
            audit_table(&batch)?.write(output.terminal, output)?;
            is_empty = false;
        }
    }
    if is_empty {
        note(&format!("{dimension} has no such changes since {since}"));
    }
    Ok(())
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
