//! Moves rows about. Sorting and merging spend most of their time here.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteArray, UInt32Array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{ByteArrayType, DataType};

use crate::error::{Error, Result};

/// Below this many rows, sharing a constant column saves less than looking for it costs.
const MIN_SHARED_ROWS: usize = 1024;
const MAX_SHARED_COLUMNS: usize = 16;
const MAX_SHARED_BYTES: usize = 32 << 20;

/// The rows at `picks` of `parts` laid end to end; all of them if there are no picks.
pub fn gather(parts: &[ArrayRef], picks: Option<&UInt32Array>) -> Result<ArrayRef> {
    if let ([only], None) = (parts, picks) {
        return Ok(only.clone());
    }
    let rows = picks.map_or_else(|| parts.iter().map(|part| part.len()).sum(), UInt32Array::len);
    let picks_all = picks.is_none_or(|picks| picks.null_count() == 0);
    if let Some(value) = (rows >= MIN_SHARED_ROWS && picks_all).then(|| only_value(parts)).flatten() {
        return repeated(&value, rows);
    }
    let whole = match parts {
        [only] => only.clone(),
        _ => concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?,
    };
    match (picks, whole.data_type()) {
        (None, _) => Ok(whole),
        (Some(_), data_type) if whole.null_count() == whole.len() => Ok(new_null_array(data_type, rows)),
        (Some(picks), DataType::Utf8) if picks_all => take_bytes(whole.as_string::<i32>(), picks),
        (Some(picks), DataType::Binary) if picks_all => take_bytes(whole.as_binary::<i32>(), picks),
        (Some(picks), _) => Ok(take(&whole, picks, None)?),
    }
}

/// `None` if `picks` takes each of `len` rows in its place, so that [`gather`] can skip the copy.
pub fn unless_identity(picks: UInt32Array, len: usize) -> Option<UInt32Array> {
    let identity =
        picks.len() == len && picks.null_count() == 0 && picks.values().iter().copied().eq(0..len as u32);
    (!identity).then_some(picks)
}

/// Arrow's `take` calls `memcpy` for each value, which for short values is most of its time.
fn take_bytes<T: ByteArrayType<Offset = i32>>(
    array: &GenericByteArray<T>,
    picks: &UInt32Array,
) -> Result<ArrayRef> {
    const WIDTH: usize = 32;
    let (source, ends, rows) = (array.value_data(), array.value_offsets(), picks.values());
    let (mut offsets, mut starts, mut total) = (vec![0; rows.len() + 1], vec![0; rows.len()], 0_usize);
    for ((&row, offset), start) in rows.iter().zip(&mut offsets[1..]).zip(&mut starts) {
        let span = &ends[row as usize..row as usize + 2];
        total += (span[1] - span[0]) as usize;
        (*start, *offset) = (span[0] as u32, total as i32);
    }
    if i32::try_from(total).is_err() {
        return Err(Error::input("one column holds more than 2 GiB for a single range of keys")
            .with_hint("load with less --memory"));
    }
    let mut bytes = Vec::with_capacity(total + WIDTH);
    if rows.windows(2).take(64).filter(|pair| pair[0] + 1 == pair[1]).count() > 40 {
        // A merge takes long runs of neighbours, each in one copy.
        for run in rows.chunk_by(|a, b| a + 1 == *b) {
            bytes.extend_from_slice(
                &source[ends[run[0] as usize] as usize..ends[run[0] as usize + run.len()] as usize],
            );
        }
    } else {
        // A sort takes single values. Copy a fixed width, and let the next value overwrite the excess.
        bytes.resize(total + WIDTH, 0);
        for (&start, span) in starts.iter().zip(offsets.windows(2)) {
            let (from, to, length) =
                (&source[start as usize..], &mut bytes[span[0] as usize..], (span[1] - span[0]) as usize);
            match (from.first_chunk::<WIDTH>(), to.first_chunk_mut()) {
                (Some(from), Some(to)) if length <= WIDTH => *to = *from,
                _ => to[..length].copy_from_slice(&from[..length]),
            }
        }
        bytes.truncate(total);
    }
    let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).map(|nulls| {
        arrow::buffer::BooleanBuffer::collect_bool(picks.len(), |at| nulls.is_valid(picks.value(at) as usize))
            .into()
    });
    Ok(Arc::new(GenericByteArray::<T>::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)?))
}

/// The one value, as an array of one row, that every row of `parts` has.
fn only_value(parts: &[ArrayRef]) -> Option<ArrayRef> {
    let value = parts.iter().find(|part| !part.is_empty())?.slice(0, 1);
    let is_constant = |part: &ArrayRef| {
        let rest = part.len() - 1;
        *part.slice(0, 1) == *value
            && (part.null_count() > rest
                || (*part.slice(rest, 1) == *value && *part.slice(0, rest) == *part.slice(1, rest)))
    };
    let is_flat = !value.data_type().is_nested() && !value.data_type().is_null();
    let nulls: usize = parts.iter().map(|part| part.null_count()).sum();
    (is_flat
        && (nulls == 0 || value.is_null(0))
        && parts.iter().filter(|part| !part.is_empty()).all(is_constant))
    .then_some(value)
}

/// The one row of `value`, `rows` times.
///
/// Half of a change's own columns are the same for a whole file. Handing out slices of one array for
/// each recent value keeps them from taking memory, and so from taking the time to fault it in.
pub fn repeated(value: &dyn Array, rows: usize) -> Result<ArrayRef> {
    thread_local! {
        static RECENT: RefCell<VecDeque<ArrayRef>> = const { RefCell::new(VecDeque::new()) };
    }
    let build = |rows| take(value, &UInt32Array::from_value(0, rows), None);
    if rows < MIN_SHARED_ROWS || rows * value.to_data().get_slice_memory_size()? > MAX_SHARED_BYTES {
        return Ok(build(rows)?);
    }
    RECENT.with_borrow_mut(|recent| {
        let known = recent
            .iter()
            .position(|array| array.data_type() == value.data_type() && *array.slice(0, 1) == *value);
        let known = known.and_then(|at| recent.remove(at)).filter(|array| array.len() >= rows);
        let array = known.map_or_else(|| build(rows + rows / 8), Ok)?;
        recent.truncate(MAX_SHARED_COLUMNS - 1);
        recent.push_front(array.clone());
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
        let (mixed, same, other, nulls) = (
            texts(&[None, Some(""), Some("Oslo"), Some(&long)]),
            texts(&[Some("a")]),
            texts(&[Some("b")]),
            texts(&[None]),
        );
        let picks: UInt32Array = (0..2000).map(|_| random.u32(..2900)).collect();
        for parts in [[&mixed, &same], [&same, &same], [&same, &other], [&nulls, &nulls], [&nulls, &same]] {
            let parts = [parts[0].slice(50, 1450), parts[1].clone()];
            let expected = take(&concat(&[&parts[0], &parts[1]]).unwrap(), &picks, None).unwrap();
            assert_eq!(*gather(&parts, Some(&picks)).unwrap(), *expected);
            let runs: UInt32Array = (0..2900).filter(|row| row % 9 > 0).collect();
            let expected = take(&concat(&[&parts[0], &parts[1]]).unwrap(), &runs, None).unwrap();
            assert_eq!(*gather(&parts, Some(&runs)).unwrap(), *expected);
        }
    }
}
