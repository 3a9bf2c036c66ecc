//! The keys that were erased. Only a hash of each is kept, which is enough to keep it out.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::JournalSnapshot;
use crate::error::Result;
use crate::model::arrays::{batch_of, column, integers, with_column};
use crate::model::order::{OrderedBytes, is_time, split_note};
use crate::storage::sidecar;

/// The columns of the sidecars. All but the first are NULL for a key that is erased for good.
const HASH: &str = "hash";
const SEQUENCE: &str = "sequence";
const TIME: &str = "time";
const LAST_CHANGE_ID: &str = "position";

#[derive(Debug, Clone)]
pub struct Erasure {
    pub key: OrderedBytes,
    pub reach: Reach,
}

/// How much of a key's history an erasure takes. The one that takes more is the greater.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// All up to a delete, after which the key may live again.
    Until(ErasedUntil),
    ForGood,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ErasedUntil {
    pub sequence: OrderedBytes,
    pub time: i64,
    /// The journal's, at the erasure.
    pub last_change_id: i64,
}

#[derive(Debug, Clone)]
pub struct ForgottenKeys {
    seed: u64,
    by_hash: HashMap<u64, Reach>,
}

impl ForgottenKeys {
    pub fn is_empty(&self) -> bool {
        self.by_hash.is_empty()
    }

    /// Whether some key was erased only up to a delete.
    pub fn lets_keys_live_again(&self) -> bool {
        self.by_hash.values().any(|reach| *reach != Reach::ForGood)
    }

    fn hash(&self, key: &[u8]) -> u64 {
        xxh3_64_with_seed(key, self.seed)
    }

    fn insert(&mut self, hash: u64, reach: Reach) {
        if self.by_hash.get(&hash).is_none_or(|known| *known < reach) {
            self.by_hash.insert(hash, reach);
        }
    }

    pub(super) fn add(&mut self, erasures: &[Erasure]) {
        for erasure in erasures {
            self.insert(self.hash(&erasure.key), erasure.reach.clone());
        }
    }

    /// The rows to store for these `erasures`.
    pub(super) fn rows_of(&self, erasures: &[Erasure]) -> Result<RecordBatch> {
        let hashes = erasures.iter().map(|erasure| self.hash(&erasure.key) as i64);
        let deletes = || {
            erasures.iter().map(|erasure| match &erasure.reach {
                Reach::Until(delete) => Some(delete),
                Reach::ForGood => None,
            })
        };
        let sequences: BinaryArray = deletes().map(|delete| Some(&*delete?.sequence)).collect();
        let times: Int64Array = deletes().map(|delete| Some(delete?.time)).collect();
        let ids: Int64Array = deletes().map(|delete| Some(delete?.last_change_id)).collect();
        batch_of([
            (HASH, Arc::new(Int64Array::from_iter_values(hashes)) as ArrayRef),
            (SEQUENCE, Arc::new(sequences)),
            (TIME, Arc::new(times)),
            (LAST_CHANGE_ID, Arc::new(ids)),
        ])
    }

    /// `None` if the key was never erased.
    pub fn reach(&self, key: &[u8]) -> Option<&Reach> {
        self.by_hash.get(&self.hash(key))
    }

    pub fn covers_change(&self, key: &[u8], sequence: &[u8], time: i64) -> bool {
        match self.reach(key) {
            None => false,
            Some(Reach::ForGood) => true,
            Some(Reach::Until(delete))
                if sequence.is_empty() || is_time(sequence) != is_time(&delete.sequence) =>
            {
                time <= delete.time
            }
            Some(Reach::Until(delete)) => split_note(sequence).0 <= split_note(&delete.sequence).0,
        }
    }

    pub fn covers_version(&self, key: &[u8], id: i64, valid_from: i64) -> bool {
        match self.reach(key) {
            None => false,
            Some(Reach::ForGood) => true,
            Some(Reach::Until(delete)) => id <= delete.last_change_id && valid_from <= delete.time,
        }
    }
}

impl JournalSnapshot {
    fn no_forgotten_keys(&self) -> ForgottenKeys {
        // A joined journal has the hashes of its own feed's.
        let own_feed = self.state().joined.as_ref().and_then(|joined| joined.feeds.first());
        let id = own_feed.map_or(&self.state().id, |feed| &feed.journal_id);
        ForgottenKeys { seed: xxh3_64(id.as_bytes()), by_hash: HashMap::new() }
    }

    fn forgotten_rows(&self) -> Result<RecordBatch> {
        let schema = self.no_forgotten_keys().rows_of(&[])?.schema();
        sidecar::read_rows(self.location(), &self.state().erasures.keys, &schema)
    }

    /// The same erasures for a journal whose changes have other ids.
    pub(super) fn forgotten_rows_for_any_id(&self) -> Result<RecordBatch> {
        let rows = self.forgotten_rows()?;
        let ids: Int64Array = integers(column(&rows, LAST_CHANGE_ID)?)?.unary(|_| i64::MAX);
        with_column(&rows, LAST_CHANGE_ID, Arc::new(ids))
    }

    pub fn forgotten_keys(&self) -> Result<ForgottenKeys> {
        let mut forgotten = self.no_forgotten_keys();
        let rows = self.forgotten_rows()?;
        let hashes = integers(column(&rows, HASH)?)?;
        let sequences = column(&rows, SEQUENCE)?.as_binary::<i32>();
        let times = integers(column(&rows, TIME)?)?;
        let ids = integers(column(&rows, LAST_CHANGE_ID)?)?;
        for row in 0..rows.num_rows() {
            let reach = if sequences.is_null(row) {
                Reach::ForGood
            } else {
                let sequence = sequences.value(row).into();
                Reach::Until(ErasedUntil { sequence, time: times.value(row), last_change_id: ids.value(row) })
            };
            forgotten.insert(hashes.value(row) as u64, reach);
        }
        Ok(forgotten)
    }
}
