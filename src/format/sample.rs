//! Reads a feed that has no configuration yet, so that `scd init` can propose one.
//!
//! It recognises the format from the first records, and parses rows with the same code as a load. The
//! rows are not normalized, since that needs a key.

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use itertools::Itertools;
use rayon::prelude::*;

use super::context::DecodeContext;
use super::convert::{Converter, with_nulls_for};
use super::decode::reject_in;
use super::decoder::{Decoder, InputKind};
use super::folders::folder_columns;
use super::json::{Fields, JsonCursor, get_field};
use super::json_records::skip_to_record;
use super::records::{ParsedBlock, Problem, Records};
use super::scalar::{Dialect, Value};
use super::split::{Block, Body, FileExtent, FileSplitter};
use super::table_filter::TableName;
use crate::config::{Csv, Feed, Format};
use crate::error::{Error, Result};
use crate::model::change::Op;
use crate::model::types::ColumnType;
use crate::source::{Content, SourceFile};

/// No more blocks are read once the sample has this many values.
const MAX_VALUES: usize = 20_000_000;
/// How much of the first file is searched for a record that shows the format and the key.
const RECOGNITION_BYTES: u64 = 4 << 20;
const RECOGNITION_RECORDS: usize = 100;
/// Where the various formats name their key.
const KEY_FIELDS: [&str; 5] = ["pkNames", "primary_keys", "primary_key_columns", "pk", "key"];

pub struct FileSample {
    /// The options that it was read with.
    pub feed: Feed,
    /// The key, if the records name it.
    pub key: Vec<String>,
    /// The source tables that the records name.
    pub tables: Vec<String>,
    pub batches: Vec<SampleBatch>,
    /// The columns that are members around the row.
    pub outer_members: HashSet<String>,
    /// How many of the files, from the first on, were read to their end.
    pub whole_files: usize,
    pub is_csv: bool,
    /// Whether the cells are parted by semicolons, so that a point may separate thousands.
    pub point_is_ambiguous: bool,
    value_count: usize,
}

pub struct SampleBatch {
    /// The index of its file.
    pub file: usize,
    /// Without any envelope.
    pub rows: RecordBatch,
}

impl FileSample {
    /// The `feed` needs no key. Without a format, it gets that of the first change event, if there is one.
    pub fn read(files: &[SourceFile], feed: Feed) -> Result<Self> {
        let mut sample = Self {
            feed,
            key: Vec::new(),
            tables: Vec::new(),
            batches: Vec::new(),
            outer_members: HashSet::new(),
            whole_files: 0,
            is_csv: false,
            point_is_ambiguous: false,
            value_count: 0,
        };
        if let Some(file) = files.first() {
            sample.recognise_change_events(file).map_err(|error| error.at(&file.name))?;
        }
        let decoder = Decoder::new(&sample.feed, InputKind::Changes)?;
        let context = DecodeContext { decoder: &decoder, stored: &Schema::empty(), loaded_at: 0 };
        for file in files {
            if !sample.add_file(file, &context)? {
                break;
            }
            sample.whole_files += 1;
        }
        if sample.batches.is_empty() {
            return Err(
                Error::input("the sample has no rows").with_hint("give a file of the feed, or its folder")
            );
        }
        sample.tables = sample.tables.into_iter().unique().collect();
        Ok(sample)
    }

    /// `array` in the type `to`, with NULL for each value that does not fit. `None` if its type cannot.
    pub fn convert(&self, array: &ArrayRef, to: &ColumnType, csv: &Csv) -> Option<ArrayRef> {
        let dialect = Dialect {
            date_format: csv.date_format.clone(),
            decimal_mark: csv.decimal,
            point_is_ambiguous: self.point_is_ambiguous,
            ..Dialect::default()
        };
        let mut bad = Vec::new();
        let converted = Converter { name: "", dialect: &dialect, bad: &mut bad }.convert(array, to).ok()?;
        with_nulls_for(&bad, &converted).ok()
    }

    /// The names of the file's folders such as `dt=2026-03-01`. They become columns where the rows have their own order.
    pub fn date_folders(file: &SourceFile) -> Result<Vec<String>> {
        let names_under = |feed: &Feed| -> Result<Vec<String>> {
            let folders = folder_columns(&file.relative, &Decoder::new(feed, InputKind::Changes)?);
            Ok(folders.iter().map(|folder| folder.name.clone()).collect())
        };
        let undated = names_under(&Feed::default())?;
        let mut names = names_under(&Feed { time: Some("time".into()), ..Feed::default() })?;
        names.retain(|name| !undated.contains(name));
        Ok(names)
    }

