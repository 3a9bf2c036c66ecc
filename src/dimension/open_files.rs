//! Keeps open the files that span many shards, so that a merge reads each one's footer only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use arrow::array::{Array, BinaryArray};
use arrow::datatypes::SchemaRef;
use rayon::prelude::*;

use super::DimensionTable;
use super::shards::FileSizes;
use super::state::FileKind;
use crate::error::Result;
use crate::model::row_sizes::weight;
use crate::model::sorted::{KeyRange, KeySample, KeySelection, sample};
use crate::model::threads::lock;
use crate::rules::Layout;
use crate::storage::DataFile;

/// The keys of a recent file with up to this many rows stay in memory. Most shards then need not read it.
const MOST_KEPT_KEYS: usize = 32 << 10;
const SAMPLES_PER_FILE: usize = 512;

pub struct OpenFiles<'a> {
    table: &'a DimensionTable,
    key: Vec<String>,
    key_columns: SchemaRef,
    /// By their index among the table's files.
    opened: Mutex<HashMap<usize, Arc<OpenFile>>>,
}

pub struct OpenFile {
    pub data: DataFile,
    /// Those of its unmarked rows, if they are few.
    keys: Option<BinaryArray>,
}

impl OpenFile {
    pub fn may_hold(&self, wanted: KeySelection) -> bool {
        self.keys.as_ref().is_none_or(|keys| !wanted.rows_of(keys).is_empty())
    }
}

impl<'a> OpenFiles<'a> {
    pub fn new(table: &'a DimensionTable, layout: &Layout) -> Result<Self> {
        let indices = layout.key.iter().map(|name| layout.schema.index_of(name));
        let key_columns = Arc::new(layout.schema.project(&indices.collect::<Result<Vec<_>, _>>()?)?);
        Ok(Self { table, key: layout.key.clone(), key_columns, opened: Mutex::default() })
    }

    fn opened(&self) -> MutexGuard<'_, HashMap<usize, Arc<OpenFile>>> {
        lock(&self.opened)
    }

    pub fn get(&self, index: usize) -> Result<Arc<OpenFile>> {
        if let Some(file) = self.opened().get(&index) {
            return Ok(file.clone());
        }
        let entry = &self.table.files()[index];
        let mut file = OpenFile { data: self.table.open_file(&entry.file)?, keys: None };
        if entry.stats.kind == FileKind::Recent && entry.stats.rows <= MOST_KEPT_KEYS {
            file.data = file.data.fetch_whole()?;
            file.keys = Some(self.read_keys(&file.data)?);
        }
        let file = Arc::new(file);
        self.opened().insert(index, file.clone());
        Ok(file)
    }

    /// A recent file is one row group.
    fn read_keys(&self, recent: &DataFile) -> Result<BinaryArray> {
        let everything = KeyRange::default();
        Ok(recent.find(0, &self.key_columns, &self.key, KeySelection::Range(&everything))?.0.keys)
    }

    /// Closes the files that hold no key after `merged`.
    pub fn close_up_to(&self, merged: &KeyRange) {
        self.opened().retain(|&index, _| !merged.ends_after(&self.table.files()[index].stats.keys.max));
    }

    /// Keys that show how the rows of the recent files are spread, in order. Long rows count as several.
    pub fn sample_recent_keys(&self, sizes: FileSizes) -> Result<Vec<KeySample>> {
        let files = self.table.files().par_iter().enumerate();
        let recent = files.filter(|(_, file)| file.stats.kind == FileKind::Recent);
        let samples = recent.map(|(index, entry)| {
            let file = self.get(index)?;
            let row_bytes = file.data.text_bytes() / entry.stats.rows.max(1);
            let mut samples = self.sample_keys(&file)?;
            for sample in &mut samples {
                sample.rows =
                    weight(sample.rows, sample.rows * row_bytes, sizes.file_bytes / sizes.file_rows);
            }
            Ok(samples)
        });
        let mut samples = samples.collect::<Result<Vec<_>>>()?.concat();
        samples.sort_unstable();
        Ok(samples)
    }

    fn sample_keys(&self, recent: &OpenFile) -> Result<Vec<KeySample>> {
        let keys = match &recent.keys {
            Some(keys) => keys.clone(),
            None => match recent.data.sample_keys(&self.key_columns, &self.key)? {
                Some(samples) => return Ok(samples),
                None => self.read_keys(&recent.data)?,
            },
        };
        Ok(sample(&keys, keys.len().div_ceil(SAMPLES_PER_FILE).max(1)).collect())
    }
}
