//! `verify`, `maintain`, `forget` and `retract`.

use std::io::{IsTerminal, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};

use super::args::Consent;
use super::log::{note, report_error, report_trouble};
use super::output::Output;
use super::table::Table;
use super::{exit_code, reports};
use crate::error::{Error, Result};
use crate::model::arrays::batch_of;
use crate::{Project, Receipt, Rows};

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
    table.write(output.screen, output)?;
    Ok(output.flush()?)
}

pub fn verify(output: &mut Output, project: &Project, names: &[String]) -> Result<u8> {
    let checks = project.verify(names)?;
    output.code_so_far = u8::from(checks.iter().any(|check| check.faults > 0));
    print(
        output,
        [
            ("table", texts(&checks, |own| Some(&own.table))),
            ("check", texts(&checks, |own| Some(own.check))),
            ("result", texts(&checks, |own| Some(if own.faults == 0 { "ok" } else { "FAILED" }))),
            ("faults", counts(&checks, |own| own.faults)),
            ("example", texts(&checks, |own| own.example.as_deref())),
        ],
    )?;
    if output.code_so_far > 0 {
        let error = Error::storage("some checks failed");
        report_error(&error.with_hint(
            "`scd load` repairs what another engine changed, and `scd rebuild` writes a dimension anew",
        ));
    }
    Ok(output.code_so_far)
}

pub fn verify_against(output: &mut Output, project: &Project, names: &[String], file: &str) -> Result<u8> {
    let [dimension] = names else {
        return Err(Error::usage("--against compares one dimension")
            .with_hint("write `scd verify DIMENSION --against FILE`"));
    };
    let mut rows = project.compare(dimension, file)?;
    let (schema, first) =
        (rows.schema(), rows.find(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0)));
    output.code_so_far = u8::from(first.is_some());
    if first.is_some() || !output.is_for_reading() {
        output.rows(Rows::new(schema, first.into_iter().chain(rows)))?;
    }
    if output.code_so_far == 0 {
        note(&format!("The current rows of {dimension} are those of {file}."));
    }
    Ok(output.code_so_far)
}

pub fn maintain(output: &mut Output, project: &Project, names: &[String]) -> Result<u8> {
    let (tables, report) = project.maintain(names)?;
    output.code_so_far = report.errors().map(|(_, error)| exit_code(error)).min().unwrap_or(0);
    let printed = print(
        output,
        [
            ("table", texts(&tables, |own| Some(&own.table))),
            ("files_before", counts(&tables, |own| own.files.0)),
            ("files_after", counts(&tables, |own| own.files.1)),
            ("changes_thinned", counts(&tables, |own| own.thinned as usize)),
            ("old_files_deleted", counts(&tables, |own| own.removed)),
        ],
    );
    report.feeds.iter().for_each(report_trouble);
    printed.map(|()| output.code_so_far)
}

fn confirm(question: &str) -> Result<()> {
    let refusal = |message: &str| {
        Error::usage(format!("{message}, so nothing was changed")).with_hint("confirm in advance with --yes")
    };
    if !std::io::stdin().is_terminal() {
        return Err(refusal("there is no terminal to ask on"));
    }
    write!(std::io::stderr(), "{} It cannot be undone. [y/N] ", crate::model::text::printable(question))?;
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
    Consent { yes, dry_run }: Consent,
) -> Result<u8> {
    if !yes && !dry_run {
        let tables = project.forget(feed, key, true)?.tables;
        let rows: Vec<_> = tables.iter().map(|own| format!("{} in {}", own.rows, own.table)).collect();
        confirm(&format!(
            "Erase the key {} and its rows ({}), and keep it out of all later loads?",
            key.join(", "),
            rows.join(", ")
        ))?;
    }
    let Receipt { tables, unreached, errors } = project.forget(feed, key, dry_run)?;
    output.code_so_far = u8::from(!errors.is_empty());
    let failed = errors.iter().map(|error| error.message());
    let unreached: Vec<_> = failed.chain(unreached.iter().map(String::as_str)).collect();
    let printed = if output.is_for_reading() {
        print(
            output,
            [
                ("table", texts(&tables, |own| Some(&own.table))),
                ("rows_erased", counts(&tables, |own| own.rows)),
                ("old_files_deleted", counts(&tables, |own| own.old_files)),
            ],
        )
        .and_then(|()| {
            let lines: String =
                unreached.iter().map(|line| format!("- {}\n", crate::model::text::printable(line))).collect();
            Ok(write!(output, "\nNot reached:\n{lines}").and_then(|()| output.flush())?)
        })
    } else {
        let lines: Vec<_> = tables
            .iter()
            .map(|own| (Some(own), None))
            .chain(unreached.iter().map(|own| (None, Some(*own))))
            .collect();
        let count = |of: fn(&crate::Erased) -> usize| {
            Arc::new(lines.iter().map(|(own, _)| own.map(|own| of(own) as i64)).collect::<Int64Array>())
        };
        print(
            output,
            [
                ("table", texts(&lines, |(own, _)| own.map(|own| &*own.table))),
                ("rows_erased", count(|own| own.rows)),
                ("old_files_deleted", count(|own| own.old_files)),
                ("not_reached", texts(&lines, |(_, own)| *own)),
            ],
        )
    };
    errors.iter().for_each(report_error);
    if dry_run {
        note(reports::DRY_RUN);
    }
    printed.map(|()| output.code_so_far)
}

pub fn retract(
    output: &mut Output,
    project: &Project,
    feed: &str,
    origin: &str,
    since: Option<&str>,
    Consent { yes, dry_run }: Consent,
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
    reports::rebuild(output, &report, false)
}
