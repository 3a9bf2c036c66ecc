//! What a dimension's joins come to for the columns that its feeds have, and what is wrong with them.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use itertools::Itertools;

use super::comparison::{Side, check_types, comparable_with, needs_conversion};
use super::source::encode_values;
use crate::error::{Error, Result};
use crate::model::arrays::{column, field, find_column, same_name};
use crate::model::change::{KEPT_ID, MAX_COLUMNS, TIME, metadata_fields, source_fields};
use crate::model::expression::Expression;
use crate::model::names::check_columns;
use crate::model::sorted::{SortedBatch, key_set};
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
    /// Whether a change to it makes a joined state.
    pub is_compared: bool,
}

pub struct PlannedJoin {
    /// The columns of `on`, pair by pair. Where one side is its feed's key, they are in that order.
    pub left: Vec<JoinedColumn>,
    pub right: Vec<String>,
    pub right_fields: Vec<Field>,
    pub filter: Option<Expression>,
}

impl PlannedJoin {
    pub fn left_names(&self) -> Vec<String> {
        self.left.iter().map(|column| column.field.name().clone()).collect()
    }

    /// Whether text is compared with numbers, so that the values looked for are not those on the left.
    pub fn converts_values(&self) -> bool {
        let mut pairs = self.left.iter().zip(&self.right_fields);
        pairs.any(|(left, right)| needs_conversion(left.field.data_type(), right.data_type()))
    }

    /// What each row looks for in the joined feed, given its values on the left of `on`.
    pub fn values_looked_for(&self, left: &[ArrayRef]) -> Result<BinaryArray> {
        let pairs = left.iter().zip(&self.right_fields);
        let columns = pairs.map(|(values, right)| comparable_with(values, right.data_type()));
        encode_values(&columns.collect::<Result<Vec<_>>>()?)
    }

    /// The keys of those joined `states` that look for a value which `is_wanted`.
    pub fn keys_looking_for(
        &self,
        states: &SortedBatch,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<BinaryArray> {
        let left = self.left.iter().map(|left| column(&states.batch, left.field.name()).cloned());
        let values = self.values_looked_for(&left.collect::<Result<Vec<_>>>()?)?;
        let rows = values.iter().positions(|value| value.is_some_and(&is_wanted));
        Ok(key_set(rows.map(|row| states.keys.value(row))))
    }
}

impl JoinPlan {
    pub fn new(rules: &[JoinRule], feeds: &[FeedShape]) -> Result<Self> {
        let own_feed = feeds[0];
        let axis = own_feed.schema.field_with_name(TIME)?.data_type();
        let mut plan = Self {
            schema: Arc::new(Schema::empty()),
            key: own_feed.key.to_vec(),
            columns: own_columns(own_feed.schema),
            joins: Vec::new(),
        };
        for (rule, feed) in rules.iter().zip(&feeds[1..]) {
            let locate = |error| at_join(error, rule);
            check_axis(own_feed, *feed).map_err(locate)?;
            plan.add_join(rule, *feed).map_err(locate)?;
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
            let as_in_its_feed = field(&left.name_in_feed, left.field.data_type().clone());
            check_types(&as_in_its_feed, Side { table: feed.name, field: right })?;
            pairs.push((left.clone(), right.clone()));
        }
        let place_in = |key: &[String], name: &String| key.iter().position(|part| part == name);
        pairs.sort_by_key(|(left, _)| place_in(&self.key, left.field.name()));
        if feed.key.iter().all(|part| pairs.iter().any(|(_, right)| right.name() == part)) {
            pairs.sort_by_key(|(_, right)| place_in(feed.key, right.name()));
        }
        let (left, right_fields): (_, Vec<_>) = pairs.into_iter().unzip();
        let right = right_fields.iter().map(|field| field.name().clone()).collect();
        self.joins.push(PlannedJoin { left, right, right_fields, filter });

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
                is_compared: true,
            });
        }
        Ok(())
    }

    /// Lets only a change to one of these columns, or to one that `on` names, make a joined state.
    pub fn compare_only(&mut self, columns: &Schema) {
        let in_on = self.joins.iter().flat_map(PlannedJoin::left_names).collect_vec();
        for column in &mut self.columns {
            let name = column.field.name();
            column.is_compared = in_on.contains(name) || find_column(columns, name).is_some();
        }
    }

    /// The columns of one feed that the joined states depend on, by their names there.
    pub fn columns_compared_in(&self, feed: usize) -> Vec<String> {
        let compared = self.columns_from(feed).filter(|column| column.is_compared);
        compared.map(|column| &column.name_in_feed).chain(self.columns_matched_in(feed)).cloned().collect()
    }

    /// Those that the `on` and `where` of the join to this feed name.
    pub fn columns_matched_in(&self, feed: usize) -> Vec<&String> {
        if feed == 0 {
            return Vec::new();
        }
        let join = &self.joins[feed - 1];
        join.right.iter().chain(join.filter.iter().flat_map(Expression::columns)).collect()
    }

    pub fn columns_from(&self, feed: usize) -> impl Iterator<Item = &JoinedColumn> {
        self.columns.iter().filter(move |column| column.feed == feed)
    }

    /// The columns of the dimension's own feed that some `on` names, but for its key.
    pub fn own_columns_in_on(&self) -> impl Iterator<Item = &String> {
        let of_own_feed = self.joins.iter().flat_map(|join| &join.left).filter(|column| column.feed == 0);
        of_own_feed.map(|column| column.field.name()).filter(|name| !self.key.contains(name)).unique()
    }

    /// Whether files with the `stored` columns can stay: each is still there, in the same type.
    pub fn extends(&self, stored: &Schema) -> bool {
        stored.fields().iter().all(|old| {
            let new = self.schema.field_with_name(old.name());
            new.is_ok_and(|new| old.data_type().is_null() || old.data_type() == new.data_type())
        })
    }
}

pub fn at_join(error: Error, rule: &JoinRule) -> Error {
    error.at(format!("the join to `{}`", rule.feed))
}

pub fn source_names(schema: &Schema) -> Vec<String> {
    source_fields(schema).map(|field| field.name().clone()).collect()
}

fn own_columns(schema: &Schema) -> Vec<JoinedColumn> {
    source_fields(schema)
        .map(|field| JoinedColumn {
            field: field.clone(),
            feed: 0,
            name_in_feed: field.name().clone(),
            is_compared: true,
        })
        .collect()
}

/// Returns the join's `where`.
pub fn check_joined_feed(rule: &JoinRule, schema: &Schema) -> Result<Option<Expression>> {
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

fn check_axis(own_feed: FeedShape, joined: FeedShape) -> Result<()> {
    if own_feed.schema.field_with_name(TIME)?.data_type() == joined.schema.field_with_name(TIME)?.data_type()
    {
        return Ok(());
    }
    Err(Error::usage(format!(
        "of `{}` and `{}`, one counts validity in time and the other in its sequence",
        own_feed.name, joined.name
    ))
    .with_hint("give both a `time`, and load the one that had none as a new feed"))
}
