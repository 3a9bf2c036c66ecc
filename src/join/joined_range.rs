//! Sets the joined states of a range of keys against their journal.

use std::ops::Range;

use arrow::array::{BinaryArray, Int64Array};
use itertools::Itertools;

use super::difference::{JoinedChange, Journaled, KeyEntries, Writing, push_changes};
use super::joined_rows::JoinedRows;
use super::joiner::Joiner;
use super::key_sets::difference;
use super::plan::{CAUSE_ID, STATE_HASH};
use crate::error::Result;
use crate::journal::ForgottenKeys;
use crate::model::arrays::{column, integers, value_at};
use crate::model::change::{CHANGE_ID, KEPT_ID, LOADED_AT, TIME};
use crate::model::order::OrderedBytes;
use crate::model::sorted::{KeySelection, SortedBatch, key_set, rows_of_key, seek};

/// What came of joining one range of keys.
pub struct JoinedRange {
    /// With the joined journal's columns. The new ones have no id yet.
    pub changes: SortedBatch,
    /// Whether they tell another story than the journal did of a key that it still has.
    pub alters_past: bool,
    /// Of [`Writing::Replacements`]: the keys whose journaled changes are to go, sorted.
    pub replaced_keys: BinaryArray,
    /// Of the same: whether the dimension needs more than to lose what its own feed has erased.
    pub alters_versions: bool,
    /// One for each join.
    pub ambiguities: Vec<Ambiguity>,
}

/// The keys that several rows of a joined feed matched at one instant.
#[derive(Default, Clone)]
pub struct Ambiguity {
    pub keys: usize,
    pub example: Option<OrderedBytes>,
}

impl JoinedRange {
    /// `rows` has the states of the `wanted` keys.
    pub fn new(rows: &JoinedRows, wanted: KeySelection) -> Result<Self> {
        let JoinedRows { joiner, own_keys, timeline, .. } = *rows;
        let old = JournaledChanges::read(joiner, wanted)?;
        let hashes = rows.hashes()?;
        let mut replacements = Replacements::new(joiner)?;
        let mut changes = Vec::new();
        let mut alters_past = false;
        let mut journaled = Vec::new();
        let mut first_index = 0;
        let mut old_rows = 0..0;
        for entries in timeline.entries.chunk_by(|a, b| a.key_row == b.key_row) {
            let key = own_keys.value(entries[0].key_row as usize);
            old_rows = rows_of_key(&old.rows.keys, seek(&old.rows.keys, old_rows.end, key), key);
            old.last_at_each_instant(old_rows.clone(), &mut journaled);
            let first_change = changes.len();
            let key_entries = KeyEntries { first_index, entries, hashes: &hashes[first_index..] };
            push_changes(&key_entries, &journaled, joiner.writing, &mut changes);
            first_index += entries.len();

            let of_key = &changes[first_change..];
            let is_as_before =
                of_key.len() == old_rows.len() && of_key.iter().all(JoinedChange::is_as_before);
            alters_past |= !is_as_before;
            let Some(replacements) = &mut replacements else { continue };
            let has_same_cause = |change: &JoinedChange| {
                let cause = timeline.entries[change.entry as usize].cause;
                change.replaces.is_some_and(|old| old.cause_id == cause.change_id)
            };
            if is_as_before && of_key.iter().all(has_same_cause) {
                changes.truncate(first_change);
            } else {
                replacements.add(key, &journaled, of_key);
            }
        }
        if let Some(replacements) = &mut replacements {
            let keys = timeline.entries.iter().map(|entry| own_keys.value(entry.key_row as usize));
            replacements.add_vanished_keys(&old, &key_set(keys));
        }

        let ambiguity = |key_rows: &Vec<u32>| Ambiguity {
            keys: key_rows.len(),
            example: key_rows.first().map(|&row| own_keys.value(row as usize).into()),
        };
        Ok(Self {
            changes: rows.rows_of(&changes)?,
            alters_past,
            replaced_keys: key_set(replacements.iter().flat_map(|found| &found.keys).map(|key| &**key)),
            alters_versions: replacements.is_some_and(|found| found.alters_versions),
            ambiguities: timeline.ambiguous_keys.iter().map(ambiguity).collect(),
        })
    }
}

