//! Brings a joined journal up to its feeds' journals, in one commit.

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::affected::AffectedKeys;
use super::continuation::Continuation;
use super::difference::Writing;
use super::joined_rows::Ambiguity;
use super::joiner::Joiner;
use super::key_sets::union;
use super::plan::JoinPlan;
use super::source::Source;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::journal::{FeedPosition, JoinedState, JoinedWriter, Journal, JournalSnapshot};
use crate::model::budget::MemoryBudget;
use crate::model::order::{OrderedBytes, describe};
use crate::model::sorted::key_groups;
use crate::rules::{Layout, Rules};

/// Which keys an update works out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Affected,
    AllKeys,
}

/// The journals of a joined dimension's feeds: its own, and then that of each join.
pub struct JoinedFeeds {
    rules: Rules,
    feeds: Vec<JoinedFeed>,
}

struct JoinedFeed {
    name: String,
    journal: Journal,
    changes: JournalSnapshot,
}

impl JoinedFeeds {
    /// The joined journal must be opened before this, so that it is never ahead of them.
    pub fn open(config: &Config, own_feed: &str, rules: &Rules) -> Result<Self> {
        let mut feeds = Vec::new();
        for name in std::iter::once(own_feed).chain(rules.join.iter().map(|join| join.feed.as_str())) {
            let journal = Journal::open(&config.journal_location(name)?)?;
            feeds.push(JoinedFeed {
                name: config.feed(name)?.0.clone(),
                changes: journal.snapshot(),
                journal,
            });
        }
        Ok(Self { rules: rules.clone(), feeds })
    }

    pub fn own_changes(&self) -> &JournalSnapshot {
        &self.feeds[0].changes
    }

    pub fn is_stale(&self) -> bool {
        self.feeds.iter().any(|feed| feed.journal.table().is_stale())
    }

    /// The feeds that have had no change yet, so that their columns are not known.
    pub fn never_loaded(&self) -> Vec<&str> {
        self.feeds
            .iter()
            .filter(|feed| !feed.changes.exists())
            .map(|feed| feed.name.as_str())
            .unique()
            .collect()
    }

    /// Each feed that has moved on since the `joined` journal was written, with how many changes it has gained.
    pub fn ahead_of(&self, joined: &Journal) -> Vec<(&str, i64)> {
        let mut ahead = Vec::new();
        for (feed, earlier) in self.feeds.iter().zip(positions_in(joined)) {
            let now = FeedPosition::of(&feed.changes);
            if !now.has_only_grown_since(earlier) || now.last_change_id > earlier.last_change_id {
                ahead.push((feed.name.as_str(), now.last_change_id - earlier.last_change_id));
            }
        }
        ahead.into_iter().unique().collect()
    }

    /// Whether a feed has erased keys whose values the `joined` journal may still have.
    pub fn has_erasures_for(&self, joined: &Journal) -> bool {
        let mut pairs = self.feeds.iter().zip(positions_in(joined));
        pairs.any(|(feed, earlier)| feed.changes.state().erasures.count != earlier.erasures)
    }

    /// Refuses to carry on if a feed's journal has lost changes that were joined, since they would go unnoticed.
    pub fn check(&self, joined: &Journal, dimension: &str) -> Result<()> {
        for (feed, earlier) in self.feeds.iter().zip(positions_in(joined)) {
            if !feed.continues_from(earlier)? {
                return Err(Error::storage(format!(
                    "the journal of `{}` lacks changes that were joined, so it must have been restored or made anew",
                    feed.name
                ))
                .with_hint(format!(
                    "put the old journal back, or let the present one replace the table's history with `scd rebuild {dimension}`"
                )));
            }
        }
        Ok(())
    }

