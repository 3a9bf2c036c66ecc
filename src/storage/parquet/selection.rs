//! Says which rows of a row group a read is for.

use std::ops::Range;

use arrow::array::UInt32Array;
use parquet::arrow::arrow_reader;

/// Below one wanted row in this many, skipping rows is faster than decoding them all.
const SPARSE: usize = 32;

/// Which rows of a row group to read, in rising order.
#[derive(Debug, Clone, Copy)]
pub enum RowSelection<'a> {
    All,
    Rows(&'a UInt32Array),
    Ranges(&'a [Range<u32>]),
}

impl RowSelection<'_> {
    /// How many of a group's `total` rows it selects.
    pub(super) fn count(self, total: usize) -> usize {
        match self {
            Self::All => total,
            Self::Rows(rows) => rows.len(),
            Self::Ranges(ranges) => ranges.iter().map(Range::len).sum(),
        }
    }

    /// It must not be empty.
    pub(super) fn first(self) -> u32 {
        match self {
            Self::All => 0,
            Self::Rows(rows) => rows.value(0),
            Self::Ranges(ranges) => ranges.iter().find(|rows| !rows.is_empty()).map_or(0, |rows| rows.start),
        }
    }

    /// Whether skipping the other rows is faster than decoding all `total` rows.
    pub(super) fn skips_rows(self, total: usize) -> bool {
        match self {
            _ if self.count(total) == total => false,
            Self::Rows(rows) => rows.len() * SPARSE < total || are_consecutive(rows),
            Self::All | Self::Ranges(_) => true,
        }
    }

    /// `None` unless it [skips rows](Self::skips_rows).
    pub(super) fn for_reader(self, total: usize) -> Option<arrow_reader::RowSelection> {
        let stretches: Vec<_> = match self {
            Self::Ranges(ranges) if self.skips_rows(total) => {
                ranges.iter().map(|rows| rows.start as usize..rows.end as usize).collect()
            }
            Self::Rows(rows) if self.skips_rows(total) => {
                let stretches = rows.values().chunk_by(|row, next| row + 1 == *next);
                stretches.map(|stretch| stretch[0] as usize..stretch[0] as usize + stretch.len()).collect()
            }
            _ => return None,
        };
        Some(arrow_reader::RowSelection::from_consecutive_ranges(stretches.into_iter(), total))
    }
}

fn are_consecutive(rows: &UInt32Array) -> bool {
    (rows.value(rows.len() - 1) - rows.value(0)) as usize == rows.len() - 1
}
