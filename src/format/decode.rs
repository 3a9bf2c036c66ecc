//! Decodes one block: picks the parser for it, and normalizes the records that come out.
//!
//! A bad record does not fail the block. It becomes a [`Reject`], and the load decides whether to
//! quarantine it or to stop.

use std::str::Utf8Error;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use super::collector::{Collector, MissingField, RecordKind};
use super::context::DecodeContext;
use super::json::JsonCursor;
use super::json_records::{PlainRows, RecordParser, parse_records};
use super::messages::JsonMessages;
use super::normalize::normalize;
use super::records::{ParsedBlock, Problem, Reject, UnreadableRecord};
use super::split::{Block, Body};
use super::{cdc, csv};
use crate::config::Format;
use crate::error::Result;
use crate::source::Payload;

/// What one block held.
#[derive(Default, Serialize, Deserialize)]
pub struct DecodedBlock {
    /// In the order of arrival, with `_change_id` still missing.
    #[serde(skip)]
    pub changes: Vec<RecordBatch>,
    pub rejects: Vec<Reject>,
    /// The columns that `exclude` dropped.
    pub excluded: Vec<String>,
    /// The source tables that records named, and whether the feed takes each.
    pub tables: Vec<(String, bool)>,
}

impl DecodeContext<'_> {
    pub fn decode(&self, block: &Block) -> Result<DecodedBlock> {
        self.parse_and_normalize(block).map_err(|error| error.at(&block.origin))
    }

    fn parse_and_normalize(&self, block: &Block) -> Result<DecodedBlock> {
        let (parsed, text) = self.parse(block)?;
        // A record's text would hold the excluded columns.
        let keeps_text = self.decoder.exclude.names.is_empty();
        let text = if keeps_text { text } else { None };

        let mut decoded = DecodedBlock { tables: parsed.tables, ..DecodedBlock::default() };
        for unreadable in parsed.unreadable {
            let record = keeps_text.then_some(unreadable.text);
            decoded.rejects.push(Reject { record, ..reject_in(block, unreadable.line, unreadable.problem) });
        }
        for mut records in parsed.records {
            cdc::read_audit_columns(&mut records, self.decoder, &block.origin)?;
            let normalized = normalize(records, self, &block.origin)?;
            let mut finder = RecordFinder { body: &block.body, line: block.first_line, rest: text };
            for bad in normalized.bad {
                let record = finder.record_on(bad.line).map_or(bad.values, str::to_owned);
                let reject = reject_in(block, bad.line, bad.problem);
                decoded.rejects.push(Reject {
                    record: Some(record),
                    key: bad.key,
                    extract_time: bad.extract_time,
                    ..reject
                });
            }
            decoded.changes.push(normalized.changes);
            decoded.excluded.extend(normalized.excluded);
        }
        decoded.rejects.sort_by_key(|reject| reject.line);
        Ok(decoded)
    }

    /// The block's records, and its text if it is from a text file.
    pub(super) fn parse<'b>(&self, block: &'b Block) -> Result<(ParsedBlock, Option<&'b str>)> {
        match &block.body {
            Body::Parquet(slice) => Ok((ParsedBlock::of(slice.read(self)?), None)),
            Body::Live(payload) => Ok((self.parse_live(payload)?, None)),
            Body::Csv(header, bytes) => {
                parse_text(block, bytes, |text| csv::parse(text, block.first_line, header, self))
            }
            Body::Json(bytes) => parse_text(block, bytes, |text| {
                self.parse_json(JsonInput::File { text, first_line: block.first_line })
            }),
        }
    }

    fn parse_json(&self, input: JsonInput) -> Result<ParsedBlock> {
        let format = self.decoder.format;
        let mut out = match input {
            _ if format.has_envelope() => Collector::new(self, RecordKind::Change, MissingField::Unsent),
            // Even a plain row has its message's time, and a tombstone is a delete.
            JsonInput::Topic(_) => Collector::new(self, RecordKind::Change, MissingField::Null),
            JsonInput::File { .. } => Collector::new(self, RecordKind::Row, MissingField::Null),
        };
        match format {
            Format::Debezium => input.parse(cdc::Debezium::new(&mut out), &mut out),
            Format::Maxwell => input.parse(cdc::Maxwell::default(), &mut out),
            Format::Canal => input.parse(cdc::Canal::new(&mut out), &mut out),
            Format::GoldenGate => input.parse(cdc::GoldenGate::default(), &mut out),
            Format::Wal2Json => input.parse(cdc::Wal2Json::new(&mut out), &mut out),
            _ => input.parse(PlainRows::default(), &mut out),
        }
        out.finish()
    }

    fn parse_live(&self, payload: &Payload) -> Result<ParsedBlock> {
        match payload {
            Payload::Messages { topic, messages } => {
                self.parse_json(JsonInput::Topic(&JsonMessages::new(topic, messages)))
            }
            Payload::DeltaChanges(rows) => Ok(ParsedBlock::of(vec![cdc::delta::parse_changes(rows, self)?])),
            Payload::CopyRows { columns, text, rows_before, stamp } => {
                cdc::postgres::parse_copy(columns, text, *rows_before, *stamp, self)
            }
            Payload::WalChanges { columns, changes } => cdc::postgres::parse_log(columns, changes, self),
            Payload::Truncate { columns, stamp } => cdc::postgres::truncate(columns, *stamp, self),
        }
    }
}

