//! Keeps an expression from ordering numbers or dates as text.
//!
//! A CSV column is text unless it is declared, and as text "100" is less than "20". Which was meant is not guessed:
//! where the two orders give different answers, the expression is refused.

use std::cmp::Ordering;
use std::ops::ControlFlow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use chrono_tz::Tz;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
};
use itertools::Itertools;

use super::json_sql::parse_expression;
use super::number::{Number, has_leading_zero};
use super::time::ParsedTime;

const NUMBER_TYPE: &str = "decimal(38,9)";

/// Two operands that an expression puts in order.
#[derive(Debug)]
pub struct Comparison {
    operands: [Operand; 2],
    test: Test,
}

#[derive(Debug, Clone)]
enum Operand {
    /// Its index among the expression's inputs.
    Column(usize),
    Text(String),
}

#[derive(Debug, Clone, Copy)]
enum Test {
    IsLess,
    IsLessOrEqual,
    /// As in `greatest`, where either of two equal values will do.
    PicksOne,
    /// Both operands are one column, which is compared with a number.
    ReadsAsNumber,
}

/// What a text seems to stand for.
#[derive(Clone, Copy)]
enum Meaning {
    Number(f64),
    Time(i64),
    /// Such as 03/04/2026, which as text is in the order of neither reading.
    DateWithYearLast,
    OnlyText,
}

/// The comparisons of columns and texts in a `tree` whose columns are named `c0`, `c1` and so on.
pub fn comparisons_in(tree: &Expr) -> Vec<Comparison> {
    let mut comparisons = Vec::new();
    let mut add = |left: &Expr, right: &Expr, test| {
        if let Some(left) = operand_of(left)
            && let Some(right) = operand_of(right)
        {
            comparisons.push(Comparison { operands: [left, right], test });
        }
    };
    let _ = ast::visit_expressions(tree, |node| {
        if let Some(column) = compared_with_whole_number(node) {
            add(column, column, Test::ReadsAsNumber);
        }
        match node {
            Expr::BinaryOp { left, op: BinaryOperator::Lt, right } => add(left, right, Test::IsLess),
            Expr::BinaryOp { left, op: BinaryOperator::Gt, right } => add(right, left, Test::IsLess),
            Expr::BinaryOp { left, op: BinaryOperator::LtEq, right } => add(left, right, Test::IsLessOrEqual),
            Expr::BinaryOp { left, op: BinaryOperator::GtEq, right } => add(right, left, Test::IsLessOrEqual),
            Expr::Between { expr, low, high, .. } => {
                add(low, expr, Test::IsLessOrEqual);
                add(expr, high, Test::IsLessOrEqual);
            }
            Expr::Function(function) => {
                // Each is set against each other, so a long list would take far longer than the function itself.
                let choices = arguments_of(function, &["greatest", "least"]).into_iter().take(8);
                for (left, right) in choices.tuple_combinations() {
                    add(left, right, Test::PicksOne);
                }
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    comparisons.retain(|comparison| comparison.columns().next().is_some());
    comparisons
}

/// Empty unless the function has one of these `names`.
fn arguments_of<'a>(function: &'a ast::Function, names: &[&str]) -> Vec<&'a Expr> {
    let name = function.name.to_string().to_lowercase();
    let FunctionArguments::List(list) = &function.args else { return Vec::new() };
    if !names.contains(&name.as_str()) {
        return Vec::new();
    }
    let arguments = list.args.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    });
    arguments.collect()
}

fn operand_of(node: &Expr) -> Option<Operand> {
    match node {
        Expr::Nested(inner) | Expr::Trim { expr: inner, .. } => operand_of(inner),
        Expr::Function(function) => operand_of(arguments_of(function, &["coalesce", "nullif"]).first()?),
        Expr::Identifier(name) => Some(Operand::Column(name.value.strip_prefix('c')?.parse().ok()?)),
        Expr::Value(literal) => Some(Operand::Text(literal.value.clone().into_string()?)),
        _ => None,
    }
}

