//! Finds the keys of a joined dimension whose states the feeds' new changes may alter.

use arrow::array::{Array, BinaryArray};
use foldhash::HashSet;

use super::key_sets::{difference, union};
use super::plan::{JoinPlan, PlannedJoin};
use super::source::{Source, outside_key, values_in};
use crate::error::Result;
use crate::journal::{FeedPosition, JournalSnapshot};
use crate::model::budget::MemoryBudget;
use crate::model::change::CHANGE_ID;
use crate::model::order::is_keyless;
use crate::model::sorted::{KeySelection, key_set};

/// About what a key takes while lists of them are sorted, besides its own bytes.
const BYTES_PER_LISTED_KEY: usize = 32;

pub struct AffectedKeys<'a> {
    pub plan: &'a JoinPlan,
    pub sources: &'a [Source],
    /// The joined journal, and how far each feed had come when it was written.
    pub joined: &'a JournalSnapshot,
    pub positions: &'a [FeedPosition],
    pub budget: MemoryBudget,
}

/// Both lists are sorted, and have no key in common.
pub struct Affected {
    /// The keys that have a new change in the dimension's own feed, and none in what they ever matched.
    pub only_by_own_feed: BinaryArray,
    pub others: BinaryArray,
}

impl AffectedKeys<'_> {
    /// `None` stands for all keys: after a truncate, or if a list would not fit in memory.
    pub fn find(&self) -> Result<Option<Affected>> {
        let Some(own_keys) = self.changed_keys(0)? else { return Ok(None) };
        let mut parts = Vec::new();
        for (join, feed) in self.plan.joins.iter().zip(1..) {
            let Some(changed) = self.changed_keys(feed)? else { return Ok(None) };
            if !changed.is_empty() {
                let values = self.values_of(join, feed, changed)?;
                parts.extend(self.keys_that_looked_for(join, values)?);
            }
            if own_keys.len() + parts.iter().map(Array::len).sum::<usize>()
                > most_keys(self.joined, self.budget)
            {
                return Ok(None);
            }
        }
        let others = union(&parts);
        Ok(Some(Affected { only_by_own_feed: difference(&own_keys, &others), others }))
    }

    /// The keys of one feed that have a new change, or that inherit values from a key which may have one.
    fn changed_keys(&self, feed: usize) -> Result<Option<BinaryArray>> {
        let journal = self.sources[feed].journal();
        let position = self.positions[feed].last_change_id;
        let new = journal.after(position);
        let count = (journal.state().last_change_id - position) as usize;
        if new.truncates().next().is_some() || count > most_keys(journal, self.budget) {
            return Ok(None);
        }
        let mut parts = new.search(&[CHANGE_ID], |_, rows| Ok(vec![rows.keys.clone()]))?;
        parts.push(journal.keys_inheriting_since(&new)?);
        Ok(Some(key_set(parts.iter().flatten().flatten().filter(|key| !is_keyless(key)))))
    }

    /// Each value of `on` that the `keys` of a joined feed have ever had, with the new changes or without them.
    fn values_of(&self, join: &PlannedJoin, feed: usize, keys: BinaryArray) -> Result<BinaryArray> {
        let source = &self.sources[feed];
        if source.journal().key() == join.right {
            return Ok(keys);
        }
        let earlier = source.until(self.positions[feed].last_change_id)?;
        let keys_at_once = self.budget.small_read_bytes() / source.journal().bytes_per_row() + 1;
        let mut parts = Vec::new();
        for start in (0..keys.len()).step_by(keys_at_once) {
            let some_keys = keys.slice(start, keys_at_once.min(keys.len() - start));
            let values_from = |source: &Source| {
                values_in(
                    &source.states(KeySelection::Keys(&some_keys), &join.right)?.rows.batch,
                    &join.right,
                )
            };
            let (before, after) = rayon::join(|| values_from(&earlier), || values_from(source));
            parts.push(union(&[before?, after?]));
        }
        Ok(union(&parts))
    }

    /// The dimension's keys that have ever had one of the `values` on their side of `on`.
    fn keys_that_looked_for(&self, join: &PlannedJoin, values: BinaryArray) -> Result<Vec<BinaryArray>> {
        let on = join.left_names();
        if on == self.plan.key && !join.converts_values() {
            return Ok(vec![values]);
        }
        let values: HashSet<_> = values.iter().flatten().collect();
        self.joined.search(&outside_key(self.joined, &on), |_, rows| {
            Ok(vec![join.keys_looking_for(rows, |value| values.contains(value))?])
        })
    }
}

/// How many of the `journal`'s keys a list may have.
pub fn most_keys(journal: &JournalSnapshot, budget: MemoryBudget) -> usize {
    let key_bytes = journal.stats().map(|stats| stats.keys.max.len()).max().unwrap_or(0);
    budget.read_bytes() / (BYTES_PER_LISTED_KEY + 2 * key_bytes)
}
