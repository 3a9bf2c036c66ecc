//! Brings stored columns in line with the feed's options: a new entry of `rename`, or a newly declared type.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::Int32Type;
use indexmap::IndexMap;

use super::columns::{place_in, widened};
use super::rewrite::JournalCommit;
use super::{Journal, JournalState};
use crate::error::{Error, Result};
use crate::model::arrays::{batch_of, column, column_names, field, named_columns, same_name, with_column};
use crate::model::budget::MemoryBudget;
use crate::model::change::{KNOWN, UNSENT, edit_unsent};
use crate::model::sorted::SortedBatch;
use crate::model::types::{type_name, widest};
use crate::source::SourcePosition;
use crate::storage::Operation;

type Convert<'a> = dyn Fn(&str, &ArrayRef) -> Result<ArrayRef> + Sync + 'a;

/// One entry of `rename`, as it applies to the columns that the entries before it have left.
struct Rename<'a> {
    old: &'a str,
    new: &'a str,
    /// The column that gets the new name.
    column: usize,
    /// If the source's column was renamed before the feed said so, both names are stored. This is the younger.
    joined_column: Option<usize>,
}

impl Journal {
    /// `convert` gives a column's values the type that is declared for a name, if there is one.
    pub fn rename_columns(
        &mut self,
        rename: &IndexMap<String, String>,
        budget: MemoryBudget,
        convert: &Convert,
    ) -> Result<()> {
        let Some(state) = self.state() else { return Ok(()) };
        let renames = pending_renames(column_names(self.schema()), state, rename);
        if renames.is_empty() {
            return Ok(());
        }
        let mut state = state.clone();
        for rename in &renames {
            rename.note_in(&mut state);
        }
        let edit = |mut batch| {
            for rename in &renames {
                batch = rename.apply(batch, state.source.as_ref(), convert)?;
            }
            Ok(batch)
        };
        let mut commit = self.edit_columns(Operation::Update("rename"), &state.key, budget, edit)?;
        commit.renamed = state.renamed.clone();
        commit.state = JournalState { revision: commit.state.revision, ..state };
        self.table.commit(commit)
    }

    /// Passes the stored values of some text columns through `convert`, which gives them their declared type.
    pub fn retype_columns(
        &mut self,
        names: &[String],
        budget: MemoryBudget,
        convert: &Convert,
    ) -> Result<()> {
        let Some(state) = self.state() else { return Ok(()) };
        if names.is_empty() {
            return Ok(());
        }
        if state.erasures.count > 0
            && let Some(name) = names.iter().find(|name| state.key.contains(name))
        {
            return Err(Error::usage(format!(
                "the key column `{name}` cannot change its type, since forgotten keys would come back"
            ))
            .with_hint("declare it as string"));
        }
        let edit = |batch: RecordBatch| {
            let mut columns = Vec::new();
            for (name, array) in named_columns(&batch) {
                let array = if names.contains(&name) { convert(&name, &array)? } else { array };
                columns.push((name, array));
            }
            batch_of(columns)
        };
        let commit = self.edit_columns(Operation::Update("a declared type"), &state.key, budget, edit)?;
        self.table.commit(commit)
    }

    /// Rewrites all changes with other columns. `key` names the key's columns after the `edit`.
    fn edit_columns(
        &self,
        operation: Operation,
        key: &[String],
        budget: MemoryBudget,
        edit: impl Fn(RecordBatch) -> Result<RecordBatch> + Sync,
    ) -> Result<JournalCommit> {
        // A key that gains a type sorts in another way.
        let mut commit = self
            .rewrite(operation, &self.snapshot(), budget, |rows| SortedBatch::sort(edit(rows.batch)?, key))?;
        commit.schema = edit(RecordBatch::new_empty(self.schema().clone()))?.schema();
        commit.state.revision += 1;
        Ok(commit)
    }
}

/// The entries of `rename` that concern a stored column, and have not been applied.
fn pending_renames<'a>(
    mut names: Vec<String>,
    state: &JournalState,
    rename: &'a IndexMap<String, String>,
) -> Vec<Rename<'a>> {
    let mut renames = Vec::new();
    for (old, new) in rename.iter().filter(|(old, _)| !state.renamed.contains_key(&old.to_lowercase())) {
        let index_of = |wanted| names.iter().position(|name| same_name(name, wanted));
        let Some(from) = index_of(old) else { continue };
        let mut column = from;
        let mut joined_column = None;
        if let Some(to) = index_of(new) {
            // In a chain or a swap, the name that is stored is about to mean another column.
            if to == from || rename.keys().any(|name| same_name(name, new)) {
                continue;
            }
            column = from.min(to);
            joined_column = Some(from.max(to));
        }
        names[column].clone_from(new);
        if let Some(joined_column) = joined_column {
            names.remove(joined_column);
        }
        renames.push(Rename { old, new, column, joined_column });
    }
    renames
}

