//! `scd history`, `scd as-of` and `scd diff`: a dimension's rows at other times.
//!
//! A single key's rows are read straight from the files that hold it. Questions about the whole table run
//! the queries in `sql/`. What was known at an earlier time, and what is pending, is not in the table and comes from the journal.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::{sort_to_indices, take_record_batch};
use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use itertools::Itertools;

use super::future::{Future, with_todays_flags};
use super::loaded_dimension::{LoadedDimension, needs_history, parse_time};
use super::shorthand::is_alive;
use super::{Rows, Session};
use crate::config::Config;
use crate::dimension::{horizon_at, read_range};
use crate::error::Result;
use crate::model::arrays::{batch_of, column, field, integers, named_columns, unused_name, value_at};
use crate::model::budget::MemoryBudget;
use crate::model::change::HIDDEN_PREFIX;
use crate::model::fingerprint::fingerprints;
use crate::model::order::encode_keys;
use crate::model::sorted::{KeyRange, KeySelection};
use crate::model::sql_template::{fill, list, quote, same_key};
use crate::model::types::timestamp;
use crate::rules::AddedColumns;
use crate::storage::with_waiting_threads;

/// The names of the columns that a history adds. Each differs from all of the dimension's own.
#[derive(Clone)]
pub struct HistoryColumns {
    /// Lists what each version changed.
    pub changed: String,
    /// Marks the versions whose time has not come. A history that has none may lack it.
    pub pending: String,
}

impl HistoryColumns {
    pub(super) fn of(dimension: &LoadedDimension) -> Self {
        let schema = dimension.table.schema();
        Self { changed: unused_name(schema, "_changed"), pending: unused_name(schema, "_pending") }
    }

    pub fn has_pending(&self, rows: &RecordBatch) -> bool {
        let flags = rows.column_by_name(&self.pending).and_then(|flags| flags.as_boolean_opt());
        flags.is_some_and(|flags| flags.true_count() > 0)
    }
}

/// One key's versions in order, each with the columns in which it differs from the one before.
pub struct History {
    pub rows: RecordBatch,
    pub added: AddedColumns,
    pub names: HistoryColumns,
}

pub fn history(config: &Config, name: &str, key: &[String]) -> Result<History> {
    let dimension = LoadedDimension::open(config, name)?;
    let key = KeyRange::of(&dimension.key(key)?);
    let rows = if dimension.state.pending.is_some() {
        Future::of(&dimension)?.rows(KeySelection::Range(&key), &key)?
    } else {
        let table = &dimension.table;
        with_waiting_threads(table.location(), table.files().len(), || {
            read_range(table, &dimension.state.key, &key)
        })?
    };
    let rows = take_record_batch(&rows, &sort_to_indices(&dimension.added.starts(&rows)?, None, None)?)?;

    let changed = changed_columns(&rows, &dimension.state.key, &dimension.value_columns(), &dimension.added)?;
    let names = HistoryColumns::of(&dimension);
    let mut columns = visible_columns(&rows);
    if !names.has_pending(&rows) {
        columns.retain(|(name, _)| *name != names.pending);
    }
    columns.push((names.changed.clone(), Arc::new(changed)));
    Ok(History { rows: batch_of(columns)?, added: dimension.added, names })
}

/// The columns that users see, with their names.
pub(super) fn visible_columns(rows: &RecordBatch) -> Vec<(String, ArrayRef)> {
    let mut columns = named_columns(rows);
    columns.retain(|(name, _)| !name.starts_with(HIDDEN_PREFIX));
    columns
}

/// Which columns each of the `versions` changed. It is NULL for one that does not start where another ends.
/// They must be in order, with all versions of each key.
pub(super) fn changed_columns(
    versions: &RecordBatch,
    key: &[String],
    values: &[String],
    added: &AddedColumns,
) -> Result<StringArray> {
    let keys = encode_keys(versions, key)?;
    let count = versions.num_rows();
    let mut columns = Vec::new();
    for name in values.iter().chain(&added.deleted) {
        columns.push((name, fingerprints(count, [("", column(versions, name)?)])?));
    }
    let starts = added.starts(versions)?;
    let ends = added.ends(versions)?;
    let changed_in = |row: usize| {
        let previous = row.checked_sub(1)?;
        if value_at(ends.as_ref()?, previous)? != starts.value(row) || keys.value(previous) != keys.value(row)
        {
            return None;
        }
        let changed = columns.iter().filter(|(_, values)| values[previous] != values[row]);
        Some(changed.map(|(name, _)| name).join(", "))
    };
    Ok((0..count).map(changed_in).collect())
}

