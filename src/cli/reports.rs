//! The summary that `scd load` and `scd rebuild` print: a line of counts for each feed and dimension.
//!
//! Formats for programs get every column. The table for people leaves out those that say little.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};

use super::exit_code;
use super::log::{note, report_trouble};
use super::output::Output;
use super::table::{Cell, Table};
use super::terminal::RED;
use crate::model::arrays::batch_of;
use crate::warehouse::WriteMode;
use crate::{Counts, DimensionReport, Error, FeedReport, LoadReport, Result};

pub const DRY_RUN: &str = "This was a dry run: nothing was changed.";

const LOAD_COLUMNS: [CountColumn; 15] = [
    CountColumn::new("files", InTable::Never, Count::Feed(|feed| feed.files)),
    CountColumn::new("read", InTable::Always, Count::Both(|feed| feed.read, |counts| counts.read)),
    CountColumn::new("passed_over", InTable::UnlessZero, Count::Feed(|feed| feed.passed_over)),
    CountColumn::new("rejected", InTable::UnlessZero, Count::Feed(|feed| feed.rejected)),
    CountColumn::new("forgotten", InTable::UnlessZero, Count::Feed(|feed| feed.forgotten)),
    CountColumn::new("new_keys", InTable::Always, Count::Dimension(|counts| counts.new_keys)),
    CountColumn::new("new_versions", InTable::Always, Count::Dimension(|counts| counts.new_versions)),
    CountColumn::new("updates", InTable::UnlessZero, Count::Dimension(|counts| counts.updates)),
    CountColumn::new("deletes", InTable::Always, Count::Dimension(|counts| counts.deletes)),
    CountColumn::new("noise", InTable::Always, Count::Dimension(|counts| counts.noise)),
    CountColumn::new("repeats", InTable::UnlessZero, Count::Dimension(|counts| counts.repeats)),
    CountColumn::new("held_back", InTable::UnlessZero, Count::Dimension(|counts| counts.held_back)),
    CountColumn::new("pending", InTable::UnlessZero, Count::Pending),
    CountColumn::new("late", InTable::Always, Count::Dimension(|counts| counts.late)),
    CountColumn::new("moves", InTable::UnlessZero, Count::Dimension(|counts| counts.moves)),
];

const REBUILD_COLUMNS: [CountColumn; 3] = [
    CountColumn::new("versions_gained", InTable::Always, Count::Dimension(|counts| counts.rows_gained)),
    CountColumn::new("versions_lost", InTable::Always, Count::Dimension(|counts| counts.rows_lost)),
    CountColumn::new("moves", InTable::Always, Count::Dimension(|counts| counts.moves)),
];

struct CountColumn {
    name: &'static str,
    in_table: InTable,
    count: Count,
}

/// When the table for people has a column, given a terminal that is wide enough.
enum InTable {
    Always,
    UnlessZero,
    Never,
}

/// Which lines have a value in a column, and how to get it.
enum Count {
    Feed(fn(&FeedReport) -> u64),
    Dimension(fn(&Counts) -> u64),
    Both(fn(&FeedReport) -> u64, fn(&Counts) -> u64),
    Pending,
}

impl CountColumn {
    const fn new(name: &'static str, in_table: InTable, count: Count) -> Self {
        Self { name, in_table, count }
    }

    fn value(&self, line: &Line) -> Option<i64> {
        let count = match &self.count {
            Count::Feed(_) if line.dimension.is_some() => return None,
            Count::Feed(of_feed) => of_feed(line.feed),
            Count::Dimension(of_counts) => of_counts(&line.dimension?.counts),
            Count::Both(of_feed, of_counts) => match line.dimension {
                Some(dimension) => of_counts(&dimension.counts),
                None => of_feed(line.feed),
            },
            Count::Pending => line.dimension?.pending,
        };
        Some(count as i64)
    }

    fn is_in_table(&self, values: &Int64Array) -> bool {
        match self.in_table {
            InTable::Always => true,
            InTable::UnlessZero => values.iter().flatten().any(|count| count != 0),
            InTable::Never => false,
        }
    }
}

/// One line of a summary: a feed, or one of its dimensions.
struct Line<'a> {
    feed: &'a FeedReport,
    dimension: Option<&'a DimensionReport>,
}

impl Line<'_> {
    /// Rounded to milliseconds.
    fn seconds(&self) -> f64 {
        let seconds = self.dimension.map_or(self.feed.seconds, |dimension| dimension.seconds);
        (seconds * 1000.0).round() / 1000.0
    }

    fn error(&self) -> Option<&Error> {
        match self.dimension {
            Some(dimension) => dimension.error.as_ref(),
            None => self.feed.error.as_ref(),
        }
    }
}

