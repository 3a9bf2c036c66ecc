//! JSON in SQL: the operators `->`, `->>` and `?`, for queries and for the expressions of `scd.toml`.
//!
//! The parser would read `a ->> 'x' = 'y'` as `a ->> ('x' = 'y')`. PostgreSQL binds these operators as
//! tightly as `||`. So [`tokenize`] spells each as `|| <mark> ||`, and [`restore_operators`] puts it back
//! once the text is parsed.

use std::ops::ControlFlow;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self as logical, ExprSchemable};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value, VisitMut, visit_expressions_mut};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use datafusion_functions_json::JSON_UNION_DATA_TYPE;
use datafusion_functions_json::udfs::json_union_to_text_udf;

const OPERATORS: [BinaryOperator; 3] =
    [BinaryOperator::Arrow, BinaryOperator::LongArrow, BinaryOperator::Question];

pub fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>, ParserError> {
    let mut tokens = Vec::new();
    for TokenWithSpan { token, span } in Tokenizer::new(&GenericDialect, sql).tokenize_with_location()? {
        let is_operator = match &token {
            Token::Arrow | Token::LongArrow | Token::Question => true,
            Token::Placeholder(text) => text == "?",
            _ => false,
        };
        if is_operator {
            let marked = [Token::StringConcat, Token::Placeholder(token.to_string()), Token::StringConcat];
            tokens.extend(marked.map(|token| TokenWithSpan { token, span }));
        } else {
            tokens.push(TokenWithSpan { token, span });
        }
    }
    Ok(tokens)
}

/// `sql` must be one expression and nothing more.
pub fn parse_expression(sql: &str) -> Result<Expr, ParserError> {
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokenize(sql)?);
    let mut tree = parser.parse_expr()?;
    parser.expect_token(&Token::EOF)?;
    restore_operators(&mut tree);
    Ok(tree)
}

pub fn restore_operators(tree: &mut impl VisitMut) {
    let _ = visit_expressions_mut(tree, |node| {
        if let Expr::BinaryOp { left: marked, op: BinaryOperator::StringConcat, right } = node
            && let Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right: mark } = marked.as_ref()
            && let Expr::Value(mark) = mark.as_ref()
            && let Value::Placeholder(mark) = &mark.value
            && let Some(op) = OPERATORS.into_iter().find(|operator| operator.to_string() == *mark)
        {
            // With the brackets, the tree's text can be parsed again.
            *node = Expr::Nested(Box::new(Expr::BinaryOp { left: left.clone(), op, right: right.clone() }));
        }
        ControlFlow::<()>::Continue(())
    });
}

/// For an expression that no query planner sees: has `(a -> 'x')::int` read a number, and a result
/// that is a JSON value come as text.
pub fn with_plain_types(
    mut expression: logical::Expr,
    schema: &DFSchema,
    state: &SessionState,
) -> datafusion::error::Result<logical::Expr> {
    for rewrite in state.analyzer().function_rewrites() {
        expression =
            expression.transform_up(|part| rewrite.rewrite(part, schema, state.config_options()))?.data;
    }
    let is_json = expression.get_type(schema).is_ok_and(|data_type| is_json_value(&data_type));
    Ok(if is_json { as_text(expression) } else { expression })
}

/// `->` gives a type of its own, which no table or file can hold.
pub fn is_json_value(data_type: &arrow::datatypes::DataType) -> bool {
    *data_type == *JSON_UNION_DATA_TYPE
}

/// A [JSON value](is_json_value) as JSON text.
pub fn as_text(value: logical::Expr) -> logical::Expr {
    json_union_to_text_udf().call(vec![value])
}
