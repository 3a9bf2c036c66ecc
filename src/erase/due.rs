//! Finds the keys that `on_delete` and `owned_by` call to be erased.

use arrow::array::{Array, BinaryArray, RecordBatch};

use crate::config::Feed;
use crate::error::{Error, Result};
use crate::format::read_as;
use crate::journal::{ErasedUntil, Erasure, ForgottenKeys, JournalSnapshot, Reach};
use crate::model::arrays::{column, column_names, find_column};
use crate::model::change::{ChangeColumns, Op, TIME};
use crate::model::order::{OrderedBytes, encode};
use crate::model::sorted::{KeySelection, SortedBatch, key_groups, key_set};
use crate::rules::{ChangeOrder, Timeline, Truncates};

/// Every change of the `keys`, with the key and the `columns`.
fn changes_of(journal: &JournalSnapshot, keys: &[OrderedBytes], columns: &[&str]) -> Result<SortedBatch> {
    let keys = key_set(keys.iter().map(|key| &**key));
    journal.read(&journal.columns(columns)?, KeySelection::Keys(&keys))
}

/// The files with changes that have not been searched yet.
fn unsearched(journal: &JournalSnapshot, searched_until: i64) -> JournalSnapshot {
    journal.only(|segment| segment.stats().ids.max > searched_until)
}

/// Each key up to its last delete. Half a key change is none, and nor is one that is undone at its instant
/// or that takes effect after `horizon`.
pub fn deleted_keys(journal: &JournalSnapshot, searched_until: i64, horizon: i64) -> Result<Vec<Erasure>> {
    let keys = unsearched(journal, searched_until).search(&ChangeColumns::COLUMNS, |_, rows| {
        let changes = ChangeColumns::of(&rows.batch)?;
        let deletes = (0..rows.len()).filter(|&row| changes.op(row) == Op::Delete);
        Ok(deletes.map(|row| OrderedBytes::from(rows.keys.value(row))).collect())
    })?;
    let mut columns = ChangeColumns::COLUMNS.to_vec();
    columns.extend(ChangeOrder::optional_columns(journal.schema()));
    let rows = changes_of(journal, &keys, &columns)?;
    let changes = ChangeColumns::of(&rows.batch)?;
    let deletes = (0..rows.len()).filter(|&row| changes.op(row) == Op::Delete);
    let key_changes =
        journal.keys_at(Op::KeyChange, &key_set(deletes.map(|row| changes.sequences.value(row))))?;

    let order = ChangeOrder::of(&rows.batch)?;
    let mut timeline = Timeline::new(&order, &changes);
    let mut erasures = Vec::new();
    for key_rows in key_groups(&rows.keys) {
        let mut steps = Vec::new();
        timeline.lay_out(key_rows.clone(), Truncates::none(), &mut steps);
        let sequence_of =
            |index: usize| steps[index].row.map_or(&[][..], |row| changes.sequences.value(row as usize));
        let ends_life = |&index: &usize| {
            let is_undone = steps[index..].iter().any(|next| !next.deletes && next.time == steps[index].time);
            steps[index].deletes
                && steps[index].time <= horizon
                && !is_undone
                && !key_changes.contains_key(&sequence_of(index).into())
        };
        let Some(last) = (0..steps.len()).rfind(ends_life) else { continue };
        let delete = ErasedUntil {
            sequence: (0..=last).map(sequence_of).max().unwrap_or_default().into(),
            time: steps[last].time,
            last_change_id: journal.state().last_change_id,
        };
        erasures.push(Erasure { key: rows.keys.value(key_rows.start).into(), reach: Reach::Until(delete) });
    }
    Ok(erasures)
}

/// The feed that `owned_by` names.
pub struct OwningFeed {
    journal: JournalSnapshot,
    forgotten: ForgottenKeys,
}

impl OwningFeed {
    pub fn of(journal: JournalSnapshot) -> Result<Self> {
        Ok(Self { forgotten: journal.forgotten_keys()?, journal })
    }

    pub fn erasure_count(&self) -> u64 {
        self.journal.state().erasures.count
    }

