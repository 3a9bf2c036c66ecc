//! Writes the new files of a commit in the background, so that waiting for the disk overlaps with
//! encoding the next, and deletes them again if no commit comes to refer to them.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use object_store::PutMode;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::DeletionVector;
use super::file_name::new_name;
use super::location::Location;
use super::runtime::{block_on_this_thread, runtime};
use crate::error::{Error, Result};
use crate::model::threads::lock;

/// How much may wait in memory for its turn. A small file counts for the least.
const MOST_WAITING_KIB: usize = 48 << 10;
const LEAST_FILE_KIB: usize = 256;

/// A file in a table's folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileRef {
    pub name: String,
    pub size: u64,
    /// The rows of a data file that no longer count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<DeletionVector>,
}

impl FileRef {
    pub fn new(name: impl Into<String>, size: u64) -> Self {
        Self { name: name.into(), size, deletion_vector: None }
    }

    pub fn marked_rows(&self) -> usize {
        self.deletion_vector.as_ref().map_or(0, DeletionVector::rows)
    }
}

/// Unless [`keep`](Self::keep) is called, dropping this deletes its files.
pub struct Uploads {
    location: Location,
    room: Arc<Semaphore>,
    running: Mutex<Vec<JoinHandle<Result<()>>>>,
    names: Mutex<Vec<String>>,
}

impl Uploads {
    pub fn new(location: &Location) -> Self {
        let room = Arc::new(Semaphore::new(MOST_WAITING_KIB));
        Self { location: location.clone(), room, running: Mutex::default(), names: Mutex::default() }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Starts writing `bytes` to a new file in `folder`. Its name has the checksum of all from `tail_start` on.
    pub(super) fn start(
        &self,
        folder: &str,
        extension: &str,
        bytes: Bytes,
        tail_start: usize,
    ) -> Result<FileRef> {
        let name = format!("{folder}{}", new_name(extension, &bytes[tail_start..]));
        self.start_named(name, bytes)
    }

    pub(super) fn start_named(&self, name: String, bytes: Bytes) -> Result<FileRef> {
        let file = FileRef::new(&name, bytes.len() as u64);
        let kibibytes = (bytes.len() >> 10).clamp(LEAST_FILE_KIB, MOST_WAITING_KIB) as u32;
        let permit = block_on_this_thread(self.room.clone().acquire_many_owned(kibibytes));
        let permit = permit.map_err(|error| Error::storage(error.to_string()))?;
        let location = self.location.clone();
        lock(&self.names).push(name.clone());
        lock(&self.running).push(runtime().spawn(async move {
            location.put(&name, bytes, PutMode::Overwrite).await?;
            drop(permit);
            Ok(())
        }));
        Ok(file)
    }

    /// Takes charge of files that other processes have written.
    #[cfg(feature = "cluster")]
    pub fn adopt(&self, names: impl Iterator<Item = String>) {
        lock(&self.names).extend(names);
    }

    /// Waits until every file so far is durable.
    pub fn wait(&self) -> Result<()> {
        let running = std::mem::take(&mut *lock(&self.running));
        for finished in block_on_this_thread(futures::future::join_all(running)) {
            finished??;
        }
        Ok(())
    }

    /// Leaves the files in place, because a commit refers to them or may do. Returns their names.
    pub fn keep(self) -> Vec<String> {
        std::mem::take(&mut lock(&self.names))
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        // A file that cannot be deleted now is an orphan, which a later load removes.
        let _ = self.wait();
        let _ = self.location.delete(&lock(&self.names));
    }
}
