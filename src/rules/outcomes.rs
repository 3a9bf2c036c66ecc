//! Says what came of each change of a key, and whether it was late.
//!
//! A load adds these up to its counts, and `scd audit` lists them for one key.

use arrow::array::{Int64Array, RecordBatch};

use super::compare::StateComparer;
use super::fold::{Fold, Outcome};
use super::groups::{KeyGroup, KeyGroups};
use super::input::MergeInput;
use super::states::{states_of, with_derived};
use super::timeline::Step;
use crate::error::Result;
use crate::model::sorted::{KeyRange, KeySelection};

/// One change of a key, and what came of it.
pub struct ExplainedChange {
    /// The change's row; none for a truncate or a lapse.
    pub row: Option<u32>,
    pub id: i64,
    /// The time at which it took effect.
    pub effective: i64,
    pub outcome: Outcome,
    /// Whether it belongs before a change from an earlier load.
    pub late: bool,
}

/// The changes of `key` in order with their outcomes, and the states that they led to.
pub fn explain(input: &MergeInput, key: &[u8]) -> Result<(Vec<ExplainedChange>, RecordBatch)> {
    let (mut keys, states) = explain_keys(input, KeySelection::Range(&KeyRange::of(key)))?;
    Ok((keys.pop().unwrap_or_default(), states))
}

/// The same for each of the `wanted` keys that has changes.
pub fn explain_keys(
    input: &MergeInput,
    wanted: KeySelection,
) -> Result<(Vec<Vec<ExplainedChange>>, RecordBatch)> {
    let mut groups = KeyGroups::new(input)?;
    let states = states_of(input, &groups)?;
    let derived_states = with_derived(input.layout, &groups.changes, states.clone())?;
    let comparer = StateComparer::new(input, &groups.changes, &derived_states)?;
    groups.hold_back(&comparer);
    let is_wanted = |group: &&KeyGroup| {
        group.first_change().is_some_and(|row| wanted.contains(input.changes.keys.value(row as usize)))
    };
    let mut fold = Fold::new(input, &groups, &comparer);
    let mut keys = Vec::new();
    for group in groups.all().iter().filter(is_wanted) {
        fold.run(group);
        let mut changes: Vec<_> =
            explain_last_to_first(groups.steps(group), fold.outcomes(), &groups.changes.loaded_at).collect();
        changes.reverse();
        keys.push(changes);
    }
    Ok((keys, states))
}

/// It goes backwards because whether a change is late depends on those after it.
pub fn explain_last_to_first(
    steps: &[Step],
    outcomes: &[Outcome],
    loaded_at: &Int64Array,
) -> impl Iterator<Item = ExplainedChange> {
    let mut earliest_load = i64::MAX;
    steps.iter().zip(outcomes).rev().map(move |(step, &outcome)| {
        let mut late = false;
        // A change is not late for coming before one that was entered ahead of its time.
        if let Some(row) = step.row
            && outcome != Outcome::Pending
        {
            let load = loaded_at.value(row as usize);
            late = load > earliest_load && outcome != Outcome::Repeat;
            earliest_load = earliest_load.min(load);
        }
        ExplainedChange { row: step.row, id: step.id, effective: step.time, outcome, late }
    })
}
