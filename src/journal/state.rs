//! What a journal records about itself and its files. The serialized names are part of the storage format.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::archive::Archive;
use super::extract_files::{ExtractFile, RepeatedExtract};
use super::joined::JoinedState;
use super::key_sizes::{LargeKey, is_uneven, large_keys};
use super::owner::Owner;
use crate::error::Result;
use crate::model::arrays::{byte_size, integers};
use crate::model::bounds::Bounds;
use crate::model::change::{ChangeColumns, END, END_NOT_SENT, Truncate};
use crate::model::order::OrderedBytes;
use crate::model::sorted::{KeySelection, SortedBatch, compare};
use crate::source::SourcePosition;
use crate::storage::{FileRef, HasSidecars, Location, TableFile, Uploads};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JournalState {
    /// Tells this journal from one that was made anew in its place.
    pub id: String,
    /// The project that fills it.
    pub owner: Option<Owner>,
    /// Rises when journaled changes are altered, which obliges each dimension to replay them.
    pub revision: u64,
    #[serde(rename = "position")]
    pub last_change_id: i64,
    pub rows: u64,
    pub key: Vec<String>,
    /// The feed's options that order its changes, as text.
    pub order: String,
    /// The sidecar that lists the source's files that were read.
    pub ledger: Option<String>,
    /// The sidecars with the changes to that list, newest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ledger_updates: Vec<String>,
    /// How far a live source has been read.
    pub source: Option<SourcePosition>,
    /// The sidecar with the hashes of the rows that polling will read again.
    pub polled_rows: Option<String>,
    /// How many `epochs` the feed had at the last load.
    pub epochs: usize,
    pub is_bootstrapped: bool,
    /// The latest time in the bootstrap.
    pub bootstrap_time: Option<i64>,
    /// The feed's options that say what a record means, as of the last load.
    pub meaning: BTreeMap<String, String>,
    pub truncates: Vec<Truncate>,
    /// The time of each extract, and how many source columns the journal had with it.
    pub extracts: BTreeMap<i64, usize>,
    /// For each of those that had a `scope`: the sidecar with the hashes of its values there.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extract_scopes: BTreeMap<i64, String>,
    /// With `scope` or `extract_by`: the files that held the extracts, in the order of their loads.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub extract_files: Vec<ExtractFile>,
    /// The files that had a whole extract of a known time, and changed nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repeated_extracts: Vec<RepeatedExtract>,
    /// Where the log's state lacks the earlier entries of the truncates, extracts, scopes and extract files.
    #[serde(skip_serializing_if = "Archive::is_empty")]
    pub archived_truncates: Archive,
    #[serde(skip_serializing_if = "Archive::is_empty")]
    pub archived_extracts: Archive,
    #[serde(skip_serializing_if = "Archive::is_empty")]
    pub archived_scopes: Archive,
    #[serde(skip_serializing_if = "Archive::is_empty")]
    pub archived_extract_files: Archive,
    /// The source table that the records named, if they did.
    pub source_table: Option<String>,
    /// The source's columns that `exclude` has dropped.
    pub excluded: Vec<String>,
    /// The columns that the last extract to be loaded lacked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing_columns: Vec<String>,
    /// The sidecars that make up `rejects.<feed>`.
    pub rejects: Vec<FileRef>,
    /// The last few commits of changes, newest last.
    pub loads: Vec<RecentLoad>,
    /// The `rename` in force, which stored columns have been brought in line with.
    pub renamed: BTreeMap<String, String>,
    /// The last change id when all runs were last merged into one.
    #[serde(rename = "merged")]
    pub merged_until: i64,
    pub thinned: Option<Thinned>,
    pub erasures: Erasures,
    /// Only in the journal of a joined dimension.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub joined: Option<JoinedState>,
}

impl HasSidecars for JournalState {
    fn sidecars_mut(&mut self) -> Vec<&mut String> {
        let tables = self.rejects.iter_mut().chain(&mut self.erasures.keys).map(|file| &mut file.name);
        let scopes_of_files = self.extract_files.iter_mut().map(|file| &mut file.sidecar);
        let scopes = self.extract_scopes.values_mut().chain(scopes_of_files);
        let ledger = self.ledger.iter_mut().chain(&mut self.ledger_updates);
        let archives = [
            &mut self.archived_truncates,
            &mut self.archived_extracts,
            &mut self.archived_scopes,
            &mut self.archived_extract_files,
        ];
        let archives = archives.into_iter().flat_map(Archive::sidecars_mut);
        tables.chain(ledger).chain(&mut self.polled_rows).chain(scopes).chain(archives).collect()
    }

