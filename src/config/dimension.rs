//! The options of `[dimensions.NAME]`.

use serde::Deserialize;

use super::{Feed, Template, dotted_pairs};
use crate::error::Result;
use crate::model::names::Names;
use crate::rules::{ColumnNames, DimensionType, Rules};
use crate::storage::Properties;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dimension {
    pub feed: String,
    #[serde(rename = "type")]
    pub kind: Option<DimensionType>,
    pub noise: Names,
    untracked: Names,
    overwrite: Names,
    fixed: Names,
    pub(super) previous: Names,
    pub(super) current: Names,
    keep: Names,
    pub(super) apply_when: Option<Template>,
    unknown_member: bool,
    pub location: Option<Template>,
    properties: toml::Table,
    deletion_vectors: Option<bool>,
}

impl Dimension {
    /// Its rules hold for any journal, which is enough to put a key's changes in order.
    pub fn of_no_column() -> Self {
        Self { noise: Names(vec!["*".into()]), ..Self::default() }
    }

    /// The Delta table properties to set.
    pub fn properties(&self) -> Result<Properties> {
        let pairs = dotted_pairs(&self.properties).into_iter().map(|(name, value)| match value {
            toml::Value::String(text) => (name, text.clone()),
            other => (name, other.to_string()),
        });
        let mut properties = Properties::from_config(pairs).map_err(|error| error.at("`properties`"))?;
        if let Some(is_enabled) = self.deletion_vectors {
            properties.set_deletion_vectors(is_enabled);
        }
        Ok(properties)
    }

    pub fn rules(&self, feed: &Feed) -> Result<Rules> {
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
            unknown_member: self.unknown_member,
            steering: feed.steering_columns()?.canonical(),
            names: ColumnNames::default(),
            open_end: None,
        })
    }
}
