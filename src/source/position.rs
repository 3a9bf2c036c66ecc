//! How far a live source has been read.
//!
//! A position is committed with the journal's changes, and the next load resumes from it. So the names
//! of these fields are part of the storage format. The structs that convert to and from tuples are
//! stored as JSON arrays.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourcePosition {
    Kafka(TopicOffsets),
    Slot(SlotPosition),
    Poll(Watermark),
    Delta(TableVersion),
}

/// The position in a Kafka topic.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TopicOffsets {
    pub(super) topic: String,
    pub(super) partitions: BTreeMap<i32, PartitionOffset>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct PartitionOffset {
    /// The offset to read next.
    pub(super) next: i64,
    /// The last message that was read. Offsets alone do not show that a topic was recreated.
    pub(super) last: Option<MessageFingerprint>,
    /// The hash of that message's key. 0.1.0 wrote none.
    pub(super) last_key: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "(i64, u64)", into = "(i64, u64)")]
pub(super) struct MessageFingerprint {
    pub(super) offset: i64,
    pub(super) hash: u64,
}

impl From<(i64, u64)> for MessageFingerprint {
    fn from((offset, hash): (i64, u64)) -> Self {
        Self { offset, hash }
    }
}

impl From<MessageFingerprint> for (i64, u64) {
    fn from(fingerprint: MessageFingerprint) -> Self {
        (fingerprint.offset, fingerprint.hash)
    }
}

/// The position of one table in PostgreSQL's write-ahead log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SlotPosition {
    pub(super) origin: TableIdentity,
    /// Every transaction that committed before this has been read.
    pub(super) lsn: u64,
    /// 0.1.0 wrote neither of these.
    pub(super) shape: Option<TableShape>,
    pub(super) reader: Option<SlotReader>,
}

/// Tells a table from any other that has, or had, the same name. The third number of its stored form is unused.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "(i64, u32, u32)", into = "(i64, u32, u32)")]
pub(super) struct TableIdentity {
    /// The `system_identifier` of the database cluster.
    pub(super) system_id: i64,
    pub(super) table_oid: u32,
}

impl From<(i64, u32, u32)> for TableIdentity {
    fn from((system_id, table_oid, _): (i64, u32, u32)) -> Self {
        Self { system_id, table_oid }
    }
}

impl From<TableIdentity> for (i64, u32, u32) {
    fn from(identity: TableIdentity) -> Self {
        (identity.system_id, identity.table_oid, 0)
    }
}

/// Hashes of what PostgreSQL's catalog says of a table. If one changes, rows may have changed outside the log.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct TableShape {
    /// One for each published column, and for each label of their enums.
    pub(super) columns: BTreeSet<u32>,
    /// By their ids.
    pub(super) partitions: BTreeMap<u32, u32>,
    pub(super) membership: u32,
    /// Whether the log has had changes under a replica identity without the key.
    #[serde(default)]
    pub(super) lacked_key: bool,
    pub(super) timeline: Option<i32>,
}

/// The slot that a position is of, and the journal that it was written to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct SlotReader {
    pub(super) slot: String,
    pub(super) journal: String,
    /// Only for a local journal.
    pub(super) folder: Option<FolderIdentity>,
}

/// What a folder keeps when it is moved or mounted elsewhere, and a copy does not. Not every system has both.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct FolderIdentity {
    pub(super) inode: Option<u64>,
    pub(super) created: Option<SystemTime>,
}

/// The position in a polled PostgreSQL table. Values of the column are kept as PostgreSQL's text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    pub(super) column: String,
    /// The next round reads the rows from this value up, or all rows if there is none.
    pub(super) floor: Option<String>,
    /// The column's highest value when the last round began.
    pub(super) highest: Option<String>,
    pub(super) pending: Option<PendingFloor>,
    /// The hashes of the rows from the floor up. The journal keeps them in a file of their own.
    #[serde(skip)]
    pub seen: BTreeSet<u64>,
}

/// A value that becomes the floor once some transactions have ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "(String, Vec<String>)", into = "(String, Vec<String>)")]
pub(super) struct PendingFloor {
    pub(super) floor: String,
    /// The virtual ids of those transactions.
    pub(super) transactions: Vec<String>,
}

impl From<(String, Vec<String>)> for PendingFloor {
    fn from((floor, transactions): (String, Vec<String>)) -> Self {
        Self { floor, transactions }
    }
}

impl From<PendingFloor> for (String, Vec<String>) {
    fn from(pending: PendingFloor) -> Self {
        (pending.floor, pending.transactions)
    }
}

/// The position in a Delta table's Change Data Feed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableVersion {
    /// The id in the table's metadata, which changes if the table is recreated.
    pub(super) table: String,
    /// The last version that has been read.
    pub(super) version: u64,
}
