//! What a feed's keys held at each instant, before any dimension's rules. Joins are made from this.

use super::groups::KeyGroups;
use super::input::MergeInput;
use super::states::states_of;
use crate::error::Result;
use crate::model::sorted::{KeySelection, SortedBatch};

pub struct KeyStates {
    /// The changes, with every value filled in.
    pub rows: SortedBatch,
    /// By key and then by time, with one entry for each instant at which the key had a change.
    pub timeline: Vec<KeyState>,
}

/// What a key holds from `time` until its next entry.
#[derive(Debug, Clone, Copy)]
pub struct KeyState {
    /// The key's first row. It is the same in all the key's entries, and rises with the key.
    pub key_row: u32,
    pub time: i64,
    /// `None` while the key is deleted.
    pub state_row: Option<u32>,
    /// The last change at that instant. A truncate or a lapse has no row.
    pub change_row: Option<u32>,
    pub change_id: i64,
}

/// The `input` must have every change of the `wanted` keys.
pub fn key_states(input: &MergeInput, wanted: KeySelection) -> Result<KeyStates> {
    let groups = KeyGroups::new(input)?;
    let keys = &input.changes.keys;
    let mut timeline = Vec::with_capacity(input.changes.len());
    for group in groups.all() {
        let Some(key_row) = group.first_change() else { continue };
        // The old keys of key changes come along, wanted or not.
        if !input.old_keys.is_empty() && !wanted.contains(keys.value(key_row as usize)) {
            continue;
        }
        for instant in groups.steps(group).chunk_by(|a, b| a.time == b.time) {
            let last = instant[instant.len() - 1];
            timeline.push(KeyState {
                key_row,
                time: last.time,
                state_row: last.state().map(|row| row as u32),
                change_row: last.row,
                change_id: last.id,
            });
        }
    }
    let rows = SortedBatch { batch: states_of(input, &groups)?, keys: keys.clone() };
    Ok(KeyStates { rows, timeline })
}
