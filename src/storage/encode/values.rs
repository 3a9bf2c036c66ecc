//! A flat column's values without their NULLs: which encoding suits them, and their bytes in it.

use std::hash::Hash;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use parquet::basic::Encoding;
use parquet::file::statistics::Statistics;

use super::bits::push_differences;
use crate::error::Result;
use crate::model::arrays::integers;
use crate::model::gather::gather;
use crate::model::sorted::head_of;

const SAMPLE_ROWS: usize = 512;
/// A dictionary pays if each of its values is used this often.
const USES_PER_ENTRY: usize = 8;

pub enum Values {
    Booleans(BooleanBuffer),
    /// Integers, or the bits of floats, that take `width` bytes in the file.
    Numbers {
        values: ScalarBuffer<i64>,
        width: usize,
        is_float: bool,
    },
    Bytes(BinaryArray),
}

/// The row at which each distinct value first comes, and each row's place among those.
pub struct Dictionary {
    pub firsts: Vec<u32>,
    pub indices: Vec<u32>,
}

impl Values {
    /// `None` for the types that the library encodes.
    pub fn of(array: &ArrayRef) -> Result<Option<Self>> {
        let data_type = array.data_type();
        if data_type.is_nested() || matches!(data_type, DataType::Decimal128(..)) {
            return Ok(None);
        }
        let valid = array
            .nulls()
            .filter(|nulls| nulls.null_count() > 0)
            .map(|nulls| UInt32Array::from_iter_values(nulls.inner().set_indices_u32()));
        let dense = gather(std::slice::from_ref(array), valid.as_ref())?;
        let width = data_type.primitive_width().unwrap_or(0).max(4);
        let floats = |values| Self::Numbers { values, width, is_float: true };
        Ok(Some(match data_type {
            DataType::Boolean => Self::Booleans(dense.as_boolean().values().clone()),
            DataType::Utf8 | DataType::Binary => {
                Self::Bytes(cast(&dense, &DataType::Binary)?.as_binary().clone())
            }
            DataType::Float32 => floats(
                dense
                    .as_primitive::<Float32Type>()
                    .values()
                    .iter()
                    .map(|value| i64::from(value.to_bits()))
                    .collect(),
            ),
            DataType::Float64 => floats(dense.as_primitive::<Float64Type>().values().inner().clone().into()),
            _ => Self::Numbers {
                values: integers(&cast(&dense, &DataType::Int64)?)?.into_parts().1,
                width,
                is_float: false,
            },
        }))
    }

    /// The rows that a sample looks at.
    fn sampled(count: usize) -> impl Iterator<Item = usize> + Clone {
        // Uneven steps, so that values which repeat in a cycle do not all look the same.
        (0..count.min(SAMPLE_ROWS))
            .map(move |at| at * count / count.min(SAMPLE_ROWS) + at * at * 31 % (count / SAMPLE_ROWS).max(1))
    }

    /// How far apart the sample's integers lie.
    fn spread(values: &[i64]) -> u64 {
        let sample = Self::sampled(values.len()).map(|row| values[row]);
        sample.clone().max().zip(sample.min()).map_or(0, |(max, min)| max.abs_diff(min))
    }

    /// A dictionary, if one pays.
    pub fn dictionary(&self) -> Option<Dictionary> {
        match self {
            Self::Booleans(_) => None,
            // Packed differences are as small, and quicker.
            Self::Numbers { values, is_float: false, .. } if Self::spread(values) < 1 << 12 => None,
            Self::Numbers { values, .. } => intern(values.len(), |row| values[row]),
            Self::Bytes(values) if values.offsets().lengths().all(|length| length < 16) => {
                let (bytes, ends) = (values.value_data(), values.value_offsets());
                // A short value and its length fit in one integer, which is quick to hash and compare.
                intern(values.len(), |row| {
                    let (start, length) = (ends[row] as usize, (ends[row + 1] - ends[row]) as usize);
                    head_of(&bytes[start..]) & !(u128::MAX >> (8 * length)) | length as u128
                })
            }
            Self::Bytes(values) => intern(values.len(), |row| values.value(row)),
        }
    }

    /// The encoding for values without a dictionary, and whether it leaves a compressor anything to find.
    pub fn encoding(&self) -> (Encoding, bool) {
        match self {
            Self::Booleans(_) | Self::Numbers { is_float: true, .. } => (Encoding::PLAIN, true),
            // Fingerprints use every bit.
            Self::Numbers { values, .. } if Self::spread(values) > 1 << 63 => (Encoding::PLAIN, false),
            Self::Numbers { .. } => (Encoding::DELTA_BINARY_PACKED, false),
            Self::Bytes(_) => (Encoding::DELTA_LENGTH_BYTE_ARRAY, true),
        }
    }

