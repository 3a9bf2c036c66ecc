//! The summaries of `load`, `rebuild`, `noise` and `status`.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;

use super::exit_code;
use super::log::{note, report_trouble};
use super::output::Output;
use super::screen::{GREEN, RED, YELLOW};
use super::table::{Cell, Table};
use crate::model::arrays::batch_of;
use crate::model::text::printable;
use crate::{Counts, DimensionReport, FeedReport, LoadReport, NoiseReport, Project, Result, Stage};

pub const DRY_RUN: &str = "This was a dry run: nothing was changed.";
const BAR_WIDTH: i64 = 24;

/// Runs `job` with a progress bar on standard error, if that is a terminal and the job takes a while.
pub fn with_progress_bar<T>(project: Project, job: impl FnOnce(&Project) -> T) -> T {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}%")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let (bar, started) = (ProgressBar::no_length().with_style(style), Instant::now());
    let shown = bar.clone();
    let result = job(&project.with_progress(move |stage, name, done, total| {
        if !shown.is_hidden() && !super::log::is_json() && started.elapsed() > Duration::from_millis(300) {
            shown.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            });
            shown.set_message(format!(
                "{} {name}",
                if stage == Stage::Reading { "reading" } else { "merging" }
            ));
        }
    }));
    bar.finish_and_clear();
    result
}

