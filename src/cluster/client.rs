//! The side of a cluster that a command talks to.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use ballista::prelude::SessionContextExt;
use ballista_core::config::BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK;
use ballista_core::extension::SessionConfigExt;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext, col, lit};
use deltalake::DeltaTable;
use url::Url;

use super::files::Files;
use super::job::JobRequest;
use super::jobs::ROLLED_BACK;
use super::{session, tasks};
use crate::error::{Error, ErrorKind, Result};
use crate::model::arrays::batch_of;
use crate::model::budget::MemoryBudget;
use crate::query::RemoteQueries;
use crate::storage::{Location, block_on};

/// Ballista runs a lost executor's tasks again, but not once their job is over and only its results are lost.
const ATTEMPTS: usize = 3;
/// Into how many parts a query is divided.
const QUERY_PARTITIONS: usize = 16;
const DEFAULT_PORT: u16 = 50050;

#[derive(Debug, Clone)]
pub struct Cluster {
    pub(super) host: String,
    pub(super) port: u16,
}

impl Cluster {
    /// From the scheduler's URL, or its host and port.
    pub fn new(address: &str) -> Result<Self> {
        let invalid =
            || Error::usage("the scheduler's URL cannot be used").with_hint("write it like df://host:50050");
        let with_scheme = if address.contains("://") { address.into() } else { format!("df://{address}") };
        let url = Url::parse(&with_scheme).map_err(|_| invalid())?;
        if url.scheme() == "https" || !url.username().is_empty() {
            return Err(invalid());
        }
        let host = url.host_str().ok_or_else(invalid)?;
        Ok(Self { host: host.into(), port: url.port().unwrap_or(DEFAULT_PORT) })
    }

    fn failed(&self, error: impl Into<Error>) -> Error {
        Error::storage(format!("the cluster at {}:{}: {}", self.host, self.port, error.into().message()))
            .with_hint("check that the scheduler and an executor are running, and that each can reach the warehouse and the feeds")
    }

    /// Has each task run at least once, and returns the names of their results' files in order.
    pub(super) fn submit(&self, request: &JobRequest) -> Result<Vec<String>> {
        let mut outcome = self.attempt(request);
        for _ in 1..ATTEMPTS {
            outcome = outcome.or_else(|_| self.attempt(request));
        }
        outcome.map_err(|error| self.failed(error))
    }

    fn attempt(&self, request: &JobRequest) -> Result<Vec<String>> {
        let settings = SessionConfig::new_with_ballista()
            .with_target_partitions(1)
            .set_usize(BALLISTA_SCHEDULER_MAX_PARTITIONS_PER_TASK, 1);
        let context = self.connect(session::state(settings)?)?;
        // The job runs as a query: each partition of a table holds one task's number, and a function does the task.
        let mut partitions = Vec::new();
        for task in 0..request.tasks as u64 {
            let number: ArrayRef = Arc::new(UInt64Array::from(vec![task]));
            partitions.push(vec![batch_of([("task", number)])?]);
        }
        let schema = partitions[0][0].schema();
        let table = context.read_table(Arc::new(MemTable::try_new(schema, partitions)?))?;
        let arguments = vec![lit(serde_json::to_string(request)?), col("task")];
        let call = tasks::function(MemoryBudget { memory: 0 }).call(arguments);
        let batches = block_on(table.select([col("task"), call.alias("answer")])?.collect())?;

        let mut answers = Vec::new();
        for batch in &batches {
            let tasks = batch.column(0).as_primitive::<UInt64Type>().values();
            let names = batch.column(1).as_string::<i32>();
            answers.extend(tasks.iter().copied().zip(names));
        }
        answers.sort();
        if !answers.iter().map(|(task, _)| *task).eq(0..request.tasks as u64) {
            return Err(Error::storage("it did not answer each task once"));
        }
        Ok(answers.into_iter().map(|(_, name)| name.unwrap_or_default().to_owned()).collect())
    }

    fn connect(&self, state: SessionState) -> Result<SessionContext> {
        // When the adaptive planner fails on a later stage, as it does on a sorted UNION of counts, the job never ends.
        let settings =
            session::with_codec(state.config().clone()).with_ballista_adaptive_query_planner(false);
        let state = SessionStateBuilder::new_from_existing(state).with_config(settings).build();
        Ok(block_on(SessionContext::remote_with_state(&format!("df://{}:{}", self.host, self.port), state))?)
    }
}

impl RemoteQueries for Cluster {
    fn context(&self, local: &SessionContext) -> Result<SessionContext> {
        let mut state = local.state();
        let settings = state.config_mut().options_mut();
        settings.execution.target_partitions = settings.execution.target_partitions.max(QUERY_PARTITIONS);
        self.connect(state)
    }

    fn is_transient(&self, error: &Error) -> bool {
        // The second is how Ballista reports a stage that could not fetch its input.
        [ROLLED_BACK, "has failed 1 times"].iter().any(|sign| error.message().contains(sign))
    }

    fn explain(&self, error: Error) -> Error {
        self.failed(error)
            .of_kind(ErrorKind::Query)
            .with_hint("try it without --cluster; if that works, check the scheduler and its executors")
    }

    fn table(&self, table: &DeltaTable, location: &Location) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(Files::of(table, location)?))
    }
}
