//! What every decoder produces: the records of one block, as columns.

use arrow::array::{BinaryArray, RecordBatch, StringArray};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::model::change::{MAX_COLUMNS, Op};

/// How much of a value a message shows.
const SHOWN_CHARACTERS: usize = 80;

pub struct Records {
    pub values: RecordBatch,
    /// The line of each record, or its row in a file that has no lines.
    pub lines: Vec<i64>,
    /// What the format itself says about each record, if it is a format of changes.
    pub envelope: Option<Envelope>,
    /// Whether a column that the records lack was not sent. Otherwise it is NULL.
    pub has_header: bool,
    /// The rows that hold a bad value, and why.
    pub bad: Vec<(usize, Problem)>,
}

pub struct Envelope {
    /// `None` for a record that is no change, such as a before image.
    pub ops: Vec<Option<Op>>,
    pub times: Vec<Option<i64>>,
    /// NULL where the format has no log position, so that time decides.
    pub sequences: BinaryArray,
    pub unsent: StringArray,
    pub actors: Option<StringArray>,
}

/// What is wrong with a record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Problem {
    pub column: Option<String>,
    pub value: Option<String>,
    /// With a value, its message reads on from that: "is not a number".
    pub error: Error,
    /// Whether the record stops short, as one that is still being written does.
    pub is_cut_short: bool,
}

impl Problem {
    pub fn with_value(column: &str, value: impl Into<String>, error: Error) -> Self {
        Self { column: Some(column.into()), value: Some(value.into()), error, is_cut_short: false }
    }

    pub fn in_column(column: &str, error: Error) -> Self {
        Self { column: Some(column.into()), ..error.into() }
    }

    pub fn reason(&self) -> String {
        let Some(value) = &self.value else { return self.error.message().into() };
        let shown: String = value.chars().take(SHOWN_CHARACTERS).collect();
        format!("{shown:?}{} {}", if shown.len() < value.len() { "..." } else { "" }, self.error.message())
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
    pub origin: std::sync::Arc<str>,
    pub line: i64,
    /// What `line` counts: lines, rows, offsets and so on.
    pub unit: std::borrow::Cow<'static, str>,
    pub problem: Problem,
    /// The record as it came, where that can be stored.
    pub record: Option<String>,
    /// Its encoded key, if that much could be read.
    pub key: Option<Vec<u8>>,
}

impl Reject {
    pub fn to_error(&self) -> Error {
        let unit = &self.unit;
        let column =
            self.problem.column.as_ref().map(|name| format!(", column `{name}`")).unwrap_or_default();
        let hint = self.problem.error.hint().unwrap_or("correct the record and load again");
        Error::input(format!("{}, {unit} {}{column}: {}", self.origin, self.line, self.problem.reason()))
            .with_hint(hint)
    }
}

pub fn too_many_columns() -> Error {
    Error::input(format!("there are more than {MAX_COLUMNS} columns"))
        .with_hint("check that field names do not carry data, such as a date or an id")
}
