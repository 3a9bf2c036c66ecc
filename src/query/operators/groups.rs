//! Finds which rows of one batch belong together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use foldhash::HashMap;

use crate::model::arrays::field;

/// Each group has a number and at least one row.
pub struct Groups {
    pub of_rows: Vec<usize>,
    pub first_rows: Vec<u32>,
}

impl Groups {
    /// For rows that are sorted by the `key`.
    pub fn of_sorted(key: &[ArrayRef]) -> Result<Self> {
        let starts = run_starts(key)?;
        let mut of_rows = Vec::with_capacity(starts.len());
        let mut count = 0;
        of_rows.extend(starts.iter().map(|is_start| {
            count += usize::from(is_start);
            count - 1
        }));
        Ok(Self { of_rows, first_rows: starts.set_indices_u32().collect() })
    }

    /// Splits each group by its rows' `values`.
    pub fn divide_by(mut self, values: &ArrayRef) -> Result<Self> {
        let mut codes = Vec::new();
        distinct_values(values.data_type())?.intern(std::slice::from_ref(values), &mut codes)?;
        let mut numbers = HashMap::default();
        self.first_rows.clear();
        for (row, (group, code)) in self.of_rows.iter_mut().zip(codes).enumerate() {
            *group = *numbers.entry((*group, code)).or_insert_with(|| {
                self.first_rows.push(row as u32);
                self.first_rows.len() - 1
            });
        }
        Ok(self)
    }

    pub fn count(&self) -> usize {
        self.first_rows.len()
    }

    /// The rows of each group that [`of_sorted`](Self::of_sorted) has made.
    pub fn runs(&self) -> impl Iterator<Item = Range<u32>> {
        let ends = self.first_rows[1..].iter().copied().chain([self.of_rows.len() as u32]);
        self.first_rows.iter().zip(ends).map(|(&start, end)| start..end)
    }

    /// Its value for each group.
    pub fn aggregate(
        &self,
        function: &AggregateFunctionExpr,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<ArrayRef> {
        let mut accumulator = function.create_groups_accumulator()?;
        accumulator.update_batch(arguments, &self.of_rows, filter, self.count())?;
        accumulator.evaluate(EmitTo::All)
    }
}

/// Gives each distinct value a code, and tells them apart as DataFusion's `GROUP BY` does.
pub fn distinct_values(data_type: &DataType) -> Result<Box<dyn GroupValues>> {
    new_group_values(Arc::new(Schema::new(vec![field("value", data_type.clone())])), &GroupOrdering::None)
}

/// Whether each row has another key than the one before it. There must be a row.
fn run_starts(key: &[ArrayRef]) -> Result<BooleanBuffer> {
    let pairs = key[0].len() - 1;
    let mut differs = BooleanBuffer::new_unset(pairs);
    for values in key {
        differs = &differs | distinct(&values.slice(0, pairs), &values.slice(1, pairs))?.values();
    }
    let mut starts = BooleanBufferBuilder::new(pairs + 1);
    starts.append(true);
    starts.append_buffer(&differs);
    Ok(starts.finish())
}
