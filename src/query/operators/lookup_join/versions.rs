//! A dimension's rows in memory, in key order, and where those of each key are.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, new_empty_array};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::resources_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use tokio::task::JoinError;

use super::Lookup;

/// The index is an array by key, and not a hash table, if that takes at most this many entries for each row.
const MOST_PLACES_PER_ROW: u64 = 4;
/// The most that the index takes.
const INDEX_BYTES_PER_ROW: usize = 40;

#[derive(Debug)]
pub struct Versions {
    /// Those that the join does not need are empty.
    columns: Vec<ArrayRef>,
    index: KeyIndex,
    _memory: MemoryReservation,
}

#[derive(Debug)]
enum KeyIndex {
    /// The rows of the key `first + n` are `starts[n]..starts[n + 1]`.
    Dense {
        first: i64,
        starts: Vec<u32>,
    },
    Sparse(HashMap<i64, Range<u32>>),
}

/// Rows whose keys are sorted, and are in no other part.
struct Part {
    keys: Int64Array,
    rows: RecordBatch,
}

impl Versions {
    /// The `dimension` must be in key order.
    pub async fn read(
        dimension: Arc<dyn ExecutionPlan>,
        lookup: &Lookup,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let memory = MemoryConsumer::new("LookupJoin").register(context.memory_pool());
        let schema = dimension.schema();
        let threads = context.session_config().target_partitions();
        let mut batches = execute_stream(dimension, context)?;
        let mut parts = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            let all_keys = as_integers(batch.column(lookup.dimension_key))?;
            // The unknown member's key is NULL, which comes last and matches nothing.
            let count = all_keys.len() - all_keys.null_count();
            if count > 0 {
                memory.try_grow(batch.get_array_memory_size() + count * INDEX_BYTES_PER_ROW)?;
                parts.push(Part { keys: all_keys.slice(0, count), rows: batch.slice(0, count) });
            }
        }
        parts.sort_by_key(|part| part.keys.value(0));
        let rows: usize = parts.iter().map(|part| part.keys.len()).sum();
        if u32::try_from(rows).is_err() {
            return resources_err!("a join cannot hold {rows} rows");
        }

        // The parts are copied, all but their text, before they go.
        let parts_bytes = memory.size();
        memory.try_grow(parts_bytes - rows * INDEX_BYTES_PER_ROW)?;
        let parts: Arc<[Part]> = parts.into();
        let index = SpawnedTask::spawn_blocking({
            let parts = parts.clone();
            move || KeyIndex::of(&parts, rows)
        });
        let mut columns: Vec<_> =
            schema.fields().iter().map(|field| new_empty_array(field.data_type())).collect();
        let needed = (0..columns.len()).filter(|&column| rows > 0 && lookup.needs(column)).collect_vec();
        let joined = stream::iter(needed).map(|column| {
            let parts = parts.clone();
            SpawnedTask::spawn_blocking(move || (column, join_parts(&parts, column)))
        });
        for (column, values) in joined.buffered(threads).try_collect::<Vec<_>>().await.map_err(failed_task)? {
            columns[column] = values?;
        }
        let index = index.await.map_err(failed_task)?;
        memory.resize(parts_bytes);
        Ok(Self { columns, index, _memory: memory })
    }

    pub fn column(&self, index: usize) -> &ArrayRef {
        &self.columns[index]
    }

    /// The versions of each of the `keys`.
    pub fn rows_of(&self, keys: &ArrayRef) -> Result<Vec<Range<u32>>> {
        let keys = as_integers(keys)?;
        let mut rows = self.index.rows_of(keys.values());
        if let Some(nulls) = keys.nulls() {
            for row in (!nulls.inner()).set_indices() {
                rows[row] = 0..0;
            }
        }
        Ok(rows)
    }
}

fn join_parts(parts: &[Part], column: usize) -> Result<ArrayRef> {
    Ok(concat(&parts.iter().map(|part| part.rows.column(column).as_ref()).collect_vec())?)
}

fn failed_task(error: JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(Box::new(error))
}

fn as_integers(keys: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(keys, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

impl KeyIndex {
    fn of(parts: &[Part], rows: usize) -> Self {
        let first = parts.first().map_or(0, |part| part.keys.value(0));
        let last = parts.last().map_or(0, |part| part.keys.value(part.keys.len() - 1));
        let keys = parts.iter().flat_map(|part| part.keys.values());
        if last.abs_diff(first) > MOST_PLACES_PER_ROW * rows as u64 {
            let mut ranges = HashMap::default();
            for (row, &key) in (0..).zip(keys) {
                ranges.entry(key).or_insert(row..row).end = row + 1;
            }
            return Self::Sparse(ranges);
        }
        // Counts each key's rows in the entry after its own. The running total then gives where each key starts.
        let mut starts = vec![0; last.abs_diff(first) as usize + 2];
        for key in keys {
            starts[key.abs_diff(first) as usize + 1] += 1;
        }
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        Self::Dense { first, starts }
    }

    /// No look-up depends on the one before it, so in a short loop the processor waits for many at once.
    fn rows_of(&self, keys: &[i64]) -> Vec<Range<u32>> {
        match self {
            Self::Dense { first, starts } => {
                let rows_of = |key: &i64| {
                    let place = key.checked_sub(*first).and_then(|place| usize::try_from(place).ok());
                    match place.and_then(|place| starts.get(place..)) {
                        Some(&[start, end, ..]) => start..end,
                        _ => 0..0,
                    }
                };
                keys.iter().map(rows_of).collect()
            }
            Self::Sparse(ranges) => {
                keys.iter().map(|key| ranges.get(key).cloned().unwrap_or_default()).collect()
            }
        }
    }
}
