//! An operator that takes the batches of a scan as they are, each partition by itself.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};

use crate::query::memory::{Batches, batch_bytes, in_usual_batches};

pub trait BatchFunction: fmt::Debug + fmt::Display + Send + Sync {
    /// `batch_bytes` is the most that one batch should take in memory.
    fn run(
        self: Arc<Self>,
        input: SendableRecordBatchStream,
        result: SchemaRef,
        batch_bytes: usize,
    ) -> Batches;

    /// Whether the result is the input's rows with more columns after theirs.
    fn only_adds_columns(&self) -> bool;
}

/// It lets no sort, filter or limit pass to its input, and asks for no repartitioning. So the input's
/// batches reach it as they were made.
#[derive(Debug, Clone)]
pub struct PerBatchExec {
    input: Arc<dyn ExecutionPlan>,
    function: Arc<dyn BatchFunction>,
    /// Whether its batches go to another such operator, and so must not be divided.
    keeps_batches: bool,
    properties: Arc<PlanProperties>,
}

impl PerBatchExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, function: Arc<dyn BatchFunction>, schema: SchemaRef) -> Self {
        let mut equivalences = EquivalenceProperties::new(schema);
        if function.only_adds_columns()
            && let Some(ordering) = input.output_ordering()
        {
            equivalences.add_ordering(ordering.clone());
        }
        let partitioning = Partitioning::UnknownPartitioning(input.output_partitioning().partition_count());
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { input, function, keeps_batches: false, properties: Arc::new(properties) }
    }

    pub fn keeping_batches(&self) -> Self {
        Self { keeps_batches: true, ..self.clone() }
    }

    pub fn input(&self) -> &Arc<dyn ExecutionPlan> {
        &self.input
    }

    pub fn only_adds_columns(&self) -> bool {
        self.function.only_adds_columns()
    }
}

impl DisplayAs for PerBatchExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PerBatchExec: {}", self.function)
    }
}

impl ExecutionPlan for PerBatchExec {
    fn name(&self) -> &str {
        "PerBatchExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let operator = Self::new(children[0].clone(), self.function.clone(), self.schema());
        Ok(Arc::new(Self { keeps_batches: self.keeps_batches, ..operator }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let num_rows = inputs[0].num_rows.to_inexact();
        Ok(Arc::new(Statistics { num_rows, ..Statistics::new_unknown(&self.schema()) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batch_bytes = batch_bytes(&context);
        let batch_rows = context.session_config().batch_size();
        let mut batches =
            self.function.clone().run(self.input.execute(partition, context)?, self.schema(), batch_bytes);
        if !self.keeps_batches {
            batches = in_usual_batches(batches, batch_rows);
        }
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
