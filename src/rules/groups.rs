//! Groups the input by key: each key's changes, the timeline that they make, and its stored rows.
//!
//! The changes and the stored rows are both sorted by key, so this is a merge join. A group holds only
//! ranges into vectors that all keys share, which saves an allocation for each key.

use std::ops::Range;

use arrow::array::{Array, BinaryArray, Int64Array};

use super::compare::StateComparer;
use super::input::{MergeInput, ReplayedKeys, RewoundKeys};
use super::lapses::Ends;
use super::order::ChangeOrder;
use super::stored::StoredVersions;
use super::timeline::{Step, Timeline};
use crate::error::Result;
use crate::model::arrays::{optional_integers, value_at};
use crate::model::change::{ChangeColumns, END, KEPT_ID};
use crate::model::order::is_keyless;
use crate::model::sorted::{compare, rows_of_key, seek};

/// One key's share of [`KeyGroups`].
pub struct KeyGroup {
    changes: Range<u32>,
    stored_rows: Range<u32>,
    /// How many of the stored rows, from the first on, the key continues from.
    resumed_rows: u32,
    steps: Range<u32>,
    is_in_order: bool,
}

impl KeyGroup {
    /// The row of one of the key's changes, unless it has only stored rows.
    pub fn first_change(&self) -> Option<u32> {
        self.changes.clone().next()
    }

    /// Whether it continues from its current row, and so is neither replayed nor rewound.
    pub fn is_in_order(&self) -> bool {
        self.is_in_order
    }
}

pub struct KeyGroups {
    pub changes: ChangeColumns,
    pub stored: StoredVersions,
    /// With `keep_ids`.
    kept_ids: Option<Int64Array>,
    /// With `end`.
    ends: Option<Ends>,
    groups: Vec<KeyGroup>,
    steps: Vec<Step>,
    /// By key and then by time.
    stored_rows: Vec<u32>,
}

impl KeyGroups {
    pub fn new(input: &MergeInput) -> Result<Self> {
        let changes = ChangeColumns::of(&input.changes.batch)?;
        let stored = StoredVersions::of(input.layout, &input.stored.batch, input.stored_names)?;
        let order = ChangeOrder::of(&input.changes.batch)?;
        let ends = optional_integers(&input.changes.batch, END)?;
        let ends = ends.map(|ends| Ends { times: changes.times.clone(), ends });
        let kept_ids =
            optional_integers(&input.changes.batch, KEPT_ID)?.filter(|ids| ids.null_count() < ids.len());
        let mut timeline = Timeline::new(&order, &changes);
        let mut groups = Vec::with_capacity(changes.len());
        let mut steps = Vec::with_capacity(changes.len());
        let mut stored_rows: Vec<u32> = (0..input.stored.len() as u32).collect();
        // Most rules can alter only the current version of a key that continues.
        let versions_to_resume = if input.layout.rewrites_past() { usize::MAX } else { 1 };

        let mut change_keys = KeyCursor::new(&input.changes.keys);
        let mut stored_keys = KeyCursor::new(&input.stored.keys);
        let mut replayed_keys = match input.replayed {
            ReplayedKeys::All => None,
            ReplayedKeys::Keys(keys) => Some(KeyCursor::new(keys)),
        };
        let mut rewound_keys = input.rewound.map(|rewound| KeyCursor::new(rewound.keys));
        while let Some(key) = lowest(change_keys.peek(), stored_keys.peek()) {
            let change_range = change_keys.take(key);
            let mut stored_range = stored_keys.take(key);
            if is_keyless(key) {
                continue;
            }
            let is_replayed = replayed_keys.as_mut().is_none_or(|keys| keys.skip_to(key));

            let rows = &mut stored_rows[stored_range.clone()];
            rows.sort_unstable_by_key(|&row| stored.valid_from(row));
            let is_rewound = rewound_keys.as_mut().is_some_and(|keys| keys.skip_to(key));
            let resumed_rows = if is_replayed {
                0
            } else if is_rewound && let Some(RewoundKeys { time, .. }) = input.rewound {
                let ended = rows.partition_point(|&row| stored.valid_to(row).is_some_and(|end| end <= time));
                stored_range.start += ended;
                let was_alive = rows.get(ended).is_some_and(|&row| stored.valid_from(row) <= time);
                usize::from(was_alive)
            } else {
                let resumed_rows = stored.open_life(rows).take(versions_to_resume).count();
                stored_range.start = stored_range.end - resumed_rows;
                resumed_rows
            };

            let first_step = steps.len();
            let truncates = if is_replayed { input.truncates } else { input.new_truncates };
            let last_resumed = stored_rows[stored_range.clone()][..resumed_rows].last();
            let is_alive = last_resumed.is_some_and(|&row| !stored.is_deleted(row));
            timeline.lay_out_from(is_alive, change_range.clone(), truncates, &mut steps);
            groups.push(KeyGroup {
                changes: narrow(change_range),
                stored_rows: narrow(stored_range),
                steps: narrow(first_step..steps.len()),
                resumed_rows: resumed_rows as u32,
                is_in_order: !is_replayed && !is_rewound,
            });
        }
        let mut groups = Self { changes, stored, kept_ids, ends, groups, steps, stored_rows };
        groups.set_lapses(|_| false);
        Ok(groups)
    }

