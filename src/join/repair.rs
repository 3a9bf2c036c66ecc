//! Follows a retraction or an erasure in a feed. It replaces the joined changes of the keys that this alters,
//! and writes again only the files that hold those.

use arrow::array::{Array, BinaryArray};

use super::affected::most_keys;
use super::difference::Writing;
use super::feeds::{JoinedFeeds, positions_in};
use super::joiner::Joiner;
use super::key_sets::union;
use super::plan::JoinPlan;
use super::source::{Source, outside_key};
use super::update::JoinOptions;
use crate::error::Result;
use crate::journal::{FeedPosition, JoinedState, JoinedWriter, Journal, JournalSnapshot};
use crate::model::sorted::key_set;

pub struct Repair<'a> {
    pub feeds: &'a JoinedFeeds,
    pub plan: &'a JoinPlan,
    pub options: JoinOptions,
}

impl Repair<'_> {
    /// Makes the `joined` journal what it would be if its feeds had never had what they have lost. Their new
    /// changes are left for the next commit. It does nothing if the keys to replace do not fit in memory.
    pub fn commit(&self, joined: &mut Journal) -> Result<()> {
        let JoinOptions { budget, last_merged_id, now, .. } = self.options;
        let old = joined.snapshot();
        let positions = positions_in(joined);
        let sources = self.feeds.sources_at(positions)?;
        let loaded_at = self.feeds.load_time(&old, now);
        let writing = Writing::Replacements;
        let joiner = Joiner { plan: self.plan, sources: &sources, joined: &old, writing, loaded_at, budget };

        let mut writer = JoinedWriter::new(joined, &self.plan.schema, &self.plan.key, last_merged_id, budget);
        let mut rewritten_at = old.state().joined.as_ref().and_then(|state| state.rewritten_at);
        let mut replaced_keys = Vec::new();
        let mut key_count = 0;
        let mut alters_versions = false;
        let most_keys = most_keys(&old, budget);
        joiner.run(self.keys_concerned(&sources, &old, positions)?.as_ref(), |ranges| {
            key_count += ranges.iter().map(|range| range.replaced_keys.len()).sum::<usize>();
            if key_count > most_keys {
                return Ok(());
            }
            for range in &ranges {
                replaced_keys.push(range.replaced_keys.clone());
                alters_versions |= range.alters_versions;
                if range.alters_past {
                    rewritten_at = Some(loaded_at);
                }
            }
            writer.add(ranges.into_iter().map(|range| range.changes).collect())
        })?;
        if key_count > most_keys {
            return Ok(());
        }
        writer.remove(&old, &union(&replaced_keys))?;

        // A dimension that is up to date takes its own erased keys out by itself. Anything else needs a replay.
        let has_only_erasures = sources.iter().zip(positions).all(|(source, at)| is_unrevised(source, at));
        let can_purge = has_only_erasures && !alters_versions && last_merged_id == joined.last_change_id();
        if key_count > 0 && !can_purge {
            writer.require_replay();
        }
        if self.feeds.has_erasures_for(joined) {
            writer.erase(self.feeds.own_changes())?;
        }
        let mut feeds = Vec::new();
        for (source, at) in sources.iter().zip(positions) {
            let state = source.journal().state();
            feeds.push(FeedPosition {
                revision: state.revision,
                erasures: state.erasures.count,
                ..at.clone()
            });
        }
        let state = JoinedState { definition: self.feeds.definition()?, feeds, rewritten_at };
        writer.commit(joined, state, loaded_at)
    }

    /// The keys that were erased, or that ever looked for one. `None` if only working out every key can tell.
    fn keys_concerned(
        &self,
        sources: &[Source],
        joined: &JournalSnapshot,
        positions: &[FeedPosition],
    ) -> Result<Option<BinaryArray>> {
        let mut parts = Vec::new();
        for (feed, (source, at)) in sources.iter().zip(positions).enumerate() {
            let journal = source.journal();
            let erasures = &journal.state().erasures;
            if !is_unrevised(source, at) || erasures.last_with_successors > at.erasures {
                return Ok(None);
            }
            if erasures.count == at.erasures {
                continue;
            }
            let forgotten = journal.forgotten_keys()?;
            let is_forgotten = |key: &[u8]| forgotten.reach(key).is_some();
            if feed == 0 {
                parts.extend(joined.search(&[], |_, rows| {
                    Ok(vec![key_set(rows.keys.iter().flatten().filter(|key| is_forgotten(key)))])
                })?);
                continue;
            }
            let join = &self.plan.joins[feed - 1];
            // Of an erased row only a hash of its key is left, and nothing says what else it was matched by.
            if join.right != journal.key() {
                return Ok(None);
            }
            let on = join.left_names();
            parts.extend(joined.search(&outside_key(joined, &on), |_, rows| {
                Ok(vec![join.keys_looking_for(rows, is_forgotten)?])
            })?);
        }
        Ok(Some(union(&parts)))
    }
}

/// Whether none of the feed's changes has been retracted or altered since it stood `at` this position.
fn is_unrevised(source: &Source, at: &FeedPosition) -> bool {
    source.journal().state().revision == at.revision
}
