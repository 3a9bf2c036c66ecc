//! The scan as an operator of a physical plan.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, exec_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, apply_expression_roots};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation,
};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use itertools::Itertools;

use super::key_order::{ASCENDING, OrderedReader, sort_columns};
use super::piece::Piece;
use super::request::Request;
use crate::model::arrays::batch_of;
use crate::model::sorted::KeyRange;
use crate::query::estimates::usual_row_bytes;
use crate::query::memory::{Batches, batch_bytes, in_usual_batches, without_empty_batches};

/// How many files or pieces a partition asks an object store for at once.
const REMOTE_READS: usize = 8;

#[derive(Debug, Clone)]
pub struct ScanExec {
    request: Arc<Request>,
    /// For each partition, the numbers of its files, or in key order of its key ranges. They are a
    /// plan because Ballista divides a stage into tasks only at leaves that it knows.
    parts: Arc<dyn ExecutionPlan>,
    is_in_key_order: bool,
    properties: Arc<PlanProperties>,
}

/// Where a dimension's key and `valid_from` are among the columns of a plan.
pub struct KeyColumns {
    pub key: Vec<usize>,
    pub valid_from: Option<usize>,
}

impl ScanExec {
    pub fn new(request: Request, partitions: usize) -> Result<Self> {
        let files = &request.table.files;
        let mut shares = vec![Share::default(); partitions.min(files.len()).max(1)];
        let largest_first = files.iter().enumerate().sorted_by_key(|(_, file)| std::cmp::Reverse(file.rows));
        for (number, file) in largest_first {
            if let Some(smallest) = shares.iter_mut().min_by_key(|share| share.rows) {
                smallest.rows += file.rows;
                smallest.numbers.push(number as u64);
            }
        }
        let numbers = shares.into_iter().map(|share| share.numbers.into_iter().sorted().collect());
        Ok(Self::with_parts(request, plan_of(numbers)?))
    }

    pub fn with_parts(request: Request, parts: Arc<dyn ExecutionPlan>) -> Self {
        Self::assemble(Arc::new(request), parts, false)
    }

    fn assemble(request: Arc<Request>, parts: Arc<dyn ExecutionPlan>, is_in_key_order: bool) -> Self {
        let schema = &request.schema;
        let mut equivalences = EquivalenceProperties::new(schema.clone());
        if is_in_key_order && let Some(order) = &request.table.order {
            let ascending = |index| {
                PhysicalSortExpr::new(Arc::new(Column::new(schema.field(index).name(), index)), ASCENDING)
            };
            equivalences.add_ordering(sort_columns(order, schema).into_iter().map(ascending));
        }
        let partitioning = Partitioning::UnknownPartitioning(parts.output_partitioning().partition_count());
        let properties =
            PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, Boundedness::Bounded);
        Self { request, parts, is_in_key_order, properties: Arc::new(properties) }
    }

    #[cfg(feature = "cluster")]
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// `None` unless the scan can run in key order.
    pub fn key_columns(&self) -> Option<KeyColumns> {
        let order = self.request.table.order.as_ref()?;
        let columns = sort_columns(order, &self.request.schema);
        let (key, valid_from) = columns.split_at_checked(order.key.len())?;
        Some(KeyColumns { key: key.to_vec(), valid_from: valid_from.first().copied() })
    }

    /// The same rows in exactly so many `partitions`. Each is sorted by the key and `valid_from`, and
    /// all rows of a key are in one batch.
    pub fn in_key_order(&self, partitions: usize) -> Result<Self> {
        let ranges = self.request.table.order.as_ref().map_or(0, |order| order.cuts.len() as u64 + 1);
        let numbers = (0..partitions as u64).map(|first| (first..ranges).step_by(partitions).collect());
        Ok(Self::assemble(self.request.clone(), plan_of(numbers)?, true))
    }

    /// The same rows, with these text columns as dictionaries.
    pub fn with_dictionaries(&self, columns: &[usize]) -> Self {
        Self::assemble(
            Arc::new(self.request.with_dictionaries(columns)),
            self.parts.clone(),
            self.is_in_key_order,
        )
    }

    fn read_files(&self, numbers: Numbers, batch_bytes: usize) -> Batches {
        let request = self.request.clone();
        let pieces = self.map_blocking(numbers, move |number| {
            let file = &request.table.files[number];
            if request.is_hinted_away(file)? {
                return Ok(Vec::new());
            }
            Piece::divide(&request, &request.open(file)?, batch_bytes)
        });
        let request = self.request.clone();
        self.map_blocking(flatten(pieces), move |piece| piece.read(&request, &request.schema))
    }

    fn read_key_ranges(&self, numbers: Numbers, batch_bytes: usize) -> Result<Batches> {
        let order =
            self.request.table.order.clone().ok_or_else(|| exec_datafusion_err!("the table has no key"))?;
        let ranges = KeyRange::between(order.cuts.clone());
        let reader = Arc::new(OrderedReader::new(self.request.clone(), order));
        let slices = self.map_blocking(numbers, {
            let reader = reader.clone();
            move |number| reader.divide(&ranges[number], batch_bytes)
        });
        Ok(self.map_blocking(flatten(slices), move |slice| reader.read(&slice)))
    }

    /// On a local disk, `work` keeps this thread busy. On an object store it mostly waits, so several
    /// items are worked on side by side.
    fn map_blocking<T: Send + 'static, U: Send + 'static>(
        &self,
        items: BoxStream<'static, Result<T>>,
        work: impl Fn(T) -> crate::Result<U> + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<U>> {
        if !self.request.table.location.is_remote() {
            return items.map(move |item| Ok(work(item?)?)).boxed();
        }
        let work = Arc::new(work);
        let started = items.map_ok(move |item| {
            let work = work.clone();
            let task = tokio::task::spawn_blocking(move || work(item));
            async { Ok(task.await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??) }
        });
        started.try_buffered(REMOTE_READS).boxed()
    }
}

