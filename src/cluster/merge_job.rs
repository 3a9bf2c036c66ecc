//! Has executors merge a dimension's shards, a few neighbouring ones to a task.

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::job::{JobKind, TaskSpec};
use crate::dimension::{DimensionTable, MergePlan, MergeSettings, Shard, ShardResult, ShardRunner, windows};
use crate::error::Result;
use crate::journal::JournalSnapshot;
use crate::model::budget::MemoryBudget;
use crate::storage::Uploads;

/// A task reads a part of each run in the journal, so fewer and larger tasks are cheaper. Yet a job
/// has at least this many, if it has as many shards, so that a lost one is soon made up for.
const LEAST_TASKS: usize = 16;

#[derive(Serialize, Deserialize)]
pub struct MergeSpec {
    table: DimensionTable,
    journal: JournalSnapshot,
    settings: MergeSettings,
    tasks: Vec<Vec<Shard>>,
}

impl ShardRunner for Cluster {
    fn merge_shards(
        &self,
        plan: &MergePlan,
        shards: &[Shard],
        uploads: &Uploads,
        budget: MemoryBudget,
    ) -> Result<Vec<ShardResult>> {
        let windows = windows(shards, budget.read_bytes(), |shard| plan.bytes_of(shard));
        let tasks = windows.into_iter().flat_map(|window| window.chunks(shards.len().div_ceil(LEAST_TASKS)));
        let spec = MergeSpec {
            table: plan.table.clone(),
            journal: plan.journal.clone(),
            settings: plan.settings.clone(),
            tasks: tasks.map(<[Shard]>::to_vec).collect(),
        };
        let results: Vec<_> = self.run_job(&spec, uploads.location())?.into_iter().flatten().collect();
        uploads.adopt(results.iter().flat_map(|result| &result.added).map(|file| file.name().to_owned()));
        Ok(results)
    }
}

impl TaskSpec for MergeSpec {
    const KIND: JobKind = JobKind::Merge;
    type Output = Vec<ShardResult>;

    fn tasks(&self) -> usize {
        self.tasks.len()
    }

    fn run(self, task: usize, uploads: &Uploads, budget: MemoryBudget) -> Result<Self::Output> {
        let plan = MergePlan::new(&self.table, &self.journal, self.settings)?;
        plan.merge(&self.tasks[task], Some(uploads), budget, &|| ())
    }
}
