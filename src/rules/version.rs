//! A version is one row of a dimension before its values are fetched.
//!
//! It holds its id and its times, but refers to its values by the row that has them. So the fold
//! never touches a value, and [`rows`](super::rows) can copy them afterwards a column at a time.

/// The row that holds a value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowRef {
    /// No row: the value is NULL.
    Null,
    /// The state after the change in this row.
    State(u32),
    /// This stored row.
    Stored(u32),
    /// The `previous_` column of this stored row.
    StoredPrevious(u32),
}

#[derive(Debug, Clone, Copy)]
pub struct Version {
    pub id: i64,
    pub valid_from: i64,
    pub valid_to: Option<i64>,
    /// The fingerprint of the tracked columns.
    pub hash: u64,
    /// The version's last state, for tracked and `untracked` columns.
    pub last: RowRef,
    /// When the life began.
    pub life_start: i64,
    /// The life's first state, for `fixed` columns.
    pub life_first: RowRef,
    /// The life's last state, for `overwrite` and `current` columns.
    pub life_last: RowRef,
    /// Where the version's entries start in [`Fold::previous`](super::fold::Fold::previous).
    pub previous_start: usize,
    /// Its place among the key's versions, from 1.
    pub number: u32,
    /// Whether it stands for the time after a delete.
    pub is_deleted: bool,
}

/// A column's value before its latest change, and the time of that change.
#[derive(Debug, Clone, Copy)]
pub struct Previous {
    pub value: RowRef,
    pub changed_at: Option<i64>,
}

impl Previous {
    pub const NEVER_CHANGED: Self = Self { value: RowRef::Null, changed_at: None };
}