/// A feed, or one of its dimensions.
type Line<'a> = (&'a FeedReport, Option<&'a DimensionReport>);
/// A column's name, and its value for a feed and for a dimension.
type Count = (&'static str, fn(&FeedReport) -> Option<u64>, fn(&Counts) -> Option<u64>);

pub fn load(output: &mut Output, report: &LoadReport, dry_run: bool) -> Result<u8> {
    let lines = report.feeds.iter().flat_map(|feed| {
        std::iter::once((feed, None)).chain(feed.dimensions.iter().map(move |own| (feed, Some(own))))
    });
    let counts: [Count; 13] = [
        ("files", |feed| Some(feed.files), |_| None),
        ("read", |feed| Some(feed.read), |counts| Some(counts.read)),
        ("rejected", |feed| Some(feed.rejected), |_| None),
        ("forgotten", |feed| Some(feed.forgotten), |_| None),
        ("new_keys", |_| None, |counts| Some(counts.new_keys)),
        ("new_versions", |_| None, |counts| Some(counts.new_versions)),
        ("updates", |_| None, |counts| Some(counts.updates)),
        ("deletes", |_| None, |counts| Some(counts.deletes)),
        ("noise", |_| None, |counts| Some(counts.noise)),
        ("repeats", |_| None, |counts| Some(counts.repeats)),
        ("held_back", |_| None, |counts| Some(counts.held_back)),
        ("late", |_| None, |counts| Some(counts.late)),
        ("moves", |_| None, |counts| Some(counts.moves)),
    ];
    summarise(
        output,
        report,
        &lines.collect::<Vec<_>>(),
        &counts,
        &["files", "rejected", "forgotten", "updates", "repeats", "held_back", "moves"],
        dry_run,
    )
}

pub fn rebuild(output: &mut Output, report: &LoadReport, dry_run: bool) -> Result<u8> {
    let lines = report.feeds.iter().flat_map(|feed| feed.dimensions.iter().map(move |own| (feed, Some(own))));
    let counts: [Count; 3] = [
        ("versions_gained", |_| None, |counts| Some(counts.rows_gained)),
        ("versions_lost", |_| None, |counts| Some(counts.rows_lost)),
        ("moves", |_| None, |counts| Some(counts.moves)),
    ];
    summarise(output, report, &lines.collect::<Vec<_>>(), &counts, &[], dry_run)
}

/// For reading, the `optional` counts are left out when they are all zero.
fn summarise(
    output: &mut Output,
    report: &LoadReport,
    lines: &[Line],
    counts: &[Count],
    optional: &[&str],
    dry_run: bool,
) -> Result<u8> {
    output.code_so_far = report.errors().map(|(_, error)| exit_code(error)).min().unwrap_or(0);
    let texts =
        |of: fn(&Line) -> Option<String>| Arc::new(lines.iter().map(of).collect::<StringArray>()) as ArrayRef;
    let mut columns = vec![
        ("feed", texts(|(feed, _)| Some(feed.name.clone()))),
        ("dimension", texts(|(_, own)| own.map(|own| own.name.clone()))),
    ];
    for (name, of_feed, of_dimension) in counts {
        let values: Int64Array = lines
            .iter()
            .map(|(feed, own)| {
                own.map_or(of_feed(feed), |own| of_dimension(&own.counts)).map(|count| count as i64)
            })
            .collect();
        let is_hidden = output.is_for_reading()
            && optional.contains(name)
            && (*name == "files" || values.iter().flatten().all(|count| count == 0));
        columns.extend((!is_hidden).then(|| (*name, Arc::new(values) as ArrayRef)));
    }
    let seconds = lines
        .iter()
        .map(|(feed, own)| (own.map_or(feed.seconds, |own| own.seconds) * 1000.0).round() / 1000.0);
    columns.push(("seconds", Arc::new(Float64Array::from_iter_values(seconds))));
    columns.push((
        "error",
        texts(|(feed, own)| {
            own.map_or(&feed.error, |own| &own.error).as_ref().map(|error| error.message().into())
        }),
    ));
    let summary = batch_of(columns)?;

    let printed =
        if output.is_for_reading() { write_summary(output, &summary) } else { output.rows(summary) };
    report.feeds.iter().for_each(report_trouble);
    if dry_run {
        note(DRY_RUN);
    }
    printed.map(|()| output.code_so_far)
}

/// Puts each dimension below its feed, in one column.
fn nested(batch: &RecordBatch) -> Result<Table> {
    let mut table = Table::of(batch)?.without_nulls();
    let (feeds, dimensions) = (table.remove("feed"), table.remove("dimension"));
    let indent = if dimensions.iter().any(|dimension| dimension.text.is_empty()) { "└ " } else { "" };
    let names = feeds.into_iter().zip(dimensions).map(|(feed, own)| {
        if own.text.is_empty() { feed } else { Cell::plain(format!("{indent}{}", own.text)) }
    });
    table.insert(0, "name", names);
    table.header.iter_mut().for_each(|name| *name = name.replace('_', " "));
    Ok(table)
}

fn write_summary(output: &mut Output, summary: &RecordBatch) -> Result<()> {
    let mut table = nested(summary)?;
    for (error, row) in table.remove("error").into_iter().zip(&mut table.rows) {
        if let Some(seconds) = row.last_mut() {
            *seconds = if error.text.is_empty() {
                Cell::plain(format!("{:.2}", seconds.text.parse().unwrap_or(0.0)))
            } else {
                Cell::new("failed", RED)
            };
        }
    }
    // On a narrow screen, a count that is zero throughout is not worth its column.
    let is_zero = |at: usize| table.rows.iter().all(|row| matches!(row[at].text.as_str(), "" | "0"));
    let zeros: Vec<_> =
        (2..table.header.len()).filter(|&at| is_zero(at)).map(|at| table.header[at].clone()).collect();
    if table.widths(output.screen).is_none() {
        zeros.iter().for_each(|name| drop(table.remove(name)));
    }
    table.write(output.screen, output)?;
    Ok(output.flush()?)
}

pub fn noise(output: &mut Output, dimension: &str, report: &NoiseReport) -> Result<()> {
    let each = || report.columns.iter();
    let batch = batch_of([
        ("column", Arc::new(StringArray::from_iter_values(each().map(|column| &column.name))) as ArrayRef),
        ("changed", Arc::new(Int64Array::from_iter_values(each().map(|column| column.changed)))),
        ("alone", Arc::new(Int64Array::from_iter_values(each().map(|column| column.alone)))),
    ])?;
    if !output.is_for_reading() {
        return output.rows(batch);
    }
    let length =
        |count: i64| ((count * BAR_WIDTH + report.versions - 1) / report.versions.max(1)).max(0) as usize;
    let mut table = Table::of(&batch)?;
    let bars = each().map(|column| {
        Cell::new(
            &("█".repeat(length(column.alone)) + &"░".repeat(length(column.changed) - length(column.alone))),
            YELLOW,
        )
    });
    table.insert(3, "█ alone  ░ with others", bars);
    writeln!(output, "{} versions of {dimension} follow an earlier one.\n", report.versions)?;
    table.write(output.screen, output)?;
    if !report.suggestion.is_empty() {
        let names = report
            .suggestion
            .iter()
            .map(|name| printable(&serde_json::Value::from(name.as_str()).to_string()))
            .join(", ");
        writeln!(
            output,
            "\nIf no one needs their history, put this in [dimensions.{dimension}] and run `scd rebuild`:\nnoise = [{names}]"
        )?;
    }
    Ok(())
}

pub fn status(output: &mut Output, project: &Project, only_loads: bool) -> Result<()> {
    if only_loads {
        return output.rows(project.recent_loads()?);
    }
    if !output.is_for_reading() {
        return output.rows(project.status()?);
    }
    let to_the_second =
        |cell: &mut Cell| cell.text = cell.text.chars().take(19).collect::<String>().replace('T', " ");
    let mut table = nested(&project.status()?)?;
    table.remove("lag");
    table.header[5] = "size".into();
    for row in &mut table.rows {
        row[1].style = if row[1].text == "up to date" { GREEN } else { YELLOW };
        row[5].text =
            row[5].text.parse().map(|bytes| bytesize::ByteSize(bytes).to_string()).unwrap_or_default();
        to_the_second(&mut row[6]);
    }
    for name in ["position", "files", "updated at"] {
        if table.widths(output.screen).is_none() {
            table.remove(name);
        }
    }
    table.write(output.screen, output)?;
    let mut loads = Table::of(&project.recent_loads()?)?.without_nulls();
    loads.rows.truncate(10);
    if loads.rows.iter().all(|row| row[5].text.is_empty()) {
        loads.remove("error");
    }
    loads.rows.iter_mut().for_each(|row| to_the_second(&mut row[0]));
    if !loads.rows.is_empty() {
        writeln!(output)?;
        loads.write(output.screen, output)?;
    }
    Ok(())
}
