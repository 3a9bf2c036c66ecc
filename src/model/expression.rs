//! The SQL expressions in `scd.toml`, evaluated over batches by DataFusion.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, Ident, UnaryOperator};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::arrays::{field, find_column, same_name};
use crate::error::{Error, Result};

/// Longer expressions could nest deeply enough to exhaust the stack.
const MAX_LENGTH: usize = 4000;

type Plans = HashMap<Vec<DataType>, Arc<dyn PhysicalExpr>>;

/// A column's name or a SQL expression. Names ignore letter case, and a missing column is NULL.
#[derive(Debug)]
pub struct Expression {
    option: String,
    text: String,
    /// With each column renamed to `c<its index in columns>`; `None` for a plain column.
    tree: Option<Expr>,
    columns: Vec<String>,
    plans: Mutex<Plans>,
}

impl Expression {
    /// `option` names the setting in messages.
    pub fn parse(option: &str, text: &str) -> Result<Self> {
        let mut parsed = Self {
            option: option.into(),
            text: text.into(),
            tree: None,
            columns: Vec::new(),
            plans: Mutex::default(),
        };
        if text.len() > MAX_LENGTH {
            return Err(Error::usage(format!("`{option}` is longer than {MAX_LENGTH} characters"))
                .with_hint("compute part of it in `derive`"));
        }
        let read = Parser::new(&GenericDialect).try_with_sql(text).and_then(|mut parser| {
            let tree = parser.parse_expr()?;
            parser.expect_token(&Token::EOF).map(|_| tree)
        });
        // A name with spaces in it is no SQL, but what the user means is clear.
        let is_name = text.chars().all(|c| c.is_alphanumeric() || matches!(c, ' ' | '_' | '$'));
        match read {
            Ok(Expr::Identifier(name)) => parsed.columns.push(name.value),
            Err(_) if is_name && !text.trim().is_empty() => parsed.columns.push(text.trim().into()),
            Err(error) => return Err(parsed.invalid(error)),
            Ok(mut tree) => {
                let _ = ast::visit_expressions_mut(&mut tree, |node| {
                    if let Expr::Identifier(name) = node {
                        let known = parsed.columns.iter().position(|column| same_name(column, &name.value));
                        let index = known.unwrap_or(parsed.columns.len());
                        parsed.columns.extend(known.is_none().then(|| name.value.clone()));
                        *name = Ident::new(format!("c{index}"));
                    }
                    ControlFlow::<()>::Continue(())
                });
                parsed.tree = Some(tree);
            }
        }
        Ok(parsed)
    }

    pub fn option(&self) -> &str {
        &self.option
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The column's name, if the expression is nothing more than that.
    pub fn plain_column(&self) -> Option<&str> {
        self.tree.is_none().then(|| self.columns[0].as_str())
    }

    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        let mut inputs: Vec<ArrayRef> = (self.columns.iter())
            .map(|name| match find_column(batch.schema_ref(), name) {
                Some(index) => batch.column(index).clone(),
                None => Arc::new(NullArray::new(rows)),
            })
            .collect();
        let Some(tree) = &self.tree else { return Ok(inputs.remove(0)) };
        let fields = inputs
            .iter()
            .enumerate()
            .map(|(index, array)| field(format!("c{index}"), array.data_type().clone()));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let plan = self.plan(tree, &schema)?;
        let input = RecordBatch::try_new_with_options(
            schema,
            inputs,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        plan.evaluate(&input)
            .and_then(|value| value.into_array(rows))
            .map_err(|error| self.failed(error.strip_backtrace()))
    }

    /// Evaluates a condition. NULL counts as false, and text such as `true`, `Y` or `0` as what it says.
    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let answers = cast_with_options(&self.evaluate(batch)?, &DataType::Boolean, &strict);
        let answers = answers.map_err(|error| self.failed(error))?;
        let answers = answers.as_boolean();
        Ok(if answers.null_count() > 0 {
            arrow::compute::prep_null_mask_filter(answers)
        } else {
            answers.clone()
        })
    }

    fn plan(&self, tree: &Expr, schema: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
        static SESSION: LazyLock<SessionState> = LazyLock::new(|| SessionContext::new().state());
        let types: Vec<_> = schema.fields().iter().map(|field| field.data_type().clone()).collect();
        let mut plans = self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(plan) = plans.get(&types) {
            return Ok(plan.clone());
        }
        let planned = DFSchema::try_from(schema.clone()).and_then(|schema| {
            let logical = SESSION.create_logical_expr(&cast_flags(tree.clone()).to_string(), &schema)?;
            // Some functions, such as `coalesce`, exist only until they are simplified.
            let context =
                SimplifyContext::builder().with_schema(Arc::new(schema.clone())).with_current_time().build();
            let simplifier = ExprSimplifier::new(context);
            SESSION.create_physical_expr(simplifier.simplify(simplifier.coerce(logical, &schema)?)?, &schema)
        });
        let plan = planned.map_err(|error| self.invalid(error.find_root().strip_backtrace()))?;
        plans.insert(types, plan.clone());
        Ok(plan)
    }

    fn invalid(&self, reason: impl std::fmt::Display) -> Error {
        Error::usage(format!("{} = {:?} cannot be evaluated: {reason}", self.option, self.text)).with_hint(
            "write a SQL expression, with text in 'single quotes' and unusual names in \"double quotes\". \
             A CSV column is text unless `types` says otherwise",
        )
    }

    fn failed(&self, reason: impl std::fmt::Display) -> Error {
        Error::input(format!("{} = {:?} failed: {reason}", self.option, self.text))
            .with_hint("correct the value, or make the expression allow for it")
    }
}

/// CSV columns are text, so a column that is used as a flag (`NOT active`, `gone = true`) is cast to one.
fn cast_flags(mut tree: Expr) -> Expr {
    let is_flag =
        |node: &Expr| matches!(node, Expr::Value(value) if matches!(value.value, ast::Value::Boolean(_)));
    let _ = ast::visit_expressions_mut(&mut tree, |node| {
        let operands = match node {
            Expr::BinaryOp { left, op, right }
                if matches!(op, BinaryOperator::And | BinaryOperator::Or)
                    || is_flag(left)
                    || is_flag(right) =>
            {
                vec![left, right]
            }
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => vec![expr],
            Expr::IsTrue(expr) | Expr::IsFalse(expr) | Expr::IsNotTrue(expr) | Expr::IsNotFalse(expr) => {
                vec![expr]
            }
            _ => Vec::new(),
        };
        for operand in operands.into_iter().filter(|operand| matches!(***operand, Expr::Identifier(_))) {
            let cast = format!("CAST({operand} AS BOOLEAN)");
            if let Ok(cast) =
                Parser::new(&GenericDialect).try_with_sql(&cast).and_then(|mut sql| sql.parse_expr())
            {
                **operand = cast;
            }
        }
        ControlFlow::<()>::Continue(())
    });
    tree
}
