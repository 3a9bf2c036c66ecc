//! Gathers records into Arrow columns, for the parsers that find them one at a time.
//!
//! Those are the parsers of JSON and of PostgreSQL's own formats. Each hands the [`Collector`] a record's
//! fields, and what its format says about the change. The collector adds columns as new fields turn up,
//! and starts another batch when the schema changes.

mod problems;
mod selection;

use std::mem::take;

use arrow::array::{BinaryBuilder, StringBuilder};

use self::problems::{ambiguous_number_types, repeated_field, truncate_of_one_table};
use self::selection::FieldUse;
pub use self::selection::OuterMember;
use super::column::ColumnBuilder;
use super::context::DecodeContext;
use super::decoder::Decoder;
use super::filter::Pass;
use super::json::{Fields, get_field};
use super::records::{
    Envelope, ParsedBlock, Problem, Records, UnreadableRecord, batch_with_rows, too_many_columns,
};
use super::scalar::{Dialect, Value};
use super::table_filter::TableFilter;
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
use crate::model::change::{MAX_COLUMNS, Op};
use crate::model::types::ColumnType;

/// A batch ends once it has this many values, if no more than a share of them came from the records.
const SPARSE_BATCH_VALUES: usize = 128 << 10;
const SPARSE_SHARE: usize = 16;

/// What a format says about one change, apart from its values: one row of an [`Envelope`].
#[derive(Debug, Clone, Copy)]
pub struct ChangeMetadata<'a> {
    pub op: Op,
    pub time: Option<i64>,
    /// The encoded log position, if the format has one.
    pub sequence: Option<&'a [u8]>,
}

impl ChangeMetadata<'_> {
    pub const PLAIN_ROW: Self = Self { op: Op::Update, time: None, sequence: None };
}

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
    /// Its verdicts are those that are still to come.
    pass: Pass<'c>,
    field_uses: foldhash::HashMap<String, FieldUse>,

    /// The line of the record at hand.
    line: i64,
    /// Where it starts in the block's text. `None` for a message.
    start: Option<usize>,
    /// The time of its message, for a change that has none of its own.
    message_time: Option<i64>,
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

struct CollectedColumn {
    /// As the records spell it.
    field_name: String,
    /// After `rename`.
    name: String,
    is_key: bool,
    /// Whether it is a member around the row.
    is_outer: bool,
    values: ColumnBuilder,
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
            line: 0,
            start: None,
            message_time: None,
            last_op: None,
            schema: Vec::new(),
            columns: Vec::new(),
            column_by_field_name: Default::default(),
            column_by_position: Vec::new(),
            column_names: Default::default(),
            fields_in_batch: 0,
            lines: Vec::new(),
            starts: Vec::new(),
            envelope: (kind == RecordKind::Change).then(EnvelopeBuilder::default),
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

    /// Sets the types of the records that follow.
    pub fn set_schema(&mut self, schema: &[(String, ColumnType)]) -> Result<()> {
        if self.schema != schema {
            self.start_without_columns()?;
            self.schema = schema.to_vec();
        }
        Ok(())
    }

    fn start_without_columns(&mut self) -> Result<()> {
        self.finish_batch()?;
        self.columns.clear();
        self.column_by_field_name.clear();
        self.column_by_position.clear();
        Ok(())
    }

    /// Whether the batch is mostly NULLs for fields that its records lack. A new one has only the next records' fields.
    #[inline]
    fn is_too_sparse(&self) -> bool {
        let values = self.lines.len() * self.columns.len();
        values > SPARSE_BATCH_VALUES.max(SPARSE_SHARE * self.fields_in_batch)
            && self.missing_field == MissingField::Null
    }

    /// Adds the types of those `columns` that the schema lacks, as for the key of a tombstone.
    pub fn extend_schema(&mut self, columns: &[(String, ColumnType)]) -> Result<()> {
        let is_new = |(name, _): &&(String, ColumnType)| self.schema.iter().all(|(known, _)| known != name);
        if !columns.iter().any(|column| is_new(&column)) {
            return Ok(());
        }
        let schema: Vec<_> = self.schema.iter().chain(columns.iter().filter(is_new)).cloned().collect();
        self.set_schema(&schema)
    }

