//! One key's story, laid out for reading: `scd history` and `scd audit`.

use std::io::Write;

use arrow::array::{AsArray, RecordBatch};
use itertools::Itertools;

use super::log::note;
use super::output::Output;
use super::screen::{BOLD, DIM, GREEN, RED, Screen, YELLOW};
use super::table::{Cell, Table, cut};
use crate::Result;
use crate::model::arrays::{column, integers, value_at};
use crate::model::text::printable;
use crate::query::CHANGED;
use crate::rules::{IS_CURRENT, SCD_ID, VALID_FROM, VALID_TO};

const TIMELINE_WIDTH: usize = 12;
/// Long text, such as a description, would push the columns that change off the screen.
const MAX_VALUE_WIDTH: usize = 28;

/// Says so if the key is unknown, and whether there is anything to lay out.
fn has_story(output: &mut Output, dimension: &str, key: &[String], rows: &RecordBatch) -> Result<bool> {
    if rows.num_rows() == 0 {
        note(&format!("{dimension} has nothing for the key {}", key.join(", ")));
    }
    if !output.is_for_reading() {
        output.rows(rows.clone())?;
    }
    Ok(output.is_for_reading() && rows.num_rows() > 0)
}

pub fn print(output: &mut Output, dimension: &str, key: &[String], rows: RecordBatch) -> Result<()> {
    if !has_story(output, dimension, key, &rows)? {
        return Ok(());
    }
    let (screen, mut table) = (output.screen, Table::of(&rows)?);
    let key_names: Vec<_> = table.header[1..=key.len()].to_vec();
    let title = key_names.iter().map(|name| format!("{name} = {}", table.remove(name)[0].text)).join(", ");
    let zone = if column(&rows, VALID_FROM)?.data_type().is_temporal() { "  (times in UTC)" } else { "" };
    writeln!(output, "{}{}", screen.paint(BOLD, &format!("{dimension}: {title}")), screen.paint(DIM, zone))?;
    table.remove(IS_CURRENT);
    table.remove(CHANGED);
    let (ids, mut starts, mut ends) =
        (table.remove(SCD_ID), table.remove(VALID_FROM), table.remove(VALID_TO));
    shorten_times(starts.iter_mut().chain(&mut ends).collect());
    ends.iter_mut().filter(|end| end.style == DIM).for_each(|end| *end = Cell::new("current", GREEN));

    let changed = column(&rows, CHANGED)?.as_string::<i32>();
    for (row, changed) in table.rows.iter_mut().zip(changed) {
        for (cell, name) in row.iter_mut().zip(&table.header) {
            cell.text = cut(&cell.text, MAX_VALUE_WIDTH);
            if changed
                .is_some_and(|changed| printable(&format!(", {changed}, ")).contains(&format!(", {name}, ")))
            {
                // The mark shows the change where colour cannot.
                *cell = Cell { text: format!("{}*", cell.text), style: YELLOW };
            }
        }
    }
    let values = Table { header: table.header.clone(), is_number: Vec::new(), rows: table.rows.clone() };
    table.is_number.fill(false);
    table.insert(0, SCD_ID, ids.clone());
    table.insert(1, VALID_FROM, starts.clone());
    if !ends.is_empty() {
        table.insert(2, VALID_TO, ends.clone());
        table.insert(0, "timeline", timeline(&rows)?);
    }
    if table.widths(screen).is_some() {
        return table.write(screen, output).map(drop);
    }
    for (at, row) in values.rows.iter().enumerate() {
        let end =
            ends.get(at).map_or(String::new(), |end| format!(" → {}", screen.paint(end.style, &end.text)));
        writeln!(output, "● {}{end}  {}", starts[at].text, screen.paint(DIM, &format!("#{}", ids[at].text)))?;
        let before = at
            .checked_sub(1)
            .filter(|_| changed.iter().nth(at).flatten().is_some())
            .map(|before| &values.rows[before]);
        write_values(&values.header, before, row, screen, output)?;
        if ends.get(at).is_some_and(|end| {
            end.style != GREEN && starts.get(at + 1).is_none_or(|next| next.text != end.text)
        }) {
            writeln!(output, "{}", screen.paint(RED, &format!("✕ {} deleted", ends[at].text)))?;
        }
    }
    Ok(())
}

