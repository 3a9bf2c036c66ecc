//! Gathers records into Arrow columns, for the parsers that find them one at a time.
//!
//! Those are the parsers of JSON and of PostgreSQL's own formats. Each hands the [`Collector`] a record's
//! fields, and what its format says about the change. The collector adds columns as new fields turn up,
//! and starts another batch when the schema changes.
//!
//! [`selection`] applies `where` and `unwrap`, [`rows`] adds a record's values, [`columns`] finds the column
//! of each field, and [`envelope`] keeps what is known of a change apart from its values.

mod columns;
mod envelope;
mod problems;
mod rows;
mod selection;

use std::mem::take;

use self::columns::CollectedColumn;
pub use self::envelope::ChangeMetadata;
use self::envelope::EnvelopeBuilder;
use self::problems::ambiguous_number_types;
use self::selection::FieldUse;
pub use self::selection::OuterMember;
use super::context::DecodeContext;
use super::decoder::Decoder;
use super::filter::Pass;
use super::records::{ParsedBlock, Problem, Records, UnreadableRecord, batch_with_rows};
use super::scalar::Dialect;
use super::table_filter::TableFilter;
use crate::error::{Error, Result};
use crate::model::change::Op;
use crate::model::types::ColumnType;

#[derive(Clone, Copy, PartialEq)]
pub enum RecordKind {
    /// A plain row. Its [`ChangeMetadata`] is not kept.
    Row,
    Change,
}

/// What it means that a record lacks a field which others have.
#[derive(Clone, Copy, PartialEq)]
pub enum MissingField {
    Null,
    /// The value did not change.
    Unsent,
}

pub struct Collector<'c> {
    /// Starts as the feed's. A parser adds what it knows of its format's spellings.
    pub dialect: Dialect,
    pub tables: TableFilter<'c>,
    /// Those of the record at hand. They are added to each of its rows.
    pub outer_members: Vec<OuterMember>,
    context: &'c DecodeContext<'c>,
    missing_field: MissingField,
    /// The verdicts in it are taken off as their records are parsed.
    pass: Pass<'c>,
    field_uses: foldhash::HashMap<String, FieldUse>,

    /// How many records had an empty list of rows.
    pub empty_lists: u64,

    /// The line of the record at hand.
    line: i64,
    /// Where it starts in the block's text. `None` for a message.
    start: Option<usize>,
    /// The time of its message, if it is from a topic or from a dump of one.
    pub message_time: Option<i64>,
    /// Whether the row at hand is one half of a key change.
    is_in_key_change: bool,
    last_op: Option<Op>,

    /// The types that the records' schema gives, by field name.
    schema: Vec<(String, ColumnType)>,
    columns: Vec<CollectedColumn>,
    column_by_field_name: foldhash::HashMap<String, usize>,
    /// The column of each field of the last record. The next most likely has the same, which saves hashing.
    column_by_position: Vec<usize>,
    /// Of all the block's batches, in lower case.
    column_names: foldhash::HashSet<String>,
    /// How many of the batch's values are fields of its records, and no fillers.
    fields_in_batch: usize,
    lines: Vec<i64>,
    starts: Vec<u32>,
    envelope: Option<EnvelopeBuilder>,
    bad: Vec<(usize, Problem)>,

    batches: Vec<Records>,
    unreadable: Vec<UnreadableRecord>,
    problem_count: u64,
    /// What is wrong with the block as a whole.
    failure: Option<Error>,
    /// The columns that `derive` computes with although they have fractions and no type.
    ambiguous_columns: Vec<String>,
}

