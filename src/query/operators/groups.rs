//! Finds which rows of one batch belong together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{Int32Type, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use foldhash::HashMap;

use crate::model::arrays::field;

/// Up to this many codes for each row, a table is faster than hashing.
const MOST_CODES_PER_ROW: usize = 8;

/// Each group has a number and at least one row.
pub struct Groups {
    pub of_rows: Vec<usize>,
    /// A row of each group.
    pub examples: Vec<u32>,
}

impl Groups {
    /// For rows that are sorted by the `key`. Groups are numbered in order, and their examples are their first rows.
    pub fn of_sorted(key: &[ArrayRef]) -> Result<Self> {
        let starts = run_starts(key)?;
        let mut of_rows = Vec::with_capacity(starts.len());
        let mut count = 0;
        of_rows.extend(starts.iter().map(|is_start| {
            count += usize::from(is_start);
            count - 1
        }));
        Ok(Self { of_rows, examples: starts.set_indices_u32().collect() })
    }

    /// Equal values of a dictionary may be in different groups.
    pub fn of_values(values: &ArrayRef) -> Result<Self> {
        let Some(dictionary) = values.as_dictionary_opt::<Int32Type>() else {
            let schema = Arc::new(Schema::new(vec![field("value", values.data_type().clone())]));
            let mut seen = new_group_values(schema, &GroupOrdering::None)?;
            let mut codes = Vec::new();
            seen.intern(std::slice::from_ref(values), &mut codes)?;
            return Ok(Self::of_codes(codes, seen.len()));
        };
        let null_code = dictionary.values().len();
        let mut codes: Vec<_> = dictionary.keys().values().iter().map(|&code| code as usize).collect();
        if let Some(nulls) = dictionary.nulls() {
            for row in (!nulls.inner()).set_indices() {
                codes[row] = null_code;
            }
        }
        Ok(Self::of_codes(codes, null_code + 1))
    }

    /// The groups of rows that are together both here and in `other`.
    pub fn intersect(mut self, other: &Self) -> Self {
        for (code, other_code) in self.of_rows.iter_mut().zip(&other.of_rows) {
            *code = *code * other.count() + other_code;
        }
        let code_count = self.count() * other.count();
        Self::of_codes(self.of_rows, code_count)
    }

    /// Gives numbers without gaps to `codes`, which are below `code_count`.
    fn of_codes(mut codes: Vec<usize>, code_count: usize) -> Self {
        const UNSEEN: u32 = u32::MAX;
        let mut examples = Vec::new();
        let mut renumber = |row: usize, number: &mut u32| {
            if *number == UNSEEN {
                *number = examples.len() as u32;
                examples.push(row as u32);
            }
            *number as usize
        };
        if code_count <= MOST_CODES_PER_ROW * codes.len() {
            let mut numbers = vec![UNSEEN; code_count];
            for (row, code) in codes.iter_mut().enumerate() {
                *code = renumber(row, &mut numbers[*code]);
            }
        } else {
            let mut numbers = HashMap::default();
            for (row, code) in codes.iter_mut().enumerate() {
                *code = renumber(row, numbers.entry(*code).or_insert(UNSEEN));
            }
        }
        Self { of_rows: codes, examples }
    }

    pub fn count(&self) -> usize {
        self.examples.len()
    }

    /// The rows of each group that [`of_sorted`](Self::of_sorted) has made.
    pub fn runs(&self) -> impl Iterator<Item = Range<u32>> {
        let ends = self.examples[1..].iter().copied().chain([self.of_rows.len() as u32]);
        self.examples.iter().zip(ends).map(|(&start, end)| start..end)
    }

    /// The aggregate for each group: its value, or its state if another operator is to finish it.
    pub fn aggregate(
        &self,
        function: &AggregateFunctionExpr,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
        is_final: bool,
    ) -> Result<Vec<ArrayRef>> {
        let mut accumulator = function.create_groups_accumulator()?;
        accumulator.update_batch(arguments, &self.of_rows, filter, self.count())?;
        if is_final { Ok(vec![accumulator.evaluate(EmitTo::All)?]) } else { accumulator.state(EmitTo::All) }
    }
}

/// Whether each row has another key than the one before it. There must be a row.
fn run_starts(key: &[ArrayRef]) -> Result<BooleanBuffer> {
    let pairs = key[0].len() - 1;
    let mut differs = BooleanBuffer::new_unset(pairs);
    for values in key {
        differs = &differs | distinct(&values.slice(0, pairs), &values.slice(1, pairs))?.values();
    }
    let mut starts = arrow::array::BooleanBufferBuilder::new(pairs + 1);
    starts.append(true);
    starts.append_buffer(&differs);
    Ok(starts.finish())
}
