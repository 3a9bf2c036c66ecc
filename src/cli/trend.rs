//! The output of `scd trend`: its counts, with bars where a person reads them.

use arrow::array::RecordBatch;

use super::log::note;
use super::output::Output;
use super::table::{Cell, MIN_CUT_WIDTH, Table, cut};
use super::terminal::GREEN;
use crate::model::arrays::integers;
use crate::query::PERIOD;
use crate::{Result, Rows};

const MIN_BAR_WIDTH: usize = 8;
const MAX_BAR_WIDTH: usize = 60;
/// A chart is laid out in memory, and a longer one would tell no one anything.
const MOST_CHART_ROWS: usize = 50_000;
/// From one eighth of a place to all of it.
const BLOCKS: [char; 8] = ['▏', '▎', '▍', '▌', '▋', '▊', '▉', '█'];

pub fn print(output: &mut Output, mut rows: Rows) -> Result<()> {
    if !output.is_for_reading() {
        return output.rows(rows);
    }
    let schema = rows.schema();
    let mut batches = Vec::new();
    let mut row_count = 0;
    while let Some(batch) = rows.next().transpose()? {
        row_count += batch.num_rows();
        batches.push(batch);
        if row_count > MOST_CHART_ROWS {
            return output.rows(Rows::new(schema, batches.into_iter().map(Ok).chain(rows)));
        }
    }
    if row_count == 0 {
        note("There is nothing to count.");
        return Ok(());
    }
    chart(&arrow::compute::concat_batches(&schema, &batches)?, output)
}

/// The last column has the counts.
fn chart(rows: &RecordBatch, output: &mut Output) -> Result<()> {
    let mut table = Table::of(rows)?;
    let mut period = String::new();
    for cell in table.column_mut(PERIOD) {
        if cell.text == period {
            cell.text.clear();
        } else {
            period.clone_from(&cell.text);
        }
    }
    // A long label would leave no room for the bars.
    if table.room_for_column(output.terminal).is_some_and(|room| room < MIN_BAR_WIDTH) {
        for cell in table.rows.iter_mut().flatten() {
            cell.text = cut(&cell.text, MIN_CUT_WIDTH);
        }
    }
    let room = table.room_for_column(output.terminal).unwrap_or(MAX_BAR_WIDTH).min(MAX_BAR_WIDTH);
    if room >= MIN_BAR_WIDTH {
        let counts = integers(rows.column(rows.num_columns() - 1))?;
        let largest = counts.values().iter().copied().max().unwrap_or(0).max(1);
        table.push("", counts.values().iter().map(|&count| bar(count as usize, largest as usize, room)));
    }
    table.write(output.terminal, output)?;
    Ok(())
}

fn bar(count: usize, largest: usize, width: usize) -> Cell {
    // Rounded up, so that a count of one shows.
    let eighths = (count * width * BLOCKS.len()).div_ceil(largest);
    let mut text = "█".repeat(eighths / BLOCKS.len());
    let rest = eighths % BLOCKS.len();
    if rest > 0 {
        text.push(BLOCKS[rest - 1]);
    }
    Cell::new(&text, GREEN)
}
