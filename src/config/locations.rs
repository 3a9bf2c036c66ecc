//! Where the configuration's tables lie.

use super::Config;
use crate::error::Result;
use crate::storage::Location;

impl Config {
    fn warehouse(&self) -> Result<Location> {
        Location::parse(&self.warehouse.expand()?, &self.folder)
    }

    pub fn journal_location(&self, feed: &str) -> Result<Location> {
        Ok(self.warehouse()?.child("_journal").child(self.feed(feed)?.0))
    }

    pub fn dimension_location(&self, name: &str) -> Result<Location> {
        match self.dimension(name)? {
            (_, super::Dimension { location: Some(location), .. }) => {
                Location::parse(&location.expand()?, &self.folder)
            }
            (name, _) => Ok(self.warehouse()?.child(name)),
        }
    }
}
