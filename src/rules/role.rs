//! The role that each column of a dimension has, and the groups in which columns are edited.

use serde::{Deserialize, Serialize};

/// What a column of a dimension holds. The first five are source columns, as `docs/rules.md` describes them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    Key,
    Tracked,
    Untracked,
    Overwrite,
    Fixed,
    /// The life's latest value of the named column.
    Current(String),
    /// The value before the latest change of the column at this index of [`Layout::previous`](super::Layout::previous).
    Previous(usize),
    /// The time of that change.
    ChangedAt(usize),
    Id,
    ValidFrom,
    ValidTo,
    IsCurrent,
    /// The option `version`.
    Number,
    /// The option `deleted`.
    IsDeleted,
    /// Derived from the columns that [say when the row starts](Self::describes_start).
    FromStart,
    Hash,
    /// In a fact table, the id of a dimension's row.
    SurrogateKey,
    /// In a fact table, when the row's life began.
    LifeStart,
}

impl Role {
    /// Whether it is a source column, under the same name.
    pub fn is_source(&self) -> bool {
        matches!(self, Self::Key | Self::Tracked | Self::Untracked | Self::Overwrite | Self::Fixed)
    }

    /// Whether it is known once a row starts, and stays as long as that start does.
    pub fn describes_start(&self) -> bool {
        matches!(self, Self::Key | Self::ValidFrom | Self::Number | Self::IsDeleted)
    }

    /// The group that the column is in. A key never changes, and is in none.
    pub fn group(&self) -> ColumnGroups {
        match self {
            Self::Key => ColumnGroups::NONE,
            Self::Tracked | Self::Hash => ColumnGroups::TRACKED,
            Self::Id => ColumnGroups::ID,
            Self::ValidFrom | Self::Number | Self::IsDeleted | Self::FromStart => ColumnGroups::START,
            Self::SurrogateKey => ColumnGroups::SURROGATE_KEYS,
            Self::ValidTo | Self::IsCurrent => ColumnGroups::END,
            Self::Untracked
            | Self::Overwrite
            | Self::Fixed
            | Self::Current(_)
            | Self::Previous(_)
            | Self::ChangedAt(_)
            | Self::LifeStart => ColumnGroups::MUTABLE,
        }
    }
}

/// A set of column groups. An edit names those that it changes, and the rest are left as stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnGroups(u8);

impl ColumnGroups {
    pub const NONE: Self = Self(0);
    pub const TRACKED: Self = Self(1);
    pub const ID: Self = Self(2);
    pub const START: Self = Self(4);
    pub const END: Self = Self(8);
    /// The columns that can change within a version.
    pub const MUTABLE: Self = Self(16);
    pub const SURROGATE_KEYS: Self = Self(32);

    /// Adds `other` if it is `wanted`.
    pub fn with(self, other: Self, wanted: bool) -> Self {
        if wanted { Self(self.0 | other.0) } else { self }
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
