//! The output of `scd status`: the state of each feed and dimension, and for people also the latest loads.

use std::io::Write;

use arrow::array::RecordBatch;
use bytesize::ByteSize;

use super::output::Output;
use super::reports::nested_table;
use super::table::{Cell, Table};
use super::terminal::{GREEN, Terminal, YELLOW};
use crate::{Project, Result};

const MAX_LOADS: usize = 10;
/// On a narrow terminal these are left out, in this order, until the table fits.
const OPTIONAL_COLUMNS: [&str; 3] = ["position", "files", "updated at"];

pub fn print(output: &mut Output, project: &Project) -> Result<()> {
    let status = project.status()?;
    if !output.is_for_reading() {
        return output.rows(status);
    }
    status_table(&status, output.terminal)?.write(output.terminal, output)?;
    let loads = loads_table(&project.recent_loads()?)?;
    if !loads.rows.is_empty() {
        writeln!(output)?;
        loads.write(output.terminal, output)?;
    }
    Ok(())
}

fn status_table(status: &RecordBatch, terminal: Terminal) -> Result<Table> {
    let mut table = nested_table(status)?;
    // The state gives the lag in words.
    table.remove("lag");
    if table.column("pending").all(|count| matches!(count.text.as_str(), "" | "0")) {
        table.remove("pending");
    }
    for state in table.column_mut("state") {
        state.style = if state.text == "up to date" { GREEN } else { YELLOW };
    }
    table.rename("bytes", "size");
    for size in table.column_mut("size") {
        size.text = size.text.parse().map(|bytes| ByteSize(bytes).to_string()).unwrap_or_default();
    }
    for time in table.column_mut("updated at") {
        cut_to_seconds(time);
    }
    for name in OPTIONAL_COLUMNS {
        if !table.fits(terminal) {
            table.remove(name);
        }
    }
    Ok(table)
}

fn loads_table(loads: &RecordBatch) -> Result<Table> {
    let mut table = Table::of(loads)?.without_nulls();
    table.rows.truncate(MAX_LOADS);
    if table.column("error").all(|error| error.text.is_empty()) {
        table.remove("error");
    }
    for time in table.column_mut("loaded_at") {
        cut_to_seconds(time);
    }
    Ok(table)
}

fn cut_to_seconds(time: &mut Cell) {
    let text: String = time.text.chars().take("2026-03-01T09:30:00".len()).collect();
    time.text = text.replace('T', " ");
}
