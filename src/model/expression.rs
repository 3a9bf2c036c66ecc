//! The SQL expressions in `scd.toml`, evaluated over batches by DataFusion.
//!
//! An expression may hold a secret as `${NAME}`. Messages show it as written, and leave out whatever
//! DataFusion says about it, since that can quote the value or any part of it.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock, Mutex};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, Ident, UnaryOperator};
use itertools::Itertools;

use super::arrays::{field, find_column, same_name, strict_cast};
use super::json_sql::{self, parse_expression};
use super::names::check_columns;
use super::template::Template;
use super::text_order::{Comparison, allow_fractions, comparisons_in, may_have_fractions};
use super::threads::lock;
use super::types::toml_key;
use crate::error::{Error, Result};

const MAX_LENGTH: usize = 4000;
/// Parsing, planning and evaluating recurse, and `a+a+a` nests one level deeper every two characters.
const STACK_BYTES_PER_CHARACTER: usize = 24 << 10;

static SESSION: LazyLock<SessionState> = LazyLock::new(|| {
    let mut state = SessionContext::new().state();
    datafusion_functions_json::register_all(&mut state).expect("a session takes functions");
    state
});

/// A column's name or a SQL expression. Names ignore letter case, and a missing column is NULL.
/// A path such as `address.city` is the name of one column.
#[derive(Debug)]
pub struct Expression {
    option: String,
    template: Template,
    /// The length of the text once its variables are filled in.
    length: usize,
    has_variables: bool,
    /// With each column renamed to `c<its index in columns>`; `None` for a plain column.
    tree: Option<Expr>,
    columns: Vec<String>,
    comparisons: Vec<Comparison>,
    /// One plan for each combination of types that the columns have come in.
    plans: Mutex<HashMap<InputTypes, Arc<dyn PhysicalExpr>>>,
}

/// What a plan depends on.
#[derive(Debug, PartialEq, Eq, Hash)]
struct InputTypes {
    types: Vec<DataType>,
    /// The indices of the text columns that are compared with whole numbers, and may have fractions.
    fractional: Vec<usize>,
}

impl Expression {
    /// `option` names the setting in messages.
    pub fn parse(option: &str, template: &Template) -> Result<Self> {
        let text = template.expand()?;
        if text.len() > MAX_LENGTH {
            return Err(Error::usage(format!("`{option}` is longer than {MAX_LENGTH} characters"))
                .with_hint("compute part of it in `derive`"));
        }
        let mut expression = Self {
            option: option.into(),
            template: template.clone(),
            length: text.len(),
            has_variables: text != template.as_written(),
            tree: None,
            columns: Vec::new(),
            comparisons: Vec::new(),
            plans: Mutex::default(),
        };
        // A name with spaces in it is no SQL, but what the user means is clear.
        let is_name = text.chars().all(|c| c.is_alphanumeric() || matches!(c, ' ' | '_' | '$'));
        match with_stack_for(text.len(), || parse_expression(&text)) {
            Ok(tree) if let Some(name) = column_name(&tree) => expression.columns.push(name),
            Err(_) if is_name && !text.trim().is_empty() => expression.columns.push(text.trim().into()),
            Err(error) => return Err(expression.invalid(error)),
            Ok(mut tree) => {
                expression.columns = with_stack_for(text.len(), || number_columns(&mut tree));
                expression.comparisons = with_stack_for(text.len(), || comparisons_in(&tree));
                expression.tree = Some(tree);
            }
        }
        Ok(expression)
    }

    pub fn option(&self) -> &str {
        &self.option
    }

    /// As `scd.toml` has it, without the values of its variables.
    pub fn text(&self) -> &str {
        self.template.as_written()
    }

    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The column's name, if the expression is nothing more than that.
    pub fn plain_column(&self) -> Option<&str> {
        if self.tree.is_none() { Some(&self.columns[0]) } else { None }
    }

    /// Fails unless each column that it reads is among the `known` ones.
    pub fn check_columns(&self, known: &[String]) -> Result<()> {
        match check_columns(&self.option, &self.columns, known) {
            Err(_) if self.has_variables => Err(Error::usage(format!(
                "{} = {:?} names a column that the feed does not have",
                self.option,
                self.text()
            ))
            .with_hint("put a variable that holds text in 'single quotes'")),
            checked => checked,
        }
    }

