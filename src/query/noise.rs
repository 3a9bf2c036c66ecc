//! `scd noise`: which columns cause a dimension's versions.
//!
//! One query compares each version with the one before it, and counts for each tracked column how often it
//! changed. The columns that look like bookkeeping, by their names or their counts, are suggested as noise.

use itertools::Itertools;

use super::loaded_dimension::{LoadedDimension, needs_history};
use super::session::Session;
use super::shorthand::is_alive;
use crate::config::Config;
use crate::error::Result;
use crate::model::arrays::{integers, value_at};
use crate::model::budget::MemoryBudget;
use crate::model::names::sounds_like_noise;
use crate::model::sql_template::{fill, quote, same_key};
use crate::rules::Role;

/// Fewer versions than this are no evidence against a column.
const MIN_VERSIONS: i64 = 10;

/// Which columns cause a dimension's versions.
#[derive(Debug)]
#[non_exhaustive]
pub struct NoiseReport {
    /// The versions that follow another of the same life.
    pub versions: i64,
    /// The tracked columns, those that changed most often first.
    pub columns: Vec<ColumnNoise>,
    /// The dimension's `noise` list with the likeliest columns added; empty if there are none.
    pub suggestion: Vec<String>,
}

/// One column's part in a dimension's versions.
#[derive(Debug)]
#[non_exhaustive]
pub struct ColumnNoise {
    /// The column's name.
    pub name: String,
    /// The versions in which it changed.
    pub changed: i64,
    /// The versions in which nothing else did.
    pub alone: i64,
}

pub fn noise(config: &Config, budget: MemoryBudget, name: &str) -> Result<NoiseReport> {
    needs_history(config, name)?;
    let dimension = LoadedDimension::open(config, name)?;
    let replay = dimension.replay(None)?;
    let layout = replay.layout();
    let mut names = layout.names_where(|role| *role == Role::Tracked);
    names.retain(|name| dimension.table.schema().field_with_name(name).is_ok());
    if names.is_empty() {
        return Ok(NoiseReport { versions: 0, columns: Vec::new(), suggestion: Vec::new() });
    }
    let sql = counting_sql(&dimension, &names);
    let result = Session::new(config, budget)?.query_with(&sql, Vec::new())?.into_batch()?;
    let count =
        |index: usize| -> Result<i64> { Ok(value_at(&integers(result.column(index))?, 0).unwrap_or(0)) };

    let versions = count(0)?;
    let mut columns = Vec::new();
    for (index, name) in names.iter().enumerate() {
        columns.push(ColumnNoise {
            name: (*name).into(),
            changed: count(2 * index + 1)?,
            alone: count(2 * index + 2)?,
        });
    }
    columns.sort_by_key(|column| (-column.changed, -column.alone));

    let likely = likely_noise(&columns, versions);
    let mut suggestion = Vec::new();
    if !likely.is_empty() {
        let (_, settings) = config.dimension(name)?;
        suggestion = settings.noise.iter().chain(likely).unique().cloned().collect();
    }
    Ok(NoiseReport { versions, columns, suggestion })
}

/// Its one row has the number of versions, and then `changed` and `alone` for each of the `columns`.
fn counting_sql(dimension: &LoadedDimension, columns: &[&str]) -> String {
    let added = &dimension.added;
    let mut differences = Vec::new();
    let mut flags = Vec::new();
    let mut counts = Vec::new();
    for (index, name) in columns.iter().enumerate() {
        let name = quote(name);
        let flag = format!("c{index}");
        differences.push(format!("CAST((earlier.{name} IS DISTINCT FROM later.{name}) AS INT) AS {flag}"));
        counts.push(format!("sum({flag}), sum({flag} / greatest(total, 1))"));
        flags.push(flag);
    }
    fill(
        include_str!("../../sql/noise.sql"),
        &[
            ("dimension", &quote(dimension.name)),
            ("same_key", &same_key(&dimension.state.key)),
            ("valid_from", &quote(&added.valid_from)),
            ("valid_to", &quote(&added.valid_to)),
            ("is_current", &quote(&added.is_current)),
            ("earlier_is_alive", &is_alive(added, "earlier")),
            ("later_is_alive", &is_alive(added, "later")),
            ("differences", &differences.join(", ")),
            ("total", &flags.join(" + ")),
            ("counts", &counts.join(", ")),
        ],
    )
}

/// Columns that change together cause nothing alone, so names are tried before counts.
fn likely_noise(columns: &[ColumnNoise], versions: i64) -> Vec<&String> {
    let has_noisy_name = |column: &&ColumnNoise| column.changed > 0 && sounds_like_noise(&column.name);
    let causes_most_versions = |column: &&ColumnNoise| 2 * column.alone > versions.max(MIN_VERSIONS);
    let mut likely: Vec<_> = columns.iter().filter(has_noisy_name).collect();
    if likely.is_empty() {
        likely = columns.iter().filter(causes_most_versions).collect();
    }
    likely.into_iter().map(|column| &column.name).collect()
}
