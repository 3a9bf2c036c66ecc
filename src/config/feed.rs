//! The options of `[feeds.NAME]`.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use indexmap::IndexMap;
use serde::Deserialize;

use super::Template;
use super::connections::{Kafka, Postgres};
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
use crate::model::expression::Expression;
use crate::model::names::Names;
use crate::model::time::parse_instant;
use crate::model::types::ColumnType;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Feed {
    pub path: Option<Template>,
    pub kafka: Option<Kafka>,
    pub postgres: Option<Postgres>,
    pub delta: Option<Template>,
    pub format: Option<Format>,
    pub key: Names,
    pub time: Option<Template>,
    pub sequence: Names,
    /// When a state lapses, unless another change comes first.
    pub end: Option<Template>,
    /// Conditions that each record must meet, by name.
    pub expect: IndexMap<String, Template>,
    pub delete_when: Option<Template>,
    pub truncate_when: Option<Template>,
    /// Records that fail it are passed over.
    #[serde(rename = "where")]
    pub filter: Option<Template>,
    /// The JSON member that holds the row, or a list of rows.
    pub unwrap: Option<String>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// The column that dates each row's extract.
    pub extract_by: Option<String>,
    /// An extract deletes only keys whose values in these columns occur in it.
    pub scope: Names,
    pub partial: bool,
    pub actor: Option<Template>,
    pub table: Option<Template>,
    pub bootstrap: Option<Bootstrap>,
    pub types: IndexMap<String, ColumnType>,
    pub rename: IndexMap<String, String>,
    pub derive: IndexMap<String, Template>,
    pub exclude: Names,
    pub csv: Csv,
    pub timezone: Option<Tz>,
    /// Debezium's `unavailable.value.placeholder`.
    pub placeholder: Option<String>,
    pub on_error: OnError,
    pub max_rejects: Option<u64>,
    pub max_deletes: Option<Share>,
    /// The times at which the source's log positions started over.
    pub epochs: Vec<toml::Value>,
    #[serde(with = "humantime_serde")]
    pub retain: Option<std::time::Duration>,
    /// How old its latest load with changes may be before `scd status --check` fails.
    #[serde(with = "humantime_serde")]
    pub fresh_within: Option<std::time::Duration>,
    pub owned_by: Option<Owner>,
    pub on_delete: OnDelete,
    /// The old names in the `rename` of `[defaults.feed]`, which may be meant for other feeds.
    #[serde(skip)]
    pub default_renames: Vec<String>,
    /// The columns that `owned_by`, and the options of dimensions and fact tables, depend on.
    #[serde(skip)]
    pub read_by_tables: Vec<String>,
    /// These options as `scd.toml` has them, with the defaults laid under them.
    #[serde(skip)]
    pub written: toml::Table,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Rows,
    Extract,
    Debezium,
    Maxwell,
    Canal,
    GoldenGate,
    Wal2Json,
    Dms,
    SqlServer,
    Iidr,
    /// These two follow from the source.
    #[serde(skip_deserializing)]
    Postgres,
    #[serde(skip_deserializing)]
    Delta,
}

impl Format {
    /// Whether each record is a JSON event with the row inside it, and not the row itself.
    pub fn has_envelope(self) -> bool {
        matches!(self, Self::Debezium | Self::Maxwell | Self::Canal | Self::GoldenGate | Self::Wal2Json)
    }

    /// Whether the file at `path` is a part of DMS's full load.
    pub fn is_full_load(self, path: &str) -> bool {
        self == Self::Dms && path.rsplit('/').next().is_some_and(|name| name.starts_with("LOAD"))
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnError {
    #[default]
    Stop,
    Quarantine,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnDelete {
    /// Close the key's version, and keep its history.
    #[default]
    Close,
    Forget,
}

/// The feed whose keys own this one's, and the columns here that hold the owner's key.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Owner {
    pub feed: String,
    pub key: Names,
}

/// Rows that come before every change: the table at one `time`, or an existing history.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bootstrap {
    pub path: Template,
    pub time: Option<toml::Value>,
    pub valid_from: Option<String>,
    pub valid_to: Option<String>,
    /// The history's surrogate key, to be mapped to `scd_id`.
    pub id: Option<String>,
    /// Whether `valid_to` is the last day, second or millisecond of a version.
    pub inclusive_end: Option<bool>,
    /// Whether the values of `id` become the versions' `scd_id`.
    #[serde(default)]
    pub keep_ids: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Csv {
    pub delimiter: Option<char>,
    /// The character before a quote inside quotes.
    pub escape: Option<char>,
    pub encoding: Option<String>,
    pub decimal: Option<char>,
    pub date_format: Option<String>,
    pub null: Option<Names>,
    pub skip_rows: usize,
    /// The header, for files that have none.
    pub columns: Names,
}

/// A number of keys, or a percentage of them.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "toml::Value")]
pub enum Share {
    Keys(u64),
    Percent(f64),
}

impl TryFrom<toml::Value> for Share {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        if let Some(keys) = value.as_integer()
            && let Ok(keys) = u64::try_from(keys)
        {
            return Ok(Self::Keys(keys));
        }
        if let Some(digits) = value.as_str().and_then(|text| text.strip_suffix('%'))
            && let Ok(percent) = digits.trim().parse()
            && (0.0..=100.0).contains(&percent)
        {
            return Ok(Self::Percent(percent));
        }
        Err("expected a number of keys, or a share such as \"10%\"")
    }
}

/// Whether this `time` stands for that of the load.
pub fn is_load_time(expression: &str) -> bool {
    expression.trim().eq_ignore_ascii_case("now()")
}

impl Feed {
    pub fn format(&self) -> Format {
        self.format.unwrap_or(Format::Rows)
    }

