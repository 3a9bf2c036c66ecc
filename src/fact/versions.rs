//! Finds the id that a dimension's key had at some time.
//!
//! The dimension's keys are divided into ranges. For a few keys of a range only their pages are read. Once more
//! are asked for, the whole range is read and stays in memory, as long as there is room.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, BinaryArray};
use arrow::datatypes::{DataType, Field, SchemaRef};
use itertools::Itertools;

use crate::dimension::{DimensionState, DimensionTable, live_ranges, read_columns};
use crate::error::Result;
use crate::model::arrays::value_at;
use crate::model::order::encode_rows;
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, key_groups, seek};
use crate::rules::{AddedColumns, UNKNOWN_MEMBER_ID};

/// This many keys touch most of a range's pages.
const KEYS_FOR_WHOLE_RANGE: usize = 32;
/// What a version takes in memory besides its key.
const VERSION_BYTES: usize = size_of::<Version>() + 2 * size_of::<u32>();

pub struct VersionIndex {
    table: DimensionTable,
    state: DimensionState,
    added: AddedColumns,
    /// The key, the id and the validity.
    columns: SchemaRef,
    ranges: Vec<CachedRange>,
    most_bytes: usize,
    cached_bytes: AtomicUsize,
}

struct CachedRange {
    keys: KeyRange,
    keys_asked_for: AtomicUsize,
    versions: OnceLock<Arc<Versions>>,
}

impl VersionIndex {
    /// It keeps about `most_bytes` in memory at most.
    pub fn new(table: DimensionTable, state: DimensionState, most_bytes: usize) -> Result<Self> {
        let added = state.rules.added_columns();
        let mut names: Vec<_> = state.key.iter().chain([&added.id]).collect();
        if added.keeps_history {
            names.extend([&added.valid_from, &added.valid_to]);
        }
        let indices: Vec<_> = names.into_iter().map(|name| table.schema().index_of(name)).try_collect()?;
        let uncached =
            |keys| CachedRange { keys, keys_asked_for: AtomicUsize::new(0), versions: OnceLock::new() };
        Ok(Self {
            columns: Arc::new(table.schema().project(&indices)?),
            ranges: live_ranges(&table).into_iter().map(uncached).collect(),
            table,
            state,
            added,
            most_bytes,
            cached_bytes: AtomicUsize::new(0),
        })
    }

    /// About what all of a table's versions take in memory.
    pub fn bytes_of(table: &DimensionTable) -> usize {
        let files = table.files().iter();
        files.map(|file| file.unmarked_rows() * (VERSION_BYTES + file.stats.keys.max.len())).sum()
    }

    pub fn expected_bytes(&self) -> usize {
        Self::bytes_of(&self.table).min(self.most_bytes)
    }

    pub fn table(&self) -> &DimensionTable {
        &self.table
    }

    pub fn state(&self) -> &DimensionState {
        &self.state
    }

    pub fn key_fields(&self) -> impl Iterator<Item = &Field> {
        self.columns.fields().iter().take(self.state.key.len()).map(AsRef::as_ref)
    }

    /// The type that validity is counted in. `None` in Types 1 and 3, where a key's id holds at any time.
    pub fn axis(&self) -> Option<&DataType> {
        self.columns.field_with_name(&self.added.valid_from).ok().map(Field::data_type)
    }

    /// The id of each of the sorted `keys` at its time, or that of the unknown member.
    pub fn ids(&self, keys: &BinaryArray, times: &[i64]) -> Result<Vec<i64>> {
        let mut ids = vec![UNKNOWN_MEMBER_ID; keys.len()];
        // Each thread starts elsewhere, so that two seldom read the same range at once.
        let thread = rayon::current_thread_index().unwrap_or(0);
        let first = thread * self.ranges.len() / rayon::current_num_threads();
        for range in self.ranges.iter().cycle().skip(first).take(self.ranges.len()) {
            let rows = range.keys.rows_of(keys);
            if rows.is_empty() {
                continue;
            }
            let versions = self.versions_of(range, &keys.slice(rows.start, rows.len()))?;
            let mut index = 0;
            for row in rows {
                index = seek(&versions.keys, index, keys.value(row));
                if index < versions.keys.len() && versions.keys.value(index) == keys.value(row) {
                    ids[row] = versions.id_at(index, times[row]);
                }
            }
        }
        Ok(ids)
    }

    /// At least those of the `keys`, which lie in `range`.
    fn versions_of(&self, range: &CachedRange, keys: &BinaryArray) -> Result<Arc<Versions>> {
        if let Some(versions) = range.versions.get() {
            return Ok(versions.clone());
        }
        let asked_for = range.keys_asked_for.fetch_add(keys.len(), Ordering::Relaxed) + keys.len();
        if asked_for < KEYS_FOR_WHOLE_RANGE || self.cached_bytes.load(Ordering::Relaxed) >= self.most_bytes {
            return self.read(KeySelection::Keys(keys));
        }
        let versions = self.read(KeySelection::Range(&range.keys))?;
        if range.versions.set(versions.clone()).is_ok() {
            self.cached_bytes.fetch_add(versions.bytes(), Ordering::Relaxed);
        }
        Ok(versions)
    }

    fn read(&self, wanted: KeySelection) -> Result<Arc<Versions>> {
        let rows = read_columns(&self.table, &self.columns, &self.state.key, wanted)?;
        Versions::of(&rows, &self.added).map(Arc::new)
    }
}

/// An id, and the first and last instant that it stands for.
struct Version {
    id: i64,
    first: i64,
    last: i64,
}

/// The versions of some keys.
struct Versions {
    /// Sorted and distinct.
    keys: BinaryArray,
    /// Where each key's versions begin, and at last where they all end.
    offsets: Vec<u32>,
    /// Each key's in order of time.
    versions: Vec<Version>,
}

impl Versions {
    fn of(rows: &SortedBatch, added: &AddedColumns) -> Result<Self> {
        let ids = added.ids(&rows.batch)?;
        let mut versions: Vec<_> =
            ids.values().iter().map(|&id| Version { id, first: i64::MIN, last: i64::MAX }).collect();
        if let Some(ends) = added.ends(&rows.batch)? {
            let starts = added.starts(&rows.batch)?;
            for (row, version) in versions.iter_mut().enumerate() {
                version.first = starts.value(row);
                version.last = value_at(&ends, row).map_or(i64::MAX, |end| end.saturating_sub(1));
            }
        }
        let mut offsets = vec![0];
        for of_key in key_groups(&rows.keys) {
            offsets.push(of_key.end as u32);
            versions[of_key].sort_unstable_by_key(|version| version.first);
        }
        let keys = encode_rows(offsets.len() - 1, |out, index| {
            out.extend_from_slice(rows.keys.value(offsets[index] as usize));
        })?;
        Ok(Self { keys, offsets, versions })
    }

    fn bytes(&self) -> usize {
        self.keys.value_data().len() + self.versions.len() * VERSION_BYTES
    }

    /// Of the key at this index.
    fn id_at(&self, index: usize, time: i64) -> i64 {
        let of_key = &self.versions[self.offsets[index] as usize..self.offsets[index + 1] as usize];
        let begun = &of_key[..of_key.partition_point(|version| version.first <= time)];
        begun.last().filter(|version| time <= version.last).map_or(UNKNOWN_MEMBER_ID, |version| version.id)
    }
}
