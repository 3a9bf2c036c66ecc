//! Which columns has a replication tool added, and what do they mean?
//!
//! The deletes of these tools, such as `_fivetran_deleted` and `_sdc_deleted_at`, are found by their words like
//! any others; see [`deletes`](super::deletes).

use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::SampleTable;
use crate::config::Format;

/// How the names of the tools' columns start: Airbyte's, Fivetran's, and Singer's or Stitch's.
const PREFIXES: [&str; 4] = ["_airbyte_", "_ab_", "_fivetran_", "_sdc_"];

/// When the source committed the change: in Airbyte's CDC records, a Delta change feed and Datastream's events.
const COMMIT_TIMES: [&str; 3] = ["_ab_cdc_updated_at", "_commit_timestamp", "source_timestamp"];

/// When the tool read the row, the closest to the change first.
const SYNC_TIMES: [&str; 7] = [
    "_airbyte_extracted_at",
    "_airbyte_emitted_at",
    "_fivetran_synced",
    "_sdc_extracted_at",
    "_sdc_received_at",
    "_sdc_batched_at",
    "time_extracted",
];

/// Positions in the source's log, and else in the tool's own order.
const POSITIONS: [&[&str]; 6] = [
    &["_commit_version"],
    &["_ab_cdc_lsn"],
    &["_ab_cdc_log_file", "_ab_cdc_log_pos"],
    &["_ab_cdc_cursor"],
    &["_sdc_sequence"],
    &["source_metadata.log_file", "source_metadata.log_position"],
];

/// DMS writes its timestamp as text of this length, under a name that the user chose.
const DMS_TIMESTAMP_LENGTH: usize = "2026-03-01 09:30:00.000000".len();
const DMS_TIMESTAMP_WORDS: [&str; 4] = ["dms", "cdc", "commit", "transact"];

/// The start of the column's name, if that marks it as a tool's.
pub fn prefix_of(column: &SampleColumn) -> Option<&'static str> {
    let name = column.source_name.to_lowercase();
    PREFIXES.into_iter().find(|prefix| name.starts_with(prefix))
}

/// Whether the feed's format takes the column out of each record.
pub fn is_audit_column(column: &SampleColumn) -> bool {
    let name = column.source_name.as_str();
    match column.sample.feed.format() {
        Format::SqlServer => name.starts_with("__$"),
        Format::Iidr => name.starts_with("A_") || name.starts_with("DM_"),
        Format::Dms => name.eq_ignore_ascii_case("Op") || name.eq_ignore_ascii_case("AR_H_CHANGE_SEQ"),
        _ => false,
    }
}

pub fn commit_time<'a>(table: &'a SampleTable<'a>) -> Option<&'a SampleColumn<'a>> {
    if table.sample.feed.format() == Format::Dms {
        return dms_timestamp(table);
    }
    // A table may have a `source_timestamp` of its own.
    first_with_times(table, &COMMIT_TIMES)
        .filter(|column| column.source_name.starts_with('_') || !column.is_stored())
}

pub fn sync_time<'a>(table: &'a SampleTable<'a>) -> Option<&'a SampleColumn<'a>> {
    first_with_times(table, &SYNC_TIMES).filter(|column| !column.has_nulls())
}

fn first_with_times<'a>(table: &'a SampleTable<'a>, names: &[&str]) -> Option<&'a SampleColumn<'a>> {
    names.iter().filter_map(|name| table.column(name)).find(|column| column.instants().is_some())
}

/// The columns of the best position that every record has. Empty if there is none.
pub fn position<'a>(table: &'a SampleTable<'a>) -> Vec<&'a SampleColumn<'a>> {
    let columns_of = |names: &&[&str]| -> Option<Vec<_>> {
        let columns = names.iter().map(|name| table.column(name).filter(|column| !column.has_nulls()));
        columns.collect()
    };
    // SQL Server's LSNs are no numbers, and all changes of a transaction share one.
    let ends_in_number =
        |columns: &Vec<&SampleColumn>| columns.last().is_some_and(|last| last.reads_as("bigint"));
    POSITIONS.iter().filter_map(columns_of).find(ends_in_number).unwrap_or_default()
}

/// The column of `TimestampColumnName`. The table's own times will not do, since a delete leaves them alone.
fn dms_timestamp<'a>(table: &'a SampleTable<'a>) -> Option<&'a SampleColumn<'a>> {
    let is_complete = |column: &&SampleColumn| !column.has_nulls() && column.holds_times();
    let mut columns = table.columns.iter().filter(|column| !is_audit_column(column));
    let first = columns.clone().next().filter(is_complete);
    let by_place = first
        .filter(|column| column.is_text() && column.texts().all(|text| text.len() == DMS_TIMESTAMP_LENGTH));
    let has_telling_name =
        |column: &SampleColumn| column.has_word(&DMS_TIMESTAMP_WORDS) || column.is_named(&["timestamp"]);
    by_place.or_else(|| columns.find(|column| has_telling_name(column) && is_complete(column)))
}
