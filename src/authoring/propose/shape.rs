//! Is a file the whole table, or only what changed?
//!
//! Extracts that are taken for changes never delete a key. Changes that are taken for extracts delete most
//! keys, which `max_deletes` mostly stops. Two files usually settle it, since an extract repeats the rows
//! that did not change. With one file there is only its name and the age of its rows to go by.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::overlap::Overlap;
use super::{Draft, Findings, names_of, noise, sequence, time, tools};
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::{Delivery, combine, repeats};
use crate::config::Format;
use crate::model::names::words;
use crate::model::time::MICROS_PER_DAY;

const WHOLE_WORDS: [&str; 6] = ["full", "snapshot", "snapshots", "dump", "all", "master"];
const CHANGE_WORDS: [&str; 10] =
    ["changes", "changed", "delta", "deltas", "incremental", "incr", "updates", "cdc", "events", "log"];
/// A file of changes has few rows that are older than this.
const RECENT: i64 = 8 * MICROS_PER_DAY;
/// Fewer keys than this may be the oldest by chance.
const ENOUGH_MISSING_KEYS: usize = 3;

const IF_WHOLE: &str =
    "if each is the whole table, set format = \"extract\", or no missing key is ever deleted";
const IF_CHANGES: &str = "if they hold only changed rows, set format = \"rows\"";

enum Shape {
    Extracts,
    Changes,
}

/// Sets `format`, `extract_by` and `scope` for plain rows.
pub fn propose(findings: &Findings, draft: &mut Draft) {
    let table = findings.table;
    if findings.deletes.operation.is_some() || tools::commit_time(table).is_some() {
        return;
    }
    let extract_by = findings.times.exported.filter(|column| dates_extracts(findings, column));
    let deliveries: Vec<i64> = match extract_by.and_then(SampleColumn::instants) {
        Some(instants) => instants.iter().map(|instant| instant.unwrap_or_default()).collect(),
        None => table.delivery_of_row.iter().map(|&index| index as i64).collect(),
    };
    let delivery_hashes: Vec<_> = deliveries.iter().map(|&delivery| delivery as u64).collect();
    if !table.clashes(&combine(&delivery_hashes, &findings.key_hashes)).is_empty() {
        return;
    }

    let mut rows_by_delivery: BTreeMap<i64, Vec<usize>> = BTreeMap::new();
    for (row, &delivery) in deliveries.iter().enumerate() {
        if table.deliveries[table.delivery_of_row[row] as usize].is_whole {
            rows_by_delivery.entry(delivery).or_default().push(row);
        }
    }
    let series: Vec<_> = rows_by_delivery.values().map(Vec::as_slice).collect();
    let scope = find_scope(findings, &series);
    let overlap = measure_overlap(findings, &series, scope);
    let stamps = noise::export_stamps(findings, &series, &overlap, &mut draft.doubts);
    draft.noise.extend(names_of(&stamps));
    let unchanged = overlap.count_unchanged(findings, &stamps);
    let shape = if overlap.pairs > 0 {
        by_overlap(findings, &overlap, unchanged, &mut draft.doubts)
    } else if extract_by.is_some() {
        Shape::Extracts
    } else {
        by_first_file(findings, &mut draft.doubts)
    };

    if matches!(shape, Shape::Extracts) && !is_better_as_changes(findings, &overlap, &mut draft.doubts) {
        draft.format = Format::Extract;
        draft.extract_by = extract_by.map(|column| column.name.clone());
        draft.scope = scope.map(|column| column.name.clone());
    }
}

/// Whether the extracts' dates are to come from this column, since the names of the files do not give them.
fn dates_extracts(findings: &Findings, column: &SampleColumn) -> bool {
    let table = findings.table;
    if is_constant_within(&table.delivery_of_row, column) {
        return !table.is_dated_by_names();
    }
    repeats(&combine(&table.delivery_of_row, &findings.key_hashes)).next().is_some()
}

fn is_constant_within(groups: &[u64], column: &SampleColumn) -> bool {
    let values = column.hashes();
    repeats(groups).all(|repeat| values[repeat.previous] == values[repeat.row])
}

/// A column such as `region` that has one value in each delivery, where each value has keys of its own.
fn find_scope<'a>(findings: &Findings<'a>, series: &[&[usize]]) -> Option<&'a SampleColumn<'a>> {
    let shares_dates = !findings.table.deliveries.iter().filter_map(|delivery| delivery.time).all_unique();
    let divides_keys = |column: &SampleColumn| {
        let values = column.hashes();
        let regions = series.iter().map(|rows| values[rows[0]]).unique().count();
        // Where each delivery has a value of its own and a date of its own, the column may be a batch's number.
        regions > 1
            && (regions < series.len() || shares_dates)
            && series.iter().all(|rows| rows.len() > 1 && rows.iter().map(|&row| values[row]).all_equal())
            && is_constant_within(&findings.key_hashes, column)
    };
    findings.table.columns.iter().find(|column| !column.has_nulls() && divides_keys(column))
}

