//! Joins many facts to a dimension by its key, as a point-in-time join does.
//!
//! A hash join chains the rows of a key, and waits for memory at each link. Here the dimension's
//! `versions` are held in key order, so that those of a key lie side by side and one look-up finds them
//! all. `probe` pairs each fact with them and tests the rest of the join's condition.

mod probe;
mod versions;

use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, apply_expression_roots};
use datafusion::physical_plan::projection::{EmbeddedProjection, ProjectionExec, try_embed_projection};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

pub use self::probe::Lookup;
use self::probe::Probe;
use self::versions::Versions;
use crate::query::memory::without_empty_batches;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub struct LookupJoinExec {
    facts: Plan,
    /// In key order.
    dimension: Plan,
    lookup: Arc<Lookup>,
    /// The first partition to run reads them for all.
    versions: Arc<OnceCell<Result<Arc<Versions>, Arc<DataFusionError>>>>,
    properties: Arc<PlanProperties>,
}

impl LookupJoinExec {
    pub fn new(facts: Plan, dimension: Plan, lookup: Lookup) -> Self {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(lookup.result.schema.clone()),
            Partitioning::UnknownPartitioning(facts.output_partitioning().partition_count()),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let lookup = Arc::new(lookup);
        Self { facts, dimension, lookup, versions: Arc::default(), properties: Arc::new(properties) }
    }

    pub fn dimension(&self) -> &Plan {
        &self.dimension
    }
}

impl DisplayAs for LookupJoinExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "LookupJoinExec: key={}", self.lookup.fact_key)?;
        if let Some(filter) = &self.lookup.filter {
            write!(f, ", filter={}", filter.condition)?;
        }
        Ok(())
    }
}

impl EmbeddedProjection for LookupJoinExec {
    fn with_projection(&self, columns: Option<Vec<usize>>) -> Result<Self> {
        let mut lookup = Lookup::clone(&self.lookup);
        if let Some(columns) = columns {
            lookup.result = lookup.result.project(&columns)?;
        }
        Ok(Self::new(self.facts.clone(), self.dimension.clone(), lookup))
    }
}

impl ExecutionPlan for LookupJoinExec {
    fn name(&self) -> &str {
        "LookupJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.facts, &self.dimension]
    }

    /// The dimension's batches must reach it as they were made.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![true, false]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(children[0].clone(), children[1].clone(), Lookup::clone(&self.lookup))))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let filter = self.lookup.filter.iter().map(|filter| &filter.condition);
        apply_expression_roots(filter.chain([&self.lookup.fact_key]), visit)
    }

    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        try_embed_projection(projection, self)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition), ChildStats::Skip]
    }

    /// A fact usually finds one version.
    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let num_rows = inputs[0].num_rows.to_inexact();
        Ok(Arc::new(Statistics { num_rows, ..Statistics::new_unknown(&self.schema()) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let facts = self.facts.execute(partition, context.clone())?;
        let batch_rows = context.session_config().batch_size();
        let dimension = self.dimension.clone();
        let lookup = self.lookup.clone();
        let shared_versions = self.versions.clone();
        let joined = async move {
            let read =
                async || Versions::read(dimension, &lookup, context).await.map(Arc::new).map_err(Arc::new);
            let versions =
                shared_versions.get_or_init(read).await.clone().map_err(DataFusionError::Shared)?;
            let probes = facts.map(move |facts| {
                Probe::new(lookup.clone(), versions.clone(), facts?, batch_rows).map(stream::iter)
            });
            Ok::<_, DataFusionError>(probes.try_flatten())
        };
        let batches = without_empty_batches(stream::once(joined).try_flatten().boxed());
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
