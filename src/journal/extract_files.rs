//! Which extracts and scopes each file has delivered, in a feed with `scope` or `extract_by`.
//!
//! A journal has only an extract's differences, so its changes do not show that. Only a retraction asks.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::storage::{Location, Uploads, sidecar};

/// One delivery of a file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ExtractFile {
    pub origin: String,
    pub loaded_at: i64,
    pub(super) sidecar: String,
}

/// In any other feed, the journal's changes show each delivery of an extract, unless it changed nothing.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RepeatedExtract {
    pub time: i64,
    pub origin: String,
    pub loaded_at: i64,
}

/// The time of an extract, and the hash of one scope in it.
pub type ScopeAtTime = (i64, u64);

impl ExtractFile {
    pub(super) fn write(
        origin: &str,
        loaded_at: i64,
        scopes: &BTreeSet<ScopeAtTime>,
        uploads: &Uploads,
    ) -> Result<Self> {
        let numbers = scopes.iter().flat_map(|&(time, scope)| [time as u64, scope]);
        Ok(Self { origin: origin.into(), loaded_at, sidecar: sidecar::write_numbers(uploads, numbers)? })
    }

    pub(super) fn read(&self, location: &Location) -> Result<Vec<ScopeAtTime>> {
        let numbers: Vec<u64> = sidecar::read_numbers(location, &self.sidecar)?;
        Ok(numbers.into_iter().tuples().map(|(time, scope)| (time as i64, scope)).collect())
    }
}