    /// About how many bytes some values take.
    pub fn size(&self, rows: Range<usize>) -> usize {
        match self {
            Self::Booleans(_) => rows.len() / 8,
            Self::Numbers { width, .. } => rows.len() * width,
            Self::Bytes(values) => {
                (values.value_offsets()[rows.end] - values.value_offsets()[rows.start]) as usize
            }
        }
    }

    pub fn push(&self, out: &mut Vec<u8>, rows: Range<usize>, encoding: Encoding) {
        match (self, encoding) {
            (Self::Numbers { values, width, .. }, Encoding::DELTA_BINARY_PACKED) => {
                push_differences(out, &values[rows], *width == 4)
            }
            (Self::Bytes(values), Encoding::DELTA_LENGTH_BYTE_ARRAY) => {
                let ends = &values.value_offsets()[rows.start..=rows.end];
                push_differences(
                    out,
                    &ends.windows(2).map(|pair| i64::from(pair[1] - pair[0])).collect::<Vec<_>>(),
                    true,
                );
                out.extend_from_slice(&values.value_data()[ends[0] as usize..ends[rows.len()] as usize]);
            }
            (Self::Booleans(values), _) => {
                let end = out.len() + rows.len().div_ceil(8);
                out.extend(
                    values
                        .slice(rows.start, rows.len())
                        .bit_chunks()
                        .iter_padded()
                        .flat_map(u64::to_le_bytes),
                );
                out.truncate(end);
            }
            _ => self.push_plain(out, rows),
        }
    }

    pub fn push_plain(&self, out: &mut Vec<u8>, rows: impl Iterator<Item = usize>) {
        match self {
            Self::Booleans(_) => {}
            Self::Numbers { values, width: 4, .. } => {
                rows.for_each(|row| out.extend_from_slice(&(values[row] as i32).to_le_bytes()))
            }
            Self::Numbers { values, .. } => {
                rows.for_each(|row| out.extend_from_slice(&values[row].to_le_bytes()))
            }
            Self::Bytes(values) => rows.map(|row| values.value(row)).for_each(|value| {
                out.extend_from_slice(&(value.len() as u32).to_le_bytes());
                out.extend_from_slice(value);
            }),
        }
    }

    /// Floats get no bounds, since readers disagree on where NaN sorts.
    pub fn statistics(&self, nulls: usize, is_key: bool) -> Statistics {
        let nulls = Some(nulls as u64);
        match self {
            Self::Booleans(values) => {
                let bound = |value| (!values.is_empty()).then_some(value);
                Statistics::boolean(
                    bound(values.count_set_bits() == values.len()),
                    bound(values.count_set_bits() > 0),
                    None,
                    nulls,
                    false,
                )
            }
            Self::Numbers { width: 4, is_float: true, .. } => {
                Statistics::float(None, None, None, nulls, false)
            }
            Self::Numbers { is_float: true, .. } => Statistics::double(None, None, None, nulls, false),
            Self::Numbers { values, width, .. } => {
                let bounds = values
                    .iter()
                    .fold((i64::MAX, i64::MIN), |(min, max), &value| (min.min(value), max.max(value)));
                let (min, max) = (!values.is_empty()).then_some(bounds).unzip();
                match width {
                    4 => Statistics::int32(
                        min.map(|min| min as i32),
                        max.map(|max| max as i32),
                        None,
                        nulls,
                        false,
                    ),
                    _ => Statistics::int64(min, max, None, nulls, false),
                }
            }
            Self::Bytes(values) => {
                let keys = || values.iter().flatten().take_while(|_| is_key);
                Statistics::byte_array(
                    keys().min().map(Into::into),
                    keys().max().map(Into::into),
                    None,
                    nulls,
                    false,
                )
            }
        }
    }
}

/// `None` if a sample, or else the attempt itself, shows too many distinct values.
fn intern<K: Hash + Eq>(count: usize, key_at: impl Fn(usize) -> K) -> Option<Dictionary> {
    let mut seen = foldhash::HashMap::<K, u32>::default();
    Values::sampled(count).for_each(|row| *seen.entry(key_at(row)).or_default() += 1);
    // Chao's estimate for the whole column, from how many of the sample's values came only once.
    let single = seen.values().filter(|&&times| times == 1).count();
    let estimate = seen.len() + single * single.saturating_sub(1) / (2 * (seen.len() - single + 1));
    if count == 0 || estimate * USES_PER_ENTRY > count {
        return None;
    }
    seen.clear();
    seen.reserve(estimate * 2);
    let (mut firsts, mut indices) = (Vec::new(), vec![0; count]);
    for (row, index) in indices.iter_mut().enumerate() {
        let key = key_at(row);
        *index = match seen.get(&key) {
            Some(&index) => index,
            None if firsts.len() * USES_PER_ENTRY > 2 * count => return None,
            None => {
                firsts.push(row as u32);
                *seen.entry(key).or_insert(firsts.len() as u32 - 1)
            }
        };
    }
    Some(Dictionary { firsts, indices })
}