/// The keys whose journaled changes are to be replaced.
struct Replacements {
    /// By the dimension's own feed.
    forgotten: ForgottenKeys,
    keys: Vec<OrderedBytes>,
    alters_versions: bool,
}

impl Replacements {
    /// `None` unless that is what the `joiner` writes.
    fn new(joiner: &Joiner) -> Result<Option<Self>> {
        if joiner.writing != Writing::Replacements {
            return Ok(None);
        }
        let forgotten = joiner.sources[0].journal().forgotten_keys()?;
        Ok(Some(Self { forgotten, keys: Vec::new(), alters_versions: false }))
    }

    fn add(&mut self, key: &[u8], journaled: &[Journaled], changes: &[JoinedChange]) {
        self.keys.push(key.into());
        let left_by_purge = journaled.iter().filter(|old| !self.forgotten.covers_version(key, 0, old.time));
        let old_states = left_by_purge.dedup_by(|a, b| a.hash == b.hash).map(|old| (old.time, old.hash));
        self.alters_versions |= !old_states.eq(changes.iter().map(|change| (change.time, change.hash)));
    }

    /// Adds the keys that are in the journal, and no longer among the `own_keys` of their feed.
    fn add_vanished_keys(&mut self, old: &JournaledChanges, own_keys: &BinaryArray) {
        let old_keys = &old.rows.keys;
        let mut journaled = Vec::new();
        for key in difference(&key_set(old_keys.iter().flatten()), own_keys).iter().flatten() {
            old.last_at_each_instant(rows_of_key(old_keys, seek(old_keys, 0, key), key), &mut journaled);
            self.add(key, &journaled, &[]);
        }
    }
}

/// What the joined journal has for a range of keys, without the values.
struct JournaledChanges {
    rows: SortedBatch,
    times: Int64Array,
    ids: Int64Array,
    kept_ids: Int64Array,
    loaded_at: Int64Array,
    cause_ids: Int64Array,
    hashes: Int64Array,
}

impl JournaledChanges {
    fn read(joiner: &Joiner, wanted: KeySelection) -> Result<Self> {
        let journal = joiner.joined;
        let names = [TIME, CHANGE_ID, KEPT_ID, LOADED_AT, CAUSE_ID, STATE_HASH];
        let rows = if journal.is_empty() {
            SortedBatch::merge(&joiner.plan.schema, &[])?
        } else {
            journal.read(&journal.columns(&names)?, wanted)?
        };
        let numbers = |name| integers(column(&rows.batch, name)?);
        Ok(Self {
            times: numbers(TIME)?,
            ids: numbers(CHANGE_ID)?,
            kept_ids: numbers(KEPT_ID)?,
            loaded_at: numbers(LOADED_AT)?,
            cause_ids: numbers(CAUSE_ID)?,
            hashes: numbers(STATE_HASH)?,
            rows,
        })
    }

    /// Fills `journaled` from the `rows` of one key.
    fn last_at_each_instant(&self, rows: Range<usize>, journaled: &mut Vec<Journaled>) {
        journaled.clear();
        journaled.extend(rows.map(|row| Journaled {
            time: self.times.value(row),
            change_id: self.ids.value(row),
            kept_id: value_at(&self.kept_ids, row),
            loaded_at: self.loaded_at.value(row),
            cause_id: self.cause_ids.value(row),
            hash: value_at(&self.hashes, row).map(|hash| hash as u64),
        }));
        journaled.sort_unstable_by_key(|change| (change.time, std::cmp::Reverse(change.change_id)));
        journaled.dedup_by_key(|change| change.time);
    }
}