    /// Fails if the same row could give another answer next time, as with `now()` or `random()`.
    pub fn check_repeatable(&self) -> Result<()> {
        let Some(tree) = &self.tree else { return Ok(()) };
        let find_volatile = |node: &Expr| {
            let Expr::Function(function) = node else { return ControlFlow::Continue(()) };
            let name = function.name.to_string().to_lowercase();
            match SESSION.scalar_functions().get(&name) {
                Some(known) if known.signature().volatility != Volatility::Immutable => {
                    ControlFlow::Break(name)
                }
                _ => ControlFlow::Continue(()),
            }
        };
        match with_stack_for(self.length, || ast::visit_expressions(tree, find_volatile)) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(name) => Err(Error::usage(format!(
                "`{}` calls {name}(), so the history would depend on when it is worked out",
                self.option
            ))
            .with_hint("compare with a column or a fixed value")),
        }
    }

    pub fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let rows = batch.num_rows();
        let input_of = |name: &String| match find_column(batch.schema_ref(), name) {
            Some(index) => batch.column(index).clone(),
            None => Arc::new(NullArray::new(rows)),
        };
        let mut inputs: Vec<ArrayRef> = self.columns.iter().map(input_of).collect();
        let Some(tree) = &self.tree else { return Ok(inputs.remove(0)) };
        self.check_order_of_text(&inputs, rows)?;

        let mut fields = Vec::new();
        for (index, values) in inputs.iter().enumerate() {
            fields.push(field(format!("c{index}"), values.data_type().clone()));
        }
        let schema = Arc::new(Schema::new(fields));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let input = RecordBatch::try_new_with_options(schema, inputs, &options)?;
        with_stack_for(self.length, || {
            let values = self.plan(tree, &input)?.evaluate(&input).and_then(|value| value.into_array(rows));
            values.map_err(|error| self.failed(error.strip_backtrace()))
        })
    }

    fn check_order_of_text(&self, inputs: &[ArrayRef], rows: usize) -> Result<()> {
        for comparison in &self.comparisons {
            let Some(needed) = comparison.needed_type(inputs, rows) else { continue };
            let names: Vec<_> = comparison.columns().dedup().map(|index| &self.columns[index]).collect();
            let listed = names.iter().map(|name| format!("`{name}`")).join(" and ");
            let types = names.iter().map(|name| format!("{} = \"{needed}\"", toml_key(name))).join(", ");
            return Err(Error::usage(format!(
                "{} = {:?} compares {listed} as text, which puts numbers or dates in the wrong order",
                self.option,
                self.text()
            ))
            .with_hint(format!(
                "give the feed types = {{ {types} }}, or cast a column that `derive` replaces; \
                 if the order of text is meant, write ::text after the column"
            )));
        }
        Ok(())
    }

    /// Evaluates a condition. NULL counts as false, and text such as `true`, `Y` or `0` as what it says.
    pub fn test(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let answers = self.test_or_null(batch)?;
        if answers.null_count() > 0 {
            return Ok(arrow::compute::prep_null_mask_filter(&answers));
        }
        Ok(answers)
    }

    /// As [`test`](Self::test), but NULL stays.
    pub fn test_or_null(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let answers = strict_cast(&self.evaluate(batch)?, &DataType::Boolean);
        Ok(answers.map_err(|error| self.failed(error))?.as_boolean().clone())
    }

    fn plan(&self, tree: &Expr, input: &RecordBatch) -> Result<Arc<dyn PhysicalExpr>> {
        let read_as_numbers = self.comparisons.iter().filter_map(Comparison::column_read_as_number).unique();
        let types = InputTypes {
            types: input.columns().iter().map(|values| values.data_type().clone()).collect(),
            fractional: read_as_numbers.filter(|&index| may_have_fractions(input.column(index))).collect(),
        };
        let mut plans = lock(&self.plans);
        if let Some(plan) = plans.get(&types) {
            return Ok(plan.clone());
        }
        let sql = allow_fractions(cast_flags(tree.clone()), &types.fractional).to_string();
        let planned = DFSchema::try_from(input.schema()).and_then(|schema| {
            let logical = SESSION.create_logical_expr(&sql, &schema)?;
            let logical = json_sql::with_plain_types(logical, &schema, &SESSION)?;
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
        Error::usage(self.describe("cannot be evaluated", reason)).with_hint(
            "write a SQL expression, with text in 'single quotes' and unusual names in \"double quotes\". \
             A CSV column is text unless `types` says otherwise, and needs a cast if `derive` replaces it",
        )
    }

    fn failed(&self, reason: impl std::fmt::Display) -> Error {
        Error::input(self.describe("failed", reason))
            .with_hint("correct the value, or make the expression allow for it; a CSV column of numbers or dates needs an entry in `types`")
    }

    fn describe(&self, what_happened: &str, reason: impl std::fmt::Display) -> String {
        let start = format!("{} = {:?} {what_happened}", self.option, self.text());
        if self.has_variables {
            return format!(
                "{start}; the reason could show a variable, so try it with a made-up value in its place"
            );
        }
        format!("{start}: {reason}")
    }
}

/// Runs `job` on a larger stack if this thread's might not do for an expression of that `length`.
fn with_stack_for<T>(length: usize, job: impl FnOnce() -> T) -> T {
    let needed = length * STACK_BYTES_PER_CHARACTER;
    stacker::maybe_grow(needed, needed + (2 << 20), job)
}

fn column_name(node: &Expr) -> Option<String> {
    match node {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(path) => Some(path.iter().map(|name| &name.value).join(".")),
        _ => None,
    }
}

/// Renames each column to `c<number>`, so that any name is safe in SQL, and returns the names in that order.
fn number_columns(tree: &mut Expr) -> Vec<String> {
    let mut columns: Vec<String> = Vec::new();
    let _ = ast::visit_expressions_mut(tree, |node| {
        if let Some(name) = column_name(node) {
            let known = columns.iter().position(|column| same_name(column, &name));
            let number = known.unwrap_or(columns.len());
            if known.is_none() {
                columns.push(name);
            }
            *node = Expr::Identifier(Ident::new(format!("c{number}")));
        }
        ControlFlow::<()>::Continue(())
    });
    columns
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
            if let Ok(cast) = parse_expression(&format!("CAST({operand} AS BOOLEAN)")) {
                **operand = cast;
            }
        }
        ControlFlow::<()>::Continue(())
    });
    tree
}
