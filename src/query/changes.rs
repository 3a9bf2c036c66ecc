//! `scd changes`: the rows that a dimension has gained, changed and lost since a load.
//!
//! The journal is replayed up to that load and up to the latest, and the two results are compared. That
//! only works while the history between them has not been rewritten, which the dimension's generation tells.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};

use super::Rows;
use super::loaded_dimension::{LoadedDimension, parse_time};
use super::past::visible_columns;
use super::verify::whole_rows;
use crate::config::Config;
use crate::dimension::{Pending, horizon_at, unknown_member_row};
use crate::error::{Error, Result};
use crate::model::arrays::{batch_of, unused_name};
use crate::model::budget::MemoryBudget;
use crate::model::types::timestamp;
use crate::rules::AddedColumns;

/// The rows, and the name of the load that they lead up to. `since` is such a name, or the time of a load.
pub fn changes(config: &Config, budget: MemoryBudget, name: &str, since: &str) -> Result<(Rows, String)> {
    let dimension = LoadedDimension::open(config, name)?;
    let state = &dimension.state;
    let replay = dimension.replay(None)?;
    let start = match LoadName::parse(since) {
        Some(load) => load,
        // A time says nothing of the generation, so it serves only while there has been just one.
        None => {
            let time = parse_time(config, name, since, &timestamp())?;
            let last_change_id = replay.journal().last_change_id_at(time)?;
            let journal = replay.journal().until(last_change_id);
            let pending = Pending::among(&journal, horizon_at(&journal, time).min(state.horizon()))?;
            let horizon = pending.map_or(i64::MAX, |pending| pending.horizon);
            LoadName { last_change_id: last_change_id.min(state.last_change_id), generation: 0, horizon }
        }
    };
    let journal = replay.journal().state();
    let is_in_step = journal.id == state.journal_id
        && journal.revision == state.revision
        && journal.erasures.count == state.erasures;
    if !is_in_step {
        return Err(
            Error::input(format!("`{name}` has yet to follow its journal")).with_hint("run `scd load`")
        );
    }
    let is_same_history =
        start.generation == state.generation && start.last_change_id <= state.last_change_id;
    if start.last_change_id != 0 && !is_same_history {
        let message = format!(
            "the history of `{name}` may have been rewritten since {since}, \
             by new rules, names or types, a retraction or an erasure"
        );
        return Err(Error::input(message)
            .with_hint("replace the copy with the rows of --since 0, and go on from their `_load`"));
    }

    let end = LoadName {
        last_change_id: state.last_change_id,
        generation: state.generation,
        horizon: state.horizon(),
    };
    let replay = replay.limited_to(state);
    let no_rows = RecordBatch::new_empty(replay.layout().schema.clone());
    let schema = differences(&no_rows, &no_rows, &dimension.added, end)?.schema();
    // No change makes this row, so no replay has it.
    let mut unknown_member = Vec::new();
    if state.rules.unknown_member && start.last_change_id == 0 {
        let row = unknown_member_row(replay.layout(), &state.rules)?;
        unknown_member.push(differences(&no_rows, &row, &dimension.added, end));
    }
    let batches = replay.ranges(budget)?.into_iter().map(move |range| {
        let (before, after) = replay.rows_changed_since(start.last_change_id, start.horizon, &range)?;
        differences(&before, &after, &replay.layout().added, end)
    });
    Ok((Rows::new(schema, unknown_member.into_iter().chain(batches)), end.to_string()))
}

/// Written as the id of the load's last change, and after a dot the dimension's generation if that is not 0.
/// While something is pending, an @ and the horizon follow.
#[derive(Clone, Copy)]
struct LoadName {
    last_change_id: i64,
    generation: u64,
    horizon: i64,
}

impl LoadName {
    fn parse(text: &str) -> Option<Self> {
        let (text, horizon) = match text.split_once('@') {
            Some((text, horizon)) => (text, horizon.parse().ok()?),
            None => (text, i64::MAX),
        };
        let (last_change_id, generation) = text.split_once('.').unwrap_or((text, "0"));
        Some(Self {
            last_change_id: last_change_id.parse().ok()?,
            generation: generation.parse().ok()?,
            horizon,
        })
    }
}

impl fmt::Display for LoadName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.last_change_id)?;
        if self.generation != 0 {
            write!(f, ".{}", self.generation)?;
        }
        if self.horizon != i64::MAX {
            write!(f, "@{}", self.horizon)?;
        }
        Ok(())
    }
}

/// Rows are matched by `scd_id`. Deletes come first, so that a consumer can apply them by key too.
fn differences(
    before: &RecordBatch,
    after: &RecordBatch,
    added: &AddedColumns,
    load: LoadName,
) -> Result<RecordBatch> {
    let old_ids = added.ids(before)?;
    let new_ids = added.ids(after)?;
    let mut unmatched: HashMap<_, _> = old_ids.values().iter().zip(whole_rows(before)?).collect();

    // Rows are numbered through `before` and on through `after`.
    let mut upserts = Vec::new();
    for (index, (id, fingerprint)) in new_ids.values().iter().zip(whole_rows(after)?).enumerate() {
        let row = (before.num_rows() + index) as u32;
        match unmatched.remove(id) {
            None => upserts.push((row, "insert")),
            Some(old_fingerprint) if old_fingerprint != fingerprint => upserts.push((row, "update")),
            Some(_) => {}
        }
    }
    let mut deletes = Vec::new();
    for (row, id) in old_ids.values().iter().enumerate() {
        if unmatched.contains_key(id) {
            deletes.push((row as u32, "delete"));
        }
    }
    let (indices, kinds): (Vec<_>, Vec<_>) = deletes.into_iter().chain(upserts).unzip();
    let both = concat_batches(after.schema_ref(), [before, after])?;
    let rows = take_record_batch(&both, &UInt32Array::from(indices))?;

    let kinds: ArrayRef = Arc::new(StringArray::from(kinds));
    let loads: ArrayRef = Arc::new(StringArray::new_repeated(load.to_string(), rows.num_rows()));
    let mut columns = vec![(unused_name(rows.schema_ref(), "_change"), kinds)];
    columns.extend(visible_columns(&rows));
    columns.push((unused_name(rows.schema_ref(), "_load"), loads));
    batch_of(columns)
}
