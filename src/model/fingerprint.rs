//! A 64-bit fingerprint of a row's values, equal for values that compare as equal.
//!
//! It is part of the storage format: the wrapping sum, over the columns that are not NULL, of
//! XXH3-64 of the value seeded with XXH3-64 of the column's lower-case name. So adding a NULL column
//! or reordering columns changes nothing, and neither does widening, since a whole number hashes
//! the same in every type.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed as hash};

use super::arrays::integers;
use super::number::Number;
use crate::error::Result;

pub fn fingerprints<'a>(
    rows: usize,
    columns: impl IntoIterator<Item = (&'a str, &'a ArrayRef)>,
) -> Result<Vec<u64>> {
    let mut sums = vec![0; rows];
    for (name, array) in columns {
        add(&mut sums, array, xxh3_64(name.to_lowercase().as_bytes()))?;
    }
    Ok(sums)
}

#[inline]
fn add_each(sums: &mut [u64], array: &dyn Array, value: impl Fn(usize) -> u64) {
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => sums.iter_mut().enumerate().for_each(|(row, sum)| *sum = sum.wrapping_add(value(row))),
        Some(nulls) => nulls.valid_indices().for_each(|row| sums[row] = sums[row].wrapping_add(value(row))),
    }
}

fn add(sums: &mut [u64], array: &ArrayRef, seed: u64) -> Result<()> {
    let whole = |value: i64| hash(&value.to_le_bytes(), seed);
    let inner = |values: &ArrayRef| fingerprints(values.len(), [("", values)]);
    let in_order = |items: &[u64]| items.iter().fold(whole(0), |sum, item| hash(&item.to_le_bytes(), sum));
    match array.data_type() {
        DataType::Null => {}
        DataType::Utf8 => {
            let values = array.as_string::<i32>();
            add_each(sums, values, |row| hash(values.value(row).as_bytes(), seed));
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            add_each(sums, values, |row| hash(values.value(row), seed));
        }
        DataType::Float32 | DataType::Float64 => {
            let doubles = cast(array, &DataType::Float64)?;
            let values = doubles.as_primitive::<Float64Type>();
            add_each(sums, values, |row| match values.value(row) {
                value if value as i64 as f64 == value && value < i64::MAX as f64 => whole(value as i64),
                value if value.is_nan() => hash(b"NaN", !seed),
                value => hash(&value.to_le_bytes(), !seed),
            });
        }
        DataType::Decimal128(_, scale) => {
            let values = array.as_primitive::<Decimal128Type>();
            add_each(sums, values, |row| {
                let stored = Number { unscaled: values.value(row), scale: *scale as u8 };
                let number = Number::new(stored.unscaled, (*scale).into()).unwrap_or(stored);
                match i64::try_from(number.unscaled) {
                    Ok(value) if number.scale == 0 => whole(value),
                    _ => hash(&number.unscaled.to_le_bytes(), whole(number.scale.into())),
                }
            });
        }
        DataType::List(_) => {
            let lists = array.as_list::<i32>();
            let (items, ends) = (inner(lists.values())?, lists.value_offsets());
            add_each(sums, lists, |row| in_order(&items[ends[row] as usize..ends[row + 1] as usize]));
        }
        DataType::Map(..) => {
            let maps = array.as_map();
            let (keys, values, ends) = (inner(maps.keys())?, inner(maps.values())?, maps.value_offsets());
            add_each(sums, maps, |row| {
                let entries =
                    (ends[row] as usize..ends[row + 1] as usize).map(|at| in_order(&[keys[at], values[at]]));
                entries.fold(whole(0), u64::wrapping_add)
            });
        }
        DataType::Struct(fields) => {
            let names = fields.iter().map(|field| field.name().as_str());
            let parts = fingerprints(array.len(), names.zip(array.as_struct().columns()))?;
            add_each(sums, array, |row| whole(parts[row] as i64));
        }
        _ => {
            let values = integers(&cast(array, &DataType::Int64)?)?;
            add_each(sums, &values, |row| whole(values.value(row)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Decimal128Array, Float64Array, Int32Array, StringArray};

    use super::*;

    fn of(columns: &[(&str, ArrayRef)]) -> u64 {
        fingerprints(1, columns.iter().map(|(name, array)| (*name, array))).unwrap()[0]
    }

    fn text(value: Option<&str>) -> ArrayRef {
        Arc::new(StringArray::from(vec![value]))
    }

    #[test]
    fn widening_and_new_null_columns_change_nothing() {
        let seven = of(&[("n", Arc::new(Int32Array::from(vec![7])))]);
        let decimal = Decimal128Array::from(vec![700]).with_precision_and_scale(9, 2).unwrap();
        assert_eq!(of(&[("N", Arc::new(Float64Array::from(vec![7.0]))), ("new", text(None))]), seven);
        assert_eq!(of(&[("n", Arc::new(decimal))]), seven);
    }

    #[test]
    fn a_value_belongs_to_its_column() {
        assert_ne!(of(&[("a", text(Some("x")))]), of(&[("b", text(Some("x")))]));
        assert_ne!(of(&[("a", text(Some("")))]), of(&[("a", text(None))]));
    }

    #[test]
    fn the_stored_value_never_changes() {
        assert_eq!(
            of(&[("city", text(Some("Oslo"))), ("seats", Arc::new(Int32Array::from(vec![7])))]),
            617_663_065_159_040_524
        );
    }
}
