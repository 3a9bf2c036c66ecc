//! Measures how much each file of the sample repeats the one before it, which tells extracts from changes.

use foldhash::HashMap;

use super::{Findings, is_bookkeeping};
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::Repeat;

/// Summed over each delivery and the one before it.
#[derive(Default)]
pub struct Overlap {
    /// How many pairs of deliveries were compared.
    pub pairs: usize,
    /// For each key that is in both, its two rows.
    pub kept: Vec<Repeat>,
    /// Keys that the later one lacks.
    pub missing: usize,
    /// Whether any of those changed more recently than some row that the later one has.
    pub misses_recent_rows: bool,
}

impl Overlap {
    /// Adds a `series` of deliveries, each given by its rows.
    pub fn add_series(&mut self, findings: &Findings, series: &[&[usize]]) {
        for [earlier, later] in series.array_windows() {
            self.add_pair(findings, earlier, later);
        }
    }

    /// How many of the kept keys have the same values in both, apart from bookkeeping and the `stamps`.
    pub fn count_unchanged(&self, findings: &Findings, stamps: &[&SampleColumn]) -> usize {
        let is_stamp = |column: &SampleColumn| stamps.iter().any(|stamp| stamp.name == column.name);
        let columns =
            findings.table.columns.iter().filter(|column| !is_bookkeeping(column) && !is_stamp(column));
        let contents = findings.table.hashes_of(&columns.collect::<Vec<_>>());
        self.kept.iter().filter(|kept| contents[kept.previous] == contents[kept.row]).count()
    }

    fn add_pair(&mut self, findings: &Findings, earlier: &[usize], later: &[usize]) {
        let keys = &findings.key_hashes;
        let instants = findings.times.changed().and_then(|column| column.instants());
        let time_of = |row: usize| instants?[row];
        let oldest_later = later.iter().filter_map(|&row| time_of(row)).min();
        let later_rows: HashMap<_, _> = later.iter().map(|&row| (keys[row], row)).collect();
        self.pairs += 1;
        for &previous in earlier {
            if let Some(&row) = later_rows.get(&keys[previous]) {
                self.kept.push(Repeat { previous, row });
            } else {
                self.missing += 1;
                self.misses_recent_rows |= time_of(previous) >= oldest_later;
            }
        }
    }
}
