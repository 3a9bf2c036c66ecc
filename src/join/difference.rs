//! Sets a key's joined states against those in its joined journal, to find the changes to write.

use super::timeline::Entry;

/// The last word of the journal on one of a key's instants.
#[derive(Debug, Clone, Copy)]
pub struct Journaled {
    pub time: i64,
    pub change_id: i64,
    /// For a correction: the id of the first change at that instant.
    pub kept_id: Option<i64>,
    pub loaded_at: i64,
    /// The id of the change behind it, in that change's feed.
    pub cause_id: i64,
    /// `None` for a delete.
    pub hash: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writing {
    /// The journal's changes stay, and those that are wrong get a correction.
    Corrections,
    /// The journal's changes go, and only their ids live on.
    Everything,
    /// The same, but only for the keys whose changes would not be as they are.
    Replacements,
}

pub struct JoinedChange {
    /// The entry of the timeline that has its key, its cause and, unless it is a delete, its state.
    pub entry: u32,
    pub time: i64,
    /// `None` for a delete.
    pub hash: Option<u64>,
    pub begins_life: bool,
    pub replaces: Option<Journaled>,
}

impl JoinedChange {
    pub fn is_as_before(&self) -> bool {
        self.replaces.is_some_and(|old| old.hash == self.hash)
    }
}

/// One key's part of a timeline, which is not empty.
pub struct KeyEntries<'a> {
    pub first_index: usize,
    pub entries: &'a [Entry],
    /// The fingerprint of each entry's state, or `None` while the key is deleted.
    pub hashes: &'a [Option<u64>],
}

/// Afterwards the journal has each instant at which the state changes, and is right at every instant that it has.
pub fn push_changes(
    key: &KeyEntries,
    journaled: &[Journaled],
    writing: Writing,
    changes: &mut Vec<JoinedChange>,
) {
    let mut journaled = journaled.iter().peekable();
    let mut upcoming = key.entries.iter().enumerate().peekable();
    let mut current = 0;
    let mut hash = None;
    loop {
        let next_times = [upcoming.peek().map(|(_, entry)| entry.time), journaled.peek().map(|old| old.time)];
        let Some(time) = next_times.into_iter().flatten().min() else { return };
        let hash_before = hash;
        if let Some((index, _)) = upcoming.next_if(|(_, entry)| entry.time == time) {
            current = index;
            hash = key.hashes[index];
        }
        let replaces = journaled.next_if(|old| old.time == time).copied();
        let is_needed = match replaces {
            Some(old) if writing == Writing::Corrections => hash != old.hash,
            _ => hash != hash_before,
        };
        if is_needed {
            let entry = (key.first_index + current) as u32;
            changes.push(JoinedChange { entry, time, hash, begins_life: hash_before.is_none(), replaces });
        }
    }
}