    /// Sets the format if the file's first records are change events, and the key if they name it.
    fn recognise_change_events(&mut self, file: &SourceFile) -> Result<()> {
        let Content::Text(input) = file.open(self.feed.csv.encoding()?, Arc::new(|_| ()))? else {
            return Ok(());
        };
        let mut bytes = Vec::new();
        input.take(RECOGNITION_BYTES).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let mut json = JsonCursor::new(&text);
        let mut record = Fields::new();
        for _ in 0..RECOGNITION_RECORDS {
            skip_to_record(&mut json);
            if json.read_fields(&mut record).is_err() {
                break;
            }
            let Some(format) = format_of(&record) else { continue };
            self.feed.format = Some(format);
            self.key = key_of(&record);
            if !self.key.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// False if the sample was full before the file's end.
    fn add_file(&mut self, file: &SourceFile, context: &DecodeContext) -> Result<bool> {
        let mut splitter =
            FileSplitter::open(file, FileExtent::Appended(None), context.decoder, Arc::new(|_| ()))
                .map_err(|error| error.at(&file.name))?;
        loop {
            let blocks = std::iter::from_fn(|| splitter.next_block().transpose());
            let blocks: Vec<_> = blocks.take(2 * rayon::current_num_threads()).try_collect()?;
            if blocks.is_empty() {
                return Ok(true);
            }
            let parsed: Vec<_> = blocks.par_iter().map(|block| context.parse(block)).collect();
            for (block, parsed) in blocks.iter().zip(parsed) {
                if self.value_count >= MAX_VALUES {
                    return Ok(false);
                }
                let (parsed, _) = parsed.map_err(|error| error.at(&file.name))?;
                self.add_block(block, parsed)?;
            }
        }
    }

    fn add_block(&mut self, block: &Block, parsed: ParsedBlock) -> Result<()> {
        if let Some((line, problem)) = first_problem(&parsed) {
            return Err(reject_in(block, line, problem.clone()).to_error());
        }
        if let Body::Csv(header, _) = &block.body {
            self.is_csv = true;
            self.point_is_ambiguous = header.point_is_ambiguous();
        }
        self.tables.extend(parsed.tables.into_iter().map(|(name, _)| TableName::parse(&name).table.into()));
        for records in parsed.records {
            self.value_count += records.values.num_rows() * records.values.num_columns();
            self.outer_members.extend(records.hidden.iter().cloned());
            let rows = without_deletes(records)?;
            if rows.num_rows() > 0 {
                self.batches.push(SampleBatch { file: self.whole_files, rows });
            }
        }
        Ok(())
    }
}

/// With its line.
fn first_problem(parsed: &ParsedBlock) -> Option<(i64, &Problem)> {
    if let Some(record) = parsed.unreadable.first() {
        return Some((record.line, &record.problem));
    }
    parsed.records.iter().find_map(|records| {
        let (row, problem) = records.bad.first()?;
        Some((records.lines[*row], problem))
    })
}

/// Deletes would make every column look as if it could be NULL.
fn without_deletes(records: Records) -> Result<RecordBatch> {
    let Some(envelope) = records.envelope else { return Ok(records.values) };
    let has_values: BooleanArray = envelope.ops.iter().map(|op| op.map(Op::has_values)).collect();
    Ok(filter_record_batch(&records.values, &has_values)?)
}

/// `None` if the record does not look like a change event.
fn format_of(record: &Fields) -> Option<Format> {
    let has = |name| get_field(record, name).is_some();
    let is_debezium = (has("op") && has("source") && (has("after") || has("before")))
        || (has("schema") && get_field(record, "payload").is_some_and(is_debezium_payload))
        || (has("topic") && has("value") && !has("id"))
        || is_flattened_debezium(record);
    if is_debezium {
        Some(Format::Debezium)
    } else if has("isDdl") {
        Some(Format::Canal)
    } else if has("database") && has("type") && has("ts") {
        Some(Format::Maxwell)
    } else if has("op_type") && (has("after") || has("before")) {
        Some(Format::GoldenGate)
    } else if has("action") && (has("columns") || has("identity")) {
        Some(Format::Wal2Json)
    } else {
        None
    }
}

/// Kafka Connect puts the same wrapper around plain rows.
fn is_debezium_payload(payload: &Value) -> bool {
    let mut fields = Fields::new();
    JsonCursor::new(payload.text()).read_fields(&mut fields).is_ok()
        && format_of(&fields) == Some(Format::Debezium)
}

fn is_flattened_debezium(record: &Fields) -> bool {
    get_field(record, "__op").is_some() || get_field(record, "__deleted").is_some()
}

/// Empty if the change event does not name its key.
fn key_of(record: &Fields) -> Vec<String> {
    // In a flattened row, a field called `key` or `pk` is one of the columns.
    if is_flattened_debezium(record) {
        return Vec::new();
    }
    KEY_FIELDS
        .into_iter()
        .find_map(|name| get_field(record, name))
        .and_then(|key| serde_json::from_str(key.text()).ok())
        .map(column_names_in)
        .unwrap_or_default()
}

/// The key may be a list of names or of columns, or a message key with or without its schema.
fn column_names_in(key: serde_json::Value) -> Vec<String> {
    use serde_json::Value::{Array, Object};
    match key {
        Array(items) => items
            .iter()
            .filter_map(|item| item.as_str().or(item["name"].as_str()))
            .map(str::to_owned)
            .collect(),
        Object(mut fields) if fields.contains_key("schema") => {
            fields.remove("payload").map(column_names_in).unwrap_or_default()
        }
        Object(fields) => fields.keys().cloned().collect(),
        _ => Vec::new(),
    }
}
