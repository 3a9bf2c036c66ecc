//! Recognises the rows of an extract that have not changed, so that only the others are journaled.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::row_hashes::{RowHashes, hash_of};
use super::scope::scope_hashes;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::journal::JournalSnapshot;
use crate::model::arrays::{batch_of, column, find_column, integers, named_columns, same_name};
use crate::model::change::{
    END, KNOWN, OP, ORIGIN, OWN_TIME, Op, ROW_HASH, TIME, is_metadata_column, source_fields,
};
use crate::model::fingerprint::fingerprints;
use crate::model::names::Names;
use crate::model::order;
use crate::model::text::show;
use crate::rules::{NoiseColumns, Rules};

pub struct UnchangedRowFilter {
    fingerprinter: RowFingerprinter,
    hashes: RowHashes,
}

/// Fingerprints the columns that are not noise to every dimension of the feed.
#[derive(Clone, Serialize, Deserialize)]
pub struct RowFingerprinter {
    /// One for each dimension.
    noise: Vec<NoiseColumns>,
    key: Names,
    scope: Names,
    extract_by: Option<String>,
    journal_columns: Vec<String>,
}

impl UnchangedRowFilter {
    /// `hashes` are those of the table at the extract's time.
    pub(super) fn new(
        config: &Config,
        feed_name: &str,
        journal: &JournalSnapshot,
        hashes: RowHashes,
    ) -> Result<Self> {
        let feed = config.feed(feed_name)?.1;
        let noise =
            config.dimensions_of(feed_name).map(|(_, dimension)| NoiseColumns::of(&dimension.rules(feed)?));
        let mut noise = noise.collect::<Result<Vec<_>>>()?;
        if config.is_joined(feed_name) {
            // A join takes every column, and only its dimension decides which are noise.
            noise.push(NoiseColumns::of(&Rules::default())?);
        }
        let fingerprinter = RowFingerprinter {
            noise,
            key: feed.key.clone(),
            scope: feed.scope.clone(),
            extract_by: feed.extract_by.clone(),
            journal_columns: source_fields(journal.schema()).map(|field| field.name().clone()).collect(),
        };
        Ok(Self { fingerprinter, hashes })
    }

    /// The time of each extract that has some of the `rows`, with the hash of each scope there. Nothing
    /// where an extract is the whole table and has a time of its own.
    pub fn scopes_of(&self, rows: &RecordBatch) -> Result<Vec<(i64, u64)>> {
        let scope = &self.fingerprinter.scope;
        if rows.num_rows() == 0 || (scope.is_empty() && self.fingerprinter.extract_by.is_none()) {
            return Ok(Vec::new());
        }
        let has_header = rows.column_by_name(KNOWN).is_some();
        if has_header
            && let Some(name) = scope.iter().find(|name| find_column(rows.schema_ref(), name).is_none())
        {
            return Err(Error::input(format!("{} has no column `{name}`", show(column(rows, ORIGIN)?, 0)))
                .with_hint("every extract needs the columns of `scope`"));
        }
        let times = integers(column(rows, TIME)?)?;
        Ok(times.values().iter().copied().zip(scope_hashes(rows, scope)?).dedup().unique().collect())
    }

    /// Those of `rows` that differ from the journal's, each with its fingerprint.
    pub fn changed_rows(&self, mut rows: RecordBatch) -> Result<RecordBatch> {
        // Only here do the rows that `delete_when` marks come this far, since they count for the scope.
        if !self.fingerprinter.scope.is_empty() || self.fingerprinter.extract_by.is_some() {
            rows = without_deletes(&rows)?;
        }
        let key_columns =
            self.fingerprinter.key.iter().filter_map(|name| find_column(rows.schema_ref(), name));
        let keys = order::encode(&key_columns.map(|index| rows.column(index).clone()).collect::<Vec<_>>())?;
        let fingerprints = self.fingerprinter.of(&rows)?;
        let hashes: Vec<_> = fingerprints
            .iter()
            .enumerate()
            .map(|(row, &fingerprint)| hash_of(keys.value(row), fingerprint))
            .collect();
        let matches = self.hashes.find_all(&hashes);
        for &index in matches.iter().flatten() {
            self.hashes.mark_seen(index);
        }
        let fingerprints = fingerprints.into_iter().map(|fingerprint| fingerprint as i64);
        let fingerprints: ArrayRef = Arc::new(Int64Array::from_iter_values(fingerprints));
        let mut columns = named_columns(&rows);
        columns.push((ROW_HASH.to_owned(), fingerprints));
        let is_changed: BooleanArray = matches.iter().map(|index| Some(index.is_none())).collect();
        Ok(filter_record_batch(&batch_of(columns)?, &is_changed)?)
    }

    /// The hashes of the living keys for which the extract has had no unchanged row.
    pub(super) fn unseen(&self) -> RowHashes {
        self.hashes.unseen()
    }
}

/// Other processes filter with copies of this, and report which hashes they have seen.
#[cfg(feature = "cluster")]
impl UnchangedRowFilter {
    pub fn parts(&self) -> (&RowFingerprinter, &[u64]) {
        (&self.fingerprinter, &self.hashes.sorted)
    }

    pub fn from_parts(fingerprinter: RowFingerprinter, hashes: Vec<u64>) -> Self {
        Self { fingerprinter, hashes: RowHashes::new(hashes) }
    }

    /// One bit for each hash.
    pub fn seen_bits(&self) -> impl Iterator<Item = u64> {
        self.hashes.seen.iter().map(|word| word.load(std::sync::atomic::Ordering::Relaxed))
    }

    pub fn add_seen_bits(&self, bits: &[u64]) {
        for (word, &added) in self.hashes.seen.iter().zip(bits) {
            word.fetch_or(added, std::sync::atomic::Ordering::Relaxed);
        }
    }
}

impl RowFingerprinter {
    fn of(&self, rows: &RecordBatch) -> Result<Vec<u64>> {
        let noise = self.noise.iter().map(NoiseColumns::matcher).collect::<Result<Vec<_>>>()?;
        let counts = |name: &str| {
            let is_noise = !noise.is_empty() && noise.iter().all(|is_noise| is_noise(name));
            let dates_extract = self.extract_by.as_ref().is_some_and(|column| same_name(column, name));
            let is_value = !is_metadata_column(name) && !self.key.has(name) && !dates_extract;
            [OWN_TIME, END].contains(&name) || (is_value && (!is_noise || self.scope.has(name)))
        };
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let mut fingerprints =
            fingerprints(rows.num_rows(), names.zip(rows.columns()).filter(|(name, _)| counts(name)))?;

        // The salt changes with the noise lists, so that no fingerprint from before such a change passes for a match.
        let mut salt = xxh3_64(&serde_json::to_vec(&self.noise.iter().collect::<BTreeSet<_>>())?);
        // A column that a header lacks keeps its value, which is not the same as being NULL.
        if rows.column_by_name(KNOWN).is_some() {
            for name in &self.journal_columns {
                if counts(name) && find_column(rows.schema_ref(), name).is_none() {
                    salt ^= xxh3_64(name.to_lowercase().as_bytes());
                }
            }
        }
        for fingerprint in &mut fingerprints {
            *fingerprint ^= salt;
        }
        Ok(fingerprints)
    }
}

fn without_deletes(rows: &RecordBatch) -> Result<RecordBatch> {
    let ops = column(rows, OP)?.as_string::<i32>();
    let has_values: BooleanArray = ops.iter().map(|op| op.map(|op| Op::named(op).has_values())).collect();
    Ok(filter_record_batch(rows, &has_values)?)
}
