//! Fetches the parts of a file that a reader asks for, in few requests.

use std::ops::Range;

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};

use crate::error::{Error, Result};
use crate::storage::{FileRef, Location};

/// A request to an object store takes as long as megabytes of transfer. So ranges are joined across
/// small gaps, and across larger ones until no more than this many requests go out side by side.
const MOST_REQUESTS: usize = 8;
const SMALL_GAP_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone)]
pub struct FileBytes {
    location: Location,
    file: FileRef,
    /// The stretches that need no further request.
    kept: Vec<Window>,
}

impl FileBytes {
    pub fn new(location: &Location, file: &FileRef) -> Self {
        Self { location: location.clone(), file: file.clone(), kept: Vec::new() }
    }

    pub fn file(&self) -> &FileRef {
        &self.file
    }

    pub fn is_remote(&self) -> bool {
        self.location.is_remote()
    }

    pub fn damaged(&self, reason: impl std::fmt::Display) -> Error {
        self.location.damaged(&self.file.name, reason)
    }

    /// Fails if the file has grown, which misleads a reader that looks for the footer at its very end.
    pub fn check_size(&self) -> Result<()> {
        match self.location.find(&self.file.name)? {
            Some(found) if found.size > self.file.size => {
                Err(self.damaged("it is longer than it was written"))
            }
            _ => Ok(()),
        }
    }

    /// Fetches and keeps the file's last `length` bytes, or all if it is shorter.
    pub fn keep_last(&mut self, length: u64) -> Result<Bytes> {
        let end = self.window(self.file.size.saturating_sub(length)..self.file.size)?;
        self.kept.push(end.clone());
        Ok(end.bytes)
    }

    /// Fetches the `ranges` side by side, and keeps them.
    pub fn keep(&mut self, mut ranges: Vec<Range<u64>>) -> Result<()> {
        ranges.retain(|range| self.kept_part(range).is_none());
        let ranges = join_ranges(ranges, SMALL_GAP_BYTES);
        let mut gaps: Vec<_> = ranges.windows(2).map(|pair| pair[1].start - pair[0].end).collect();
        gaps.sort_unstable();
        let longest_joined_gap = gaps.iter().nth_back(MOST_REQUESTS - 1).copied().unwrap_or(0);
        let windows = self.request(&join_ranges(ranges, longest_joined_gap))?;
        self.kept.extend(windows);
        Ok(())
    }

    fn kept_part(&self, range: &Range<u64>) -> Option<Window> {
        self.kept.iter().find_map(|window| window.part(range))
    }

    pub fn window(&self, range: Range<u64>) -> Result<Window> {
        Ok(self.windows(&[range])?.remove(0))
    }

    /// One for each of the `ranges`.
    pub fn windows(&self, ranges: &[Range<u64>]) -> Result<Vec<Window>> {
        match ranges.iter().map(|range| self.kept_part(range)).collect() {
            Some(windows) => Ok(windows),
            None => self.request(ranges),
        }
    }

    fn request(&self, ranges: &[Range<u64>]) -> Result<Vec<Window>> {
        if ranges.iter().any(|range| range.start > range.end || range.end > self.file.size) {
            return Err(self.damaged("its footer points outside it"));
        }
        let parts = self.location.read_exact_ranges(&self.file.name, ranges)?;
        Ok(ranges.iter().zip(parts).map(|(range, bytes)| Window { start: range.start, bytes }).collect())
    }
}

/// In order, and joined wherever they are no more than `gap` apart.
pub fn join_ranges(mut ranges: Vec<Range<u64>>, gap: u64) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, joined| {
        let is_near = next.start <= joined.end + gap;
        if is_near {
            joined.end = joined.end.max(next.end);
        }
        is_near
    });
    ranges
}

/// A stretch of a file in memory.
#[derive(Debug, Clone)]
pub struct Window {
    pub start: u64,
    pub bytes: Bytes,
}

impl Window {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    /// `None` unless all of `range` lies in it.
    fn part(&self, range: &Range<u64>) -> Option<Self> {
        if range.start < self.start || range.start > range.end || range.end > self.end() {
            return None;
        }
        let bytes = self.bytes.slice((range.start - self.start) as usize..(range.end - self.start) as usize);
        Some(Self { start: range.start, bytes })
    }
}

/// Some stretches of a file, in order, which the Parquet library addresses by positions in the whole file.
#[derive(Debug, Clone)]
pub struct Windows(pub Vec<Window>);

impl Windows {
    /// From `start` to the end of the stretch that it lies in.
    fn from(&self, start: u64) -> Result<Bytes, ParquetError> {
        let window = self.0.get(self.0.partition_point(|window| window.end() <= start));
        let rest = window.and_then(|window| window.part(&(start..window.end())));
        Ok(rest.ok_or_else(outside_chunk)?.bytes)
    }
}

fn outside_chunk() -> ParquetError {
    ParquetError::EOF("a page lies outside its column chunk".into())
}

impl Length for Windows {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, Window::end)
    }
}

impl ChunkReader for Windows {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.from(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let rest = self.from(start)?;
        if length > rest.len() {
            return Err(outside_chunk());
        }
        Ok(rest.slice(..length))
    }
}
