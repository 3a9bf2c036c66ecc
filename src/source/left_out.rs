//! Takes the place of the sources whose cargo features are off.
//!
//! Such a build still reads the configuration and the tables of their feeds. Only connecting fails.

use std::path::Path;
use std::sync::Arc;

use super::stream::SubscriberBlock;
use super::{Access, CatalogTable, LiveSource, RawBlock, SourcePosition, Subscriber};
use crate::config::{Config, Feed, Kafka, Postgres};
use crate::error::{Error, Result};

fn not_built(feature: &str) -> Error {
    Error::usage(format!("this program was built without the feature `{feature}` of delta-scd"))
        .with_hint(format!("add \"{feature}\" to the features of delta-scd in Cargo.toml"))
}

pub mod kafka {
    use super::*;

    pub enum Topic {}

    impl Topic {
        pub fn open(_: &Kafka, _: &Subscriber) -> Result<Unavailable> {
            Err(not_built("kafka"))
        }
    }
}

pub mod postgres {
    use super::*;

    pub enum Slot {}

    impl Slot {
        pub fn open(_: &Config, _: &Postgres, _: &[Subscriber], _: Access) -> Result<Unavailable> {
            Err(not_built("postgres"))
        }

        pub fn lag(_: &Config, _: &Postgres, _: &Subscriber) -> Result<Option<i64>> {
            Err(not_built("postgres"))
        }
    }

    pub enum Poll {}

    impl Poll {
        pub fn open(_: &Config, _: &Postgres, _: &Subscriber) -> Result<Unavailable> {
            Err(not_built("postgres"))
        }
    }

    pub enum TableCopy {}

    impl TableCopy {
        pub fn start(_: &Config, _: &Postgres, _: &Feed) -> Result<Self> {
            Err(not_built("postgres"))
        }

        pub fn name(&self) -> Arc<str> {
            match *self {}
        }

        pub fn next_block(&mut self) -> Result<Option<RawBlock>> {
            match *self {}
        }
    }

    pub fn catalog_tables(_: &str, _: &Path) -> Result<Vec<CatalogTable>> {
        Err(not_built("postgres"))
    }
}

/// A source that cannot be opened, so there is no value of this type.
pub enum Unavailable {}

impl Unavailable {
    pub fn lag(&self) -> Result<i64> {
        match *self {}
    }
}

impl LiveSource for Unavailable {
    fn begin(&mut self) -> Result<()> {
        match *self {}
    }

    fn next(&mut self, _: bool) -> Result<Option<SubscriberBlock>> {
        match *self {}
    }

    fn is_caught_up(&self) -> bool {
        match *self {}
    }

    fn position(&self, _: usize) -> Option<SourcePosition> {
        match *self {}
    }
}

#[cfg(test)]
mod tests {
    use crate::{ErrorKind, LoadOptions, Project};

    fn assert_names_feature(feed: &str, feature: &str) {
        let folder = tempfile::tempdir().unwrap();
        let config = format!("[feeds.source]\nkey = ['id']\n{feed}");
        let project = Project::from_toml(&config, folder.path()).unwrap();
        let error = project.load(&LoadOptions::default()).unwrap().into_result().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Usage);
        assert!(error.message().contains(&format!("without the feature `{feature}`")), "{error}");
    }

    #[cfg(not(feature = "kafka"))]
    #[test]
    fn a_topic_names_its_feature() {
        assert_names_feature("kafka = { brokers = 'unused', topic = 't' }\nformat = 'debezium'", "kafka");
    }

    #[cfg(not(feature = "postgres"))]
    #[test]
    fn each_way_to_read_a_database_names_its_feature() {
        for feed in [
            "postgres = { url = 'unused', slot = 's', publication = 'p' }",
            "postgres = { url = 'unused', poll = 'at' }",
            "postgres = { url = 'unused' }\nformat = 'extract'",
        ] {
            assert_names_feature(&format!("{feed}\ntable = 't'"), "postgres");
        }
    }
}
