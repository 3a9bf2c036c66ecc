//! The tables that SQL can name. Each is opened when a statement first mentions it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use deltalake::DeltaTable;

use super::loaded_dimension::{loaded, not_loaded};
use super::plain_files;
use super::scan::StoredTable;
use crate::config::{Config, Template};
use crate::dimension::{DimensionTable, read_moves};
use crate::error::{Error, ErrorKind, Result};
use crate::journal::{Journal, rejects_schema};
use crate::model::arrays::{column_names, find_column, same_name};
use crate::model::change::{HIDDEN_PREFIX, OLD_ID, source_fields};
use crate::model::sql_template::{fill, list, quote, same_key};
use crate::model::threads::lock;
use crate::rules::AddedColumns;
use crate::storage::{Location, block_on, load_delta};

type Provider = Arc<dyn TableProvider>;

/// A schema in SQL's sense.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum SqlSchema {
    /// The dimensions, and the `[tables]` of the configuration.
    Public,
    Journal,
    Rejects,
    Moves,
    OldIds,
}

impl SqlSchema {
    pub const ALL: [(&str, Self); 5] = [
        ("public", Self::Public),
        ("journal", Self::Journal),
        ("rejects", Self::Rejects),
        ("moves", Self::Moves),
        ("old_ids", Self::OldIds),
    ];
}

/// Where statements run, if not in this process.
pub trait RemoteQueries: Send + Sync {
    /// A context like `local` whose plans run there.
    fn context(&self, local: &SessionContext) -> Result<SessionContext>;

    /// Whether a statement that failed with `error` is worth running again.
    fn is_transient(&self, error: &Error) -> bool;

    /// Says that a statement failed there.
    fn explain(&self, error: Error) -> Error;

    /// The table in a form that can be sent there.
    fn table(&self, table: &DeltaTable, location: &Location) -> Result<Arc<dyn TableProvider>>;
}

pub struct Catalog {
    pub config: Config,
    pub remote: Option<Arc<dyn RemoteQueries>>,
    /// Makes sessions that share the query's runtime but not its tables.
    new_context: Box<dyn Fn() -> Result<SessionContext> + Send + Sync>,
    /// So that one statement sees one version of each table.
    opened: Mutex<HashMap<(SqlSchema, String), Provider>>,
    dimensions: Mutex<HashMap<String, Arc<DimensionTable>>>,
}

