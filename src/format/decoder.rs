//! A feed's options, parsed once and ready for decoding.
//!
//! A [`Decoder`] holds no state of a load, so all threads share one. The parsers and the normalizer ask
//! it what a column is called, which type it has, and what the feed's expressions do with it.

use arrow::datatypes::DataType;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::filter::RecordFilter;
use super::members::root_of;
use super::normalize::HistoryEnds;
use super::scalar::Dialect;
use crate::config::{Csv, Feed, Format, OnError};
use crate::error::{Error, ErrorKind, Result};
use crate::model::arrays::same_name;
use crate::model::expression::Expression;
use crate::model::names::{Names, Patterns};
use crate::model::types::ColumnType;

const DEFAULT_MAX_REJECTS: u64 = 1000;
const DEFAULT_PLACEHOLDER: &str = "__debezium_unavailable_value";

/// What the records of a file stand for.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum InputKind {
    Changes,
    /// Changes that have this time unless they have their own.
    ChangesAt(i64),
    /// The whole table at this time.
    Extract(i64),
    /// The whole table at each of the times in this column.
    Extracts(String),
    /// The table before every change, at a time of this type.
    Bootstrap(i64, DataType),
    /// The table in its present state, to compare with a dimension whose validity is of this type.
    Comparison(DataType),
    /// The versions before every change.
    History {
        valid_from: String,
        valid_to: String,
        id: Option<String>,
        keeps_ids: bool,
        ends: HistoryEnds,
    },
}

impl InputKind {
    /// Whether this is the feed's regular input, and not a file that is read once.
    pub(super) fn is_regular(&self) -> bool {
        self.is_changes() || matches!(self, Self::Extract(_) | Self::Extracts(_))
    }

    pub(super) fn is_changes(&self) -> bool {
        matches!(self, Self::Changes | Self::ChangesAt(_))
    }
}

pub struct Decoder {
    pub(super) format: Format,
    pub reading: InputKind,
    pub key: Names,
    /// The columns that a record must have for its key to be known.
    pub(super) key_inputs: Vec<String>,
    pub(super) epoch_starts: Vec<i64>,
    pub(super) time: Option<Expression>,
    pub(super) sequence: Names,
    pub(super) end: Option<Expression>,
    pub(super) expectations: Vec<Expectation>,
    pub(super) delete_when: Option<Expression>,
    pub(super) truncate_when: Option<Expression>,
    pub(super) actor: Option<Expression>,
    pub(super) filter: Option<RecordFilter>,
    /// See [`Self::for_passed_over`].
    pub(super) passed_over: Option<Box<Decoder>>,
    /// See [`Self::for_empty_lists`].
    pub(super) empty_lists: Option<Box<Decoder>>,
    /// Whether this is another decoder's `empty_lists`.
    pub(super) takes_only_empty_lists: bool,
    pub(super) unwrap: Option<String>,
    pub(super) sheet: Option<String>,
    /// Every name that the feed's options read. One may be a path, or a member around an unwrapped row.
    pub(super) read_names: Vec<String>,
    pub(super) read_by_tables: Vec<String>,
    pub(super) is_polled: bool,
    pub(super) scope: Names,
    pub(super) extract_by: Option<String>,
    /// Whether a date in the names of a file's folders is the time of its rows.
    pub(super) is_dated_by_name: bool,
    pub(super) partial: bool,
    pub(super) table: Option<Patterns>,
    /// Whether `table` is a glob for the names of tables, and not just for their schemas.
    pub(super) takes_several_tables: bool,
    pub(super) types: Vec<(String, ColumnType)>,
    pub(super) rename: Vec<Rename>,
    pub(super) derive: Vec<DerivedColumn>,
    pub(super) exclude: Patterns,
    pub(super) csv: Csv,
    /// The CSV cells that mean NULL, besides the empty one.
    pub(super) nulls: Vec<String>,
    pub(super) dialect: Dialect,
    /// What Debezium sends in place of a value that it does not have.
    pub(super) placeholder: String,
    /// How many bad records one load may set aside.
    pub max_rejects: u64,
}

pub(super) struct Rename {
    pub from: String,
    pub to: String,
}

pub(super) struct DerivedColumn {
    pub name: String,
    pub expression: Expression,
}

impl DerivedColumn {
    pub fn reads_itself(&self) -> bool {
        self.expression.columns().iter().any(|input| same_name(input, &self.name))
    }
}

pub(super) struct Expectation {
    pub name: String,
    pub condition: Expression,
}

impl Decoder {
    pub fn new(feed: &Feed, reading: InputKind) -> Result<Self> {
        let passed_over = Self::for_passed_over(feed, &reading)?.map(Box::new);
        let empty_lists = Self::for_empty_lists(feed, &reading)?.map(Box::new);
        Ok(Self { passed_over, empty_lists, ..Self::of_records(feed, reading)? })
    }

