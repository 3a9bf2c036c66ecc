//! The state that a dimension has after a merge.

use super::check::{changed_rules, hash_of_variables};
use super::moves;
use super::plan::{MergePlan, Strategy};
use super::state::DimensionState;
use super::strategy::has_same_keys;
use crate::error::{Error, ErrorKind, Result};
use crate::storage::{FileRef, Uploads, sidecar};

/// Without the moves and the log of ids.
pub fn next_state(plan: &MergePlan, now: i64) -> Result<DimensionState> {
    let source = plan.journal.state();
    let rules = &plan.settings.rules;
    let is_rewrite = plan.settings.strategy != Strategy::Patch;
    let mut generation = 0;
    if let Some(old) = plan.table.state() {
        let is_same_history = old.journal_id == source.id
            && old.revision == source.revision
            && old.erasures == source.erasures.count
            && changed_rules(old, rules)?.is_empty();
        generation = old.generation + u64::from(!is_same_history);
    }
    Ok(DimensionState {
        journal_id: source.id.clone(),
        revision: source.revision,
        last_change_id: source.last_change_id,
        loaded_at: source.loads.last().map(|load| load.loaded_at),
        key: source.key.clone(),
        rules: rules.clone(),
        variables: hash_of_variables(rules)?,
        updated_at: now,
        moves: Vec::new(),
        rewrites: plan.table.state().map_or(0, |old| old.rewrites + u64::from(is_rewrite)),
        id_log: Vec::new(),
        dimensions: plan.fact_keys.map(|facts| facts.dimensions.clone()).unwrap_or_default(),
        erasures: source.erasures.count,
        generation,
        pending: plan.settings.schedule.pending,
        derived_from: plan.layout.derived_from(),
        has_suggested_vectors: plan.table.state().is_some_and(|old| old.has_suggested_vectors),
    })
}

/// The files of the earlier moves, as far as they still mean something and can be read.
pub fn kept_moves(
    plan: &MergePlan,
    is_erasure: bool,
    uploads: &Uploads,
    damage: &mut Vec<Error>,
) -> Result<Vec<FileRef>> {
    let table = plan.table;
    let Some(old) = table.state() else { return Ok(Vec::new()) };
    if plan.settings.strategy == Strategy::Patch {
        return Ok(old.moves.clone());
    }
    if old.journal_id != plan.journal.state().id || !has_same_keys(table, old, &plan.layout) {
        return Ok(Vec::new());
    }
    let mut readable = DimensionState { moves: Vec::new(), ..old.clone() };
    for file in &old.moves {
        match sidecar::read(table.location(), &file.name) {
            Ok(_) => readable.moves.push(file.clone()),
            Err(error) if error.kind() == ErrorKind::Damaged => damage.push(error),
            Err(error) => return Err(error),
        }
    }
    if is_erasure || old.rules.names != plan.settings.rules.names {
        return moves::rewrite(
            table,
            &readable,
            &plan.layout.added,
            &plan.journal.forgotten_keys()?,
            uploads,
        );
    }
    Ok(readable.moves)
}
