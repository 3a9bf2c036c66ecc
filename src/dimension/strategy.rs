//! Decides whether a dimension needs a merge, and whether that can patch its files or must replace them.

use super::DimensionTable;
use super::pending::Schedule;
use super::plan::{MergeSettings, Strategy};
use super::shards::FileSizes;
use super::state::{DimensionState, FileKind};
use super::update::{UpdateMode, UpdateOptions};
use crate::error::Result;
use crate::journal::JournalSnapshot;
use crate::model::types::widest;
use crate::rules::{Layout, Rules};

/// Whether [`prepare_update`] would keep the stored rows that no new change concerns.
pub fn can_patch(
    table: &DimensionTable,
    journal: &JournalSnapshot,
    rules: &Rules,
    options: UpdateOptions,
) -> Result<bool> {
    Ok(settings(table, journal, rules, options)?.is_none_or(|settings| settings.strategy == Strategy::Patch))
}

/// `None` if there is nothing to do.
pub(super) fn settings(
    table: &DimensionTable,
    journal: &JournalSnapshot,
    rules: &Rules,
    options: UpdateOptions,
) -> Result<Option<MergeSettings>> {
    if !journal.exists() {
        return Ok(None);
    }
    let source = journal.state();
    let layout = Layout::new(rules, &source.key, journal.schema())?;
    let state = table.state().filter(|state| state.journal_id == source.id);
    let properties = table.next_properties();
    // Without deletion vectors, a load expects every current row in a live file, and none of them marked.
    let has_marked_before =
        table.has_deletion_vectors() || table.files().iter().any(|file| file.stats.kind == FileKind::Recent);
    let sizes = FileSizes {
        file_rows: options.budget.file_rows(journal.rows(), journal.bytes()),
        file_bytes: options.budget.file_bytes(),
    };
    // A compaction declares that it changes no row.
    let now = if options.mode == UpdateMode::Compact { None } else { Some(options.now) };
    let schedule = Schedule::new(journal, state, now)?;
    // Shards are cut for the new changes, and could not hold a flood of those that fall due.
    let stored_rows: usize = table.files().iter().map(|file| file.stats.rows).sum();
    let has_few_due = schedule.due_changes as usize <= sizes.file_rows.max(stored_rows / 4);
    let can_patch = |state: &DimensionState| {
        options.mode == UpdateMode::CatchUp
            && !table.was_altered()
            && (properties.has_deletion_vectors() || !has_marked_before)
            && state.revision == source.revision
            && state.erasures == source.erasures.count
            && state.derived_from == layout.derived_from()
            && has_few_due
            && keeps_its_columns(table, &layout, rules)
    };
    let strategy = match state {
        Some(state) if can_patch(state) => Strategy::Patch,
        Some(state) if has_same_keys(table, state, &layout) => Strategy::Replace,
        _ => Strategy::Discard,
    };
    let last_change_id = state.map_or(0, |state| state.last_change_id);
    let is_behind_dimensions =
        options.fact_keys.zip(state).is_some_and(|(facts, state)| facts.dimensions != state.dimensions);
    if strategy == Strategy::Patch
        && !is_behind_dimensions
        && last_change_id == source.last_change_id
        && *table.schema() == layout.schema
        && !schedule.is_due
    {
        return Ok(None);
    }
    Ok(Some(MergeSettings {
        rules: rules.clone(),
        strategy,
        last_change_id,
        sizes,
        schedule,
        has_facts: options.has_facts,
        lists_keys: properties.has_change_feed(),
        has_deletion_vectors: properties.has_deletion_vectors(),
    }))
}

/// Whether the table's files can stay: each of its columns is still there, in the same type.
fn keeps_its_columns(table: &DimensionTable, layout: &Layout, rules: &Rules) -> bool {
    table.schema().fields().iter().all(|stored| {
        let can_take_a_type = stored.data_type().is_null() && rules.unknown_value(stored.name()).is_none();
        let new = layout.schema.field_with_name(stored.name());
        new.is_ok_and(|new| can_take_a_type || stored.data_type() == new.data_type())
    })
}

/// Whether the key's values still sort as they did, which they do not once text has become numbers.
pub(super) fn has_same_keys(table: &DimensionTable, state: &DimensionState, layout: &Layout) -> bool {
    let sorts_the_same = |name: &String| {
        let Ok(stored) = table.schema().field_with_name(name) else { return false };
        let Ok(new) = layout.schema.field_with_name(name) else { return false };
        widest(stored.data_type(), new.data_type()).is_some()
    };
    state.key == layout.key && layout.key.iter().all(sorts_the_same)
}
