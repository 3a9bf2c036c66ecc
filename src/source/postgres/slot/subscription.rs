//! One feed's share of a slot: how far it has come, and whether its table must be copied.

use pg_walstream::LogicalReplicationMessage;

use super::publication::PublishedTable;
use super::wal::{DescribedTable, parse};
use crate::error::{Error, ErrorKind, Result};
use crate::source::position::{SlotPosition, TableShape};
use crate::source::postgres::database::Database;
use crate::source::raw_block::{Columns, Payload, RawBlock, WalChange};
use crate::source::stream::Subscriber;

pub struct Subscription {
    /// As of the start of the round.
    pub table: PublishedTable,
    pub journal_has_changes: bool,
    journal_columns: Vec<String>,
    /// It takes the transactions that commit from here on. `None` until its table has been copied.
    start_lsn: Option<u64>,
    /// The table that the journal's rows are those of. A journal of 0.1.0 does not say.
    shape: Option<TableShape>,
    /// A need to copy the table that the `shape` does not show.
    copy: Option<CopyReason>,
    /// As the log last described them.
    pub columns: Columns,
    /// The changes that are in no block yet.
    buffered: Vec<WalChange>,
    /// Whether the log may have deletes without the key, for which a copy will make up.
    may_lack_keys: bool,
}

#[derive(PartialEq)]
enum CopyReason {
    Requested,
    FilledAddition(String),
    /// The server cannot decode the log that comes next, so the feed reads none until the copy.
    UnreadableLog,
}

impl Subscription {
    pub fn new(table: PublishedTable, subscriber: &Subscriber, position: Option<&SlotPosition>) -> Self {
        Self {
            table,
            journal_has_changes: subscriber.has_changes,
            journal_columns: subscriber.columns.clone(),
            start_lsn: position.map(|position| position.lsn),
            shape: position.and_then(|position| position.shape.clone()),
            copy: None,
            columns: Columns::default(),
            buffered: Vec::new(),
            may_lack_keys: false,
        }
    }

    pub fn shape(&self) -> Option<&TableShape> {
        self.shape.as_ref()
    }

    pub fn request_copy(&mut self) {
        self.copy = Some(CopyReason::Requested);
    }

    /// Takes the table as it is at the start of a later round.
    pub fn update_table(&mut self, table: PublishedTable) -> Result<()> {
        if table.oid != self.table.oid {
            // The next attempt opens the slot again, and explains the gap.
            return Err(Error::new(ErrorKind::Conflict, format!("{} was made anew", table.name)));
        }
        self.table = table;
        Ok(())
    }

    /// Looks into the table's new columns and partitions. That must come before the round's end is set, so
    /// that the round's log has whatever went into them before the look.
    pub fn check_additions(&mut self, database: &Database) -> Result<()> {
        if let Some(shape) = &self.shape
            && !self.needs_copy()
        {
            self.copy = shape
                .find_filled_addition(database, &self.table, &self.journal_columns)?
                .map(CopyReason::FilledAddition);
        }
        Ok(())
    }

    /// Takes the table's new columns and partitions into the shape, if the round's log has shown them harmless.
    pub fn accept_additions(&mut self) {
        if !self.needs_copy() {
            self.shape = Some(TableShape::of(&self.table));
        }
    }

    pub fn needs_copy(&self) -> bool {
        self.copy.is_some()
            || self.shape.as_ref().is_none_or(|shape| shape.find_alteration(&self.table).is_some())
    }

    /// Explains a copy that the user does not expect.
    pub fn copy_warning(&self) -> Option<String> {
        self.start_lsn?;
        let reason = match &self.copy {
            Some(CopyReason::Requested) => return None,
            Some(CopyReason::FilledAddition(reason)) => reason,
            Some(CopyReason::UnreadableLog) => {
                "the server cannot send a part of its log, as when its publication did not exist for a time; \
                 its changes since then are dated by the copy"
            }
            None => match &self.shape {
                Some(shape) => shape.find_alteration(&self.table)?,
                None => "scd 0.1.0 did not watch for changes that the log lacks",
            },
        };
        Some(format!("{} was copied again, because {reason}", self.table.name))
    }

    /// Goes on from a copy of the `table` at `lsn`.
    pub fn start_from_copy(&mut self, table: PublishedTable, lsn: u64) {
        self.shape = Some(TableShape::of(&table));
        self.table = table;
        self.start_lsn = Some(lsn);
        self.journal_has_changes = true;
        self.copy = None;
        self.may_lack_keys = false;
    }

    /// From where it takes the log's transactions, or `None` if it waits for a copy.
    pub fn streaming_lsn(&self) -> Option<u64> {
        if self.copy == Some(CopyReason::UnreadableLog) { None } else { self.start_lsn }
    }

    /// How far it has come, if the log has been read up to `reached_lsn`.
    pub fn lsn(&self, reached_lsn: u64) -> Option<u64> {
        self.streaming_lsn().map(|lsn| lsn.max(reached_lsn)).or(self.start_lsn)
    }

    /// Notes that the stream broke off at `reached_lsn`, where the server cannot decode the log. If the table
    /// is to be copied anyway, it passes over the rest, and the result is true.
    pub fn pass_over_unreadable_log(&mut self, reached_lsn: u64) -> bool {
        self.start_lsn = self.lsn(reached_lsn);
        if self.streaming_lsn().is_none() || !self.needs_copy() {
            return false;
        }
        self.copy = Some(CopyReason::UnreadableLog);
        true
    }

    /// Notes that the log has a change in this table, which is its own or one of its partitions.
    pub fn note_changed_table(&mut self, described: &DescribedTable) {
        self.may_lack_keys |=
            !self.table.key.iter().all(|column| described.replica_identity.contains(column));
        if let Some(shape) = &mut self.shape {
            shape.note_partition(described.oid);
            shape.lacked_key |= self.may_lack_keys;
        }
    }

    /// A delete without its key is left out, or it would stop every load from here on.
    pub fn buffer(&mut self, change: WalChange) {
        if !(self.may_lack_keys && self.is_delete_without_key(&change)) {
            self.buffered.push(change);
        }
    }

    fn is_delete_without_key(&self, change: &WalChange) -> bool {
        let Ok(LogicalReplicationMessage::Delete { old_tuple, .. }) = parse(&change.message) else {
            return false;
        };
        let mut cells = self.columns.iter().zip(&old_tuple.columns);
        cells.any(|((name, _), cell)| cell.is_null() && self.table.key.contains(name))
    }

    pub fn take_buffered(&mut self) -> Option<RawBlock> {
        if self.buffered.is_empty() {
            return None;
        }
        let changes = std::mem::take(&mut self.buffered);
        Some(self.table.block(Payload::WalChanges { columns: self.columns.clone(), changes }))
    }
}
