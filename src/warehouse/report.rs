//! What a command tells its caller of each feed and dimension.

use crate::config::FeedSelection;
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

    /// The report, or the first failure in it. That of a feed comes before those which it may have caused.
    pub fn into_result(self) -> Result<Self, Error> {
        let of_feeds = self.feeds.iter().filter_map(|feed| Some((feed.name.as_str(), feed.error.as_ref()?)));
        let first = of_feeds.chain(self.errors()).next().map(|(name, error)| error.clone().at(name));
        match first {
            Some(error) => Err(error),
            None => Ok(self),
        }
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
    /// Records that failed the feed's `where`.
    pub passed_over: u64,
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
    pub(crate) fn new(selection: &FeedSelection) -> Self {
        let blank = |name: &String| DimensionReport { name: name.clone(), ..DimensionReport::default() };
        let dimensions = selection.dimensions.iter().map(blank).collect();
        Self { name: selection.feed.clone(), dimensions, ..Self::default() }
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
        let has_kind = |error: &Option<Error>| error.as_ref().is_some_and(|error| error.kind() == kind);
        has_kind(&self.error)
            || (!self.dimensions.is_empty()
                && self.dimensions.iter().all(|dimension| has_kind(&dimension.error)))
    }

    /// Adds its dimensions and warnings to the same feed's among the `reports`, or else becomes one of those.
    pub(crate) fn merge_into(self, reports: &mut Vec<Self>) {
        let Some(report) = reports.iter_mut().find(|report| report.name == self.name) else {
            return reports.push(self);
        };
        report.dimensions.extend(self.dimensions);
        report.warnings.extend(self.warnings);
    }

    /// Adds a warning, unless an earlier attempt has given it.
    pub(crate) fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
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
    /// The changes that wait in the journal for their time, those of earlier loads included.
    pub pending: u64,
    /// The time spent on merging and committing.
    pub seconds: f64,
    /// Why it stayed as it was.
    pub error: Option<Error>,
}
