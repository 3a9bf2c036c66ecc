//! Lets SQL name a time such as `TIMESTAMP '9999-12-31'`.
//!
//! DataFusion's `TIMESTAMP` counts nanoseconds, which reach only from 1677 to 2262. A literal outside
//! those years becomes a `TIMESTAMP(6)`, which counts microseconds as a Delta table does.
//! A date is compared with such a time in microseconds too.

use std::ops::ControlFlow;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType as ArrowType, TimeUnit};
use chrono::Utc;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{self, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::{DataType, Expr, Statement, ValueWithSpan, visit_expressions_mut};

use super::intervals::is_comparison;

const MICROSECOND_DIGITS: u64 = 6;

pub fn widen_literals(statement: &mut Statement) {
    let _ = visit_expressions_mut(statement, |expression| {
        match expression {
            Expr::TypedString(literal) => widen(&mut literal.data_type, &literal.value),
            Expr::Cast { expr, data_type, .. } => {
                if let Expr::Value(value) = expr.as_ref() {
                    widen(data_type, value);
                }
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
}

fn widen(data_type: &mut DataType, value: &ValueWithSpan) {
    if let DataType::Timestamp(precision @ None, _) = data_type
        && let Some(text) = value.value.clone().into_string()
        && let Ok(time) = string_to_datetime(&Utc, &text)
        && time.timestamp_nanos_opt().is_none()
    {
        *precision = Some(MICROSECOND_DIGITS);
    }
}

/// DataFusion compares a date with a timestamp by casting both to nanoseconds.
pub fn compared_in_microseconds(
    expression: &logical_expr::Expr,
    schema: &DFSchema,
) -> Result<Option<logical_expr::Expr>> {
    let operands = match expression {
        logical_expr::Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
            vec![&binary.left, &binary.right]
        }
        logical_expr::Expr::Between(between) => vec![&between.expr, &between.low, &between.high],
        _ => return Ok(None),
    };
    let mut recast = Vec::new();
    for operand in operands {
        let Some(operand) = in_microseconds(operand, schema)? else { return Ok(None) };
        recast.push(operand);
    }
    Ok(Some(expression.clone().map_children(|_| Ok(Transformed::yes(recast.remove(0))))?.data))
}

/// For a cast to nanoseconds of a value that has none, the same cast to microseconds.
fn in_microseconds(expression: &logical_expr::Expr, schema: &DFSchema) -> Result<Option<logical_expr::Expr>> {
    let logical_expr::Expr::Cast(to_nanoseconds) = expression else { return Ok(None) };
    let ArrowType::Timestamp(TimeUnit::Nanosecond, zone) = expression.get_type(schema)? else {
        return Ok(None);
    };
    let value = to_nanoseconds.expr.as_ref();
    if !matches!(value.get_type(schema)?, ArrowType::Date32 | ArrowType::Timestamp(TimeUnit::Microsecond, _))
    {
        return Ok(None);
    }
    Ok(Some(cast(value.clone(), ArrowType::Timestamp(TimeUnit::Microsecond, zone))))
}
