//! Whether a dimension can carry on from where it stands, or needs a rebuild.

use xxhash_rust::xxh3::xxh3_64;

use super::state::FileKind;
use super::{DimensionState, DimensionTable};
use crate::error::{Error, Result};
use crate::journal::JournalSnapshot;
use crate::model::template::Template;
use crate::rules::{Layout, Rules};

/// Refuses to carry on from a table that other rules or another journal have made.
pub fn check(table: &DimensionTable, name: &str, journal: &JournalSnapshot, rules: &Rules) -> Result<()> {
    let Some(state) = table.state() else { return Ok(()) };
    let rebuild = format!(
        "`scd rebuild {name} --dry-run` shows what a rebuild would do, and `scd rebuild {name}` does it"
    );
    let changes = changed_rules(state, rules)?;
    if !changes.is_empty() {
        let message = format!("the rules have changed since the table was built ({})", changes.join("; "));
        return Err(Error::usage(message).with_hint(rebuild));
    }
    if journal.state().id != state.journal_id {
        return Err(Error::storage("the table was built from another journal than the feed has now")
            .with_hint(format!(
                "put the old journal back, or let the present one replace the table's history: {rebuild}"
            )));
    }
    let has_other_changes = match state.loaded_at {
        Some(time) => journal.until(state.last_change_id).has_loaded_after(time)?,
        None => false,
    };
    if journal.state().last_change_id < state.last_change_id || has_other_changes {
        return Err(Error::storage(
            "the table has changes that its journal lacks, so the journal must have been restored",
        )
        .with_hint(rebuild));
    }
    // Under the same rules, only a new revision of the journal takes a column away.
    if state.revision == journal.state().revision
        && let Ok(layout) = Layout::new(rules, journal.key(), journal.schema())
        && let Some(added) =
            table.schema().fields().iter().find(|field| layout.schema.index_of(field.name()).is_err())
    {
        return Err(Error::storage(format!(
            "another engine has added the column `{}`, which scd cannot fill",
            added.name()
        ))
        .with_hint(format!("keep it in a table of its own, joined by scd_id; to drop it, {rebuild}")));
    }
    Ok(())
}

/// See [`DimensionState::variables`].
pub(super) fn hash_of_variables(rules: &Rules) -> Result<Option<u32>> {
    let expanded = rules.expressions().map(Template::expand).collect::<Result<Vec<_>>>()?;
    if rules.expressions().map(Template::as_written).eq(&expanded) {
        return Ok(None);
    }
    Ok(Some(xxh3_64(expanded.join("\n").as_bytes()) as u32))
}

/// Storage format 1 has the values of variables in a table's state. This keeps them out of its next commit.
pub fn hide_variables(table: &mut DimensionTable, rules: &Rules) -> Result<()> {
    let Some(state) = table.state_mut().filter(|state| state.variables.is_none()) else { return Ok(()) };
    if has_expanded_condition(state, rules)? {
        state.rules.apply_when = rules.apply_when.clone();
        state.variables = hash_of_variables(&state.rules)?;
    }
    Ok(())
}

/// Whether the table's `apply_when` is that of `rules`, with the values of its variables filled in.
fn has_expanded_condition(state: &DimensionState, rules: &Rules) -> Result<bool> {
    let Some(condition) = &rules.apply_when else { return Ok(false) };
    let stored = state.rules.apply_when.as_ref().map(|stored| stored.as_written());
    Ok(stored == Some(&condition.expand()?))
}

/// How `rules` differ from those that the table was built under.
pub(super) fn changed_rules(state: &DimensionState, rules: &Rules) -> Result<Vec<String>> {
    let variables = hash_of_variables(rules)?;
    let mut stored = state.rules.clone();
    let mut changes = Vec::new();
    if variables.is_some() && state.variables.is_none() && rules.derive.is_empty() && !rules.is_joined() {
        // Storage format 1 has the values themselves, which must not reach a message.
        stored.apply_when = rules.apply_when.clone();
        if !has_expanded_condition(state, rules)? {
            changes.push("apply_when".into());
        }
    } else if variables != state.variables && stored.expressions().eq(rules.expressions()) {
        let options = if rules.is_joined() {
            "join, derive or apply_when"
        } else if rules.derive.is_empty() {
            "apply_when"
        } else {
            "derive or apply_when"
        };
        changes.push(format!("a variable in {options} has another value"));
    }
    changes.extend(rules.changes_from(&stored));
    Ok(changes)
}

/// Whether writing the table anew would make it much tidier: many rows are marked or lie outside their
/// sorted place, or it has many small files.
pub fn is_scattered(table: &DimensionTable) -> bool {
    let mut rows = 0;
    let mut misplaced = 0;
    let mut fullest = 1;
    for file in table.files() {
        rows += file.unmarked_rows();
        misplaced += file.stats.appended + file.file.marked_rows();
        if file.stats.kind == FileKind::Recent {
            misplaced += file.unmarked_rows();
        }
        fullest = fullest.max(file.stats.rows);
    }
    10 * misplaced > rows || table.files().len() > 3 * rows.div_ceil(fullest)
}