fn measure_overlap(findings: &Findings, series: &[&[usize]], scope: Option<&SampleColumn>) -> Overlap {
    let region_of = |rows: &&[usize]| scope.map(|column| column.hashes()[rows[0]]);
    let mut overlap = Overlap::default();
    for regional in series.iter().copied().into_group_map_by(region_of).values() {
        overlap.add_series(findings, regional);
    }
    overlap
}

/// `unchanged` is how many rows came again as they were.
fn by_overlap(findings: &Findings, overlap: &Overlap, unchanged: usize, doubts: &mut Vec<String>) -> Shape {
    let has_time = findings.times.changed().is_some() || findings.times.synced.is_some();
    if overlap.missing > overlap.kept.len() {
        // Files with neither a time nor a date can only be the parts of one extract. The trial load says what to do.
        if !has_time && findings.times.exported.is_none() && !findings.table.is_dated_by_names() {
            return Shape::Extracts;
        }
        if !has_time || unchanged > 0 {
            doubts.push(format!(
                "the files are taken for changes, since each lacks most keys of the one before; {IF_WHOLE}"
            ));
        }
        return Shape::Changes;
    }
    if unchanged == 0 && (has_time || overlap.missing > 0) {
        doubts.push(format!(
            "the files are taken for changes, since none repeats an unchanged row; {IF_WHOLE}"
        ));
        return Shape::Changes;
    }
    // An export of the last few days' changes repeats rows too, and drops just the oldest.
    if overlap.missing > 0 && !overlap.misses_recent_rows {
        if overlap.missing >= ENOUGH_MISSING_KEYS {
            doubts.push(format!(
                "the files are taken for recent changes, since each drops just the oldest rows; {IF_WHOLE}"
            ));
            return Shape::Changes;
        }
        doubts.push(format!(
            "the files are taken for the whole table, though they drop just the oldest rows; {IF_CHANGES}"
        ));
    }
    Shape::Extracts
}

/// For a sample that has no two deliveries in full.
fn by_first_file(findings: &Findings, doubts: &mut Vec<String>) -> Shape {
    let shape = match &findings.table.deliveries[..] {
        [first, second, ..] if !second.is_whole && 2 * second.bytes() < first.bytes() => Shape::Changes,
        [first, ..] => by_name_and_age(findings, first),
        [] => Shape::Changes,
    };
    doubts.push(match shape {
        Shape::Extracts => {
            format!("the files are taken for the whole table, so a missing key is deleted; {IF_CHANGES}")
        }
        Shape::Changes => format!("the files are taken for changes; {IF_WHOLE}"),
    });
    shape
}

fn by_name_and_age(findings: &Findings, delivery: &Delivery) -> Shape {
    let path = delivery.files[0].name.rsplit('/').take(2).join(" ");
    let has_word = |wanted: &[&str]| words(&path).iter().any(|word| wanted.contains(&word.as_str()));
    if has_word(&CHANGE_WORDS) {
        return Shape::Changes;
    }
    if has_word(&WHOLE_WORDS) {
        return Shape::Extracts;
    }
    if findings.times.synced.is_some() {
        return Shape::Changes;
    }
    let Some(column) = findings.times.changed() else {
        let has_sequence = sequence::log_position(findings.table).is_some();
        return if has_sequence { Shape::Changes } else { Shape::Extracts };
    };
    let has_old_rows = |date: i64| {
        let instants = column.instants().unwrap_or_default();
        2 * instants.iter().filter(|instant| instant.is_none_or(|instant| instant < date - RECENT)).count()
            > instants.len()
    };
    if !time::is_event_time(column) && delivery.time.is_some_and(has_old_rows) {
        Shape::Extracts
    } else {
        Shape::Changes
    }
}

/// An extract dates a delete by itself. A table that keeps its deleted rows, and says when they were
/// deleted, has better times.
fn is_better_as_changes(findings: &Findings, overlap: &Overlap, doubts: &mut Vec<String>) -> bool {
    let Findings { table, deletes, times, .. } = findings;
    let Some(changed) = times.changed().or(times.synced) else { return false };
    if overlap.missing > 0 || (deletes.time.is_none() && !deletes.is_flagged_by_tool()) {
        return false;
    }
    let mut dating = vec![changed];
    dating.extend(deletes.time);
    if !table.clashes(&combine(&findings.key_hashes, &table.hashes_of(&dating))).is_empty() {
        return false;
    }
    doubts.retain(|doubt| !doubt.ends_with(IF_CHANGES));
    doubts.push("the table is taken to keep its deleted rows, so a key that a file lacks lives on".into());
    true
}
