//! How a query's operators share its memory.
//!
//! To spill, a sort must merge what it holds, and that merge needs memory which it cannot spill. In one
//! pool the sort would have taken all of it by then. So what can spill gets a pool of its own.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::model::budget::MemoryBudget;

pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The most that one batch should take in memory.
const BATCH_BYTES: usize = 4 << 20;
/// A sort needs room for several batches in each partition.
const BATCHES_IN_MEMORY: usize = 32;

pub fn batch_bytes(context: &TaskContext) -> usize {
    let MemoryLimit::Finite(memory) = context.memory_pool().memory_limit() else { return BATCH_BYTES };
    BATCH_BYTES.min(memory / (BATCHES_IN_MEMORY * rayon::current_num_threads()))
}

/// Copies each large batch into ones of the usual number of `rows`. DataFusion's operators would take
/// slices of it, and count all its memory for each.
pub fn in_usual_batches(batches: Batches, rows: usize) -> Batches {
    let parts = batches.map(move |batch| divide(batch?, rows));
    parts.map_ok(|parts| stream::iter(parts).map(Ok)).try_flatten().boxed()
}

/// It also pauses after each batch, so that other partitions get their turn and a cancelled query ends.
pub fn without_empty_batches(batches: Batches) -> Batches {
    let kept = batches.try_filter(|batch| {
        let has_rows = batch.num_rows() > 0;
        async move {
            tokio::task::yield_now().await;
            has_rows
        }
    });
    kept.boxed()
}

fn divide(batch: RecordBatch, rows: usize) -> Result<Vec<RecordBatch>> {
    if batch.num_rows() <= rows || batch.num_columns() == 0 {
        return Ok(vec![batch]);
    }
    let mut copies = BatchCoalescer::new(batch.schema(), rows);
    for start in (0..batch.num_rows()).step_by(rows) {
        copies.push_batch(batch.slice(start, rows.min(batch.num_rows() - start)))?;
    }
    copies.finish_buffered_batch()?;
    Ok(std::iter::from_fn(|| copies.next_completed_batch()).collect())
}

#[derive(Debug)]
pub struct QueryMemory {
    /// Half of the budget.
    can_spill: FairSpillPool,
    /// All of it, which only a large hash join comes near.
    cannot_spill: GreedyMemoryPool,
    /// A merge of spilled runs takes all that it can get, so each is held to its share of the budget.
    merges: AtomicUsize,
    budget: MemoryBudget,
}

impl QueryMemory {
    pub fn new(budget: MemoryBudget) -> Self {
        Self {
            can_spill: FairSpillPool::new(budget.memory / 2),
            cannot_spill: GreedyMemoryPool::new(budget.memory),
            merges: AtomicUsize::new(0),
            budget,
        }
    }

    fn pool_of(&self, consumer: &MemoryConsumer) -> &dyn MemoryPool {
        if consumer.can_spill() { &self.can_spill } else { &self.cannot_spill }
    }
}

fn is_merge(consumer: &MemoryConsumer) -> bool {
    consumer.name().starts_with("ExternalSorterMerge")
}

impl fmt::Display for QueryMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} and {}", self.can_spill, self.cannot_spill)
    }
}

impl MemoryPool for QueryMemory {
    fn name(&self) -> &str {
        "query"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.merges.fetch_add(is_merge(consumer).into(), Ordering::Relaxed);
        self.pool_of(consumer).register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.merges.fetch_sub(is_merge(consumer).into(), Ordering::Relaxed);
        self.pool_of(consumer).unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool_of(reservation.consumer()).grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool_of(reservation.consumer()).shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        // An operator that holds nothing has nothing to spill, and the batch at hand is in memory already.
        if reservation.consumer().can_spill() && reservation.size() == 0 {
            self.grow(reservation, bytes);
            return Ok(());
        }
        // One more share is for the operators that the merges feed.
        let share = self.budget.memory / (self.merges.load(Ordering::Relaxed) + 1);
        if is_merge(reservation.consumer()) && reservation.size() + bytes > share {
            return resources_err!("a sort's merge may take {share} bytes");
        }
        self.pool_of(reservation.consumer()).try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.can_spill.reserved() + self.cannot_spill.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.cannot_spill.memory_limit()
    }
}
