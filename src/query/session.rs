//! Runs SQL over the warehouse, in a DataFusion session that can only read.
//!
//! A statement is parsed, has its `shorthand` expanded, is planned against the `catalog`, and gets its
//! `corrections`. The plan then runs in this process or on a cluster, and its result streams as [`Rows`].

use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider};
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast;
use futures::StreamExt;

use super::catalog::{Catalog, RemoteQueries, SqlSchema, SqlSchemaProvider};
use super::corrections::{self, CorrectExpressions};
use super::{Rows, functions, shorthand};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::model::arrays::column_names;
use crate::model::budget::MemoryBudget;
use crate::storage::block_on;

const REMOTE_ATTEMPTS: usize = 3;

/// Runs SQL over the dimensions, the journals and the `[tables]`. It cannot change any of them.
pub struct Session {
    context: SessionContext,
    pub(super) catalog: Arc<Catalog>,
}

impl Session {
    pub(crate) fn new(config: &Config, budget: MemoryBudget) -> Result<Self> {
        Self::on(None, config, budget)
    }

    pub(crate) fn on(
        remote: Option<Arc<dyn RemoteQueries>>,
        config: &Config,
        budget: MemoryBudget,
    ) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(Arc::new(FairSpillPool::new(budget.memory)))
            .build_arc()?;
        let settings = settings(budget);
        let new_context = move || {
            let context = SessionContext::new_with_config_rt(settings.clone(), runtime.clone());
            functions::register(&context);
            context
        };
        let mut context = new_context();
        if let Some(remote) = &remote {
            // A cluster's context starts without our functions, and would drop tables too.
            context = remote.context(&context)?;
            functions::register(&context);
        }
        context.add_analyzer_rule(Arc::new(CorrectExpressions));

