//! Copies chosen rows out of arrays, as Arrow's `concat` followed by `take` would.
//!
//! Sorting and merging spend most of their time here, so there are two shortcuts: a column that has
//! the same value in every row is shared and not copied, and text has a faster `take` than Arrow's.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{concat, take};
use arrow::datatypes::{ByteArrayType, DataType};
use arrow::error::ArrowError;

use crate::error::{Error, Result};

/// Below this many rows, sharing a constant column saves less than looking for it costs.
const MIN_SHARED_ROWS: usize = 1024;
const MAX_SHARED_COLUMNS: usize = 16;
const MAX_SHARED_BYTES: usize = 32 << 20;
/// A value of up to this many bytes is copied without a call to `memcpy`.
const SHORT_VALUE_BYTES: usize = 32;

/// The rows at `indices` of `parts` laid end to end, or all of them. A NULL index gives a NULL.
pub fn gather(parts: &[ArrayRef], indices: Option<&UInt32Array>) -> Result<ArrayRef> {
    if let [only] = parts
        && indices.is_none()
    {
        return Ok(only.clone());
    }
    let rows = match indices {
        Some(indices) => indices.len(),
        None => parts.iter().map(|part| part.len()).sum(),
    };
    let has_null_index = indices.is_some_and(|indices| indices.null_count() > 0);
    if rows >= MIN_SHARED_ROWS
        && !has_null_index
        && let Some(value) = constant_value(parts)
    {
        return repeated(&value, rows);
    }

    let whole = match parts {
        [only] => only.clone(),
        _ => match concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>()) {
            Err(ArrowError::OffsetOverflowError(_)) => return Err(too_large()),
            whole => whole?,
        },
    };
    let Some(indices) = indices else { return Ok(whole) };
    if whole.null_count() == whole.len() {
        return Ok(new_null_array(whole.data_type(), rows));
    }
    match whole.data_type() {
        DataType::Utf8 if !has_null_index => take_bytes(whole.as_string::<i32>(), indices),
        DataType::Binary if !has_null_index => take_bytes(whole.as_binary::<i32>(), indices),
        _ => Ok(take(&whole, indices, None)?),
    }
}

fn too_large() -> Error {
    Error::input("one column holds more than 2 GiB for a single range of keys")
        .with_hint("load with less --memory; if the feed's changes were journaled, run `scd rebuild`")
}

/// `None` if `indices` leaves each of `len` rows in its place, so that [`gather`] can skip the copy.
pub fn unless_identity(indices: UInt32Array, len: usize) -> Option<UInt32Array> {
    let is_identity = indices.len() == len
        && indices.null_count() == 0
        && indices.values().iter().copied().eq(0..len as u32);
    if is_identity { None } else { Some(indices) }
}

/// Arrow's `take` calls `memcpy` for each value, which for short values is most of its time.
fn take_bytes<T: ByteArrayType<Offset = i32>>(
    array: &GenericByteArray<T>,
    indices: &UInt32Array,
) -> Result<ArrayRef> {
    let rows: &[u32] = indices.values();
    let source = array.value_data();
    let source_offsets = array.value_offsets();

    let mut offsets = vec![0; rows.len() + 1];
    let mut source_starts = vec![0; rows.len()];
    let mut total = 0_usize;
    for ((&row, offset), source_start) in rows.iter().zip(&mut offsets[1..]).zip(&mut source_starts) {
        let ends = &source_offsets[row as usize..row as usize + 2];
        total += (ends[1] - ends[0]) as usize;
        *source_start = ends[0] as u32;
        *offset = total as i32;
    }
    if i32::try_from(total).is_err() {
        return Err(too_large());
    }

    let bytes = if is_mostly_consecutive(rows) {
        copy_consecutive_values(source, source_offsets, rows, total)
    } else {
        copy_scattered_values(source, &source_starts, &offsets, total)
    };
    let offsets = OffsetBuffer::new(offsets.into());
    Ok(Arc::new(GenericByteArray::<T>::try_new(offsets, bytes.into(), take_nulls(array, rows))?))
}

/// A merge takes long stretches of neighbouring rows, and a sort single ones. The first few tell which it is.
fn is_mostly_consecutive(rows: &[u32]) -> bool {
    rows.windows(2).take(64).filter(|pair| pair[0] + 1 == pair[1]).count() > 40
}

/// Copies each stretch of neighbouring rows at once.
fn copy_consecutive_values(source: &[u8], source_offsets: &[i32], rows: &[u32], total: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(total);
    for neighbours in rows.chunk_by(|a, b| a + 1 == *b) {
        let first_row = neighbours[0] as usize;
        let start = source_offsets[first_row] as usize;
        let end = source_offsets[first_row + neighbours.len()] as usize;
        bytes.extend_from_slice(&source[start..end]);
    }
    bytes
}

