//! Finds the mistakes in a dimension's joins from as much as is known of its feeds.

use std::collections::BTreeMap;

use arrow::datatypes::Schema;

use super::comparison::{Side, check_text_has_numbers};
use super::plan::{FeedShape, JoinPlan, at_join, check_joined_feed, source_names};
use crate::config::Config;
use crate::error::Result;
use crate::journal::JournalSnapshot;
use crate::model::arrays::same_name;
use crate::model::names::check_columns;
use crate::rules::{Layout, Rules};

/// The changes of those feeds whose columns are known, by their names in lower case.
pub type KnownFeeds = BTreeMap<String, JournalSnapshot>;

/// Checks all the options of a dimension that has these `rules`, whether it has joins or not.
pub fn check_options(own_feed: &str, rules: &Rules, known: &KnownFeeds) -> Result<()> {
    for (feed, changes) in known {
        check_columns_of(feed, changes.schema(), own_feed, rules)?;
    }
    // A join may use the columns of those before it, so the plan ends at the first feed that is not known.
    let names = std::iter::once(own_feed).chain(rules.join.iter().map(|join| join.feed.as_str()));
    let mut feeds = Vec::new();
    let mut shapes = Vec::new();
    for name in names {
        let Some(changes) = known.get(&name.to_lowercase()) else { break };
        feeds.push(changes);
        shapes.push(FeedShape { name, schema: changes.schema(), key: changes.key() });
    }
    if feeds.is_empty() {
        return Ok(());
    }
    let plan = JoinPlan::new(&rules.join, &shapes)?;
    for (index, join) in plan.joins.iter().enumerate() {
        let feed = index + 1;
        for (left, right) in join.left.iter().zip(&join.right_fields) {
            let left_field = shapes[left.feed].schema.field_with_name(&left.name_in_feed)?;
            let left_side = Side { table: shapes[left.feed].name, field: left_field };
            let right_side = Side { table: shapes[feed].name, field: right };
            let locate = |error| at_join(error, &rules.join[index]);
            check_text_has_numbers(left_field, feeds[left.feed], right_side).map_err(locate)?;
            check_text_has_numbers(right, feeds[feed], left_side).map_err(locate)?;
        }
    }
    if plan.joins.len() == rules.join.len() {
        Layout::new(rules, &plan.key, &plan.schema)?;
    }
    Ok(())
}

/// Refuses the joins that name a column which the `feed` does not have, so that a load can stop before it journals.
pub fn check_feed_columns(config: &Config, feed: &str, schema: &Schema) -> Result<()> {
    for (name, dimension) in config.joined_dimensions().filter(|(_, dimension)| dimension.reads(feed)) {
        let rules = dimension.rules(config.feed(&dimension.feed)?.1)?;
        check_columns_of(feed, schema, &dimension.feed, &rules)
            .map_err(|error| error.at(dimension.heading(name)))?;
    }
    Ok(())
}

fn check_columns_of(feed: &str, schema: &Schema, own_feed: &str, rules: &Rules) -> Result<()> {
    for (index, rule) in rules.join.iter().enumerate() {
        let locate = |error| at_join(error, rule);
        // A later join may use the columns of an earlier one.
        if index == 0 && same_name(own_feed, feed) {
            check_columns("on", rule.on.keys(), &source_names(schema)).map_err(locate)?;
        }
        if same_name(&rule.feed, feed) {
            check_joined_feed(rule, schema).map_err(locate)?;
        }
    }
    Ok(())
}
