//! Another engine's Delta table as the list of its Parquet files. delta-rs's own scan cannot be sent to an executor.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::datasource::TableType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use deltalake::DeltaTable;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::storage::{Location, Properties};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Files {
    location: Location,
    schema: SchemaRef,
    /// Where the partition columns are in the schema.
    partitions: Vec<usize>,
    files: Vec<ParquetFile>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct ParquetFile {
    name: String,
    size: u64,
    partition_values: Vec<Option<String>>,
}

impl Files {
    pub fn of(table: &DeltaTable, location: &Location) -> Result<Self> {
        let snapshot = table.snapshot()?;
        let refuse = |what: &str| {
            Error::new(ErrorKind::Query, format!("{location} has {what}, which a cluster cannot read"))
                .with_hint("run the query without --cluster")
        };
        if Properties::from_iter(snapshot.metadata().configuration()).has_column_mapping() {
            return Err(refuse("column mapping"));
        }
        let schema = snapshot.snapshot().arrow_schema();
        let names = snapshot.metadata().partition_columns();
        let mut files = Vec::new();
        for file in snapshot.log_data().iter() {
            #[expect(
                deprecated,
                reason = "delta-rs has no other way to a file's partition values as written"
            )]
            let add = file.add_action();
            if add.deletion_vector.is_some() || add.path.contains("://") {
                return Err(refuse("deletion vectors, or files outside its folder"));
            }
            let values = names.iter().map(|name| {
                add.partition_values.get(name).cloned().flatten().filter(|value| !value.is_empty())
            });
            let partition_values = values.collect();
            files.push(ParquetFile { name: add.path, size: add.size as u64, partition_values });
        }
        let partitions = names.iter().map(|name| schema.index_of(name)).collect::<Result<_, _>>()?;
        Ok(Self { location: location.clone(), schema, partitions, files })
    }
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        // DataFusion puts the partition columns last.
        let all_columns: Vec<_> = (0..self.schema.fields().len()).collect();
        let stored: Vec<_> =
            all_columns.iter().copied().filter(|column| !self.partitions.contains(column)).collect();
        let index_in_scan = |wanted: &usize| {
            stored.iter().chain(&self.partitions).take_while(|column| *column != wanted).count()
        };
        let projection = projection.unwrap_or(&all_columns).iter().map(index_in_scan).collect();
        let stored: Schema = self.schema.project(&stored)?;
        let partitions: Schema = self.schema.project(&self.partitions)?;

        let mut files = Vec::new();
        for ParquetFile { name, size, partition_values } in &self.files {
            let mut file = PartitionedFile::new("", *size);
            file.object_meta.location = self.location.path_of(name);
            for (value, field) in partition_values.iter().zip(partitions.fields()) {
                file.partition_values.push(ScalarValue::Utf8(value.clone()).cast_to(field.data_type())?);
            }
            files.push(file);
        }
        let groups = FileGroup::new(files).split_files(session.config().target_partitions());
        let source = ParquetSource::new(
            TableSchema::builder(Arc::new(stored))
                .with_table_partition_cols(partitions.fields().clone())
                .build(),
        );
        let store = ObjectStoreUrl::parse(&self.location.url()[..url::Position::BeforePath])?;
        let scan = FileScanConfigBuilder::new(store, Arc::new(source))
            .with_file_groups(if groups.is_empty() { vec![FileGroup::default()] } else { groups })
            .with_projection_indices(Some(projection))?;
        Ok(DataSourceExec::from_data_source(scan.with_limit(limit).build()))
    }
}
