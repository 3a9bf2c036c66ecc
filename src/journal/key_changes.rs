//! Follows key changes. The first change of the new key inherits the values that it did not send from
//! the old key, so merging it needs that key's changes too.

use std::collections::{HashMap, HashSet};

use arrow::array::BinaryArray;
use arrow::datatypes::SchemaRef;

use super::JournalSnapshot;
use crate::error::Result;
use crate::model::change::{ChangeColumns, Op};
use crate::model::order::OrderedBytes;
use crate::model::sorted::{KeySelection, SortedBatch, key_set};
use crate::rules::OldKeys;

/// Changes together with the whole past of every old key that they inherit from.
pub struct WithOldKeys {
    pub changes: SortedBatch,
    pub old_keys: OldKeys,
    /// The old keys again, sorted.
    pub added_keys: BinaryArray,
}

impl JournalSnapshot {
    /// The keys that inherit values at or after the first of the `new` changes, which may alter those values.
    /// They are sorted.
    pub fn keys_inheriting_since(&self, new: &Self) -> Result<BinaryArray> {
        let Some(sequence) = new.stats().map(|stats| &*stats.sequences.min).min() else {
            return Ok(BinaryArray::new_null(0));
        };
        let concerned = self
            .only(|segment| segment.stats().inherits_values && *segment.stats().sequences.max >= *sequence);
        let keys: Vec<OrderedBytes> = concerned.search(&ChangeColumns::COLUMNS, |_, rows| {
            let changes = ChangeColumns::of(&rows.batch)?;
            let inheriting =
                changes.inheriting_rows().filter(|&row| changes.sequences.value(row) >= sequence);
            Ok(inheriting.map(|row| rows.keys.value(row).into()).collect())
        })?;
        Ok(key_set(keys.iter().map(|key| &**key)))
    }

    /// The key of each change of one kind that is at one of `sequences`, by its sequence. Debezium sends a key
    /// change as a delete and an insert that share their log position, and the two may come in different files.
    pub fn keys_at(&self, op: Op, sequences: &BinaryArray) -> Result<HashMap<OrderedBytes, OrderedBytes>> {
        let wanted = KeySelection::Keys(sequences);
        let concerned = self
            .only(|segment| wanted.overlaps(&segment.stats().sequences.min, &segment.stats().sequences.max));
        let pairs = concerned.search(&ChangeColumns::COLUMNS, |_, rows| {
            let changes = ChangeColumns::of(&rows.batch)?;
            let found = (0..changes.len())
                .filter(|&row| changes.op(row) == op && wanted.contains(changes.sequences.value(row)));
            Ok(found.map(|row| (changes.sequences.value(row).into(), rows.keys.value(row).into())).collect())
        })?;
        Ok(pairs.into_iter().collect())
    }

    /// Adds the old keys' changes, and then those of the keys that these came from.
    pub fn with_old_keys(&self, mut changes: SortedBatch, schema: &SchemaRef) -> Result<WithOldKeys> {
        let mut old_keys = OldKeys::new();
        let mut seen_ids = HashSet::new();
        let mut added_keys = HashSet::<OrderedBytes>::new();
        loop {
            let columns = ChangeColumns::of(&changes.batch)?;
            let inheriting: Vec<_> =
                columns.inheriting_rows().filter(|&row| seen_ids.insert(columns.ids.value(row))).collect();
            let unnamed = inheriting.iter().filter(|&&row| columns.old_key(row).is_none());
            let deleted_at =
                self.keys_at(Op::Delete, &key_set(unnamed.map(|&row| columns.sequences.value(row))))?;
            let mut missing = Vec::new();
            for row in inheriting {
                let named = columns.old_key(row).map(OrderedBytes::from);
                let deleted = || deleted_at.get(&columns.sequences.value(row).into()).cloned();
                let Some(old_key) = named.or_else(deleted) else { continue };
                if added_keys.insert(old_key.clone()) {
                    missing.push(old_key.clone());
                }
                old_keys.insert(columns.ids.value(row), old_key);
            }
            if missing.is_empty() {
                return Ok(WithOldKeys {
                    changes,
                    old_keys,
                    added_keys: key_set(added_keys.iter().map(|key| &**key)),
                });
            }
            let missing = key_set(missing.iter().map(|key| &**key));
            let wanted = KeySelection::Keys(&missing);
            let mut parts = self.read_parts(schema, wanted)?;
            parts.push(changes.filter(|row| !wanted.contains(changes.keys.value(row)))?);
            changes = SortedBatch::merge(schema, &parts)?;
        }
    }
}
