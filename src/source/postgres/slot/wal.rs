//! Follows the stream of pgoutput messages from a slot, and routes each change to the feeds of its table.
//!
//! The stream has whole transactions, in the order of their commits. A change to a row is passed on
//! unparsed, so that the decoders can do that work in parallel.

use bytes::Bytes;
use pg_walstream::{LogicalReplicationMessage, LogicalReplicationParser};
use pgwire_replication::{ReplicationClient, ReplicationEvent};

use super::replication::receive;
use super::subscriptions::Subscriptions;
use crate::error::{Error, Result};
use crate::source::postgres::database::{Database, TypeId};
use crate::source::raw_block::{BLOCK_BYTES, CommitStamp, WalChange};

/// The year 2000, from which PostgreSQL counts, in microseconds since 1970.
const POSTGRES_EPOCH: i64 = 946_684_800_000_000;

#[derive(Default)]
pub struct WalReader {
    /// Every transaction that committed before this has been read.
    pub reached_lsn: u64,
    /// Where the round ends.
    pub target_lsn: u64,
    /// The open transaction. Its `step` is the number of its changes so far.
    transaction: Option<CommitStamp>,
    /// The table that was last described, if no change has come since.
    last_described: Option<DescribedTable>,
}

/// The log describes a table before its first change, and again once it has been altered. A partition is
/// described right after the table that it is published as.
pub struct DescribedTable {
    pub oid: u32,
    pub replica_identity: Vec<String>,
}

/// Why [`WalReader::read`] returned.
#[derive(PartialEq)]
pub enum Stop {
    /// Between two transactions, at the end of the round or for a pause.
    AtCommitPoint,
    BlockIsFull,
}

impl WalReader {
    /// For a new connection that streams from `lsn`.
    pub fn restart_at(&mut self, lsn: u64) {
        *self = Self { reached_lsn: lsn, target_lsn: self.target_lsn, ..Self::default() };
    }

    pub fn is_at_target(&self) -> bool {
        self.reached_lsn >= self.target_lsn
    }

    /// Buffers about one block of changes in the `subscriptions`, or those up to a place to commit.
    pub fn read(
        &mut self,
        client: &mut ReplicationClient,
        database: &mut Database,
        subscriptions: &mut Subscriptions,
        wants_pause: bool,
    ) -> Result<Stop> {
        let mut bytes = 0;
        while bytes < BLOCK_BYTES {
            if self.is_between_transactions() && (wants_pause || self.is_at_target()) {
                return Ok(Stop::AtCommitPoint);
            }
            match receive(client)? {
                ReplicationEvent::Begin { final_lsn, commit_time_micros, .. } => {
                    self.advance_to(final_lsn.0);
                    let time = commit_time_micros + POSTGRES_EPOCH;
                    self.transaction = Some(CommitStamp { time, commit: final_lsn.0 as i64, step: 0 });
                }
                ReplicationEvent::Commit { end_lsn, .. } => {
                    self.advance_to(end_lsn.0);
                    self.transaction = None;
                }
                ReplicationEvent::KeepAlive { wal_end, .. } if self.transaction.is_none() => {
                    self.advance_to(wal_end.0);
                }
                ReplicationEvent::XLogData { data, .. } => {
                    bytes += data.len() + size_of::<WalChange>();
                    self.route(&data, database, subscriptions)?;
                }
                _ => {}
            }
        }
        Ok(Stop::BlockIsFull)
    }

    /// A transaction counts only from its first change.
    fn is_between_transactions(&self) -> bool {
        self.transaction.is_none_or(|transaction| transaction.step == 0)
    }

    fn advance_to(&mut self, lsn: u64) {
        self.reached_lsn = self.reached_lsn.max(lsn);
    }

    fn route(
        &mut self,
        message: &Bytes,
        database: &mut Database,
        subscriptions: &mut Subscriptions,
    ) -> Result<()> {
        // An insert, update or delete starts with its letter and the id of its table.
        if let Some(([b'I' | b'U' | b'D', table_oid @ ..], _)) = message.split_first_chunk::<5>() {
            let described = self.last_described.take();
            self.add_change(&[u32::from_be_bytes(*table_oid)], described.as_ref(), message, subscriptions);
            return Ok(());
        }
        match parse(message)? {
            LogicalReplicationMessage::Truncate { relation_ids, .. } => {
                self.last_described = None;
                self.add_change(&relation_ids, None, message, subscriptions);
            }
            LogicalReplicationMessage::Relation { relation_id, columns, .. } => {
                let mut described = Vec::new();
                for column in &columns {
                    let type_id = TypeId { oid: column.type_id, modifier: column.type_modifier };
                    described.push((column.name.to_string(), database.type_name(type_id)?));
                }
                subscriptions.set_columns(relation_id, &described.into());
                let identity = columns.iter().filter(|column| column.is_key());
                let replica_identity = identity.map(|column| column.name.to_string()).collect();
                self.last_described = Some(DescribedTable { oid: relation_id, replica_identity });
            }
            _ => {}
        }
        Ok(())
    }

    fn add_change(
        &mut self,
        table_oids: &[u32],
        described: Option<&DescribedTable>,
        message: &Bytes,
        subscriptions: &mut Subscriptions,
    ) {
        if let Some(transaction) = &mut self.transaction {
            transaction.step += 1;
            subscriptions.buffer_change(table_oids, described, *transaction, message);
        }
    }
}

pub fn parse(message: &Bytes) -> Result<LogicalReplicationMessage> {
    let parsed = LogicalReplicationParser::with_protocol_version(1)
        .parse_wal_message_bytes(message.clone())
        .map_err(|error| Error::storage(format!("PostgreSQL's log: {error}")))?;
    Ok(parsed.message)
}
