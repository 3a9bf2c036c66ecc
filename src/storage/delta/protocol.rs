//! A table's protocol: the versions and features that its readers and writers must support.
//!
//! It stays as low as the table allows, so that old engines can read it, and no feature is ever dropped.

use serde::{Deserialize, Serialize};

const CHANGE_FEED: &str = "changeDataFeed";
const CHANGE_FEED_VERSION: u32 = 4;
const COLUMN_MAPPING: &str = "columnMapping";
const DELETION_VECTORS: &str = "deletionVectors";
const TIMESTAMP_NTZ: &str = "timestampNtz";
/// From these versions on, features are listed by name.
const READER_FEATURES_VERSION: u32 = 3;
const WRITER_FEATURES_VERSION: u32 = 7;

/// The features that each earlier writer version brought.
const IMPLIED_FEATURES: [(u32, &str); 7] = [
    (2, "appendOnly"),
    (2, "invariants"),
    (3, "checkConstraints"),
    (CHANGE_FEED_VERSION, CHANGE_FEED),
    (4, "generatedColumns"),
    (5, COLUMN_MAPPING),
    (6, "identityColumns"),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Protocol {
    min_reader_version: u32,
    min_writer_version: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reader_features: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    writer_features: Option<Vec<String>>,
}

impl Protocol {
    pub const LOWEST: Self =
        Self { min_reader_version: 1, min_writer_version: 1, reader_features: None, writer_features: None };

    pub fn has_writer_feature(&self, feature: &str) -> bool {
        self.writer_features.iter().flatten().any(|name| name == feature)
    }

    pub fn supports_change_feed(&self) -> bool {
        let is_implied = (CHANGE_FEED_VERSION..WRITER_FEATURES_VERSION).contains(&self.min_writer_version);
        is_implied || self.has_writer_feature(CHANGE_FEED)
    }

    pub fn require_change_feed(&mut self) {
        if self.min_writer_version < WRITER_FEATURES_VERSION {
            self.min_writer_version = self.min_writer_version.max(CHANGE_FEED_VERSION);
        } else {
            add_feature(&mut self.writer_features, CHANGE_FEED);
        }
    }

    pub fn require_timestamp_ntz(&mut self) {
        self.require_reader_feature(TIMESTAMP_NTZ);
    }

    pub fn require_deletion_vectors(&mut self) {
        self.require_reader_feature(DELETION_VECTORS);
    }

    fn require_reader_feature(&mut self, required: &str) {
        if self.min_writer_version < WRITER_FEATURES_VERSION {
            for (version, feature) in IMPLIED_FEATURES {
                if version <= self.min_writer_version {
                    add_feature(&mut self.writer_features, feature);
                }
            }
        }
        // This one concerns readers too, and so must be on both lists or on neither.
        if self.min_reader_version == 2 || self.has_writer_feature(COLUMN_MAPPING) {
            add_feature(&mut self.reader_features, COLUMN_MAPPING);
            add_feature(&mut self.writer_features, COLUMN_MAPPING);
        }
        self.min_reader_version = READER_FEATURES_VERSION;
        self.min_writer_version = WRITER_FEATURES_VERSION;
        add_feature(&mut self.reader_features, required);
        add_feature(&mut self.writer_features, required);
    }
}

fn add_feature(features: &mut Option<Vec<String>>, feature: &str) {
    let features = features.get_or_insert_default();
    if !features.iter().any(|name| name == feature) {
        features.push(feature.into());
    }
}
