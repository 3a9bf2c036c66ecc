//! What a file speaks of when a dimension is compared with it, for a feed with `scope` or `extract_by`.

use std::collections::HashSet;

use super::past::TableAtTime;
use super::scope::Scope;
use super::several::keep_all_rows;
use crate::error::{Error, Result};
use crate::journal::JournalSnapshot;
use crate::load::batch::Batch;
use crate::model::arrays::{column, find_column, integers};
use crate::model::change::TIME;
use crate::model::sorted::{KeyRange, SortedBatch};

/// The latest extract in a file.
pub struct LatestExtract {
    time: i64,
    scope: Scope,
    scope_columns: Vec<String>,
    /// The journal tells each key's scope, since a dimension need not have those columns.
    table: TableAtTime,
}

impl LatestExtract {
    /// Has the batch note the times and scopes of the rows that it is about to read.
    pub fn prepare(batch: &mut Batch) -> Result<()> {
        if batch.feed().has_scope_or_extract_by() {
            keep_all_rows(batch)?;
        }
        Ok(())
    }

    /// `None` if the batch's rows are simply the whole table.
    pub fn of(batch: &mut Batch, journal: JournalSnapshot) -> Result<Option<Self>> {
        let Some((time, values)) = batch.take_scopes().pop_last() else { return Ok(None) };
        let feed = batch.feed();
        let schema = batch.appender().schema();
        let is_delivered = |name: &str| {
            find_column(&schema, name)
                .is_some_and(|index| batch.appender().was_delivered(schema.field(index).name()))
        };
        if let Some(name) = feed.scope.iter().find(|name| !is_delivered(name)) {
            return Err(Error::input(format!("no row to compare with has a column `{name}`"))
                .with_hint("every extract needs the columns of `scope`"));
        }
        Ok(Some(Self {
            time,
            scope: Scope::new(feed, values),
            scope_columns: feed.scope.to_vec(),
            table: TableAtTime::new(journal, i64::MAX, batch.context().command.budget)?,
        }))
    }

    /// Leaves out those of the file's `rows` that are of earlier extracts.
    pub fn own_rows(&self, rows: SortedBatch) -> Result<SortedBatch> {
        let times = integers(column(&rows.batch, TIME)?)?;
        rows.filter(|row| times.value(row) == self.time)
    }

    /// Leaves out those of a dimension's `current` rows that are neither in the scope nor among `own_rows`.
    pub fn covered_rows(
        &self,
        current: SortedBatch,
        own_rows: &SortedBatch,
        range: &KeyRange,
    ) -> Result<SortedBatch> {
        if self.scope_columns.is_empty() {
            return Ok(current);
        }
        let outside = self.table.keys_outside(&self.scope, &self.scope_columns, range)?;
        let mut uncovered: HashSet<_> = outside.keys.iter().flatten().collect();
        for key in own_rows.keys.iter().flatten() {
            uncovered.remove(key);
        }
        current.filter(|row| !uncovered.contains(current.keys.value(row)))
    }
}
