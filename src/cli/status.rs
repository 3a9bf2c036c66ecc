//! The output of `scd status`: the state of each feed and dimension, and for people also the latest loads.

use std::io::Write;
use std::path::Path;

use arrow::array::RecordBatch;
use bytesize::ByteSize;

use super::args::StatusOptions;
use super::log::{report_error, warn};
use super::output::Output;
use super::reports::nested_table;
use super::table::{Cell, Table};
use super::terminal::{GREEN, RED, Terminal, YELLOW};
use super::{prometheus, save};
use crate::model::time::format_micros;
use crate::query::{State, TableStatus, status_batch};
use crate::source::LagUnit;
use crate::{Error, Project, Result};

const MAX_LOADS: usize = 10;
/// People get these in words instead.
const COLUMNS_IN_WORDS: [&str; 9] =
    ["state", "healthy", "lag", "lag unit", "waits for", "changed at", "failed at", "error", "hint"];
/// On a narrow terminal these are left out, in this order, until the table fits.
const OPTIONAL_COLUMNS: [&str; 3] = ["position", "files", "updated at"];

/// Returns the exit code.
pub fn run(output: &mut Output, project: &Project, options: &StatusOptions) -> Result<u8> {
    if options.loads {
        output.rows(project.recent_loads()?)?;
        return Ok(0);
    }
    let tables = project.table_statuses();
    let problems: Vec<_> = tables.iter().filter_map(problem_of).collect();
    let code = u8::from(options.check && !problems.is_empty());
    output.exit_code_so_far = code;
    match &options.prometheus {
        Some(None) => output.write_all(prometheus::text(&tables).as_bytes())?,
        Some(Some(path)) => write_metrics(&tables, path)?,
        None if output.is_for_reading() => print_for_reading(output, project, &tables)?,
        None => output.rows(status_batch(&tables)?)?,
    }
    output.flush()?;
    if options.check {
        problems.iter().for_each(report_error);
    } else if options.prometheus.is_none() && output.is_for_reading() {
        for table in &tables {
            if let Some(error) = &table.error {
                warn(&format!("{}: {error}", table.name()));
            }
        }
    }
    Ok(code)
}

/// A collector may read the file at any moment, so it is replaced whole.
fn write_metrics(tables: &[TableStatus], path: &Path) -> Result<()> {
    save::replace_file(path, |mut file| Ok(file.write_all(prometheus::text(tables).as_bytes())?))
        .map_err(|error| error.at(format!("cannot write {}", path.display())))
}

/// Why the table fails `--check`, if it does.
fn problem_of(table: &TableStatus) -> Option<Error> {
    if table.state.is_healthy() {
        return None;
    }
    let problem = match &table.error {
        Some(error) => error.clone().at(table.state.word()),
        None if table.state == State::Stale => staleness_of(table),
        None => Error::storage(describe(table)).with_hint("`scd load` moves it on, or says why it cannot"),
    };
    Some(problem.at(table.name()))
}

fn staleness_of(feed: &TableStatus) -> Error {
    let limit = humantime::format_duration(feed.fresh_within.unwrap_or_default());
    let since = feed.changed_at.map(|time| format!(" since {}", format_micros(time))).unwrap_or_default();
    let hint = match feed.lag {
        Some(0) => "check whatever writes to its source",
        _ => "check that `scd load` still runs",
    };
    Error::input(format!("stale: it has had no changes{since}, and its `fresh_within` is {limit}"))
        .with_hint(hint)
}

fn describe(table: &TableStatus) -> String {
    let others = table.waits_for.join(", ");
    let lag = counted(table.lag.unwrap_or(0), table.lag_unit.unwrap_or(LagUnit::Changes));
    match table.state {
        State::Ok if table.lag.is_none() => "compared at each load".into(),
        State::Ok => "up to date".into(),
        State::Waiting if table.dimension.is_some() => "pending changes are due".into(),
        State::Waiting => format!("{lag} waiting"),
        State::NotLoaded if !others.is_empty() => format!("waits for the first changes of {others}"),
        State::NotLoaded if table.dimension.is_none() && table.lag > Some(0) => {
            format!("not loaded, {lag} waiting")
        }
        State::NotLoaded => "not loaded".into(),
        State::Behind if table.lag > Some(0) && others.is_empty() => format!("{lag} behind"),
        State::Behind if table.lag > Some(0) => format!("{lag} behind, waits for {others}"),
        State::Behind if !others.is_empty() => format!("behind {others}"),
        State::Behind | State::Stale | State::Failing | State::Blocked => table.state.word().into(),
    }
}

fn counted(count: i64, unit: LagUnit) -> String {
    let plural = if unit == LagUnit::Bytes { "log bytes" } else { unit.plural() };
    let noun = if count == 1 { plural.trim_end_matches('s') } else { plural };
    format!("{count} {noun}")
}

fn print_for_reading(output: &mut Output, project: &Project, tables: &[TableStatus]) -> Result<()> {
    status_table(tables, output.terminal)?.write(output.terminal, output)?;
    let loads = loads_table(&project.recent_loads()?)?;
    if !loads.rows.is_empty() {
        writeln!(output)?;
        loads.write(output.terminal, output)?;
    }
    Ok(())
}

fn state_cell(table: &TableStatus) -> Cell {
    let style = match table.state {
        State::Ok => GREEN,
        State::Waiting | State::NotLoaded | State::Behind => YELLOW,
        State::Stale | State::Failing | State::Blocked => RED,
    };
    Cell::new(&describe(table), style)
}

fn status_table(tables: &[TableStatus], terminal: Terminal) -> Result<Table> {
    let mut table = nested_table(&status_batch(tables)?)?;
    for name in COLUMNS_IN_WORDS {
        table.remove(name);
    }
    table.insert(1, "state", tables.iter().map(state_cell));
    if table.column("pending").all(|count| matches!(count.text.as_str(), "" | "0")) {
        table.remove("pending");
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
