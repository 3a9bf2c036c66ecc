//! Turns changes into states by filling in the values that they did not send.
//!
//! A change may leave out an unchanged TOAST value, the NULLs of a `partial` feed, or a column that its
//! file lacks. Such a value is NULL in the journal, and the metadata columns tell it from a real NULL.
//! It is filled from the state before the change, which for a key change is that of the old key.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow::array::{Array, AsArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int32Type;

use super::groups::KeyGroups;
use super::input::MergeInput;
use super::layout::Layout;
use super::rows::fetch_values;
use super::version::RowRef;
use crate::error::Result;
use crate::model::arrays::{column, find_column};
use crate::model::change::{ChangeColumns, EVERY_NULL, KNOWN, UNSENT};
use crate::model::order::OrderedBytes;
use crate::model::sorted::{rows_of_key, seek};

/// The old key of each key change that needs one, by the change's id.
pub type OldKeys = HashMap<i64, OrderedBytes>;

/// Which changes may have left values unsent: a quick test that looks at no values.
pub fn may_lack_values(layout: &Layout, changes: &RecordBatch) -> Result<BooleanBuffer> {
    let lists = column(changes, UNSENT)?;
    let known = column(changes, KNOWN)?.as_primitive::<Int32Type>();
    let Some(has_list) = lists.nulls() else { return Ok(BooleanBuffer::new_set(lists.len())) };

    let columns = layout.source_columns.len() as i32;
    let mut predates_a_column = BooleanBuffer::collect_bool(known.len(), |row| known.values()[row] < columns);
    if let Some(is_counted) = known.nulls() {
        predates_a_column = &predates_a_column & is_counted.inner();
    }
    Ok(&predates_a_column | has_list.inner())
}

/// Which values of a batch of changes were not sent.
pub struct UnsentValues(Vec<UnsentColumn>);

struct UnsentColumn {
    /// The column's index in the batch.
    index: usize,
    /// Set for the changes that did not send it.
    rows: BooleanBuffer,
}

impl UnsentValues {
    pub fn of(layout: &Layout, changes: &RecordBatch) -> Result<Self> {
        let candidates = may_lack_values(layout, changes)?;
        if candidates.count_set_bits() == 0 {
            return Ok(Self(Vec::new()));
        }
        let schema = changes.schema_ref();
        let metadata = ChangeColumns::of(changes)?;
        let lists = column(changes, UNSENT)?.as_string::<i32>();
        let known = column(changes, KNOWN)?.as_primitive::<Int32Type>();
        let nulls: Vec<_> = changes.columns().iter().map(|values| values.logical_nulls()).collect();
        let oldest_first: Vec<_> =
            layout.source_columns.iter().map(|name| find_column(schema, name)).collect();

        // A batch has few distinct lists, so each is parsed once.
        let mut parsed_lists: foldhash::HashMap<&str, Vec<usize>> = Default::default();
        parsed_lists.insert(EVERY_NULL, oldest_first.iter().flatten().copied().collect());
        let mut masks: Vec<Option<BooleanBufferBuilder>> = schema.fields().iter().map(|_| None).collect();

        let needs_values =
            |&row: &usize| metadata.op(row).has_values() || metadata.keeps_values_of_deleted_row(row);
        for row in candidates.set_indices().filter(needs_values) {
            let list = if lists.is_valid(row) { lists.value(row) } else { "[]" };
            let listed = match parsed_lists.entry(list) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(columns_in_list(list, changes)?),
            };
            let known_columns =
                if known.is_valid(row) { known.value(row) as usize } else { oldest_first.len() };
            let added_later = oldest_first.iter().skip(known_columns).flatten();
            for &index in listed.iter().chain(added_later) {
                if nulls[index].as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    masks[index].get_or_insert_with(|| empty_mask(changes.num_rows())).set_bit(row, true);
                }
            }
        }

        let mut columns = Vec::new();
        for (index, mask) in masks.into_iter().enumerate() {
            if let Some(mut mask) = mask {
                columns.push(UnsentColumn { index, rows: mask.finish() });
            }
        }
        Ok(Self(columns))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The columns that some change did not send.
    pub fn names(&self, changes: &RecordBatch) -> Vec<String> {
        self.0.iter().map(|column| changes.schema_ref().field(column.index).name().clone()).collect()
    }
}

