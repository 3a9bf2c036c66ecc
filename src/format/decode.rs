//! Decodes one block: parses it, and normalizes the records that come out.
//!
//! A bad record does not fail the block. It becomes a [`Reject`], and the load decides whether to
//! quarantine it or to stop.

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use super::context::DecodeContext;
use super::json::JsonCursor;
use super::normalize::normalize;
use super::records::{Problem, Reject};
use super::split::{Block, Body};
use super::{cdc, csv};
use crate::error::Result;

/// What one block held.
#[derive(Default, Serialize, Deserialize)]
pub struct DecodedBlock {
    /// In the order of arrival, with `_change_id` still missing.
    #[serde(skip)]
    pub changes: Vec<RecordBatch>,
    pub rejects: Vec<Reject>,
    /// How many records failed the feed's `where`.
    pub passed_over: u64,
    /// How many had an empty list where `unwrap` looks for rows.
    pub empty_lists: u64,
    /// The columns that were read and are not stored, such as those that `exclude` dropped.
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
        let keeps_text = !self.decoder.withholds_records();
        let text = if keeps_text { text } else { None };

        let mut decoded = DecodedBlock {
            tables: parsed.tables,
            passed_over: parsed.passed_over,
            empty_lists: parsed.empty_lists,
            excluded: parsed.filter_columns,
            ..DecodedBlock::default()
        };
        for unreadable in parsed.unreadable {
            let record = if keeps_text { Some(unreadable.text) } else { None };
            decoded.rejects.push(Reject { record, ..reject_in(block, unreadable.line, unreadable.problem) });
        }
        for mut records in parsed.records {
            cdc::read_audit_columns(&mut records, self.decoder, &block.origin)?;
            let starts = std::mem::take(&mut records.starts);
            let normalized = normalize(records, self, &block.origin)?;
            for bad in normalized.bad {
                let as_written =
                    starts.get(bad.row).and_then(|&start| first_record(&text?[start as usize..], block));
                let record = as_written.map_or(bad.values, str::to_owned);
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

/// Finds the text of a bad record again, so that the parsers need not keep every record's.
fn first_record<'a>(text: &'a str, block: &Block) -> Option<&'a str> {
    match &block.body {
        Body::Csv(header, _) => csv::first_record(text, header.syntax),
        _ => JsonCursor::new(text).raw_value().ok(),
    }
}