    /// Journals what the `joined` journal lacks, and returns warnings. A new one gives out ids above `last_used_id`.
    pub fn update(
        &self,
        joined: &mut Journal,
        reach: Reach,
        last_used_id: i64,
        now: i64,
        budget: MemoryBudget,
    ) -> Result<Vec<String>> {
        let sources = self.sources()?;
        let plan = self.plan(&sources)?;
        Layout::new(&self.rules, &plan.key, &plan.schema)?;
        let can_append = self.can_append(joined, &plan)?;
        if can_append
            && reach == Reach::Affected
            && self.ahead_of(joined).is_empty()
            && *joined.schema() == plan.schema
        {
            return Ok(Vec::new());
        }

        let old = joined.snapshot();
        let mut writer = JoinedWriter::new(joined, &plan.schema, &plan.key, last_used_id, budget);
        let replaces_all = old.exists() && !can_append;
        if replaces_all {
            writer.replace_all(joined);
            if self.has_erasures_for(joined) {
                writer.erase(self.own_changes())?;
            }
        }
        let loaded_at = self.load_time(&old, now);
        let writing = if can_append { Writing::Corrections } else { Writing::Everything };
        let joiner = Joiner { plan: &plan, sources: &sources, joined: &old, writing, loaded_at, budget };
        let mut keys = None;
        if can_append && reach == Reach::Affected {
            let positions = positions_in(joined);
            let search = AffectedKeys { plan: &plan, sources: &sources, joined: &old, positions, budget };
            if let Some(affected) = search.find()? {
                let continuation =
                    Continuation { joiner: &joiner, last_change_id: positions[0].last_change_id };
                let left_over = continuation.run(&affected.only_by_own_feed, |parts| writer.add(parts))?;
                keys = Some(union(&[affected.others, left_over]));
            }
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
                    total.example = total.example.take().or_else(|| found.example.clone());
                }
            }
            writer.add(ranges.into_iter().map(|range| range.changes).collect())
        })?;

        let feeds = self.feeds.iter().map(|feed| FeedPosition::of(&feed.changes)).collect();
        writer.commit(
            joined,
            JoinedState { definition: self.definition()?, feeds, rewritten_at },
            loaded_at,
        )?;
        let warnings = self.feeds[1..].iter().zip(&ambiguities);
        Ok(warnings.filter_map(|(feed, ambiguity)| ambiguity_warning(&feed.name, ambiguity)).collect())
    }

    /// Works the join out from nothing, as far as the `joined` journal has come, and reports each key that differs there.
    pub fn verify(
        &self,
        joined: &Journal,
        budget: MemoryBudget,
        mut on_difference: impl FnMut(OrderedBytes),
    ) -> Result<()> {
        let sources = self.sources()?;
        let plan = self.plan(&sources)?;
        if !self.can_append(joined, &plan)? {
            return Err(Error::input("the join has yet to follow a change to its feeds' past")
                .with_hint("run `scd load`"));
        }
        let earlier =
            sources.iter().zip(positions_in(joined)).map(|(source, at)| source.until(at.last_change_id));
        let joiner = Joiner {
            plan: &plan,
            sources: &earlier.collect::<Result<Vec<_>>>()?,
            joined: &joined.snapshot(),
            writing: Writing::Corrections,
            loaded_at: 0,
            budget,
        };
        joiner.run(None, |ranges| {
            for keys in ranges.iter().map(|range| &range.changes.keys) {
                key_groups(keys).for_each(|rows| on_difference(keys.value(rows.start).into()));
            }
            Ok(())
        })
    }

    fn sources(&self) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        for feed in &self.feeds {
            if feed.journal.table().was_altered() {
                return Err(Error::storage(format!(
                    "another engine has rewritten the files of journal.{}",
                    feed.name
                ))
                .with_hint("run `scd load`, which sorts them again"));
            }
            if !feed.changes.exists() {
                return Err(Error::input(format!("the feed `{}` has no changes yet", feed.name))
                    .with_hint("run `scd load`"));
            }
            sources.push(Source::new(&feed.name, feed.changes.clone())?);
        }
        Ok(sources)
    }

    fn plan(&self, sources: &[Source]) -> Result<JoinPlan> {
        JoinPlan::new(&self.rules.join, &sources.iter().map(Source::shape).collect_vec())
    }

    /// Whether all that the `joined` journal holds was right when it was written, and may stay.
    fn can_append(&self, joined: &Journal, plan: &JoinPlan) -> Result<bool> {
        let Some(state) = joined.state().and_then(|state| state.joined.as_ref()) else { return Ok(false) };
        for (feed, earlier) in self.feeds.iter().zip(&state.feeds) {
            if !FeedPosition::of(&feed.changes).has_only_grown_since(earlier)
                || !feed.continues_from(earlier)?
            {
                return Ok(false);
            }
        }
        Ok(state.definition == self.definition()? && plan.extends(joined.schema()))
    }

    fn definition(&self) -> Result<u32> {
        let mut text = serde_json::to_string(&self.rules.join)?;
        for condition in self.rules.join.iter().filter_map(|join| join.filter.as_ref()) {
            text += &condition.expand()?;
        }
        Ok(xxh3_64(text.as_bytes()) as u32)
    }

    /// It rises with each commit, and is never before that of a change which is joined.
    fn load_time(&self, joined: &JournalSnapshot, now: i64) -> i64 {
        let last_load = |journal: &JournalSnapshot| journal.state().loads.last().map(|load| load.loaded_at);
        let of_feeds = self.feeds.iter().filter_map(|feed| last_load(&feed.changes));
        of_feeds.chain(last_load(joined).map(|time| time + 1)).fold(now, i64::max)
    }
}

impl JoinedFeed {
    fn continues_from(&self, earlier: &FeedPosition) -> Result<bool> {
        let state = self.changes.state();
        if state.id != earlier.journal_id || state.last_change_id < earlier.last_change_id {
            return Ok(false);
        }
        match earlier.loaded_at {
            Some(time) => Ok(!self.changes.until(earlier.last_change_id).has_loaded_after(time)?),
            None => Ok(true),
        }
    }
}

/// Empty if the journal is yet to be made.
fn positions_in(joined: &Journal) -> &[FeedPosition] {
    joined.state().and_then(|state| state.joined.as_ref()).map_or(&[], |state| &state.feeds)
}

fn ambiguity_warning(feed: &str, ambiguity: &Ambiguity) -> Option<String> {
    let example = describe(ambiguity.example.as_ref()?);
    Some(format!(
        "keys that several rows of `{feed}` match at once: {}, such as {example}; the row whose life began last counts, \
         and `where` can narrow the join",
        ambiguity.keys
    ))
}
