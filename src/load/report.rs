//! What a load tells its caller, while it runs and afterwards.

use std::sync::Arc;

use crate::config::Config;
use crate::error::{Error, ErrorKind};
use crate::rules::Counts;

/// What a load or rebuild did. A feed or dimension that failed has its error here, and did not stop the others.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LoadReport {
    /// In the order of the configuration.
    pub feeds: Vec<FeedReport>,
}

impl LoadReport {
    /// Each failure, with the name of its feed or dimension.
    pub fn errors(&self) -> impl Iterator<Item = (&str, &Error)> {
        self.feeds.iter().flat_map(FeedReport::errors)
    }

    /// The report, or the first failure in it.
    pub fn into_result(self) -> Result<Self, Error> {
        let first = self.errors().next().map(|(name, error)| error.clone().at(name));
        first.map_or(Ok(self), Err)
    }
}

/// What came of one feed.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct FeedReport {
    /// Its name in the configuration.
    pub name: String,
    /// Files that were new or had grown.
    pub files: u64,
    /// Changes, or rows of extracts, that were read.
    pub read: u64,
    /// Changes that went into the journal.
    pub journaled: u64,
    /// Bad records that were set aside.
    pub rejected: u64,
    /// Keys that `on_delete` or `owned_by` erased.
    pub forgotten: u64,
    /// The time spent on reading and journaling.
    pub seconds: f64,
    /// What the user should know, though nothing failed.
    pub warnings: Vec<String>,
    /// Why the feed stopped.
    pub error: Option<Error>,
    /// The dimensions that it fills.
    pub dimensions: Vec<DimensionReport>,
}

impl FeedReport {
    pub(crate) fn blank<'a>(name: &str, dimensions: impl IntoIterator<Item = &'a String>) -> Self {
        let blank = |name: &String| DimensionReport { name: name.clone(), ..DimensionReport::default() };
        Self { name: name.into(), dimensions: dimensions.into_iter().map(blank).collect(), ..Self::default() }
    }

    /// Blank, with all the feed's dimensions.
    pub(crate) fn whole(config: &Config, feed: &str) -> Result<Self, Error> {
        let name = config.feed(feed)?.0;
        Ok(Self::blank(name, config.dimensions_of(name).map(|(name, _)| name)))
    }

    /// Leaves a blank one in its place.
    pub(crate) fn take(&mut self) -> Self {
        let blank = Self::blank(&self.name, self.dimensions.iter().map(|own| &own.name));
        std::mem::replace(self, blank)
    }

    /// The failures of the feed and of its dimensions, each with its name.
    pub fn errors(&self) -> impl Iterator<Item = (&str, &Error)> {
        let dimensions = self.dimensions.iter().map(|dimension| (&dimension.name, &dimension.error));
        std::iter::once((&self.name, &self.error))
            .chain(dimensions)
            .filter_map(|(name, error)| Some((name.as_str(), error.as_ref()?)))
    }

    /// Whether the feed, or each of its dimensions, has failed in this way.
    pub(crate) fn has_failed_with(&self, kind: ErrorKind) -> bool {
        let is_so = |error: &Option<Error>| error.as_ref().is_some_and(|error| error.kind() == kind);
        is_so(&self.error)
            || (!self.dimensions.is_empty() && self.dimensions.iter().all(|own| is_so(&own.error)))
    }

    pub(crate) fn has_lost_race(&self) -> bool {
        self.has_failed_with(ErrorKind::Conflict)
    }
}

/// What came of one dimension.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct DimensionReport {
    /// Its name in the configuration.
    pub name: String,
    /// What the changes did to it.
    pub counts: Counts,
    /// The time spent on merging and committing.
    pub seconds: f64,
    /// Why it stayed as it was.
    pub error: Option<Error>,
}

/// What a load is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Reading a feed; the amounts are bytes.
    Reading,
    /// Merging into a dimension; the amounts are ranges of keys.
    Merging,
}

/// Hears the stage, the feed's or dimension's name, and how much is done of how much.
pub type Progress = Arc<dyn Fn(Stage, &str, u64, u64) + Send + Sync>;
