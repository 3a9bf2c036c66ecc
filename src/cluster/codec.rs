//! Sends the tables of a logical plan from the client to the scheduler.
//!
//! Ballista cannot serialize a Delta table or rows in memory, so these travel as JSON: the first as its list
//! of files, the second whole. The rest is left to Ballista's codec.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use ballista_core::serde::BallistaLogicalExtensionCodec;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Extension, LogicalPlan};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use serde::{Deserialize, Serialize};

use super::files::Files;
use crate::error::Error;
use crate::model::ipc::IpcBatch;
use crate::query::StoredTable;

#[derive(Serialize, Deserialize)]
enum Table {
    Stored(StoredTable),
    Files(Files),
    /// By partition.
    Rows(Vec<Vec<IpcBatch>>),
}

#[derive(Debug, Default)]
pub struct Codec(BallistaLogicalExtensionCodec);

impl LogicalExtensionCodec for Codec {
    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let encoded = if let Some(stored) = table.downcast_ref::<StoredTable>() {
            Table::Stored(stored.clone())
        } else if let Some(files) = table.downcast_ref::<Files>() {
            Table::Files(files.clone())
        } else if let Some(rows) = table.downcast_ref::<MemTable>() {
            let mut partitions = Vec::new();
            for partition in rows.batches.iter().flat_map(|partition| partition.try_read()) {
                partitions.push(partition.iter().cloned().map(IpcBatch).collect());
            }
            Table::Rows(partitions)
        } else {
            return self.0.try_encode_table_provider(name, table, out);
        };
        Ok(serde_json::to_writer(out, &encoded).map_err(Error::from)?)
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        _: &TableReference,
        schema: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        Ok(match serde_json::from_slice(bytes).map_err(Error::from)? {
            Table::Stored(stored) => Arc::new(stored),
            Table::Files(files) => Arc::new(files),
            Table::Rows(partitions) => {
                let partitions = partitions
                    .into_iter()
                    .map(|partition| partition.into_iter().map(|rows| rows.0).collect());
                Arc::new(MemTable::try_new(schema, partitions.collect())?)
            }
        })
    }

    fn try_encode(&self, node: &Extension, out: &mut Vec<u8>) -> Result<()> {
        self.0.try_encode(node, out)
    }

    fn try_decode(&self, bytes: &[u8], inputs: &[LogicalPlan], context: &TaskContext) -> Result<Extension> {
        self.0.try_decode(bytes, inputs, context)
    }

    fn try_encode_file_format(&self, out: &mut Vec<u8>, format: Arc<dyn FileFormatFactory>) -> Result<()> {
        self.0.try_encode_file_format(out, format)
    }

    fn try_decode_file_format(
        &self,
        bytes: &[u8],
        context: &TaskContext,
    ) -> Result<Arc<dyn FileFormatFactory>> {
        self.0.try_decode_file_format(bytes, context)
    }
}
