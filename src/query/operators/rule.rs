//! Finds the places in a plan where our operators, or a scan in key order, can do the work.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, WindowExpr};

use super::aggregate::{Aggregation, KeyAggregate};
use super::dictionary_aggregate::DictionaryAggregate;
use super::lookup_join::{Lookup, LookupJoinExec};
use super::per_batch::PerBatchExec;
use super::window::KeyWindow;
use crate::query::estimates::estimated_rows;
use crate::query::expressions::column_index;
use crate::query::scan::{KeyColumns, ScanExec};

type Plan = Arc<dyn ExecutionPlan>;

/// A join holds the dimension in memory unless that has more than this many rows for each of the other side's.
const VERSIONS_PER_FACT: usize = 2;

/// It must be the first rule, since later ones add the sorts and shuffles that it makes needless.
#[derive(Debug)]
pub struct UseStoredOrder;

impl PhysicalOptimizerRule for UseStoredOrder {
    fn optimize(&self, plan: Plan, settings: &ConfigOptions) -> Result<Plan> {
        let rewriter = Rewriter { partitions: settings.execution.target_partitions };
        let rewrite = |node: Plan| match rewriter.rewrite(&node)? {
            Some(rewritten) => Ok(Transformed::yes(rewritten)),
            None => Ok(Transformed::no(node)),
        };
        plan.transform_up(rewrite).data()
    }

    fn name(&self) -> &str {
        "use_stored_order"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// `None` unless the plan can give batches of whole keys: it is a scan, under operators that keep
/// its batches as they are.
fn key_columns(plan: &Plan) -> Option<KeyColumns> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return scan.key_columns();
    }
    if let Some(operator) = plan.downcast_ref::<PerBatchExec>() {
        if !operator.only_adds_columns() {
            return None;
        }
        return key_columns(operator.input());
    }
    let projection = plan.downcast_ref::<ProjectionExec>()?;
    let input = key_columns(projection.input())?;
    let projected =
        |index| projection.expr().iter().position(|column| column_index(&column.expr) == Some(index));
    let key = input.key.into_iter().map(projected).collect::<Option<_>>()?;
    Some(KeyColumns { key, valid_from: input.valid_from.and_then(projected) })
}

struct Rewriter {
    /// With fewer, DataFusion would repartition the scan's rows, and so divide keys among batches.
    partitions: usize,
}