/// The dimension, or one key of it, at `time`: as it is known now, or as it was at `known_at`.
pub fn as_of(
    config: &Config,
    budget: MemoryBudget,
    name: &str,
    time: &str,
    key: &[String],
    known_at: Option<&str>,
) -> Result<Rows> {
    needs_history(config, name)?;
    let dimension = LoadedDimension::open(config, name)?;
    let horizon = dimension.state.horizon();
    let time = dimension.time(time)?;
    let is_ahead_of_table = integers(&time.to_array()?)?.value(0) > horizon;
    let key_range = if key.is_empty() { None } else { Some(KeyRange::of(&dimension.key(key)?)) };
    let sql = fill(
        include_str!("../../sql/as_of.sql"),
        &[("dimension", &quote(dimension.name)), ("key", &list(&dimension.state.key, ", ", str::to_owned))],
    );
    let query =
        AsOfQuery { session: Session::new(config, budget)?, dimension: dimension.name.to_owned(), sql, time };

    if known_at.is_none() && !is_ahead_of_table {
        return match key_range {
            Some(range) => query.over(read_range(&dimension.table, &dimension.state.key, &range)?),
            None => query.run(),
        };
    }
    let known_at = known_at.map(|text| parse_time(config, dimension.name, text, &timestamp())).transpose()?;
    let replay = dimension.replay(known_at)?;
    let flags_horizon = match known_at {
        Some(time) => horizon_at(replay.journal(), time).min(horizon),
        None => horizon,
    };
    let ranges = match key_range {
        Some(range) => vec![range],
        None => replay.ranges(budget)?,
    };
    let schema = query.over(RecordBatch::new_empty(replay.layout().schema.clone()))?.schema();
    let batches = ranges.into_iter().map(move |range| {
        let versions = with_todays_flags(&replay.rows(&range)?, &replay.layout().added, flags_horizon)?;
        query.over(versions)?.into_batch()
    });
    Ok(Rows::new(schema, batches))
}

struct AsOfQuery {
    session: Session,
    dimension: String,
    sql: String,
    time: ScalarValue,
}

impl AsOfQuery {
    fn run(&self) -> Result<Rows> {
        self.session.query_with(&self.sql, vec![self.time.clone()])
    }

    /// Runs it with `versions` in place of the dimension's table.
    fn over(&self, versions: RecordBatch) -> Result<Rows> {
        self.session.catalog.substitute(&self.dimension, versions)?;
        self.run()
    }
}

/// What was added, removed and changed between two times, column by column.
pub fn diff(config: &Config, budget: MemoryBudget, name: &str, from: &str, to: &str) -> Result<Rows> {
    needs_history(config, name)?;
    let dimension = LoadedDimension::open(config, name)?;
    let key = &dimension.state.key;
    let mut columns = dimension.value_columns();
    // A table of nothing but keys still has rows that come and go.
    if columns.is_empty() {
        columns = key.clone();
    }
    let mut parameters = vec![dimension.time(from)?, dimension.time(to)?];
    parameters.extend(columns.iter().map(|name| ScalarValue::from(name.as_str())));
    let sql = diff_sql(&dimension, &columns);
    let rows = Session::new(config, budget)?.query_with(&sql, parameters)?;

    let mut fields = Vec::new();
    for result in rows.schema().fields() {
        fields.push(field(diff_heading(result.name(), key), result.data_type().clone()));
    }
    let schema = Arc::new(Schema::new(fields));
    let renamed = rows.map({
        let schema = schema.clone();
        move |batch| Ok(RecordBatch::try_new(schema.clone(), batch?.columns().to_vec())?)
    });
    Ok(Rows::new(schema, renamed))
}

/// Its parameters are the two times, and then the names of the `columns`.
fn diff_sql(dimension: &LoadedDimension, columns: &[String]) -> String {
    let key = &dimension.state.key;
    let mut either_key = Vec::new();
    let mut named_key = Vec::new();
    for (index, name) in key.iter().enumerate() {
        let name = quote(name);
        either_key.push(format!("coalesce(earlier.{name}, later.{name}) AS _scd_key{index}"));
        named_key.push(format!("_scd_key{index} AS {name}"));
    }
    let names = (0..columns.len()).map(|index| format!("CAST(${} AS VARCHAR)", index + 3)).join(", ");
    let values = |side| list(columns, ", ", |name| format!("scd_text({side}.{name})"));
    fill(
        include_str!("../../sql/diff.sql"),
        &[
            ("dimension", &quote(dimension.name)),
            ("id", &quote(&dimension.added.id)),
            ("is_alive", &is_alive(&dimension.added, "version")),
            ("key", &list(key, ", ", str::to_owned)),
            ("either_key", &either_key.join(", ")),
            ("named_key", &named_key.join(", ")),
            ("same_key", &same_key(key)),
            ("positions", &(0..columns.len()).join(", ")),
            ("names", &names),
            ("earlier_values", &values("earlier")),
            ("later_values", &values("later")),
        ],
    )
}

/// The query's own columns start with an underscore, which they keep only if a key column has their name.
fn diff_heading<'a>(name: &'a str, key: &[String]) -> &'a str {
    match name.strip_prefix('_') {
        Some(plain) if !key.iter().any(|column| column == name || column == plain) => plain,
        _ => name,
    }
}
