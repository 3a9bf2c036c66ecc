//! Works out the joined states of many keys, a range at a time and within the memory.

use std::collections::VecDeque;

use arrow::array::{Array, BinaryArray};
use arrow::compute::take;
use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;

use super::difference::Writing;
use super::joined_range::JoinedRange;
use super::joined_rows::JoinedRows;
use super::matches::Matches;
use super::plan::{JoinPlan, PlannedJoin};
use super::source::{Source, values_in};
use super::timeline::JoinedTimeline;
use crate::error::Result;
use crate::journal::JournalSnapshot;
use crate::model::arrays::column;
use crate::model::budget::MemoryBudget;
use crate::model::change::{ACTOR, CHANGE_ID, LINE, ORIGIN};
use crate::model::order::OrderedBytes;
use crate::model::sorted::{KeyRange, KeySelection, cuts, key_set, sample};
use crate::rules::KeyStates;

/// What a state takes in the timelines and lists of one feed, besides its values.
pub const BYTES_PER_STATE: usize = 200;
/// A range is halved if the joined feeds' changes give it over this many times the states that it was cut for.
const MOST_GROWTH: usize = 3;
const SAMPLES_PER_RANGE: usize = 64;

pub struct Joiner<'a> {
    pub plan: &'a JoinPlan,
    pub sources: &'a [Source],
    /// The joined journal as it stands.
    pub joined: &'a JournalSnapshot,
    pub writing: Writing,
    pub loaded_at: i64,
    pub budget: MemoryBudget,
}

enum Attempt {
    Joined(Box<JoinedRange>),
    /// The range has too many states, and is to be divided at this key.
    TooLarge(OrderedBytes),
}

