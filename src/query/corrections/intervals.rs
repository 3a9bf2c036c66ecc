//! Compares durations and intervals by their length.
//!
//! DataFusion compares intervals field by field: months, then days, then the time. The difference of two
//! timestamps is all time, so even a year of it is less than `INTERVAL '1 day'`. Here a day is 24 hours
//! and a month 30 days, as in PostgreSQL.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Field, FieldRef, Int64Type, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit,
};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, binary_expr, when,
};

pub const NANOSECONDS_PER_SECOND: i128 = 1_000_000_000;
const NANOSECONDS_PER_DAY: i128 = 86_400 * NANOSECONDS_PER_SECOND;
const DAYS_PER_MONTH: i128 = 30;
pub const LENGTH_TYPE: DataType = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0);

/// `scd_length(value)` is a duration or an interval in nanoseconds.
pub fn function() -> ScalarUDF {
    Length(Signature::any(1, Volatility::Immutable)).into()
}

/// `expression` in terms of lengths, if it compares intervals.
pub fn by_length(expression: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let compared = match expression {
        Expr::BinaryExpr(binary) if is_comparison(binary.op) => Some(&binary.left),
        Expr::Between(between) => Some(&between.expr),
        Expr::InList(list) => Some(&list.expr),
        _ => None,
    };
    if let Some(operand) = compared
        && is_interval(operand, schema)
    {
        let of_lengths =
            expression.clone().map_children(|operand| Ok(Transformed::yes(length(&operand, schema))))?;
        return Ok(Some(of_lengths.data));
    }
    match expression {
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("least", [first, rest @ ..]) if is_interval(first, schema) => {
                extreme(first, rest, Operator::LtEq, schema).map(Some)
            }
            ("greatest", [first, rest @ ..]) if is_interval(first, schema) => {
                extreme(first, rest, Operator::GtEq, schema).map(Some)
            }
            _ => Ok(None),
        },
        Expr::AggregateFunction(call) => Ok(min_or_max(call, schema)),
        _ => Ok(None),
    }
}

/// Corrects an ORDER BY.
pub fn sort_by_length(node: LogicalPlan, schema: &DFSchema) -> Result<Transformed<LogicalPlan>> {
    if !matches!(node, LogicalPlan::Sort(_)) {
        return Ok(Transformed::no(node));
    }
    node.map_expressions(|key| {
        Ok(if is_interval(&key, schema) {
            Transformed::yes(length(&key, schema))
        } else {
            Transformed::no(key)
        })
    })
}

pub fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

fn is_interval(expression: &Expr, schema: &DFSchema) -> bool {
    matches!(expression.get_type(schema), Ok(DataType::Interval(_)))
}

pub fn is_duration(expression: &Expr, schema: &DFSchema) -> bool {
    matches!(expression.get_type(schema), Ok(DataType::Duration(_)))
}

fn length(interval: &Expr, schema: &DFSchema) -> Expr {
    let value = match interval {
        // A duration of more than 292 years would not survive its cast to an interval.
        Expr::Cast(cast) if is_duration(&cast.expr, schema) => &cast.expr,
        _ => interval,
    };
    function().call(vec![value.clone()])
}

/// `least` or `greatest`, which both pass over NULLs.
fn extreme(first: &Expr, rest: &[Expr], beats: Operator, schema: &DFSchema) -> Result<Expr> {
    let mut best = first.clone();
    for next in rest {
        let stays =
            binary_expr(length(&best, schema), beats, length(next, schema)).or(next.clone().is_null());
        best = when(stays, best).otherwise(next.clone())?;
    }
    Ok(best)
}

/// `min` or `max` of intervals, as the first of them in the order of their lengths.
fn min_or_max(call: &AggregateFunction, schema: &DFSchema) -> Option<Expr> {
    let is_ascending = match call.func.name() {
        "min" => true,
        "max" => false,
        _ => return None,
    };
    let value = call.params.args.first().filter(|value| is_interval(value, schema))?;
    let mut params = call.params.clone();
    params.distinct = false;
    params.order_by = vec![length(value, schema).sort(is_ascending, false)];
    Some(Expr::AggregateFunction(AggregateFunction { func: first_value_udaf(), params }))
}

pub fn nanoseconds(values: &ArrayRef) -> Result<Decimal128Array> {
    let lengths: Decimal128Array = if let DataType::Duration(unit) = values.data_type() {
        let per_unit = match unit {
            TimeUnit::Second => NANOSECONDS_PER_SECOND,
            TimeUnit::Millisecond => 1_000_000,
            TimeUnit::Microsecond => 1_000,
            TimeUnit::Nanosecond => 1,
        };
        cast(values, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .unary(|count| i128::from(count) * per_unit)
    } else {
        let intervals = cast(values, &DataType::Interval(IntervalUnit::MonthDayNano))?;
        intervals.as_primitive::<IntervalMonthDayNanoType>().unary::<_, Decimal128Type>(|interval| {
            let days = i128::from(interval.months) * DAYS_PER_MONTH + i128::from(interval.days);
            days * NANOSECONDS_PER_DAY + i128::from(interval.nanoseconds)
        })
    };
    Ok(lengths.with_data_type(LENGTH_TYPE))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Length(Signature);

impl ScalarUDFImpl for Length {
    fn name(&self) -> &str {
        "scd_length"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(LENGTH_TYPE)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(self.name(), LENGTH_TYPE, call.arg_fields[0].is_nullable())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Array(Arc::new(nanoseconds(&call.args[0].to_array(call.number_rows)?)?)))
    }
}
