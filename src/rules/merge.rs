//! Runs the rules over a range of keys, and returns the edits that bring their stored rows up to date.

use arrow::array::RecordBatch;

use super::compare::StateComparer;
use super::counts::Counts;
use super::diff::{Diff, Edit};
use super::first_valid_from::FirstStarts;
use super::fold::Fold;
use super::groups::{KeyGroup, KeyGroups};
use super::input::{MergeInput, MergeScope};
use super::layout::Layout;
use super::moves::{IdChange, IdChanges};
use super::outcomes::explain_last_to_first;
use super::rows::RowBuilder;
use super::states::{states_of, with_derived};
use super::version::Version;
use crate::error::{Error, Result};
use crate::model::sorted::KeySelection;

pub struct MergeOutput {
    pub edits: Vec<Edit>,
    /// The rows that the edits refer to, in key order.
    pub fresh: RecordBatch,
    /// The rows to add to `moves.<dimension>`, if there are any.
    pub moves: Option<RecordBatch>,
    /// Empty unless the scope asks for them.
    pub id_changes: Vec<IdChange>,
    pub counts: Counts,
}

pub fn merge(input: &MergeInput, scope: &MergeScope) -> Result<MergeOutput> {
    let layout = input.layout;
    let mut groups = KeyGroups::new(input)?;
    let states = with_derived(layout, &groups.changes, states_of(input, &groups)?)?;
    let first_starts = FirstStarts::of(layout, &states)?;
    let comparer = StateComparer::new(input, &groups.changes, &states)?;
    groups.hold_back(&comparer);
    let mut fold = Fold::new(input, &groups, &comparer);
    let mut diff = Diff::new(layout, &groups.stored, groups.all().len());
    let mut id_changes = IdChanges::new(layout, &groups);
    let mut listed_id_changes = Vec::new();
    let mut stale_rows = 0;
    let mut counts = Counts::default();

    for key in groups.all() {
        if is_out_of_scope(key, input, scope) {
            continue;
        }
        fold.run(key);
        let mut may_alter_past = !key.is_in_order();
        if let Some(starts) = &first_starts {
            may_alter_past |= fold.backdate(starts)?;
        }
        check_open_end(layout, fold.versions())?;
        let stored_rows = if scope.replaces { &[] } else { groups.stored_rows(key) };
        let is_stale = is_stale(stored_rows, input, scope);
        diff.compare(stored_rows, fold.versions(), is_stale);
        stale_rows += u64::from(is_stale);
        if scope.lists_id_changes {
            listed_id_changes.extend(id_changes.first_change(key, fold.versions(), input));
        }

        for change in explain_last_to_first(groups.steps(key), fold.outcomes(), &groups.changes.loaded_at) {
            let is_new = change.id > input.last_change_id;
            let has_fallen_due = change.effective > input.horizons.old;
            if is_new || has_fallen_due {
                counts.record_outcome(&change);
            }
            if is_new {
                counts.record_arrival(&change);
                may_alter_past |=
                    scope.merged_until.is_some_and(|merged_until| change.effective < merged_until);
            }
        }
        let merged_until = if may_alter_past { scope.merged_until } else { None };
        id_changes.compare(key, fold.versions(), merged_until, &mut counts);
    }

    let stored = &input.stored.batch;
    let builder = RowBuilder {
        layout,
        states: &states,
        stored,
        previous: fold.previous(),
        read_stored: scope.read_stored,
    };
    let (edits, fresh) = diff.finish(&builder)?;
    let moves = id_changes.into_moves(&states, stored)?;
    counts.moves = stale_rows + moves.as_ref().map_or(0, |moves| moves.num_rows() as u64);
    Ok(MergeOutput { edits, fresh, moves, id_changes: listed_id_changes, counts })
}

/// Whether the fact with these stored rows needs other surrogate keys.
fn is_stale(stored_rows: &[u32], input: &MergeInput, scope: &MergeScope) -> bool {
    let Some(stale_keys) = scope.stale_keys else { return false };
    stored_rows
        .iter()
        .any(|&row| KeySelection::Keys(stale_keys).contains(input.stored.keys.value(row as usize)))
}

/// A version that reached `open_end` would pass for current, or end before it begins.
fn check_open_end(layout: &Layout, versions: &[Version]) -> Result<()> {
    if let Some(open_end) = layout.added.open_end
        && let Some(last) = versions.last()
        && last.valid_to.unwrap_or(last.valid_from) >= open_end.value()
    {
        return Err(Error::input(format!(
            "a change takes effect at or after `open_end`, which is {open_end}"
        ))
        .with_hint("make `open_end` later than any change, and run `scd rebuild`"));
    }
    Ok(())
}

/// Whether the key is in the input only because a key change takes values from it.
fn is_out_of_scope(key: &KeyGroup, input: &MergeInput, scope: &MergeScope) -> bool {
    !input.old_keys.is_empty()
        && key.first_change().is_some_and(|row| !scope.range.contains(input.changes.keys.value(row as usize)))
}
