//! One entry of a dimension's `join`, as its table stores it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::names::Names;
use crate::model::template::Template;

/// The names of the feed and of columns are in lower case.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JoinRule {
    pub feed: String,
    /// From a column of the state so far to one of the joined feed.
    pub on: BTreeMap<String, String>,
    #[serde(rename = "where")]
    pub filter: Option<Template>,
    pub columns: Option<Names>,
    pub prefix: String,
    /// The joined feed's steering columns, which it brings only if `columns` names them.
    pub steering: Names,
}
