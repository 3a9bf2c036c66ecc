//! A copy in memory of a table's last checkpoint and the commits after it.
//!
//! delta-rs reads a log one request after another, and some files twice. Fetching them side by side
//! first takes three round trips, however many commits there are.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use deltalake::DeltaTable;
use deltalake::logstore::{StorageConfig, default_logstore};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use url::Url;

use super::log::{self, LAST_CHECKPOINT, LogListing};
use crate::error::{Error, Result};
use crate::storage::runtime::block_on_this_thread;
use crate::storage::{Location, block_on};

pub struct RecentLog {
    /// As of the latest version. It can read its log, but no data.
    pub table: DeltaTable,
    files: Arc<InMemory>,
}

/// The files that a reader of the latest version may need.
pub struct LogFiles {
    pub latest_commit: Option<u64>,
    contents: HashMap<String, Bytes>,
}

impl LogFiles {
    pub fn fetch(location: &Location, hinted_checkpoint: u64) -> Result<Self> {
        let mut listing = LogListing::since(location, hinted_checkpoint)?;
        if hinted_checkpoint > 0 && !listing.has_checkpoint() {
            listing = LogListing::since(location, 0)?;
        }
        let names = listing.names_for_latest_version();
        let mut contents = HashMap::new();
        for (&name, bytes) in names.iter().zip(location.read_all(&names)?) {
            let bytes = bytes.ok_or_else(|| Error::storage(format!("{name} went while it was read")))?;
            contents.insert(name.to_owned(), bytes);
        }
        Ok(Self { latest_commit: listing.commits().next_back().map(|(version, _)| version), contents })
    }

    pub fn get(&self, name: &str) -> Option<&Bytes> {
        self.contents.get(name)
    }
}

impl RecentLog {
    /// `None` if there is no table.
    pub fn fetch(location: &Location) -> Result<Option<Self>> {
        log::read_despite_trimming(location, |checkpoint| Self::load(LogFiles::fetch(location, checkpoint)?))
    }

    /// `None` if the files make no table.
    pub fn load(log: LogFiles) -> Result<Option<Self>> {
        let files = Arc::new(InMemory::new());
        for (name, bytes) in log.contents {
            block_on_this_thread(files.put(&name.into(), bytes.into()))?;
        }
        let url = Url::parse("memory:///").map_err(|error| Error::storage(error.to_string()))?;
        let store = default_logstore(files.clone(), files.clone(), &url, &StorageConfig::default());
        Ok(log::load_from(store)?.map(|table| Self { table, files }))
    }

    /// Has delta-rs make a checkpoint of the latest version, unless there is one, and writes it to the table.
    pub fn write_checkpoint(&self, location: &Location) -> Result<()> {
        let checkpoint = log::checkpoint_name(self.table.version().unwrap_or(0));
        block_on(deltalake::checkpoints::create_checkpoint(&self.table, None))?;
        // There is no new hint if the version had a checkpoint already.
        let hint = match self.read(LAST_CHECKPOINT) {
            Err(object_store::Error::NotFound { .. }) => return Ok(()),
            hint => hint?,
        };
        location.write(&checkpoint, self.read(&checkpoint)?.into())?;
        location.write(LAST_CHECKPOINT, hint.into())?;
        Ok(())
    }

    fn read(&self, name: &str) -> object_store::Result<Bytes> {
        block_on(async { self.files.get(&name.into()).await?.bytes().await })
    }
}
