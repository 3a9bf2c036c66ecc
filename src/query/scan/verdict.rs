//! Decides from statistics alone whether a condition is true of all of some rows, or of none.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, NotExpr,
};

use crate::query::expressions::literal;
use crate::storage::ValueBounds;

/// Of which rows a condition is true. NULL counts as false.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    None,
    Unknown,
    All,
}

impl Verdict {
    fn new(may_pass: bool, may_fail: bool) -> Self {
        if !may_pass {
            Self::None
        } else if may_fail {
            Self::Unknown
        } else {
            Self::All
        }
    }
}

/// Gives the bounds of the column with this name.
pub type BoundsOf<'a> = &'a dyn Fn(&str) -> ValueBounds;

pub fn verdict(condition: &Arc<dyn PhysicalExpr>, bounds_of: BoundsOf) -> Verdict {
    known_verdict(condition, bounds_of).unwrap_or(Verdict::Unknown)
}

/// `None` for a condition of another form than those here.
fn known_verdict(condition: &Arc<dyn PhysicalExpr>, bounds_of: BoundsOf) -> Option<Verdict> {
    let bounds_in =
        |operand: &Arc<dyn PhysicalExpr>| Some(bounds_of(operand.downcast_ref::<Column>()?.name()));
    if let Some(binary) = condition.downcast_ref::<BinaryExpr>() {
        let left = binary.left();
        let right = binary.right();
        return match *binary.op() {
            Operator::And => Some(verdict(left, bounds_of).min(verdict(right, bounds_of))),
            Operator::Or => Some(verdict(left, bounds_of).max(verdict(right, bounds_of))),
            operator => match literal(left) {
                Some(value) => compare(&bounds_in(right)?, operator.swap()?, value),
                None => compare(&bounds_in(left)?, operator, literal(right)?),
            },
        };
    }
    if let Some(test) = condition.downcast_ref::<IsNullExpr>() {
        let bounds = bounds_in(test.arg())?;
        return Some(Verdict::new(bounds.may_have_nulls, bounds.may_have_values));
    }
    if let Some(test) = condition.downcast_ref::<IsNotNullExpr>() {
        let bounds = bounds_in(test.arg())?;
        return Some(Verdict::new(bounds.may_have_values, bounds.may_have_nulls));
    }
    if let Some(test) = condition.downcast_ref::<InListExpr>()
        && !test.negated()
    {
        let bounds = bounds_in(test.expr())?;
        for item in test.list() {
            if compare(&bounds, Operator::Eq, literal(item)?)? != Verdict::None {
                return Some(Verdict::Unknown);
            }
        }
        return Some(Verdict::None);
    }
    if let Some(not) = condition.downcast_ref::<NotExpr>() {
        return compare(&bounds_in(not.arg())?, Operator::Eq, &false.into());
    }
    if let Some(value) = literal(condition) {
        return Some(if *value == true.into() { Verdict::All } else { Verdict::None });
    }
    compare(&bounds_in(condition)?, Operator::Eq, &true.into())
}

/// The verdict on `column <operator> value`.
fn compare(column: &ValueBounds, operator: Operator, value: &ScalarValue) -> Option<Verdict> {
    let passes: fn(Ordering) -> bool = match operator {
        Operator::Eq => Ordering::is_eq,
        Operator::NotEq => Ordering::is_ne,
        Operator::Lt => Ordering::is_lt,
        Operator::LtEq => Ordering::is_le,
        Operator::Gt => Ordering::is_gt,
        Operator::GtEq => Ordering::is_ge,
        _ => return None,
    };
    if !column.may_have_values || value.is_null() {
        return Some(Verdict::None);
    }
    let (min, max) = column.range.as_ref()?;
    // The ways in which the column's values can compare with `value`.
    let possible = min.partial_cmp(value)?..=max.partial_cmp(value)?;
    let mut may_pass = false;
    let mut may_fail = column.may_have_nulls;
    for outcome in [Ordering::Less, Ordering::Equal, Ordering::Greater] {
        if possible.contains(&outcome) {
            may_pass |= passes(outcome);
            may_fail |= !passes(outcome);
        }
    }
    Some(Verdict::new(may_pass, may_fail))
}