        let catalog = Arc::new(Catalog::new(config.clone(), remote, new_context));
        let schemas = MemoryCatalogProvider::new();
        for (name, schema) in SqlSchema::ALL {
            schemas.register_schema(name, Arc::new(SqlSchemaProvider(catalog.clone(), schema)))?;
        }
        context.register_catalog("datafusion", Arc::new(schemas));
        Ok(Self { context, catalog })
    }

    /// Runs one statement.
    pub fn query(&self, sql: &str) -> Result<Rows> {
        self.catalog.refresh();
        self.query_with(sql, Vec::new())
    }

    /// Parses a script, and runs each statement when its result is asked for.
    pub fn script(&self, sql: &str) -> Result<impl ExactSizeIterator<Item = Result<Rows>>> {
        let statements = DFParser::parse_sql(sql).map_err(explained)?;
        Ok(statements.into_iter().map(|statement| {
            self.catalog.refresh();
            self.run(statement, Vec::new())
        }))
    }

    /// Runs one statement with `parameters` for `$1`, `$2` and so on.
    pub(super) fn query_with(&self, sql: &str, parameters: Vec<ScalarValue>) -> Result<Rows> {
        let mut statements = DFParser::parse_sql(sql).map_err(explained)?;
        if let Some(statement) = statements.pop_front()
            && statements.is_empty()
        {
            return self.run(statement, parameters);
        }
        Err(Error::new(ErrorKind::Query, "expected exactly one statement")
            .with_hint("run several as a script"))
    }

    fn run(&self, statement: Statement, parameters: Vec<ScalarValue>) -> Result<Rows> {
        let mut plan = self.plan(statement)?;
        if !parameters.is_empty() {
            plan = plan.with_param_values(parameters)?;
        }
        match &self.catalog.remote {
            Some(remote) => self.execute_remotely(remote.clone(), &plan),
            None => self.execute(plan),
        }
    }

    fn plan(&self, mut statement: Statement) -> Result<LogicalPlan> {
        if let Some(sql) = plain_sql(&mut statement) {
            shorthand::expand(sql, &self.catalog)?;
            corrections::correct_statement(sql);
        }
        let state = self.context.state();
        let columns = self.columns_in_reach(&state, &statement)?;
        if let Some(sql) = plain_sql(&mut statement) {
            shorthand::match_case(sql, &columns);
        }
        let plan = block_on(state.statement_to_plan(statement))
            .map_err(|error| self.with_table_names(explained(error)))?;
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
        if read_only.verify_plan(&plan).is_err() {
            return Err(Error::new(ErrorKind::Query, "a query can only read")
                .with_hint("`scd load` changes dimensions; to save a result, use --output FILE"));
        }
        Ok(corrections::correct_plan(plan, state.config_options())?)
    }

    /// The columns of every table that `statement` names.
    fn columns_in_reach(&self, state: &SessionState, statement: &Statement) -> Result<Vec<String>> {
        let mut columns = Vec::new();
        for reference in state.resolve_table_references(statement)? {
            let schema_name = reference.schema().unwrap_or("public");
            if let Some((_, schema)) = SqlSchema::ALL.into_iter().find(|(name, _)| *name == schema_name)
                && let Some(table) = self.catalog.table(schema, reference.table())?
            {
                columns.extend(column_names(&table.schema()));
            }
        }
        Ok(columns)
    }

    fn execute(&self, plan: LogicalPlan) -> Result<Rows> {
        let start = async { self.context.execute_logical_plan(plan).await?.execute_stream().await };
        let mut stream = block_on(start).map_err(explained)?;
        let schema = stream.schema();
        let batches = std::iter::from_fn(move || block_on(stream.next()));
        Ok(Rows::new(schema, batches.map(|batch| batch.map_err(explained))))
    }

    fn execute_remotely(&self, remote: Arc<dyn RemoteQueries>, plan: &LogicalPlan) -> Result<Rows> {
        let mut attempt = 1;
        loop {
            let mut rows = self.execute(plan.clone()).map_err(|error| remote.explain(error))?;
            // A cluster gives its first batch only once all of its work is done.
            let first = rows.next();
            if let Some(Err(error)) = &first
                && remote.may_pass(error)
                && attempt < REMOTE_ATTEMPTS
            {
                attempt += 1;
                continue;
            }
            let mut schema = rows.schema();
            // It gives no columns for a result that it knows to be empty.
            if schema.fields().is_empty() {
                schema = plan.schema().inner().clone();
            }
            let batches = first.into_iter().chain(rows);
            return Ok(Rows::new(
                schema,
                batches.map(move |batch| batch.map_err(|error| remote.explain(error))),
            ));
        }
    }

    fn with_table_names(&self, error: Error) -> Error {
        let is_unknown_table = error.message().contains("table '") && error.message().ends_with("not found");
        if !is_unknown_table {
            return error;
        }
        let mut names: Vec<_> = self.catalog.names(SqlSchema::Public).into_iter().cloned().collect();
        for feed in self.catalog.names(SqlSchema::Journal) {
            names.push(format!("journal.{feed}"));
        }
        error.with_hint(format!("the tables are {}", names.join(", ")))
    }
}

fn settings(budget: MemoryBudget) -> SessionConfig {
    let threads = rayon::current_num_threads();
    let mut settings = SessionConfig::new().with_information_schema(true).with_target_partitions(threads);
    let execution = &mut settings.options_mut().execution;
    execution.time_zone = Some("UTC".into());
    // Each partition of a sort sets this much aside, however few its rows.
    execution.sort_spill_reservation_bytes =
        execution.sort_spill_reservation_bytes.min(budget.memory / (64 * threads));
    settings
}

/// The statement within any EXPLAIN, unless it is one of DataFusion's own.
fn plain_sql(statement: &mut Statement) -> Option<&mut ast::Statement> {
    match statement {
        Statement::Statement(sql) => Some(sql),
        Statement::Explain(explain) => plain_sql(&mut explain.statement),
        _ => None,
    }
}

/// Adds a hint to the errors that have a usual remedy.
fn explained(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => {
            Error::new(ErrorKind::Query, "the query needs more memory than it may use")
                .with_hint("allow more with --memory")
        }
        DataFusionError::SQL(syntax, _) => Error::new(ErrorKind::Query, syntax.to_string())
            .with_hint("put text in 'single quotes' and unusual names in \"double quotes\""),
        root if is_beyond_nanoseconds(&root.message()) => Error::from(error).with_hint(
            "nanoseconds reach from 1677 to 2262; cast each time in the expression to TIMESTAMP(6)",
        ),
        _ => error.into(),
    }
}

fn is_beyond_nanoseconds(message: &str) -> bool {
    message.contains("represented as nanoseconds")
        || (message.contains("to Timestamp(ns") && message.contains("exceeds the representable"))
}
