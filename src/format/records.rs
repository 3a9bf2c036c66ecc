//! What every parser produces, whatever its format: the records of one block as Arrow columns, and
//! what is wrong with the bad ones.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, RecordBatch, RecordBatchOptions, StringArray,
};
use arrow::compute::{filter, filter_record_batch};
use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::model::arrays::{field, named_columns};
use crate::model::change::{MAX_COLUMNS, Op};

/// How much of a value a message shows.
const SHOWN_CHARACTERS: usize = 80;

#[derive(Default)]
pub struct ParsedBlock {
    /// More than one batch if the columns or their types change within the block.
    pub records: Vec<Records>,
    pub unreadable: Vec<UnreadableRecord>,
    /// The source tables that records named, and whether the feed takes each.
    pub tables: Vec<(String, bool)>,
    /// How many records failed the feed's `where`.
    pub passed_over: u64,
    /// How many had an empty list where `unwrap` looks for rows.
    pub empty_lists: u64,
    /// The columns that `where` has read. It may be that only those records had them.
    pub filter_columns: Vec<String>,
}

impl ParsedBlock {
    pub fn of(records: Vec<Records>) -> Self {
        Self { records, ..Self::default() }
    }

    pub fn append(&mut self, later: Self) {
        self.records.extend(later.records);
        self.unreadable.extend(later.unreadable);
        self.tables.extend(later.tables);
        self.passed_over += later.passed_over;
        self.empty_lists += later.empty_lists;
        self.filter_columns.extend(later.filter_columns);
    }
}

/// A batch of records with the same columns.
pub struct Records {
    pub values: RecordBatch,
    /// The line of each record, or its row in a file that has no lines.
    pub lines: Vec<i64>,
    /// `None` for plain rows.
    pub envelope: Option<Envelope>,
    /// Whether a column that the records lack was not sent. Otherwise it is NULL.
    pub has_header: bool,
    /// The rows that hold a bad value, and why.
    pub bad: Vec<(usize, Problem)>,
    /// Where each record starts in its block's text. Empty unless bad ones are to be quarantined.
    pub starts: Vec<u32>,
    /// The columns that are there only for expressions to read, and are not stored.
    pub hidden: Vec<String>,
    /// The paths in the feed's options that start in a column here, but lead to nothing in it.
    pub absent_members: Vec<String>,
}

impl Records {
    /// Rows under a header or schema.
    pub fn plain(values: RecordBatch, lines: Vec<i64>, bad: Vec<(usize, Problem)>) -> Self {
        Self {
            values,
            lines,
            envelope: None,
            has_header: true,
            bad,
            starts: Vec::new(),
            hidden: Vec::new(),
            absent_members: Vec::new(),
        }
    }

    pub fn add_column(&mut self, name: &str, values: ArrayRef) -> Result<()> {
        let mut columns = named_columns(&self.values);
        columns.push((name.to_owned(), values));
        self.values = batch_with_rows(columns, self.lines.len())?;
        Ok(())
    }

    /// Keeps only the records that are true in `is_kept`.
    pub fn retain(&mut self, is_kept: &BooleanArray) -> Result<()> {
        if is_kept.false_count() == 0 {
            return Ok(());
        }
        let kept: Vec<_> = is_kept.values().set_indices().collect();
        self.values = filter_record_batch(&self.values, is_kept)?;
        self.lines = pick(&self.lines, &kept);
        self.starts = pick(&self.starts, &kept);
        for (row, problem) in std::mem::take(&mut self.bad) {
            if let Ok(new_row) = kept.binary_search(&row) {
                self.bad.push((new_row, problem));
            }
        }
        if let Some(envelope) = &mut self.envelope {
            envelope.ops = pick(&envelope.ops, &kept);
            envelope.times = pick(&envelope.times, &kept);
            envelope.sequences = filter(&envelope.sequences, is_kept)?.as_binary().clone();
            envelope.unsent = filter(&envelope.unsent, is_kept)?.as_string().clone();
            if let Some(actors) = &mut envelope.actors {
                *actors = filter(actors, is_kept)?.as_string().clone();
            }
            for (_, values) in &mut envelope.order_columns {
                *values = filter(values, is_kept)?;
            }
        }
        Ok(())
    }
}

