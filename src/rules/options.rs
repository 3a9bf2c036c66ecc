//! The options that decide what a dimension holds, as `scd.toml` gives them.
//!
//! [`Layout`](super::Layout) works out what they mean for the columns that a feed really has.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use super::added_columns::{AddedColumns, ColumnNames};
use super::first_valid_from::FirstValidFrom;
use super::fixed_time::FixedTime;
use super::join_rule::JoinRule;
use super::surrogate_key::SurrogateKey;
use crate::model::names::Names;
use crate::model::template::Template;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u8", into = "u8")]
pub enum DimensionType {
    /// The current row of each key.
    One = 1,
    /// Every version of each key.
    #[default]
    Two = 2,
    /// The current row, with the value before the latest change of some columns.
    Three = 3,
}

impl TryFrom<u8> for DimensionType {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        match number {
            1 => Ok(Self::One),
            2 => Ok(Self::Two),
            3 => Ok(Self::Three),
            _ => Err("the type is 1, 2 or 3; for Type 6, give a Type 2 dimension `current` columns"),
        }
    }
}

impl From<DimensionType> for u8 {
    fn from(kind: DimensionType) -> Self {
        kind as u8
    }
}

/// A dimension stores the rules that it was built under, so these names are part of the format. A table with a
/// rule from a later version is refused, since this one would continue it under other rules.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rules {
    #[serde(rename = "type")]
    pub kind: DimensionType,
    pub noise: Names,
    pub untracked: Names,
    pub overwrite: Names,
    pub fixed: Names,
    pub previous: Names,
    pub current: Names,
    pub keep: Names,
    pub apply_when: Option<Template>,
    pub unknown_member: bool,
    /// The columns that only steer the feed, such as its time and sequence. `keep` brings them in.
    pub steering: Names,
    #[serde(default, skip_serializing_if = "is_default")]
    pub names: ColumnNames,
    #[serde(default, skip_serializing_if = "is_default")]
    pub open_end: Option<FixedTime>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_valid_from: Option<FirstValidFrom>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub columns: Option<Names>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub derive: Vec<(String, Template)>,
    /// The values of the unknown member, as text.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unknown_values: BTreeMap<String, String>,
    /// The feed's, if an option reads times that may name no zone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timezone: Option<Tz>,
    /// Only a fact table has any.
    #[serde(default, rename = "keys", skip_serializing_if = "is_default")]
    pub surrogate_keys: Vec<SurrogateKey>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub join: Vec<JoinRule>,
}

/// An option that is not used is not stored, so that earlier versions can still read the table.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Rules {
    pub fn added_columns(&self) -> AddedColumns {
        let keeps_history = self.kind == DimensionType::Two;
        AddedColumns {
            keeps_history,
            open_end: if keeps_history { self.open_end } else { None },
            version: self.version.clone(),
            deleted: self.deleted.clone(),
            ..AddedColumns::named(self.names.clone())
        }
    }

    /// Whether a key's rows can depend on its earlier lives, as their numbers do.
    pub fn looks_across_lives(&self) -> bool {
        self.version.is_some() || self.deleted.is_some() || self.first_valid_from.is_some()
    }

    pub fn unknown_value(&self, column: &str) -> Option<&String> {
        self.unknown_values.get(&column.to_lowercase())
    }

    /// The SQL expressions, each of which may read variables.
    pub fn expressions(&self) -> impl Iterator<Item = &Template> {
        let derived = self.derive.iter().map(|(_, expression)| expression);
        self.apply_when.iter().chain(derived).chain(self.join.iter().filter_map(|join| join.filter.as_ref()))
    }

    pub fn is_joined(&self) -> bool {
        !self.join.is_empty()
    }
}
