//! Window functions over each key's versions, for all keys of a batch at once.
//!
//! DataFusion keeps a state for each partition, which costs far more than the function when
//! partitions are millions and have a row or two.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::take;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::WindowFrameBound;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, StandardWindowExpr, WindowExpr};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::windows::WindowUDFExpr;
use futures::StreamExt;
use itertools::Itertools;

use super::groups::Groups;
use super::per_batch::BatchFunction;
use crate::query::expressions::{column_index, literal};
use crate::query::memory::Batches;
use crate::query::scan::KeyColumns;

#[derive(Debug)]
pub struct KeyWindow {
    key: Vec<usize>,
    functions: Vec<Function>,
    names: Vec<String>,
}

#[derive(Debug)]
enum Function {
    /// `lag` and `lead`: the value so many versions later, or else the default.
    Shift {
        value: Arc<dyn PhysicalExpr>,
        offset: i64,
        default: ScalarValue,
    },
    RowNumber {
        from_latest: bool,
    },
    /// The value in the earliest version or in the latest.
    End {
        value: Arc<dyn PhysicalExpr>,
        is_latest: bool,
    },
    /// An aggregate of all the key's versions.
    Total(AggregateFunctionExpr),
}

impl KeyWindow {
    /// `None` unless each of the `windows` is one of those here, and is partitioned by the key.
    pub fn new(windows: &[Arc<dyn WindowExpr>], columns: &KeyColumns) -> Option<Self> {
        let functions = windows.iter().map(|window| Function::of(window.as_ref(), columns));
        Some(Self {
            key: columns.key.clone(),
            functions: functions.collect::<Option<_>>()?,
            names: windows.iter().map(|window| window.name().to_owned()).collect(),
        })
    }
}

impl Function {
    fn of(window: &dyn WindowExpr, columns: &KeyColumns) -> Option<Self> {
        let partition: Vec<_> = window.partition_by().iter().map(column_index).collect::<Option<_>>()?;
        // DataFusion shows a function's treatment of NULLs only in its name.
        let ignores_nulls = window.name().contains("IGNORE NULLS");
        if !partition.iter().sorted().eq(columns.key.iter().sorted()) || ignores_nulls {
            return None;
        }
        let frame = window.get_window_frame();
        let starts_at_first = frame.start_bound.is_unbounded();
        let is_whole = starts_at_first && frame.end_bound.is_unbounded();
        if let Some(aggregate) = window.as_any().downcast_ref::<PlainAggregateWindowExpr>() {
            let function = aggregate.get_aggregate_expr();
            let has_filter = window.name().contains("FILTER");
            let is_simple = is_whole && !has_filter && function.groups_accumulator_supported();
            return if is_simple { Some(Self::Total(function.clone())) } else { None };
        }

        let [order] = window.order_by() else { return None };
        if column_index(&order.expr)? != columns.valid_from? {
            return None;
        }
        let is_descending = order.options.descending;
        let function = window.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr();
        let function = function.as_any().downcast_ref::<WindowUDFExpr>()?;
        let value = function.args().first().cloned();
        let has_first = starts_at_first && !matches!(frame.end_bound, WindowFrameBound::Preceding(_));
        match function.fun().name() {
            "row_number" => Some(Self::RowNumber { from_latest: is_descending }),
            "lag" => Self::shift(window, function.args(), !is_descending),
            "lead" => Self::shift(window, function.args(), is_descending),
            "first_value" if has_first => Some(Self::End { value: value?, is_latest: is_descending }),
            "last_value" if is_whole => Some(Self::End { value: value?, is_latest: !is_descending }),
            _ => None,
        }
    }

