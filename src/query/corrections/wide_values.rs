//! Converts values to a decimal type in which no sum of them can overflow, and a sum or average back.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, i256,
};
use arrow::error::ArrowError;

use crate::model::arrays::strict_cast;

type Result<T> = std::result::Result<T, ArrowError>;

/// Holds any 64-bit integer.
const WIDE_INTEGER: DataType = DataType::Decimal128(20, 0);
const WIDE_INTERVAL: DataType = DataType::Decimal256(76, 0);
/// DataFusion gives a sum ten more digits than its input, as far as the type has them.
const MAX_PRECISION_WITH_ROOM: u8 = 28;

/// The type to add such values up in, or `None` if their own will do.
pub fn wide_type(data_type: &DataType) -> Option<DataType> {
    match *data_type {
        DataType::Int64 | DataType::UInt64 | DataType::Duration(_) => Some(WIDE_INTEGER),
        DataType::Interval(IntervalUnit::MonthDayNano) => Some(WIDE_INTERVAL),
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            Some(DataType::Decimal128(precision, scale))
        }
        DataType::Decimal128(precision, scale) if precision > MAX_PRECISION_WITH_ROOM => {
            Some(DataType::Decimal256(precision, scale))
        }
        _ => None,
    }
}

pub fn widen(values: &ArrayRef, wide_type: &DataType) -> Result<ArrayRef> {
    match values.data_type() {
        // Arrow's cast would scale and check each value, and this is the commonest sum.
        DataType::Int64 | DataType::Duration(_) => {
            let integers = strict_cast(values, &DataType::Int64)?;
            let decimals = integers.as_primitive::<Int64Type>().unary::<_, Decimal128Type>(i128::from);
            Ok(Arc::new(decimals.with_data_type(WIDE_INTEGER)))
        }
        DataType::Interval(_) => {
            let packed = values.as_primitive::<IntervalMonthDayNanoType>().unary::<_, Decimal256Type>(pack);
            Ok(Arc::new(packed.with_data_type(WIDE_INTERVAL)))
        }
        _ => strict_cast(values, wide_type),
    }
}

/// Fails if a value does not fit `data_type`.
pub fn narrow(values: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    match data_type {
        DataType::Int64 | DataType::Duration(_) => {
            let decimals = values.as_primitive::<Decimal128Type>();
            let integers: ArrayRef = Arc::new(decimals.try_unary::<_, Int64Type, _>(fit)?);
            strict_cast(&integers, data_type)
        }
        DataType::Interval(_) => {
            let packed = values.as_primitive::<Decimal256Type>();
            Ok(Arc::new(packed.try_unary::<_, IntervalMonthDayNanoType, _>(unpack)?))
        }
        _ => strict_cast(values, data_type),
    }
}

fn fit<T: TryFrom<i128>>(value: i128) -> Result<T> {
    T::try_from(value).map_err(|_| ArrowError::ArithmeticOverflow(value.to_string()))
}

/// One number with 64 bits for the months, 64 for the days and 128 for the nanoseconds. Adding two of
/// them adds the intervals field by field.
fn pack(interval: IntervalMonthDayNano) -> i256 {
    let months_and_days = (i128::from(interval.months) << 64) + i128::from(interval.days);
    i256::from_parts(0, months_and_days).wrapping_add(i256::from_i128(interval.nanoseconds.into()))
}

/// A negative field has borrowed from the one above it, so each is subtracted before the next is read.
fn unpack(packed: i256) -> Result<IntervalMonthDayNano> {
    let nanoseconds = packed.as_i128();
    let (_, months_and_days) = packed.wrapping_sub(i256::from_i128(nanoseconds)).to_parts();
    let days = i128::from(months_and_days as i64);
    let months = (months_and_days - days) >> 64;
    Ok(IntervalMonthDayNano::new(fit(months)?, fit(days)?, fit(nanoseconds)?))
}
