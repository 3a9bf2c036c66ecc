//! Looks into DataFusion's physical expressions, and finds the rows of which a condition is true.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, IsNullExpr, Literal};

pub fn column_index(expression: &Arc<dyn PhysicalExpr>) -> Option<usize> {
    Some(expression.downcast_ref::<Column>()?.index())
}

pub fn literal(expression: &Arc<dyn PhysicalExpr>) -> Option<&ScalarValue> {
    Some(expression.downcast_ref::<Literal>()?.value())
}

/// DataFusion copies the rows that the left side of an AND or OR leaves open, before it tests the right
/// side. For a test of validity, that takes several times as long as testing them all.
pub fn passing_rows(condition: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<BooleanBuffer> {
    if let Some(binary) = condition.downcast_ref::<BinaryExpr>()
        && matches!(binary.op(), Operator::And | Operator::Or)
        && is_simple(binary.right())
    {
        let left = passing_rows(binary.left(), batch)?;
        let right = passing_rows(binary.right(), batch)?;
        return Ok(if *binary.op() == Operator::And { &left & &right } else { &left | &right });
    }
    true_rows(condition.evaluate(batch)?, batch.num_rows())
}

/// NULL counts as false.
pub fn true_rows(answers: ColumnarValue, rows: usize) -> Result<BooleanBuffer> {
    let answers = cast(&answers.into_array(rows)?, &DataType::Boolean)?;
    let answers = answers.as_boolean();
    Ok(match answers.nulls() {
        Some(known) => answers.values() & known.inner(),
        None => answers.values().clone(),
    })
}

/// Whether it only compares columns and constants, and so is quick and cannot fail.
fn is_simple(expression: &Arc<dyn PhysicalExpr>) -> bool {
    use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
    if let Some(binary) = expression.downcast_ref::<BinaryExpr>() {
        return matches!(binary.op(), And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq)
            && is_simple(binary.left())
            && is_simple(binary.right());
    }
    if let Some(test) = expression.downcast_ref::<IsNullExpr>() {
        return is_simple(test.arg());
    }
    column_index(expression).is_some() || literal(expression).is_some()
}
