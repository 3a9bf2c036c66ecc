//! A fact table's `keys`: the columns that hold ids of dimensions.
//!
//! The rules only make room for them. Their values come from other tables, which the layer `fact` reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::model::arrays::same_name;
use crate::model::names::check_columns;

/// All names of tables and columns but that of the `column` are in lower case.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SurrogateKey {
    pub column: String,
    pub dimension: String,
    /// For each column of the dimension's key, the fact table's column that has its value.
    pub on: BTreeMap<String, String>,
    /// The fact table's column that says which version counts.
    pub time: Option<String>,
    /// The feed's, for a time that is text.
    pub date_format: Option<String>,
}

/// Starts the name of the hidden copy of a column in `on` that the table leaves out.
const HIDDEN_COPY_PREFIX: &str = "_scd_on_";

/// A fact's `time` that stands for the time at which its row was inserted, and the column that then holds it.
pub const INSERT_TIME: &str = "inserted()";
pub const INSERTED_AT: &str = "_scd_inserted_at";

impl SurrogateKey {
    pub fn name_of_hidden_copy(column: &str) -> String {
        format!("{HIDDEN_COPY_PREFIX}{column}")
    }

    /// What `scd.toml` calls one of the [`inputs`](Self::inputs), which may be a hidden column.
    pub fn name_in_options(column: &str) -> &str {
        if column == INSERTED_AT {
            return INSERT_TIME;
        }
        column.strip_prefix(HIDDEN_COPY_PREFIX).unwrap_or(column)
    }

    /// The fact table's columns that the id depends on.
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        self.on.values().chain(&self.time)
    }

    pub fn reads(&self, column: &str) -> bool {
        self.inputs().any(|input| same_name(input, column))
    }

    /// The option's name in messages.
    pub fn option(&self) -> String {
        format!("keys.{}", self.column)
    }

    pub(super) fn check_columns(&self, columns: &[String]) -> Result<()> {
        check_columns(&self.option(), self.inputs().filter(|input| *input != INSERTED_AT), columns)
    }
}
