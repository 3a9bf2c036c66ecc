//! A feed's last failed loads. They are no part of any commit, and an erasure removes them.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::storage::Location;

const FILE: &str = "_scd/failures.json";
const MOST: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub failed_at: i64,
    pub message: String,
}

impl Failure {
    pub fn all(journal: &Location) -> Result<Vec<Self>> {
        Ok(if journal.has(FILE)? { serde_json::from_slice(&journal.read(FILE)?)? } else { Vec::new() })
    }

    /// A feed that has never been loaded gets no folder for this.
    pub fn record(self, journal: &Location) -> Result<()> {
        if journal.list_folder("_delta_log/")?.is_empty() {
            return Ok(());
        }
        let mut all = Self::all(journal)?;
        all.drain(..all.len().saturating_sub(MOST - 1));
        all.push(self);
        journal.write(FILE, serde_json::to_vec(&all)?)
    }
}
