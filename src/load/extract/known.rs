//! Recognises the rows of an extract that have not changed, from one hash for each living key.

use crate::error::Result;
use crate::journal::Journal;
use crate::load::batch::Batch;
use crate::model::arrays::{find_column, same_name};
use crate::model::change::{KNOWN, is_own_column, source_fields};
use crate::model::expression::Expression;
use crate::model::fingerprint::fingerprints;
use crate::model::names::Patterns;
use arrow::array::RecordBatch;
use rayon::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub fn entry(key: &[u8], row_hash: u64) -> u64 {
    xxh3_64_with_seed(key, row_hash)
}

/// Fingerprints the columns that are not noise to every dimension of the feed.
pub struct RowHasher {
    /// Each dimension's `noise`, and the columns that its `apply_when` reads all the same.
    noise: Vec<(Patterns, Vec<String>)>,
    key: Vec<String>,
    journal_columns: Vec<String>,
    /// Changes with the noise lists, so that no hash from before such a change passes for a match.
    salt: u64,
}

impl RowHasher {
    pub fn new(batch: &Batch, journal: &Journal) -> Result<Self> {
        let mut noise = Vec::new();
        for (_, dimension) in batch.run.config.dimensions_of(batch.name) {
            let rules = dimension.rules(batch.feed)?;
            let condition =
                rules.apply_when.as_deref().map(|text| Expression::parse("apply_when", text)).transpose()?;
            let named =
                [&rules.untracked, &rules.overwrite, &rules.fixed].into_iter().flat_map(|names| names.iter());
            noise.push((
                rules.noise.patterns("noise")?,
                condition.iter().flat_map(Expression::columns).chain(named).cloned().collect::<Vec<_>>(),
            ));
        }
        let journal_columns: Vec<_> =
            source_fields(&journal.table.schema).map(|field| field.name().clone()).collect();
        let lists: std::collections::BTreeSet<_> =
            noise.iter().map(|(noise, read)| (&noise.names.0, read)).collect();
        let salt = xxh3_64(&serde_json::to_vec(&lists)?);
        Ok(Self { noise, key: batch.feed.key.to_vec(), journal_columns, salt })
    }

    fn counts(&self, name: &str) -> bool {
        let is_in = |names: &[String]| names.iter().any(|own| same_name(own, name));
        let is_noise = !self.noise.is_empty()
            && self.noise.iter().all(|(noise, read)| noise.matches(name) && !is_in(read));
        !is_own_column(name) && !is_noise && !is_in(&self.key)
    }

    pub fn hash(&self, rows: &RecordBatch) -> Result<Vec<u64>> {
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let mut hashes =
            fingerprints(rows.num_rows(), names.zip(rows.columns()).filter(|(name, _)| self.counts(name)))?;
        // A column that a header lacks keeps its value, which is not the same as being NULL.
        let lacking = self.journal_columns.iter().filter(|name| {
            rows.column_by_name(KNOWN).is_some()
                && self.counts(name)
                && find_column(rows.schema_ref(), name).is_none()
        });
        let salt = lacking.fold(self.salt, |salt, name| salt ^ xxh3_64(name.to_lowercase().as_bytes()));
        hashes.iter_mut().for_each(|hash| *hash ^= salt);
        Ok(hashes)
    }
}

/// The entries of the living keys, sorted, with a mark for each that a row has met.
pub struct Known {
    pub entries: Vec<u64>,
    /// Where the entries that start with each run of top bits begin.
    starts: Vec<u32>,
    shift: u32,
    met: Vec<AtomicU64>,
}

impl Known {
    pub fn new(mut entries: Vec<u64>) -> Self {
        entries.par_sort_unstable();
        let bits = (entries.len() / 4).max(2).ilog2();
        let (shift, mut starts) = (64 - bits, vec![0; (1 << bits) + 1]);
        entries.iter().for_each(|entry| starts[(entry >> shift) as usize + 1] += 1);
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        Self {
            met: (0..entries.len().div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
            entries,
            starts,
            shift,
        }
    }

    /// The place of each of `wanted`. Each step is a loop of its own, so that its cache misses overlap.
    pub fn find_all(&self, wanted: &[u64]) -> Vec<Option<usize>> {
        let bucket = |entry: &u64| {
            (
                self.starts[(entry >> self.shift) as usize] as usize,
                self.starts[(entry >> self.shift) as usize + 1] as usize,
            )
        };
        let mut places = Vec::with_capacity(wanted.len());
        for wanted in wanted.chunks(256) {
            let buckets: Vec<_> = wanted.iter().map(bucket).collect();
            let touched = buckets.iter().filter_map(|(start, end)| {
                self.entries[*start..*end].first().zip(self.entries[*start..*end].last())
            });
            std::hint::black_box(touched.fold(0, |sum, (first, last)| sum ^ first ^ last));
            places.extend(
                wanted
                    .iter()
                    .zip(buckets)
                    .map(|(entry, (start, end))| (start..end).find(|&at| self.entries[at] == *entry)),
            );
        }
        places
    }

    /// Marks the entry, and says whether it was marked before.
    pub fn meet(&self, place: usize) -> bool {
        self.met[place / 64].fetch_or(1 << (place % 64), Relaxed) & 1 << (place % 64) != 0
    }

    pub fn is_met(&self, place: usize) -> bool {
        self.met[place / 64].load(Relaxed) & 1 << (place % 64) != 0
    }
}