impl Rename<'_> {
    fn note_in(&self, state: &mut JournalState) {
        let new_name =
            |name: &String| if same_name(name, self.old) { self.new.to_owned() } else { name.clone() };
        state.key = state.key.iter().map(new_name).collect();
        if let Some(thinned) = &mut state.thinned {
            thinned.ignored = thinned.ignored.iter().map(new_name).collect();
            thinned.lost = thinned.lost.iter().map(new_name).collect();
        }
        if let Some(joined_column) = self.joined_column {
            for column_count in state.extracts.values_mut() {
                if *column_count > joined_column {
                    *column_count -= 1;
                }
            }
        }
        state.renamed.insert(self.old.to_lowercase(), self.new.into());
    }

    fn apply(
        &self,
        mut changes: RecordBatch,
        source: Option<&SourcePosition>,
        convert: &Convert,
    ) -> Result<RecordBatch> {
        if let Some(joined_column) = self.joined_column {
            changes = self.in_declared_type(changes, joined_column, convert)?;
            changes = join_columns(&changes, self.column, joined_column, source)?;
        }
        let mut names = column_names(changes.schema_ref());
        let old = std::mem::replace(&mut names[self.column], self.new.into());
        let changes = edit_unsent_lists(&changes, |_, list| {
            for name in list.iter_mut().filter(|name| same_name(name, &old)) {
                *name = self.new.into();
            }
        })?;
        batch_of(names.into_iter().zip(changes.into_parts().1))
    }

    /// A column that came in CSV under a name without a declared type was stored as text.
    fn in_declared_type(
        &self,
        changes: RecordBatch,
        joined_column: usize,
        convert: &Convert,
    ) -> Result<RecordBatch> {
        let (schema, mut arrays, _) = changes.into_parts();
        if widest(arrays[self.column].data_type(), arrays[joined_column].data_type()).is_none() {
            for index in [self.column, joined_column] {
                arrays[index] = convert(self.new, &arrays[index])?;
            }
        }
        batch_of(column_names(&schema).into_iter().zip(arrays))
    }
}

fn edit_unsent_lists(changes: &RecordBatch, edit: impl Fn(usize, &mut Vec<String>)) -> Result<RecordBatch> {
    let lists = column(changes, UNSENT)?.as_string::<i32>();
    with_column(changes, UNSENT, Arc::new(edit_unsent(lists, edit)))
}

/// Folds the column at `younger` into the one at `older`. A value is unsent only if it was in both.
fn join_columns(
    changes: &RecordBatch,
    older: usize,
    younger: usize,
    source: Option<&SourcePosition>,
) -> Result<RecordBatch> {
    let values = joined_values(changes, older, younger, source)?;
    let older_name = changes.schema_ref().field(older).name();
    let younger_name = changes.schema_ref().field(younger).name();
    let known = column(changes, KNOWN)?.as_primitive::<Int32Type>();
    let changes = edit_unsent_lists(changes, |row, list| {
        let lacks_younger = list.iter().any(|name| same_name(name, younger_name))
            || (known.is_valid(row) && known.value(row) <= younger as i32);
        list.retain(|name| !same_name(name, younger_name) && (lacks_younger || !same_name(name, older_name)));
    })?;
    let known = known.unary::<_, Int32Type>(|count| if count > younger as i32 { count - 1 } else { count });
    let (schema, mut arrays, _) = with_column(&changes, KNOWN, Arc::new(known))?.into_parts();
    let mut names = column_names(&schema);
    arrays[older] = values;
    arrays.remove(younger);
    names.remove(younger);
    batch_of(names.into_iter().zip(arrays))
}

fn joined_values(
    changes: &RecordBatch,
    older: usize,
    younger: usize,
    source: Option<&SourcePosition>,
) -> Result<ArrayRef> {
    let older_field = changes.schema_ref().field(older);
    let younger_field = changes.schema_ref().field(younger);
    let refusal = |reason: String| {
        Error::usage(format!(
            "`rename` cannot make one column of `{}` and `{}`: {reason}",
            older_field.name(),
            younger_field.name()
        ))
        .with_hint("rename it to a name that the journal does not have")
    };
    let Some(common_type) = widest(older_field.data_type(), younger_field.data_type()) else {
        let error = refusal(format!(
            "they are {} and {}",
            type_name(older_field.data_type()),
            type_name(younger_field.data_type())
        ));
        return Err(error.with_hint("declare the type of the new name in `types`"));
    };
    let common = field(older_field.name(), common_type);
    let older = widened(changes, changes.column(older), &common, source)?;
    let younger = widened(changes, changes.column(younger), &common, source)?;
    let has_younger = is_not_null(&younger)?;
    let differs = |&row: &usize| older.is_valid(row) && *older.slice(row, 1) != *younger.slice(row, 1);
    if let Some(row) = has_younger.values().set_indices().find(differs) {
        return Err(refusal(format!("they differ at {}", place_in(source, changes, row))));
    }
    if has_younger.true_count() == 0 { Ok(older) } else { Ok(zip(&has_younger, &younger, &older)?) }
}
