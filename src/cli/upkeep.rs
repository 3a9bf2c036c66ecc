//! `verify`, `maintain`, `forget` and `retract`.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use itertools::Itertools;

use super::args::Confirmation;
use super::log::{note, report_error, report_trouble};
use super::output::Output;
use super::table::Table;
use super::{exit_code, reports};
use crate::error::{Error, Result};
use crate::model::arrays::batch_of;
use crate::model::text::printable;
use crate::warehouse::WriteMode;
use crate::{Check, Erased, Project, Receipt, Rows};

fn texts<'a, T>(items: &'a [T], of: impl Fn(&'a T) -> Option<&'a str>) -> ArrayRef {
    Arc::new(items.iter().map(of).collect::<StringArray>())
}

fn counts<T>(items: &[T], of: impl Fn(&T) -> usize) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(items.iter().map(|item| of(item) as i64)))
}

fn print<const N: usize>(output: &mut Output, columns: [(&str, ArrayRef); N]) -> Result<()> {
    let batch = batch_of(columns)?;
    if !output.is_for_reading() {
        return output.rows(batch);
    }
    let mut table = Table::of(&batch)?.without_nulls();
    table.header.iter_mut().for_each(|name| *name = name.replace('_', " "));
    table.write(output.terminal, output)?;
    Ok(output.flush()?)
}

pub fn verify(output: &mut Output, project: &Project, names: &[String]) -> Result<u8> {
    let checks = project.verify(names)?;
    let failed: Vec<_> = checks.iter().filter(|check| check.faults > 0).collect();
    output.exit_code_so_far = u8::from(!failed.is_empty());
    let result = |check: &Check| if check.faults == 0 { "ok" } else { "FAILED" };
    let printed = print(
        output,
        [
            ("table", texts(&checks, |check| Some(&check.table))),
            ("check", texts(&checks, |check| Some(check.check))),
            ("result", texts(&checks, |check| Some(result(check)))),
            ("faults", counts(&checks, |check| check.faults)),
            ("example", texts(&checks, |check| check.example.as_deref())),
        ],
    );
    // The table above may cut a long example short, such as the name of a damaged file.
    for check in failed.iter().unique_by(|check| (&check.table, &check.hint)) {
        let example = check.example.as_deref().unwrap_or_default();
        let error = Error::storage(format!("{} fails the check \"{}\": {example}", check.table, check.check));
        match &check.hint {
            Some(hint) => report_error(&error.with_hint(hint)),
            None => report_error(&error),
        }
    }
    printed.map(|()| output.exit_code_so_far)
}

pub fn verify_against(
    output: &mut Output,
    project: &Project,
    names: &[String],
    file: Option<&str>,
) -> Result<u8> {
    let [dimension] = names else {
        return Err(Error::usage("--against compares one dimension")
            .with_hint("write `scd verify DIMENSION --against FILE`"));
    };
    let mut rows = match file {
        Some(file) => project.compare(dimension, file)?,
        None => project.compare_with_source(dimension)?,
    };
    let schema = rows.schema();
    let first_difference = rows.find(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0));
    output.exit_code_so_far = u8::from(first_difference.is_some());
    if first_difference.is_some() || !output.is_for_reading() {
        output.rows(Rows::new(schema, first_difference.into_iter().chain(rows)))?;
    }
    if output.exit_code_so_far == 0 {
        note(&format!("The current rows of {dimension} are those of {}.", file.unwrap_or("its source")));
    }
    Ok(output.exit_code_so_far)
}

pub fn maintain(output: &mut Output, project: &Project, names: &[String]) -> Result<u8> {
    let (tables, report) = project.maintain(names)?;
    output.exit_code_so_far = report.errors().map(|(_, error)| exit_code(error)).min().unwrap_or(0);
    let printed = print(
        output,
        [
            ("table", texts(&tables, |table| Some(&table.table))),
            ("files_before", counts(&tables, |table| table.files.0)),
            ("files_after", counts(&tables, |table| table.files.1)),
            ("changes_thinned", counts(&tables, |table| table.thinned as usize)),
            ("old_files_deleted", counts(&tables, |table| table.removed)),
        ],
    );
    report.feeds.iter().for_each(report_trouble);
    printed.map(|()| output.exit_code_so_far)
}