    /// One that does not look at the records which give no row.
    pub(super) fn of_records(feed: &Feed, reading: InputKind) -> Result<Self> {
        // A bootstrap is plain rows, whatever the format of the changes after it.
        let format = if reading.is_changes() { feed.format() } else { Format::Rows };
        let quarantines = feed.on_error == OnError::Quarantine && reading.is_regular();
        let renames = feed.rename.iter().map(|(from, to)| Rename { from: from.clone(), to: to.clone() });
        let has_own_order = feed.time.is_some() || !feed.sequence.is_empty();
        let mut decoder = Self {
            format,
            reading,
            key: feed.key.clone(),
            key_inputs: feed.key_inputs()?,
            epoch_starts: feed.epoch_starts()?,
            time: Feed::expression("time", feed.time.as_ref())?,
            sequence: feed.sequence.clone(),
            end: Feed::expression("end", feed.end.as_ref())?,
            expectations: expectations(feed)?,
            delete_when: Feed::expression("delete_when", feed.delete_when.as_ref())?,
            truncate_when: Feed::expression("truncate_when", feed.truncate_when.as_ref())?,
            actor: Feed::expression("actor", feed.actor.as_ref())?,
            filter: RecordFilter::of(feed, format)?,
            passed_over: None,
            empty_lists: None,
            takes_only_empty_lists: false,
            unwrap: feed.unwrap.clone(),
            sheet: feed.sheet.clone(),
            read_names: Vec::new(),
            read_by_tables: feed.read_by_tables.clone(),
            is_polled: feed.postgres.as_ref().is_some_and(|options| options.poll.is_some()),
            scope: feed.scope.clone(),
            extract_by: feed.extract_by.clone(),
            is_dated_by_name: feed.extract_by.is_none()
                && (feed.format() == Format::Extract || !has_own_order),
            partial: feed.partial,
            table: table_pattern(feed)?,
            takes_several_tables: takes_several_tables(feed)?,
            types: feed.types.clone().into_iter().collect(),
            rename: renames.collect(),
            derive: derived_columns(feed)?,
            exclude: feed.exclude.patterns("exclude")?,
            csv: feed.csv.clone(),
            nulls: null_markers(feed, format),
            dialect: Dialect {
                zone: feed.timezone.unwrap_or_default(),
                allows_repeated_hour: format == Format::SqlServer,
                date_format: feed.csv.date_format.clone(),
                decimal_mark: feed.csv.decimal,
                ..Dialect::default()
            },
            placeholder: feed.placeholder.as_deref().unwrap_or(DEFAULT_PLACEHOLDER).into(),
            max_rejects: if quarantines { feed.max_rejects.unwrap_or(DEFAULT_MAX_REJECTS) } else { 0 },
        };
        let in_expressions = decoder.expressions().flat_map(Expression::columns);
        let named =
            feed.key.iter().chain(feed.sequence.iter()).chain(feed.scope.iter()).chain(&feed.extract_by);
        decoder.read_names =
            in_expressions.chain(named).unique_by(|name| name.to_lowercase()).cloned().collect();
        Ok(decoder)
    }

    /// Whether the format's rows are plain ones, with a few columns that describe the change.
    pub(super) fn has_audit_columns(&self) -> bool {
        matches!(self.format, Format::Dms | Format::SqlServer | Format::Iidr)
    }

    /// Whether each row lies within a record, which a table of cells cannot hold.
    pub(super) fn has_nested_rows(&self) -> bool {
        self.format.has_envelope() || (self.unwrap.is_some() && self.reading.is_regular())
    }

    /// Whether a member around the row, or within one of its columns, is stored all the same.
    pub(super) fn must_store(&self, name: &str) -> bool {
        self.key.has(name) || self.scope.has(name) || self.derives(name)
    }

    /// The name that `rename` turns into this one.
    pub(super) fn source_name_of(&self, name: &str) -> Option<&str> {
        self.rename.iter().find(|rename| same_name(&rename.to, name)).map(|rename| rename.from.as_str())
    }

    /// A column's name after trimming and `rename`.
    pub fn name_of(&self, source: &str) -> String {
        let source = source.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        match self.rename.iter().find(|rename| same_name(&rename.from, source)) {
            Some(rename) => rename.to.clone(),
            None => source.to_owned(),
        }
    }

    pub(super) fn is_key_input(&self, name: &str) -> bool {
        self.key_inputs.iter().any(|input| same_name(input, name))
    }

    /// The column's type in `types`.
    pub fn declared(&self, name: &str) -> Option<&ColumnType> {
        self.types.iter().find(|(column, _)| same_name(column, name)).map(|(_, declared)| declared)
    }

