//! One of the conditions that a scan has taken over.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use itertools::Itertools;

#[derive(Debug, Clone)]
pub struct Condition {
    pub logical: Expr,
    /// The columns that it reads.
    pub(super) schema: SchemaRef,
    pub(super) test: Arc<dyn PhysicalExpr>,
    pub(super) required_text: Option<RequiredText>,
}

/// Bytes that a column's value has in it wherever the condition is true.
#[derive(Debug, Clone, PartialEq)]
pub struct RequiredText {
    pub column: String,
    pub bytes: Vec<u8>,
}

impl Condition {
    pub(super) fn new(logical: Expr, table: &Schema) -> Result<Self> {
        let logical = unnormalize_col(logical);
        let mut fields = Vec::new();
        for name in logical.column_refs().into_iter().map(|column| &column.name).sorted() {
            fields.push(table.field_with_name(name)?.clone());
        }
        let schema = Arc::new(Schema::new(fields));
        let input = DFSchema::try_from(schema.clone())?;
        let context = PhysicalPlanningContext::default();
        let test = create_physical_expr(&logical, &input, &ExecutionProps::new(), &context)?;
        Ok(Self { required_text: required_text(&logical), logical, schema, test })
    }
}

fn required_text(condition: &Expr) -> Option<RequiredText> {
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            RequiredText::new(left, text_literal(right)?)
        }
        Expr::Like(Like { negated: false, case_insensitive: false, escape_char: None, expr, pattern }) => {
            let pattern = text_literal(pattern).filter(|pattern| !pattern.contains('\\'))?;
            RequiredText::new(expr, pattern.split(['%', '_']).max_by_key(|part| part.len())?)
        }
        _ => None,
    }
}

impl RequiredText {
    fn new(column: &Expr, text: &str) -> Option<Self> {
        Some(Self { column: column.try_as_col()?.name.clone(), bytes: text.into() })
    }
}

fn text_literal(expression: &Expr) -> Option<&str> {
    expression.as_literal()?.try_as_str()?
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::{col, lit};

    use super::*;

    fn text_of(condition: Expr) -> Option<String> {
        required_text(&condition).map(|text| String::from_utf8(text.bytes).unwrap())
    }

    #[test]
    fn equality_and_like_require_text() {
        assert_eq!(text_of(col("email").eq(lit("a_b@c"))).as_deref(), Some("a_b@c"));
        assert_eq!(text_of(col("email").like(lit("a_%@example.%"))).as_deref(), Some("@example."));
    }

    #[test]
    fn other_conditions_require_none() {
        assert_eq!(text_of(col("email").not_eq(lit("a"))), None);
        assert_eq!(text_of(col("email").not_like(lit("a%"))), None);
        assert_eq!(text_of(col("email").ilike(lit("a%"))), None);
        assert_eq!(text_of(col("email").like(lit(r"100\%"))), None);
        assert_eq!(text_of(col("id").eq(lit(7))), None);
    }
}
