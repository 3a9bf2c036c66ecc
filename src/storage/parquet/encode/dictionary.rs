//! Finds a column's distinct values, if it has so few that a dictionary pays.

use std::hash::Hash;

use arrow::array::{Array, ArrayRef, BinaryArray};

use super::values::Values;
use crate::model::gather::constant_value;
use crate::model::sorted::head_of;

const SAMPLE_ROWS: usize = 512;
/// A dictionary pays if each of its values is used this often.
const USES_PER_ENTRY: usize = 8;

pub struct Dictionary {
    /// The row at which each distinct value first comes.
    pub first_rows: Vec<u32>,
    /// Each row's place among those.
    pub indices: Vec<u32>,
}

impl Dictionary {
    /// `values` are those of `array`.
    pub fn of(array: &ArrayRef, values: &Values) -> Option<Self> {
        match values {
            Values::Booleans(_) => None,
            _ if array.len() >= USES_PER_ENTRY && has_one_value(array) => {
                Some(Self { first_rows: vec![0], indices: vec![0; array.len()] })
            }
            Values::Integers { values, .. } | Values::Floats { bits: values, .. } => {
                intern(values.len(), |row| values[row])
            }
            Values::Bytes(values) if values.offsets().lengths().all(|length| length < 16) => {
                intern(values.len(), |row| short_value(values, row))
            }
            Values::Bytes(values) => intern(values.len(), |row| values.value(row)),
        }
    }
}

fn has_one_value(array: &ArrayRef) -> bool {
    array.null_count() == 0 && constant_value(std::slice::from_ref(array)).is_some()
}

/// A value of under 16 bytes and its length in one integer, which is quick to hash and compare.
#[inline]
fn short_value(values: &BinaryArray, row: usize) -> u128 {
    let start = values.value_offsets()[row] as usize;
    let length = values.value_length(row) as usize;
    head_of(&values.value_data()[start..]) & !(u128::MAX >> (8 * length)) | length as u128
}

/// Chao's estimate of the distinct values, from how many of a sample's came only once.
fn estimate_distinct<K: Hash + Eq>(count: usize, value_at: impl Fn(usize) -> K) -> usize {
    let samples = count.min(SAMPLE_ROWS);
    let mut occurrences = foldhash::HashMap::<K, u32>::default();
    for sample in 0..samples {
        // Uneven steps, so that values which repeat in a cycle do not all look the same.
        let row = sample * count / samples + sample * sample * 31 % (count / SAMPLE_ROWS).max(1);
        *occurrences.entry(value_at(row)).or_default() += 1;
    }
    let singles = occurrences.values().filter(|&&times| times == 1).count();
    occurrences.len() + singles * singles.saturating_sub(1) / (2 * (occurrences.len() - singles + 1))
}

/// `None` if a sample, or else the attempt itself, shows too many distinct values.
fn intern<K: Hash + Eq>(count: usize, value_at: impl Fn(usize) -> K) -> Option<Dictionary> {
    let estimate = estimate_distinct(count, &value_at);
    if count == 0 || estimate * USES_PER_ENTRY > count {
        return None;
    }
    let mut entries = foldhash::HashMap::<K, u32>::default();
    entries.reserve(estimate * 2);
    let mut first_rows = Vec::new();
    let mut indices = vec![0; count];
    for (row, index) in indices.iter_mut().enumerate() {
        let value = value_at(row);
        if let Some(&known) = entries.get(&value) {
            *index = known;
            continue;
        }
        if first_rows.len() * USES_PER_ENTRY > 2 * count {
            return None;
        }
        *index = first_rows.len() as u32;
        entries.insert(value, *index);
        first_rows.push(row as u32);
    }
    Some(Dictionary { first_rows, indices })
}