impl Joiner<'_> {
    /// Hands `consume` what is to be written for the sorted `keys`, or for all, a few ranges at a time.
    pub fn run(
        &self,
        keys: Option<&BinaryArray>,
        mut consume: impl FnMut(Vec<JoinedRange>) -> Result<()>,
    ) -> Result<()> {
        let mut ranges = VecDeque::from(self.ranges(keys)?);
        while !ranges.is_empty() {
            let taken = ranges.drain(..ranges.len().min(rayon::current_num_threads())).collect_vec();
            let attempts = taken.par_iter().map(|range| match keys {
                Some(keys) => self.attempt(KeySelection::Keys(&range.slice(keys))),
                None => self.attempt(KeySelection::Range(range)),
            });
            let mut joined = Vec::new();
            for (range, attempt) in taken.iter().zip(attempts.collect::<Result<Vec<_>>>()?) {
                match attempt {
                    Attempt::Joined(part) => joined.push(*part),
                    Attempt::TooLarge(middle) => ranges.extend(range.split(vec![middle])),
                }
            }
            consume(joined)?;
        }
        Ok(())
    }

    /// How many changes of the dimension's own feed one thread takes at once, with what they match.
    fn rows_at_once(&self) -> usize {
        let own_rows = self.sources[0].journal().rows().max(1);
        let mut bytes_per_row = 0;
        for journal in self.sources.iter().map(Source::journal) {
            let read = (journal.bytes() + journal.rows() * BYTES_PER_STATE) / own_rows;
            bytes_per_row += read + journal.bytes_per_row();
        }
        self.budget.read_bytes() / rayon::current_num_threads() / bytes_per_row + 1
    }

    fn ranges(&self, keys: Option<&BinaryArray>) -> Result<Vec<KeyRange>> {
        let own = self.sources[0].journal();
        let rows = self.rows_at_once();
        let Some(keys) = keys else { return own.key_ranges(rows) };
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        if own.rows() <= rows {
            return Ok(vec![KeyRange::default()]);
        }
        let key_columns = own.columns(&[CHANGE_ID])?;
        let segments = own.segments().collect_vec();
        let samples = segments.par_iter().map(|segment| {
            let changes = own.read_segment(segment, &key_columns, KeySelection::Keys(keys))?;
            let step = rows.div_ceil(SAMPLES_PER_RANGE);
            Ok(changes.iter().flat_map(|changes| sample(&changes.keys, step)).collect_vec())
        });
        let mut samples = samples.collect::<Result<Vec<_>>>()?.concat();
        samples.sort_unstable();
        Ok(KeyRange::between(cuts(&samples, rows)))
    }

    fn attempt(&self, wanted: KeySelection) -> Result<Attempt> {
        let own = self.sources[0].states(wanted, &self.columns_to_read(0))?;
        let mut timeline = JoinedTimeline::of_own_feed(&own.timeline);
        let middle = middle_key(&own);
        let most_entries = if middle.is_some() { MOST_GROWTH * self.rows_at_once() } else { usize::MAX };
        let mut states = vec![own];
        for join in &self.plan.joins {
            match self.join(join, timeline, &mut states, most_entries)? {
                Some(joined) => timeline = joined,
                None => return Ok(Attempt::TooLarge(middle.unwrap_or_default())),
            }
        }
        let feeds = states.iter().map(|states| states.rows.batch.clone()).collect_vec();
        let rows =
            JoinedRows { joiner: self, own_keys: &states[0].rows.keys, feeds: &feeds, timeline: &timeline };
        Ok(Attempt::Joined(Box::new(JoinedRange::new(&rows, wanted)?)))
    }

    /// Reads the next feed's rows that the `timeline` may match, adds them to `states`, and joins them.
    fn join(
        &self,
        join: &PlannedJoin,
        timeline: JoinedTimeline,
        states: &mut Vec<KeyStates>,
        most_entries: usize,
    ) -> Result<Option<JoinedTimeline>> {
        let mut left_columns = Vec::new();
        for left in &join.left {
            let values = column(&states[left.feed].rows.batch, &left.name_in_feed)?;
            left_columns.push(take(values, &timeline.rows[left.feed], None)?);
        }
        let left_values = join.values_looked_for(&left_columns)?;
        let mut numbers: HashMap<&[u8], u32> = HashMap::default();
        let mut distinct = Vec::new();
        let mut value_of_entry = Vec::with_capacity(left_values.len());
        for value in &left_values {
            let Some(value) = value else {
                value_of_entry.push(None);
                continue;
            };
            let number = numbers.entry(value).or_insert_with(|| {
                distinct.push(value);
                distinct.len() as u32 - 1
            });
            value_of_entry.push(Some(*number));
        }

        let feed = states.len();
        let source = &self.sources[feed];
        let keys = source.keys_with(&join.right, &key_set(distinct), |value| numbers.contains_key(value))?;
        let right = source.states(KeySelection::Keys(&keys), &self.columns_to_read(feed))?;
        let right_values = values_in(&right.rows.batch, &join.right)?;
        let passes = join.filter.as_ref().map(|filter| filter.test(&right.rows.batch)).transpose()?;
        let value_of_row = (0..right_values.len()).map(|row| {
            let can_match =
                right_values.is_valid(row) && passes.as_ref().is_none_or(|passes| passes.value(row));
            if can_match { numbers.get(right_values.value(row)).copied() } else { None }
        });
        let matches = Matches::new(&right.timeline, &value_of_row.collect_vec(), numbers.len());
        let joined = timeline.join(&value_of_entry, &matches, most_entries)?;
        states.push(right);
        Ok(joined)
    }

    pub fn columns_to_read(&self, feed: usize) -> Vec<String> {
        let mut names = self.plan.columns_from(feed).map(|column| column.name_in_feed.clone()).collect_vec();
        names.extend([ACTOR, ORIGIN, LINE].map(String::from));
        names.extend(self.plan.columns_matched_in(feed).into_iter().cloned());
        names
    }
}

/// A key that leaves some keys on each side of it. `None` if there are fewer than two.
fn middle_key(states: &KeyStates) -> Option<OrderedBytes> {
    let first = states.timeline.first()?;
    let second_half = &states.timeline[states.timeline.len() / 2..];
    let middle = second_half.iter().find(|state| state.key_row != first.key_row)?;
    Some(states.rows.keys.value(middle.key_row as usize).into())
}
