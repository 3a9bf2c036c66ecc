//! What a live source hands to the decoders: blocks of records that are still in the source's encoding.
//!
//! A source is read by one thread, so it does as little as it can. The `format` layer then decodes the
//! blocks in parallel, each on one core.

use std::sync::Arc;

use arrow::array::RecordBatch;
use bytes::Bytes;

use crate::model::order::push_integer;

/// Small enough to stay in a core's cache while it is decoded.
pub(super) const BLOCK_BYTES: usize = 2 << 20;

pub struct RawBlock {
    /// The name of the partition or table that the records come from.
    pub origin: Arc<str>,
    pub payload: Payload,
}

pub enum Payload {
    /// From one Kafka partition.
    Messages { topic: Arc<str>, messages: Vec<Message> },
    /// Rows in the text format of PostgreSQL's COPY. Those of a slot's initial snapshot have a stamp.
    CopyRows { columns: Columns, text: Vec<u8>, rows_before: i64, stamp: Option<CommitStamp> },
    /// Changes to one table, from PostgreSQL's write-ahead log.
    #[cfg(feature = "postgres")]
    WalChanges { columns: Columns, changes: Vec<WalChange> },
    /// Rows of a Delta table, with the three columns of its change feed at the end.
    DeltaChanges(RecordBatch),
    /// A truncate: it deletes every key, so that a new copy of the source replaces what the journal had.
    Truncate { columns: Columns, stamp: CommitStamp },
}

/// Each column's name, and the name of its type in PostgreSQL.
pub type Columns = Arc<[(String, String)]>;

/// When a change was committed, and where that puts it in its source's log.
#[derive(Debug, Clone, Copy)]
pub struct CommitStamp {
    /// In microseconds since 1970.
    pub time: i64,
    /// The commit's LSN in PostgreSQL, or the version of a Delta table.
    pub commit: i64,
    /// Its number within the commit, from 1. A snapshot's rows have 0, and the truncate before them -1.
    pub step: i64,
}

impl CommitStamp {
    /// The stamp of all rows in a snapshot.
    pub(super) fn of_snapshot(time: i64, commit: i64) -> Self {
        Self { time, commit, step: 0 }
    }

    /// The stamp of the truncate that comes before this snapshot.
    pub(super) fn before_snapshot(self) -> Self {
        Self { step: -1, ..self }
    }

    /// Bytes that sort in the order of the source's log.
    pub fn sequence(self) -> Vec<u8> {
        let mut sequence = Vec::with_capacity(24);
        push_integer(&mut sequence, self.commit);
        push_integer(&mut sequence, self.step);
        sequence
    }
}

/// An insert, update, delete or truncate, as a message of pgoutput.
pub struct WalChange {
    pub stamp: CommitStamp,
    pub message: Bytes,
}

/// A Kafka message.
pub struct Message {
    pub offset: i64,
    /// In microseconds since 1970.
    pub time: Option<i64>,
    pub key: Option<Datum>,
    /// `None` in a tombstone.
    pub value: Option<Datum>,
}

/// The key or value of a Kafka message. Without a schema it is text.
pub struct Datum {
    pub bytes: Vec<u8>,
    pub schema: Option<Arc<RegisteredSchema>>,
}

pub struct RegisteredSchema {
    /// The registry's name for its language, such as `AVRO` or `PROTOBUF`.
    pub language: String,
    /// The schemas that it refers to, and last its own text.
    pub texts: Vec<String>,
}
