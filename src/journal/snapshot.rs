//! Reads a journal's changes back by key.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::{Schema, SchemaRef};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::columns::place_of;
use super::extract_files::{ExtractFile, ScopeAtTime};
use super::state::{FileStats, JournalFile, JournalState};
use crate::error::Result;
use crate::model::arrays::{column, integers};
use crate::model::change::{CHANGE_ID, LINE, LOADED_AT, ORIGIN, Truncate};
use crate::model::order::describe;
use crate::model::row_sizes::weight;
use crate::model::sorted::{KeyRange, KeySample, KeySelection, SortedBatch, cuts, sample, sample_by_weight};
use crate::storage::{DataFile, FileRef, Location, sidecar};

const SAMPLES_PER_RANGE: usize = 256;
const MOST_ROWS_PER_SAMPLE: usize = 512;

/// One file's worth of changes, sorted by key: in that file, in memory, or both.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Segment {
    stats: FileStats,
    file: Option<FileRef>,
    #[serde(skip)]
    rows: Option<SortedBatch>,
}

impl Segment {
    pub(super) fn of_file(file: &JournalFile) -> Self {
        Self { stats: file.stats.clone(), file: Some(file.file.clone()), rows: None }
    }

    pub(super) fn in_memory(rows: SortedBatch, stats: FileStats, file: Option<FileRef>) -> Self {
        Self { stats, file, rows: Some(rows) }
    }

    pub fn stats(&self) -> &FileStats {
        &self.stats
    }

    pub fn file(&self) -> Option<&FileRef> {
        self.file.as_ref()
    }
}

/// A journal's changes as of one commit, or a part of them. It cannot change the journal.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JournalSnapshot {
    location: Location,
    schema: SchemaRef,
    state: Arc<JournalState>,
    segments: Vec<Arc<Segment>>,
    /// Changes with other ids are left out.
    ids: RangeInclusive<i64>,
}

impl JournalSnapshot {
    pub(super) fn new(
        location: &Location,
        schema: &SchemaRef,
        state: JournalState,
        segments: Vec<Segment>,
    ) -> Self {
        Self {
            location: location.clone(),
            schema: schema.clone(),
            state: Arc::new(state),
            segments: segments.into_iter().map(Arc::new).collect(),
            ids: i64::MIN..=i64::MAX,
        }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Blank if the journal is yet to be made.
    pub fn state(&self) -> &JournalState {
        &self.state
    }

    pub fn exists(&self) -> bool {
        !self.state.id.is_empty()
    }

    pub fn key(&self) -> &[String] {
        &self.state.key
    }

    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().map(Arc::as_ref)
    }

    pub fn stats(&self) -> impl Iterator<Item = &FileStats> {
        self.segments().map(Segment::stats)
    }