    fn shift(window: &dyn WindowExpr, arguments: &[Arc<dyn PhysicalExpr>], looks_back: bool) -> Option<Self> {
        let value = arguments.first()?.clone();
        // The type of `lag(NULL, 1, x)` is that of x.
        if literal(&value).is_some() {
            return None;
        }
        let distance = match arguments.get(1) {
            Some(distance) => match literal(distance)?.cast_to(&DataType::Int32).ok()? {
                ScalarValue::Int32(distance) => i64::from(distance?),
                _ => return None,
            },
            None => 1,
        };
        let default = match arguments.get(2) {
            Some(default) => literal(default)?.cast_to(window.field().ok()?.data_type()).ok()?,
            None => ScalarValue::Null,
        };
        Some(Self::Shift { value, offset: if looks_back { -distance } else { distance }, default })
    }

    fn evaluate(&self, batch: &RecordBatch, keys: &Groups) -> Result<ArrayRef> {
        let values_of = |value: &Arc<dyn PhysicalExpr>| value.evaluate(batch)?.into_array(batch.num_rows());
        match self {
            Self::Shift { value, offset, default } => {
                let sources = shifted_rows(keys, *offset);
                let shifted = take(&values_of(value)?, &sources, None)?;
                if default.is_null() {
                    return Ok(shifted);
                }
                let has_source: BooleanArray = arrow::compute::is_not_null(&sources)?;
                Ok(zip(&has_source, &shifted, &default.to_scalar()?)?)
            }
            Self::RowNumber { from_latest } => {
                let mut numbers = Vec::with_capacity(batch.num_rows());
                for rows in keys.runs() {
                    let number = |row| if *from_latest { rows.end - row } else { row - rows.start + 1 };
                    numbers.extend(rows.clone().map(|row| u64::from(number(row))));
                }
                Ok(Arc::new(UInt64Array::from(numbers)))
            }
            Self::End { value, is_latest } => {
                let ends = keys.runs().map(|rows| if *is_latest { rows.end - 1 } else { rows.start });
                for_each_row(&take(&values_of(value)?, &UInt32Array::from_iter_values(ends), None)?, keys)
            }
            Self::Total(function) => {
                let arguments = evaluate_expressions_to_arrays(&function.expressions(), batch)?;
                for_each_row(&keys.aggregate(function, &arguments, None)?, keys)
            }
        }
    }
}

/// For each row, the one `offset` rows on. It is NULL if that has another key.
fn shifted_rows(keys: &Groups, offset: i64) -> UInt32Array {
    let count = keys.of_rows.len();
    let source = |row: usize| (row as i64 + offset) as usize;
    let has_source = |row: usize| keys.of_rows.get(source(row)) == Some(&keys.of_rows[row]);
    let valid = arrow::buffer::BooleanBuffer::collect_bool(count, has_source);
    let rows = (0..count).map(|row| source(row).min(count - 1) as u32);
    UInt32Array::new(rows.collect(), Some(NullBuffer::new(valid)))
}

/// Repeats each key's value for all its rows.
fn for_each_row(values: &ArrayRef, keys: &Groups) -> Result<ArrayRef> {
    let indices = UInt32Array::from_iter_values(keys.of_rows.iter().map(|&group| group as u32));
    Ok(take(values, &indices, None)?)
}

impl KeyWindow {
    fn apply(&self, batch: &RecordBatch, result: &SchemaRef) -> Result<RecordBatch> {
        let keys = Groups::of_sorted(batch.project(&self.key)?.columns())?;
        let mut columns = batch.columns().to_vec();
        for function in &self.functions {
            columns.push(function.evaluate(batch, &keys)?);
        }
        Ok(RecordBatch::try_new(result.clone(), columns)?)
    }
}

impl BatchFunction for KeyWindow {
    fn run(self: Arc<Self>, input: SendableRecordBatchStream, result: SchemaRef, _: usize) -> Batches {
        input.map(move |batch| self.apply(&batch?, &result)).boxed()
    }

    fn only_adds_columns(&self) -> bool {
        true
    }
}

impl fmt::Display for KeyWindow {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "window by key [{}]", self.names.join(", "))
    }
}
