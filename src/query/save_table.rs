//! Writes a result as a Delta table, in one commit that replaces an earlier result.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Schema, SchemaRef};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Rows;
use crate::error::{Error, Result};
use crate::model::arrays::{byte_size, field, strict_cast};
use crate::model::budget::MemoryBudget;
use crate::model::text::as_texts;
use crate::model::types::storable;
use crate::storage::{Commit, FileWriter, HasSidecars, Location, Operation, Table, TableFile, Uploads};

/// Sets such a table apart from the dimensions and journals, which a query must never replace.
#[derive(Clone, Serialize, Deserialize)]
struct ResultState {
    #[serde(default)]
    is_query_result: bool,
}

impl HasSidecars for ResultState {
    fn sidecars_mut(&mut self) -> Vec<&mut String> {
        Vec::new()
    }
}

/// Nothing is known of a file beyond Delta's own statistics.
#[derive(Clone, Serialize, Deserialize)]
struct NoStats {}

pub fn save_table(rows: Rows, location: &Location, budget: MemoryBudget) -> Result<()> {
    let mut table = open(location)?;
    let schema = stored_schema(&rows.schema())?;
    let state = ResultState { is_query_result: true };
    let mut commit =
        Commit::new(Operation::Overwrite("query"), schema.clone(), state, Uploads::new(location));
    commit.removed = table.all_files().cloned().collect();
    commit.is_repair = true;

    let mut waiting = Vec::new();
    let mut waiting_rows = 0;
    let mut waiting_bytes = 0;
    for batch in rows {
        let batch = as_stored(&batch?, &schema)?;
        waiting_rows += batch.num_rows();
        waiting_bytes += byte_size(&batch);
        waiting.push(batch);
        if waiting_rows >= budget.file_rows(waiting_rows, waiting_bytes) {
            commit.added.push(write_file(&schema, &std::mem::take(&mut waiting), &commit.uploads)?);
            waiting_rows = 0;
            waiting_bytes = 0;
        }
    }
    if waiting_rows > 0 {
        commit.added.push(write_file(&schema, &waiting, &commit.uploads)?);
    }
    table.commit(commit)?;
    table.clean_up();
    Ok(())
}

fn open(location: &Location) -> Result<Table<ResultState, NoStats>> {
    let hint = "name a new folder, or one with a table that --output has written";
    let table = match Table::<ResultState, NoStats>::open(location) {
        Err(error) if location.has_delta_log().unwrap_or(false) => return Err(error.with_hint(hint)),
        opened => opened?,
    };
    if table.state().is_some_and(|state| !state.is_query_result) {
        return Err(Error::usage(format!("{location} holds a dimension or a journal")).with_hint(hint));
    }
    table.check_folder_is_free().map_err(|error| error.with_hint(hint))?;
    Ok(table)
}

fn stored_schema(result: &Schema) -> Result<SchemaRef> {
    let names = result.fields().iter().map(|column| column.name().to_lowercase());
    if let Some(name) = names.duplicates().next() {
        return Err(Error::usage(format!("the result has two columns named `{name}`, and a table cannot"))
            .with_hint("rename one with AS"));
    }
    let fields = result.fields().iter().map(|column| match column.data_type() {
        data_type if is_written_as_text(data_type) => field(column.name(), DataType::Utf8),
        data_type => field(column.name(), storable(data_type)),
    });
    Ok(Arc::new(Schema::new(fields.collect_vec())))
}

/// Delta has no such types.
fn is_written_as_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Null | DataType::Duration(_) | DataType::Interval(_))
}

fn as_stored(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut columns: Vec<ArrayRef> = Vec::new();
    for (values, column) in batch.columns().iter().zip(schema.fields()) {
        if is_written_as_text(values.data_type()) {
            columns.push(Arc::new(as_texts(values)?));
        } else {
            columns.push(strict_cast(values, column.data_type())?);
        }
    }
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}

fn write_file(schema: &SchemaRef, batches: &[RecordBatch], uploads: &Uploads) -> Result<TableFile<NoStats>> {
    let rows = concat_batches(schema, batches)?;
    let mut writer = FileWriter::new(schema, &[], byte_size(&rows))?;
    writer.add_batch(&rows)?;
    writer.finish()?.upload(uploads, NoStats {})
}
