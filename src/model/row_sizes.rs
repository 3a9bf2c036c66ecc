//! What some of a batch's rows take in memory, where rows may differ in size by a factor of millions.
//!
//! Work is divided by counts of rows, which follow from their average size. So that a few long rows cannot
//! overfill a part, they count as so many average ones as they have bytes for. That count is their [`weight`].

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

const OFFSET_BYTES: usize = size_of::<i32>();

/// How many rows of `usual_row_bytes` these count as. Rows of about that size, or less, count as themselves.
pub fn weight(rows: usize, bytes: usize, usual_row_bytes: usize) -> usize {
    let by_bytes = bytes / usual_row_bytes.max(1);
    if 2 * by_bytes > 3 * rows { by_bytes } else { rows }
}

pub fn has_varying_size(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::Binary) || data_type.is_nested()
}

/// What even a NULL takes.
pub fn least_value_bytes(data_type: &DataType) -> usize {
    if has_varying_size(data_type) { OFFSET_BYTES } else { data_type.primitive_width().unwrap_or(0) }
}

/// The bytes of some of an array's values, without looking at each.
pub fn value_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    let span = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let offset_bytes = OFFSET_BYTES * rows.len();
    match array.data_type() {
        DataType::Utf8 => offset_bytes + span(array.as_string::<i32>().value_offsets()).len(),
        DataType::Binary => offset_bytes + span(array.as_binary::<i32>().value_offsets()).len(),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            offset_bytes + value_bytes(list.values(), span(list.value_offsets()))
        }
        DataType::Map(..) => {
            let map = array.as_map();
            offset_bytes + value_bytes(map.entries(), span(map.value_offsets()))
        }
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|member| value_bytes(member, rows.clone())).sum()
        }
        other => rows.len() * other.primitive_width().unwrap_or(0),
    }
}

/// Measures stretches of the rows of some columns.
pub struct RowSizes<'a> {
    /// What each row takes in the columns of a fixed size.
    fixed_bytes: usize,
    varying: Vec<&'a ArrayRef>,
}

impl<'a> RowSizes<'a> {
    pub fn of(columns: &'a [ArrayRef]) -> Self {
        Self {
            fixed_bytes: columns.iter().filter_map(|column| column.data_type().primitive_width()).sum(),
            varying: columns.iter().filter(|column| has_varying_size(column.data_type())).collect(),
        }
    }

    pub fn bytes(&self, rows: Range<usize>) -> usize {
        self.fixed_bytes * rows.len() + self.varying_bytes(rows)
    }

    /// Only in text, binary and nested columns.
    pub fn varying_bytes(&self, rows: Range<usize>) -> usize {
        self.varying.iter().map(|column| value_bytes(column, rows.clone())).sum()
    }

    /// Halves `rows` until each stretch has at most `most_bytes` or is one row. Each comes with its bytes.
    pub fn stretches(&self, rows: Range<usize>, most_bytes: usize) -> Vec<(Range<usize>, usize)> {
        let bytes = self.bytes(rows.clone());
        if bytes <= most_bytes || rows.len() == 1 {
            return vec![(rows, bytes)];
        }
        let middle = rows.start.midpoint(rows.end);
        let mut stretches = self.stretches(rows.start..middle, most_bytes);
        stretches.extend(self.stretches(middle..rows.end, most_bytes));
        stretches
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, ListArray, StringArray};
    use arrow::datatypes::Int64Type;

    use super::*;

    #[test]
    fn a_slice_is_measured_without_the_rest_of_its_buffers() {
        let lists = [Some(vec![Some(1); 100]), Some(vec![Some(2); 3]), None];
        let columns: [ArrayRef; 3] = [
            Arc::new(Int64Array::from(vec![1, 2, 3]).slice(1, 2)),
            Arc::new(StringArray::from(vec!["a long text", "ab", "c"]).slice(1, 2)),
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists).slice(1, 2)),
        ];
        let sizes = RowSizes::of(&columns);
        assert_eq!(sizes.bytes(0..1), 8 + (4 + 2) + (4 + 3 * 8));
        assert_eq!(sizes.stretches(0..2, 50), [(0..1, 42), (1..2, 17)]);
    }
}
