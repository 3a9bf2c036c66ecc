//! What the statistics say of a column's values: in a file, by the Delta log; in a row group, by the
//! footer; and in a page, by the page index.

use std::ops::Range;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::read::DataFile;
use crate::model::arrays::find_column;

/// It still holds when some of the rows are marked as deleted.
#[derive(Debug, Clone)]
pub struct ValueBounds {
    /// No value is below the first or above the second.
    pub range: Option<(ScalarValue, ScalarValue)>,
    pub may_have_nulls: bool,
    pub may_have_values: bool,
}

impl ValueBounds {
    pub const UNKNOWN: Self = Self { range: None, may_have_nulls: true, may_have_values: true };
    const ONLY_NULLS: Self = Self { range: None, may_have_nulls: true, may_have_values: false };

    fn new(range: Option<(ScalarValue, ScalarValue)>, nulls: Option<u64>, rows: u64) -> Self {
        Self { range, may_have_nulls: nulls != Some(0), may_have_values: nulls != Some(rows) }
    }
}

/// A file's statistics in the Delta log.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoggedStats {
    num_records: Option<u64>,
    min_values: Map<String, Value>,
    max_values: Map<String, Value>,
    null_count: Map<String, Value>,
}

impl LoggedStats {
    /// Text that cannot be read says nothing.
    pub fn parse(text: Option<&str>) -> Self {
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn bounds(&self, field: &Field) -> ValueBounds {
        let Some(rows) = self.num_records else { return ValueBounds::UNKNOWN };
        let nulls = self.null_count.get(field.name()).and_then(Value::as_u64);
        ValueBounds::new(self.min(field).zip(self.max(field)), nulls, rows)
    }

    fn min(&self, field: &Field) -> Option<ScalarValue> {
        logged_value(self.min_values.get(field.name())?, field.data_type())
    }

    pub fn max(&self, field: &Field) -> Option<ScalarValue> {
        logged_value(self.max_values.get(field.name())?, field.data_type())
    }
}

fn logged_value(value: &Value, data_type: &DataType) -> Option<ScalarValue> {
    let value = match value {
        Value::Bool(flag) => ScalarValue::from(*flag),
        Value::Number(number) if data_type.is_integer() => ScalarValue::from(number.as_i64()?),
        Value::String(text) if data_type.is_string() || data_type.is_temporal() => text.as_str().into(),
        _ => return None,
    };
    value.cast_to(data_type).ok()
}

impl DataFile {
    pub fn group_bounds(&self, group: usize, field: &Field) -> ValueBounds {
        if find_column(self.schema(), field.name()).is_none() {
            return ValueBounds::ONLY_NULLS;
        }
        self.bounds_in_footer(group, field).unwrap_or(ValueBounds::UNKNOWN)
    }

    fn bounds_in_footer(&self, group: usize, field: &Field) -> Option<ValueBounds> {
        let statistics = self.statistics_of(field)?;
        let chunks = self.footer().row_group(group);
        let mins = statistics.row_group_mins([chunks]).ok()?;
        let maxes = statistics.row_group_maxes([chunks]).ok()?;
        let nulls = statistics.row_group_null_counts([chunks]).ok()?.iter().next()?;
        Some(ValueBounds::new(range_at(&mins, &maxes, 0), nulls, self.rows(group) as u64))
    }

    /// The rows of each page with their bounds, if the column has an index.
    pub fn page_bounds(&self, group: usize, field: &Field) -> Option<Vec<(Range<u32>, ValueBounds)>> {
        let statistics = self.statistics_of(field)?;
        let column_index = self.footer().column_index()?;
        let offset_index = self.footer().offset_index()?;
        let pages = offset_index[group][statistics.parquet_column_index()?].page_locations();
        let mins = statistics.data_page_mins(column_index, offset_index, [&group]).ok()?;
        let maxes = statistics.data_page_maxes(column_index, offset_index, [&group]).ok()?;
        if mins.len() != pages.len() || mins.null_count() == pages.len() {
            return None;
        }
        let mut bounds = Vec::with_capacity(pages.len());
        for (index, page) in pages.iter().enumerate() {
            let end = pages.get(index + 1).map_or(self.rows(group) as i64, |next| next.first_row_index);
            let values = ValueBounds { range: range_at(&mins, &maxes, index), ..ValueBounds::UNKNOWN };
            bounds.push((page.first_row_index as u32..end as u32, values));
        }
        Some(bounds)
    }

    /// `None` unless the file has the column in this very type.
    pub(super) fn statistics_of(&self, field: &Field) -> Option<StatisticsConverter<'_>> {
        let stored = self.schema().field_with_name(field.name()).ok()?;
        if stored.data_type() != field.data_type() || field.data_type().is_nested() {
            return None;
        }
        let columns = self.footer().file_metadata().schema_descr();
        let statistics = StatisticsConverter::try_new(field.name(), self.schema(), columns).ok()?;
        Some(statistics.with_missing_null_counts_as_zero(false))
    }
}

/// The bounds of floats leave NaN out, so they say nothing.
fn range_at(mins: &ArrayRef, maxes: &ArrayRef, index: usize) -> Option<(ScalarValue, ScalarValue)> {
    if mins.data_type().is_floating() || mins.is_null(index) || maxes.is_null(index) {
        return None;
    }
    ScalarValue::try_from_array(mins, index).ok().zip(ScalarValue::try_from_array(maxes, index).ok())
}
