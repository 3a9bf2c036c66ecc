//! The sample of `scd init` as one table, and the ways in which its rows can be compared.
//!
//! Rows are numbered through all files. They are compared by hashes, one for each row, so that any set of
//! columns can be tried as a key at little cost.

use std::cell::OnceCell;

use foldhash::{HashMap, HashMapExt};
use indexmap::IndexMap;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::propose::{is_bookkeeping, renames};
use super::sample_column::SampleColumn;
use crate::error::{Error, Result};
use crate::format::FileSample;
use crate::load::{extract_of, extract_time_in_name};
use crate::model::arrays::{column_names, same_name};
use crate::source::SourceFile;

pub struct SampleTable<'a> {
    pub sample: &'a FileSample,
    pub columns: Vec<SampleColumn<'a>>,
    /// In the order of their dates, or else of their names.
    pub deliveries: Vec<Delivery<'a>>,
    /// For each row, the index of its delivery.
    pub delivery_of_row: Vec<u64>,
    contents: OnceCell<Vec<u64>>,
}

/// A file or subfolder: what would be one extract, if the feed is one of extracts.
pub struct Delivery<'a> {
    pub name: &'a str,
    /// The time in its name.
    pub time: Option<i64>,
    pub files: Vec<&'a SourceFile>,
    /// Whether the sample has any of it.
    pub is_sampled: bool,
    /// Whether the sample has all of it.
    pub is_whole: bool,
}

impl Delivery<'_> {
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.version.size).sum()
    }
}

/// The deliveries among the `files` that the `sample` was read from, by their names.
pub fn deliveries_of<'f>(sample: &FileSample, files: &'f [SourceFile]) -> IndexMap<&'f str, Delivery<'f>> {
    let mut deliveries = IndexMap::new();
    for (index, file) in files.iter().enumerate() {
        let name = extract_of(&file.relative);
        let delivery = deliveries.entry(name).or_insert_with(|| Delivery {
            name,
            time: extract_time_in_name(name, &sample.feed).and_then(Result::ok),
            files: Vec::new(),
            is_sampled: index <= sample.whole_files,
            is_whole: true,
        });
        delivery.files.push(file);
        delivery.is_whole &= index < sample.whole_files;
    }
    deliveries.sort_by_key(|_, delivery| delivery.time);
    deliveries
}

impl<'a> SampleTable<'a> {
    /// `files` are those that the sample was read from.
    pub fn new(sample: &'a FileSample, files: &'a [SourceFile]) -> Result<Self> {
        let names = sample.batches.iter().flat_map(|batch| column_names(batch.rows.schema_ref()));
        let names: Vec<_> = names.unique_by(|name| name.to_lowercase()).collect();
        let renames = renames(&names);
        let mut columns = Vec::new();
        for name in &names {
            columns.push(SampleColumn::new(sample, name, renames.get(name).unwrap_or(name))?);
        }

        let deliveries = deliveries_of(sample, files);
        let mut delivery_of_row = Vec::new();
        for batch in &sample.batches {
            let delivery =
                deliveries.get_index_of(extract_of(&files[batch.file].relative)).unwrap_or_default();
            delivery_of_row.extend(std::iter::repeat_n(delivery as u64, batch.rows.num_rows()));
        }
        let deliveries = deliveries.into_values().collect();
        Ok(Self { sample, columns, deliveries, delivery_of_row, contents: OnceCell::new() })
    }

    pub fn rows(&self) -> usize {
        self.delivery_of_row.len()
    }

    /// By its name in the sample.
    pub fn column(&self, name: &str) -> Option<&SampleColumn<'a>> {
        self.columns.iter().find(|column| same_name(&column.source_name, name))
    }

    /// The column that the user gave in `option`, under either of its names.
    pub fn named_column(&self, option: &str, name: &str) -> Result<&SampleColumn<'a>> {
        let by_stored_name = || self.columns.iter().find(|column| same_name(&column.name, name.trim()));
        self.column(name.trim()).or_else(by_stored_name).ok_or_else(|| {
            Error::unknown("column", name, self.columns.iter().map(|column| &column.source_name)).at(option)
        })
    }

    pub fn is_dated_by_names(&self) -> bool {
        self.deliveries.iter().all(|delivery| delivery.time.is_some())
    }

    /// For each row, a hash of its values in these columns.
    pub fn hashes_of(&self, columns: &[&SampleColumn]) -> Vec<u64> {
        let mut hashes = vec![0; self.rows()];
        for column in columns {
            hashes = combine(&hashes, column.hashes());
        }
        hashes
    }

    /// For each row, a hash of the values that a dimension would track.
    pub fn contents(&self) -> &[u64] {
        self.contents.get_or_init(|| {
            let tracked: Vec<_> = self.columns.iter().filter(|column| !is_bookkeeping(column)).collect();
            self.hashes_of(&tracked)
        })
    }

    /// The rows that have the same hash in `groups` as an earlier row, and other contents.
    pub fn clashes(&self, groups: &[u64]) -> Vec<usize> {
        let contents = self.contents();
        let mut first_contents = HashMap::with_capacity(groups.len());
        let mut clashes = Vec::new();
        for (row, group) in groups.iter().enumerate() {
            let first = *first_contents.entry(group).or_insert(contents[row]);
            if first != contents[row] {
                clashes.push(row);
            }
        }
        clashes
    }
}

/// For each row, one hash of its two.
pub fn combine(first: &[u64], second: &[u64]) -> Vec<u64> {
    first.iter().zip(second).map(|(seed, hash)| xxh3_64_with_seed(&hash.to_le_bytes(), *seed)).collect()
}

/// Each row that has the same hash in `groups` as an earlier one, with the last of those.
pub fn repeats(groups: &[u64]) -> impl Iterator<Item = Repeat> {
    let mut last_rows = HashMap::new();
    groups.iter().enumerate().filter_map(move |(row, group)| {
        let previous = last_rows.insert(*group, row)?;
        Some(Repeat { previous, row })
    })
}

pub struct Repeat {
    pub previous: usize,
    pub row: usize,
}
