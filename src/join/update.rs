//! Brings a joined journal up to its feeds' journals.

use arrow::array::BinaryArray;

use super::affected::AffectedKeys;
use super::continuation::Continuation;
use super::difference::Writing;
use super::feeds::{JoinedFeeds, positions_in};
use super::joined_range::Ambiguity;
use super::joiner::Joiner;
use super::key_sets::union;
use super::plan::JoinPlan;
use super::repair::Repair;
use crate::error::{Error, Result};
use crate::journal::{FeedPosition, JoinedState, JoinedWriter, Journal};
use crate::model::budget::MemoryBudget;
use crate::model::order::{OrderedBytes, describe};
use crate::model::sorted::key_groups;

/// Which keys an update works out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Affected,
    AllKeys,
}

#[derive(Clone, Copy)]
pub struct JoinOptions {
    pub reach: Reach,
    /// The last change that the dimension reflects. A new journal gives out ids above it.
    pub last_merged_id: i64,
    pub now: i64,
    pub budget: MemoryBudget,
}

impl JoinedFeeds {
    /// Journals what the `joined` journal lacks, and returns warnings.
    pub fn update(&self, joined: &mut Journal, options: JoinOptions) -> Result<Vec<String>> {
        let plan = self.plan()?;
        if !self.can_append(joined, &plan)? && self.is_same_join(joined, &plan)? {
            Repair { feeds: self, plan: &plan, options }.commit(joined)?;
        }
        let writing =
            if self.can_append(joined, &plan)? { Writing::Corrections } else { Writing::Everything };
        let is_up_to_date = writing == Writing::Corrections
            && self.ahead_of(joined).is_empty()
            && *joined.schema() == plan.schema;
        if is_up_to_date && options.reach == Reach::Affected {
            return Ok(Vec::new());
        }
        let ambiguities = self.write(joined, &plan, writing, options)?;
        let joins = self.each().skip(1).zip(&ambiguities);
        Ok(joins.filter_map(|((feed, _), ambiguity)| ambiguity_warning(feed, ambiguity)).collect())
    }

    /// Makes one commit, and returns each join's ambiguities.
    fn write(
        &self,
        joined: &mut Journal,
        plan: &JoinPlan,
        writing: Writing,
        options: JoinOptions,
    ) -> Result<Vec<Ambiguity>> {
        let JoinOptions { reach, last_merged_id, now, budget } = options;
        let old = joined.snapshot();
        let mut writer = JoinedWriter::new(joined, &plan.schema, &plan.key, last_merged_id, budget);
        let replaces_all = old.exists() && writing == Writing::Everything;
        if replaces_all {
            writer.replace_all(joined);
            if self.has_erasures_for(joined) {
                writer.erase(self.own_changes())?;
            }
        }
        let loaded_at = self.load_time(&old, now);
        let joiner = Joiner { plan, sources: &self.sources()?, joined: &old, writing, loaded_at, budget };
        let mut keys = None;
        if writing == Writing::Corrections && reach == Reach::Affected {
            keys = continue_affected_keys(&joiner, positions_in(joined), &mut writer)?;
        }

        let mut rewritten_at = old.state().joined.as_ref().and_then(|state| state.rewritten_at);
        let mut ambiguities = vec![Ambiguity::default(); plan.joins.len()];
        joiner.run(keys.as_ref(), |ranges| {
            for range in &ranges {
                if replaces_all && range.alters_past {
                    rewritten_at = Some(loaded_at);
                }
                for (total, found) in ambiguities.iter_mut().zip(&range.ambiguities) {
                    total.keys += found.keys;
                    if total.example.is_none() {
                        total.example.clone_from(&found.example);
                    }
                }
            }
            writer.add(ranges.into_iter().map(|range| range.changes).collect())
        })?;

        let feeds = self.each().map(|(_, changes)| FeedPosition::of(changes)).collect();
        let state = JoinedState { definition: self.definition()?, feeds, rewritten_at };
        writer.commit(joined, state, loaded_at)?;
        Ok(ambiguities)
    }

    /// Works the join out from nothing, as far as the `joined` journal has come, and reports each key that differs there.
    pub fn verify(
        &self,
        joined: &Journal,
        budget: MemoryBudget,
        mut on_difference: impl FnMut(OrderedBytes),
    ) -> Result<()> {
        let plan = self.plan()?;
        if !self.can_append(joined, &plan)? {
            return Err(Error::input("the join has yet to follow a change to its feeds' past")
                .with_hint("run `scd load`"));
        }
        let joiner = Joiner {
            plan: &plan,
            sources: &self.sources_at(positions_in(joined))?,
            joined: &joined.snapshot(),
            writing: Writing::Corrections,
            loaded_at: 0,
            budget,
        };
        joiner.run(None, |ranges| {
            for keys in ranges.iter().map(|range| &range.changes.keys) {
                for rows in key_groups(keys) {
                    on_difference(keys.value(rows.start).into());
                }
            }
            Ok(())
        })
    }
}

/// Writes the affected keys that can continue, and returns the others. `None` stands for all keys.
fn continue_affected_keys(
    joiner: &Joiner,
    positions: &[FeedPosition],
    writer: &mut JoinedWriter,
) -> Result<Option<BinaryArray>> {
    let Joiner { plan, sources, joined, budget, .. } = *joiner;
    let search = AffectedKeys { plan, sources, joined, positions, budget };
    let Some(affected) = search.find()? else { return Ok(None) };
    let continuation = Continuation { joiner, last_change_id: positions[0].last_change_id };
    let left_over = continuation.run(&affected.only_by_own_feed, |parts| writer.add(parts))?;
    Ok(Some(union(&[affected.others, left_over])))
}

fn ambiguity_warning(feed: &str, ambiguity: &Ambiguity) -> Option<String> {
    let example = describe(ambiguity.example.as_ref()?);
    Some(format!(
        "keys that several rows of `{feed}` match at once: {}, such as {example}; the newest row counts, \
         and `where` can narrow the join",
        ambiguity.keys
    ))
}
