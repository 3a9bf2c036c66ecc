//! `scd noise`: which columns cause a dimension's versions.
//!
//! It compares each version with the one before it, and counts for each tracked column how often it
//! changed. The columns that look like bookkeeping, by their names or their counts, are suggested as noise.
//! This is not done in SQL, since planning a query takes time with the square of its columns.

use arrow::array::make_comparator;
use arrow::compute::SortOptions;
use itertools::Itertools;
use rayon::prelude::*;

use super::loaded_dimension::{LoadedDimension, needs_history};
use super::verify::ranges_at_once;
use crate::config::Config;
use crate::dimension::read_range;
use crate::error::Result;
use crate::model::arrays::{column, value_at};
use crate::model::budget::MemoryBudget;
use crate::model::names::sounds_like_noise;
use crate::model::sorted::{KeyRange, SortedBatch, key_groups};
use crate::rules::{AddedColumns, Role};

/// Fewer versions than this are no evidence against a column.
const MIN_VERSIONS: i64 = 10;

/// Which columns cause a dimension's versions.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct NoiseReport {
    /// The versions that follow another of the same life.
    pub versions: i64,
    /// The tracked columns, those that changed most often first.
    pub columns: Vec<ColumnNoise>,
    /// The dimension's `noise` list with the likeliest columns added; empty if there are none.
    pub suggestion: Vec<String>,
    /// Those of them that the option `columns` names, and that must be taken out of it.
    pub named_in_columns: Vec<String>,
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
        return Ok(NoiseReport::default());
    }
    let mut versions = 0;
    let mut columns: Vec<_> =
        names.iter().map(|name| ColumnNoise { name: (*name).into(), changed: 0, alone: 0 }).collect();
    for ranges in replay.ranges(budget)?.chunks(ranges_at_once()) {
        let counted = ranges.par_iter().map(|range| count_in_range(&dimension, &names, range));
        for (range_versions, range_columns) in counted.collect::<Result<Vec<_>>>()? {
            versions += range_versions;
            for (total, part) in columns.iter_mut().zip(range_columns) {
                total.changed += part.changed;
                total.alone += part.alone;
            }
        }
    }
    columns.sort_by_key(|column| (-column.changed, -column.alone));

    let likely = likely_noise(&columns, versions);
    let (_, settings) = config.dimension(name)?;
    let listed = dimension.state.rules.columns.as_ref();
    let is_named = |name: &&String| listed.is_some_and(|listed| listed.has(name));
    let named_in_columns = likely.iter().copied().filter(is_named).cloned().collect();
    let mut suggestion = Vec::new();
    if !likely.is_empty() {
        suggestion = settings.noise.iter().chain(likely).unique().cloned().collect();
    }
    Ok(NoiseReport { versions, columns, suggestion, named_in_columns })
}

/// The number of versions in `range` that follow another, and the part that each of the columns has in them.
fn count_in_range(
    dimension: &LoadedDimension,
    names: &[&str],
    range: &KeyRange,
) -> Result<(i64, Vec<ColumnNoise>)> {
    let key = &dimension.state.key;
    let rows = SortedBatch::sort(read_range(&dimension.table, key, range)?, key)?;
    let steps = steps(&rows, &dimension.added)?;
    let mut columns = Vec::new();
    let mut causes = vec![Cause::Nothing; steps.len()];
    for (index, name) in names.iter().enumerate() {
        let values = column(&rows.batch, name)?;
        let mut changed = 0;
        if !values.data_type().is_null() {
            let compare = make_comparator(values, values, SortOptions::default())?;
            for (step, cause) in steps.iter().zip(&mut causes) {
                if compare(step.earlier, step.later).is_ne() {
                    changed += 1;
                    *cause = if *cause == Cause::Nothing { Cause::Column(index) } else { Cause::Several };
                }
            }
        }
        columns.push(ColumnNoise { name: (*name).into(), changed, alone: 0 });
    }
    for cause in causes {
        if let Cause::Column(index) = cause {
            columns[index].alone += 1;
        }
    }
    Ok((steps.len() as i64, columns))
}

/// The rows of a version and of the one that follows it in the same life.
struct Step {
    earlier: usize,
    later: usize,
}

/// What has changed in a step.
#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Nothing,
    Column(usize),
    Several,
}

fn steps(rows: &SortedBatch, added: &AddedColumns) -> Result<Vec<Step>> {
    let Some(ends) = added.ends(&rows.batch)? else { return Ok(Vec::new()) };
    let starts = added.starts(&rows.batch)?;
    let deleted = added.deleted_flags(&rows.batch);
    let mut steps = Vec::new();
    for key_rows in key_groups(&rows.keys).filter(|key_rows| key_rows.len() > 1) {
        let alive = key_rows.filter(|&row| deleted.is_none_or(|deleted| !deleted.value(row)));
        for (earlier, later) in alive.sorted_by_key(|&row| starts.value(row)).tuple_windows() {
            if value_at(&ends, earlier) == Some(starts.value(later)) {
                steps.push(Step { earlier, later });
            }
        }
    }
    Ok(steps)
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
