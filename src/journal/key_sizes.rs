//! Where in a file its bytes lie, and the limits on the changes of one key.
//!
//! A key is never divided: the rules need all its changes at once. So a key that is too large to merge must
//! be refused before it is in the journal, where it would block every later load.

use std::collections::{BTreeMap, HashMap};

use bytesize::ByteSize;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::FileStats;
use crate::error::{Error, Result};
use crate::model::budget::{MOST_KEY_BYTES, MemoryBudget};
use crate::model::order::{OrderedBytes, describe};
use crate::model::row_sizes::RowSizes;
use crate::model::sorted::{KeyRange, SortedBatch};

/// A file's stats list the keys that take this much of it.
const LARGE_KEY_BYTES: usize = 512 << 10;
/// A file is uneven if one of this many equal stretches has several times its share of the bytes.
const STRETCHES: usize = 256;
const MOST_SHARES: usize = 4;
/// One long value in a small file does no harm.
const HARMLESS_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LargeKey {
    key: OrderedBytes,
    bytes: usize,
}

pub(super) fn large_keys(rows: &SortedBatch) -> Vec<LargeKey> {
    let sizes = RowSizes::of(rows.batch.columns());
    // A large key cannot lie within one of these stretches, so it begins another.
    let stretches = sizes.stretches(0..rows.len(), LARGE_KEY_BYTES - 1);
    let candidates = stretches.iter().map(|(stretch, _)| rows.keys.value(stretch.start)).dedup();
    let measured = candidates
        .map(|key| LargeKey { key: key.into(), bytes: sizes.bytes(KeyRange::of(key).rows_of(&rows.keys)) });
    measured.filter(|key| key.bytes >= LARGE_KEY_BYTES).collect()
}

/// Whether the average size of the rows says little about some of them.
pub(super) fn is_uneven(rows: &SortedBatch) -> bool {
    let sizes = RowSizes::of(rows.batch.columns());
    let step = rows.len().div_ceil(STRETCHES);
    let share = sizes.bytes(0..rows.len()) / rows.len() * step;
    let mut stretches = (0..rows.len()).step_by(step).map(|start| start..rows.len().min(start + step));
    stretches.any(|stretch| sizes.bytes(stretch) > MOST_SHARES * share + HARMLESS_BYTES)
}

/// Refuses a batch with the `new` files if one of its keys is too large, by itself or with its `earlier` changes.
pub(super) fn check_key_sizes<'a>(
    new: impl Iterator<Item = &'a FileStats>,
    earlier: impl Iterator<Item = &'a FileStats>,
    budget: MemoryBudget,
) -> Result<()> {
    let mut new_bytes: BTreeMap<&[u8], usize> = BTreeMap::new();
    for large in new.flat_map(|stats| &stats.large_keys) {
        *new_bytes.entry(&large.key).or_default() += large.bytes;
    }
    let mut earlier_bytes: HashMap<&[u8], usize> = HashMap::new();
    for large in earlier.flat_map(|stats| &stats.large_keys) {
        *earlier_bytes.entry(&large.key).or_default() += large.bytes;
    }
    let remedy =
        "check that `key` names a row; `where` can pass the key over, and `exclude` can drop a large column";
    for (key, bytes) in new_bytes {
        if bytes + earlier_bytes.get(key).unwrap_or(&0) > MOST_KEY_BYTES {
            let most = ByteSize(MOST_KEY_BYTES as u64);
            let message = format!("the changes of key {} would take more than {most}", describe(key));
            return Err(Error::input(message).with_hint(remedy));
        }
        if bytes > budget.undivided_bytes() {
            let most = ByteSize(budget.undivided_bytes() as u64);
            let message = format!(
                "the new changes of key {} take more than {most}, which is all that --memory allows one key",
                describe(key)
            );
            return Err(Error::input(message).with_hint(format!("load with more --memory, or {remedy}")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::bounds::Bounds;

    fn file_with(key: u8, mebibytes: usize) -> FileStats {
        let no_keys = Bounds { min: OrderedBytes::default(), max: OrderedBytes::default() };
        FileStats {
            rows: 1,
            bytes: mebibytes << 20,
            keys: no_keys.clone(),
            ids: Bounds::from((0, 0)),
            sequences: no_keys,
            times: Bounds::from((0, 0)),
            loaded_at: Bounds::from((0, 0)),
            inherits_values: false,
            ends: None,
            is_uneven: false,
            large_keys: vec![LargeKey { key: OrderedBytes(vec![key]), bytes: mebibytes << 20 }],
        }
    }

    #[test]
    fn a_key_is_refused_once_many_loads_have_filled_it_and_other_keys_go_on() {
        let budget = MemoryBudget { memory: 1 << 30 };
        let earlier = vec![file_with(1, 100); 10];
        let check = |new: FileStats| check_key_sizes([&new].into_iter(), earlier.iter(), budget);
        assert!(check(file_with(1, 24)).is_ok());
        assert!(check(file_with(1, 25)).unwrap_err().message().contains("more than 1.0 GiB"));
        assert!(check(file_with(2, 25)).is_ok());
    }
}