    /// As [`set_schema`](Self::set_schema), where every record has just these columns.
    pub fn set_columns(&mut self, columns: &[(String, ColumnType)]) -> Result<()> {
        self.set_schema(columns)?;
        for (field_name, _) in columns {
            self.column_for(field_name)?;
        }
        Ok(())
    }

    pub fn is_key(&self, field_name: &str) -> bool {
        match self.column_by_field_name.get(field_name) {
            Some(&index) => self.columns[index].is_key,
            None => self.decoder().is_key_input(&self.decoder().name_of(field_name)),
        }
    }

    /// Whether the field's column is one of text so far. Adds the column if it is new.
    pub fn holds_text(&mut self, field_name: &str) -> Result<bool> {
        let index = self.column_for(field_name)?;
        Ok(self.columns[index].values.holds_text())
    }

    /// Adds an update, or a delete and a move if the key in `before` is another than in `after`.
    pub fn push_update(
        &mut self,
        metadata: &ChangeMetadata,
        before: &Fields,
        after: &Fields,
    ) -> Result<(), Problem> {
        if !self.key_differs(before, after) {
            return self.push(metadata, after);
        }
        // `before` may hold only the columns that changed, or in a file with a schema NULL for the others.
        let changed = before.iter().filter(|(_, value)| !value.is_null());
        let unchanged = after.iter().filter(|(name, _)| get_field(before, name).is_none_or(Value::is_null));
        let old_row = changed.chain(unchanged).cloned().collect();
        self.push(&ChangeMetadata { op: Op::Delete, ..*metadata }, &old_row)?;
        self.push(&ChangeMetadata { op: Op::KeyChange, ..*metadata }, after)
    }

    fn key_differs(&self, before: &Fields, after: &Fields) -> bool {
        before.iter().any(|(name, old)| {
            self.is_key(name)
                && !old.is_null()
                && get_field(after, name).is_some_and(|new| new.text() != old.text())
        })
    }

    /// Adds one change. Of a delete only the key is kept: its other values are often made up.
    pub fn push(&mut self, metadata: &ChangeMetadata, fields: &Fields) -> Result<(), Problem> {
        if metadata.op == Op::Truncate && self.decoder().takes_several_tables {
            return Err(truncate_of_one_table());
        }
        if matches!(self.pass, Pass::Everything) && self.outer_members.is_empty() {
            return self.push_row(metadata, fields, fields.len(), None);
        }
        self.push_selected(metadata, fields)
    }

    /// The fields after the first `own_fields` are members around the row. A `failure` makes the row bad.
    fn push_row(
        &mut self,
        metadata: &ChangeMetadata,
        fields: &Fields,
        own_fields: usize,
        failure: Option<Problem>,
    ) -> Result<(), Problem> {
        if self.is_too_sparse() {
            self.start_without_columns()?;
        }
        self.find_columns(fields)?;
        if self.decoder().unwrap.is_some() {
            self.mark_outer_columns(fields.len(), own_fields)?;
        }
        let row = self.lines.len();
        let has_values = metadata.op.has_values();
        let mut filled_columns = 0;
        let problems_before = self.bad.len();
        self.bad.extend(failure.map(|problem| (row, problem)));
        for ((_, value), &index) in fields.iter().zip(&self.column_by_position) {
            let column = &mut self.columns[index];
            if column.values.len() > row {
                self.bad.push((row, repeated_field(&column.name)));
            } else if (has_values || column.is_key || column.is_outer) && !matches!(value, Value::Unsent) {
                filled_columns += 1;
                if let Err(error) = column.values.push(value, &self.dialect) {
                    self.bad.push((row, Problem::with_value(&column.name, value.text(), error)));
                }
            }
        }
        let is_complete = filled_columns == self.columns.len();
        let unsent = if is_complete { None } else { self.fill_missing_columns(row, has_values) };
        if let Some(envelope) = &mut self.envelope {
            envelope.ops.push(Some(metadata.op));
            envelope.times.push(metadata.time.or(self.message_time));
            envelope.sequences.append_option(metadata.sequence);
            envelope.unsent.append_option(unsent);
            self.last_op = Some(metadata.op);
        }
        self.lines.push(self.line);
        self.fields_in_batch += filled_columns;
        if self.decoder().max_rejects > 0 {
            self.starts.extend(self.start.map(|start| start as u32));
        }
        // Until `where` has had its say, a bad value may yet be passed over.
        if self.bad.len() > problems_before
            && (self.decoder().filter.is_none() || matches!(self.pass, Pass::Kept(_)))
        {
            self.problem_count += 1;
        }
        Ok(())
    }

