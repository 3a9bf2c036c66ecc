//! A feed's options, parsed once and ready for decoding.
//!
//! A [`Decoder`] holds no state of a load, so all threads share one. The parsers and the normalizer ask
//! it what a column is called, which type it has, and what the feed's expressions do with it.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::normalize::HistoryEnds;
use super::scalar::Dialect;
use crate::config::{Csv, Feed, Format, OnError};
use crate::error::Result;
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
    pub(super) delete_when: Option<Expression>,
    pub(super) truncate_when: Option<Expression>,
    pub(super) actor: Option<Expression>,
    pub(super) partial: bool,
    pub(super) has_scope: bool,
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

impl Decoder {
    pub fn new(feed: &Feed, reading: InputKind) -> Result<Self> {
        // A bootstrap is plain rows, whatever the format of the changes after it.
        let format = if reading.is_changes() { feed.format() } else { Format::Rows };
        let quarantines = feed.on_error == OnError::Quarantine && reading.is_regular();
        let renames = feed.rename.iter().map(|(from, to)| Rename { from: from.clone(), to: to.clone() });
        Ok(Self {
            format,
            reading,
            key: feed.key.clone(),
            key_inputs: feed.key_inputs()?,
            epoch_starts: feed.epoch_starts()?,
            time: Feed::expression("time", feed.time.as_ref())?,
            sequence: feed.sequence.clone(),
            delete_when: Feed::expression("delete_when", feed.delete_when.as_ref())?,
            truncate_when: Feed::expression("truncate_when", feed.truncate_when.as_ref())?,
            actor: Feed::expression("actor", feed.actor.as_ref())?,
            partial: feed.partial,
            has_scope: !feed.scope.is_empty(),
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
        })
    }

    pub(super) fn reads_only_json(&self) -> bool {
        self.format.has_envelope()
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
        let options = [&self.time, &self.delete_when, &self.truncate_when, &self.actor];
        options.into_iter().flatten().chain(self.derive.iter().map(|derived| &derived.expression))
    }

    /// Whether any of the feed's expressions reads the column.
    pub(super) fn reads(&self, name: &str) -> bool {
        self.expressions().flat_map(Expression::columns).any(|column| same_name(column, name))
    }
}

/// A PostgreSQL source reads only the feed's table, so there is nothing left to filter.
fn table_pattern(feed: &Feed) -> Result<Option<Patterns>> {
    match &feed.table {
        Some(table) if feed.postgres.is_none() => Ok(Some(Names(vec![table.expand()?]).patterns("table")?)),
        _ => Ok(None),
    }
}

fn derived_columns(feed: &Feed) -> Result<Vec<DerivedColumn>> {
    let mut columns = Vec::new();
    for (name, template) in &feed.derive {
        let expression = Expression::parse(&format!("derive.{name}"), template)?;
        columns.push(DerivedColumn { name: name.clone(), expression });
    }
    Ok(columns)
}

fn takes_several_tables(feed: &Feed) -> Result<bool> {
    let Some(table) = feed.table.as_ref().filter(|_| feed.postgres.is_none()) else { return Ok(false) };
    let pattern = table.expand()?;
    Ok(pattern.contains('{') || pattern.rsplit('.').next().is_some_and(|name| name.contains(['*', '?', '['])))
}

fn null_markers(feed: &Feed, format: Format) -> Vec<String> {
    match &feed.csv.null {
        Some(markers) => markers.to_vec(),
        None if matches!(format, Format::Dms | Format::SqlServer) => vec!["NULL".into()],
        None => Vec::new(),
    }
}
