//! What a dimension records about itself and its files. The serialized names are part of the storage format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Pending;
use super::id_log::IdLogEntry;
use crate::model::bounds::Bounds;
use crate::model::order::OrderedBytes;
use crate::model::sorted::KeySelection;
use crate::rules::Rules;
use crate::storage::{FileRef, HasSidecars, TableFile};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DimensionState {
    /// The journal that the table was built from, with its revision and the last change that the table reflects.
    #[serde(rename = "journal")]
    pub journal_id: String,
    pub revision: u64,
    #[serde(rename = "position")]
    pub last_change_id: i64,
    /// The time of the load that brought the journal there. After a RESTORE, other changes get the same ids.
    #[serde(default)]
    pub loaded_at: Option<i64>,
    pub key: Vec<String>,
    pub rules: Rules,
    /// If the rules read variables, a short hash of what they come to. It shows that a value has changed.
    #[serde(default)]
    pub variables: Option<u32>,
    pub updated_at: i64,
    /// The sidecars that make up `moves.<dimension>`.
    pub moves: Vec<FileRef>,
    /// The journal's count of erasures that the table reflects.
    #[serde(default)]
    pub erasures: u64,
    /// Rises when the table changes other than through new changes: by other rules, a retraction or an erasure.
    #[serde(default)]
    pub generation: u64,
    /// Whether a load has said that deletion vectors would save it much copying.
    #[serde(default)]
    pub has_suggested_vectors: bool,
    /// `None` if the table reflects every change up to its position, and every end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Pending>,
    /// See [`Layout::derived_from`](crate::rules::Layout::derived_from).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub derived_from: Vec<String>,
    /// How often the table has been written anew, which may give other ids from the same journal and rules.
    #[serde(default)]
    pub rewrites: u64,
    /// Oldest first. It is kept only while a fact table refers to this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub id_log: Vec<IdLogEntry>,
    /// In a fact table, the [`content_hash`](Self::content_hash) of each dimension that it took its ids from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dimensions: BTreeMap<String, u64>,
}

impl DimensionState {
    /// The table reflects nothing that takes effect after this.
    pub fn horizon(&self) -> i64 {
        self.pending.map_or(i64::MAX, |pending| pending.horizon)
    }
}

impl HasSidecars for DimensionState {
    fn sidecars_mut(&mut self) -> Vec<&mut String> {
        let id_log = self.id_log.iter_mut().flat_map(|entry| &mut entry.file);
        self.moves.iter_mut().map(|file| &mut file.name).chain(id_log).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    Live,
    History,
    /// Holds current rows that belong in live files. Only a table with deletion vectors has any.
    Recent,
    /// Holds only the row for facts that match no version.
    UnknownMember,
}

pub type DimensionFile = TableFile<FileStats>;

impl DimensionFile {
    /// What an average row takes in the file.
    pub fn stored_row_bytes(&self) -> usize {
        self.file.size as usize / self.stats.rows.max(1)
    }

    pub fn unmarked_rows(&self) -> usize {
        self.stats.rows.saturating_sub(self.file.marked_rows())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileStats {
    pub kind: FileKind,
    /// No key in the file is outside these.
    pub keys: Bounds<OrderedBytes>,
    /// These counts include the rows that a deletion vector marks.
    pub rows: usize,
    pub closed: usize,
    /// The rows after the first row group.
    pub appended: usize,
    /// The last change that the table reflected when the file was written, if that is known.
    #[serde(default, rename = "position", skip_serializing_if = "Option::is_none")]
    pub last_change_id: Option<i64>,
}

impl FileStats {
    pub fn may_hold(&self, wanted: KeySelection) -> bool {
        self.kind != FileKind::UnknownMember && wanted.overlaps(&self.keys.min, &self.keys.max)
    }

    /// How many rows a compaction would put in a better place.
    pub fn misplaced_rows(&self) -> usize {
        self.closed.max(self.appended)
    }
}
