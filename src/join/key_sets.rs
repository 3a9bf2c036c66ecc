//! Sets of encoded keys or values, each a sorted array without repeats.

use arrow::array::{Array, AsArray, BinaryArray, UInt32Array};
use arrow::compute::take;

use crate::error::Result;
use crate::model::sorted::{KeySelection, key_set};

/// The `parts` need not be sorted.
pub fn union(parts: &[BinaryArray]) -> BinaryArray {
    key_set(parts.iter().flatten().flatten())
}

pub fn intersection(a: &BinaryArray, b: &BinaryArray) -> Result<BinaryArray> {
    let rows = UInt32Array::from(KeySelection::Keys(b).rows_of(a));
    Ok(take(a, &rows, None)?.as_binary().clone())
}

/// Those of the `keys` that are not `unwanted`.
pub fn difference(keys: &BinaryArray, unwanted: &BinaryArray) -> BinaryArray {
    let mut unwanted_rows = KeySelection::Keys(unwanted).rows_of(keys).into_iter().peekable();
    let rows = (0..keys.len()).filter(|&row| unwanted_rows.next_if_eq(&(row as u32)).is_none());
    BinaryArray::from_iter_values(rows.map(|row| keys.value(row)).collect::<Vec<_>>())
}
