//! Threads for work that mostly waits for an object store, where one for each core would be too few.

use super::Location;
use crate::error::{Error, Result};

/// Beyond this, a store is more likely to throttle than to answer sooner.
const MOST_WAITING_THREADS: usize = 32;

/// Runs `work`, whose parallel iterators get up to that many `threads` if `location` is an object store.
pub fn with_waiting_threads<T: Send>(
    location: &Location,
    threads: usize,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let threads = threads.min(MOST_WAITING_THREADS);
    if !location.is_remote() || threads <= rayon::current_num_threads() {
        return work();
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
    pool.map_err(|error| Error::storage(error.to_string()))?.install(work)
}
