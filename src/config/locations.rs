//! Where the configuration's tables lie, and whether each has a folder to itself.

use super::{Config, Template};
use crate::error::{Error, Result};
use crate::model::names::is_glob;
use crate::storage::Location;

impl Config {
    /// `text` is a URL, or a path from the configuration's folder.
    pub fn location(&self, text: &str) -> Result<Location> {
        Location::parse(text, &self.folder, &self.stores)
    }

    pub(super) fn warehouse(&self) -> Result<Location> {
        self.location(&self.warehouse.expand()?)
    }

    pub fn journal_location(&self, feed: &str) -> Result<Location> {
        let location = self.warehouse()?.child("_journal").child(self.feed(feed)?.0);
        let hint = "put the file back from a backup or the store's earlier versions; until then, keep the dimensions as they are";
        Ok(location.with_damage_hint(hint.into()))
    }

    pub fn dimension_location(&self, name: &str) -> Result<Location> {
        let (name, dimension) = self.dimension(name)?;
        let location = match &dimension.location {
            Some(location) => self.location(&location.expand()?)?,
            None => self.warehouse()?.child(name),
        };
        Ok(location.with_damage_hint(format!("`scd rebuild {name}` writes the table anew from its journal")))
    }

    /// Fails if a new table at `location` would take in a feed's files or another table, or lie in one.
    pub fn check_new_table(&self, location: &Location) -> Result<()> {
        let refuse = |what: String| {
            Err(Error::usage(format!("{location} {what}, so no table is made there"))
                .with_hint("a table needs a folder of its own; choose another `location` or `warehouse`"))
        };
        for (name, feed) in &self.feeds {
            let bootstrap = feed.bootstrap.as_ref().map(|bootstrap| &bootstrap.path);
            let mut folders =
                feed.path.iter().chain(&feed.delta).chain(bootstrap).filter_map(|path| self.folder_of(path));
            if folders.any(|folder| location.contains(&folder)) {
                return refuse(format!("holds the feed `{name}`"));
            }
        }
        // A location whose variable is not set is of a table that this command does not touch.
        let journals = self.feeds.keys().map(|name| self.journal_location(name));
        let journals =
            journals.chain(self.joined_dimensions().map(|(name, _)| self.joined_journal_location(name)));
        let tables =
            journals.chain(self.dimensions.keys().map(|name| self.dimension_location(name))).flatten();
        // The new table is one of these itself.
        if tables.filter(|other| location.contains(other) || other.contains(location)).count() > 1 {
            return refuse("overlaps the folder of another table".into());
        }
        Ok(())
    }

    /// The part of `path` before any glob.
    fn folder_of(&self, path: &Template) -> Option<Location> {
        let path = path.expand().ok().filter(|path| path != "-")?;
        let parts: Vec<_> = path.split('/').take_while(|part| !is_glob(part)).collect();
        self.location(&parts.join("/")).ok()
    }
}