/// A reject that has neither its record's text nor its key.
pub(super) fn reject_in(block: &Block, line: i64, problem: Problem) -> Reject {
    Reject {
        origin: block.origin.clone(),
        line,
        unit: block.unit().into(),
        problem,
        record: None,
        key: None,
        extract_time: None,
    }
}

fn parse_text<'b>(
    block: &Block,
    bytes: &'b [u8],
    parse: impl FnOnce(&'b str) -> Result<ParsedBlock>,
) -> Result<(ParsedBlock, Option<&'b str>)> {
    match str::from_utf8(bytes) {
        Ok(text) => Ok((parse(text)?, Some(text))),
        Err(error) => Ok((report_invalid_utf8(block, bytes, error)?, None)),
    }
}

/// Fails the whole file, unless its unfinished last line merely stops within a character.
fn report_invalid_utf8(block: &Block, bytes: &[u8], error: Utf8Error) -> Result<ParsedBlock> {
    let lines_before = memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count();
    let line = block.first_line + lines_before as i64;
    let is_cut_short = block.is_open_line && error.error_len().is_none();
    if !is_cut_short {
        return Err(csv::not_utf8().at(format!("line {line}")));
    }
    let record = UnreadableRecord { line, text: String::new(), problem: Problem::cut_short(csv::not_utf8()) };
    Ok(ParsedBlock { unreadable: vec![record], ..ParsedBlock::default() })
}

#[derive(Clone, Copy)]
enum JsonInput<'a> {
    File { text: &'a str, first_line: i64 },
    Topic(&'a JsonMessages<'a>),
}

impl<'a> JsonInput<'a> {
    fn parse(self, parser: impl RecordParser<'a>, out: &mut Collector) {
        match self {
            Self::File { text, first_line } => parse_records(text, first_line, parser, out),
            Self::Topic(messages) => messages.parse(parser, out),
        }
    }
}

/// Finds the text of bad records again by their lines, so that the parsers need not keep every record's.
struct RecordFinder<'a> {
    body: &'a Body,
    line: i64,
    /// The block's text from `line` on.
    rest: Option<&'a str>,
}

impl<'a> RecordFinder<'a> {
    /// The record that `line` starts with, if any. The lines must be asked for in rising order.
    fn record_on(&mut self, line: i64) -> Option<&'a str> {
        let skipped = usize::try_from(line - self.line).unwrap_or(0);
        self.line = line;
        self.rest = self.rest?.splitn(skipped + 1, '\n').nth(skipped);
        let text = self.rest?;
        match self.body {
            Body::Csv(header, _) => csv::first_record(text, header.delimiter),
            _ if text.trim_start().starts_with('{') => JsonCursor::new(text).raw_value().ok(),
            _ => None,
        }
    }
}
