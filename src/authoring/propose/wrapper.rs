//! Does a member of each record hold the rows? That is `unwrap`.
//!
//! A row may have a nested value of its own, so a record that has anything like a key is left as it is.

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::identifiers::is_named_like_key;
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::SampleTable;
use crate::config::Feed;
use crate::error::{Error, Result};
use crate::model::names::Names;

const WRAPPER_NAMES: [&str; 12] = [
    "data", "payload", "record", "records", "row", "rows", "items", "results", "result", "response", "value",
    "d",
];
/// What Datastream says of each change, within its `source_metadata`.
const DATASTREAM_MEMBERS: [&str; 4] = [
    "source_timestamp",
    "source_metadata.is_deleted",
    "source_metadata.log_file",
    "source_metadata.log_position",
];

#[derive(PartialEq)]
enum Nested {
    Row,
    ListOfRows,
}

/// The sample's options with `unwrap`, or with a longer path in it, if the sample calls for that.
pub fn unwrap(table: &SampleTable, doubts: &mut Vec<String>) -> Result<Option<Feed>> {
    let sample = table.sample;
    if sample.is_csv && table.column("_airbyte_data").is_some() {
        return Err(Error::input("each row is JSON text in the cell `_airbyte_data`")
            .with_hint("have Airbyte's destination write JSON Lines, or CSV with root level flattening"));
    }
    if sample.is_csv || sample.feed.format().has_envelope() {
        return Ok(None);
    }
    if sample.feed.unwrap.is_none()
        && let Some(feed) = unwrap_tools_record(table, doubts)
    {
        return Ok(Some(feed));
    }

    let has_one_record_per_file = table.rows() <= sample.whole_files;
    let own_columns = || table.columns.iter().filter(|column| column.is_stored());
    if own_columns().any(is_named_like_key) {
        return Ok(None);
    }
    let holds_rows = |column: &&SampleColumn| match nested(column) {
        Some(Nested::ListOfRows) => has_one_record_per_file || column.is_named(&WRAPPER_NAMES),
        Some(Nested::Row) => column.is_named(&WRAPPER_NAMES),
        None => false,
    };
    let longest = |column: &&SampleColumn| column.texts().map(str::len).sum::<usize>();
    let Some(member) = own_columns().filter(holds_rows).max_by_key(longest) else { return Ok(None) };
    let path = sample.feed.unwrap.iter().chain([&member.source_name]).join(".");
    // The members around a single row may say when and how it changed. Those around a list are about the page.
    let is_about_row = nested(member) == Some(Nested::Row) && sample.feed.unwrap.is_none();
    let around = if is_about_row { flat_members(table) } else { Vec::new() };
    Ok(Some(unwrapped(table, &path, around)))
}

fn unwrap_tools_record(table: &SampleTable, doubts: &mut Vec<String>) -> Option<Feed> {
    let has = |name| table.column(name).is_some();
    if has("_airbyte_data") {
        return Some(unwrapped(table, "_airbyte_data", flat_members(table)));
    }
    if has("payload") && has("source_timestamp") && has("source_metadata") {
        return Some(unwrapped(table, "payload", DATASTREAM_MEMBERS.map(String::from).into()));
    }
    // Singer's messages: those of the type RECORD have a row, and the others a schema or a state.
    if !has("type") {
        return None;
    }
    let records = table.column("record")?;
    let streams = table.column("stream")?.values().enumerate().filter(|(row, _)| !records.is_null(*row));
    let streams: Vec<_> = streams.filter_map(|(_, stream)| stream).unique().collect();
    let stream = streams.first()?;
    if streams.len() > 1 {
        doubts.push(format!(
            "the sample mixes streams, and only {stream} is taken; give each of the others a feed of its own"
        ));
    }
    // A variable's braces would be filled in from the environment.
    let literal = stream.replace('\'', "''").replace("${", "$' || '{");
    let filter = format!("record IS NOT NULL AND stream = '{literal}'");
    Some(Feed {
        filter: Some(filter.as_str().into()),
        ..unwrapped(table, "record", vec!["time_extracted".into()])
    })
}

/// A member around the row is read only if an option names it, so `sequence` does that for the sample.
fn unwrapped(table: &SampleTable, path: &str, around: Vec<String>) -> Feed {
    Feed { unwrap: Some(path.into()), sequence: Names(around), ..table.sample.feed.clone() }
}

fn flat_members(table: &SampleTable) -> Vec<String> {
    let is_flat = |column: &&SampleColumn| nested(column).is_none() && column.source_name != "_airbyte_data";
    table.columns.iter().filter(is_flat).map(|column| column.source_name.clone()).collect()
}

fn nested(column: &SampleColumn) -> Option<Nested> {
    let is_struct = |data_type: &DataType| matches!(data_type, DataType::Struct(_));
    let is_list_of_structs =
        |data_type: &DataType| matches!(data_type, DataType::List(item) if is_struct(item.data_type()));
    let is_list_of_objects =
        |text: &str| text.strip_prefix('[').is_some_and(|items| items.trim_start().starts_with('{'));
    if column.has_type(is_list_of_structs) || column.texts().any(is_list_of_objects) {
        return Some(Nested::ListOfRows);
    }
    if column.has_type(is_struct) || (column.is_text() && column.texts().all(|text| text.starts_with('{'))) {
        return Some(Nested::Row);
    }
    None
}
