//! A feed's journal: every change that it ever delivered, and how far its source has been read.
//!
//! The journal is a Delta table. Each file holds one row group, sorted by key. A *run* is a set of
//! files with disjoint keys: a batch that fits in memory becomes one run and a larger batch several, so
//! the journal is also the spill of the sort.
//!
//! A [`JournalSnapshot`] reads changes back by key, an [`Appender`] adds a batch, and every other change
//! to the files, from compaction to erasure, is a [`rewrite`].

mod admission;
mod append;
mod archive;
mod columns;
mod compact;
mod erase;
mod extract_files;
mod failures;
mod files;
mod forgotten;
mod joined;
mod key_changes;
mod key_sizes;
mod ledger_parts;
mod owner;
mod rejects;
mod rename;
mod retract;
mod rewrite;
mod snapshot;
mod sorted_block;
mod state;

use arrow::datatypes::SchemaRef;

pub use self::admission::{AdmissionCheck, MostSkew};
pub use self::append::{Appender, PendingAppend};
pub use self::columns::place_of;
#[cfg(feature = "cluster")]
pub use self::columns::{AdmittedBlock, BlockPlacement};
pub use self::erase::ErasurePlan;
pub use self::extract_files::{ExtractFile, RepeatedExtract, ScopeAtTime};
pub use self::failures::Failure;
#[cfg(feature = "cluster")]
pub use self::files::{Run, write_file};
pub use self::forgotten::{ErasedUntil, Erasure, ForgottenKeys, Reach};
pub use self::joined::{FeedPosition, JoinedState, JoinedWriter};
pub use self::owner::Owner;
pub use self::rejects::{REJECT_EXTRACT, REJECT_KEY, rejects_batch, rejects_schema};
pub use self::retract::{DeliveredChanges, Delivery, ExtractsLeft, NewIds};
pub use self::snapshot::{JournalSnapshot, Segment};
pub use self::sorted_block::SortedBlock;
pub use self::state::{FileStats, JournalFile, JournalState, RecentLoad};
use crate::error::Result;
use crate::source::SourcePosition;
use crate::storage::{Location, Table, sidecar};

pub type JournalTable = Table<JournalState, FileStats>;

#[derive(Clone)]
pub struct Journal {
    table: JournalTable,
}

impl Journal {
    pub fn open(location: &Location) -> Result<Self> {
        Ok(Self { table: Table::open(location)? })
    }

    pub fn table(&self) -> &JournalTable {
        &self.table
    }

    /// For upkeep that concerns the Delta table and not the changes in it.
    pub fn table_mut(&mut self) -> &mut JournalTable {
        &mut self.table
    }

    pub fn location(&self) -> &Location {
        self.table.location()
    }

    pub fn schema(&self) -> &SchemaRef {
        self.table.schema()
    }

    /// `None` until the first change has been journaled.
    pub fn state(&self) -> Option<&JournalState> {
        self.table.state()
    }

    pub fn last_change_id(&self) -> i64 {
        self.state().map_or(0, |state| state.last_change_id)
    }

    /// The changes as of this version.
    pub fn snapshot(&self) -> JournalSnapshot {
        let segments = self.table.files().iter().map(Segment::of_file).collect();
        let state = self.state().cloned().unwrap_or_default();
        JournalSnapshot::new(self.location(), self.schema(), state, segments)
    }

    /// Notes that the changes so far have been searched for keys to erase. It goes out with the next commit.
    pub fn note_erasure_search(&mut self, until: i64, options: String, owner_count: u64) {
        if let Some(state) = self.table.state_mut() {
            state.erasures.searched_until = until;
            state.erasures.options = options;
            state.erasures.owner_count = owner_count;
        }
    }

    /// How far a live source has been read.
    pub fn source_position(&self) -> Result<Option<SourcePosition>> {
        let Some(state) = self.state() else { return Ok(None) };
        let mut position = state.source.clone();
        if let Some(SourcePosition::Poll(watermark)) = &mut position
            && let Some(name) = &state.polled_rows
        {
            watermark.seen = sidecar::read_numbers(self.location(), name)?;
        }
        Ok(position)
    }

    /// Brings a journal of an earlier storage format to the present one.
    pub fn migrate(&mut self) -> Result<()> {
        if !self.table.needs_migration() {
            return Ok(());
        }
        let key = self.snapshot().key().to_vec();
        self.table.migrate(|schema, size| files::new_writer(schema, &key, size))
    }
}
