//! Chooses where to divide sorted rows into parts of similar size, from a sample of their keys.

use arrow::array::{Array, BinaryArray};

use super::SortedBatch;
use crate::model::order::OrderedBytes;
use crate::model::row_sizes::{RowSizes, weight};

/// A key that stands for `rows` rows: its own and those after it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeySample {
    pub key: OrderedBytes,
    pub rows: usize,
}

/// One sample for every `step` of the sorted `keys`.
pub fn sample(keys: &BinaryArray, step: usize) -> impl Iterator<Item = KeySample> {
    (0..keys.len())
        .step_by(step)
        .map(move |row| KeySample { key: keys.value(row).into(), rows: step.min(keys.len() - row) })
}

/// The same, but long rows count for their [`weight`] among rows of `usual_row_bytes`, and get more samples.
pub fn sample_by_weight(rows: &SortedBatch, step: usize, usual_row_bytes: usize) -> Vec<KeySample> {
    let sizes = RowSizes::of(rows.batch.columns());
    let mut samples = Vec::new();
    for start in (0..rows.len()).step_by(step) {
        let end = rows.len().min(start + step);
        for (stretch, bytes) in sizes.stretches(start..end, 2 * step * usual_row_bytes) {
            samples.push(KeySample {
                key: rows.keys.value(stretch.start).into(),
                rows: weight(stretch.len(), bytes, usual_row_bytes),
            });
        }
    }
    samples
}

/// The keys that divide the sorted `samples` into parts of up to `rows` rows. A key is never divided.
pub fn cuts(samples: &[KeySample], rows: usize) -> Vec<OrderedBytes> {
    let mut cuts = Vec::new();
    let mut rows_in_part = 0;
    for same_key in samples.chunk_by(|a, b| a.key == b.key) {
        let rows_of_key: usize = same_key.iter().map(|sample| sample.rows).sum();
        if rows_in_part > 0 && rows_in_part + rows_of_key > rows {
            cuts.push(same_key[0].key.clone());
            rows_in_part = 0;
        }
        rows_in_part += rows_of_key;
    }
    cuts
}

/// The size of each part if `total` is divided evenly into the fewest parts of at most `most`.
pub fn even_share(total: usize, most: usize) -> usize {
    let parts = total.div_ceil(most.max(1)).max(1);
    total.div_ceil(parts).max(1)
}
