//! Hands numbered tasks to other processes.
//!
//! What they have in common, and each one's answer, go through files beside the table. So an order is
//! small whatever the job's size, and holds no credentials and none of the users' data.

use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Location, Uploads, side};
use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Work {
    Decode,
    Journal,
    Merge,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Order {
    pub work: Work,
    pub tasks: usize,
    location: Location,
    brief: String,
    version: String,
}

pub trait Executors: Sync {
    /// Has each task performed at least once, and returns what [`Order::perform`] gave for each, in order.
    fn run(&self, order: &Order) -> Result<Vec<String>>;
}

/// The tasks' answers in order, or the first of their errors.
pub fn distribute<A: DeserializeOwned + Send>(
    executors: &dyn Executors,
    work: Work,
    location: &Location,
    brief: &impl Serialize,
    tasks: usize,
) -> Result<Vec<A>> {
    if tasks == 0 {
        return Ok(Vec::new());
    }
    let scratch = Uploads::new(location);
    let brief = side::put(&scratch, "json", serde_json::to_vec(brief)?)?;
    scratch.wait()?;
    let version = env!("CARGO_PKG_VERSION").into();
    let names = executors.run(&Order { work, tasks, location: location.clone(), brief, version })?;
    scratch.adopt(names.iter().cloned());
    let answers: Vec<Result<A>> =
        names.par_iter().map(|name| serde_json::from_slice(&location.read(name)?)?).collect();
    answers.into_iter().collect()
}

impl Order {
    /// Runs `job` on the brief, and returns the name of the answer's file. The job's own error is an
    /// answer. Only what another executor might do better is an error here.
    pub fn perform<B: DeserializeOwned, A: Serialize>(
        &self,
        job: impl FnOnce(B, &Uploads) -> Result<A>,
    ) -> Result<String> {
        if self.version != env!("CARGO_PKG_VERSION") {
            return Err(Error::usage(format!(
                "an executor runs scd {}, and the client {}",
                env!("CARGO_PKG_VERSION"),
                self.version
            )));
        }
        let brief = self
            .location
            .read(&self.brief)
            .map_err(|error| error.at(format!("an executor cannot read {}", self.location)))?;
        let uploads = Uploads::new(&self.location);
        let answer = job(serde_json::from_slice(&brief)?, &uploads);
        let answers = Uploads::new(&self.location);
        let name = side::put(&answers, "json", serde_json::to_vec(&answer)?)?;
        uploads.wait().and_then(|()| answers.wait())?;
        if answer.is_ok() {
            uploads.keep();
        }
        answers.keep();
        Ok(name)
    }
}
