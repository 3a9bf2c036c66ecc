//! Chooses the small files to merge, such that each row is merged only a few times.

/// Fewer small files than this are not worth merging.
const LEAST_FILES_TO_MERGE: usize = 12;

/// A list of up to this many entries is cheap to write again.
pub const SHORT_LIST_ENTRIES: usize = 256;

/// Whether the last part of a growing list is written again as a part of the next one. Each part that stays
/// is more than twice as long as the one after it, so there are few.
pub fn joins_next_part(entries: usize, next_entries: usize) -> bool {
    entries <= SHORT_LIST_ENTRIES.max(2 * next_entries)
}

/// Those of the `small` files to merge now, or none. No file is merged again before that doubles it.
pub fn due_for_merge<T>(mut small: Vec<T>, rows_of: impl Fn(&T) -> usize) -> Vec<T> {
    small.sort_by_key(&rows_of);
    let mut total: usize = small.iter().map(&rows_of).sum();
    while let Some(largest) = small.pop_if(|largest| 2 * rows_of(largest) > total) {
        total -= rows_of(&largest);
    }
    if small.len() < LEAST_FILES_TO_MERGE { Vec::new() } else { small }
}
