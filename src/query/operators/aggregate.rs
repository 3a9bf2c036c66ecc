//! `GROUP BY` within one batch.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::aggregates::AggregateExec;
use itertools::Itertools;

use super::groups::Groups;
use super::per_batch::BatchFunction;

#[derive(Debug)]
pub struct BatchAggregate {
    group_by: Vec<Arc<dyn PhysicalExpr>>,
    /// Which of those are the columns of the key, if each batch holds whole keys in order. The result is
    /// then final. Otherwise it has partial states, as DataFusion's first stage gives them.
    key: Vec<usize>,
    functions: Vec<Arc<AggregateFunctionExpr>>,
    filters: Vec<Option<Arc<dyn PhysicalExpr>>>,
}

impl BatchAggregate {
    /// Whether it can do the work of DataFusion's `partial` stage.
    pub fn can_replace(partial: &AggregateExec) -> bool {
        let is_simple = |function: &Arc<AggregateFunctionExpr>| {
            function.groups_accumulator_supported() && function.order_bys().is_empty()
        };
        partial.group_expr().is_single() && partial.aggr_expr().iter().all(is_simple)
    }

    pub fn new(partial: &AggregateExec, key: Vec<usize>) -> Self {
        Self {
            group_by: partial.group_expr().input_exprs(),
            key,
            functions: partial.aggr_expr().to_vec(),
            filters: partial.filter_expr().to_vec(),
        }
    }

    fn groups(&self, values: &[ArrayRef]) -> Result<Groups> {
        let mut others = (0..values.len()).filter(|index| !self.key.contains(index));
        let mut groups = if self.key.is_empty() {
            Groups::of_values(&values[others.next().unwrap_or(0)])?
        } else {
            Groups::of_sorted(&self.key.iter().map(|&index| values[index].clone()).collect_vec())?
        };
        for index in others {
            groups = groups.intersect(&Groups::of_values(&values[index])?);
        }
        Ok(groups)
    }
}

impl BatchFunction for BatchAggregate {
    fn apply(&self, batch: &RecordBatch, result: &SchemaRef) -> Result<RecordBatch> {
        let values = evaluate_expressions_to_arrays(&self.group_by, batch)?;
        let groups = self.groups(&values)?;
        let examples = UInt32Array::from(groups.examples.clone());
        let mut columns = Vec::new();
        for (values, field) in values.iter().zip(result.fields()) {
            columns.push(cast(&take(values, &examples, None)?, field.data_type())?);
        }
        for (function, filter) in self.functions.iter().zip(&self.filters) {
            let arguments = evaluate_expressions_to_arrays(&function.expressions(), batch)?;
            let filter = evaluate_expressions_to_arrays(filter, batch)?;
            let filter = filter.first().map(AsArray::as_boolean);
            let is_final = !self.key.is_empty();
            columns.extend(groups.aggregate(function, &arguments, filter, is_final)?);
        }
        Ok(RecordBatch::try_new(result.clone(), columns)?)
    }

    fn only_adds_columns(&self) -> bool {
        false
    }
}

impl fmt::Display for BatchAggregate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.key.is_empty() { "partial aggregate by dictionary" } else { "aggregate by key" };
        write!(f, "{kind} [{}]", self.functions.iter().map(|function| function.name()).join(", "))
    }
}
