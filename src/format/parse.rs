//! Parses one block: picks the parser for it, and leaves out what the feed's `where` passes over.

use std::str::Utf8Error;

use arrow::array::RecordBatch;

use super::collector::{Collector, MissingField, RecordKind};
use super::context::DecodeContext;
use super::filter::Pass;
use super::folders::add_folder_columns;
use super::json_records::{parse_records, record_parser};
use super::members::add_member_columns;
use super::messages::JsonMessages;
use super::records::{ParsedBlock, Problem, UnreadableRecord};
use super::row_schema::ColumnTypes;
use super::split::{Block, Body};
use super::{arrow_json, batches, cdc, csv, parquet};
use crate::error::Result;
use crate::model::arrays::column_names;
use crate::source::Payload;

/// How many rows of Parquet or Arrow are held as JSON at once.
const TRANSLATED_ROWS: usize = 16 << 10;

#[derive(Clone, Copy)]
enum JsonInput<'a> {
    File {
        text: &'a str,
        first_line: i64,
    },
    /// The records of Avro, Parquet or Arrow, one to a line.
    Translated {
        text: &'a str,
        first_row: i64,
        types: &'a ColumnTypes,
    },
    Topic(&'a JsonMessages<'a>),
}

impl DecodeContext<'_> {
    /// The block's records, and its text if it is from a text file.
    pub(super) fn parse<'b>(&self, block: &'b Block) -> Result<(ParsedBlock, Option<&'b str>)> {
        let parsed = match &block.body {
            Body::Csv(header, bytes) => {
                return parse_text(block, bytes, |text| {
                    self.parse_in_passes(block, |pass| csv::parse(text, block, header, self, pass))
                });
            }
            Body::Json(bytes) => {
                return parse_text(block, bytes, |text| {
                    self.parse_json(block, JsonInput::File { text, first_line: block.first_line })
                });
            }
            Body::Parquet(slice) if self.decoder.has_nested_rows() => {
                let types = slice.column_types(self.decoder);
                self.parse_nested(block, slice.read_batches(TRANSLATED_ROWS)?, slice.rows_before, &types)?
            }
            Body::Parquet(slice) => self.filter_typed(block, ParsedBlock::of(slice.read(self)?))?,
            Body::Arrow(slice) => self.parse_arrow(block, slice)?,
            Body::Avro(slice) => {
                let text = &slice.to_json_lines()?;
                let input =
                    JsonInput::Translated { text, first_row: slice.first_row(), types: slice.column_types() };
                self.parse_json(block, input)?
            }
            Body::Live(payload) => self.parse_live(block, payload)?,
        };
        Ok((parsed, None))
    }

    fn parse_arrow(&self, block: &Block, slice: &batches::Slice) -> Result<ParsedBlock> {
        let rows = slice.read()?;
        let count = rows.num_rows();
        if self.decoder.has_nested_rows() {
            let types = parquet::nested_column_types(rows.schema_ref(), self.decoder);
            let starts = (0..count).step_by(TRANSLATED_ROWS);
            let parts = starts.map(|start| rows.slice(start, TRANSLATED_ROWS.min(count - start)));
            return self.parse_nested(block, parts.collect(), slice.rows_before, &types);
        }
        let lines = (slice.rows_before as i64 + 1..).take(count).collect();
        self.filter_typed(block, ParsedBlock::of(vec![parquet::records_of(&rows, lines, self)?]))
    }

    /// For typed records whose rows lie within them, such as change events.
    fn parse_nested(
        &self,
        block: &Block,
        batches: Vec<RecordBatch>,
        rows_before: usize,
        types: &ColumnTypes,
    ) -> Result<ParsedBlock> {
        let mut parsed = ParsedBlock::default();
        let mut first_row = rows_before as i64 + 1;
        for batch in batches {
            let text = &arrow_json::to_json_lines(&batch)?;
            parsed.append(self.parse_json(block, JsonInput::Translated { text, first_row, types })?);
            first_row += batch.num_rows() as i64;
        }
        Ok(parsed)
    }

    fn parse_live(&self, block: &Block, payload: &Payload) -> Result<ParsedBlock> {
        let parsed = match payload {
            Payload::Messages { topic, messages } => {
                return self
                    .parse_json(block, JsonInput::Topic(&JsonMessages::new(topic, messages, self.decoder)));
            }
            Payload::DeltaChanges(rows) => ParsedBlock::of(vec![cdc::delta::parse_changes(rows, self)?]),
            Payload::CopyRows { columns, text, rows_before, stamp } => {
                cdc::postgres::parse_copy(columns, text, *rows_before, *stamp, self)?
            }
            #[cfg(feature = "postgres")]
            Payload::WalChanges { columns, changes } => cdc::pgoutput::parse_log(columns, changes, self)?,
            Payload::Truncate { columns, stamp } => cdc::postgres::truncate(columns, *stamp, self)?,
        };
        self.filter_typed(block, parsed)
    }

    fn parse_json(&self, block: &Block, input: JsonInput) -> Result<ParsedBlock> {
        let has_envelope = self.decoder.format.has_envelope();
        // Even a plain row has its message's time, and a tombstone is a delete.
        let is_from_topic = matches!(input, JsonInput::Topic(_));
        let kind = if has_envelope || is_from_topic { RecordKind::Change } else { RecordKind::Row };
        // A file's schema is like a header. The row within a wrapper may be JSON text, which has none.
        let has_schema = matches!(input, JsonInput::Translated { .. }) && self.decoder.unwrap.is_none();
        let missing_field =
            if has_envelope || has_schema { MissingField::Unsent } else { MissingField::Null };
        self.parse_in_passes(block, |pass| {
            let mut out = Collector::new(self, kind, missing_field).in_pass(pass);
            let parser = &mut *record_parser(&mut out);
            match input {
                JsonInput::File { text, first_line } => parse_records(text, first_line, parser, &mut out),
                JsonInput::Translated { text, first_row, types } => {
                    out.dialect.dates_are_days = true;
                    out.set_schema(types)?;
                    parse_records(text, first_row, parser, &mut out);
                }
                JsonInput::Topic(messages) => messages.parse(parser, &mut out),
            }
            out.finish()
        })
    }

    /// See [`filter`](super::filter) for why there are two.
    fn parse_in_passes(
        &self,
        block: &Block,
        parse: impl Fn(Pass) -> Result<ParsedBlock>,
    ) -> Result<ParsedBlock> {
        let Some(filter) = &self.decoder.filter else {
            return self.with_implied_columns(block, parse(Pass::Everything)?);
        };
        let mut verdicts = Vec::new();
        let mut filter_columns = Vec::new();
        for inputs in self.with_implied_columns(block, parse(Pass::FilterInputs(filter))?)?.records {
            verdicts.extend(filter.judge(&inputs, self.decoder)?);
            filter_columns.extend(column_names(inputs.values.schema_ref()));
        }
        let parsed = self.with_implied_columns(block, parse(Pass::Kept(&verdicts))?)?;
        let passed_over = verdicts.iter().filter(|verdict| verdict.is_passed_over()).count() as u64;
        Ok(ParsedBlock { passed_over, filter_columns, ..parsed })
    }

    /// For rows that came with their types.
    fn filter_typed(&self, block: &Block, parsed: ParsedBlock) -> Result<ParsedBlock> {
        let mut parsed = self.with_implied_columns(block, parsed)?;
        if let Some(filter) = &self.decoder.filter {
            for records in &mut parsed.records {
                parsed.passed_over += filter.apply(records, self.decoder)?;
            }
        }
        Ok(parsed)
    }

    /// Adds the columns that the file's folders give, and those that options name by a path.
    fn with_implied_columns(&self, block: &Block, mut parsed: ParsedBlock) -> Result<ParsedBlock> {
        for records in &mut parsed.records {
            add_folder_columns(records, &block.folders, self)?;
            add_member_columns(records, self)?;
        }
        Ok(parsed)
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
