//! How a query's operators share its memory.
//!
//! To spill, a sort must merge what it holds, and that merge needs memory which it cannot spill. In one
//! pool the sort would have taken all of it by then. So what can spill gets a pool of its own.

use std::fmt;

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

use crate::model::budget::MemoryBudget;

/// The most that one batch should take in memory.
const BATCH_BYTES: usize = 4 << 20;
/// A sort needs room for several batches in each partition.
const BATCHES_IN_MEMORY: usize = 32;

pub fn batch_bytes(context: &TaskContext) -> usize {
    let MemoryLimit::Finite(memory) = context.memory_pool().memory_limit() else { return BATCH_BYTES };
    BATCH_BYTES.min(memory / (BATCHES_IN_MEMORY * rayon::current_num_threads()))
}

#[derive(Debug)]
pub struct QueryMemory {
    /// Half of the budget.
    can_spill: FairSpillPool,
    /// All of it, which only a large hash join comes near.
    cannot_spill: GreedyMemoryPool,
}

impl QueryMemory {
    pub fn new(budget: MemoryBudget) -> Self {
        Self {
            can_spill: FairSpillPool::new(budget.memory / 2),
            cannot_spill: GreedyMemoryPool::new(budget.memory),
        }
    }

    fn pool_of(&self, consumer: &MemoryConsumer) -> &dyn MemoryPool {
        if consumer.can_spill() { &self.can_spill } else { &self.cannot_spill }
    }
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
        self.pool_of(consumer).register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool_of(consumer).unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool_of(reservation.consumer()).grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool_of(reservation.consumer()).shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.pool_of(reservation.consumer()).try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.can_spill.reserved() + self.cannot_spill.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.cannot_spill.memory_limit()
    }
}
