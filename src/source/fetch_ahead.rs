//! Fetches small files from an object store side by side, since each takes far longer to ask for than to read.

use std::io::Read;

use rayon::prelude::*;

use super::file::{FileAddress, SourceFile};
use crate::error::Result;
use crate::storage::with_waiting_threads;

const SMALL_FILE_BYTES: u64 = 4 << 20;
/// The most that is fetched at one go.
const MOST_BYTES: u64 = 32 << 20;
const MOST_FILES: usize = 1024;

/// Has the small ones at the start of `files` hold their bytes, unless the first does already.
pub fn fetch_ahead(files: &mut [SourceFile]) -> Result<()> {
    let Some(SourceFile { address: FileAddress::Store { location, .. }, fetched: None, .. }) = files.first()
    else {
        return Ok(());
    };
    let location = location.clone();
    let mut count = 0;
    let mut bytes = 0;
    for file in files.iter().take(MOST_FILES) {
        bytes += file.version.size;
        if file.version.size > SMALL_FILE_BYTES || bytes > MOST_BYTES {
            break;
        }
        count += 1;
    }
    with_waiting_threads(&location, count, || {
        // The first failure ends this. It is reported when that file's turn comes, and is asked for again.
        let _ = files[..count].par_iter_mut().with_max_len(1).try_for_each(fetch);
        Ok(())
    })
}

fn fetch(file: &mut SourceFile) -> Result<()> {
    let mut bytes = Vec::with_capacity(file.version.size as usize);
    file.stored_bytes()?.read_to_end(&mut bytes)?;
    file.fetched = Some(bytes.into());
    Ok(())
}
