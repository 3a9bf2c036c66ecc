//! What a dimension's joins come to for the columns that its feeds have, and what is wrong with them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;

use crate::config::Config;
use crate::error::{Error, Result};
use crate::model::arrays::{field, same_name};
use crate::model::change::{KEPT_ID, MAX_COLUMNS, TIME, metadata_fields, source_fields};
use crate::model::expression::Expression;
use crate::model::names::check_columns;
use crate::model::types::{toml_key, type_name};
use crate::rules::JoinRule;

/// In a joined journal: the feed whose change led to this one, and that change's id there.
pub const CAUSE_FEED: &str = "_scd_feed";
pub const CAUSE_ID: &str = "_scd_feed_change_id";
/// The fingerprint of the whole joined state. NULL for a delete.
pub const STATE_HASH: &str = "_scd_state_hash";

/// A feed's journal, as far as a plan depends on it.
#[derive(Clone, Copy)]
pub struct FeedShape<'a> {
    pub name: &'a str,
    pub schema: &'a Schema,
    pub key: &'a [String],
}

/// The feeds are numbered: the dimension's own is 0, and that of each join follows.
pub struct JoinPlan {
    /// Of the joined journal.
    pub schema: SchemaRef,
    pub key: Vec<String>,
    pub columns: Vec<JoinedColumn>,
    pub joins: Vec<PlannedJoin>,
}

#[derive(Clone)]
pub struct JoinedColumn {
    pub field: Field,
    pub feed: usize,
    pub name_in_feed: String,
}

pub struct PlannedJoin {
    /// The columns of `on`, pair by pair. Where one side is its feed's key, they are in that order.
    pub left: Vec<JoinedColumn>,
    pub right: Vec<String>,
    pub filter: Option<Expression>,
}

impl PlannedJoin {
    pub fn left_names(&self) -> Vec<String> {
        self.left.iter().map(|column| column.field.name().clone()).collect()
    }
}

impl JoinPlan {
    pub fn new(rules: &[JoinRule], feeds: &[FeedShape]) -> Result<Self> {
        let own = feeds[0];
        let axis = own.schema.field_with_name(TIME)?.data_type();
        let mut plan = Self {
            schema: Arc::new(Schema::empty()),
            key: own.key.to_vec(),
            columns: own_columns(own.schema),
            joins: Vec::new(),
        };
        for (rule, feed) in rules.iter().zip(&feeds[1..]) {
            check_axis(own, *feed)
                .and_then(|()| plan.add_join(rule, *feed))
                .map_err(|error| at_join(error, rule))?;
        }
        if plan.columns.len() > MAX_COLUMNS {
            return Err(Error::usage(format!("the joins give more than {MAX_COLUMNS} columns"))
                .with_hint("list those that you need in each join's `columns`"));
        }
        let mut fields = plan.columns.iter().map(|column| column.field.clone()).collect_vec();
        fields.extend(metadata_fields(axis));
        fields.push(field(CAUSE_FEED, DataType::Utf8));
        fields.extend([CAUSE_ID, KEPT_ID, STATE_HASH].map(|name| field(name, DataType::Int64)));
        plan.schema = Arc::new(Schema::new(fields));
        Ok(plan)
    }

    fn add_join(&mut self, rule: &JoinRule, feed: FeedShape) -> Result<()> {
        let filter = check_joined_feed(rule, feed.schema)?;
        let mut pairs = Vec::new();
        for (left, right) in &rule.on {
            let left = find_left(&self.columns, left)?;
            let right = find_right(feed.schema, right)?;
            check_types(&left.field, right)?;
            pairs.push((left.clone(), right.name().clone()));
        }
        let place_in = |key: &[String], name: &String| key.iter().position(|part| part == name);
        pairs.sort_by_key(|(left, _)| place_in(&self.key, left.field.name()));
        if feed.key.iter().all(|part| pairs.iter().any(|(_, right)| right == part)) {
            pairs.sort_by_key(|(_, right)| place_in(feed.key, right));
        }
        let (left, right) = pairs.into_iter().unzip();
        self.joins.push(PlannedJoin { left, right, filter });

        for source in brought_columns(rule, feed.schema)? {
            let name = format!("{}{}", rule.prefix, source.name());
            if self.columns.iter().any(|column| same_name(column.field.name(), &name)) {
                return Err(Error::usage(format!("the dimension would have two columns called `{name}`"))
                    .with_hint(
                        "give the join a `prefix` of its own, or list the `columns` that it is to bring",
                    ));
            }
            self.columns.push(JoinedColumn {
                field: field(name, source.data_type().clone()),
                feed: self.joins.len(),
                name_in_feed: source.name().clone(),
            });
        }
        Ok(())
    }

    pub fn columns_from(&self, feed: usize) -> impl Iterator<Item = &JoinedColumn> {
        self.columns.iter().filter(move |column| column.feed == feed)
    }

    /// The columns of the dimension's own feed that some `on` names, but for its key.
    pub fn own_columns_in_on(&self) -> impl Iterator<Item = &String> {
        let own = self.joins.iter().flat_map(|join| &join.left).filter(|column| column.feed == 0);
        own.map(|column| column.field.name()).filter(|name| !self.key.contains(name)).unique()
    }