    pub fn truncates(&self) -> impl Iterator<Item = &Truncate> {
        self.state.truncates.iter().filter(|truncate| self.ids.contains(&truncate.id))
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub fn rows(&self) -> usize {
        self.stats().map(|stats| stats.rows).sum()
    }

    /// What the changes take in memory.
    pub fn bytes(&self) -> usize {
        self.stats().map(|stats| stats.bytes).sum()
    }

    pub fn bytes_per_row(&self) -> usize {
        self.bytes().div_ceil(self.rows().max(1)).max(1)
    }

    /// Only the segments that are `wanted`.
    pub fn only(&self, wanted: impl Fn(&Segment) -> bool) -> Self {
        Self {
            location: self.location.clone(),
            schema: self.schema.clone(),
            state: self.state.clone(),
            segments: self.segments.iter().filter(|segment| wanted(segment)).cloned().collect(),
            ids: self.ids.clone(),
        }
    }

    /// An empty journal with the same columns, which keeps out the same keys.
    pub fn without_changes(&self) -> Self {
        let state = JournalState { thinned: None, ..JournalState::clone(&self.state) };
        Self::new(&self.location, &self.schema, state, Vec::new())
    }

    /// Only the files whose names are `wanted`.
    pub(super) fn only_files(&self, wanted: impl Fn(&str) -> bool) -> Self {
        self.only(|segment| segment.file.as_ref().is_some_and(|file| wanted(&file.name)))
    }

    /// Only the changes up to and including this id.
    pub fn until(&self, id: i64) -> Self {
        Self {
            ids: *self.ids.start()..=id.min(*self.ids.end()),
            ..self.only(|segment| segment.stats.ids.min <= id)
        }
    }

    /// Only the changes after this id.
    pub fn after(&self, id: i64) -> Self {
        Self {
            ids: (id + 1).max(*self.ids.start())..=*self.ids.end(),
            ..self.only(|segment| segment.stats.ids.max > id)
        }
    }

    /// These changes together with those of `other`, under its columns.
    pub fn together_with(&self, other: &Self) -> Self {
        Self { segments: [&self.segments[..], &other.segments[..]].concat(), ..other.clone() }
    }

    /// The key's columns and those in `names`.
    pub fn columns(&self, names: &[&str]) -> Result<SchemaRef> {
        let names = self.key().iter().map(String::as_str).chain(names.iter().copied());
        let fields = names.map(|name| Ok(self.schema.field_with_name(name)?.clone()));
        Ok(Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?)))
    }

    /// The changes of the `wanted` keys in one segment, with the columns of `schema`; `None` if there are none.
    pub fn read_segment(
        &self,
        segment: &Segment,
        schema: &SchemaRef,
        wanted: KeySelection,
    ) -> Result<Option<SortedBatch>> {
        if !segment.stats.may_hold(wanted) {
            return Ok(None);
        }
        let found = if let Some(rows) = &segment.rows {
            match wanted {
                KeySelection::Range(range) => rows.within(range),
                KeySelection::Keys(_) => Some(rows.take(&UInt32Array::from(wanted.rows_of(&rows.keys)))?),
            }
        } else if let Some(file) = &segment.file {
            Some(DataFile::open(&self.location, file)?.find(0, schema, self.key(), wanted)?.0)
        } else {
            None
        };
        let Some(rows) = found else { return Ok(None) };
        let mut rows = rows.with_columns(schema)?;
        if !self.ids.contains(&segment.stats.ids.min) || !self.ids.contains(&segment.stats.ids.max) {
            let ids = integers(column(&rows.batch, CHANGE_ID)?)?;
            rows = rows.filter(|row| self.ids.contains(&ids.value(row)))?;
        }
        Ok(if rows.len() > 0 { Some(rows) } else { None })
    }

    /// The changes of the `wanted` keys, as one part for each segment that has any.
    pub fn read_parts(&self, schema: &SchemaRef, wanted: KeySelection) -> Result<Vec<SortedBatch>> {
        let segments: Vec<_> = self.segments().filter(|segment| segment.stats.may_hold(wanted)).collect();
        let parts =
            segments.par_iter().with_max_len(1).map(|segment| self.read_segment(segment, schema, wanted));
        parts.filter_map(Result::transpose).collect()
    }

    /// The changes of the `wanted` keys, in key order.
    pub fn read(&self, schema: &SchemaRef, wanted: KeySelection) -> Result<SortedBatch> {
        SortedBatch::merge(schema, &self.read_parts(schema, wanted)?)
    }

    /// Calls `find` on each segment's changes, with the key and the `columns`, and collects what it returns.
    pub fn search<T: Send>(
        &self,
        columns: &[&str],
        find: impl Fn(&Segment, &SortedBatch) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        let everything = KeyRange::default();
        let found = self.segments.par_iter().map(|segment| {
            match self.read_segment(segment, &self.columns(columns)?, KeySelection::Range(&everything))? {
                Some(rows) => find(segment, &rows),
                None => Ok(Vec::new()),
            }
        });
        Ok(found.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Whether no two segments have a key in common.
    pub fn is_one_run(&self) -> bool {
        let mut bounds: Vec<_> = self.stats().map(|stats| &stats.keys).collect();
        bounds.sort();
        bounds.is_sorted_by(|a, b| a.max < b.min)
    }

    /// Keys that show how the changes are spread, to within about `rows` changes of the average size.
    pub fn sample_keys(&self, rows: usize) -> Result<Vec<KeySample>> {
        self.sample_keys_by_weight(rows, self.bytes_per_row())
    }

    /// The same, where long changes count for their [`weight`] among those of `row_bytes`.
    pub fn sample_keys_by_weight(&self, rows: usize, row_bytes: usize) -> Result<Vec<KeySample>> {
        let whole_segment = |stats: &FileStats| KeySample {
            key: stats.keys.min.clone(),
            rows: weight(stats.rows, stats.bytes, row_bytes),
        };
        let mut samples: Vec<_> = self.stats().map(whole_segment).collect();
        let total: usize = samples.iter().map(|sample| sample.rows).sum();
        let has_small_segments = samples.iter().all(|sample| sample.rows <= rows);
        if total > rows && !(has_small_segments && self.is_one_run()) {
            // A few changes too many do no harm, and their ids need not be read.
            let whole_segments = Self { ids: i64::MIN..=i64::MAX, ..self.clone() };
            let step = rows.div_ceil(SAMPLES_PER_RANGE).clamp(1, MOST_ROWS_PER_SAMPLE);
            let of_segments = self
                .segments
                .par_iter()
                .map(|segment| whole_segments.sample_segment(segment, step, row_bytes));
            samples = of_segments.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        }
        samples.par_sort_unstable();
        Ok(samples)
    }

    /// Only an uneven segment is read whole. Of the others, the keys and the average size say enough.
    fn sample_segment(&self, segment: &Segment, step: usize, row_bytes: usize) -> Result<Vec<KeySample>> {
        let stats = &segment.stats;
        let schema = if stats.is_uneven { self.schema.clone() } else { self.columns(&[])? };
        let Some(rows) = self.read_segment(segment, &schema, KeySelection::Range(&KeyRange::default()))?
        else {
            return Ok(Vec::new());
        };
        if stats.is_uneven {
            return Ok(sample_by_weight(&rows, step, row_bytes));
        }
        let total_weight = weight(stats.rows, stats.bytes, row_bytes);
        let samples = sample(&rows.keys, (step * stats.rows).div_ceil(total_weight));
        Ok(samples
            .map(|sample| KeySample { rows: sample.rows * total_weight / stats.rows, ..sample })
            .collect())
    }

    /// Ranges that cover all keys, and that each hold about `rows` changes of the average size.
    pub fn key_ranges(&self, rows: usize) -> Result<Vec<KeyRange>> {
        Ok(KeyRange::between(cuts(&self.sample_keys(rows)?, rows)))
    }

    /// The file whose rows are the very arrays of `changes`, so that its column chunks can be copied.
    pub fn file_with_arrays_of(&self, changes: &RecordBatch) -> Result<Option<DataFile>> {
        let ids = column(changes, CHANGE_ID)?;
        for segment in self.segments() {
            if let Some(rows) = &segment.rows
                && let Some(file) = &segment.file
                && Arc::ptr_eq(column(&rows.batch, CHANGE_ID)?, ids)
            {
                return DataFile::open(&self.location, file)?.fetch_whole().map(Some);
            }
        }
        Ok(None)
    }

    /// A line for a message that names a key and where its first few changes came from.
    pub fn describe_places_of(&self, key: &[u8]) -> Result<String> {
        Ok(format!("\n  key {} at {}", describe(key), self.places_of(key)?.join("; ")))
    }

    /// Where the first few changes of a key came from.
    pub fn places_of(&self, key: &[u8]) -> Result<Vec<String>> {
        const SHOWN_PLACES: usize = 5;
        let rows = self.read(&self.columns(&[ORIGIN, LINE])?, KeySelection::Range(&KeyRange::of(key)))?;
        let mut places: Vec<_> = (0..rows.len()).map(|row| place_of(&rows.batch, row)).collect();
        places.sort_by(|a, b| natord::compare(a, b));
        places.dedup();
        places.truncate(SHOWN_PLACES);
        Ok(places)
    }

    /// The hashes of the values that the extract at `time` had in the columns of `scope`, if the feed had any.
    pub fn scope_of_extract(&self, time: i64) -> Result<Option<BTreeSet<u64>>> {
        self.state
            .extract_scopes
            .get(&time)
            .map(|name| sidecar::read_numbers(&self.location, name))
            .transpose()
    }

    pub fn scopes_in_file(&self, file: &ExtractFile) -> Result<Vec<ScopeAtTime>> {
        file.read(&self.location)
    }

    /// The id of the last change that had been loaded by `time`.
    pub fn last_change_id_at(&self, time: i64) -> Result<i64> {
        let loaded_whole =
            self.stats().filter(|stats| stats.loaded_at.max <= time).map(|stats| stats.ids.max);
        let loaded_partly =
            self.only(|segment| (segment.stats.loaded_at.min..segment.stats.loaded_at.max).contains(&time));
        let last_ids = loaded_partly.search(&[CHANGE_ID, LOADED_AT], |_, rows| {
            let ids = integers(column(&rows.batch, CHANGE_ID)?)?;
            let load_times = integers(column(&rows.batch, LOADED_AT)?)?;
            let known = (0..rows.len()).filter(|&row| load_times.value(row) <= time);
            Ok(Vec::from_iter(known.map(|row| ids.value(row)).max()))
        })?;
        Ok(loaded_whole.chain(last_ids).max().unwrap_or(0))
    }

    /// Whether any of the changes was loaded after `time`.
    pub fn has_loaded_after(&self, time: i64) -> Result<bool> {
        let recent = self.only(|segment| segment.stats.loaded_at.max > time);
        let found = recent.search(&[CHANGE_ID, LOADED_AT], |_, rows| {
            let load_times = integers(column(&rows.batch, LOADED_AT)?)?;
            Ok(vec![load_times.values().iter().any(|loaded_at| *loaded_at > time)])
        })?;
        Ok(found.contains(&true))
    }
}