impl Rewriter {
    fn rewrite(&self, plan: &Plan) -> Result<Option<Plan>> {
        if let Some(window) = plan.downcast_ref::<BoundedWindowAggExec>() {
            self.window(plan, window.window_expr(), window.input())
        } else if let Some(window) = plan.downcast_ref::<WindowAggExec>() {
            self.window(plan, window.window_expr(), window.input())
        } else if let Some(sort) = plan.downcast_ref::<SortExec>() {
            self.sort(plan, sort)
        } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            self.join(join)
        } else if let Some(last) = plan.downcast_ref::<AggregateExec>()
            && let Some(partial) = last.input().downcast_ref::<AggregateExec>()
            && *partial.mode() == AggregateMode::Partial
        {
            match self.aggregate_by_key(plan, partial)? {
                Some(by_key) => Ok(Some(by_key)),
                None => aggregate_by_dictionary(plan, partial),
            }
        } else {
            Ok(None)
        }
    }

    /// For a plan that has [`KeyColumns`].
    fn in_key_order(&self, plan: &Plan) -> Result<Plan> {
        // Its own input is in key order already.
        if let Some(operator) = plan.downcast_ref::<PerBatchExec>() {
            return Ok(Arc::new(operator.keeping_batches()));
        }
        match plan.downcast_ref::<ScanExec>() {
            Some(scan) => Ok(Arc::new(scan.in_key_order(self.partitions)?)),
            None => replace_children_if_necessary(plan.clone(), vec![self.in_key_order(plan.children()[0])?]),
        }
    }

    fn window(&self, plan: &Plan, windows: &[Arc<dyn WindowExpr>], input: &Plan) -> Result<Option<Plan>> {
        let Some(columns) = key_columns(input) else { return Ok(None) };
        let Some(window) = KeyWindow::new(windows, &columns) else { return Ok(None) };
        Ok(Some(Arc::new(PerBatchExec::new(self.in_key_order(input)?, Arc::new(window), plan.schema()))))
    }

    /// A later rule removes a sort whose input is in its order.
    fn sort(&self, plan: &Plan, sort: &SortExec) -> Result<Option<Plan>> {
        if key_columns(sort.input()).is_none() {
            return Ok(None);
        }
        let ordered = self.in_key_order(sort.input())?;
        if !ordered.equivalence_properties().ordering_satisfy(sort.expr().clone())? {
            return Ok(None);
        }
        replace_children_if_necessary(plan.clone(), vec![ordered]).map(Some)
    }

    fn join(&self, join: &HashJoinExec) -> Result<Option<Plan>> {
        let sides: &[JoinSide] = match join.join_type() {
            JoinType::Inner => &[JoinSide::Right, JoinSide::Left],
            JoinType::Left => &[JoinSide::Right],
            JoinType::Right => &[JoinSide::Left],
            _ => &[],
        };
        for &side in sides {
            if let Some(lookup) = self.join_with_dimension_on(side, join)? {
                return Ok(Some(lookup));
            }
        }
        Ok(None)
    }

    /// `None` unless that side is a dimension, and is joined by its key, which is one integer.
    fn join_with_dimension_on(&self, side: JoinSide, join: &HashJoinExec) -> Result<Option<Plan>> {
        let [(left_key, right_key)] = join.on() else { return Ok(None) };
        let (dimension, dimension_key) = match side {
            JoinSide::Right => (join.right(), right_key),
            _ => (join.left(), left_key),
        };
        let (facts, fact_key) = match side {
            JoinSide::Right => (join.left(), left_key),
            _ => (join.right(), right_key),
        };

        let Some(columns) = key_columns(dimension) else { return Ok(None) };
        let [key] = columns.key[..] else { return Ok(None) };
        if column_index(dimension_key) != Some(key)
            || !dimension.schema().field(key).data_type().is_signed_integer()
            || join.null_equality() == NullEquality::NullEqualsNull
        {
            return Ok(None);
        }
        // For fewer facts it is better to hold them, and to skip the pages that have none of their keys.
        let Some(fact_rows) = estimated_rows(facts)? else { return Ok(None) };
        if estimated_rows(dimension)?.is_none_or(|versions| fact_rows < versions / VERSIONS_PER_FACT) {
            return Ok(None);
        }
        let lookup = Lookup::new(join, side, fact_key.clone(), key);
        Ok(Some(Arc::new(LookupJoinExec::new(facts.clone(), self.in_key_order(dimension)?, lookup))))
    }

    fn aggregate_by_key(&self, plan: &Plan, partial: &AggregateExec) -> Result<Option<Plan>> {
        let Some(columns) = key_columns(partial.input()) else { return Ok(None) };
        let Some(aggregation) = Aggregation::of(partial) else { return Ok(None) };
        let place_of =
            |&column| aggregation.group_by.iter().position(|value| column_index(value) == Some(column));
        let Some(key) = columns.key.iter().map(place_of).collect() else { return Ok(None) };
        let aggregate = Arc::new(KeyAggregate { aggregation, key });
        Ok(Some(Arc::new(PerBatchExec::new(self.in_key_order(partial.input())?, aggregate, plan.schema()))))
    }
}

/// Replaces the first stage of an aggregate of a scan, if it groups by text that it has no other use for.
fn aggregate_by_dictionary(plan: &Plan, partial: &AggregateExec) -> Result<Option<Plan>> {
    let Some(scan) = partial.input().downcast_ref::<ScanExec>() else { return Ok(None) };
    let Some(aggregation) = Aggregation::of(partial) else { return Ok(None) };
    let group_by = &aggregation.group_by;
    let is_dictionary = |field: &FieldRef| matches!(field.data_type(), DataType::Dictionary(..));
    if partial.schema().fields().iter().any(is_dictionary) {
        return Ok(None);
    }
    let computed = group_by.iter().filter(|value| column_index(value).is_none()).cloned();
    let arguments = partial.aggr_expr().iter().flat_map(|function| function.expressions());
    let filters = partial.filter_expr().iter().flatten().cloned();
    let other_uses: Vec<_> =
        computed.chain(arguments).chain(filters).flat_map(|value| collect_columns(&value)).collect();

    let mut texts: Vec<_> = group_by.iter().filter_map(column_index).collect();
    texts.retain(|&index| {
        scan.schema().field(index).data_type().is_string()
            && other_uses.iter().all(|used| used.index() != index)
    });
    if texts.is_empty() {
        return Ok(None);
    }
    let aggregate = Arc::new(DictionaryAggregate(aggregation));
    let first_stage =
        PerBatchExec::new(Arc::new(scan.with_dictionaries(&texts)), aggregate, partial.schema());
    replace_children_if_necessary(plan.clone(), vec![Arc::new(first_stage)]).map(Some)
}
