//! The keys whose ids a dimension's last few commits have changed, so that a fact table need look only at their facts.
//!
//! It only saves work. Wherever the log has a gap, as after a rebuild or an erasure, every fact is looked at.

use std::collections::HashMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::plan::{MergePlan, Strategy};
use super::shard_merge::ShardResult;
use super::{DimensionState, DimensionTable};
use crate::error::{ErrorKind, Result};
use crate::storage::{Uploads, sidecar};

const MOST_ENTRIES: usize = 16;
/// Of all entries together, since a fact table holds them in memory.
const MOST_KEYS: usize = 2 << 20;

/// One commit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct IdLogEntry {
    /// The dimension's [`content_hash`](DimensionState::content_hash) before and after.
    from: u64,
    to: u64,
    keys: usize,
    /// A sidecar with two numbers for each key: its hash, and the earliest time that has another id.
    pub(super) file: Option<String>,
}

impl DimensionState {
    /// Stands for the table's rows, being a hash of all that they follow from.
    pub fn content_hash(&self) -> u64 {
        let journal = (&self.journal_id, self.revision, self.erasures, self.last_change_id, self.loaded_at);
        let sources = serde_json::json!([journal, self.rules, self.variables, self.horizon(), self.rewrites]);
        xxh3_64(sources.to_string().as_bytes())
    }
}

impl MergePlan<'_> {
    pub(super) fn logs_ids(&self) -> bool {
        self.settings.has_facts
            && self.settings.strategy == Strategy::Patch
            && !self.concerns_all_keys()
            && self.incoming.rows() + self.settings.schedule.due_changes as usize <= MOST_KEYS
    }
}

/// The log for a table that the `results` bring to the state `next`.
pub fn extended(
    plan: &MergePlan,
    results: &[ShardResult],
    next: &DimensionState,
    uploads: &Uploads,
) -> Result<Vec<IdLogEntry>> {
    let Some(old) = plan.table.state() else { return Ok(Vec::new()) };
    if !plan.logs_ids() {
        return Ok(Vec::new());
    }
    let changes = || results.iter().flat_map(|result| &result.id_changes);
    let keys = changes().count();
    let numbers = changes().flat_map(|change| [change.key_hash, change.since as u64]);
    let file = if keys == 0 { None } else { Some(sidecar::write_numbers(uploads, numbers)?) };

    let mut log = old.id_log.clone();
    log.push(IdLogEntry { from: old.content_hash(), to: next.content_hash(), keys, file });
    while log.len() > MOST_ENTRIES || log.iter().map(|entry| entry.keys).sum::<usize>() > MOST_KEYS {
        log.remove(0);
    }
    Ok(log)
}

/// The keys of a dimension that have other ids than they had, each from some time on.
#[derive(Default)]
pub struct ChangedIds(HashMap<u64, i64, foldhash::fast::RandomState>);

impl ChangedIds {
    /// Since the table had this content hash, and for times up to `until`. `None` if the log does not say.
    pub fn since(table: &DimensionTable, mut content_hash: u64, until: i64) -> Result<Option<Self>> {
        let Some(state) = table.state() else { return Ok(None) };
        let mut files = Vec::new();
        for entry in &state.id_log {
            if entry.from == content_hash {
                content_hash = entry.to;
                files.extend(&entry.file);
            }
        }
        if content_hash != state.content_hash() {
            return Ok(None);
        }
        let mut changed = Self::default();
        for file in files {
            let numbers: Vec<u64> = match sidecar::read_numbers(table.location(), file) {
                Err(error) if error.kind() == ErrorKind::Damaged => return Ok(None),
                read => read?,
            };
            for (key_hash, since) in numbers.into_iter().tuples().filter(|&(_, since)| since as i64 <= until)
            {
                let earliest = changed.0.entry(key_hash).or_insert(i64::MAX);
                *earliest = (since as i64).min(*earliest);
            }
        }
        Ok(Some(changed))
    }

    /// No id has changed for a time before this. `None` if none has at all.
    pub fn earliest(&self) -> Option<i64> {
        self.0.values().copied().min()
    }

    /// Whether the encoded `key` may have another id at `time`.
    pub fn concerns(&self, key: &[u8], time: i64) -> bool {
        self.0.get(&xxh3_64(key)).is_some_and(|since| *since <= time)
    }
}
