//! Some keys' versions, as a hash table from a key and a time to an id.

use arrow::array::BinaryArray;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_128;

use crate::error::Result;
use crate::model::arrays::value_at;
use crate::model::sorted::SortedBatch;
use crate::rules::{AddedColumns, UNKNOWN_MEMBER_ID};

/// What a version takes in memory, with its bucket.
pub const VERSION_BYTES: usize = size_of::<Version>() + size_of::<u32>();

/// An id, and the first and last instant that it stands for.
#[derive(Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Version {
    key_tag: u64,
    first: i64,
    last: i64,
    id: i64,
}

/// The keys themselves are not kept. Half of a key's 128-bit hash picks its bucket, and the other half
/// tells it from the one or two other keys there.
struct HashedKey {
    bucket: usize,
    tag: u64,
}

impl HashedKey {
    fn new(key: &[u8], buckets: usize) -> Self {
        let hash = xxh3_128(key);
        let bucket = ((hash >> u64::BITS) * buckets as u128) >> u64::BITS;
        Self { bucket: bucket as usize, tag: hash as u64 }
    }
}

pub struct Versions {
    /// Where each bucket's versions begin, and at last where they all end.
    starts: Vec<u32>,
    /// By bucket, and within it sorted.
    versions: Vec<Version>,
}

impl Versions {
    /// The `parts` have a dimension's key, id and validity.
    pub fn of(parts: &[SortedBatch], added: &AddedColumns) -> Result<Self> {
        let count: usize = parts.iter().map(SortedBatch::len).sum();
        let buckets = count.max(1);
        let mut hashed_parts = Vec::new();
        let mut starts = vec![0_u32; buckets + 1];
        for part in parts {
            let keys = (0..part.len()).map(|row| HashedKey::new(part.keys.value(row), buckets)).collect_vec();
            for key in &keys {
                starts[key.bucket] += 1;
            }
            hashed_parts.push(keys);
        }
        // A counting sort: each bucket's start is first set to its end, and moves down as the bucket fills.
        for bucket in 1..=buckets {
            starts[bucket] += starts[bucket - 1];
        }
        let mut versions = vec![Version::default(); count];
        for (part, keys) in parts.iter().zip(hashed_parts) {
            let ids = added.ids(&part.batch)?;
            let validity = match added.ends(&part.batch)? {
                Some(ends) => Some((added.starts(&part.batch)?, ends)),
                None => None,
            };
            for (row, key) in keys.iter().enumerate() {
                let mut version =
                    Version { key_tag: key.tag, first: i64::MIN, last: i64::MAX, id: ids.value(row) };
                if let Some((begins, ends)) = &validity {
                    version.first = begins.value(row);
                    version.last = value_at(ends, row).map_or(i64::MAX, |end| end.saturating_sub(1));
                }
                starts[key.bucket] -= 1;
                versions[starts[key.bucket] as usize] = version;
            }
        }
        for [start, end] in starts.array_windows() {
            versions[*start as usize..*end as usize].sort_unstable();
        }
        Ok(Self { starts, versions })
    }

    pub fn bytes(&self) -> usize {
        self.versions.len() * VERSION_BYTES
    }

    /// The id of the key in each of the `rows` at the time in that row, or that of the unknown member.
    pub fn ids(&self, keys: &BinaryArray, times: &[i64], rows: &[u32]) -> Vec<i64> {
        // Nearly every access misses the cache. In short loops of their own, the processor waits for many at once.
        let buckets = self.starts.len() - 1;
        let hashed = rows.iter().map(|&row| HashedKey::new(keys.value(row as usize), buckets)).collect_vec();
        let candidates = hashed.iter().map(|key| self.bucket(key.bucket)).collect_vec();
        let firsts = candidates.iter().map(|bucket| bucket.first().copied()).collect_vec();

        let mut ids = Vec::with_capacity(rows.len());
        for (index, &row) in rows.iter().enumerate() {
            let tag = hashed[index].tag;
            let time = times[row as usize];
            let found = match firsts[index] {
                Some(first) if first.holds(tag, time) => Some(first.id),
                _ => search(candidates[index], tag, time),
            };
            ids.push(found.unwrap_or(UNKNOWN_MEMBER_ID));
        }
        ids
    }

    fn bucket(&self, bucket: usize) -> &[Version] {
        &self.versions[self.starts[bucket] as usize..self.starts[bucket + 1] as usize]
    }
}

impl Version {
    fn holds(&self, key_tag: u64, time: i64) -> bool {
        self.key_tag == key_tag && self.first <= time && time <= self.last
    }
}

fn search(bucket: &[Version], key_tag: u64, time: i64) -> Option<i64> {
    let begun = bucket.partition_point(|version| (version.key_tag, version.first) <= (key_tag, time));
    bucket[..begun].last().filter(|version| version.holds(key_tag, time)).map(|version| version.id)
}
