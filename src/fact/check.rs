//! Finds the mistakes in a fact table's options, from as much as is known of its feed and of its dimensions' feeds.

use arrow::datatypes::{DataType, Field, Schema};

use crate::config::Config;
use crate::error::{Error, Result};
use crate::join::{KnownFeeds, Side, check_text_has_numbers, check_types};
use crate::journal::JournalSnapshot;
use crate::model::arrays::{column_names, find_column};
use crate::model::change::TIME;
use crate::model::types::type_name;
use crate::rules::{DimensionType, INSERTED_AT, Layout, Rules, SurrogateKey};

pub fn check_options(config: &Config, feed: &str, rules: &Rules, known: &KnownFeeds) -> Result<()> {
    let Some(facts) = known.get(&feed.to_lowercase()) else { return Ok(()) };
    Layout::new(rules, facts.key(), facts.schema())?;
    for key in &rules.surrogate_keys {
        let dimension = config.dimension(&key.dimension)?.1;
        let Some(members) = known.get(&dimension.feed.to_lowercase()) else { continue };
        let locate = |error: Error| error.at(format!("`{}`", key.option()));
        check_on(key, feed, facts, members).map_err(locate)?;
        if let Some(time) = &key.time
            && dimension.kind == Some(DimensionType::Two)
        {
            let axis = members.schema().field_with_name(TIME)?.data_type();
            let source = if time == INSERTED_AT { TIME } else { time };
            let time = field_named(facts.schema(), source)?.clone().with_name(time);
            check_time_type(&time, axis, &key.dimension).map_err(locate)?;
        }
    }
    Ok(())
}

/// `members` are the changes of the dimension's own feed.
fn check_on(
    key: &SurrogateKey,
    feed: &str,
    facts: &JournalSnapshot,
    members: &JournalSnapshot,
) -> Result<()> {
    for (part, name) in &key.on {
        let in_fact = field_named(facts.schema(), SurrogateKey::name_in_options(name))?;
        let in_dimension = Side { table: &key.dimension, field: field_named(members.schema(), part)? };
        check_types(in_fact, in_dimension)?;
        check_text_has_numbers(in_fact, facts, in_dimension)?;
        check_text_has_numbers(in_dimension.field, members, Side { table: feed, field: in_fact })?;
    }
    Ok(())
}

pub(super) fn field_named<'a>(schema: &'a Schema, name: &str) -> Result<&'a Field> {
    match find_column(schema, name) {
        Some(index) => Ok(schema.field(index)),
        None => Err(Error::unknown("column", name, column_names(schema))),
    }
}

pub(super) fn check_time_type(time: &Field, axis: &DataType, dimension: &str) -> Result<()> {
    let data_type = time.data_type();
    let is_time = matches!(data_type, DataType::Timestamp(..) | DataType::Date32);
    let counts_in_time = *axis != DataType::Int64;
    let fits_axis = if counts_in_time { is_time } else { data_type.is_integer() };
    if fits_axis || data_type.is_string() || data_type.is_null() {
        return Ok(());
    }
    let described = format!("`{}` is {}", SurrogateKey::name_in_options(time.name()), type_name(data_type));
    if counts_in_time {
        return Err(Error::usage(format!("{described}, and `{dimension}` counts validity in time"))
            .with_hint("name a column of dates or timestamps in `time`; the feed's `derive` can make one"));
    }
    Err(Error::usage(format!("{described}, and `{dimension}` counts validity in its feed's sequence"))
        .with_hint("name a column of sequence numbers in `time`, or give the dimension's feed a `time`"))
}