/// On a narrow screen: all values of a life's first version, and of later ones only what changed.
fn write_values(
    names: &[String],
    before: Option<&Vec<Cell>>,
    row: &[Cell],
    screen: Screen,
    out: &mut impl Write,
) -> Result<()> {
    let plain = |cell: &Cell| {
        cell.text.strip_suffix('*').filter(|_| cell.style == YELLOW).unwrap_or(&cell.text).to_owned()
    };
    for (at, (name, cell)) in names.iter().zip(row).enumerate() {
        let value = screen.paint(cell.style, &plain(cell));
        match before {
            None => writeln!(out, "│   {name}: {value}")?,
            Some(before) if cell.style == YELLOW => {
                writeln!(out, "│   {name}: {} → {value}", plain(&before[at]))?
            }
            Some(_) => {}
        }
    }
    Ok(())
}

/// Drops from all timestamps the ending that none of them needs to differ from the others.
fn shorten_times(mut cells: Vec<&mut Cell>) {
    cells.retain(|cell| cell.text.len() >= 20 && cell.text.ends_with('Z'));
    let padded: Vec<_> = cells
        .iter()
        .map(|cell| {
            format!(
                "{:0<26}",
                format!(
                    "{}{}",
                    cell.text.trim_end_matches('Z'),
                    if cell.text.len() == 20 { "." } else { "" }
                )
            )
        })
        .collect();
    let distinct = |length: usize| padded.iter().map(|text| &text[..length]).unique().count();
    let length = match () {
        () if padded.iter().all(|text| text.ends_with("T00:00:00.000000")) => 10,
        () => [19, 23].into_iter().find(|&length| distinct(length) == distinct(26)).unwrap_or(26),
    };
    cells.into_iter().zip(&padded).for_each(|(cell, text)| cell.text = text[..length].replace('T', " "));
}

/// For each version, where it lies between the key's first change and its last.
fn timeline(rows: &RecordBatch) -> Result<Vec<Cell>> {
    let (starts, ends) = (integers(column(rows, VALID_FROM)?)?, integers(column(rows, VALID_TO)?)?);
    let (first, last) = (starts.value(0), starts.iter().chain(&ends).flatten().max().unwrap_or(0));
    let slot = |time: i64| {
        (u128::from(time.abs_diff(first)) * (TIMELINE_WIDTH as u128 - 2)
            / u128::from(last.abs_diff(first)).max(1)) as usize
    };
    let bars = (0..rows.num_rows()).map(|row| {
        let (start, end) = (slot(starts.value(row)), value_at(&ends, row).map(slot));
        let bar = end.map_or_else(
            || "━".repeat(TIMELINE_WIDTH - 1 - start) + "▶",
            |end| "━".repeat((end - start).max(1)),
        );
        Cell {
            text: format!("{:·<TIMELINE_WIDTH$}", "·".repeat(start) + &bar),
            style: if end.is_none() { GREEN } else { anstyle::Style::new() },
        }
    });
    Ok(bars.collect())
}

pub fn print_audit(output: &mut Output, dimension: &str, key: &[String], rows: RecordBatch) -> Result<()> {
    if !has_story(output, dimension, key, &rows)? {
        return Ok(());
    }
    let mut table = Table::of(&rows)?.without_nulls();
    let (late, changes) = (table.remove("late"), table.remove("changes"));
    table.insert(table.header.len(), "changes", changes);
    if column(&rows, "actor")?.null_count() == rows.num_rows() {
        table.remove("actor");
    }
    for name in ["time", "loaded_at"] {
        let at = table.position(name).unwrap_or(0);
        table.header[at] += if column(&rows, name)?.data_type().is_temporal() { " (UTC)" } else { "" };
        shorten_times(table.rows.iter_mut().map(|row| &mut row[at]).collect());
    }
    let at = table.position("outcome").unwrap_or(0);
    for (outcome, late) in table.rows.iter_mut().map(|row| &mut row[at]).zip(late) {
        outcome.style = match outcome.text.as_str() {
            "opened" | "updated" => GREEN,
            "closed" => RED,
            _ => DIM,
        };
        outcome.text += if late.text == "true" { ", late" } else { "" };
    }
    table.write(output.screen, output).map(drop)
}