    /// A name may be a field of one row, and a member around the next. Those cannot share a batch.
    fn mark_outer_columns(&mut self, fields: usize, own_fields: usize) -> Result<()> {
        for position in 0..fields {
            let index = self.column_by_position[position];
            let is_outer = position >= own_fields;
            if self.columns[index].is_outer != is_outer {
                self.finish_batch()?;
                self.columns[index].is_outer = is_outer;
            }
        }
        Ok(())
    }

    /// Makes `column_by_position` fit these fields.
    #[inline]
    fn find_columns(&mut self, fields: &Fields) -> Result<()> {
        for (position, (field_name, _)) in fields.iter().enumerate() {
            match self.column_by_position.get(position) {
                Some(&index) if short_strings_equal(&self.columns[index].field_name, field_name) => {}
                Some(_) => self.column_by_position[position] = self.column_for(field_name)?,
                None => {
                    let index = self.column_for(field_name)?;
                    self.column_by_position.push(index);
                }
            }
        }
        Ok(())
    }

    /// Puts NULL in each column that `row` has no value for. Returns those that count as unsent, as JSON.
    fn fill_missing_columns(&mut self, row: usize, has_values: bool) -> Option<String> {
        let counts_as_unsent = has_values && self.missing_field == MissingField::Unsent;
        let mut unsent = Vec::new();
        for column in self.columns.iter_mut().filter(|column| column.values.len() == row) {
            column.values.push_null();
            if counts_as_unsent && !column.is_outer {
                unsent.push(column.name.as_str());
            }
        }
        if unsent.is_empty() { None } else { Some(serde_json::Value::from(unsent).to_string()) }
    }

    /// The index of the field's column, which is added if it is new.
    fn column_for(&mut self, field_name: &str) -> Result<usize> {
        if let Some(&index) = self.column_by_field_name.get(field_name) {
            return Ok(index);
        }
        let name = self.decoder().name_of(field_name);
        let index = match self.columns.iter().position(|column| same_name(&column.name, &name)) {
            Some(index) => index,
            None => self.add_column(field_name, name)?,
        };
        self.column_by_field_name.insert(field_name.into(), index);
        Ok(index)
    }

    fn add_column(&mut self, field_name: &str, name: String) -> Result<usize> {
        self.column_names.insert(name.to_lowercase());
        if self.column_names.len() > MAX_COLUMNS {
            return Err(self.failure.insert(too_many_columns()).clone());
        }
        // The changes so far did not send this column. A batch that lacks it says just that.
        // Nor is it worth filling in for many rows, as one record may bring a thousand such columns.
        if self.missing_field == MissingField::Unsent
            || self.lines.len() * self.columns.len() > SPARSE_BATCH_VALUES
        {
            self.finish_batch()?;
        }
        let in_schema = self.schema.iter().find(|(name, _)| name == field_name);
        let schema_type = in_schema.map(|(_, column_type)| column_type.clone());
        let mut values = self.context.json_column(&name, schema_type);
        for _ in 0..self.lines.len() {
            values.push_null();
        }
        let is_key = self.decoder().is_key_input(&name);
        self.columns.push(CollectedColumn {
            field_name: field_name.into(),
            name,
            is_key,
            is_outer: false,
            values,
        });
        Ok(self.columns.len() - 1)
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
            tables: self.tables.into_seen(),
            ..ParsedBlock::of(self.batches)
        })
    }
}

#[derive(Default)]
struct EnvelopeBuilder {
    ops: Vec<Option<Op>>,
    times: Vec<Option<i64>>,
    sequences: BinaryBuilder,
    unsent: StringBuilder,
}

impl EnvelopeBuilder {
    fn finish(&mut self) -> Envelope {
        Envelope {
            ops: take(&mut self.ops),
            times: take(&mut self.times),
            sequences: self.sequences.finish(),
            unsent: self.unsent.finish(),
            actors: None,
        }
    }
}

/// As `==`, but without a call to `memcmp` for the lengths that most field names have.
#[inline]
fn short_strings_equal(a: &str, b: &str) -> bool {
    let a = a.as_bytes();
    let b = b.as_bytes();
    match a.len() {
        length if length != b.len() => false,
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        4..8 => a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk(),
        _ => a == b,
    }
}
