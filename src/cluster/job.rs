//! Hands numbered tasks to the executors, and collects their results.
//!
//! What a job's tasks have in common is its *spec*. The spec and each task's result go through files beside
//! the table. So a request is small whatever the job's size, and holds no credentials and none of the users' data.

use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::decode_job::DecodeSpec;
use super::journal_job::JournalSpec;
use super::merge_job::MergeSpec;
use crate::error::{Error, Result};
use crate::model::budget::MemoryBudget;
use crate::storage::{Location, Uploads, sidecar};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum JobKind {
    Decode,
    Journal,
    Merge,
}

pub trait TaskSpec: Serialize + DeserializeOwned {
    const KIND: JobKind;
    type Output: Serialize + DeserializeOwned + Send;

    fn tasks(&self) -> usize;

    /// Runs one task on an executor, perhaps not for the first time.
    fn run(self, task: usize, uploads: &Uploads, budget: MemoryBudget) -> Result<Self::Output>;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JobRequest {
    pub kind: JobKind,
    pub tasks: usize,
    location: Location,
    spec_file: String,
    version: String,
}

impl Cluster {
    /// The tasks' results in order, or the first of their errors. The files go through `location`.
    pub(super) fn run_job<S: TaskSpec>(&self, spec: &S, location: &Location) -> Result<Vec<S::Output>> {
        if spec.tasks() == 0 {
            return Ok(Vec::new());
        }
        let scratch = Uploads::new(location);
        let spec_file = sidecar::write(&scratch, "json", serde_json::to_vec(spec)?)?;
        scratch.wait()?;
        let request = JobRequest {
            kind: S::KIND,
            tasks: spec.tasks(),
            location: location.clone(),
            spec_file,
            version: VERSION.into(),
        };
        let result_files = self.submit(&request)?;
        scratch.adopt(result_files.iter().cloned());
        let read =
            |name: &String| serde_json::from_slice::<Result<S::Output>>(&sidecar::read(location, name)?)?;
        // Collected in parallel, the error would be any task's and not the first one's.
        let results: Vec<_> = result_files.par_iter().map(read).collect();
        results.into_iter().collect()
    }
}

impl JobRequest {
    /// Runs one task, and returns the name of its result's file. The task's own error is a result. Only
    /// what another executor might do better is an error here.
    pub fn run_task(&self, task: usize, budget: MemoryBudget) -> Result<String> {
        if self.version != VERSION {
            return Err(Error::usage(format!(
                "an executor runs scd {VERSION}, and the client {}",
                self.version
            )));
        }
        match self.kind {
            JobKind::Decode => self.run_as::<DecodeSpec>(task, budget),
            JobKind::Journal => self.run_as::<JournalSpec>(task, budget),
            JobKind::Merge => self.run_as::<MergeSpec>(task, budget),
        }
    }

    fn run_as<S: TaskSpec>(&self, task: usize, budget: MemoryBudget) -> Result<String> {
        let spec = sidecar::read(&self.location, &self.spec_file);
        let spec = spec.map_err(|error| error.at(format!("an executor cannot read {}", self.location)))?;
        let new_files = Uploads::new(&self.location);
        let result = serde_json::from_slice::<S>(&spec)?.run(task, &new_files, budget);
        let result_file = Uploads::new(&self.location);
        let name = sidecar::write(&result_file, "json", serde_json::to_vec(&result)?)?;
        new_files.wait()?;
        result_file.wait()?;
        if result.is_ok() {
            new_files.keep();
        }
        result_file.keep();
        Ok(name)
    }
}