    /// A column stays excluded under a new name.
    pub(super) fn excludes(&self, name: &str) -> bool {
        let was_excluded =
            |rename: &Rename| same_name(&rename.to, name) && self.exclude.matches(&rename.from);
        self.exclude.matches(name) || self.rename.iter().any(was_excluded)
    }

    /// Whether the column is neither stored nor read, so that its values do not matter.
    pub(super) fn ignores(&self, name: &str) -> bool {
        self.excludes(name) && !self.sequence.has(name) && !self.reads(name)
    }

    /// Whether a message must not show the values of this column or path.
    pub(super) fn conceals(&self, name: &str) -> bool {
        self.excludes(name) || self.excludes(root_of(name))
    }

    /// DataFusion's errors quote the value, which must not be shown if it is of an excluded column.
    pub(super) fn redact(&self, expression: &Expression, error: Error) -> Error {
        if error.kind() == ErrorKind::Input
            && let Some(name) = expression.columns().iter().find(|name| self.conceals(name))
        {
            let option = expression.option();
            return Error::input(format!("`{option}` failed on a value of the excluded column `{name}`"))
                .with_hint("make the expression allow for every value, for example with try_cast");
        }
        error
    }

    /// Whether a record as it was written may hold what is to be stored nowhere. A `derive` that replaces a
    /// column may well be a mask.
    pub(super) fn withholds_records(&self) -> bool {
        let replaces_column =
            |derived: &DerivedColumn| derived.reads_itself() || derived.expression.columns().is_empty();
        !self.exclude.names.is_empty() || self.derive.iter().any(replaces_column)
    }

    pub(super) fn derives(&self, name: &str) -> bool {
        self.derive.iter().any(|derived| same_name(&derived.name, name))
    }

    /// Whether `derive` does more with the column than to copy it.
    pub(super) fn computes_with(&self, name: &str) -> bool {
        self.derive
            .iter()
            .filter(|derived| derived.expression.plain_column().is_none())
            .flat_map(|derived| derived.expression.columns())
            .any(|column| same_name(column, name))
    }

    /// Whether `time` is just this column. A history's validity columns are read in their own way.
    pub(super) fn is_time(&self, name: &str) -> bool {
        if let InputKind::History { valid_from, valid_to, .. } = &self.reading
            && (same_name(valid_from, name) || same_name(valid_to, name))
        {
            return false;
        }
        self.time.as_ref().and_then(Expression::plain_column).is_some_and(|time| same_name(time, name))
    }

    pub(super) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let options = [&self.time, &self.end, &self.delete_when, &self.truncate_when, &self.actor];
        let derived = self.derive.iter().map(|derived| &derived.expression);
        let expected = self.expectations.iter().map(|expectation| &expectation.condition);
        options
            .into_iter()
            .flatten()
            .chain(derived)
            .chain(expected)
            .chain(self.filter.as_ref().map(RecordFilter::condition))
    }

    /// Whether any of the feed's expressions reads the column.
    pub(super) fn reads(&self, name: &str) -> bool {
        self.expressions().flat_map(Expression::columns).any(|column| same_name(column, name))
    }
}

/// A PostgreSQL source reads only the feed's table, so there is nothing left to filter.
fn table_to_filter(feed: &Feed) -> Result<Option<String>> {
    match &feed.table {
        Some(table) if feed.postgres.is_none() => Ok(Some(table.expand()?)),
        _ => Ok(None),
    }
}

fn table_pattern(feed: &Feed) -> Result<Option<Patterns>> {
    let Some(table) = table_to_filter(feed)? else { return Ok(None) };
    Ok(Some(Names(vec![table]).patterns("table")?))
}

fn derived_columns(feed: &Feed) -> Result<Vec<DerivedColumn>> {
    let mut columns = Vec::new();
    for (name, template) in &feed.derive {
        let expression = Expression::parse(&format!("derive.{name}"), template)?;
        columns.push(DerivedColumn { name: name.clone(), expression });
    }
    Ok(columns)
}

fn expectations(feed: &Feed) -> Result<Vec<Expectation>> {
    let mut expectations = Vec::new();
    for (name, template) in &feed.expect {
        let condition = Expression::parse(&format!("expect.{name}"), template)?;
        expectations.push(Expectation { name: name.clone(), condition });
    }
    Ok(expectations)
}

fn takes_several_tables(feed: &Feed) -> Result<bool> {
    let Some(pattern) = table_to_filter(feed)? else { return Ok(false) };
    Ok(pattern.contains('{') || pattern.rsplit('.').next().is_some_and(|name| name.contains(['*', '?', '['])))
}

fn null_markers(feed: &Feed, format: Format) -> Vec<String> {
    match &feed.csv.null {
        Some(markers) => markers.to_vec(),
        None if matches!(format, Format::Dms | Format::SqlServer) => vec!["NULL".into()],
        None => Vec::new(),
    }
}
