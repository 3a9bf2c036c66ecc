//! The options of `[dimensions.NAME]`.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use indexmap::IndexMap;
use serde::Deserialize;

use super::join::Join;
use super::{Feed, Template, dotted_pairs};
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
use crate::model::change::is_metadata_column;
use crate::model::expression::Expression;
use crate::model::names::{Names, UNSAFE_IN_NAMES};
use crate::model::time::{EARLIEST, LATEST, ParsedTime};
use crate::rules::{ColumnNames, DimensionType, FirstValidFrom, FixedTime, Rules, SurrogateKey};
use crate::storage::Properties;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dimension {
    pub feed: String,
    #[serde(rename = "type")]
    pub kind: Option<DimensionType>,
    pub(super) join: Vec<Join>,
    pub noise: Names,
    untracked: Names,
    overwrite: Names,
    fixed: Names,
    pub(super) previous: Names,
    pub(super) current: Names,
    pub(super) keep: Names,
    pub(super) apply_when: Option<Template>,
    unknown_member: UnknownMember,
    pub(super) names: ColumnNames,
    open_end: Option<toml::Value>,
    version: Option<String>,
    deleted: Option<String>,
    first_valid_from: Option<toml::Value>,
    pub(super) columns: Option<Names>,
    pub(super) derive: IndexMap<String, Template>,
    pub location: Option<Template>,
    pub(super) properties: toml::Table,
    pub(super) deletion_vectors: Option<bool>,
    /// Only a [fact table](super::fact) has any.
    #[serde(skip)]
    pub(super) surrogate_keys: Vec<SurrogateKey>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "toml::Value")]
struct UnknownMember {
    exists: bool,
    /// As text, to be read in the type that each column turns out to have.
    values: BTreeMap<String, String>,
}

impl TryFrom<toml::Value> for UnknownMember {
    type Error = &'static str;

    fn try_from(option: toml::Value) -> Result<Self, Self::Error> {
        const EXPECTED: &str =
            "expected true, false or a table of plain values, such as { name = \"Unknown\" }";
        let table = match option {
            toml::Value::Boolean(exists) => return Ok(Self { exists, ..Self::default() }),
            toml::Value::Table(table) => table,
            _ => return Err(EXPECTED),
        };
        let mut values = BTreeMap::new();
        for (name, value) in table {
            if value.is_array() || value.is_table() {
                return Err(EXPECTED);
            }
            values.insert(name.to_lowercase(), text_of(&value));
        }
        Ok(Self { exists: true, values })
    }
}

/// A value without the quotes that TOML puts around text.
fn text_of(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Datetime(time) => time.to_string(),
        other => other.to_string(),
    }
}

impl Dimension {
    /// Its rules hold for any journal, which is enough to put a key's changes in order.
    pub fn of_no_column() -> Self {
        Self { noise: Names(vec!["*".into()]), ..Self::default() }
    }

    /// The Delta table properties to set.
    pub fn properties(&self) -> Result<Properties> {
        let pairs = dotted_pairs(&self.properties).into_iter().map(|(name, value)| (name, text_of(value)));
        let mut properties = Properties::from_config(pairs).map_err(|error| error.at("`properties`"))?;
        if let Some(is_enabled) = self.deletion_vectors {
            properties.set_deletion_vectors(is_enabled);
        }
        Ok(properties)
    }

    pub fn rules(&self, feed: &Feed) -> Result<Rules> {
        let zone = feed.timezone.unwrap_or_default();
        let first_valid_from =
            self.first_valid_from.as_ref().map(|value| first_valid_from(value, zone)).transpose()?;
        let reads_times = matches!(first_valid_from, Some(FirstValidFrom::Column(_)))
            || !self.unknown_member.values.is_empty()
            || self.is_fact();
        Ok(Rules {
            kind: self.kind.unwrap_or(DimensionType::Two),
            noise: self.noise.canonical(),
            untracked: self.untracked.canonical(),
            overwrite: self.overwrite.canonical(),
            fixed: self.fixed.canonical(),
            previous: self.previous.canonical(),
            current: self.current.canonical(),
            keep: self.keep.canonical(),
            apply_when: self.apply_when.clone(),
            unknown_member: self.unknown_member.exists,
            steering: feed.steering_columns()?.canonical(),
            names: self.names.clone(),
            // It is a marker that queries compare with, so it does not move with the feed's zone.
            open_end: self.open_end.as_ref().map(|time| fixed_time("open_end", time, Tz::UTC)).transpose()?,
            version: self.version.clone(),
            deleted: self.deleted.clone(),
            first_valid_from,
            columns: self.columns.as_ref().map(Names::canonical),
            derive: self.derive.clone().into_iter().collect(),
            unknown_values: self.unknown_member.values.clone(),
            timezone: if reads_times { feed.timezone } else { None },
            surrogate_keys: self.surrogate_keys.clone(),
            join: self.join.iter().map(Join::rule).collect(),
        })
    }

    /// Refuses what is wrong with the added and derived columns whatever columns the feed has.
    pub(super) fn check_shape(&self, feed: &Feed) -> Result<()> {
        let rules = self.rules(feed)?;
        let added = rules.added_columns();
        let mut names = added.names();
        names.extend(self.derive.keys());
        for (index, name) in names.iter().enumerate() {
            if name.trim().is_empty() || is_metadata_column(name) || name.contains(UNSAFE_IN_NAMES) {
                return Err(Error::usage(format!("{name:?} cannot name a column of the dimension"))
                    .with_hint("start with a letter, and use letters, digits and _"));
            }
            if names[..index].iter().any(|earlier| same_name(earlier, name)) {
                return Err(Error::usage(format!("the dimension would have two columns called `{name}`"))
                    .with_hint(
                        "give each column in `names`, `version`, `deleted` and `derive` a name of its own",
                    ));
            }
        }
        for (name, text) in &self.derive {
            // A variable need not be set before the dimension is loaded.
            if text.expand().is_ok() {
                Expression::parse(&format!("derive.{name}"), text)?.check_repeatable()?;
            }
        }
        Ok(())
    }
}

fn fixed_time(option: &str, value: &toml::Value, zone: Tz) -> Result<FixedTime> {
    if let Some(number) = value.as_integer() {
        return Ok(FixedTime::Number(number));
    }
    let text = text_of(value);
    let time = ParsedTime::parse(&text, None).and_then(|time| time.instant(zone)).map_err(|error| {
        Error::usage(format!("`{option}`: {text:?} {}", error.message()))
            .with_hint("write a date, such as 1900-01-01 or 9999-12-31")
    })?;
    Ok(FixedTime::Instant(time.clamp(EARLIEST, LATEST)))
}

fn first_valid_from(value: &toml::Value, zone: Tz) -> Result<FirstValidFrom> {
    match value.as_str() {
        Some(name) if !name.starts_with(|first: char| first.is_ascii_digit()) => {
            Ok(FirstValidFrom::Column(name.to_lowercase()))
        }
        _ => Ok(FirstValidFrom::Time(fixed_time("first_valid_from", value, zone)?)),
    }
}