    /// Works the lapses out anew, now that the states are known which the dimension holds back.
    pub fn hold_back(&mut self, comparer: &StateComparer) {
        if comparer.may_hold_back() {
            self.set_lapses(|step| comparer.is_held_back(step));
        }
    }

    fn set_lapses(&mut self, is_held_back: impl Fn(&Step) -> bool) {
        let Some(ends) = &self.ends else { return };
        let mut steps = Vec::with_capacity(self.steps.len());
        let mut without_lapses = Vec::new();
        for key in &mut self.groups {
            without_lapses.clear();
            without_lapses.extend(self.steps[widen(&key.steps)].iter().filter(|step| !step.is_lapse));
            let first_step = steps.len();
            ends.add_lapses(&without_lapses, &is_held_back, &mut steps);
            key.steps = narrow(first_step..steps.len());
        }
        self.steps = steps;
    }

    /// In key order.
    pub fn all(&self) -> &[KeyGroup] {
        &self.groups
    }

    pub fn steps(&self, key: &KeyGroup) -> &[Step] {
        &self.steps[widen(&key.steps)]
    }

    /// The id that a version gets from this step: its change's, unless a history's own ids are kept.
    pub fn id_of(&self, step: &Step) -> i64 {
        let kept = self.kept_ids.as_ref().and_then(|ids| value_at(ids, step.row? as usize));
        kept.unwrap_or(step.id)
    }

    /// The stored rows that the key's versions are to replace, in order of time.
    pub fn stored_rows(&self, key: &KeyGroup) -> &[u32] {
        &self.stored_rows[widen(&key.stored_rows)]
    }

    /// The stored rows that the key continues from, in order of time.
    pub fn resumed_rows(&self, key: &KeyGroup) -> &[u32] {
        &self.stored_rows(key)[..key.resumed_rows as usize]
    }
}

/// Moves forward through a sorted column of keys.
struct KeyCursor<'a> {
    keys: &'a BinaryArray,
    row: usize,
}

impl<'a> KeyCursor<'a> {
    fn new(keys: &'a BinaryArray) -> Self {
        Self { keys, row: 0 }
    }

    fn peek(&self) -> Option<&'a [u8]> {
        if self.row < self.keys.len() { Some(self.keys.value(self.row)) } else { None }
    }

    /// Passes over the next rows as long as they have `key`, and returns them.
    fn take(&mut self, key: &[u8]) -> Range<usize> {
        let rows = rows_of_key(self.keys, self.row, key);
        self.row = rows.end;
        rows
    }

    /// Passes over the keys below `key`, and says whether it is the next.
    fn skip_to(&mut self, key: &[u8]) -> bool {
        self.row = seek(self.keys, self.row, key);
        self.peek() == Some(key)
    }
}

fn lowest<'a>(a: Option<&'a [u8]>, b: Option<&'a [u8]>) -> Option<&'a [u8]> {
    let Some(a) = a else { return b };
    let Some(b) = b else { return Some(a) };
    Some(if compare(a, b).is_le() { a } else { b })
}

fn narrow(range: Range<usize>) -> Range<u32> {
    range.start as u32..range.end as u32
}

fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}
