//! The per-file statistics in the Delta log, with which readers skip files.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{SortOptions, cast, sort_to_indices};
use arrow::datatypes::{DataType, Int64Type, Schema};
use chrono::{DateTime, Datelike};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use serde_json::{Map, Value, json};

use crate::error::Result;
use crate::model::change::HIDDEN_PREFIX;
use crate::model::time::MICROS_PER_DAY;

/// Readers look at no more than these, and the log stays small. The last few say when rows are valid.
const FIRST_COLUMNS: usize = 32;
const LAST_COLUMNS: usize = 4;

pub fn delta_stats(schema: &Schema, metadata: &ParquetMetaData) -> Result<String> {
    let groups = metadata.row_groups();
    let (mut least, mut greatest, mut nulls) = (Map::new(), Map::new(), Map::new());
    for (index, field) in schema.fields().iter().enumerate() {
        let is_indexed = index < FIRST_COLUMNS || index + LAST_COLUMNS >= schema.fields().len();
        if !is_indexed || field.data_type().is_nested() || field.name().starts_with(HIDDEN_PREFIX) {
            continue;
        }
        let converter =
            StatisticsConverter::try_new(field.name(), schema, metadata.file_metadata().schema_descr())?
                .with_missing_null_counts_as_zero(false);
        let counts = converter.row_group_null_counts(groups)?;
        if counts.null_count() > 0 {
            continue;
        }
        nulls.insert(field.name().clone(), counts.values().iter().sum::<u64>().into());
        let bounds = (
            bound(&converter.row_group_mins(groups)?, false),
            bound(&converter.row_group_maxes(groups)?, true),
        );
        if let (Some(min), Some(max)) = bounds {
            least.insert(field.name().clone(), min);
            greatest.insert(field.name().clone(), max);
        }
    }
    let rows = metadata.file_metadata().num_rows();
    Ok(json!({ "numRecords": rows, "minValues": least, "maxValues": greatest, "nullCount": nulls })
        .to_string())
}

/// The least or the `greatest` of `values`, for the types that JSON holds exactly.
fn bound(values: &ArrayRef, greatest: bool) -> Option<Value> {
    let order =
        sort_to_indices(values, Some(SortOptions { descending: greatest, nulls_first: false }), Some(1))
            .ok()?;
    let row = order.values().first().map(|&row| row as usize).filter(|&row| values.is_valid(row))?;
    let number = || Some(cast(values, &DataType::Int64).ok()?.as_primitive::<Int64Type>().value(row));
    let time = |micros: i64, format: &str| {
        // Delta keeps milliseconds, so round outward.
        let millis = micros.checked_add(if greatest { 999 } else { 0 })?.div_euclid(1000);
        let time =
            DateTime::from_timestamp_millis(millis).filter(|time| (1..=9999).contains(&time.year()))?;
        Some(time.format(format).to_string().into())
    };
    match values.data_type() {
        DataType::Utf8 => Some(values.as_string::<i32>().value(row).into()),
        DataType::Boolean => Some(values.as_boolean().value(row).into()),
        DataType::Date32 => time(number()?.checked_mul(MICROS_PER_DAY)?, "%Y-%m-%d"),
        DataType::Timestamp(_, Some(_)) => time(number()?, "%Y-%m-%dT%H:%M:%S%.3fZ"),
        DataType::Timestamp(_, None) => time(number()?, "%Y-%m-%dT%H:%M:%S%.3f"),
        integer if integer.is_integer() => number().map(Value::from),
        _ => None,
    }
}