    /// The owner's key that each of `rows` has in its `columns`; NULL where it lacks a part.
    fn keys_in(&self, rows: &RecordBatch, columns: &[&str]) -> Result<BinaryArray> {
        let mut parts = Vec::new();
        for (name, key_column) in columns.iter().zip(self.journal.key()) {
            // One feed may have as text what the other has as a number.
            parts.push(read_as(
                column(rows, name)?,
                self.journal.schema().field_with_name(key_column)?.data_type(),
            )?);
        }
        let keys = encode(&parts)?;
        let is_whole = |row: usize| parts.iter().all(|part| part.is_valid(row));
        Ok((0..keys.len()).map(|row| if is_whole(row) { Some(keys.value(row)) } else { None }).collect())
    }
}

#[derive(Default)]
pub struct OwnedKeys {
    /// Those whose latest owner is forgotten.
    pub erasures: Vec<Erasure>,
    /// Those that once had such an owner, and now have another.
    pub passed_on: Vec<OrderedBytes>,
}

/// The keys of the owned `feed` that have had a forgotten owner, among the changes after `searched_until`.
pub fn owned_keys(
    journal: &JournalSnapshot,
    feed: &Feed,
    owner: &OwningFeed,
    searched_until: i64,
) -> Result<OwnedKeys> {
    let mut owned = OwnedKeys::default();
    let Some(owned_by) = &feed.owned_by else { return Ok(owned) };
    if !journal.exists() || !owner.journal.exists() {
        return Ok(owned);
    }
    let schema = journal.schema();
    let mut owner_columns = Vec::new();
    for name in owned_by.key.iter() {
        let index = find_column(schema, name)
            .ok_or_else(|| Error::unknown("column", name, column_names(schema)).at("`owned_by`"))?;
        owner_columns.push(schema.field(index).name().as_str());
    }
    if owner.forgotten.is_empty() {
        return Ok(owned);
    }
    let mut columns = owner_columns.clone();
    columns.retain(|name| !journal.key().iter().any(|key| key == name));
    let has_owner_in_key = columns.is_empty();
    let keys = unsearched(journal, searched_until).search(&columns, |_, rows| {
        let owners = owner.keys_in(&rows.batch, &owner_columns)?;
        let is_forgotten =
            |&row: &usize| owners.is_valid(row) && owner.forgotten.reach(owners.value(row)).is_some();
        Ok((0..rows.len()).filter(is_forgotten).map(|row| OrderedBytes::from(rows.keys.value(row))).collect())
    })?;

    columns.extend(ChangeOrder::COLUMNS);
    let rows = changes_of(journal, &keys, &columns)?;
    let order = ChangeOrder::of(&rows.batch)?;
    let owners = owner.keys_in(&rows.batch, &owner_columns)?;
    let can_compare_times = schema.field_with_name(TIME)? == owner.journal.schema().field_with_name(TIME)?;
    for key_rows in key_groups(&rows.keys) {
        let key = rows.keys.value(key_rows.start).into();
        let mut changes = order.sorted(key_rows);
        changes.retain(|change| owners.is_valid(change.row));
        let Some(latest_owner) = changes.last().map(|change| owners.value(change.row)) else { continue };
        let was_owned_by = |time: i64| {
            changes.iter().any(|change| owners.value(change.row) == latest_owner && change.time <= time)
        };
        match owner.forgotten.reach(latest_owner) {
            // What an owner gets in a later life is not erased with the earlier one.
            Some(Reach::Until(delete)) if can_compare_times && !was_owned_by(delete.time) => {}
            // Its key comes back along with its owner's, as that of a user's profile does.
            Some(Reach::Until(delete)) if can_compare_times && has_owner_in_key => {
                let erased = changes.iter().filter(|change| change.time <= delete.time);
                let until = ErasedUntil {
                    sequence: erased.map(|change| change.sequence).max().unwrap_or_default().into(),
                    time: delete.time,
                    last_change_id: journal.state().last_change_id,
                };
                owned.erasures.push(Erasure { key, reach: Reach::Until(until) });
            }
            Some(_) => owned.erasures.push(Erasure { key, reach: Reach::ForGood }),
            None => owned.passed_on.push(key),
        }
    }
    Ok(owned)
}
