//! The short way for most keys of a load: they continue from their last joined state.
//!
//! After a key's last joined state, nothing that it matches changes. So if only its own feed has new changes,
//! and those come later and keep its values of `on`, the joins bring what they brought then. Neither the
//! joined feeds nor the key's past need to be read.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{Array, BinaryArray, RecordBatch, UInt32Array};
use arrow::datatypes::{Schema, SchemaRef};
use itertools::Itertools;
use rayon::prelude::*;

use super::difference::JoinedChange;
use super::joined_rows::JoinedRows;
use super::joiner::{BYTES_PER_STATE, Joiner};
use super::key_sets::{difference, intersection, union};
use super::plan::STATE_HASH;
use super::source::Source;
use super::timeline::JoinedTimeline;
use crate::error::Result;
use crate::model::arrays::{batch_of, column, integers, value_at};
use crate::model::change::{CHANGE_ID, TIME};
use crate::model::order::encode;
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, key_groups, seek};
use crate::rules::KeyStates;

pub struct Continuation<'a> {
    pub joiner: &'a Joiner<'a>,
    /// The last change of the dimension's own feed that has been joined.
    pub last_change_id: i64,
}

impl Continuation<'_> {
    /// Hands `consume` the changes of those of the sorted `keys` that can continue, and returns the other keys.
    /// No new change of a joined feed may concern any of them.
    pub fn run(
        &self,
        keys: &BinaryArray,
        mut consume: impl FnMut(Vec<SortedBatch>) -> Result<()>,
    ) -> Result<BinaryArray> {
        let joiner = self.joiner;
        let threads = rayon::current_num_threads();
        let new = joiner.sources[0].after(self.last_change_id)?;
        // A state is held as it was read, and as it will be written.
        let bytes_per_row =
            new.journal().bytes_per_row() + 2 * joiner.joined.bytes_per_row() + BYTES_PER_STATE;
        let rows_at_once = joiner.budget.read_bytes() / threads / bytes_per_row + 1;

        let mut left_over = Vec::new();
        for ranges in new.journal().key_ranges(rows_at_once)?.chunks(threads) {
            let parts = ranges.par_iter().map(|range| self.continue_range(&new, range, &range.slice(keys)));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            let (changes, other_keys): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
            left_over.extend(other_keys);
            consume(changes)?;
        }
        Ok(union(&left_over))
    }

    /// Returns the changes, and those of the `keys` that must be worked out in full.
    fn continue_range(
        &self,
        new: &Source,
        range: &KeyRange,
        keys: &BinaryArray,
    ) -> Result<(SortedBatch, BinaryArray)> {
        let joiner = self.joiner;
        let in_order = joiner.sources[0].keys_that_only_continue(self.last_change_id, range)?;
        let candidates = intersection(&in_order, keys)?;
        let last = self.last_states(&candidates)?;
        let own_states = new.states(KeySelection::Keys(&last.keys), &joiner.columns_to_read(0))?;
        let (timeline, continued_keys) = self.timeline(&own_states, &last)?;

        let mut feeds = vec![own_states.rows.batch];
        for feed in 1..joiner.sources.len() {
            feeds.push(self.columns_brought_by(feed, &last)?);
        }
        let rows =
            JoinedRows { joiner, own_keys: &own_states.rows.keys, feeds: &feeds, timeline: &timeline.states };
        let changes = timeline.changes(&rows.hashes()?, &last)?;
        Ok((rows.rows_of(&changes)?, difference(keys, &continued_keys)))
    }

    /// The last word of the joined journal on the last instant of each of the sorted `keys` that it has.
    fn last_states(&self, keys: &BinaryArray) -> Result<SortedBatch> {
        let journal = self.joiner.joined;
        let schema = self.columns_of_last_states()?;
        let mut latest_times = vec![i64::MIN; keys.len()];
        let mut parts = Vec::new();
        // The latest segments come first, so that the old ones are read only for keys that have been quiet.
        for segment in journal.segments().sorted_by_key(|segment| Reverse(segment.stats().times.max)) {
            let stats = segment.stats();
            let bounds = KeyRange { start: stats.keys.min.clone(), ..KeyRange::of(&stats.keys.max) };
            let open = bounds.rows_of(keys).filter(|&index| latest_times[index] <= stats.times.max);
            let wanted = BinaryArray::from_iter_values(open.map(|index| keys.value(index)).collect_vec());
            let Some(rows) = journal.read_segment(segment, &schema, KeySelection::Keys(&wanted))? else {
                continue;
            };
            let rows = last_of_each_key(rows)?;
            let times = integers(column(&rows.batch, TIME)?)?;
            for (index, &time) in KeySelection::Keys(&rows.keys).rows_of(keys).into_iter().zip(times.values())
            {
                latest_times[index as usize] = latest_times[index as usize].max(time);
            }
            parts.push(rows);
        }
        last_of_each_key(SortedBatch::merge(&schema, &parts)?)
    }

    fn columns_of_last_states(&self) -> Result<SchemaRef> {
        let plan = self.joiner.plan;
        let brought = plan.columns.iter().filter(|column| column.feed > 0).map(|column| column.field.name());
        let names = plan.key.iter().chain(plan.own_columns_in_on()).chain(brought).map(String::as_str);
        let mut fields = Vec::new();
        for name in names.chain([TIME, CHANGE_ID, STATE_HASH]) {
            fields.push(plan.schema.field_with_name(name)?.clone());
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    /// The `last` states' share of one joined feed, under the names that the feed has.
    fn columns_brought_by(&self, feed: usize, last: &SortedBatch) -> Result<RecordBatch> {
        // A join may bring no column, and a batch needs one.
        let mut columns = vec![(CHANGE_ID, column(&last.batch, CHANGE_ID)?.clone())];
        for brought in self.joiner.plan.columns_from(feed) {
            columns.push((brought.name_in_feed.as_str(), column(&last.batch, brought.field.name())?.clone()));
        }
        batch_of(columns)
    }

    /// The new joined states of the keys that can continue, and those keys.
    fn timeline(
        &self,
        own_states: &KeyStates,
        last: &SortedBatch,
    ) -> Result<(ContinuedTimeline, BinaryArray)> {
        let last_times = integers(column(&last.batch, TIME)?)?;
        let last_hashes = column(&last.batch, STATE_HASH)?;
        let last_values = self.own_values_of_on(&last.batch)?;
        let new_values = self.own_values_of_on(&own_states.rows.batch)?;

        let mut keys = Vec::new();
        let mut states = Vec::new();
        let mut last_rows = Vec::new();
        let mut last_row = 0;
        for of_key in own_states.timeline.chunk_by(|a, b| a.key_row == b.key_row) {
            let key = own_states.rows.keys.value(of_key[0].key_row as usize);
            last_row = seek(&last.keys, last_row, key);
            let mut rows = of_key.iter().filter_map(|state| state.state_row);
            let keeps_values = rows.all(|row| new_values.value(row as usize) == last_values.value(last_row));
            if keeps_values && last_hashes.is_valid(last_row) && last_times.value(last_row) < of_key[0].time {
                keys.push(key);
                states.extend_from_slice(of_key);
                last_rows.resize(states.len(), last_row as u32);
            }
        }
        let last_rows = UInt32Array::from(last_rows);
        let mut states = JoinedTimeline::of_own_feed(&states);
        states.rows.resize(self.joiner.sources.len(), last_rows.clone());
        Ok((ContinuedTimeline { states, last_rows }, BinaryArray::from_iter_values(keys)))
    }

    /// For each of the `rows`, all that the joins look for in the dimension's own columns besides its key.
    fn own_values_of_on(&self, rows: &RecordBatch) -> Result<BinaryArray> {
        let names = self.joiner.plan.own_columns_in_on();
        let columns = names.map(|name| column(rows, name).cloned()).collect::<Result<Vec<_>>>()?;
        if columns.is_empty() {
            return Ok(BinaryArray::new_null(rows.num_rows()));
        }
        encode(&columns)
    }
}

struct ContinuedTimeline {
    states: JoinedTimeline,
    /// For each entry, the row of its key's last joined state.
    last_rows: UInt32Array,
}

impl ContinuedTimeline {
    /// The entries whose hash differs from the one before.
    fn changes(&self, hashes: &[Option<u64>], last: &SortedBatch) -> Result<Vec<JoinedChange>> {
        let last_hashes = integers(column(&last.batch, STATE_HASH)?)?;
        let entries = &self.states.entries;
        let mut changes = Vec::with_capacity(entries.len());
        for (index, entry) in entries.iter().enumerate() {
            let hash_before = if index > 0 && entries[index - 1].key_row == entry.key_row {
                hashes[index - 1]
            } else {
                value_at(&last_hashes, self.last_rows.value(index) as usize).map(|hash| hash as u64)
            };
            if hashes[index] != hash_before {
                changes.push(JoinedChange {
                    entry: index as u32,
                    time: entry.time,
                    hash: hashes[index],
                    begins_life: hash_before.is_none(),
                    replaces: None,
                });
            }
        }
        Ok(changes)
    }
}

fn last_of_each_key(rows: SortedBatch) -> Result<SortedBatch> {
    let times = integers(column(&rows.batch, TIME)?)?;
    let ids = integers(column(&rows.batch, CHANGE_ID)?)?;
    let last_rows = key_groups(&rows.keys)
        .filter_map(|of_key| of_key.max_by_key(|&row| (times.value(row), ids.value(row))))
        .map(|row| row as u32);
    let last_rows = UInt32Array::from_iter_values(last_rows);
    if last_rows.len() == rows.len() { Ok(rows) } else { rows.take(&last_rows) }
}
