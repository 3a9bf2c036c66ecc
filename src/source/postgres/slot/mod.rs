//! Reads PostgreSQL's write-ahead log through a logical replication slot, as one [`LiveSource`] for all
//! the feeds that name the slot.
//!
//! A round streams the log once ([`wal`]), and sorts its changes by feed ([`subscriptions`]). Then it copies
//! the tables ([`snapshot`]) that have no position yet, or that have changed in ways that the log does not
//! carry ([`shape`]). The log is first read up to the copy, so each copy follows its table's earlier changes.
//!
//! The slot is only ever confirmed up to a position that every feed's journal holds. So a slot that is
//! ahead of a journal shows that changes were lost ([`status`]), or that it is another's ([`ownership`]).

mod ownership;
mod partitions;
mod publication;
mod replication;
mod shape;
mod snapshot;
mod status;
mod subscription;
mod subscriptions;
mod wal;

use std::time::{Duration, Instant};

use pgwire_replication::{Lsn, ReplicationClient, ReplicationConfig};

pub use self::publication::Publication;
use self::replication::{TemporarySlot, confirmed_lsn, is_unreadable_change, start_streaming, wal_end};
use self::snapshot::Snapshot;
use self::status::SlotStatus;
use self::subscription::Subscription;
use self::subscriptions::Subscriptions;
use self::wal::{Stop, WalReader};
use super::database::Database;
use crate::config::{Config, Postgres};
use crate::error::{Error, Result};
use crate::model::sql_template::quote;
use crate::source::position::{SlotPosition, SlotReader, SourcePosition, TableIdentity};
use crate::source::stream::{Access, LiveSource, StartedCopy, Subscriber, SubscriberBlock};
use crate::storage::Location;

/// How often the replication connection tells the server what has been acknowledged.
const STATUS_INTERVAL: Duration = Duration::from_millis(25);
/// How long to wait for the server to take an acknowledgement.
const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Slot {
    database: Database,
    replication: ReplicationConfig,
    status: SlotStatus,
    publication: Publication,
    /// One for each subscriber.
    journals: Vec<Location>,
    subscriptions: Subscriptions,
    is_dry_run: bool,
    stage: Stage,
    /// The replication connection, once streaming has started.
    client: Option<ReplicationClient>,
    wal: WalReader,
}

/// Where a round stands.
enum Stage {
    /// The first has yet to begin.
    Opened,
    Streaming,
    /// Reading the log up to the snapshot, and then copying from it.
    Copying(Box<Snapshot>),
    Copied,
}

impl Slot {
    pub fn open(
        config: &Config,
        options: &Postgres,
        subscribers: &[Subscriber],
        access: Access,
    ) -> Result<Self> {
        let database = Database::connect(&config.folder, options)?;
        let status = SlotStatus::read(&database, options)?;
        let journals = subscribers.iter().map(|subscriber| config.journal_location(subscriber.name));
        let journals = journals.collect::<Result<Vec<_>>>()?;
        if !access.takes_over {
            let positions = subscribers.iter().map(|subscriber| subscriber.position.as_ref());
            ownership::check_owner(&status, &journals.iter().zip(positions).collect::<Vec<_>>())?;
        }
        let publication = Publication::new(options, subscribers.iter().map(|subscriber| subscriber.feed))?;
        let mut subscriptions = Subscriptions::default();
        for subscriber in subscribers {
            subscriptions.add(subscribe(&database, &status, &publication, subscriber));
        }
        let mut replication = database.replication_config().with_status_interval(STATUS_INTERVAL);
        replication.slot = status.name.clone();
        replication.publication = quote(&publication.name).into();
        Ok(Self {
            database,
            replication,
            status,
            publication,
            journals,
            subscriptions,
            is_dry_run: access.is_dry_run,
            stage: Stage::Opened,
            client: None,
            wal: WalReader::default(),
        })
    }

