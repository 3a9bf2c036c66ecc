//! Sorts keys. The result is usually a list of row numbers, so that the other columns can follow.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, UInt32Array};

use super::search::compare;
use crate::error::Result;
use crate::model::gather::gather;

/// Integers sort much faster than byte strings. So each row becomes a `u128` that has this many bytes
/// of its key, and then its number in the last 32 bits.
const PACKED_KEY_BYTES: usize = 12;

/// A sorted set of keys.
pub fn key_set<'a>(keys: impl IntoIterator<Item = &'a [u8]>) -> BinaryArray {
    let mut keys: Vec<_> = keys.into_iter().collect();
    keys.sort();
    keys.dedup();
    BinaryArray::from_iter_values(keys)
}

/// The first 16 bytes as a big-endian integer, with zeros for any that are missing.
#[inline]
pub fn head_of(bytes: &[u8]) -> u128 {
    if let Some(head) = bytes.first_chunk() {
        return u128::from_be_bytes(*head);
    }
    let mut padded = [0; 16];
    padded[..bytes.len()].copy_from_slice(bytes);
    u128::from_be_bytes(padded)
}

/// The rows in the stable order that sorts `keys`, or `None` if they are sorted already.
pub fn sort_order(keys: &BinaryArray) -> Option<UInt32Array> {
    if (0..keys.len()).map(|row| keys.value(row)).is_sorted_by(|a, b| compare(a, b).is_le()) {
        return None;
    }
    let prefix = common_prefix_length(keys);
    let longest = keys.offsets().lengths().max().unwrap_or(0) - prefix;
    let row_bits = usize::BITS - keys.len().leading_zeros();
    if 8 * longest + row_bits as usize <= u64::BITS as usize {
        return Some(sort_short_keys(pack(keys, prefix), row_bits));
    }
    let mut packed: Vec<_> = pack(keys, prefix).collect();
    sort_entries(&mut packed);
    if longest > PACKED_KEY_BYTES {
        for tied in packed.chunk_by_mut(|a, b| a >> u32::BITS == b >> u32::BITS) {
            tied.sort_by_key(|&entry| keys.value(entry as u32 as usize));
        }
    }
    let rows: Vec<u32> = packed.iter().map(|&entry| entry as u32).collect();
    Some(rows.into())
}

/// For keys that leave `row_bits` of a `u64` free, as most integers do. Those sort twice as fast.
fn sort_short_keys(packed: impl Iterator<Item = u128>, row_bits: u32) -> UInt32Array {
    let mut narrow: Vec<_> = packed.map(|entry| (entry >> u64::BITS) as u64 | entry as u64).collect();
    sort_entries(&mut narrow);
    let rows: Vec<_> = narrow.iter().map(|entry| (entry & ((1 << row_bits) - 1)) as u32).collect();
    rows.into()
}

/// The stable sort merges stretches that are in order already. Where there are many, the other is faster.
fn sort_entries<T: Ord>(entries: &mut [T]) {
    const FEW_STRETCHES: usize = 32;
    let mut descents = entries.array_windows().filter(|[entry, next]| entry > next);
    if descents.nth(FEW_STRETCHES).is_some() {
        entries.sort_unstable();
    } else {
        entries.sort();
    }
}

/// `keys` must not be empty.
fn common_prefix_length(keys: &BinaryArray) -> usize {
    let first = keys.value(0);
    let mut length = first.len();
    for row in 1..keys.len() {
        length = first[..length].iter().zip(keys.value(row)).take_while(|(a, b)| a == b).count();
    }
    length
}

/// Each row as an integer, without the `prefix` bytes that all keys have in common.
fn pack(keys: &BinaryArray, prefix: usize) -> impl Iterator<Item = u128> {
    let bytes = keys.value_data();
    let pack_row = move |(row, ends): (usize, &[i32])| {
        let start = ends[0] as usize + prefix;
        let length = (ends[1] as usize - start).min(PACKED_KEY_BYTES);
        // Reading into the next key and masking it off is faster than a copy of varying length.
        let key_bits = !(u128::MAX >> (8 * length));
        (head_of(&bytes[start..]) & key_bits) | row as u128
    };
    keys.value_offsets().windows(2).enumerate().map(pack_row)
}

/// The keys of `parts` in order, and the indices with which [`gather`] puts their rows in that order.
pub fn merge_keys<'a>(
    parts: impl IntoIterator<Item = &'a BinaryArray>,
) -> Result<(BinaryArray, Option<UInt32Array>)> {
    let parts: Vec<_> = parts.into_iter().map(|keys| Arc::new(keys.clone()) as ArrayRef).collect();
    if parts.is_empty() {
        return Ok((BinaryArray::new_null(0), None));
    }
    let keys = gather(&parts, None)?;
    let order = sort_order(keys.as_binary());
    let sorted = gather(&[keys], order.as_ref())?;
    Ok((sorted.as_binary().clone(), order))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::order::push_integer;

    #[test]
    fn keys_of_every_length_sort_stably() {
        let mut random = fastrand::Rng::with_seed(3);
        for bits in 1..63 {
            for parts in 1..=2 {
                let mut keys = vec![Vec::new(); 300];
                for key in &mut keys {
                    for _ in 0..parts {
                        push_integer(key, random.i64(-2..1 << bits));
                    }
                }
                let mut expected: Vec<u32> = (0..300).collect();
                expected.sort_by_key(|&row| &keys[row as usize]);
                let order = sort_order(&BinaryArray::from_iter_values(&keys)).unwrap();
                assert_eq!(order.values()[..], expected, "{parts} integers of {bits} bits");
            }
        }
    }
}