impl<'c> Collector<'c> {
    pub fn new(context: &'c DecodeContext<'c>, kind: RecordKind, missing_field: MissingField) -> Self {
        Self {
            dialect: context.decoder.dialect.clone(),
            tables: TableFilter::new(context.decoder.table.as_ref()),
            outer_members: Vec::new(),
            context,
            missing_field,
            pass: Pass::Everything,
            field_uses: Default::default(),
            empty_lists: 0,
            line: 0,
            start: None,
            message_time: None,
            is_in_key_change: false,
            last_op: None,
            schema: Vec::new(),
            columns: Vec::new(),
            column_by_field_name: Default::default(),
            column_by_position: Vec::new(),
            column_names: Default::default(),
            fields_in_batch: 0,
            lines: Vec::new(),
            starts: Vec::new(),
            envelope: if kind == RecordKind::Change { Some(EnvelopeBuilder::default()) } else { None },
            bad: Vec::new(),
            batches: Vec::new(),
            unreadable: Vec::new(),
            problem_count: 0,
            failure: None,
            ambiguous_columns: Vec::new(),
        }
    }

    pub fn in_pass(self, pass: Pass<'c>) -> Self {
        Self { pass, ..self }
    }

    pub fn decoder(&self) -> &'c Decoder {
        self.context.decoder
    }

    /// Says where the changes that follow come from.
    pub fn start_record(&mut self, line: i64) {
        self.line = line;
    }

    /// As [`start_record`](Self::start_record), for one that begins at the byte `start` of the block's text.
    pub fn start_text_record(&mut self, line: i64, start: usize) {
        self.line = line;
        self.start = Some(start);
        self.message_time = None;
    }

    /// Moves on to a later row of the record at hand, past the `skipped` text.
    pub fn advance_in_record(&mut self, skipped: &str) {
        if let Some(start) = &mut self.start {
            *start += skipped.len();
            self.line += memchr::memchr_iter(b'\n', skipped.as_bytes()).count() as i64;
        }
    }

    /// As [`start_record`](Self::start_record), for a Kafka message.
    pub fn start_message(&mut self, offset: i64, time: Option<i64>) {
        self.line = offset;
        self.message_time = time;
        self.last_op = None;
        self.outer_members.clear();
    }

    /// That of the last change in the message at hand.
    pub fn last_op(&self) -> Option<Op> {
        self.last_op
    }

    /// Whether there are so many bad records that the load is sure to stop.
    pub fn has_too_many_rejects(&self) -> bool {
        self.problem_count > self.decoder().max_rejects || self.failure.is_some()
    }

    /// Sets the record at hand aside as unreadable.
    pub fn reject(&mut self, problem: Problem, text: &str) {
        if self.has_too_many_rejects() {
            return;
        }
        self.problem_count += 1;
        self.unreadable.push(UnreadableRecord { line: self.line, text: text.into(), problem });
    }

    fn finish_batch(&mut self) -> Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let decoder = self.decoder();
        let mut columns = Vec::with_capacity(self.columns.len());
        let mut hidden = Vec::new();
        for column in &mut self.columns {
            if column.values.has_inferred_fractions() && decoder.computes_with(&column.name) {
                self.ambiguous_columns.push(column.name.clone());
            }
            if column.is_outer && !decoder.must_store(&column.name) {
                hidden.push(column.name.clone());
            }
            columns.push((column.name.as_str(), column.values.finish()?));
        }
        let values = batch_with_rows(columns, self.lines.len())?;
        self.fields_in_batch = 0;
        self.batches.push(Records {
            envelope: self.envelope.as_mut().map(EnvelopeBuilder::finish),
            has_header: self.missing_field == MissingField::Unsent,
            starts: take(&mut self.starts),
            hidden,
            ..Records::plain(values, take(&mut self.lines), take(&mut self.bad))
        });
        Ok(())
    }

    pub fn finish(mut self) -> Result<ParsedBlock> {
        if let Some(error) = self.failure {
            return Err(error.at(format!("line {}", self.line)));
        }
        self.finish_batch()?;
        if !self.ambiguous_columns.is_empty() && !matches!(self.pass, Pass::FilterInputs(_)) {
            return Err(ambiguous_number_types(&self.ambiguous_columns, self.decoder()));
        }
        Ok(ParsedBlock {
            unreadable: self.unreadable,
            empty_lists: self.empty_lists,
            tables: self.tables.into_seen(),
            ..ParsedBlock::of(self.batches)
        })
    }
}
