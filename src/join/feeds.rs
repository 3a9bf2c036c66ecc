//! The journals of a joined dimension's feeds, and how they stand to its own.

use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::plan::JoinPlan;
use super::source::Source;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::journal::{FeedPosition, Journal, JournalSnapshot};
use crate::model::arrays::same_name;
use crate::rules::{Layout, Rules};
use crate::storage::Location;

/// The dimension's own feed, and then that of each join.
pub struct JoinedFeeds {
    rules: Rules,
    feeds: Vec<JoinedFeed>,
    /// Whether `retain` may drop changes of any of them.
    has_retain: bool,
}

struct JoinedFeed {
    name: String,
    journal: Journal,
    changes: JournalSnapshot,
}

impl JoinedFeeds {
    /// The joined journal must be opened before this, so that it is never ahead of them.
    pub fn open(config: &Config, own_feed: &str, rules: &Rules) -> Result<Self> {
        Self::open_with(config, own_feed, rules, Journal::open)
    }

    pub fn open_with(
        config: &Config,
        own_feed: &str,
        rules: &Rules,
        open_journal: impl Fn(&Location) -> Result<Journal>,
    ) -> Result<Self> {
        let mut feeds = Vec::new();
        let mut has_retain = false;
        for name in std::iter::once(own_feed).chain(rules.join.iter().map(|join| join.feed.as_str())) {
            let (name, options) = config.feed(name)?;
            let journal = open_journal(&config.journal_location(name)?)?;
            has_retain |= options.retain.is_some();
            feeds.push(JoinedFeed { name: name.clone(), changes: journal.snapshot(), journal });
        }
        Ok(Self { rules: rules.clone(), feeds, has_retain })
    }

    /// The name and the changes of each.
    pub fn each(&self) -> impl Iterator<Item = (&str, &JournalSnapshot)> {
        self.feeds.iter().map(|feed| (feed.name.as_str(), &feed.changes))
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

    /// The columns of the `feed` that the joined states depend on.
    pub fn columns_compared_in(&self, feed: &str) -> Result<Vec<String>> {
        let plan = self.plan()?;
        let numbers = self.feeds.iter().positions(|joined| same_name(&joined.name, feed));
        Ok(numbers.flat_map(|number| plan.columns_compared_in(number)).collect())
    }

    /// Each feed as far as it had come at these `positions`.
    pub(super) fn sources_at(&self, positions: &[FeedPosition]) -> Result<Vec<Source>> {
        self.sources()?.iter().zip(positions).map(|(source, at)| source.until(at.last_change_id)).collect()
    }

    pub(super) fn sources(&self) -> Result<Vec<Source>> {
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

    /// Fails if the dimension's options do not fit the feeds' columns.
    pub(super) fn plan(&self) -> Result<JoinPlan> {
        let sources = self.sources()?;
        let mut plan = JoinPlan::new(&self.rules.join, &sources.iter().map(Source::shape).collect_vec())?;
        let layout = Layout::new(&self.rules, &plan.key, &plan.schema)?;
        // A change that `retain` may drop must not have made a joined state.
        if self.has_retain {
            plan.compare_only(&layout.input);
        }
        Ok(plan)
    }

    /// Whether all that the `joined` journal holds was right when it was written, and may stay.
    pub(super) fn can_append(&self, joined: &Journal, plan: &JoinPlan) -> Result<bool> {
        let mut pairs = self.feeds.iter().zip(positions_in(joined));
        let have_only_grown =
            pairs.all(|(feed, earlier)| FeedPosition::of(&feed.changes).has_only_grown_since(earlier));
        Ok(have_only_grown && self.is_same_join(joined, plan)?)
    }

    /// Whether the `joined` journal is of these joins, columns and journals, even if those have lost changes since.
    pub(super) fn is_same_join(&self, joined: &Journal, plan: &JoinPlan) -> Result<bool> {
        let Some(state) = joined.state().and_then(|state| state.joined.as_ref()) else { return Ok(false) };
        for (feed, earlier) in self.feeds.iter().zip(&state.feeds) {
            if !feed.continues_from(earlier)? {
                return Ok(false);
            }
        }
        Ok(state.definition == self.definition()? && plan.extends(joined.schema()))
    }

    /// A hash of the options that the joined states depend on.
    pub(super) fn definition(&self) -> Result<u32> {
        let mut text = if self.has_retain {
            serde_json::to_string(&self.rules)?
        } else {
            serde_json::to_string(&self.rules.join)?
        };
        for condition in self.rules.join.iter().filter_map(|join| join.filter.as_ref()) {
            text += &condition.expand()?;
        }
        Ok(xxh3_64(text.as_bytes()) as u32)
    }

    /// It rises with each commit, and is never before that of a change which is joined.
    pub(super) fn load_time(&self, joined: &JournalSnapshot, now: i64) -> i64 {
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
pub fn positions_in(joined: &Journal) -> &[FeedPosition] {
    match joined.state().and_then(|state| state.joined.as_ref()) {
        Some(state) => &state.feeds,
        None => &[],
    }
}