pub fn in_memory(schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<Provider> {
    Ok(Arc::new(MemTable::try_new(schema, vec![batches])?))
}

impl Catalog {
    pub fn new(
        config: Config,
        remote: Option<Arc<dyn RemoteQueries>>,
        new_context: impl Fn() -> Result<SessionContext> + Send + Sync + 'static,
    ) -> Self {
        Self {
            config,
            remote,
            new_context: Box::new(new_context),
            opened: Mutex::default(),
            dimensions: Mutex::default(),
        }
    }

    /// Makes the next statement see the tables as they are by then.
    pub fn refresh(&self) {
        lock(&self.opened).clear();
        lock(&self.dimensions).clear();
    }

    /// Has `name` stand for these rows until the next [`refresh`](Self::refresh).
    pub fn substitute(&self, name: &str, rows: RecordBatch) -> Result<()> {
        let table = self.without_hidden(in_memory(rows.schema(), vec![rows])?)?;
        lock(&self.opened).insert((SqlSchema::Public, name.into()), table);
        Ok(())
    }

    pub fn names(&self, schema: SqlSchema) -> Vec<&String> {
        let Config { feeds, dimensions, tables, .. } = &self.config;
        let without_facts = dimensions.iter().filter(|(_, table)| !table.is_fact());
        match schema {
            SqlSchema::Public => dimensions.keys().chain(tables.keys()).collect(),
            SqlSchema::Journal | SqlSchema::Rejects => feeds.keys().collect(),
            SqlSchema::Moves => without_facts.map(|(name, _)| name).collect(),
            SqlSchema::OldIds => {
                let has_history = |feed| {
                    self.config.feed(feed).is_ok_and(|(_, feed)| {
                        feed.bootstrap.as_ref().is_some_and(|dump| dump.time.is_none())
                    })
                };
                without_facts
                    .filter(|(_, dimension)| has_history(&dimension.feed))
                    .map(|(name, _)| name)
                    .collect()
            }
        }
    }

    pub fn table(&self, schema: SqlSchema, name: &str) -> Result<Option<Provider>> {
        let Some(name) = self.names(schema).into_iter().find(|known| same_name(known, name)) else {
            return Ok(None);
        };
        // The lock is not held while a table is opened, since a view opens others.
        let known = lock(&self.opened).get(&(schema, name.clone())).cloned();
        if known.is_some() {
            return Ok(known);
        }
        let table = self.open(schema, name)?;
        lock(&self.opened).insert((schema, name.clone()), table.clone());
        Ok(Some(table))
    }

    /// As the table has them, which is not as the configuration says while a rebuild is due.
    pub fn added_columns(&self, dimension: &str) -> Result<AddedColumns> {
        Ok(loaded(&*self.dimension(dimension)?, dimension)?.rules.added_columns())
    }

    fn dimension(&self, name: &str) -> Result<Arc<DimensionTable>> {
        let mut dimensions = lock(&self.dimensions);
        if !dimensions.contains_key(name) {
            dimensions
                .insert(name.into(), Arc::new(DimensionTable::open(&self.config.dimension_location(name)?)?));
        }
        Ok(dimensions[name].clone())
    }

    /// Files that another engine has written may use any of Delta's features, so delta-rs reads those.
    fn versions(&self, name: &str) -> Result<Provider> {
        let table = self.dimension(name)?;
        let state = loaded(&table, name)?;
        if table.foreign_files().next().is_none() {
            return Ok(Arc::new(StoredTable::of_dimension(&table, state)));
        }
        self.without_hidden(self.delta(table.location())?.ok_or_else(|| not_loaded(name))?)
    }

    /// With its columns as they are stored.
    fn journal(&self, feed: &str) -> Result<Provider> {
        let journal = Journal::open(&self.config.journal_location(feed)?)?;
        if journal.state().is_some() && journal.table().foreign_files().next().is_none() {
            return Ok(Arc::new(StoredTable::of_journal(journal.table())));
        }
        self.delta(journal.location())?.ok_or_else(|| not_loaded(feed))
    }

    fn open(&self, schema: SqlSchema, name: &str) -> Result<Provider> {
        let config = &self.config;
        match schema {
            SqlSchema::Public if config.tables.contains_key(name) => {
                self.other_table(&config.tables[name]).map_err(|error| error.at(format!("[tables] {name}")))
            }
            SqlSchema::Public => self.versions(name),
            SqlSchema::Journal => {
                let stored = self.journal(name)?;
                let columns: Vec<_> =
                    source_fields(&stored.schema()).map(|field| field.name().clone()).collect();
                let sql = fill(
                    include_str!("../../sql/journal.sql"),
                    &[("source_columns", &list(&columns, ", ", str::to_owned))],
                );
                self.view(&sql, [("stored", stored)])
            }
            SqlSchema::Rejects => {
                let rejects = Journal::open(&config.journal_location(name)?)?.snapshot().rejects()?;
                let shown: Vec<_> = (0..rejects_schema().fields().len()).collect();
                in_memory(rejects_schema(), vec![rejects.project(&shown)?])
            }
            SqlSchema::Moves => {
                let table = self.dimension(name)?;
                let moves = read_moves(&table, loaded(&table, name)?)?;
                in_memory(moves.schema(), vec![moves])
            }
            SqlSchema::OldIds => self.old_ids(name),
        }
    }

    fn old_ids(&self, name: &str) -> Result<Provider> {
        let key = loaded(&*self.dimension(name)?, name)?.key.clone();
        let journal = self.journal(&self.config.dimension(name)?.1.feed)?;
        if find_column(&journal.schema(), OLD_ID).is_none() {
            return Err(Error::new(ErrorKind::Query, "the bootstrapped history had no surrogate key")
                .with_hint("`id` in `bootstrap` names it, before the first load"));
        }
        let versions = self.open(SqlSchema::Public, name)?;
        let added = self.added_columns(name)?;
        let holds = if added.keeps_history {
            super::shorthand::valid_at(&added, "later", "earlier._time")
        } else {
            "true".into()
        };
        let blanks = [
            ("earlier_key", &*list(&key, ", ", |name| format!("earlier.{name}"))),
            ("same_key", &same_key(&key)),
            ("holds", &holds),
            ("id", &quote(&added.id)),
            ("valid_from", &quote(&added.valid_from)),
        ];
        self.view(
            &fill(include_str!("../../sql/old_ids.sql"), &blanks),
            [("stored", journal), ("versions", versions)],
        )
    }

    fn view<const N: usize>(&self, sql: &str, tables: [(&str, Provider); N]) -> Result<Provider> {
        let context = (self.new_context)()?;
        for (name, table) in tables {
            context.register_table(name, table)?;
        }
        Ok(block_on(context.sql(sql))?.into_view())
    }

    fn without_hidden(&self, table: Provider) -> Result<Provider> {
        let shown = column_names(&table.schema()).into_iter().filter(|name| !name.starts_with(HIDDEN_PREFIX));
        Ok((self.new_context)()?
            .read_table(table)?
            .select(shown.map(datafusion::prelude::ident))?
            .into_view())
    }

    fn delta(&self, location: &Location) -> Result<Option<Provider>> {
        if let Some(remote) = &self.remote {
            return load_delta(location)?.map(|table| remote.table(&table, location)).transpose();
        }
        let scan = async |table: DeltaTable| -> Result<Provider> {
            let context = (self.new_context)()?;
            context.register_object_store(location.url(), location.store());
            let scan = table.table_provider().with_session(Arc::new(context.state())).build().await?;
            Ok(Arc::new(scan) as Provider)
        };
        load_delta(location)?.map(|table| block_on(scan(table))).transpose()
    }

    /// A Delta table, or a file or folder of Parquet or CSV.
    fn other_table(&self, path: &Template) -> Result<Provider> {
        let location = self.config.location(&path.expand()?)?;
        let is_file = location.find("")?.is_some();
        if !is_file && let Some(table) = self.delta(&location)? {
            return Ok(table);
        }
        let context = (self.new_context)()?;
        context.register_object_store(location.url(), location.store());
        let frame = if is_file {
            plain_files::read_file(&context, &location)?
        } else {
            plain_files::read_folder(&context, &location)?
        };
        let Some(frame) = frame else {
            let message = format!("\"{path}\" is no Delta table, and has no .parquet or .csv file");
            return Err(Error::new(ErrorKind::Query, message)
                .with_hint("a relative path starts at the folder of scd.toml"));
        };
        Ok(frame.into_view())
    }
}

pub struct SqlSchemaProvider {
    pub catalog: Arc<Catalog>,
    pub schema: SqlSchema,
}

impl std::fmt::Debug for SqlSchemaProvider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.fmt(f)
    }
}

#[async_trait]
impl SchemaProvider for SqlSchemaProvider {
    fn table_names(&self) -> Vec<String> {
        // Listing opens every table, so leave out those that are not there yet.
        self.catalog
            .names(self.schema)
            .into_iter()
            .filter(|name| self.catalog.table(self.schema, name).is_ok())
            .cloned()
            .collect()
    }

    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Provider>> {
        Ok(self.catalog.table(self.schema, name)?)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.catalog.names(self.schema).iter().any(|known| same_name(known, name))
    }
}
