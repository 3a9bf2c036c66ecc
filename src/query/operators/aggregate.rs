//! `GROUP BY` the key, and perhaps more. Each batch holds whole keys, so its groups are final.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::aggregates::AggregateExec;
use futures::StreamExt;
use itertools::Itertools;

use super::groups::Groups;
use super::per_batch::BatchFunction;
use crate::query::expressions::{literal, passing_rows};
use crate::query::memory::Batches;

/// What a `GROUP BY` works out.
#[derive(Debug)]
pub struct Aggregation {
    pub group_by: Vec<Arc<dyn PhysicalExpr>>,
    pub functions: Vec<Arc<AggregateFunctionExpr>>,
    /// Each function's `FILTER`.
    pub filters: Vec<Option<Arc<dyn PhysicalExpr>>>,
}

impl Aggregation {
    /// That of DataFusion's `partial` stage. `None` if it has grouping sets, or a function that needs a
    /// state of its own for each group.
    pub fn of(partial: &AggregateExec) -> Option<Self> {
        let is_simple = |function: &Arc<AggregateFunctionExpr>| {
            function.groups_accumulator_supported() && function.order_bys().is_empty()
        };
        if !partial.group_expr().is_single() || !partial.aggr_expr().iter().all(is_simple) {
            return None;
        }
        Some(Self {
            group_by: partial.group_expr().input_exprs(),
            functions: partial.aggr_expr().to_vec(),
            filters: partial.filter_expr().to_vec(),
        })
    }

    /// The arguments of the function at `index`, and which rows it is to take.
    pub fn input_of(
        &self,
        index: usize,
        batch: &RecordBatch,
    ) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let arguments = evaluate_expressions_to_arrays(&self.functions[index].expressions(), batch)?;
        Ok((arguments, self.rows_for(index, batch)?.map(|rows| BooleanArray::new(rows, None))))
    }

    /// The rows that pass the `FILTER` of the function at `index`, if it has one.
    pub fn rows_for(&self, index: usize, batch: &RecordBatch) -> Result<Option<BooleanBuffer>> {
        self.filters[index].as_ref().map(|filter| passing_rows(filter, batch)).transpose()
    }

    /// Whether the function at `index` is `count(*)`, which DataFusion writes as `count(1)`.
    pub fn counts_rows(&self, index: usize) -> bool {
        let function = &self.functions[index];
        let is_constant =
            |value: &Arc<dyn PhysicalExpr>| literal(value).is_some_and(|value| !value.is_null());
        function.fun().name() == "count"
            && !function.is_distinct()
            && function.expressions().iter().all(is_constant)
    }
}

impl fmt::Display for Aggregation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}]", self.functions.iter().map(|function| function.name()).join(", "))
    }
}

#[derive(Debug)]
pub struct KeyAggregate {
    pub aggregation: Aggregation,
    /// Where the key's columns are in its `group_by`.
    pub key: Vec<usize>,
}

impl KeyAggregate {
    fn apply(&self, batch: &RecordBatch, result: &SchemaRef) -> Result<RecordBatch> {
        let values = evaluate_expressions_to_arrays(&self.aggregation.group_by, batch)?;
        let mut groups =
            Groups::of_sorted(&self.key.iter().map(|&index| values[index].clone()).collect_vec())?;
        for index in (0..values.len()).filter(|index| !self.key.contains(index)) {
            groups = groups.divide_by(&values[index])?;
        }
        let first_rows = UInt32Array::from(groups.first_rows.clone());
        let mut columns: Vec<_> =
            values.iter().map(|values| take(values, &first_rows, None)).try_collect()?;
        for (index, function) in self.aggregation.functions.iter().enumerate() {
            let (arguments, filter) = self.aggregation.input_of(index, batch)?;
            columns.push(groups.aggregate(function, &arguments, filter.as_ref())?);
        }
        Ok(RecordBatch::try_new(result.clone(), columns)?)
    }
}

impl BatchFunction for KeyAggregate {
    fn run(self: Arc<Self>, input: SendableRecordBatchStream, result: SchemaRef, _: usize) -> Batches {
        input.map(move |batch| self.apply(&batch?, &result)).boxed()
    }

    fn only_adds_columns(&self) -> bool {
        false
    }
}

impl fmt::Display for KeyAggregate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "aggregate by key {}", self.aggregation)
    }
}
