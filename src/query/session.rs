//! Runs SQL over the warehouse, in a DataFusion session that can only read.
//!
//! A statement is parsed, has its `shorthand` expanded, is planned against the `catalog`, and gets its
//! `corrections`. Its `execution` then streams the result as [`Rows`].

use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::{DateTime, Utc};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider};
use datafusion::common::ScalarValue;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext, ident};
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::ast;
use tokio::sync::watch;

use super::catalog::{Catalog, RemoteQueries, SqlSchema, SqlSchemaProvider, in_memory};
use super::corrections::{self, CorrectExpressions};
use super::execution::{Execution, Interrupts, RowsAsInput, explained};
use super::memory::QueryMemory;
use super::operators::UseStoredOrder;
use super::{Rows, functions, shorthand};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::model::arrays::column_names;
use crate::model::budget::MemoryBudget;
use crate::model::json_sql;
use crate::storage::block_on;

/// DataFusion's default.
const CATALOG: &str = "datafusion";
/// Where [`Session::query_over`] puts its rows.
pub(super) const SCRATCH_SCHEMA: &str = "scratch";

/// Runs SQL over the dimensions, the journals and the `[tables]`. It cannot change any of them.
pub struct Session {
    context: SessionContext,
    pub(super) catalog: Arc<Catalog>,
    /// The time to take for the present in `as_of` and `valid_at`.
    clock: Option<DateTime<Utc>>,
    pub(super) budget: MemoryBudget,
    interrupts: watch::Sender<()>,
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
        let runtime =
            RuntimeEnvBuilder::new().with_memory_pool(Arc::new(QueryMemory::new(budget))).build_arc()?;
        let settings = settings(budget);
        let mut builder =
            SessionStateBuilder::new().with_config(settings.clone()).with_runtime_env(runtime.clone());
        if remote.is_none() {
            let mut rules = PhysicalOptimizer::new().rules;
            rules.insert(0, Arc::new(UseStoredOrder));
            builder = builder.with_physical_optimizer_rules(rules);
        }
        let mut context = SessionContext::new_with_state(builder.with_default_features().build());
        if let Some(remote) = &remote {
            // A cluster's context starts without our functions, and would drop tables too.
            context = remote.context(&context)?;
        }
        functions::register(&mut context)?;
        let new_context = move || {
            let mut context = SessionContext::new_with_config_rt(settings.clone(), runtime.clone());
            functions::register(&mut context)?;
            Ok(context)
        };
        context.add_analyzer_rule(Arc::new(CorrectExpressions));

