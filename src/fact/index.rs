//! Finds the id that a dimension's key had at some time.
//!
//! The dimension's keys are divided into ranges. For a few keys of a range only their pages are read. Once more
//! are asked for, the whole range is read and stays in memory, as long as there is room.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::BinaryArray;
use arrow::datatypes::{DataType, Field, SchemaRef};
use itertools::Itertools;

use super::versions::{VERSION_BYTES, Versions};
use crate::dimension::{DimensionState, DimensionTable, live_ranges, read_columns};
use crate::error::Result;
use crate::model::sorted::{KeyRange, KeySelection, head_of, key_set};
use crate::rules::{AddedColumns, UNKNOWN_MEMBER_ID};

/// This many keys touch most of a range's pages.
const KEYS_FOR_WHOLE_RANGE: usize = 32;

pub struct VersionIndex {
    table: DimensionTable,
    state: DimensionState,
    added: AddedColumns,
    /// The key, the id and the validity.
    columns: SchemaRef,
    ranges: Vec<CachedRange>,
    /// The [`head_of`] each range's start, since numbers are searched faster than bytes.
    range_heads: Vec<u128>,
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
        let ranges = live_ranges(&table);
        Ok(Self {
            columns: Arc::new(table.schema().project(&indices)?),
            range_heads: ranges.iter().map(|range| head_of(&range.start)).collect(),
            ranges: ranges.into_iter().map(uncached).collect(),
            table,
            state,
            added,
            most_bytes,
            cached_bytes: AtomicUsize::new(0),
        })
    }

    /// About what all of a table's versions take in memory.
    pub fn bytes_of(table: &DimensionTable) -> usize {
        table.files().iter().map(|file| file.unmarked_rows() * VERSION_BYTES).sum()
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

    /// For each of the `keys`, its id at its time if it is in one of the `rows`. Else that of the unknown member.
    pub fn ids(
        &self,
        keys: &BinaryArray,
        times: &[i64],
        rows: impl Iterator<Item = u32>,
    ) -> Result<Vec<i64>> {
        let mut rows_by_range = vec![Vec::new(); self.ranges.len()];
        for row in rows {
            rows_by_range[self.range_of(keys.value(row as usize))].push(row);
        }
        let mut ids = vec![UNKNOWN_MEMBER_ID; times.len()];
        // Each thread starts elsewhere, so that two seldom read the same range at once.
        let thread = rayon::current_thread_index().unwrap_or(0);
        let first = thread * self.ranges.len() / rayon::current_num_threads();
        for (range, rows) in
            self.ranges.iter().zip(&rows_by_range).cycle().skip(first).take(self.ranges.len())
        {
            if rows.is_empty() {
                continue;
            }
            let versions = self.versions_of(range, keys, rows)?;
            for (&row, id) in rows.iter().zip(versions.ids(keys, times, rows)) {
                ids[row as usize] = id;
            }
        }
        Ok(ids)
    }

    fn range_of(&self, key: &[u8]) -> usize {
        let head = head_of(key);
        let last = self.range_heads.partition_point(|start| *start <= head) - 1;
        if self.range_heads[last] < head {
            return last;
        }
        self.ranges.partition_point(|range| *range.keys.start <= *key) - 1
    }

    /// At least those of the `keys` in these `rows`, which lie in `range`.
    fn versions_of(&self, range: &CachedRange, keys: &BinaryArray, rows: &[u32]) -> Result<Arc<Versions>> {
        if let Some(versions) = range.versions.get() {
            return Ok(versions.clone());
        }
        let asked_for = range.keys_asked_for.fetch_add(rows.len(), Ordering::Relaxed) + rows.len();
        if asked_for < KEYS_FOR_WHOLE_RANGE || self.cached_bytes.load(Ordering::Relaxed) >= self.most_bytes {
            let wanted = key_set(rows.iter().map(|&row| keys.value(row as usize)));
            return self.read(KeySelection::Keys(&wanted));
        }
        let versions = self.read(KeySelection::Range(&range.keys))?;
        if range.versions.set(versions.clone()).is_ok() {
            self.cached_bytes.fetch_add(versions.bytes(), Ordering::Relaxed);
        }
        Ok(versions)
    }

    fn read(&self, wanted: KeySelection) -> Result<Arc<Versions>> {
        let parts = read_columns(&self.table, &self.columns, &self.state.key, wanted)?;
        Versions::of(&parts, &self.added).map(Arc::new)
    }
}
