//! Reads the earlier changes of the keys that cannot continue from their current rows.
//!
//! A late change is seldom older than a few loads. Its key can then be *rewound*: it continues from the
//! version that it had before those loads, and needs only its changes since. So the cost of a late change
//! does not grow with the journal. Any other key is replayed from all its changes.

use arrow::array::{Array, BinaryArray};

use super::in_order::{KeysToReplay, MergedChanges, MergedUpTo};
use crate::error::Result;
use crate::journal::Segment;
use crate::model::change::ChangeColumns;
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, key_set};
use crate::rules::Layout;

/// The latest one in this many late keys is replayed, so that it does not take the others back with it.
const ONE_REPLAYED_IN: usize = 20;

pub struct Past {
    pub parts: Vec<SortedBatch>,
    /// The keys that have all their earlier changes in `parts`, sorted.
    pub replayed: BinaryArray,
    pub rewound: Option<Rewound>,
}

/// Keys that go back to their rows as of one position of the journal.
pub struct Rewound {
    /// Sorted.
    pub keys: BinaryArray,
    pub last_change_id: i64,
    /// No change up to that one took effect after this time, and each later one of these keys does.
    pub time: i64,
}

impl Past {
    /// The share of one shard.
    pub fn within(&self, range: &KeyRange) -> Self {
        Self {
            parts: self.parts.iter().filter_map(|part| part.within(range)).collect(),
            replayed: range.slice(&self.replayed),
            rewound: self
                .rewound
                .as_ref()
                .map(|rewound| Rewound { keys: range.slice(&rewound.keys), ..*rewound }),
        }
    }
}

impl MergedChanges {
    /// Of those of the `keys` that lie in `range`, given their `new` changes.
    pub fn read_past(
        &self,
        layout: &Layout,
        keys: &KeysToReplay,
        range: &KeyRange,
        new: &[SortedBatch],
    ) -> Result<Past> {
        let all_keys = range.slice(&keys.all);
        let late_keys = range.slice(&keys.only_late);
        let mut parts = Vec::new();
        let mut rewound = None;
        if layout.can_rewind() && !late_keys.is_empty() {
            (rewound, parts) = self.rewind(layout, &late_keys, new)?;
        }
        let is_rewound = |key: &[u8]| {
            rewound.as_ref().is_some_and(|rewound| KeySelection::Keys(&rewound.keys).contains(key))
        };
        let replayed = BinaryArray::from_iter_values(
            all_keys.iter().flatten().filter(|key| !is_rewound(key)).collect::<Vec<_>>(),
        );
        parts.extend(self.changes.read_parts(&layout.input, KeySelection::Keys(&replayed))?);
        Ok(Past { parts, replayed, rewound })
    }

    /// Those of the `late_keys` that can be rewound to one position, and their changes since.
    fn rewind(
        &self,
        layout: &Layout,
        late_keys: &BinaryArray,
        new: &[SortedBatch],
    ) -> Result<(Option<Rewound>, Vec<SortedBatch>)> {
        let new = changes_of(new, late_keys)?;
        let last_change_id = self.position_before_most(&new)?;
        let before = self.changes.until(last_change_id);
        let Some(merged_up_to) = MergedUpTo::of_changes(&before) else { return Ok((None, Vec::new())) };
        if self.truncates.iter().any(|truncate| truncate.id > last_change_id) {
            return Ok((None, Vec::new()));
        }
        let since =
            self.changes.after(last_change_id).read_parts(&layout.input, KeySelection::Keys(late_keys))?;

        // A key must be in order from that position on, as it would have to be to continue from there.
        let mut still_late = Vec::new();
        for part in since.iter().chain(&new) {
            let changes = ChangeColumns::of(&part.batch)?;
            let is_late = |&row: &usize| {
                merged_up_to.is_not_passed_by(changes.lowest_sequence_affected(row), changes.times.value(row))
            };
            // No version has the values of a row that was deleted at that position.
            let needs_all_changes = |row: &usize| is_late(row) || changes.keeps_values_of_deleted_row(*row);
            still_late.extend((0..part.len()).filter(needs_all_changes).map(|row| part.keys.value(row)));
        }
        let still_late = key_set(still_late);
        let keys =
            key_set(late_keys.iter().flatten().filter(|key| !KeySelection::Keys(&still_late).contains(key)));
        let since = changes_of(&since, &keys)?;
        Ok((Some(Rewound { keys, last_change_id, time: merged_up_to.latest_time() }), since))
    }

    /// The last position of the journal at which nearly all of the late ones among the `changes` would have been in order.
    fn position_before_most(&self, changes: &[SortedBatch]) -> Result<i64> {
        let mut segments: Vec<&Segment> = self.changes.segments().collect();
        segments.sort_by_key(|segment| segment.stats().ids.min);
        let mut watermarks: Vec<MergedUpTo> = Vec::new();
        for segment in &segments {
            let mut watermark = MergedUpTo::of_segment(segment);
            if let Some(earlier) = watermarks.last() {
                watermark = earlier.and(watermark);
            }
            watermarks.push(watermark);
        }
        let mut positions = Vec::new();
        for part in changes {
            let changes = ChangeColumns::of(&part.batch)?;
            for row in 0..part.len() {
                let passed = watermarks.partition_point(|watermark| {
                    !watermark
                        .is_not_passed_by(changes.lowest_sequence_affected(row), changes.times.value(row))
                });
                positions.extend(segments.get(passed).map(|first_later| first_later.stats().ids.min - 1));
            }
        }
        positions.sort_unstable();
        Ok(positions.get(positions.len() / ONE_REPLAYED_IN).copied().unwrap_or(0))
    }
}

fn changes_of(parts: &[SortedBatch], keys: &BinaryArray) -> Result<Vec<SortedBatch>> {
    let mut found = Vec::new();
    for part in parts {
        let rows = KeySelection::Keys(keys).rows_of(&part.keys);
        if !rows.is_empty() {
            found.push(part.take(&rows.into())?);
        }
    }
    Ok(found)
}
