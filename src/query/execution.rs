//! Runs a logical plan, in this process or on a cluster, and streams its result.

use std::sync::{Arc, Mutex};

use arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use futures::StreamExt;
use itertools::Itertools;
use tokio::sync::watch;

use super::Rows;
use super::catalog::RemoteQueries;
use super::estimates::{estimated_rows, usual_row_bytes};
use super::operators::LookupJoinExec;
use crate::error::{Error, ErrorKind, Result};
use crate::model::budget::MemoryBudget;
use crate::model::threads::lock;
use crate::storage::block_on;

const REMOTE_ATTEMPTS: usize = 3;
/// Room for rows of some kilobytes, in the dozens of batches that a join of two sorts holds at once.
const MEMORY_PER_BATCH_ROW: usize = 128 << 10;
const MIN_BATCH_ROWS: usize = 64;
/// With fewer, DataFusion always joins by hashing.
const MIN_PARTITIONS: usize = 2;
/// A join holds a row as it came and again among all the others, and indexes it.
const COPIES_OF_A_JOINED_ROW: usize = 3;
const OUT_OF_MEMORY: &str = "the query needs more memory than it may use";

/// Changes when the statement is to stop.
pub type Interrupts = watch::Receiver<()>;

pub struct Execution {
    pub state: SessionState,
    pub plan: LogicalPlan,
    pub interrupts: Interrupts,
}

impl Execution {
    /// A query that runs out of memory before its first row starts over in a slower way that needs less.
    pub fn run_here(mut self, budget: MemoryBudget) -> Result<Rows> {
        let partitions = self.state.config().target_partitions();
        let mut next_partitions = [partitions.max(MIN_PARTITIONS), MIN_PARTITIONS].into_iter().dedup();
        let mut plan = self.physical_plan()?;
        let join_bytes = memory_of_joins(&plan)?;
        // A query cannot start over once it has given rows. So one with a join holds its first batch back, and
        // if its joins look too large for the memory, it takes the slower way from the start.
        let held_rows = if join_bytes > 0 { self.state.config().batch_size() } else { 1 };
        if plan.pipeline_behavior() != EmissionType::Final
            && join_bytes > budget.memory
            && let Some(partitions) = next_partitions.next()
        {
            self.save_memory(budget, partitions);
            plan = self.physical_plan()?;
        }
        loop {
            let (rows, error) = self.start(plan)?.peek(held_rows);
            let is_out_of_memory = error.is_some_and(|error| error.message() == OUT_OF_MEMORY);
            match next_partitions.next() {
                Some(partitions) if is_out_of_memory => self.save_memory(budget, partitions),
                _ => return Ok(rows),
            }
            plan = self.physical_plan()?;
        }
    }

    /// A hash join holds one side in memory, whereas a join that sorts can spill.
    fn save_memory(&mut self, budget: MemoryBudget, partitions: usize) {
        let mut settings = self.state.config().clone();
        settings.options_mut().optimizer.prefer_hash_join = false;
        // A sort would join small batches, and then count the text of all for each part of the result.
        settings.options_mut().execution.sort_in_place_threshold_bytes = 0;
        let batch_rows = (budget.memory / (MEMORY_PER_BATCH_ROW * partitions)).max(MIN_BATCH_ROWS);
        let batch_rows = batch_rows.min(settings.batch_size());
        *self.state.config_mut() = settings.with_batch_size(batch_rows).with_target_partitions(partitions);
    }

    pub fn run_on(self, remote: Arc<dyn RemoteQueries>) -> Result<Rows> {
        let mut attempt = 1;
        loop {
            // A cluster gives its first batch only once all of its work is done.
            let started = self.physical_plan().and_then(|plan| self.start(plan));
            let (rows, error) = started.map_err(|error| remote.explain(error))?.peek(1);
            if error.is_some_and(|error| remote.is_transient(&error)) && attempt < REMOTE_ATTEMPTS {
                attempt += 1;
                continue;
            }
            let mut schema = rows.schema();
            // It gives no columns for a result that it knows to be empty.
            if schema.fields().is_empty() {
                schema = self.plan.schema().inner().clone();
            }
            return Ok(Rows::new(
                schema,
                rows.map(move |batch| batch.map_err(|error| remote.explain(error))),
            ));
        }
    }