impl Comparison {
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.operands.iter().filter_map(|operand| match operand {
            Operand::Column(index) => Some(*index),
            Operand::Text(_) => None,
        })
    }

    /// The column, if it is compared with a whole number.
    pub fn column_read_as_number(&self) -> Option<usize> {
        if matches!(self.test, Test::ReadsAsNumber) { self.columns().next() } else { None }
    }

    /// The type that the columns need, if comparing them as text gives a wrong answer for any of the rows.
    pub fn needed_type(&self, inputs: &[ArrayRef], rows: usize) -> Option<&'static str> {
        if self.columns().any(|index| *inputs[index].data_type() != DataType::Utf8) {
            return None;
        }
        let [left, right] = &self.operands;
        (0..rows).find_map(|row| self.test.needed_type(left.text(inputs, row)?, right.text(inputs, row)?))
    }
}

impl Operand {
    fn text<'a>(&'a self, inputs: &'a [ArrayRef], row: usize) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Column(index) if inputs[*index].is_null(row) => None,
            Self::Column(index) => Some(inputs[*index].as_string::<i32>().value(row)),
        }
    }
}

impl Test {
    fn needed_type(self, left: &str, right: &str) -> Option<&'static str> {
        if matches!(self, Self::ReadsAsNumber) && may_have_separators(left) {
            return Some(NUMBER_TYPE);
        }
        if left == right {
            return None;
        }
        let differs = |by_value: Ordering| self.differs(left.cmp(right), by_value);
        let left_meaning = Meaning::of(left);
        let right_meaning = Meaning::of(right);
        if let Meaning::Number(a) = left_meaning
            && let Meaning::Number(b) = right_meaning
        {
            // Numbers with more digits than a double has may only seem equal.
            let is_undecided = a == b && left.len().max(right.len()) > f64::DIGITS as usize;
            return if !is_undecided && differs(a.total_cmp(&b)) {
                Some(number_type(left, right))
            } else {
                None
            };
        }
        if let Meaning::Time(a) = left_meaning
            && let Meaning::Time(b) = right_meaning
        {
            return if differs(a.cmp(&b)) { Some(time_type(left, right)) } else { None };
        }
        // At least one of them then has its year last.
        if left_meaning.is_time() && right_meaning.is_time() { Some(time_type(left, right)) } else { None }
    }

    fn differs(self, as_text: Ordering, by_value: Ordering) -> bool {
        match self {
            Self::IsLess => as_text.is_lt() != by_value.is_lt(),
            Self::IsLessOrEqual => as_text.is_le() != by_value.is_le(),
            Self::ReadsAsNumber => false,
            Self::PicksOne => by_value.is_ne() && as_text != by_value,
        }
    }
}

fn number_type(left: &str, right: &str) -> &'static str {
    let is_too_fine = |text: &str| Number::parse(text.trim()).is_some_and(|number| number.scale > 9);
    if is_too_fine(left) || is_too_fine(right) { "double" } else { NUMBER_TYPE }
}

fn time_type(left: &str, right: &str) -> &'static str {
    if left.contains(':') || right.contains(':') { "timestamp" } else { "date" }
}

impl Meaning {
    fn is_time(self) -> bool {
        matches!(self, Self::Time(_) | Self::DateWithYearLast)
    }

    fn of(text: &str) -> Self {
        let text = text.trim();
        if !text.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '-' | '.')) {
            return Self::OnlyText;
        }
        if let Ok(number) = text.parse::<f64>() {
            return if has_leading_zero(text) { Self::OnlyText } else { Self::Number(number) };
        }
        if let Some(number) = number_with_comma(text) {
            return Self::Number(number);
        }
        if has_year_last(text) {
            return Self::DateWithYearLast;
        }
        match ParsedTime::parse(text, None).and_then(|time| time.instant(Tz::UTC)) {
            Ok(instant) => Self::Time(instant),
            Err(_) => Self::OnlyText,
        }
    }
}