    /// The bytes of log since the subscriber's position, whichever tables they are about.
    pub fn lag(config: &Config, options: &Postgres, subscriber: &Subscriber) -> Result<Option<i64>> {
        let database = Database::connect(&config.folder, options)?;
        let status = SlotStatus::read(&database, options)?;
        let publication = Publication::new(options, [subscriber.feed])?;
        let subscription = subscribe(&database, &status, &publication, subscriber)?;
        let end = wal_end(&database)?;
        Ok(subscription.streaming_lsn().map(|start| end.saturating_sub(start) as i64))
    }

    /// Sets the subscriber's table against the catalog.
    fn check_table(&mut self, index: usize) -> Result<()> {
        let Some(subscription) = self.subscriptions.get_mut(index) else { return Ok(()) };
        if !matches!(self.stage, Stage::Opened) {
            subscription
                .update_table(self.publication.table_of(&self.database, &self.publication.feeds[index])?)?;
        }
        subscription.check_additions(&self.database)
    }

    /// Only a new slot exports a snapshot. The first one also becomes the slot that the configuration names.
    fn begin_snapshot(&mut self, first_subscriber: usize) -> Result<()> {
        let temporary = TemporarySlot::create(&self.database, &self.replication)?;
        if !self.is_dry_run {
            ownership::create_folders(&self.journals)?;
        }
        if self.status.confirmed_lsn.is_none() && !self.is_dry_run {
            ownership::claim(&self.status, temporary.lsn, &self.journals[first_subscriber])?;
            temporary.keep_as(&self.database, &self.status.name)?;
            self.status.confirmed_lsn = Some(temporary.lsn);
        }
        let snapshot =
            Snapshot::begin(&self.database, &temporary, &self.publication, &mut self.subscriptions)?;
        self.stage = Stage::Copying(Box::new(snapshot));
        self.wal.target_lsn = temporary.lsn;
        Ok(())
    }

    /// Ends the round's reading of the log where it stands.
    fn skip_wal(&mut self) -> Stop {
        self.wal.target_lsn = 0;
        Stop::AtCommitPoint
    }

    /// Queues the next blocks of the log, if the round has any.
    fn read_wal(&mut self, wants_pause: bool) -> Result<Stop> {
        // There is nothing to read if no feed has a position, or if the slot is past the target.
        let Some(start_lsn) = self.subscriptions.lowest_start_lsn() else { return Ok(self.skip_wal()) };
        let Some(confirmed_lsn) = self.status.confirmed_lsn.filter(|&lsn| lsn < self.wal.target_lsn) else {
            return Ok(self.skip_wal());
        };
        // The connection is put back only if the read succeeds.
        let mut client = match self.client.take() {
            Some(client) => client,
            None => {
                self.wal.restart_at(start_lsn);
                start_streaming(&self.database, &self.replication, start_lsn, confirmed_lsn)?
            }
        };
        let read = self.wal.read(&mut client, &mut self.database, &mut self.subscriptions, wants_pause);
        self.subscriptions.flush();
        match read {
            Ok(stop) => {
                self.client = Some(client);
                Ok(stop)
            }
            // The server would fail at this place in the log for ever.
            Err(error)
                if is_unreadable_change(&error)
                    && self.subscriptions.pass_over_unreadable_log(self.wal.reached_lsn) =>
            {
                Ok(Stop::AtCommitPoint)
            }
            Err(error) => Err(error),
        }
    }
}

fn subscribe(
    database: &Database,
    status: &SlotStatus,
    publication: &Publication,
    subscriber: &Subscriber,
) -> Result<Subscription> {
    let table = publication.table_of(database, subscriber.feed)?;
    let position = status.resume_position(database, subscriber, &table)?;
    let mut subscription = Subscription::new(table, subscriber, position);
    if subscriber.resyncs {
        subscription.request_copy();
    }
    Ok(subscription)
}

