//! What a caller hands to the rules: the changes of a range of keys, and the rows stored for them.
//!
//! A key is merged in one of two ways, with the same result. If its new changes all come after its
//! earlier ones, it *continues* from its stored rows, and only the new changes are needed. Otherwise
//! it is *replayed* from nothing, with every change that it ever had. The caller decides which, and
//! may also have a key continue from the row that it had at an earlier time.

use std::ops::RangeInclusive;

use arrow::array::{BinaryArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use super::added_columns::AddedColumns;
use super::layout::Layout;
use super::states::{OldKeys, UnsentValues};
use super::timeline::Truncates;
use crate::error::Result;
use crate::model::sorted::{KeyRange, SortedBatch};

/// All that the rules need for one range of keys.
pub struct MergeInput<'a> {
    pub layout: &'a Layout,
    /// With at least the columns of [`Layout::input`].
    pub changes: &'a SortedBatch,
    pub unsent: &'a UnsentValues,
    /// The rows of the keys that changed, with the columns of [`Layout::stored_columns`].
    pub stored: &'a SortedBatch,
    /// What `stored` calls them. In a rebuild, the layout may have other names.
    pub stored_names: &'a AddedColumns,
    pub replayed: ReplayedKeys<'a>,
    pub rewound: Option<RewoundKeys<'a>>,
    /// The old keys of key changes. `changes` has all the changes of these too.
    pub old_keys: &'a OldKeys,
    /// All the feed's truncates, for the keys that are replayed.
    pub truncates: &'a Truncates,
    /// Those that `stored` does not reflect yet, for the keys that continue.
    pub new_truncates: &'a Truncates,
    /// The last change id that `stored` reflects.
    pub last_change_id: i64,
    pub horizons: Horizons,
}

/// What takes effect after a horizon is pending.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Horizons {
    /// That of the stored rows.
    pub old: i64,
    pub new: i64,
}

impl Horizons {
    pub fn unmoved(horizon: i64) -> Self {
        Self { old: horizon, new: horizon }
    }

    /// The times whose changes come into the rows, or go out of them.
    pub fn between(self) -> RangeInclusive<i64> {
        match self.old.min(self.new).checked_add(1) {
            Some(start) => start..=self.old.max(self.new),
            None => RangeInclusive::new(1, 0),
        }
    }
}

/// The keys that come with every change they ever had.
#[derive(Debug, Clone, Copy)]
pub enum ReplayedKeys<'a> {
    All,
    /// These keys, which are sorted.
    Keys(&'a BinaryArray),
}

/// The keys that continue from the version which held at `time`, and come with all their changes after it.
/// Only a layout that [can rewind](Layout::can_rewind) has any. One that is also replayed is replayed.
#[derive(Debug, Clone, Copy)]
pub struct RewoundKeys<'a> {
    /// Sorted.
    pub keys: &'a BinaryArray,
    pub time: i64,
}

/// What [`merge`](super::merge()) is to do with its input.
pub struct MergeScope<'a> {
    /// The keys to merge. Any others are in the input only as the old key of a key change.
    pub range: &'a KeyRange,
    /// Whether the stored rows are all to go, as in a rebuild. Every version is then an addition.
    pub replaces: bool,
    /// The latest time that the stored rows reflect. Fact tables may hold ids for the time up to it.
    pub merged_until: Option<i64>,
    /// `None` if the input's stored rows have all their columns, or there are none.
    pub read_stored: Option<&'a ReadStored<'a>>,
    /// In a fact table, the sorted keys whose stored rows need other surrogate keys.
    pub stale_keys: Option<&'a BinaryArray>,
    /// Whether to list the keys whose ids change.
    pub lists_id_changes: bool,
}

impl<'a> MergeScope<'a> {
    /// For all the rows in `range`, from nothing.
    pub fn from_nothing(range: &'a KeyRange) -> Self {
        Self {
            range,
            replaces: true,
            merged_until: None,
            read_stored: None,
            stale_keys: None,
            lists_id_changes: false,
        }
    }
}

/// Reads more columns of some of the input's stored rows. Only the row that `deleted` adds needs this,
/// and that of a rewound key which is current again, so the many other rows are never decoded.
pub type ReadStored<'a> = dyn Fn(&[u32], &SchemaRef) -> Result<RecordBatch> + 'a;
