//! Copies tables as of one place in the log.
//!
//! Creating a slot exports a snapshot of the database as of the slot's start. The tables are copied from
//! it one after another, in one transaction, and their feeds then stream from that LSN. So no change
//! falls between the copy and the log, and none is in both.

use std::collections::VecDeque;

use super::publication::{Publication, PublishedTable};
use super::replication::TemporarySlot;
use super::subscriptions::Subscriptions;
use crate::error::{Error, ErrorKind, Result};
use crate::source::postgres::copy::CopyReader;
use crate::source::postgres::database::Database;
use crate::source::raw_block::{CommitStamp, Payload};
use crate::source::stream::StartedCopy;

/// While one exists, the SQL connection is in the snapshot's transaction.
pub struct Snapshot {
    stamp: CommitStamp,
    /// The tables that are still to be copied, as of the snapshot, each with the index of its subscriber.
    waiting: VecDeque<(usize, PublishedTable)>,
    current: Option<CopyInProgress>,
}

struct CopyInProgress {
    subscriber: usize,
    table: PublishedTable,
    reader: CopyReader,
}

impl Snapshot {
    /// Begins a transaction in the snapshot of `slot`, for the subscriptions that need a copy.
    pub fn begin(
        database: &Database,
        slot: &TemporarySlot,
        publication: &Publication,
        subscriptions: &mut Subscriptions,
    ) -> Result<Self> {
        database.begin_in_snapshot(&slot.snapshot_name)?;
        let mut waiting = VecDeque::new();
        for index in subscriptions.needing_copy() {
            database.execute("SAVEPOINT copy")?;
            match lock_table(database, publication, subscriptions, index) {
                Ok(table) => waiting.push_back((index, table)),
                Err(error) => give_up(database, subscriptions, index, error)?,
            }
        }
        Ok(Self { stamp: CommitStamp::of_snapshot(slot.time, slot.lsn as i64), waiting, current: None })
    }

    pub fn is_within_a_table(&self) -> bool {
        self.current.is_some()
    }

    /// Starts to copy the next table, if any is left.
    pub fn start_table(
        &mut self,
        database: &mut Database,
        subscriptions: &mut Subscriptions,
    ) -> Result<Option<StartedCopy>> {
        while let Some((index, table)) = self.waiting.pop_front() {
            let Some(subscription) = subscriptions.get(index) else { continue };
            let started = StartedCopy {
                subscriber: index,
                replaces_changes: subscription.journal_has_changes,
                warning: subscription.copy_warning(),
            };
            database.execute("SAVEPOINT copy")?;
            match self.open_reader(database, subscriptions, &started, &table) {
                Ok(reader) => self.current = Some(CopyInProgress { subscriber: index, table, reader }),
                Err(error) => give_up(database, subscriptions, index, error)?,
            }
            return Ok(Some(started));
        }
        Ok(None)
    }

    fn open_reader(
        &self,
        database: &mut Database,
        subscriptions: &mut Subscriptions,
        copy: &StartedCopy,
        table: &PublishedTable,
    ) -> Result<CopyReader> {
        let columns = database.columns_of(&table.query)?;
        // An empty table gets a truncate too. Without any change it would have no journal to keep its position.
        if copy.replaces_changes || !database.value(&format!("SELECT EXISTS ({})", table.query), &[])? {
            let truncate =
                Payload::Truncate { columns: columns.clone(), stamp: self.stamp.before_snapshot() };
            subscriptions.push_ready(copy.subscriber, table.block(truncate));
        }
        CopyReader::start(database, &table.name, columns, &table.query, Some(self.stamp))
    }

    /// Queues the next block of the table that is being copied, or ends its copy.
    pub fn read_block(&mut self, database: &Database, subscriptions: &mut Subscriptions) -> Result<()> {
        let Some(mut copy) = self.current.take() else { return Ok(()) };
        match copy.reader.next_block() {
            Ok(Some(block)) => {
                subscriptions.push_ready(copy.subscriber, block);
                self.current = Some(copy);
            }
            Ok(None) => {
                if let Some(subscription) = subscriptions.get_mut(copy.subscriber) {
                    subscription.start_from_copy(copy.table, self.stamp.commit as u64);
                }
            }
            Err(error) => give_up(database, subscriptions, copy.subscriber, error)?,
        }
        Ok(())
    }
}

/// Selects from the subscriber's table, which locks it, and describes it as of the snapshot. Without the lock,
/// a TRUNCATE or an ALTER TABLE that rewrites would make it look empty.
fn lock_table(
    database: &Database,
    publication: &Publication,
    subscriptions: &Subscriptions,
    index: usize,
) -> Result<PublishedTable> {
    let feed = &publication.feeds[index];
    let known = subscriptions.get(index).map(|subscription| subscription.table.oid);
    database.execute(&format!("{} LIMIT 0", publication.table_of(database, feed)?.query))?;
    let table = publication.table_of(database, feed)?;
    if known != Some(table.oid) || table.partitions.iter().any(|partition| partition.is_rewritten) {
        return Err(Error::new(
            ErrorKind::Conflict,
            format!("{} was rewritten as its copy began", table.name),
        )
        .with_hint("load again"));
    }
    Ok(table)
}

/// A table that cannot be copied ends only its subscription.
fn give_up(database: &Database, subscriptions: &mut Subscriptions, index: usize, error: Error) -> Result<()> {
    subscriptions.fail(index, error);
    database.execute("ROLLBACK TO copy")
}