impl LiveSource for Slot {
    fn begin(&mut self) -> Result<()> {
        // A round that was told to stop may have left its snapshot.
        if matches!(self.stage, Stage::Copying(_)) {
            self.database.end()?;
        }
        for index in 0..self.journals.len() {
            if let Err(error) = self.check_table(index) {
                self.subscriptions.fail(index, error);
            }
        }
        self.stage = Stage::Streaming;
        self.wal.target_lsn = wal_end(&self.database)?;
        Ok(())
    }

    fn unsubscribe(&mut self, subscriber: usize) {
        self.subscriptions.remove(subscriber);
    }

    fn start_copy(&mut self) -> Result<Option<StartedCopy>> {
        if matches!(self.stage, Stage::Streaming)
            && self.wal.is_at_target()
            && let Some(&first) = self.subscriptions.needing_copy().first()
        {
            self.begin_snapshot(first)?;
        }
        let Stage::Copying(snapshot) = &mut self.stage else { return Ok(None) };
        // Blocks and failures that are queued come before a copy's.
        if !self.wal.is_at_target() || self.subscriptions.has_ready() {
            return Ok(None);
        }
        let started = snapshot.start_table(&mut self.database, &mut self.subscriptions)?;
        if started.is_none() {
            self.stage = Stage::Copied;
            self.database.end()?;
        }
        Ok(started)
    }

    fn next(&mut self, wants_pause: bool) -> Result<Option<SubscriberBlock>> {
        while !self.subscriptions.has_ready() {
            // Half a table has no position to commit with, so a copy does not pause.
            if let Stage::Copying(snapshot) = &mut self.stage
                && snapshot.is_within_a_table()
            {
                snapshot.read_block(&self.database, &mut self.subscriptions)?;
            } else if self.read_wal(wants_pause)? == Stop::AtCommitPoint {
                break;
            }
        }
        if self.wal.is_at_target() && !self.subscriptions.has_ready() {
            self.subscriptions.accept_additions();
        }
        Ok(self.subscriptions.pop_ready())
    }

    fn is_caught_up(&self) -> bool {
        match self.stage {
            Stage::Streaming => self.wal.is_at_target() && self.subscriptions.needing_copy().is_empty(),
            Stage::Opened | Stage::Copying(_) => false,
            Stage::Copied => true,
        }
    }

    fn position(&self, subscriber: usize) -> Option<SourcePosition> {
        let subscription = self.subscriptions.get(subscriber)?;
        Some(SourcePosition::Slot(SlotPosition {
            origin: TableIdentity { system_id: self.status.system_id, table_oid: subscription.table.oid },
            lsn: subscription.lsn(self.wal.reached_lsn)?,
            shape: subscription.shape().cloned(),
            reader: Some(SlotReader::of(&self.status, &self.journals[subscriber])),
        }))
    }

    fn acknowledge(&mut self, committed: &[Option<SourcePosition>]) -> Result<()> {
        let Some(client) = &self.client else { return Ok(()) };
        // A feed without a position will start from a copy, and needs none of the log so far.
        let committed_lsns = committed.iter().flatten().map(|position| match position {
            SourcePosition::Slot(position) => position.lsn,
            _ => 0,
        });
        let Some(lowest_lsn) = committed_lsns.min() else { return Ok(()) };
        let lsn = lowest_lsn.min(self.wal.reached_lsn).max(self.status.confirmed_lsn.unwrap_or(0));
        self.status.confirmed_lsn = Some(lsn);
        client.update_applied_lsn(Lsn(lsn));
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        if self.client.is_none() {
            return Ok(());
        }
        let began = Instant::now();
        while confirmed_lsn(&self.database, &self.status.name)? < self.status.confirmed_lsn {
            if began.elapsed() > ACKNOWLEDGE_TIMEOUT {
                return Err(Error::storage("the slot has not advanced yet; the next load moves it"));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}