fn columns_in_list(list: &str, changes: &RecordBatch) -> Result<Vec<usize>> {
    let names: Vec<String> = serde_json::from_str(list)?;
    Ok(names.iter().filter_map(|name| find_column(changes.schema_ref(), name)).collect())
}

fn empty_mask(rows: usize) -> BooleanBufferBuilder {
    let mut mask = BooleanBufferBuilder::new(rows);
    mask.append_n(rows, false);
    mask
}

/// The state after each change: the same rows and columns, with every value filled in.
pub fn states_of(input: &MergeInput, groups: &KeyGroups) -> Result<RecordBatch> {
    let changes = &input.changes.batch;
    if input.unsent.is_empty() {
        return Ok(changes.clone());
    }
    let mut before = states_before(groups);
    follow_key_changes(input, &groups.changes, &mut before);

    let mut columns = changes.columns().to_vec();
    for unsent in &input.unsent.0 {
        let name = changes.schema_ref().field(unsent.index).name();
        let stored = input.stored.batch.column_by_name(name);
        let sources = value_sources(&unsent.rows, &before);
        columns[unsent.index] = fetch_values(changes.column(unsent.index), stored, None, &sources)?;
    }
    Ok(RecordBatch::try_new(changes.schema(), columns)?)
}

/// The `states` with the columns of the dimension's `derive`.
pub fn with_derived(layout: &Layout, changes: &ChangeColumns, states: RecordBatch) -> Result<RecordBatch> {
    if layout.derived.is_empty() {
        return Ok(states);
    }
    let has_values = BooleanBuffer::collect_bool(changes.len(), |row| changes.op(row).has_values());
    layout.derived.apply_where(states, &has_values.into())
}

/// For each change, the state of its key just before it.
fn states_before(groups: &KeyGroups) -> Vec<RowRef> {
    let mut before = vec![RowRef::Null; groups.changes.len()];
    for key in groups.all() {
        let mut state = match groups.resumed_rows(key).last() {
            Some(&row) if !groups.stored.is_deleted(row) => RowRef::Stored(row),
            _ => RowRef::Null,
        };
        let mut last_row = state;
        for step in groups.steps(key) {
            if let Some(row) = step.row {
                let looks_past_delete = groups.changes.keeps_values_of_deleted_row(row as usize);
                before[row as usize] = if looks_past_delete { last_row } else { state };
            }
            last_row = step.row.map_or(RowRef::Null, RowRef::State);
            state = step.state().map_or(RowRef::Null, |row| RowRef::State(row as u32));
        }
    }
    before
}

/// A key change is a delete and an insert with one sequence. The insert starts from what was deleted.
fn follow_key_changes(input: &MergeInput, changes: &ChangeColumns, before: &mut [RowRef]) {
    let keys = &input.changes.keys;
    for insert in changes.inheriting_rows() {
        let insert_id = changes.ids.value(insert);
        let Some(old_key) = input.old_keys.get(&insert_id) else { continue };
        // If the delete was delivered twice, only the first had a state to end.
        let deletes = rows_of_key(keys, seek(keys, 0, old_key), old_key).filter(|&row| {
            !changes.op(row).has_values()
                && changes.sequences.value(row) == changes.sequences.value(insert)
                && before[row] != RowRef::Null
        });
        // The delete normally arrives right before its insert.
        let nearest = deletes.min_by_key(|&row| changes.ids.value(row).abs_diff(insert_id - 1));
        if let Some(delete) = nearest {
            before[insert] = before[delete];
        }
    }
}

/// For each change, the row that has its value of one column: its own, or the last before it that sent one.
fn value_sources(unsent: &BooleanBuffer, before: &[RowRef]) -> Vec<RowRef> {
    let mut sources: Vec<_> = (0..before.len() as u32).map(RowRef::State).collect();
    let mut passed = Vec::new();
    for start in unsent.set_indices() {
        let mut source = RowRef::State(start as u32);
        while let RowRef::State(row) = source
            && unsent.value(row as usize)
        {
            let row = row as usize;
            let was_visited = sources[row] != source;
            if was_visited {
                source = sources[row];
                break;
            }
            // Marking the row as visited ends the walk even if key changes form a cycle.
            sources[row] = RowRef::Null;
            passed.push(row);
            source = before[row];
        }
        for row in passed.drain(..) {
            sources[row] = source;
        }
    }
    sources
}
