//! The rows that a load marks as deleted, from the shards that find them to the commit's deletion vectors.

use std::collections::HashMap;

use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use super::DimensionTable;
use super::state::DimensionFile;
use crate::error::Result;
use crate::storage::{DataFile, DeletionVector, Uploads};

/// By each file's name, rows counted from its start.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct NewMarks(HashMap<String, Vec<u32>>);

impl NewMarks {
    pub fn add(&mut self, file: &DataFile, group: usize, rows: impl Iterator<Item = u32>) {
        let first_row = file.first_row(group);
        let mut rows = rows.map(|row| first_row + row).peekable();
        if rows.peek().is_some() {
            self.0.entry(file.name().into()).or_default().extend(rows);
        }
    }

    /// `file` as it will be with these marks.
    pub fn applied_to(&self, file: &DataFile) -> DataFile {
        let mut marked = file.marked().clone();
        marked.extend(self.0.get(file.name()).into_iter().flatten());
        file.clone().with_marked(marked)
    }
}

/// The files that get new marks, each with all that it then has.
pub struct MarkedFiles<'a>(HashMap<&'a str, (&'a DimensionFile, RoaringBitmap)>);

impl<'a> MarkedFiles<'a> {
    pub fn new<'m>(table: &'a DimensionTable, marks: impl Iterator<Item = &'m NewMarks>) -> Result<Self> {
        let mut new_rows: HashMap<&str, RoaringBitmap> = HashMap::new();
        for (name, rows) in marks.flat_map(|marks| &marks.0) {
            new_rows.entry(name).or_default().extend(rows);
        }
        let files = table.files().par_iter().filter(|file| new_rows.contains_key(file.name()));
        let marked = files.map(|file| {
            let mut rows = new_rows[file.name()].clone();
            if let Some(vector) = &file.file.deletion_vector {
                rows |= vector.read(table.location(), file.name())?;
            }
            Ok((file.name(), (file, rows)))
        });
        Ok(Self(marked.collect::<Result<_>>()?))
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }

    /// How many rows of any of the table's files will still count.
    pub fn unmarked_rows(&self, file: &DimensionFile) -> usize {
        match self.0.get(file.name()) {
            Some((_, marked)) => file.stats.rows - marked.len() as usize,
            None => file.unmarked_rows(),
        }
    }

    /// `file` as it will be.
    pub fn applied_to(&self, file: DataFile) -> DataFile {
        match self.0.get(file.name()) {
            Some((_, marked)) => file.with_marked(marked.clone()),
            None => file,
        }
    }

    /// Writes the deletion vectors of the files that `stay` and have rows left, and returns those files.
    pub fn write(self, stay: impl Fn(&str) -> bool, uploads: &Uploads) -> Result<Vec<DimensionFile>> {
        let remaining = self
            .0
            .into_values()
            .filter(|(file, marked)| stay(file.name()) && (marked.len() as usize) < file.stats.rows);
        let (files, marks): (Vec<_>, Vec<_>) = remaining.unzip();
        let vectors = DeletionVector::write_all(uploads, marks)?;
        let with_vectors = files.into_iter().zip(vectors);
        with_vectors.map(|(file, vector)| file.with_deletion_vector(vector, file.stats.rows)).collect()
    }
}
