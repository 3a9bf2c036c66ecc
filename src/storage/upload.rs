//! Writes files in the background, so that waiting for the disk overlaps with encoding the next.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use object_store::ObjectStoreExt;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::location::{Location, runtime};
use crate::error::{Error, Result};

/// How much may wait in memory for its turn.
const MAX_WAITING_KIB: usize = 48 << 10;

/// Starts the name of each file that this crate writes.
pub const OWN_PREFIX: &str = "scd-";

/// The new files of one commit. Unless [`keep`](Self::keep) is called, dropping this deletes them.
pub struct Uploads {
    location: Location,
    room: Arc<Semaphore>,
    running: Mutex<Vec<JoinHandle<Result<()>>>>,
    names: Mutex<Vec<String>>,
}

impl Uploads {
    pub fn new(location: &Location) -> Self {
        let room = Arc::new(Semaphore::new(MAX_WAITING_KIB));
        Self { location: location.clone(), room, running: Mutex::default(), names: Mutex::default() }
    }

    /// Starts writing `bytes` under a name of its own in `folder`, and returns that name.
    pub(super) fn start(&self, folder: &str, extension: &str, bytes: Bytes) -> Result<String> {
        let name = format!("{folder}{OWN_PREFIX}{}.{extension}", uuid::Uuid::new_v4().simple());
        let size = (bytes.len() >> 10).clamp(256, MAX_WAITING_KIB) as u32;
        let room = futures::executor::block_on(self.room.clone().acquire_many_owned(size));
        let room = room.map_err(|error| Error::storage(error.to_string()))?;
        let (store, path) = (self.location.store(), self.location.path_of(&name));
        let task = runtime().spawn(async move {
            store.put(&path, bytes.into()).await?;
            drop(room);
            Ok(())
        });
        self.running.lock().unwrap_or_else(PoisonError::into_inner).push(task);
        self.names.lock().unwrap_or_else(PoisonError::into_inner).push(name.clone());
        Ok(name)
    }

    /// Takes charge of files that other processes have written.
    pub fn adopt(&self, names: impl Iterator<Item = String>) {
        self.names.lock().unwrap_or_else(PoisonError::into_inner).extend(itertools::Itertools::dedup(names));
    }

    /// Waits until every file so far is durable.
    pub fn wait(&self) -> Result<()> {
        let running = std::mem::take(&mut *self.running.lock().unwrap_or_else(PoisonError::into_inner));
        futures::executor::block_on(futures::future::join_all(running)).into_iter().try_for_each(|done| done?)
    }

    /// Leaves the files in place, because a commit refers to them or may do. Returns their names.
    pub(super) fn keep(&self) -> Vec<String> {
        std::mem::take(&mut self.names.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Uploads {
    fn drop(&mut self) {
        // A file that cannot be deleted now is an orphan, which a later load removes.
        let _ = self.wait();
        for name in self.names.get_mut().unwrap_or_else(PoisonError::into_inner).iter() {
            let _ = self.location.delete(name);
        }
    }
}