        let catalog = Arc::new(Catalog::new(config.clone(), remote, new_context));
        let schemas = MemoryCatalogProvider::new();
        for (name, schema) in SqlSchema::ALL {
            let provider = SqlSchemaProvider { catalog: catalog.clone(), schema };
            schemas.register_schema(name, Arc::new(provider))?;
        }
        context.register_catalog(CATALOG, Arc::new(schemas));
        Ok(Self { context, catalog, clock: None, budget, interrupts: watch::Sender::new(()) })
    }

    pub(crate) fn with_clock(self, clock: Option<DateTime<Utc>>) -> Self {
        Self { clock, ..self }
    }

    /// A function that makes the running statement or script fail, from any thread. Later ones run as usual.
    pub fn interrupter(&self) -> impl Fn() + Send + Sync + use<> {
        let interrupts = self.interrupts.clone();
        move || interrupts.send_replace(())
    }

    /// As SQL names them, whether or not they have been loaded.
    pub(crate) fn table_names(&self) -> Vec<String> {
        let mut tables = Vec::new();
        for (schema_name, schema) in SqlSchema::ALL {
            let prefix = if schema == SqlSchema::Public { String::new() } else { format!("{schema_name}.") };
            tables.extend(self.catalog.names(schema).into_iter().map(|name| format!("{prefix}{name}")));
        }
        tables
    }

    pub(crate) fn column_names(&self, table: &str) -> Result<Vec<String>> {
        Ok(column_names(&block_on(self.context.table_provider(table))?.schema()))
    }

    /// Those that users call.
    pub(crate) fn function_names(&self) -> Vec<String> {
        let state = self.context.state();
        let names = state.scalar_functions().keys().chain(state.aggregate_functions().keys());
        let names = names.chain(state.window_functions().keys()).filter(|name| !name.starts_with("scd_"));
        names.cloned().chain(["as_of".into(), "valid_at".into()]).collect()
    }

    pub(super) fn add_function(&self, function: ScalarUDF) {
        self.context.register_udf(function);
    }

    /// Sorts any number of `rows` by these columns.
    pub(super) fn sort(&self, rows: Rows, columns: &[&str]) -> Result<Rows> {
        let input = StreamingTable::try_new(rows.schema(), vec![Arc::new(RowsAsInput::new(rows))])?;
        let sorted = self
            .context
            .read_table(Arc::new(input))?
            .sort_by(columns.iter().copied().map(ident).collect())?;
        self.execute(sorted.into_unoptimized_plan(), self.interrupts.subscribe())
    }

    /// Runs one statement.
    pub fn query(&self, sql: &str) -> Result<Rows> {
        self.catalog.refresh();
        self.query_with(sql, Vec::new())
    }

    /// Parses a script, and runs each statement when its result is asked for.
    pub fn script(&self, sql: &str) -> Result<impl ExactSizeIterator<Item = Result<Rows>>> {
        let statements = parse(sql)?;
        let interrupts = self.interrupts.subscribe();
        Ok(statements.into_iter().map(move |statement| {
            self.catalog.refresh();
            self.run(statement, Vec::new(), interrupts.clone())
        }))
    }

    /// Runs one statement with `parameters` for `$1`, `$2` and so on.
    pub(super) fn query_with(&self, sql: &str, parameters: Vec<ScalarValue>) -> Result<Rows> {
        let mut statements = parse(sql)?;
        if let Some(statement) = statements.pop()
            && statements.is_empty()
        {
            return self.run(statement, parameters, self.interrupts.subscribe());
        }
        Err(Error::new(ErrorKind::Query, "expected exactly one statement")
            .with_hint("run several as a script"))
    }

    /// Runs one statement, to which `rows` are the table `name` in the [`SCRATCH_SCHEMA`].
    pub(super) fn query_over(&self, name: &str, rows: RecordBatch, sql: &str) -> Result<Rows> {
        let scratch = MemorySchemaProvider::new();
        scratch.register_table(name.into(), in_memory(rows.schema(), vec![rows])?)?;
        if let Some(schemas) = self.context.catalog(CATALOG) {
            schemas.register_schema(SCRATCH_SCHEMA, Arc::new(scratch))?;
        }
        self.query_with(sql, Vec::new())
    }

    fn run(
        &self,
        statement: Statement,
        parameters: Vec<ScalarValue>,
        interrupts: Interrupts,
    ) -> Result<Rows> {
        let mut plan = self.plan(statement)?;
        if !parameters.is_empty() {
            plan = plan.with_param_values(parameters)?;
        }
        if let LogicalPlan::Statement(_) = plan {
            // SET and PREPARE change the session, and EXECUTE gives the plan that was prepared.
            plan =
                block_on(self.context.execute_logical_plan(plan)).map_err(explained)?.into_unoptimized_plan();
        }
        self.execute(plan, interrupts)
    }

    fn plan(&self, mut statement: Statement) -> Result<LogicalPlan> {
        if let Some(sql) = plain_sql(&mut statement) {
            json_sql::restore_operators(sql);
            shorthand::expand(sql, &self.catalog, self.clock.unwrap_or_else(Utc::now))?;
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
        with_json_as_text(corrections::correct_plan(plan, state.config_options())?)
    }

    /// The columns of every table that `statement` names.
    fn columns_in_reach(&self, state: &SessionState, statement: &Statement) -> Result<Vec<String>> {
        let mut columns = Vec::new();
        for reference in state.resolve_table_references(statement)? {
            // A scratch table has the columns of the dimension that it is named after.
            let schema_name = reference.schema().filter(|name| *name != SCRATCH_SCHEMA).unwrap_or("public");
            if let Some((_, schema)) = SqlSchema::ALL.into_iter().find(|(name, _)| *name == schema_name)
                && let Some(table) = self.catalog.table(schema, reference.table())?
            {
                columns.extend(column_names(&table.schema()));
            }
        }
        Ok(columns)
    }

    fn execute(&self, plan: LogicalPlan, interrupts: Interrupts) -> Result<Rows> {
        let execution = Execution { state: self.context.state(), plan, interrupts };
        match &self.catalog.remote {
            Some(remote) => execution.run_on(remote.clone()),
            None => execution.run_here(self.budget),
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
    // When two threads spill a repartitioning into open files, its reader can wait for the wrong one for ever.
    // So each batch that it spills gets a file of its own.
    settings.set_usize("datafusion.execution.max_spill_file_size_bytes", 1)
}

/// The statement within any EXPLAIN, unless it is one of DataFusion's own.
fn plain_sql(statement: &mut Statement) -> Option<&mut ast::Statement> {
    match statement {
        Statement::Statement(sql) => Some(sql),
        Statement::Explain(explain) => plain_sql(&mut explain.statement),
        _ => None,
    }
}

fn parse(sql: &str) -> Result<Vec<Statement>> {
    let tokens = json_sql::tokenize(sql).map_err(|error| explained(error.into()))?;
    let statements = DFParserBuilder::new(tokens).build().and_then(|mut parser| parser.parse_statements());
    Ok(statements.map_err(explained)?.into())
}

fn with_json_as_text(plan: LogicalPlan) -> Result<LogicalPlan> {
    let schema = plan.schema().clone();
    if !schema.fields().iter().any(|field| json_sql::is_json_value(field.data_type())) {
        return Ok(plan);
    }
    let mut columns = Vec::new();
    for (table, field) in schema.iter() {
        let mut column = Expr::from((table, field));
        if json_sql::is_json_value(field.data_type()) {
            column = json_sql::as_text(column).alias_qualified(table.cloned(), field.name());
        }
        columns.push(column);
    }
    Ok(LogicalPlanBuilder::from(plan).project(columns)?.build()?)
}