fn confirm(question: &str) -> Result<()> {
    let refusal = |message: &str| {
        Error::usage(format!("{message}, so nothing was changed")).with_hint("confirm in advance with --yes")
    };
    if !std::io::stdin().is_terminal() {
        return Err(refusal("there is no terminal to ask on"));
    }
    write!(std::io::stderr(), "{} It cannot be undone. [y/N] ", printable(question))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        Ok(())
    } else {
        Err(refusal("it was not confirmed"))
    }
}

pub fn forget(
    output: &mut Output,
    project: &Project,
    feed: &str,
    key: &[String],
    Confirmation { yes, dry_run }: Confirmation,
) -> Result<u8> {
    if !yes && !dry_run {
        let tables = project.forget(feed, key, true)?.tables;
        let rows = tables.iter().map(|erased| format!("{} in {}", erased.rows, erased.table)).join(", ");
        let key = key.join(", ");
        confirm(&format!("Erase the key {key} and its rows ({rows}), and keep it out of all later loads?"))?;
    }
    let Receipt { tables, unreached, errors } = project.forget(feed, key, dry_run)?;
    output.exit_code_so_far = u8::from(!errors.is_empty());
    let failures = errors.iter().map(|error| error.message());
    let unreached: Vec<_> = failures.chain(unreached.iter().map(String::as_str)).collect();
    let printed = if output.is_for_reading() {
        print_receipt(output, &tables, &unreached)
    } else {
        print_receipt_as_rows(output, &tables, &unreached)
    };
    errors.iter().for_each(report_error);
    if dry_run {
        note(reports::DRY_RUN);
    }
    printed.map(|()| output.exit_code_so_far)
}

fn print_receipt(output: &mut Output, tables: &[Erased], unreached: &[&str]) -> Result<()> {
    print(
        output,
        [
            ("table", texts(tables, |erased| Some(&erased.table))),
            ("rows_erased", counts(tables, |erased| erased.rows)),
            ("old_files_deleted", counts(tables, |erased| erased.old_files)),
        ],
    )?;
    writeln!(output, "\nNot reached:")?;
    for place in unreached {
        writeln!(output, "- {}", printable(place))?;
    }
    Ok(output.flush()?)
}

/// A row for each table, and then one for each place that was not reached.
fn print_receipt_as_rows(output: &mut Output, tables: &[Erased], unreached: &[&str]) -> Result<()> {
    let table_rows = tables.iter().map(|erased| (Some(erased), None));
    let place_rows = unreached.iter().map(|place| (None, Some(*place)));
    let (tables, places): (Vec<_>, Vec<_>) = table_rows.chain(place_rows).unzip();
    let rows_erased: Int64Array = tables.iter().map(|erased| Some(erased.as_ref()?.rows as i64)).collect();
    let old_files: Int64Array = tables.iter().map(|erased| Some(erased.as_ref()?.old_files as i64)).collect();
    print(
        output,
        [
            ("table", texts(&tables, |erased| Some(&erased.as_ref()?.table))),
            ("rows_erased", Arc::new(rows_erased)),
            ("old_files_deleted", Arc::new(old_files)),
            ("not_reached", Arc::new(StringArray::from(places))),
        ],
    )
}

pub fn retract(
    output: &mut Output,
    project: &Project,
    feed: &str,
    origin: &str,
    since: Option<&str>,
    Confirmation { yes, dry_run }: Confirmation,
) -> Result<u8> {
    if dry_run || !yes {
        let (count, _) = project.retract(feed, origin, since, true)?;
        if dry_run {
            note(&format!("{count} changes came from {origin}. {}", reports::DRY_RUN));
            return Ok(0);
        }
        confirm(&format!("Take the {count} changes from {origin} out of {feed}?"))?;
    }
    let (count, report) = project.retract(feed, origin, since, false)?;
    note(&format!("Took back {count} changes from {origin}."));
    reports::rebuild(output, &report, WriteMode::Commit)
}