fn pick<T: Copy>(values: &[T], rows: &[usize]) -> Vec<T> {
    rows.iter().filter_map(|&row| values.get(row).copied()).collect()
}

/// A batch that has its `rows` even if it has no columns.
pub fn batch_with_rows<S: Into<String>>(
    columns: impl IntoIterator<Item = (S, ArrayRef)>,
    rows: usize,
) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<_>, Vec<_>) =
        columns.into_iter().map(|(name, array)| (field(name, array.data_type().clone()), array)).unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
}

/// What a change format says about each record, apart from its values.
pub struct Envelope {
    /// `None` for a record that is no change, such as a before image.
    pub ops: Vec<Option<Op>>,
    pub times: Vec<Option<i64>>,
    /// The encoded log positions. NULL where the format has none, so that time decides, and empty
    /// for a change from outside the log, such as a tombstone.
    pub sequences: BinaryArray,
    /// A JSON array of the columns that the record did not send.
    pub unsent: StringArray,
    pub actors: Option<StringArray>,
    /// Further metadata columns, by which the rules tell a repeated change from a new one.
    pub order_columns: Vec<(&'static str, ArrayRef)>,
}

impl Envelope {
    /// For records that send every column.
    pub fn new(ops: Vec<Option<Op>>, times: Vec<Option<i64>>, sequences: BinaryArray) -> Self {
        let unsent = StringArray::new_null(ops.len());
        Self { ops, times, sequences, unsent, actors: None, order_columns: Vec::new() }
    }
}

/// A record that did not even become a row.
pub struct UnreadableRecord {
    pub line: i64,
    pub text: String,
    pub problem: Problem,
}

/// What is wrong with a record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Problem {
    pub column: Option<String>,
    pub value: Option<String>,
    /// If there is a value, the message is written to follow it, as in "is not a number".
    pub error: Error,
    /// Whether the record stops short, as one that is still being written does.
    pub is_cut_short: bool,
}

impl Problem {
    pub fn with_value(column: &str, value: impl Into<String>, error: Error) -> Self {
        Self { column: Some(column.into()), value: Some(value.into()), ..error.into() }
    }

    pub fn in_column(column: &str, error: Error) -> Self {
        Self { column: Some(column.into()), ..error.into() }
    }

    pub(super) fn cut_short(error: Error) -> Self {
        Self { is_cut_short: true, ..error.into() }
    }

    pub fn reason(&self) -> String {
        let message = self.error.message();
        let Some(value) = &self.value else { return message.into() };
        let shown: String = value.chars().take(SHOWN_CHARACTERS).collect();
        let ellipsis = if shown.len() < value.len() { "..." } else { "" };
        format!("{shown:?}{ellipsis} {message}")
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { column: None, value: None, error, is_cut_short: false }
    }
}

/// A record that cannot become a change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reject {
    pub origin: Arc<str>,
    pub line: i64,
    /// What `line` counts: lines, rows, offsets and so on.
    pub unit: Cow<'static, str>,
    pub problem: Problem,
    /// The record as it came, where that can be stored.
    pub record: Option<String>,
    /// Its encoded key, if that much could be read.
    pub key: Option<Vec<u8>>,
    /// With `extract_by`: the time of its extract, if that could be read.
    pub extract_time: Option<i64>,
}

impl Reject {
    pub fn to_error(&self) -> Error {
        let Self { origin, unit, line, problem, .. } = self;
        let place = match &problem.column {
            Some(column) => format!("{origin}, {unit} {line}, column `{column}`"),
            None => format!("{origin}, {unit} {line}"),
        };
        let hint = problem.error.hint().unwrap_or("correct the record and load again");
        Error::input(problem.reason()).at(place).with_hint(hint)
    }
}

pub fn too_many_columns() -> Error {
    Error::input(format!("there are more than {MAX_COLUMNS} columns"))
        .with_hint("check that field names do not carry data, such as a date or an id")
}
