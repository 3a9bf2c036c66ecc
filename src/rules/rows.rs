//! Builds dimension rows from the versions that the fold chose, a column at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::interleave;
use arrow::datatypes::Field;

use super::fold::{Pick, Previous, Version};
use super::layout::{Layout, Role};
use crate::error::Result;
use crate::model::arrays::{column, from_integers};
use crate::model::gather::{gather, unless_identity};

/// The values at `picks`. A pick from a column that was not read is NULL.
pub fn pick(
    states: &ArrayRef,
    stored: Option<&ArrayRef>,
    stored_previous: Option<&ArrayRef>,
    picks: &[Pick],
) -> Result<ArrayRef> {
    let reads_stored = |pick: &Pick| matches!(pick, Pick::Stored(_) | Pick::StoredPrevious(_));
    if stored.or(stored_previous).is_none() || !picks.iter().any(reads_stored) {
        return gather(std::slice::from_ref(states), state_rows(picks, states.len()).as_ref());
    }
    let null = new_null_array(states.data_type(), 1);
    let sources =
        [Some(&null), Some(states), stored, stored_previous].map(|array| array.unwrap_or(&null).as_ref());
    let place = |pick: &Pick| match *pick {
        Pick::State(row) => (1, row as usize),
        Pick::Stored(row) if stored.is_some() => (2, row as usize),
        Pick::StoredPrevious(row) if stored_previous.is_some() => (3, row as usize),
        _ => (0, 0),
    };
    Ok(interleave(&sources, &picks.iter().map(place).collect::<Vec<_>>())?)
}

fn state_rows(picks: &[Pick], states: usize) -> Option<UInt32Array> {
    let rows = picks.iter().map(|pick| if let Pick::State(row) = pick { *row } else { 0 });
    let valid =
        NullBuffer::new(BooleanBuffer::collect_bool(picks.len(), |at| matches!(picks[at], Pick::State(_))));
    unless_identity(UInt32Array::new(rows.collect(), (valid.null_count() > 0).then_some(valid)), states)
}

pub struct Rows<'a> {
    pub layout: &'a Layout,
    pub states: &'a RecordBatch,
    pub stored: &'a RecordBatch,
    pub previous: &'a [Previous],
}

impl Rows<'_> {
    /// One row for each version. Its key and tracked values are those of the state in `values`,
    /// which is [`Pick::Null`] where the stored ones stay.
    pub fn build(&self, versions: &[Version], values: &[Pick]) -> Result<RecordBatch> {
        let rows = state_rows(values, self.states.num_rows());
        let columns = self.layout.columns().map(|(field, role)| match role {
            Role::Key | Role::Tracked => {
                gather(std::slice::from_ref(column(self.states, field.name())?), rows.as_ref())
            }
            _ => self.column(field, role, versions),
        });
        Ok(RecordBatch::try_new(self.layout.schema.clone(), columns.collect::<Result<_>>()?)?)
    }

    pub fn column(&self, field: &Field, role: &Role, versions: &[Version]) -> Result<ArrayRef> {
        let name = field.name();
        let values = |source: &str, choose: &dyn Fn(&Version) -> Pick| {
            let picks: Vec<_> = versions.iter().map(choose).collect();
            let (states, stored) = (column(self.states, source)?, self.stored);
            // A stored row holds the life's latest value of `x` in `current_x`.
            let stored_source = if matches!(role, Role::Current(_)) { name } else { source };
            pick(states, stored.column_by_name(stored_source), stored.column_by_name(name), &picks)
        };
        let numbers = |values: Int64Array| from_integers(values, field.data_type());
        let each = versions.iter();
        match role {
            Role::Key | Role::Tracked | Role::Untracked => values(name, &|version| version.last),
            Role::Overwrite => values(name, &|version| version.life_last),
            Role::Fixed => values(name, &|version| version.life_first),
            Role::Current(source) => values(source, &|version| version.life_last),
            Role::Previous(at) => {
                values(&self.layout.previous[*at], &|version| self.previous[version.previous_at + at].value)
            }
            Role::ChangedAt(at) => {
                numbers(each.map(|version| self.previous[version.previous_at + at].changed_at).collect())
            }
            Role::Id => numbers(Int64Array::from_iter_values(each.map(|version| version.id))),
            Role::ValidFrom => numbers(Int64Array::from_iter_values(each.map(|version| version.from))),
            Role::ValidTo => numbers(each.map(|version| version.to).collect()),
            Role::Hash => numbers(Int64Array::from_iter_values(each.map(|version| version.hash as i64))),
            Role::IsCurrent => {
                let open = BooleanBuffer::collect_bool(versions.len(), |at| versions[at].to.is_none());
                Ok(Arc::new(BooleanArray::new(open, None)))
            }
        }
    }
}
