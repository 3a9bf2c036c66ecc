//! The rows that a load marks as deleted, from the shards that find them to the commit's deletion vectors.

use std::collections::HashMap;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::state::DimensionFile;
use crate::error::Result;
use crate::storage::{DataFile, DeletionVector, Uploads};

/// By each file's name, all its marked rows, earlier ones included.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(into = "HashMap<String, Vec<u32>>", from = "HashMap<String, Vec<u32>>")]
pub struct Marks(HashMap<String, RoaringBitmap>);

impl Marks {
    pub fn add(&mut self, file: &DataFile, group: usize, rows: impl Iterator<Item = u32>) {
        let first_row = file.first_row(group);
        let mut rows = rows.map(|row| first_row + row).peekable();
        if rows.peek().is_some() {
            self.0.entry(file.name().into()).or_insert_with(|| file.marked().clone()).extend(rows);
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for (name, rows) in &other.0 {
            *self.0.entry(name.clone()).or_default() |= rows;
        }
    }

    /// Of the files that get new marks.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// `file` as it will be.
    pub fn applied_to(&self, file: DataFile) -> DataFile {
        match self.0.get(file.name()) {
            Some(marked) => file.with_marked(marked.clone()),
            None => file,
        }
    }

    /// How many rows of `file` will still count.
    pub fn unmarked_rows(&self, file: &DimensionFile) -> usize {
        match self.0.get(file.name()) {
            Some(marked) => file.stats.rows - marked.len() as usize,
            None => file.unmarked_rows(),
        }
    }

    /// Writes the deletion vectors of those `files` that get new marks and have rows left, and returns them.
    pub fn write<'a>(
        mut self,
        files: impl Iterator<Item = &'a DimensionFile>,
        uploads: &Uploads,
    ) -> Result<Vec<DimensionFile>> {
        let files: Vec<_> =
            files.filter(|file| self.0.contains_key(file.name()) && self.unmarked_rows(file) > 0).collect();
        let marks = files.iter().filter_map(|file| self.0.remove(file.name())).collect();
        let with_vectors = files.into_iter().zip(DeletionVector::write_all(uploads, marks)?);
        with_vectors.map(|(file, vector)| file.with_deletion_vector(vector, file.stats.rows)).collect()
    }
}

impl From<Marks> for HashMap<String, Vec<u32>> {
    fn from(marks: Marks) -> Self {
        marks.0.into_iter().map(|(name, rows)| (name, rows.into_iter().collect())).collect()
    }
}

impl From<HashMap<String, Vec<u32>>> for Marks {
    fn from(marks: HashMap<String, Vec<u32>>) -> Self {
        Self(marks.into_iter().map(|(name, rows)| (name, rows.into_iter().collect())).collect())
    }
}
