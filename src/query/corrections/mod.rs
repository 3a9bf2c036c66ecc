//! Corrects the queries to which DataFusion would give a wrong answer without an error.
//!
//! Each module takes one kind of fault, and makes the answer right or, if it does not fit its type, an
//! error. They act at four stages:
//!
//! 1. [`correct_statement`] edits the parsed SQL, and [`SignedDifferences`] has a say in how it is planned.
//! 2. [`correct_plan`] edits the logical plan, once, while it still has the shape of the SQL.
//! 3. [`CorrectExpressions`] replaces expressions once their types are known, before constants are folded.
//! 4. [`aggregate_functions`] take the place of DataFusion's by name.
//!
//! The first three happen on a cluster's client. Its other processes only need the functions.

mod aggregates;
mod arithmetic;
mod duration_parts;
mod far_timestamps;
mod in_subqueries;
mod intervals;
mod scalar_subqueries;
mod set_operations;
mod similar_to;
mod sliding_distinct_sum;
mod sorted_casts;
mod text_to_list;
mod unsigned_differences;
mod wide_values;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDF};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::Statement;

pub use aggregates::functions as aggregate_functions;
pub use unsigned_differences::SignedDifferences;

use crate::error::{Error, ErrorKind};

/// The functions that corrected plans call.
pub fn scalar_functions() -> Vec<ScalarUDF> {
    let mut functions = arithmetic::functions();
    functions.push(duration_parts::function());
    functions.push(intervals::function());
    functions.push(scalar_subqueries::function());
    functions.push(similar_to::function());
    functions.extend(text_to_list::functions());
    functions
}

pub fn correct_statement(statement: &mut Statement) {
    far_timestamps::widen_literals(statement);
    sorted_casts::name_casts(statement);
}

pub fn correct_plan(plan: LogicalPlan, settings: &ConfigOptions) -> Result<LogicalPlan> {
    let joins_scalar_subqueries = !settings.optimizer.enable_physical_uncorrelated_scalar_subquery;
    let corrected = plan.transform_up_with_subqueries(|node| {
        let mut node = set_operations::count_duplicates(node)?
            .transform_data(|node| in_subqueries::respect_nulls(node, joins_scalar_subqueries))?;
        if joins_scalar_subqueries {
            node = node.transform_data(scalar_subqueries::require_one_row)?;
        }
        Ok(node)
    });
    corrected.data()
}

/// Runs after DataFusion's type coercion. It changes neither the name nor the type of any column.
#[derive(Debug)]
pub struct CorrectExpressions;

impl AnalyzerRule for CorrectExpressions {
    fn name(&self) -> &str {
        "correct_expressions"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        plan.transform_up_with_subqueries(correct_node).data()
    }
}

fn correct_node(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut schema = merge_schema(&node.inputs());
    if let LogicalPlan::TableScan(scan) = &node {
        schema.merge(&DFSchema::try_from_qualified_schema(scan.table_name.clone(), &scan.source.schema())?);
    }
    let names = NamePreserver::new(&node);
    let correct_column = |column: Expr| {
        let name = names.save(&column);
        let corrected = column.transform_up(|expression| correct_expression(expression, &schema))?;
        Ok(corrected.update_data(|column| name.restore(column)))
    };
    let node = node.map_expressions(|expression| match expression {
        // Each member of a ROLLUP or CUBE is a column with a name of its own.
        Expr::GroupingSet(_) => expression.map_children(correct_column),
        _ => correct_column(expression),
    })?;
    node.transform_data(|node| intervals::sort_by_length(node, &schema))
}

fn correct_expression(expression: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    for correct in [
        arithmetic::checked,
        duration_parts::exact,
        far_timestamps::compared_in_microseconds,
        intervals::by_length,
        similar_to::as_regex_match,
        text_to_list::parsed,
    ] {
        if let Some(corrected) = correct(&expression, schema)? {
            return Ok(Transformed::yes(corrected));
        }
    }
    Ok(Transformed::no(expression))
}

fn refusal(message: impl Into<String>, hint: &str) -> DataFusionError {
    Error::new(ErrorKind::Query, message.into()).with_hint(hint).into()
}
