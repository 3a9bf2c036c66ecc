//! The first stage of a `GROUP BY` whose text comes as dictionaries. It hashes each dictionary's values,
//! and not each row's.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::aggregate::Aggregation;
use super::group_numbers::GroupNumbers;
use super::per_batch::BatchFunction;
use crate::query::memory::Batches;

/// The groups so far go to the next stage, which can spill, once they take as much as this many batches may.
const MOST_BATCHES: usize = 4;
/// A batch is worked on in slices that stay in the processor's cache.
const SLICE_ROWS: usize = 16 << 10;
/// Up to this many groups, a slice's rows are counted here, and each `count(*)` is given the totals.
const FEW_GROUPS: usize = 1 << 10;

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
                if totals.groups.count() == 0 {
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
    groups: GroupNumbers,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
}

impl Totals {
    fn new(aggregation: &Aggregation, result: &SchemaRef) -> Result<Self> {
        let accumulators = aggregation.functions.iter().map(|function| function.create_groups_accumulator());
        Ok(Self {
            groups: GroupNumbers::new(&result.fields()[..aggregation.group_by.len()])?,
            accumulators: accumulators.try_collect()?,
        })
    }

    fn size(&self) -> usize {
        if self.groups.count() == 0 {
            return 0;
        }
        self.groups.size() + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>()
    }

    fn add(&mut self, aggregation: &Aggregation, batch: &RecordBatch) -> Result<()> {
        let coded = self.groups.encode(&evaluate_expressions_to_arrays(&aggregation.group_by, batch)?)?;
        for start in (0..batch.num_rows()).step_by(SLICE_ROWS) {
            let rows = start..(start + SLICE_ROWS).min(batch.num_rows());
            let groups = self.groups.of_rows(&coded, rows.clone());
            self.add_slice(aggregation, &batch.slice(start, rows.len()), &groups)?;
        }
        Ok(())
    }

    fn add_slice(&mut self, aggregation: &Aggregation, slice: &RecordBatch, groups: &[usize]) -> Result<()> {
        let group_count = self.groups.count();
        let mut all_rows = None;
        for (index, accumulator) in self.accumulators.iter_mut().enumerate() {
            if group_count > FEW_GROUPS || !aggregation.counts_rows(index) {
                let (arguments, filter) = aggregation.input_of(index, slice)?;
                accumulator.update_batch(&arguments, groups, filter.as_ref(), group_count)?;
                continue;
            }
            let all_rows = all_rows.get_or_insert_with(|| tally(groups.iter().copied(), group_count));
            let counts = match aggregation.rows_for(index, slice)? {
                Some(passed) => tally_passed(groups, &passed, all_rows),
                None => all_rows.clone(),
            };
            let each_group = (0..group_count).collect_vec();
            accumulator.merge_batch(&[Arc::new(Int64Array::from(counts))], &each_group, group_count)?;
        }
        Ok(())
    }

    fn into_states(self, result: SchemaRef) -> Result<RecordBatch> {
        let mut columns = self.groups.into_values()?;
        for mut accumulator in self.accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        Ok(RecordBatch::try_new(result, columns)?)
    }
}

/// How often each group comes.
fn tally(groups: impl Iterator<Item = usize>, group_count: usize) -> Vec<i64> {
    let mut counts = vec![0; group_count];
    for group in groups {
        counts[group] += 1;
    }
    counts
}

/// How many rows of each group have `passed`. It looks only at those, or at the others if they are fewer.
fn tally_passed(groups: &[usize], passed: &BooleanBuffer, all_rows: &[i64]) -> Vec<i64> {
    let tally_of = |rows: &BooleanBuffer| tally(rows.set_indices().map(|row| groups[row]), all_rows.len());
    if 2 * passed.count_set_bits() <= passed.len() {
        return tally_of(passed);
    }
    all_rows.iter().zip(tally_of(&!passed)).map(|(all, failed)| all - failed).collect()
}
