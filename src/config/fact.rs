//! The options of `[facts.NAME]`.
//!
//! A fact table is kept as a Type 1 dimension that has surrogate keys and hides its own id and time. So it is
//! among [`Config::dimensions`], and is stored, erased, maintained and queried as they are.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Deserialize;

use super::{Config, Dimension, Feed, Template};
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
use crate::model::change::{HIDDEN_PREFIX, is_metadata_column};
use crate::model::names::{Names, UNSAFE_IN_NAMES};
use crate::model::sql_template::quote;
use crate::rules::{DimensionType, INSERT_TIME, INSERTED_AT, SurrogateKey};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Fact {
    feed: String,
    time: Option<String>,
    keys: IndexMap<String, Key>,
    noise: Names,
    keep: Names,
    columns: Option<Names>,
    location: Option<Template>,
    properties: toml::Table,
    deletion_vectors: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Key {
    dimension: String,
    on: IndexMap<String, String>,
    time: Option<String>,
}

impl Config {
    pub(super) fn add_facts(&mut self, facts: IndexMap<String, Fact>) -> Result<()> {
        let mut tables = Vec::new();
        for (name, fact) in &facts {
            if self.dimensions.contains_key(name) {
                return Err(Error::usage(format!("the name `{name}` is used twice"))
                    .with_hint("give the fact table and the dimension a name each"));
            }
            let table = fact.as_dimension(self).map_err(|error| error.at(format!("[facts.{name}]")))?;
            tables.push((name.clone(), table));
        }
        self.dimensions.extend(tables);
        Ok(())
    }

    pub fn facts(&self) -> impl Iterator<Item = (&String, &Dimension)> {
        self.dimensions.iter().filter(|(_, table)| table.is_fact())
    }

    /// Whether any fact table holds ids of this dimension.
    pub fn has_facts_on(&self, dimension: &str) -> bool {
        self.facts().any(|(_, fact)| fact.refers_to(dimension))
    }
}

impl Dimension {
    pub fn is_fact(&self) -> bool {
        !self.surrogate_keys.is_empty()
    }

    /// The heading of its options in `scd.toml`.
    pub fn heading(&self, name: &str) -> String {
        if self.is_fact() { format!("[facts.{name}]") } else { format!("[dimensions.{name}]") }
    }

    /// Whether it is a fact table that finds ids by this column.
    pub fn looks_up_by(&self, column: &str) -> bool {
        self.surrogate_keys.iter().any(|key| key.reads(column))
    }

    /// Whether it is a fact table that holds ids of this dimension.
    pub fn refers_to(&self, dimension: &str) -> bool {
        self.surrogate_keys.iter().any(|key| same_name(&key.dimension, dimension))
    }
}

impl Fact {
    fn as_dimension(&self, config: &Config) -> Result<Dimension> {
        if self.feed.is_empty() {
            return Err(Error::usage("`feed` is missing").with_hint("name the feed that fills this table"));
        }
        if self.keys.is_empty() {
            return Err(Error::usage("`keys` is missing").with_hint(
                "add keys.customer_sk = { dimension = \"dim_customer\", on = { customer_id = \"id\" } }",
            ));
        }
        let feed = config.feed(&self.feed)?.1;
        let mut table = Dimension::default();
        table.feed = self.feed.clone();
        table.kind = Some(DimensionType::One);
        table.names.scd_id = format!("{HIDDEN_PREFIX}id");
        table.names.valid_from = format!("{HIDDEN_PREFIX}valid_from");
        table.location = self.location.clone();
        table.properties = self.properties.clone();
        table.deletion_vectors = self.deletion_vectors;
        table.properties()?;

        for (column, key) in &self.keys {
            check_column_name(column, &table.surrogate_keys)?;
            let key = key.resolve(column, self.time.as_ref(), feed, config);
            table.surrogate_keys.push(key.map_err(|error| error.at(format!("`keys.{column}`")))?);
        }
        self.store_times(&mut table);
        hide_columns_left_out(&mut table, feed)?;
        Ok(table)
    }

    /// Applies `noise`, `keep` and `columns` to all but the `time` columns.
    fn store_times(&self, table: &mut Dimension) {
        let of_keys = self.keys.values().flat_map(|key| &key.time);
        let times = self.time.iter().chain(of_keys).filter(|time| !is_insert_time(time));
        let times = Names(times.cloned().collect());
        table.noise = Names(self.noise.iter().filter(|name| !times.has(name)).cloned().collect());
        // A column that `columns` names is stored even if it steers the feed, or a glob in `noise` matches it.
        let mut columns = self.columns.clone().unwrap_or_else(|| Names(vec!["*".into()]));
        columns.0.extend(times.0);
        table.keep = self.keep.clone();
        table.columns = Some(columns);
    }
}

fn is_insert_time(time: &str) -> bool {
    same_name(time.trim(), INSERT_TIME)
}

/// The fact table's column that has this `time`.
fn column_of_time(time: &str) -> String {
    if is_insert_time(time) { INSERTED_AT.into() } else { time.to_lowercase() }
}

/// An id can be put right only from the values that it was found by. So where `noise` or `columns` leaves out a
/// column in `on`, the table has a hidden copy of it.
fn hide_columns_left_out(table: &mut Dimension, feed: &Feed) -> Result<()> {
    let mut columns = table.columns.take().unwrap_or_default();
    let listed = columns.patterns("columns")?;
    let noise = table.noise.patterns("noise")?;
    let steering = feed.steering_columns()?;
    for name in table.surrogate_keys.iter_mut().flat_map(|key| key.on.values_mut()) {
        let is_named = feed.key.has(name) || listed.names.has(name);
        if is_named || (listed.matches(name) && !noise.matches(name) && !steering.has(name)) {
            continue;
        }
        let hidden = SurrogateKey::name_of_hidden_copy(name);
        table.derive.insert(hidden.clone(), quote(name).as_str().into());
        columns.0.push(hidden.clone());
        *name = hidden;
    }
    table.columns = Some(columns);
    Ok(())
}

fn check_column_name(name: &str, earlier: &[SurrogateKey]) -> Result<()> {
    if name.trim().is_empty() || is_metadata_column(name) || name.contains(UNSAFE_IN_NAMES) {
        return Err(Error::usage(format!("{name:?} cannot name a column of the fact table"))
            .with_hint("start with a letter, and use letters, digits and _"));
    }
    if earlier.iter().any(|key| same_name(&key.column, name)) {
        return Err(Error::usage(format!("`keys` has `{name}` twice"))
            .with_hint("names ignore letter case; change one"));
    }
    Ok(())
}

impl Key {
    fn resolve(
        &self,
        column: &str,
        fact_time: Option<&String>,
        feed: &Feed,
        config: &Config,
    ) -> Result<SurrogateKey> {
        let (name, dimension) = config.dimension(&self.dimension)?;
        let key = &config.feed(&dimension.feed)?.1.key;
        let mut on = BTreeMap::new();
        for (own, of_dimension) in &self.on {
            on.insert(of_dimension.to_lowercase(), own.to_lowercase());
        }
        if self.on.len() != key.len() || !on.keys().eq(key.canonical().iter()) {
            let pairs: Vec<_> = key.iter().map(|part| format!("COLUMN = \"{part}\"")).collect();
            return Err(Error::usage(format!(
                "`on` must lead to the key of `{name}`, which is ({})",
                key.join(", ")
            ))
            .with_hint(format!(
                "write on = {{ {} }}, with this feed's column on the left",
                pairs.join(", ")
            )));
        }
        let time = self.time.as_ref().or(fact_time).map(|time| column_of_time(time));
        if time.is_none() && dimension.kind == Some(DimensionType::Two) {
            return Err(Error::usage(format!(
                "`time` is missing, and `{name}` has several versions of a key"
            ))
            .with_hint(
                "name the column that says when each fact happened, such as time = \"ordered_at\"; \
                 time = \"inserted()\" takes the time of its row's insert",
            ));
        }
        let date_format = feed.csv.date_format.clone();
        Ok(SurrogateKey { column: column.into(), dimension: name.to_lowercase(), on, time, date_format })
    }
}
