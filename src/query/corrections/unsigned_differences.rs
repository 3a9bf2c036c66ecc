//! Lets the difference of two unsigned numbers be negative.
//!
//! `row_number()` and `rank()` are unsigned in DataFusion, and their difference is the usual way to find
//! a key's unbroken runs of one value.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

#[derive(Debug)]
pub struct SignedDifferences;

impl ExprPlanner for SignedDifferences {
    fn plan_binary_op(
        &self,
        binary: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_unsigned = |value: &Expr| value.get_type(schema).is_ok_and(|found| found == DataType::UInt64);
        // The right side is tested first, since the left may be a long chain.
        if binary.op != BinaryOperator::Minus || !is_unsigned(&binary.right) || !is_unsigned(&binary.left) {
            return Ok(PlannerResult::Original(binary));
        }
        Ok(PlannerResult::Planned(cast(binary.left, DataType::Int64) - cast(binary.right, DataType::Int64)))
    }
}
