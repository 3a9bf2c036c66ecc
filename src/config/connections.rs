//! The options of `kafka` and `postgres`.

use std::time::Duration;

use serde::Deserialize;

use super::Template;
use crate::error::Result;
use crate::model::names::Names;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kafka {
    pub(super) brokers: Names,
    pub topic: Template,
    pub schema_registry: Option<Template>,
    properties: toml::Table,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Postgres {
    pub url: Template,
    pub slot: Option<Template>,
    pub publication: Option<Template>,
    pub poll: Option<String>,
    #[serde(with = "humantime_serde")]
    pub lookback: Option<Duration>,
    pub query: Option<Template>,
}

impl Kafka {
    pub fn brokers(&self) -> Template {
        self.brokers.join(",").as_str().into()
    }

    /// librdkafka's settings. TOML reads `sasl.username` without quotes as nested tables.
    pub fn properties(&self) -> Result<Vec<(String, String)>> {
        let mut waiting: Vec<_> = self.properties.iter().map(|(name, value)| (name.clone(), value)).collect();
        let mut flat = Vec::new();
        while let Some((name, value)) = waiting.pop() {
            match value {
                toml::Value::Table(parts) => {
                    waiting.extend(parts.iter().map(|(part, value)| (format!("{name}.{part}"), value)))
                }
                toml::Value::String(text) => flat.push((name, Template::from(text.as_str()).expand()?)),
                other => flat.push((name, other.to_string())),
            }
        }
        Ok(flat)
    }
}
