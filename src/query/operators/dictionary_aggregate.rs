//! The first stage of a `GROUP BY` whose text comes as dictionaries. It hashes each dictionary's values,
//! and not each row's.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{DataType, Int32Type, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::aggregates::group_values::GroupValues;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::aggregate::Aggregation;
use super::groups::distinct_values;
use super::per_batch::BatchFunction;
use crate::query::memory::Batches;

/// The groups so far go to the next stage, which can spill, once they take as much as this many batches may.
const MOST_BATCHES: usize = 4;
/// What a group takes for each of its columns, in the tables here.
const BYTES_PER_CODE: usize = 20;
const UNSEEN: u32 = u32::MAX;

#[derive(Debug)]
pub struct DictionaryAggregate(pub Aggregation);

impl BatchFunction for DictionaryAggregate {
    fn run(
        self: Arc<Self>,
        input: SendableRecordBatchStream,
        result: SchemaRef,
        batch_bytes: usize,
    ) -> Batches {
        let next_result = move |mut input: futures::stream::Fuse<SendableRecordBatchStream>| {
            let aggregate = self.clone();
            let result = result.clone();
            async move {
                let mut totals = Totals::new(&aggregate.0, &result)?;
                while totals.size() < MOST_BATCHES * batch_bytes
                    && let Some(batch) = input.try_next().await?
                {
                    totals.add(&aggregate.0, &batch)?;
                }
                if totals.count() == 0 {
                    return Ok(None);
                }
                Ok(Some((totals.into_states(result)?, input)))
            }
        };
        futures::stream::try_unfold(input.fuse(), next_result).boxed()
    }

    fn only_adds_columns(&self) -> bool {
        false
    }
}

impl fmt::Display for DictionaryAggregate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "partial aggregate by dictionary {}", self.0)
    }
}

struct Totals {
    columns: Vec<GroupColumn>,
    /// The number that each code of the first column has been given. A code whose value no row has gets none.
    first_numbers: Vec<u32>,
    first_count: u32,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
}

struct GroupColumn {
    values: Box<dyn GroupValues>,
    /// For each group, the code of its value.
    group_codes: Vec<u32>,
    /// Numbers each pair of a row's number by the columns before this one and its code in this one.
    numbers: HashMap<u64, u32>,
}

impl GroupColumn {
    /// The code of each row's value.
    fn codes(&mut self, values: &ArrayRef) -> Result<Vec<usize>> {
        let mut codes = Vec::new();
        let Some(dictionary) = values.as_dictionary_opt::<Int32Type>() else {
            self.values.intern(std::slice::from_ref(values), &mut codes)?;
            return Ok(codes);
        };
        let entries = concat(&[dictionary.values(), &new_null_array(&DataType::Utf8, 1)])?;
        self.values.intern(&[cast(&entries, &DataType::Utf8View)?], &mut codes)?;
        let null_entry = codes.len() - 1;
        // A NULL's index may be anything.
        let code_of = |&index: &i32| codes[(index as usize).min(null_entry)];
        let mut row_codes: Vec<_> = dictionary.keys().values().iter().map(code_of).collect();
        if let Some(nulls) = dictionary.nulls() {
            for row in (!nulls.inner()).set_indices() {
                row_codes[row] = codes[null_entry];
            }
        }
        Ok(row_codes)
    }
}

impl Totals {
    fn new(aggregation: &Aggregation, result: &SchemaRef) -> Result<Self> {
        let mut columns = Vec::new();
        for field in &result.fields()[..aggregation.group_by.len()] {
            let values = distinct_values(field.data_type())?;
            columns.push(GroupColumn { values, group_codes: Vec::new(), numbers: HashMap::default() });
        }
        let accumulators = aggregation.functions.iter().map(|function| function.create_groups_accumulator());
        Ok(Self {
            columns,
            first_numbers: Vec::new(),
            first_count: 0,
            accumulators: accumulators.try_collect()?,
        })
    }

    fn count(&self) -> usize {
        self.columns[0].group_codes.len()
    }

    fn size(&self) -> usize {
        let values = self.columns.iter().map(|column| column.values.size() + BYTES_PER_CODE * self.count());
        let states = self.accumulators.iter().map(|accumulator| accumulator.size());
        if self.count() == 0 { 0 } else { values.chain(states).sum() }
    }

    fn add(&mut self, aggregation: &Aggregation, batch: &RecordBatch) -> Result<()> {
        let mut codes = Vec::new();
        for (column, values) in
            self.columns.iter_mut().zip(evaluate_expressions_to_arrays(&aggregation.group_by, batch)?)
        {
            codes.push(column.codes(&values)?);
        }
        let groups = self.groups_of(&codes);
        let count = self.count();
        for (index, accumulator) in self.accumulators.iter_mut().enumerate() {
            let (arguments, filter) = aggregation.input_of(index, batch)?;
            accumulator.update_batch(&arguments, &groups, filter.as_ref(), count)?;
        }
        Ok(())
    }

    /// The group of each row, given its code in each column.
    fn groups_of(&mut self, codes: &[Vec<usize>]) -> Vec<usize> {
        self.first_numbers.resize(self.columns[0].values.len(), UNSEEN);
        let number_of = |&code: &usize| {
            let number = &mut self.first_numbers[code];
            if *number == UNSEEN {
                *number = self.first_count;
                self.first_count += 1;
            }
            *number as usize
        };
        let mut groups: Vec<usize> = codes[0].iter().map(number_of).collect();
        let mut count = self.first_count as usize;
        for (column, codes) in self.columns.iter_mut().zip(codes).skip(1) {
            for (group, &code) in groups.iter_mut().zip(codes) {
                let next_number = column.numbers.len() as u32;
                let pair = ((*group as u64) << u32::BITS) | code as u64;
                *group = *column.numbers.entry(pair).or_insert(next_number) as usize;
            }
            count = column.numbers.len();
        }
        // New groups have been numbered in the order of their first rows.
        let mut row = 0;
        for new_group in self.count()..count {
            while groups[row] != new_group {
                row += 1;
            }
            for (column, codes) in self.columns.iter_mut().zip(codes) {
                column.group_codes.push(codes[row] as u32);
            }
        }
        groups
    }

    fn into_states(self, result: SchemaRef) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for mut column in self.columns {
            columns.push(take(
                &column.values.emit(EmitTo::All)?[0],
                &UInt32Array::from(column.group_codes),
                None,
            )?);
        }
        for mut accumulator in self.accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        Ok(RecordBatch::try_new(result, columns)?)
    }
}