type Numbers = BoxStream<'static, Result<usize>>;

/// The files of one partition.
#[derive(Clone, Default)]
struct Share {
    numbers: Vec<u64>,
    rows: usize,
}

/// A plan that gives each partition its numbers.
fn plan_of(numbers: impl Iterator<Item = Vec<u64>>) -> Result<Arc<dyn ExecutionPlan>> {
    let mut partitions = Vec::new();
    for numbers in numbers {
        partitions.push(vec![batch_of([("part", Arc::new(UInt64Array::from(numbers)) as ArrayRef)])?]);
    }
    Ok(MemorySourceConfig::try_new_exec(&partitions, partitions[0][0].schema(), None)?)
}

fn flatten<T: Send + 'static>(
    lists: impl Stream<Item = Result<Vec<T>>> + Send + 'static,
) -> BoxStream<'static, Result<T>> {
    lists.map_ok(|list| stream::iter(list).map(Ok)).try_flatten().boxed()
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let request = &self.request;
        let columns = request.schema.fields().iter().map(|field| field.name()).join(", ");
        write!(f, "ScanExec: files={}, columns=[{columns}]", request.table.files.len())?;
        if !request.conditions.is_empty() {
            write!(
                f,
                ", where=[{}]",
                request.conditions.iter().map(|condition| &condition.logical).join(", ")
            )?;
        }
        if self.is_in_key_order {
            write!(f, ", in key order")?;
        }
        Ok(())
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "ScanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.parts]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::assemble(self.request.clone(), children[0].clone(), self.is_in_key_order)))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(&self.request.hints, visit)
    }

    fn handle_child_pushdown_result(
        &self,
        phase: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let hints: Vec<_> = offered.parent_filters.iter().map(|offer| offer.filter.clone()).collect();
        let answer = FilterPushdownPropagation::all_unsupported(offered);
        if phase == FilterPushdownPhase::Pre || hints.is_empty() {
            return Ok(answer);
        }
        let request = Arc::new(Request { hints, ..Request::clone(&self.request) });
        Ok(answer.with_updated_node(Arc::new(Self { request, ..self.clone() })))
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let request = &self.request;
        let mut statistics = Statistics::new_unknown(&request.schema);
        statistics.num_rows = match args.partition() {
            Some(_) => {
                Precision::Inexact(request.estimated_rows / self.properties.partitioning.partition_count())
            }
            None if request.conditions.is_empty() => Precision::Exact(request.estimated_rows),
            None => Precision::Inexact(request.estimated_rows),
        };
        let row_bytes = usual_row_bytes(&request.schema);
        statistics.total_byte_size = statistics.num_rows.map(|rows| rows * row_bytes).to_inexact();
        Ok(Arc::new(statistics))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batch_bytes = batch_bytes(&context);
        let batch_rows = context.session_config().batch_size();
        let lists = self.parts.execute(partition, context)?.map_ok(|batch| {
            let numbers = batch.column(0).as_primitive::<UInt64Type>().values();
            numbers.iter().map(|&number| number as usize).collect()
        });
        let batches = if self.is_in_key_order {
            self.read_key_ranges(flatten(lists), batch_bytes)?
        } else if self.request.has_dictionaries() {
            self.read_files(flatten(lists), batch_bytes)
        } else {
            in_usual_batches(self.read_files(flatten(lists), batch_bytes), batch_rows)
        };
        let batches = without_empty_batches(batches);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.request.schema.clone(), batches)))
    }
}
