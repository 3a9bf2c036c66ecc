//! Fact tables: the latest row of each key of a feed, with the ids that dimensions had at each row's time.
//!
//! A fact table is merged and written as a Type 1 dimension is. This layer adds what depends on other tables.
//! [`with_keys`] is the way in:
//!
//! 1. [`stale`] finds the stored rows whose ids are no longer right. It asks each dimension which of its keys
//!    have changed since the fact table last saw it, and looks only at their facts.
//! 2. The merge writes those rows and the feed's new changes, and has a [`resolver`] fill in their ids.
//!    That asks each dimension's [`index`], which keeps its [`versions`] in hash tables.

mod check;
mod dimensions;
mod index;
mod resolver;
mod stale;
mod versions;

use arrow::array::{BinaryArray, RecordBatch};

pub use self::check::check_options;
pub use self::dimensions::Dimensions;
pub use self::resolver::Resolvers;
use crate::dimension::{self, DimensionTable, FactKeys, UpdateMode, UpdateOptions};
use crate::error::Result;
use crate::journal::JournalSnapshot;
use crate::rules::{Layout, Rules};

/// Calls `merge` with the `options` that bring a fact table up to its `dimensions` as well as its journal.
///
/// The dimensions must have been opened after the table. Then a commit never takes it back to earlier ones.
pub fn with_keys<T>(
    table: &DimensionTable,
    journal: &JournalSnapshot,
    rules: &Rules,
    dimensions: &Dimensions,
    options: UpdateOptions,
    warnings: &mut Vec<String>,
    merge: impl FnOnce(UpdateOptions) -> Result<T>,
) -> Result<T> {
    if !journal.exists() {
        return merge(options);
    }
    let layout = Layout::new(rules, journal.key(), journal.schema())?;
    let resolvers = Resolvers::new(&layout, dimensions)?;
    // The ids are looked up in this process, so the shards are merged here too.
    let mut options = UpdateOptions { runner: None, budget: dimensions.rest_of(options.budget), ..options };

    let mut stale_keys = BinaryArray::new_null(0);
    if dimension::can_patch(table, journal, rules, options)? {
        let most_rows = options.budget.read_bytes() / journal.bytes_per_row();
        match stale::find(table, &layout, &resolvers, most_rows)? {
            Some(keys) => stale_keys = keys,
            None => options.mode = UpdateMode::Rebuild,
        }
    }
    let look_up = |rows: &RecordBatch| resolvers.look_up(rows);
    let fact_keys = FactKeys { dimensions: dimensions.content_hashes(), stale_keys, look_up: &look_up };
    let merged = merge(UpdateOptions { fact_keys: Some(&fact_keys), ..options })?;
    warnings.extend(resolvers.warnings());
    Ok(merged)
}
