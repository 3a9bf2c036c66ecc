//! A bootstrap's `keep_ids`: checks the history's own ids, and has the journal number its changes above them.

use rayon::prelude::*;

use super::batch::Batch;
use crate::error::{Error, Result};
use crate::journal::JournalSnapshot;
use crate::model::arrays::{column, integers};
use crate::model::change::{CHANGE_ID, KEPT_ID};
use crate::model::order::OrderedBytes;
use crate::rules::FIRST_IMPLIED_ID;

/// `history` has all the changes that the bootstrap gave.
pub fn reserve(history: &JournalSnapshot, batch: &mut Batch) -> Result<()> {
    if batch.appender().base().state().rows > 0 {
        return Err(Error::usage("`keep_ids` comes too late: the feed's changes have given out ids of their own")
            .with_hint("load the source as a new feed, or remove `keep_ids` and look the old ids up in old_ids.<dimension>"));
    }
    let mut ids = history.search(&[CHANGE_ID, KEPT_ID], |_, rows| {
        let ids = integers(column(&rows.batch, KEPT_ID)?)?;
        Ok(ids.iter().flatten().filter(|&id| id < FIRST_IMPLIED_ID).collect())
    })?;
    ids.par_sort_unstable();
    if let Some([id, _]) = ids.array_windows().find(|[a, b]| a == b) {
        return Err(Error::input(format!(
            "the history has the id {id} more than once:{}",
            places_of(history, *id)?
        ))
        .with_hint("with `keep_ids`, `id` must name a column that tells all versions apart"));
    }
    let state = batch.appender_mut().state_mut();
    state.last_change_id = state.last_change_id.max(ids.last().copied().unwrap_or(0));
    Ok(())
}

/// A line for each of the first keys that have a version with this id.
fn places_of(history: &JournalSnapshot, id: i64) -> Result<String> {
    let mut keys = history.search(&[CHANGE_ID, KEPT_ID], |_, rows| {
        let ids = integers(column(&rows.batch, KEPT_ID)?)?;
        let found = ids.iter().enumerate().filter(|(_, other)| *other == Some(id));
        Ok(found.map(|(row, _)| OrderedBytes::from(rows.keys.value(row))).collect())
    })?;
    keys.dedup();
    keys.iter().take(2).map(|key| history.describe_places_of(key)).collect()
}
