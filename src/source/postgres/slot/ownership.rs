//! A slot belongs to one warehouse, since what one reader confirms is gone for every other.
//!
//! The server records no owner, so a warehouse must show that an existing slot is its own. One of its journals
//! has a position that it took from that slot, that it did not get by being copied, and that the slot has not
//! passed. Or, until there is such a position, it has the claim that it wrote before it made the slot.
//!
//! A copy is told by its folder alone. A development machine may have it at the very same path, and a container
//! gets a new host name, machine id and device number in each run.

use std::fs::Metadata;

use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::status::SlotStatus;
use crate::error::{Error, Result};
use crate::source::position::{FolderIdentity, SlotPosition, SlotReader, SourcePosition};
use crate::storage::Location;

impl SlotReader {
    pub(super) fn of(slot: &SlotStatus, journal: &Location) -> Self {
        Self { slot: slot.name.clone(), journal: journal.to_string(), folder: FolderIdentity::of(journal) }
    }

    fn is_same_journal(&self, other: &Self) -> bool {
        match self.folder {
            Some(folder) => other.folder == Some(folder),
            None => self.journal == other.journal,
        }
    }
}

impl FolderIdentity {
    fn of(journal: &Location) -> Option<Self> {
        let metadata = journal.local_path()?.metadata().ok()?;
        Some(Self { inode: inode_of(&metadata), created: metadata.created().ok() })
    }
}

/// Gives each local journal its folder, so that its very first position can tell it from a copy.
pub fn create_folders(journals: &[Location]) -> Result<()> {
    for folder in journals.iter().filter_map(Location::local_path) {
        std::fs::create_dir_all(&folder).map_err(|error| Error::from(error).at(folder.display()))?;
    }
    Ok(())
}

/// Records that the slot which is about to begin at `lsn` is this journal's.
pub fn claim(slot: &SlotStatus, lsn: u64, journal: &Location) -> Result<()> {
    journal.write(&claim_file(slot, lsn, journal), slot.name.clone().into_bytes())
}

/// Fails if the slot exists, and none of these journals, each with its position, shows that it is theirs.
pub fn check_owner(slot: &SlotStatus, journals: &[(&Location, Option<&SourcePosition>)]) -> Result<()> {
    let Some(confirmed_lsn) = slot.confirmed_lsn else { return Ok(()) };
    let mut reason = "this warehouse has not read it before".to_owned();
    for &(journal, position) in journals {
        if let Some(SourcePosition::Slot(position)) = position {
            match find_doubt(slot, journal, position) {
                None => return Ok(()),
                Some(doubt) => reason = doubt,
            }
        }
    }
    for (journal, _) in journals {
        if journal.find(&claim_file(slot, confirmed_lsn, journal))?.is_some() {
            return Ok(());
        }
    }
    Err(Error::storage(format!("the slot {} may be another warehouse's: {reason}", slot.name)).with_hint(
        "give this warehouse a `slot` of its own; only if no other reads this one, load once with --take-over",
    ))
}

/// Why the journal's position does not show that the slot is its own.
fn find_doubt(slot: &SlotStatus, journal: &Location, position: &SlotPosition) -> Option<String> {
    let is_other_slot = position.reader.as_ref().is_some_and(|reader| reader.slot != slot.name);
    if is_other_slot || position.origin.system_id != slot.system_id {
        return Some("this warehouse has read another slot so far".into());
    }
    if let Some(reader) = &position.reader
        && !reader.is_same_journal(&SlotReader::of(slot, journal))
    {
        return Some(format!("this journal was copied or moved from {}", reader.journal));
    }
    if slot.confirmed_lsn > Some(position.lsn) {
        return Some("it was made anew or read by another since this warehouse's last load".into());
    }
    None
}

fn claim_file(slot: &SlotStatus, lsn: u64, journal: &Location) -> String {
    let claim =
        format!("{} {} {lsn} {journal} {}", slot.system_id, slot.name, json!(FolderIdentity::of(journal)));
    format!("_scd/slot-{:016x}", xxh3_64(claim.as_bytes()))
}

#[cfg(unix)]
fn inode_of(metadata: &Metadata) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(metadata))
}

#[cfg(not(unix))]
fn inode_of(_metadata: &Metadata) -> Option<u64> {
    None
}
