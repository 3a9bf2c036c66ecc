//! A dimension's `join`, and which dimensions have one.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;

use super::{Config, Dimension, Template};
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
use crate::model::expression::Expression;
use crate::model::names::{Names, UNSAFE_IN_NAMES};
use crate::rules::JoinRule;
use crate::storage::Location;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Join {
    feed: String,
    on: IndexMap<String, String>,
    #[serde(rename = "where")]
    filter: Option<Template>,
    columns: Option<Names>,
    #[serde(default)]
    prefix: String,
    /// The joined feed's, filled in by [`Config::complete_joins`].
    #[serde(skip)]
    steering: Names,
}

impl Join {
    pub(super) fn rule(&self) -> JoinRule {
        JoinRule {
            feed: self.feed.to_lowercase(),
            on: self.on.iter().map(|(left, right)| (left.to_lowercase(), right.to_lowercase())).collect(),
            filter: self.filter.clone(),
            columns: self.columns.as_ref().map(Names::canonical),
            prefix: self.prefix.clone(),
            steering: self.steering.clone(),
        }
    }

    fn check(&self) -> Result<()> {
        if self.on.is_empty() || self.rule().on.len() < self.on.len() {
            return Err(Error::usage("`on` must name one column or more, and each of them once")
                .with_hint("write on = { segment_id = \"id\" }, with the joined feed's column in quotes"));
        }
        if self.prefix.starts_with('_') || self.prefix.contains(UNSAFE_IN_NAMES) {
            return Err(Error::usage(format!("{:?} cannot start the name of a column", self.prefix))
                .with_hint("start `prefix` with a letter, and use letters, digits and _"));
        }
        // A variable need not be set before the dimension is loaded.
        if let Some(condition) = self.filter.as_ref().filter(|condition| condition.expand().is_ok()) {
            Expression::parse("where", condition)?.check_repeatable()?;
        }
        Ok(())
    }
}

impl Dimension {
    pub fn is_joined(&self) -> bool {
        !self.join.is_empty()
    }

    /// Its own feed, and then that of each join.
    pub fn feeds(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.feed).chain(self.join.iter().map(|join| &join.feed))
    }

    pub fn reads(&self, feed: &str) -> bool {
        self.feeds().any(|name| same_name(name, feed))
    }
}

impl Config {
    pub fn joined_dimensions(&self) -> impl Iterator<Item = (&String, &Dimension)> {
        self.dimensions.iter().filter(|(_, dimension)| dimension.is_joined())
    }

    /// Whether a joined dimension reads the feed, as its own or in a join.
    pub fn is_joined(&self, feed: &str) -> bool {
        self.joined_dimensions().any(|(_, dimension)| dimension.reads(feed))
    }

    /// The joined dimensions that are named, or that read a feed which is. No names select them all.
    pub fn select_joined(&self, names: &[String]) -> Vec<&String> {
        let selected = self.joined_dimensions().filter(|(known, dimension)| {
            names.is_empty() || names.iter().any(|name| same_name(known, name) || dimension.reads(name))
        });
        selected.map(|(name, _)| name).collect()
    }

    /// Where a joined dimension has a journal of its own.
    pub fn joined_journal_location(&self, dimension: &str) -> Result<Location> {
        let name = self.dimension(dimension)?.0;
        let location = self.warehouse()?.child("_joined").child(name);
        let hint = format!(
            "put the file back from a backup, or delete {location} and run `scd rebuild {name}`, which gives every version a new id"
        );
        Ok(location.with_damage_hint(hint))
    }

    /// The journal whose fold the dimension is.
    pub fn journal_location_of(&self, dimension: &str) -> Result<Location> {
        let options = self.dimension(dimension)?.1;
        if options.is_joined() {
            self.joined_journal_location(dimension)
        } else {
            self.journal_location(&options.feed)
        }
    }

    /// Checks each join as far as that is possible without the feeds' columns, and notes its feed's steering columns.
    pub(super) fn complete_joins(&mut self) -> Result<()> {
        let names = self.joined_dimensions().map(|(name, _)| name.clone()).collect_vec();
        for name in names {
            let joins = self.completed_joins(&self.dimensions[&name]);
            self.dimensions[&name].join = joins.map_err(|error| error.at(format!("[dimensions.{name}]")))?;
        }
        Ok(())
    }

    fn completed_joins(&self, dimension: &Dimension) -> Result<Vec<Join>> {
        for name in dimension.feeds() {
            if self.feed(name).is_err() && self.dimension(name).is_ok() {
                return Err(Error::usage(format!("`{name}` is a dimension, and a join reads feeds"))
                    .with_hint("name that dimension's feed"));
            }
            self.feed(name)?;
        }
        if self.feed(&dimension.feed)?.1.bootstrap.as_ref().is_some_and(|history| history.keep_ids) {
            return Err(Error::usage("a joined dimension cannot keep the ids of a bootstrap")
                .with_hint("remove `keep_ids`; the table old_ids.NAME maps the old ids to the new ones"));
        }
        let mut joins = Vec::new();
        for join in &dimension.join {
            join.check().map_err(|error| error.at(format!("the join to `{}`", join.feed)))?;
            let steering = self.feed(&join.feed)?.1.steering_columns()?.canonical();
            joins.push(Join { steering, ..join.clone() });
        }
        Ok(joins)
    }
}