    /// Whether files with the `stored` columns can stay: each is still there, in the same type.
    pub fn extends(&self, stored: &Schema) -> bool {
        stored.fields().iter().all(|old| {
            let new = self.schema.field_with_name(old.name());
            new.is_ok_and(|new| old.data_type().is_null() || old.data_type() == new.data_type())
        })
    }
}

/// Refuses the joins that name a column which the `feed` does not have, so that a load can stop before it journals.
pub fn check_feed_columns(config: &Config, feed: &str, schema: &Schema) -> Result<()> {
    for (name, dimension) in config.joined_dimensions().filter(|(_, dimension)| dimension.reads(feed)) {
        let rules = dimension.rules(config.feed(&dimension.feed)?.1)?;
        for (index, rule) in rules.join.iter().enumerate() {
            let locate = |error| at_join(error, rule).at(format!("[dimensions.{name}]"));
            // A later join may use the columns of an earlier one.
            if index == 0 && same_name(&dimension.feed, feed) {
                check_columns("on", rule.on.keys(), &source_names(schema)).map_err(locate)?;
            }
            if same_name(&rule.feed, feed) {
                check_joined_feed(rule, schema).map_err(locate)?;
            }
        }
    }
    Ok(())
}

fn at_join(error: Error, rule: &JoinRule) -> Error {
    error.at(format!("the join to `{}`", rule.feed))
}

fn source_names(schema: &Schema) -> Vec<String> {
    source_fields(schema).map(|field| field.name().clone()).collect()
}

fn own_columns(schema: &Schema) -> Vec<JoinedColumn> {
    source_fields(schema)
        .map(|field| JoinedColumn { field: field.clone(), feed: 0, name_in_feed: field.name().clone() })
        .collect()
}

/// Returns the join's `where`.
fn check_joined_feed(rule: &JoinRule, schema: &Schema) -> Result<Option<Expression>> {
    let names = source_names(schema);
    check_columns("on", rule.on.values(), &names)?;
    if let Some(columns) = &rule.columns {
        columns.patterns("columns")?.check(&names)?;
    }
    let Some(condition) = &rule.filter else { return Ok(None) };
    let filter = Expression::parse("where", condition)?;
    filter.check_columns(&names)?;
    Ok(Some(filter))
}

fn find_left<'a>(columns: &'a [JoinedColumn], name: &str) -> Result<&'a JoinedColumn> {
    let names = columns.iter().map(|column| column.field.name());
    let found = columns.iter().find(|column| same_name(column.field.name(), name));
    found.ok_or_else(|| Error::unknown("column", name, names).at("`on`"))
}

fn find_right<'a>(schema: &'a Schema, name: &str) -> Result<&'a Field> {
    let found = source_fields(schema).find(|field| same_name(field.name(), name));
    found.ok_or_else(|| Error::unknown("column", name, source_names(schema)).at("`on`"))
}

fn brought_columns<'a>(rule: &JoinRule, schema: &'a Schema) -> Result<Vec<&'a Field>> {
    let listed = rule.columns.as_ref().map(|names| names.patterns("columns")).transpose()?;
    let is_brought = |name: &str| {
        let is_usual = !rule.steering.has(name) && !rule.on.values().any(|right| same_name(right, name));
        match &listed {
            Some(listed) => listed.names.has(name) || (is_usual && listed.matches(name)),
            None => is_usual,
        }
    };
    Ok(source_fields(schema).filter(|field| is_brought(field.name())).collect())
}

fn check_axis(own: FeedShape, joined: FeedShape) -> Result<()> {
    if own.schema.field_with_name(TIME)?.data_type() == joined.schema.field_with_name(TIME)?.data_type() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "of `{}` and `{}`, one counts validity in time and the other in its sequence",
        own.name, joined.name
    ))
    .with_hint("give both a `time`, and load the one that had none as a new feed"))
}

/// A column without a single value has no type yet, and matches nothing.
fn check_types(left: &Field, right: &Field) -> Result<()> {
    let a = left.data_type();
    let b = right.data_type();
    if a.is_nested() || b.is_nested() {
        return Err(Error::usage("`on` cannot compare a list, map or struct")
            .with_hint("choose columns that hold single values"));
    }
    let are_of_one_kind =
        a == b || (a.is_numeric() && b.is_numeric()) || (a.is_temporal() && b.is_temporal());
    if are_of_one_kind || a.is_null() || b.is_null() {
        return Ok(());
    }
    let (text, other) = if *a == DataType::Utf8 { (left, b) } else { (right, a) };
    Err(Error::usage(format!(
        "`{}` is {} and `{}` is {}, so they can never match",
        left.name(),
        type_name(a),
        right.name(),
        type_name(b)
    ))
    .with_hint(format!(
        "give both one type, as with types = {{ {} = \"{}\" }} in that column's feed",
        toml_key(text.name()),
        type_name(other)
    )))
}
