//! The columns that a dimension adds to its source's: what they are called, and how a row says that it is current.
//!
//! Whatever reads a dimension's rows asks [`AddedColumns`], since `names` and `open_end` can change both.

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch};
use serde::{Deserialize, Serialize};

use super::fixed_time::FixedTime;
use crate::error::Result;
use crate::model::arrays::{column, integers};

pub const SCD_ID: &str = "scd_id";
pub const VALID_FROM: &str = "valid_from";
pub const VALID_TO: &str = "valid_to";
pub const IS_CURRENT: &str = "is_current";

/// The option `names`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ColumnNames {
    pub scd_id: String,
    pub valid_from: String,
    pub valid_to: String,
    pub is_current: String,
}

impl Default for ColumnNames {
    fn default() -> Self {
        Self {
            scd_id: SCD_ID.into(),
            valid_from: VALID_FROM.into(),
            valid_to: VALID_TO.into(),
            is_current: IS_CURRENT.into(),
        }
    }
}

/// The stored names of one dimension's added columns.
#[derive(Debug, Clone, PartialEq)]
pub struct AddedColumns {
    pub id: String,
    pub valid_from: String,
    /// Only Type 2 has this column and `is_current`.
    pub valid_to: String,
    pub is_current: String,
    pub keeps_history: bool,
    pub version: Option<String>,
    pub deleted: Option<String>,
    /// The `valid_to` of a current version, if that is not NULL.
    pub open_end: Option<FixedTime>,
}

/// Those of a Type 2 dimension without options.
impl Default for AddedColumns {
    fn default() -> Self {
        Self::named(ColumnNames::default())
    }
}

impl AddedColumns {
    pub(super) fn named(names: ColumnNames) -> Self {
        Self {
            id: names.scd_id,
            valid_from: names.valid_from,
            valid_to: names.valid_to,
            is_current: names.is_current,
            keeps_history: true,
            version: None,
            deleted: None,
            open_end: None,
        }
    }

    /// Those that the table has.
    pub fn names(&self) -> Vec<&String> {
        let mut names = vec![&self.id, &self.valid_from];
        if self.keeps_history {
            names.extend([&self.valid_to, &self.is_current]);
        }
        names.extend(&self.version);
        names.extend(&self.deleted);
        names
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names().into_iter().any(|added| added == name)
    }

    pub fn ids(&self, rows: &RecordBatch) -> Result<Int64Array> {
        integers(column(rows, &self.id)?)
    }

    pub fn starts(&self, rows: &RecordBatch) -> Result<Int64Array> {
        integers(column(rows, &self.valid_from)?)
    }

    /// When each row ended, with NULL for a current one whatever `open_end` is. `None` in Types 1 and 3.
    pub fn ends(&self, rows: &RecordBatch) -> Result<Option<Int64Array>> {
        if !self.keeps_history {
            return Ok(None);
        }
        let ends = integers(column(rows, &self.valid_to)?)?;
        let Some(open_end) = self.open_end else { return Ok(Some(ends)) };
        Ok(Some(ends.unary_opt(|end| if end == open_end.value() { None } else { Some(end) })))
    }

    /// The reverse of [`ends`](Self::ends).
    pub fn with_open_end(&self, ends: Int64Array) -> Int64Array {
        let Some(open_end) = self.open_end else { return ends };
        Int64Array::from_iter_values(ends.iter().map(|end| end.unwrap_or(open_end.value())))
    }

    /// `None` in Types 1 and 3, where every row is current.
    pub fn current_flags<'a>(&self, rows: &'a RecordBatch) -> Option<&'a BooleanArray> {
        if !self.keeps_history {
            return None;
        }
        rows.column_by_name(&self.is_current)?.as_boolean_opt()
    }

    /// `None` without the option `deleted`.
    pub fn deleted_flags<'a>(&self, rows: &'a RecordBatch) -> Option<&'a BooleanArray> {
        rows.column_by_name(self.deleted.as_ref()?)?.as_boolean_opt()
    }
}