    fn store(&mut self, uploads: &Uploads) -> Result<String> {
        let mut stored = self.clone();
        stored.truncates = stored.archived_truncates.store(stored.truncates, uploads)?;
        stored.extracts = stored.archived_extracts.store(stored.extracts, uploads)?;
        stored.extract_scopes = stored.archived_scopes.store(stored.extract_scopes, uploads)?;
        stored.extract_files = stored.archived_extract_files.store(stored.extract_files, uploads)?;
        let text = serde_json::to_string(&stored)?;
        self.archived_truncates = stored.archived_truncates;
        self.archived_extracts = stored.archived_extracts;
        self.archived_scopes = stored.archived_scopes;
        self.archived_extract_files = stored.archived_extract_files;
        Ok(text)
    }

    fn complete(mut self, location: &Location) -> Result<Self> {
        self.truncates = self.archived_truncates.read(self.truncates, location)?;
        self.extracts = self.archived_extracts.read(self.extracts, location)?;
        self.extract_scopes = self.archived_scopes.read(self.extract_scopes, location)?;
        self.extract_files = self.archived_extract_files.read(self.extract_files, location)?;
        Ok(self)
    }
}

/// What `retain` has dropped.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Thinned {
    /// The last change that was old enough.
    #[serde(rename = "position")]
    pub last_change_id: i64,
    /// The greatest sequence and time among the changes that were dropped.
    pub sequence: OrderedBytes,
    pub time: i64,
    /// The columns that no dimension read the last time.
    pub ignored: Vec<String>,
    /// Those that no dimension read at any of the times.
    pub lost: BTreeSet<String>,
}

impl Thinned {
    pub fn has_dropped_any(&self) -> bool {
        self.time > i64::MIN
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Erasures {
    /// Rises with each, which obliges the dimensions and the feeds that this one owns to follow.
    pub count: u64,
    /// The sidecars with the hashes of the keys.
    pub keys: Vec<FileRef>,
    /// The changes up to this id have been searched for what `on_delete` and `owned_by` erase.
    #[serde(rename = "checked")]
    pub searched_until: i64,
    /// Those two options at that search, as text.
    #[serde(default)]
    pub options: String,
    /// The owner's count of erasures at that search.
    pub owner_count: u64,
    /// The count after the last erasure that wrote inherited values into the changes of other keys.
    #[serde(default)]
    pub last_with_successors: u64,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct RecentLoad {
    pub loaded_at: i64,
    pub files: u64,
    pub changes: u64,
    pub rejects: u64,
}

impl RecentLoad {
    /// A commit that only moves the source's position on is no load to list.
    pub fn is_empty(&self) -> bool {
        self.files + self.changes + self.rejects == 0
    }
}

pub type JournalFile = TableFile<FileStats>;

/// What lets a read skip a file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileStats {
    pub rows: usize,
    /// The size of the rows in memory.
    pub bytes: usize,
    pub keys: Bounds<OrderedBytes>,
    pub ids: Bounds<i64>,
    pub sequences: Bounds<OrderedBytes>,
    pub times: Bounds<i64>,
    pub loaded_at: Bounds<i64>,
    /// Whether a key change in it needs values from its old key.
    #[serde(rename = "has_heirs")]
    pub inherits_values: bool,
    /// Of the changes that have an `end`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends: Option<Bounds<i64>>,
    /// Whether some of its keys have far longer rows than the average.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_uneven: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub large_keys: Vec<LargeKey>,
}

impl FileStats {
    /// `rows` must not be empty.
    pub fn of(rows: &SortedBatch) -> Result<Self> {
        let changes = ChangeColumns::of(&rows.batch)?;
        let bounds = |values: &[i64]| Bounds::of_integers(values).unwrap_or(Bounds { min: 0, max: 0 });
        let sequences = (0..changes.len()).map(|row| changes.sequences.value(row));
        let (min, max) = sequences.minmax_by(|a, b| compare(a, b)).into_option().unwrap_or_default();
        Ok(Self {
            rows: rows.len(),
            bytes: byte_size(&rows.batch),
            keys: Bounds { min: rows.keys.value(0).into(), max: rows.keys.value(rows.len() - 1).into() },
            ids: bounds(changes.ids.values()),
            sequences: Bounds { min: min.into(), max: max.into() },
            times: bounds(changes.times.values()),
            loaded_at: bounds(changes.loaded_at.values()),
            inherits_values: changes.inheriting_rows().next().is_some(),
            ends: bounds_of_ends(rows)?,
            is_uneven: is_uneven(rows),
            large_keys: large_keys(rows),
        })
    }

    pub fn may_hold(&self, wanted: KeySelection) -> bool {
        wanted.overlaps(&self.keys.min, &self.keys.max)
    }
}

fn bounds_of_ends(rows: &SortedBatch) -> Result<Option<Bounds<i64>>> {
    let Some(ends) = rows.batch.column_by_name(END) else { return Ok(None) };
    let bounds = integers(ends)?.iter().flatten().filter(|&end| end != END_NOT_SENT).minmax();
    Ok(bounds.into_option().map(Bounds::from))
}
