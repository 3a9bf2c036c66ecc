//! Divides the keys into shards: ranges that can be merged apart from each other.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::state::{DimensionFile, FileKind};
use crate::model::sorted::{KeyRange, KeySample, KeySelection, cuts};

/// Each load compacts at most one live file in this many, so that none takes much longer than the rest.
pub const COMPACTION_ROUNDS: usize = 8;

/// The sizes that follow from how many rows a file should hold.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct FileSizes {
    pub file_rows: usize,
    /// What those rows take in memory at most, unless they are far longer than the average.
    pub file_bytes: usize,
}

impl FileSizes {
    /// Fewer closed rows than this stay in the live file, so that history files are never tiny.
    pub fn history_rows(self) -> usize {
        self.file_rows.div_ceil(8)
    }

    /// Every scan decodes a live file's marked rows and filters them out, so with this many it is due for compaction.
    pub fn most_marked_rows(self) -> usize {
        self.file_rows.div_ceil(16)
    }

    /// New versions join the last row group while it has fewer rows than this.
    pub fn open_group_rows(self) -> usize {
        self.file_rows.div_ceil(32)
    }

    /// A live file with more misplaced rows than this is compacted even if it is not its turn.
    pub fn most_misplaced_rows(self) -> usize {
        self.file_rows
    }

    /// A live file is divided when it would hold more rows than this.
    pub fn most_rows(self) -> usize {
        self.file_rows + self.file_rows / 2
    }

    /// A live file is divided by bytes when it would hold more text than this. One with average rows never does.
    pub fn most_text_bytes(self) -> usize {
        3 * self.file_bytes
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shard {
    pub(super) range: KeyRange,
    pub(super) live_file: Option<DimensionFile>,
    /// About how many of the changes to read lie in the range. Long ones count as several.
    pub(super) changes: usize,
    /// Whether the live file is to be compacted, should it change: because it is its turn, or because it
    /// reaches beyond the range and must be divided.
    pub(super) compacts: bool,
}

/// How the rows that matter to a merge are spread over the keys. Both lists are sorted.
pub struct KeySamples {
    pub changes: Vec<KeySample>,
    /// The rows in recent files. `None` for a table without deletion vectors.
    pub recent: Option<Vec<KeySample>>,
}

fn samples_in<'a>(samples: &'a [KeySample], range: &KeyRange) -> &'a [KeySample] {
    let start = samples.partition_point(|sample| sample.key < range.start);
    &samples[start..samples.partition_point(|sample| range.ends_after(&sample.key))]
}

fn rows_of(samples: &[KeySample]) -> usize {
    samples.iter().map(|sample| sample.rows).sum()
}

/// One shard for each live file, or several where more changes come than one should take.
pub fn divide(files: &[DimensionFile], samples: &KeySamples, sizes: FileSizes) -> Vec<Shard> {
    let mut live_files: Vec<_> = files.iter().filter(|file| file.stats.kind == FileKind::Live).collect();
    live_files.sort_by_key(|file| &file.stats.keys);
    let file_ranges =
        KeyRange::between(live_files.iter().skip(1).map(|file| file.stats.keys.min.clone()).collect());
    let due = due_for_compaction(&live_files, &file_ranges, samples, sizes);

    let mut shards = Vec::new();
    for (index, file_range) in file_ranges.iter().enumerate() {
        let file = live_files.get(index).copied();
        let changes = samples_in(&samples.changes, file_range);
        let is_crowded = file.is_none() || rows_of(changes) > 2 * sizes.file_rows;
        for range in file_range.split(if is_crowded { cuts(changes, sizes.file_rows) } else { Vec::new() }) {
            let live_file = file.filter(|file| file.stats.may_hold(KeySelection::Range(&range)));
            let compacts = live_file.is_some_and(|file| {
                let is_inside = range.contains(&file.stats.keys.min) && range.contains(&file.stats.keys.max);
                !is_inside || due.contains(&file.name())
            });
            shards.push(Shard {
                live_file: live_file.cloned(),
                changes: rows_of(samples_in(changes, &range)),
                compacts,
                range,
            });
        }
    }
    shards
}

/// The names of the live files whose turn it is. `ranges` has the keys that belong in each.
fn due_for_compaction<'a>(
    live_files: &[&'a DimensionFile],
    ranges: &[KeyRange],
    samples: &KeySamples,
    sizes: FileSizes,
) -> Vec<&'a str> {
    let mut worst_first = Vec::new();
    for (file, range) in live_files.iter().zip(ranges) {
        let recent_rows = rows_of(samples_in(samples.recent.as_deref().unwrap_or_default(), range));
        let misplaced_rows = file.stats.misplaced_rows() + recent_rows.max(file.file.marked_rows());
        if misplaced_rows >= sizes.history_rows() || file.file.marked_rows() >= sizes.most_marked_rows() {
            worst_first.push((Reverse(misplaced_rows), file.name()));
        }
    }
    worst_first.sort_unstable();

    let mut turns = live_files.len().div_ceil(COMPACTION_ROUNDS);
    // A load that marks rows is to cost what its batch costs. It compacts enough to keep up with that batch.
    if samples.recent.is_some() {
        turns = turns.min(rows_of(&samples.changes).div_ceil(sizes.history_rows()));
    }
    let overdue = worst_first.partition_point(|(Reverse(rows), _)| *rows > sizes.most_misplaced_rows());
    worst_first.into_iter().take(turns.max(overdue)).map(|(_, name)| name).collect()
}

/// Groups neighbouring shards into windows that each take at most `limit` bytes, or are a single shard.
pub fn windows(shards: &[Shard], limit: usize, bytes_of: impl Fn(&Shard) -> usize) -> Vec<&[Shard]> {
    let mut windows = Vec::new();
    let mut start = 0;
    let mut bytes = 0;
    for (index, shard) in shards.iter().enumerate() {
        if index > start && bytes + bytes_of(shard) > limit {
            windows.push(&shards[start..index]);
            start = index;
            bytes = 0;
        }
        bytes += bytes_of(shard);
    }
    if start < shards.len() {
        windows.push(&shards[start..]);
    }
    windows
}

/// The keys of a window.
pub fn range_of(window: &[Shard]) -> KeyRange {
    KeyRange { start: window[0].range.start.clone(), end: window[window.len() - 1].range.end.clone() }
}
