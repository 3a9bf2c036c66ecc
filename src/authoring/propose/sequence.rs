//! Which columns order a key's changes better than their time does?

use super::{Findings, tools};
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::{SampleTable, combine, repeats};

/// These rise across the whole table.
const POSITION_NAMES: [&str; 11] = [
    "seq",
    "sequence",
    "lsn",
    "scn",
    "offset",
    "rowversion",
    "row version",
    "change seq",
    "change id",
    "event seq",
    "sequence number",
];
/// These count the changes of one row, and may start over. They may also be something else altogether.
const COUNTER_NAMES: [&str; 3] = ["version", "revision", "rev"];

/// Empty if the time, which is in the column `changed`, is all there is.
pub fn find<'a>(findings: &Findings<'a>, changed: Option<&'a SampleColumn<'a>>) -> Vec<&'a SampleColumn<'a>> {
    let Findings { table, deletes, times, key_hashes, .. } = findings;
    let position = tools::position(table);
    if !position.is_empty() {
        return position;
    }
    // A tool that reports a delete does so after the row's last update, whatever the row's times say.
    let is_deleted_by_tool =
        deletes.is_flagged_by_tool() || deletes.time.is_some_and(|time| tools::prefix_of(time).is_some());
    if let Some(synced) = times.synced
        && is_deleted_by_tool
        && tools::commit_time(table).is_none()
    {
        return vec![synced];
    }
    let tells_changes_apart =
        |columns: &[&SampleColumn]| table.clashes(&combine(key_hashes, &table.hashes_of(columns))).is_empty();
    if let Some(position) = log_position(table).filter(|column| tells_changes_apart(&[column])) {
        return vec![position];
    }
    let Some(counter) = numbers_named(table, &COUNTER_NAMES) else { return Vec::new() };
    let sequence = match changed {
        None => vec![counter],
        Some(time) if !time.has_nulls() && deletes.time.is_none() && time.holds_times() => {
            vec![time, counter]
        }
        Some(_) => return Vec::new(),
    };
    if tells_changes_apart(&sequence) && repeats(key_hashes).next().is_some() { sequence } else { Vec::new() }
}

/// The columns that may order a key's changes, without dating them.
pub fn candidates<'a>(table: &'a SampleTable<'a>) -> Vec<&'a SampleColumn<'a>> {
    let mut columns = tools::position(table);
    columns.extend(log_position(table));
    columns.extend(numbers_named(table, &COUNTER_NAMES));
    columns
}

pub fn log_position<'a>(table: &'a SampleTable<'a>) -> Option<&'a SampleColumn<'a>> {
    numbers_named(table, &POSITION_NAMES)
}

fn numbers_named<'a>(table: &'a SampleTable<'a>, names: &[&str]) -> Option<&'a SampleColumn<'a>> {
    let is_position = |column: &SampleColumn| {
        column.reads_as("decimal(38,0)")
            || (column.is_named(&["lsn"]) && column.texts().all(|text| text.contains('/')))
    };
    table.columns.iter().find(|column| column.is_named(names) && !column.has_nulls() && is_position(column))
}