    fn physical_plan(&self) -> Result<Arc<dyn ExecutionPlan>> {
        block_on(self.state.create_physical_plan(&self.plan)).map_err(explained)
    }

    fn start(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Rows> {
        // Operators start their tasks at once, and so need the runtime.
        let stream = block_on(async { execute_stream(plan, self.state.task_ctx()) }).map_err(explained)?;
        let schema = stream.schema();
        let mut running = Some(stream);
        let mut interrupts = self.interrupts.clone();
        let batches = std::iter::from_fn(move || {
            let stream = running.as_mut()?;
            let next = block_on(async {
                tokio::select! {
                    biased;
                    Ok(()) = interrupts.changed() => Some(Err(Error::new(ErrorKind::Query, "interrupted"))),
                    batch = stream.next() => batch.map(|batch| batch.map_err(explained)),
                }
            });
            // Dropping the stream ends its tasks and frees their memory.
            if !matches!(next, Some(Ok(_))) {
                running = None;
            }
            next
        });
        Ok(Rows::new(schema, batches))
    }
}

/// About what the joins in `plan` hold that cannot spill.
fn memory_of_joins(plan: &Arc<dyn ExecutionPlan>) -> Result<usize> {
    let held = match plan.downcast_ref::<HashJoinExec>() {
        Some(join) => Some(join.left()),
        None => plan.downcast_ref::<LookupJoinExec>().map(LookupJoinExec::dimension),
    };
    let mut bytes: usize = 0;
    if let Some(side) = held {
        let row_bytes = COPIES_OF_A_JOINED_ROW * usual_row_bytes(&side.schema());
        bytes = estimated_rows(side)?.unwrap_or(0).saturating_mul(row_bytes);
    }
    for child in plan.children() {
        bytes = bytes.saturating_add(memory_of_joins(child)?);
    }
    Ok(bytes)
}

/// Rows from elsewhere as the input of a plan, which can read them once.
pub struct RowsAsInput {
    schema: SchemaRef,
    rows: Mutex<Option<Rows>>,
}

impl RowsAsInput {
    pub fn new(rows: Rows) -> Self {
        Self { schema: rows.schema(), rows: Mutex::new(Some(rows)) }
    }
}

impl std::fmt::Debug for RowsAsInput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("RowsAsInput")
    }
}

impl PartitionStream for RowsAsInput {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = lock(&self.rows).take();
        let mut stream = RecordBatchReceiverStream::builder(self.schema.clone(), 1);
        let sender = stream.tx();
        stream.spawn_blocking(move || {
            // They are read a second time only when the first ran out of memory.
            for batch in rows.ok_or_else(out_of_memory)? {
                if sender.blocking_send(Ok(batch?)).is_err() {
                    break;
                }
            }
            Ok(())
        });
        stream.build()
    }
}

fn out_of_memory() -> Error {
    Error::new(ErrorKind::Query, OUT_OF_MEMORY).with_hint("allow more with --memory")
}

/// Adds a hint to the errors that have a usual remedy.
pub fn explained(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => out_of_memory().caused_by(error),
        DataFusionError::SQL(syntax, _) => Error::new(ErrorKind::Query, syntax.to_string())
            .with_hint("put text in 'single quotes' and unusual names in \"double quotes\"")
            .caused_by(error),
        root if is_beyond_nanoseconds(&root.message()) => Error::from(error).with_hint(
            "nanoseconds reach from 1677 to 2262; cast each time in the expression to TIMESTAMP(6)",
        ),
        root => match root.message().split_once("No function matches the given name and argument types") {
            // DataFusion begins by calling this a bug of its own.
            Some((_, call)) => {
                // It indents the candidates with tabs, which a message would show escaped.
                let call = call.trim_end().replace('\t', "  ");
                Error::new(ErrorKind::Query, format!("no function fits{call}"))
                    .with_hint("cast the argument, as in sum(seats::BIGINT)")
            }
            None => error.into(),
        },
    }
}

fn is_beyond_nanoseconds(message: &str) -> bool {
    message.contains("represented as nanoseconds")
        || (message.contains("to Timestamp(ns") && message.contains("exceeds the representable"))
}