    /// Whether it has files of changed rows, which take the time of their file.
    pub fn is_dated_by_name(&self) -> bool {
        self.format() == Format::Rows
            && self.path.is_some()
            && self.time.is_none()
            && self.sequence.is_empty()
    }

    pub fn is_dated_by_load(&self) -> bool {
        self.time.as_ref().is_some_and(|time| time.expand().is_ok_and(|text| is_load_time(&text)))
    }

    pub fn expression(option: &str, text: Option<&Template>) -> Result<Option<Expression>> {
        text.map(|text| Expression::parse(option, text)).transpose()
    }

    /// The name that a source column is stored under.
    pub fn renamed<'a>(&'a self, source: &'a str) -> &'a str {
        self.rename.iter().find(|(old, _)| same_name(old, source)).map_or(source, |(_, new)| new)
    }

    /// The columns that a record must have for its key to be known, under their stored names.
    pub fn key_inputs(&self) -> Result<Vec<String>> {
        let mut inputs = Vec::new();
        for key in self.key.iter() {
            let derived = self.derive.iter().find(|(name, _)| same_name(name, key));
            match Self::expression(&format!("derive.{key}"), derived.map(|(_, text)| text))? {
                Some(expression) => inputs.extend_from_slice(expression.columns()),
                None => inputs.push(key.clone()),
            }
        }
        Ok(inputs)
    }

    /// Whether it takes an extract's rows to tell which time or which part of the table it is of.
    pub fn has_scope_or_extract_by(&self) -> bool {
        !self.scope.is_empty() || self.extract_by.is_some()
    }

    /// A TOML time, or text that spells one. `what` names it in the error.
    pub fn instant(&self, what: &str, time: &toml::Value) -> Result<i64> {
        let written = match time {
            toml::Value::String(text) => text.clone(),
            toml::Value::Datetime(time) => time.to_string(),
            other => other.type_str().into(),
        };
        parse_instant(&written, None, self.timezone.unwrap_or_default()).map_err(|error| {
            Error::usage(format!("{what} {written:?} {}", error.message()))
                .with_hint("write it like 2026-01-01T00:00:00Z")
        })
    }

    /// When each epoch after the first began, in order.
    pub fn epoch_starts(&self) -> Result<Vec<i64>> {
        let mut starts =
            self.epochs.iter().map(|time| self.instant("the epoch", time)).collect::<Result<Vec<_>>>()?;
        starts.sort_unstable();
        Ok(starts)
    }

    /// The columns that only steer the feed, and so stay out of its dimensions.
    pub fn steering_columns(&self) -> Result<Names> {
        let mut columns = self.sequence.to_vec();
        columns.extend(self.extract_by.clone());
        for (option, text) in [("time", &self.time), ("end", &self.end)] {
            let time = Self::expression(option, text.as_ref())?;
            columns.extend(time.as_ref().and_then(Expression::plain_column).map(str::to_owned));
        }
        for (option, condition) in
            [("delete_when", &self.delete_when), ("truncate_when", &self.truncate_when)]
        {
            if let Some(condition) = Self::expression(option, condition.as_ref())? {
                columns.extend_from_slice(condition.columns());
            }
        }
        Ok(Names(columns))
    }

    /// What orders the feed's changes. Those in one journal compare only while this stays the same.
    pub fn order(&self) -> String {
        if !self.sequence.is_empty() {
            let mut names = Vec::new();
            for name in self.sequence.iter() {
                let is_text = self
                    .types
                    .iter()
                    .any(|(column, declared)| same_name(column, name) && *declared == ColumnType::Text);
                names.push(if is_text { format!("{name} as text") } else { name.clone() });
            }
            return format!("sequence = {names:?}").to_lowercase();
        }
        match self.format() {
            Format::Rows => "time".into(),
            format => format!("format = \"{}\"", format.name()),
        }
    }

    /// The options that say what a record means. A change to one does not reach what was journaled before.
    pub fn meaning(&self) -> BTreeMap<String, String> {
        let named = [
            ("time", &self.time),
            ("delete_when", &self.delete_when),
            ("truncate_when", &self.truncate_when),
            ("where", &self.filter),
            ("end", &self.end),
        ];
        let mut meaning = BTreeMap::new();
        for (option, text) in named {
            if let Some(text) = text {
                meaning.insert(option.to_owned(), text.to_string());
            }
        }
        for (name, text) in &self.derive {
            meaning.insert(format!("derive.{name}"), text.to_string());
        }
        if let Some(zone) = self.timezone {
            meaning.insert("timezone".into(), zone.to_string());
        }
        if !self.scope.is_empty() {
            meaning.insert("scope".into(), self.scope.join(", "));
        }
        if let Some(column) = &self.extract_by {
            meaning.insert("extract_by".into(), column.clone());
        }
        if self.partial {
            meaning.insert("partial".into(), "true".into());
        }
        meaning
    }
}

impl Csv {
    pub fn encoding(&self) -> Result<Option<&'static encoding_rs::Encoding>> {
        let Some(label) = &self.encoding else { return Ok(None) };
        match encoding_rs::Encoding::for_label(label.replace("latin-1", "latin1").as_bytes()) {
            Some(encoding) => Ok(Some(encoding)),
            None => Err(Error::usage(format!("`{label}` is not an encoding"))
                .with_hint("use a name such as utf-8, utf-16le or windows-1252")),
        }
    }
}
