//! Makes `x IN (subquery)` NULL where SQL says so.
//!
//! If nothing matches, and `x` or one of the subquery's values is NULL, the answer is unknown. DataFusion
//! mostly takes it as false. A filter drops the row either way, until a `NOT` turns that into true.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit,
};

/// `on_cluster` says that scalar subqueries become joins.
pub fn respect_nulls(node: LogicalPlan, on_cluster: bool) -> Result<Transformed<LogicalPlan>> {
    if !matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
        return Ok(Transformed::no(node));
    }
    let schema = merge_schema(&node.inputs());
    node.map_expressions(|condition| correct_condition(condition, &schema, on_cluster))
}

/// In a `condition`, unknown and false have the same effect.
fn correct_condition(condition: Expr, schema: &DFSchema, on_cluster: bool) -> Result<Transformed<Expr>> {
    match &condition {
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::And | Operator::Or) => {
            condition.map_children(|operand| correct_condition(operand, schema, on_cluster))
        }
        Expr::InSubquery(test) if !test.negated => Ok(Transformed::no(condition)),
        _ => condition.transform_up(|expression| match &expression {
            Expr::InSubquery(test) if may_be_unknown(test, schema) => {
                three_valued(test, on_cluster).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(expression)),
        }),
    }
}

fn may_be_unknown(test: &InSubquery, schema: &DFSchema) -> bool {
    let [value] = &test.subquery.subquery.schema().fields()[..] else { return false };
    value.is_nullable() || test.expr.nullable(schema).unwrap_or(true)
}

fn three_valued(test: &InSubquery, on_cluster: bool) -> Result<Expr> {
    let value = Expr::from(test.subquery.subquery.schema().qualified_field(0));
    let has_null = has_row(&test.subquery, value.is_null(), on_cluster)?;
    let has_any = has_row(&test.subquery, lit(true), on_cluster)?;
    let is_unknown = has_null.or(test.expr.clone().is_null().and(has_any));
    // Without IS TRUE, DataFusion would make a NOT IN of it again, and its join for that cannot spill.
    let is_found = Expr::InSubquery(InSubquery { negated: false, ..test.clone() }).is_true();
    let answer = is_found.or(is_unknown.and(lit(ScalarValue::Boolean(None))));
    Ok(if test.negated { !answer } else { answer })
}

fn has_row(subquery: &Subquery, condition: Expr, on_cluster: bool) -> Result<Expr> {
    // Without the limit, each outer row would be joined with all of the subquery's.
    let rows = LogicalPlanBuilder::from(subquery.subquery.clone()).filter(condition)?.limit(0, Some(1))?;
    if on_cluster || !subquery.outer_ref_columns.is_empty() {
        return Ok(Expr::Exists(Exists::new(subquery.with_plan(Arc::new(rows.build()?)), false)));
    }
    // A count is worked out once, whereas EXISTS becomes a join that may hold all the outer rows.
    let counted = rows.aggregate(Vec::<Expr>::new(), [count(lit(1))])?.build()?;
    Ok(Expr::ScalarSubquery(subquery.with_plan(Arc::new(counted))).gt(lit(0_i64)))
}
