//! A flat column's values without their NULLs, their bytes in a page, and their statistics.

use std::ops::{Range, RangeInclusive};

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type};
use itertools::Itertools;
use parquet::basic::Encoding;
use parquet::data_type::ByteArray;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::bits::{push_bitmap, push_differences};
use crate::error::Result;
use crate::model::arrays::integers;
use crate::model::bounds::Bounds;
use crate::model::gather::gather;

/// The precisions of the decimals that the library's schema stores as INT32, and the most that it stores as INT64.
const INT32_PRECISIONS: RangeInclusive<u8> = 2..=9;
const MOST_INT64_PRECISION: u8 = 18;

/// Numbers take `width` bytes in the file, which is 4 or 8.
pub enum Values {
    Booleans(BooleanBuffer),
    Integers { values: ScalarBuffer<i64>, width: usize },
    Floats { bits: ScalarBuffer<i64>, width: usize },
    Bytes(BinaryArray),
}

impl Values {
    /// `None` for the types that the library encodes.
    pub fn of(array: &ArrayRef) -> Result<Option<Self>> {
        let data_type = array.data_type();
        let is_wide_decimal =
            matches!(data_type, DataType::Decimal128(precision, _) if *precision > MOST_INT64_PRECISION);
        if data_type.is_nested() || is_wide_decimal {
            return Ok(None);
        }
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let valid_rows = nulls.map(|nulls| UInt32Array::from_iter_values(nulls.inner().set_indices_u32()));
        let dense = gather(std::slice::from_ref(array), valid_rows.as_ref())?;
        let width = data_type.primitive_width().unwrap_or(0).max(4);
        Ok(Some(match data_type {
            DataType::Boolean => Self::Booleans(dense.as_boolean().values().clone()),
            DataType::Utf8 | DataType::Binary => {
                Self::Bytes(cast(&dense, &DataType::Binary)?.as_binary().clone())
            }
            DataType::Decimal128(precision, _) => {
                let unscaled = dense.as_primitive::<Decimal128Type>().values();
                let width = if INT32_PRECISIONS.contains(precision) { 4 } else { 8 };
                Self::Integers { values: unscaled.iter().map(|&value| value as i64).collect(), width }
            }
            DataType::Float32 => {
                let floats = dense.as_primitive::<Float32Type>().values();
                Self::Floats { bits: floats.iter().map(|value| i64::from(value.to_bits())).collect(), width }
            }
            DataType::Float64 => Self::Floats {
                bits: dense.as_primitive::<Float64Type>().values().inner().clone().into(),
                width,
            },
            _ => {
                Self::Integers { values: integers(&cast(&dense, &DataType::Int64)?)?.values().clone(), width }
            }
        }))
    }

    /// How many bytes some values take as PLAIN.
    pub fn size(&self, rows: Range<usize>) -> usize {
        match self {
            Self::Booleans(_) => rows.len().div_ceil(8),
            Self::Integers { width, .. } | Self::Floats { width, .. } => rows.len() * width,
            Self::Bytes(values) => {
                let offsets = values.value_offsets();
                (offsets[rows.end] - offsets[rows.start]) as usize + 4 * rows.len()
            }
        }
    }

    /// The bytes of all text or binary values, without their lengths. `None` for other types.
    pub fn text_bytes(&self) -> Option<i64> {
        let Self::Bytes(values) = self else { return None };
        let offsets = values.value_offsets();
        Some(i64::from(offsets[offsets.len() - 1] - offsets[0]))
    }

    /// Appends the values at `rows`, as DELTA_BINARY_PACKED or else as PLAIN.
    pub fn push(&self, out: &mut Vec<u8>, rows: Range<usize>, encoding: Encoding) {
        match self {
            Self::Integers { values, width } if encoding == Encoding::DELTA_BINARY_PACKED => {
                push_differences(out, &values[rows], *width);
            }
            Self::Booleans(values) => push_bitmap(out, &values.slice(rows.start, rows.len())),
            Self::Integers { values, width: 4 } | Self::Floats { bits: values, width: 4 } => {
                out.extend(values[rows].iter().flat_map(|&value| (value as i32).to_le_bytes()));
            }
            Self::Integers { values, .. } | Self::Floats { bits: values, .. } => {
                out.extend(values[rows].iter().flat_map(|value| value.to_le_bytes()));
            }
            Self::Bytes(values) => push_plain_bytes(out, values, rows),
        }
    }

    /// With the bounds of the values at `rows`.
    pub fn statistics(&self, rows: Range<usize>, counts: ValueCounts, is_key: bool) -> Statistics {
        match self {
            Self::Booleans(_) if rows.is_empty() => counts.with_bounds::<bool>(None).into(),
            Self::Booleans(values) => {
                let trues = values.slice(rows.start, rows.len()).count_set_bits();
                counts.with_bounds(Some(Bounds { min: trues == rows.len(), max: trues > 0 })).into()
            }
            // Floats get no bounds, since readers disagree on where NaN sorts.
            Self::Floats { width: 4, .. } => counts.with_bounds::<f32>(None).into(),
            Self::Floats { .. } => counts.with_bounds::<f64>(None).into(),
            Self::Integers { values, width: 4 } => {
                let bounds = Bounds::of_integers(&values[rows]);
                counts.with_bounds(bounds.map(|bounds| bounds.map(|bound| bound as i32))).into()
            }
            Self::Integers { values, .. } => counts.with_bounds(Bounds::of_integers(&values[rows])).into(),
            Self::Bytes(values) if is_key => {
                let bounds = rows.map(|row| values.value(row)).minmax().into_option().map(Bounds::from);
                counts.with_bounds(bounds.map(|bounds| bounds.map(ByteArray::from))).into()
            }
            Self::Bytes(_) => counts.with_bounds::<ByteArray>(None).into(),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct ValueCounts {
    pub nulls: usize,
    /// Whether all other rows have one value. A reader then decodes only that.
    pub is_constant: bool,
}

impl ValueCounts {
    fn with_bounds<T: Clone>(self, bounds: Option<Bounds<T>>) -> ValueStatistics<T> {
        let min = bounds.as_ref().map(|bounds| bounds.min.clone());
        let max = bounds.map(|bounds| bounds.max);
        let distinct = if self.is_constant { Some(1) } else { None };
        ValueStatistics::new(min, max, distinct, Some(self.nulls as u64), false)
    }
}

/// Each value after its length.
fn push_plain_bytes(out: &mut Vec<u8>, values: &BinaryArray, rows: Range<usize>) {
    // A call to `memcpy` costs more than a short value. So copy this many bytes, and take back the excess.
    const SHORT: usize = 32;
    let bytes = values.value_data();
    for span in values.value_offsets()[rows.start..=rows.end].windows(2) {
        let length = (span[1] - span[0]) as usize;
        let rest = &bytes[span[0] as usize..];
        out.extend_from_slice(&(length as u32).to_le_bytes());
        match rest.first_chunk::<SHORT>() {
            Some(chunk) if length <= SHORT => {
                out.extend_from_slice(chunk);
                out.truncate(out.len() - (SHORT - length));
            }
            _ => out.extend_from_slice(&rest[..length]),
        }
    }
}