/// Copies a fixed number of bytes for each short value, and lets the next value overwrite the excess.
fn copy_scattered_values(source: &[u8], source_starts: &[u32], offsets: &[i32], total: usize) -> Vec<u8> {
    let mut bytes = vec![0; total + SHORT_VALUE_BYTES];
    for (&source_start, ends) in source_starts.iter().zip(offsets.windows(2)) {
        let from = &source[source_start as usize..];
        let to = &mut bytes[ends[0] as usize..];
        let length = (ends[1] - ends[0]) as usize;
        if let Some(from) = from.first_chunk::<SHORT_VALUE_BYTES>()
            && let Some(to) = to.first_chunk_mut()
            && length <= SHORT_VALUE_BYTES
        {
            *to = *from;
        } else {
            to[..length].copy_from_slice(&from[..length]);
        }
    }
    bytes.truncate(total);
    bytes
}

fn take_nulls(array: &dyn Array, rows: &[u32]) -> Option<NullBuffer> {
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0)?;
    Some(BooleanBuffer::collect_bool(rows.len(), |index| nulls.is_valid(rows[index] as usize)).into())
}

/// The value, as an array of one row, if every row of `parts` has the same.
pub fn constant_value(parts: &[ArrayRef]) -> Option<ArrayRef> {
    let value = parts.iter().find(|part| !part.is_empty())?.slice(0, 1);
    if value.data_type().is_nested() || value.data_type().is_null() {
        return None;
    }
    if value.is_valid(0) && parts.iter().any(|part| part.null_count() > 0) {
        return None;
    }
    let is_constant = parts.iter().all(|part| part.is_empty() || holds_only(part, &value));
    if is_constant { Some(value) } else { None }
}

fn holds_only(array: &dyn Array, value: &dyn Array) -> bool {
    if *array.slice(0, 1) != *value {
        return false;
    }
    if array.null_count() == array.len() {
        return true;
    }
    // The last row is a cheap test that most columns fail. Then each row is compared with the next.
    let last = array.len() - 1;
    *array.slice(last, 1) == *value && *array.slice(0, last) == *array.slice(1, last)
}

/// The one row of `value`, `rows` times.
///
/// Half of the metadata columns are the same for a whole file. Handing out slices of one array for
/// each recent value keeps them from taking memory, and so from taking the time to fault it in.
pub fn repeated(value: &dyn Array, rows: usize) -> Result<ArrayRef> {
    thread_local! {
        /// The most recently used comes first.
        static CACHE: RefCell<VecDeque<ArrayRef>> = const { RefCell::new(VecDeque::new()) };
    }
    let build = |rows| take(value, &UInt32Array::from_value(0, rows), None);
    if rows < MIN_SHARED_ROWS || rows * value.to_data().get_slice_memory_size()? > MAX_SHARED_BYTES {
        return Ok(build(rows)?);
    }
    let has_value = |array: &ArrayRef| array.data_type() == value.data_type() && *array.slice(0, 1) == *value;
    CACHE.with_borrow_mut(|cache| {
        let cached = cache.iter().position(has_value).and_then(|index| cache.remove(index));
        let array = match cached {
            Some(array) if array.len() >= rows => array,
            // With some rows to spare, it also serves the next batch of about this size.
            _ => build(rows + rows / 8)?,
        };
        cache.truncate(MAX_SHARED_COLUMNS - 1);
        cache.push_front(array.clone());
        Ok(array.slice(0, rows))
    })
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn it_agrees_with_arrow() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut texts = |choices: &[Option<&str>]| {
            Arc::new((0..1500).map(|_| choices[random.usize(..choices.len())]).collect::<StringArray>())
                as ArrayRef
        };
        let long = "é".repeat(40);
        let mixed = texts(&[None, Some(""), Some("Oslo"), Some(&long)]);
        let same = texts(&[Some("a")]);
        let other = texts(&[Some("b")]);
        let nulls = texts(&[None]);
        let scattered: UInt32Array = (0..2000).map(|_| random.u32(..2900)).collect();
        let consecutive: UInt32Array = (0..2900).filter(|row| row % 9 > 0).collect();

        for [first, second] in
            [[&mixed, &same], [&same, &same], [&same, &other], [&nulls, &nulls], [&nulls, &same]]
        {
            let parts = [first.slice(50, 1450), second.clone()];
            let whole = concat(&[&parts[0], &parts[1]]).unwrap();
            for indices in [&scattered, &consecutive] {
                assert_eq!(*gather(&parts, Some(indices)).unwrap(), *take(&whole, indices, None).unwrap());
            }
        }
    }
}