fn dimension_lines(feed: &FeedReport) -> impl Iterator<Item = Line<'_>> {
    feed.dimensions.iter().map(move |dimension| Line { feed, dimension: Some(dimension) })
}

/// Prints what a load did, and returns the exit code.
pub fn load(output: &mut Output, report: &LoadReport, mode: WriteMode) -> Result<u8> {
    let mut lines = Vec::new();
    for feed in &report.feeds {
        lines.push(Line { feed, dimension: None });
        lines.extend(dimension_lines(feed));
    }
    print_summary(output, report, &lines, &LOAD_COLUMNS, mode)
}

/// Prints what a rebuild did, and returns the exit code.
pub fn rebuild(output: &mut Output, report: &LoadReport, mode: WriteMode) -> Result<u8> {
    let lines: Vec<_> = report.feeds.iter().flat_map(dimension_lines).collect();
    print_summary(output, report, &lines, &REBUILD_COLUMNS, mode)
}

fn print_summary(
    output: &mut Output,
    report: &LoadReport,
    lines: &[Line],
    count_columns: &[CountColumn],
    mode: WriteMode,
) -> Result<u8> {
    output.exit_code_so_far = report.errors().map(|(_, error)| exit_code(error)).min().unwrap_or(0);
    let summary = summary_batch(output, lines, count_columns)?;
    let printed = if output.is_for_reading() { write_table(output, &summary) } else { output.rows(summary) };
    // Errors must reach standard error even if standard output is closed.
    for feed in &report.feeds {
        report_trouble(feed);
    }
    if mode == WriteMode::DryRun {
        note(DRY_RUN);
    }
    printed?;
    Ok(output.exit_code_so_far)
}

fn summary_batch(output: &Output, lines: &[Line], count_columns: &[CountColumn]) -> Result<RecordBatch> {
    let feeds = StringArray::from_iter_values(lines.iter().map(|line| &line.feed.name));
    let dimensions: StringArray =
        lines.iter().map(|line| line.dimension.map(|dimension| &dimension.name)).collect();
    let mut columns: Vec<(&str, ArrayRef)> =
        vec![("feed", Arc::new(feeds)), ("dimension", Arc::new(dimensions))];
    for column in count_columns {
        let values: Int64Array = lines.iter().map(|line| column.value(line)).collect();
        if !output.is_for_reading() || column.is_in_table(&values) {
            columns.push((column.name, Arc::new(values)));
        }
    }
    let seconds = Float64Array::from_iter_values(lines.iter().map(Line::seconds));
    columns.push(("seconds", Arc::new(seconds)));
    let errors: StringArray = lines.iter().map(|line| line.error().map(Error::message)).collect();
    columns.push(("error", Arc::new(errors)));
    batch_of(columns)
}

fn write_table(output: &mut Output, summary: &RecordBatch) -> Result<()> {
    let mut table = nested_table(summary)?;
    let errors = table.remove("error");
    for (seconds, error) in table.column_mut("seconds").zip(errors) {
        *seconds = if error.text.is_empty() {
            Cell::plain(format!("{:.2}", seconds.text.parse().unwrap_or(0.0)))
        } else {
            Cell::new("failed", RED)
        };
    }
    if !table.fits(output.terminal) {
        remove_zero_columns(&mut table);
    }
    table.write(output.terminal, output)?;
    Ok(output.flush()?)
}

/// Removes the columns that have nothing but zeros, except the name and the first count.
fn remove_zero_columns(table: &mut Table) {
    let names: Vec<_> = table.header.iter().skip(2).cloned().collect();
    for name in names {
        if table.column(&name).all(|cell| matches!(cell.text.as_str(), "" | "0")) {
            table.remove(&name);
        }
    }
}

/// A table in which the columns `feed` and `dimension` become one, with each dimension below its feed.
pub fn nested_table(batch: &RecordBatch) -> Result<Table> {
    let mut table = Table::of(batch)?.without_nulls();
    let feeds = table.remove("feed");
    let dimensions = table.remove("dimension");
    let has_feed_lines = dimensions.iter().any(|dimension| dimension.text.is_empty());
    let indent = if has_feed_lines { "└ " } else { "" };
    let names = feeds.into_iter().zip(dimensions).map(|(feed, dimension)| {
        if dimension.text.is_empty() { feed } else { Cell::plain(format!("{indent}{}", dimension.text)) }
    });
    table.insert(0, "name", names);
    for name in &mut table.header {
        *name = name.replace('_', " ");
    }
    Ok(table)
}
