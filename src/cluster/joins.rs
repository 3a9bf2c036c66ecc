//! Keeps outer, semi and anti joins right when their tasks run in different processes.
//!
//! Where DataFusion collects a join's left side, the partitions of the right side share a record of
//! which left rows have matched. Tasks share nothing, so each would report its own unmatched rows.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

/// Gives the whole right side of such a join to one task.
#[derive(Debug)]
pub struct ProbeInOneTask;

fn tracks_left_rows(plan: &dyn ExecutionPlan) -> bool {
    use JoinType::{Full, Left, LeftAnti, LeftMark, LeftSemi};
    let hashed = plan
        .downcast_ref::<HashJoinExec>()
        .filter(|join| *join.partition_mode() == PartitionMode::CollectLeft);
    let kind = hashed.map(HashJoinExec::join_type).or(plan.downcast_ref().map(NestedLoopJoinExec::join_type));
    matches!(kind, Some(Left | Full | LeftSemi | LeftAnti | LeftMark))
}

impl PhysicalOptimizerRule for ProbeInOneTask {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rewritten = plan.transform_up(|plan| match plan.children()[..] {
            [left, right]
                if tracks_left_rows(plan.as_ref()) && right.output_partitioning().partition_count() > 1 =>
            {
                // Ballista removes a coalesce that nothing above it needs. A limit does, even one without a number.
                let whole =
                    GlobalLimitExec::new(Arc::new(CoalescePartitionsExec::new(right.clone())), 0, None);
                let sides = vec![left.clone(), Arc::new(whole) as _];
                replace_children_if_necessary(plan.clone(), sides).map(Transformed::yes)
            }
            _ => Ok(Transformed::no(plan.clone())),
        });
        rewritten.data()
    }

    fn name(&self) -> &str {
        "probe_in_one_task"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
