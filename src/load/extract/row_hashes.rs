//! A set of one hash for each living key, which remembers the hashes that have been looked up.
//!
//! It takes 9 bytes a key, where a hash table would take twice that: the hashes are sorted, and an index
//! of their top bits leads to the few that could match.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// How many lookups overlap their cache misses.
const LOOKUPS_AT_ONCE: usize = 256;

pub fn hash_of(key: &[u8], fingerprint: u64) -> u64 {
    xxh3_64_with_seed(key, fingerprint)
}

pub struct RowHashes {
    pub(super) sorted: Vec<u64>,
    /// Where the hashes with each value of the top bits begin.
    bucket_starts: Vec<u32>,
    shift: u32,
    /// One bit for each hash.
    pub(super) seen: Vec<AtomicU64>,
}

impl RowHashes {
    pub fn new(mut hashes: Vec<u64>) -> Self {
        hashes.par_sort_unstable();
        hashes.dedup();
        let bits = (hashes.len() / 4).max(2).ilog2();
        let shift = u64::BITS - bits;
        let mut bucket_starts = vec![0; (1 << bits) + 1];
        for hash in &hashes {
            bucket_starts[(hash >> shift) as usize + 1] += 1;
        }
        for bucket in 1..bucket_starts.len() {
            bucket_starts[bucket] += bucket_starts[bucket - 1];
        }
        let seen = (0..hashes.len().div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Self { sorted: hashes, bucket_starts, shift, seen }
    }

    /// The index of each of `wanted`. Each step is a loop of its own, so that its cache misses overlap.
    pub fn find_all(&self, wanted: &[u64]) -> Vec<Option<usize>> {
        let bucket_of = |hash: &u64| {
            let bucket = (hash >> self.shift) as usize;
            self.bucket_starts[bucket] as usize..self.bucket_starts[bucket + 1] as usize
        };
        let mut indices = Vec::with_capacity(wanted.len());
        for wanted in wanted.chunks(LOOKUPS_AT_ONCE) {
            let buckets: Vec<_> = wanted.iter().map(bucket_of).collect();
            // Reading both ends of each bucket brings it into the cache.
            let filled = buckets.iter().filter(|bucket| !bucket.is_empty());
            std::hint::black_box(
                filled.fold(0, |sum, bucket| sum ^ self.sorted[bucket.start] ^ self.sorted[bucket.end - 1]),
            );
            for (hash, mut bucket) in wanted.iter().zip(buckets) {
                indices.push(bucket.find(|&index| self.sorted[index] == *hash));
            }
        }
        indices
    }

    pub fn mark_seen(&self, index: usize) {
        self.seen[index / 64].fetch_or(1 << (index % 64), Relaxed);
    }

    /// The hashes that were never marked. Those are usually few, and so stay in the cache while they are searched.
    pub fn unseen(&self) -> Self {
        let unseen = (0..self.sorted.len()).filter(|&index| !self.was_seen(index));
        Self::new(unseen.map(|index| self.sorted[index]).collect())
    }

    fn was_seen(&self, index: usize) -> bool {
        self.seen[index / 64].load(Relaxed) & (1 << (index % 64)) != 0
    }
}
