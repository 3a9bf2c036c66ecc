//! The output of `scd noise`: a bar chart of the versions that each column changed in, and a suggestion
//! for the dimension's `noise` option.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use itertools::Itertools;

use super::output::Output;
use super::table::{Cell, Table};
use super::terminal::YELLOW;
use crate::model::arrays::batch_of;
use crate::model::text::printable;
use crate::{ColumnNoise, NoiseReport, Result};

/// The length of the bar of a column that changed in every version.
const BAR_WIDTH: i64 = 24;

pub fn print(output: &mut Output, dimension: &str, report: &NoiseReport) -> Result<()> {
    let batch = noise_batch(&report.columns)?;
    if !output.is_for_reading() {
        return output.rows(batch);
    }
    let mut table = Table::of(&batch)?;
    table.push("█ alone  ░ with others", report.columns.iter().map(|column| bar(column, report.versions)));
    writeln!(output, "{} versions of {dimension} follow an earlier one.\n", report.versions)?;
    table.write(output.terminal, output)?;
    if !report.suggestion.is_empty() {
        let names = report.suggestion.iter().map(|name| quoted(name)).join(", ");
        writeln!(
            output,
            "\nIf no one needs their history, put this in [dimensions.{dimension}] and run `scd rebuild`:\nnoise = [{names}]"
        )?;
    }
    if !report.named_in_columns.is_empty() {
        let names = report.named_in_columns.iter().map(|name| quoted(name)).join(", ");
        writeln!(output, "Also take {names} out of `columns`.")?;
    }
    Ok(())
}

fn noise_batch(columns: &[ColumnNoise]) -> Result<RecordBatch> {
    let names = StringArray::from_iter_values(columns.iter().map(|column| &column.name));
    let changed = Int64Array::from_iter_values(columns.iter().map(|column| column.changed));
    let alone = Int64Array::from_iter_values(columns.iter().map(|column| column.alone));
    batch_of([
        ("column", Arc::new(names) as ArrayRef),
        ("changed", Arc::new(changed)),
        ("alone", Arc::new(alone)),
    ])
}

fn bar(column: &ColumnNoise, versions: i64) -> Cell {
    // Rounded up, so that a single change shows.
    let length = |count: i64| ((count * BAR_WIDTH + versions - 1) / versions.max(1)).max(0) as usize;
    let alone = length(column.alone);
    let with_others = length(column.changed) - alone;
    Cell::new(&("█".repeat(alone) + &"░".repeat(with_others)), YELLOW)
}

/// A name as a string that can be pasted into `scd.toml`.
fn quoted(name: &str) -> String {
    printable(&serde_json::Value::from(name).to_string())
}
