//! A dimension or journal as DataFusion's planner sees it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::TableType;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::exec::ScanExec;
use super::request::Request;
use crate::dimension::{DimensionState, DimensionTable, FileKind};
use crate::journal::JournalTable;
use crate::model::arrays::field;
use crate::model::bounds::Bounds;
use crate::model::change::HIDDEN_PREFIX;
use crate::model::order::OrderedBytes;
use crate::storage::{FileRef, Location, TableFile};

/// One version of a table, all of whose files `scd` wrote.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredTable {
    pub(super) location: Location,
    pub(super) schema: SchemaRef,
    pub(super) files: Vec<StoredFile>,
    pub(super) order: Option<KeyOrder>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct StoredFile {
    pub file: FileRef,
    /// Without the marked ones.
    pub rows: usize,
    /// `None` if they may be any.
    pub keys: Option<Bounds<OrderedBytes>>,
    pub delta_stats: Option<String>,
}

/// What a scan in key order needs to know. Each row group of a dimension is sorted by its key.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct KeyOrder {
    pub key: Vec<String>,
    /// The column that orders a key's versions.
    pub valid_from: String,
    /// Where the key ranges of the live files meet.
    pub cuts: Vec<OrderedBytes>,
}

impl StoredTable {
    pub fn of_dimension(table: &DimensionTable, state: &DimensionState) -> Self {
        let mut files = Vec::new();
        for file in table.files() {
            let keys =
                if file.stats.kind == FileKind::UnknownMember { None } else { Some(file.stats.keys.clone()) };
            files.push(StoredFile::new(file, file.stats.rows, keys));
        }
        let live_files = table.files().iter().filter(|file| file.stats.kind == FileKind::Live);
        let order = KeyOrder {
            key: state.key.clone(),
            valid_from: state.rules.added_columns().valid_from,
            cuts: live_files.map(|file| file.stats.keys.min.clone()).sorted().skip(1).collect(),
        };
        let shown = table.schema().fields().iter().filter(|field| !field.name().starts_with(HIDDEN_PREFIX));
        let schema = query_schema(shown.map(AsRef::as_ref));
        // SQL orders NaN and the two zeros in a way of its own.
        let sorts_as_stored =
            |name: &String| schema.field_with_name(name).is_ok_and(|field| !field.data_type().is_floating());
        let order = if order.key.iter().all(sorts_as_stored) { Some(order) } else { None };
        Self { location: table.location().clone(), schema, files, order }
    }

    pub fn of_journal(table: &JournalTable) -> Self {
        Self {
            location: table.location().clone(),
            schema: query_schema(table.schema().fields().iter().map(AsRef::as_ref)),
            files: table.files().iter().map(|file| StoredFile::new(file, file.stats.rows, None)).collect(),
            order: None,
        }
    }
}

impl StoredFile {
    fn new<F>(file: &TableFile<F>, rows: usize, keys: Option<Bounds<OrderedBytes>>) -> Self {
        let delta_stats = file.delta_stats().map(str::to_owned);
        Self {
            file: file.file.clone(),
            rows: rows.saturating_sub(file.file.marked_rows()),
            keys,
            delta_stats,
        }
    }
}

/// Text comes as views, which need no copy of a page or of a dictionary's values. A column that has
/// no type yet counts as text.
fn query_schema<'a>(stored: impl Iterator<Item = &'a Field>) -> SchemaRef {
    let fields = stored.map(|stored| match stored.data_type() {
        DataType::Utf8 | DataType::Null => field(stored.name(), DataType::Utf8View),
        other => field(stored.name(), other.clone()),
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let mut answers = Vec::new();
        for filter in filters {
            let is_ours = !filter.is_volatile() && !filter.exists(|part| Ok(needs_other_plan(part)))?;
            answers.push(if is_ours {
                TableProviderFilterPushDown::Exact
            } else {
                TableProviderFilterPushDown::Unsupported
            });
        }
        Ok(answers)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let request =
            Request::new(Arc::new(self.clone()), columns, filters.to_vec())?.without_needless_files();
        Ok(Arc::new(ScanExec::new(request, session.config().target_partitions())?))
    }
}

fn needs_other_plan(expression: &Expr) -> bool {
    matches!(
        expression,
        Expr::ScalarSubquery(_)
            | Expr::InSubquery(_)
            | Expr::Exists(_)
            | Expr::SetComparison(_)
            | Expr::OuterReferenceColumn(..)
    )
}