/// Such as `1,5`, `1.234,5` or `1,234.5`. A wrong reading of `1,234` costs no more than a needless refusal.
fn number_with_comma(text: &str) -> Option<f64> {
    let (_, after_comma) = text.rsplit_once(',')?;
    let groups_thousands = after_comma.contains('.') || (after_comma.len() == 3 && !text.contains('.'));
    let plain =
        if groups_thousands { text.replace(',', "") } else { text.replace('.', "").replace(',', ".") };
    plain.parse().ok()
}

/// Whether only the feed's `csv` options can say which number it is, as with `1,5` or `1.200`.
fn may_have_separators(text: &str) -> bool {
    let digits = text.trim().trim_start_matches('-');
    let may_group_thousands = digits.split_once('.').is_some_and(|(whole, rest)| {
        (1..=3).contains(&whole.len())
            && !whole.starts_with('0')
            && rest.len() == 3
            && digits.parse::<f64>().is_ok()
    });
    may_group_thousands || number_with_comma(digits).is_some()
}

fn has_year_last(text: &str) -> bool {
    let date = text.split(' ').next().unwrap_or(text);
    let Some([first, second, year]) = date.split(['/', '.', '-']).collect_array() else { return false };
    let is_number =
        |part: &str, lengths: [usize; 2]| lengths.contains(&part.len()) && part.parse::<u16>().is_ok();
    is_number(first, [1, 2]) && is_number(second, [1, 2]) && is_number(year, [4, 4])
}

/// Whether it is text with anything but whole numbers in it.
pub fn may_have_fractions(values: &ArrayRef) -> bool {
    let Some(texts) = values.as_string_opt::<i32>() else { return false };
    texts.iter().flatten().any(|text| text.parse::<i64>().is_err())
}

/// DataFusion reads a column of text as whole numbers to compare it with one, and so would fail on `99.5 < 100`.
/// Decimals take far longer to read, so only the columns at the indices in `fractional` become those.
pub fn allow_fractions(mut tree: Expr, fractional: &[usize]) -> Expr {
    let _ = ast::visit_expressions_mut(&mut tree, |node| {
        if let Some(column) = compared_with_whole_number(node).cloned()
            && let Some(Operand::Column(index)) = operand_of(&column)
            && fractional.contains(&index)
            && let Ok(cast) = parse_expression(&format!("CAST(nullif({column}, '') AS DECIMAL(38, 18))"))
        {
            match node {
                Expr::BinaryOp { left: operand, .. } | Expr::Between { expr: operand, .. }
                    if **operand == column =>
                {
                    **operand = cast
                }
                Expr::BinaryOp { right, .. } => **right = cast,
                _ => {}
            }
        }
        ControlFlow::<()>::Continue(())
    });
    tree
}

/// The column, if the `node` compares one with a whole number.
fn compared_with_whole_number(node: &Expr) -> Option<&Expr> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let operand = match node {
        Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } if is_whole_number(right) => {
            left
        }
        Expr::BinaryOp { left, op: Eq | NotEq | Lt | LtEq | Gt | GtEq, right } if is_whole_number(left) => {
            right
        }
        Expr::Between { expr, low, high, .. } if is_whole_number(low) && is_whole_number(high) => expr,
        _ => return None,
    };
    if matches!(**operand, Expr::Identifier(_)) { Some(operand) } else { None }
}

fn is_whole_number(node: &Expr) -> bool {
    match node {
        Expr::UnaryOp { op: ast::UnaryOperator::Minus, expr } => is_whole_number(expr),
        Expr::Value(literal) => {
            matches!(&literal.value, ast::Value::Number(digits, _) if digits.parse::<i64>().is_ok())
        }
        _ => false,
    }
}
