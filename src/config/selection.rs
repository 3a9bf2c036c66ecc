//! Which feeds and dimensions a command is for.

use super::Config;
use crate::error::{Error, Result};
use crate::model::arrays::same_name;

/// A feed and some of its dimensions, by their names as the configuration spells them.
#[derive(Debug, Clone)]
pub struct FeedSelection {
    pub feed: String,
    pub dimensions: Vec<String>,
}

impl Config {
    /// The feed with all its dimensions.
    pub fn select_feed(&self, name: &str) -> Result<FeedSelection> {
        let feed = self.feed(name)?.0;
        let dimensions = self.dimensions_of(feed).map(|(name, _)| name.clone()).collect();
        Ok(FeedSelection { feed: feed.clone(), dimensions })
    }

    /// Each feed that is named, with all its dimensions, and each dimension that is, with its feed.
    /// No names select everything. A joined dimension brings its feeds, and is itself in [`Config::select_joined`].
    pub fn select(&self, names: &[String]) -> Result<Vec<FeedSelection>> {
        let known = || self.feeds.keys().chain(self.dimensions.keys());
        if let Some(name) = names.iter().find(|name| !known().any(|known| same_name(known, name))) {
            return Err(Error::unknown("feed or dimension", name, known()));
        }
        let is_named = |known: &str| names.is_empty() || names.iter().any(|name| same_name(known, name));
        let mut selections = Vec::new();
        for feed in self.feeds.keys() {
            let mut selection = self.select_feed(feed)?;
            selection.dimensions.retain(|dimension| is_named(feed) || is_named(dimension));
            let is_joined =
                self.joined_dimensions().any(|(name, joined)| is_named(name) && joined.reads(feed));
            if is_named(feed) || is_joined || !selection.dimensions.is_empty() {
                selections.push(selection);
            }
        }
        Ok(selections)
    }

    /// The one of the `selections` whose `path` is "-". Two would each get a part of the input, and are refused.
    pub fn standard_input_feed<'a>(&self, selections: &'a [FeedSelection]) -> Result<Option<&'a str>> {
        let reads_standard_input = |name: &&str| {
            self.feeds[*name].path.as_ref().is_some_and(|path| path.expand().is_ok_and(|path| path == "-"))
        };
        let mut feeds =
            selections.iter().map(|selection| selection.feed.as_str()).filter(reads_standard_input);
        let Some(first) = feeds.next() else { return Ok(None) };
        match feeds.next() {
            None => Ok(Some(first)),
            Some(second) => {
                Err(Error::usage(format!("the feeds `{first}` and `{second}` both read standard input"))
                    .with_hint(format!("load one at a time by its name, as in `scd load {first}`")))
            }
        }
    }

    /// Fails unless a load of `names` reads standard input, so that rows which are meant for it are not ignored.
    pub fn require_standard_input_feed(&self, names: &[String]) -> Result<()> {
        if self.standard_input_feed(&self.select(names)?)?.is_some() {
            return Ok(());
        }
        Err(Error::usage("rows were given, but none of the feeds to load takes them")
            .with_hint("name a feed that has path = \"-\""))
    }
}
