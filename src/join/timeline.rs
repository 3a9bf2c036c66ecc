//! The joined states of some keys. Each is only a row number in each feed, so no values are copied.

use arrow::array::{AsArray, UInt32Array};
use arrow::compute::take;

use super::matches::Matches;
use crate::error::Result;
use crate::rules::KeyState;

/// A key has one joined state from `time` until its next entry.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    /// A row of the dimension's own feed that has the key.
    pub key_row: u32,
    pub time: i64,
    pub cause: Cause,
}

/// The change behind a joined state. Of several at one instant, it is that of the earliest feed.
#[derive(Debug, Clone, Copy)]
pub struct Cause {
    pub feed: u32,
    pub row: Option<u32>,
    pub change_id: i64,
}

impl Cause {
    fn of(feed: usize, state: &KeyState) -> Self {
        Self { feed: feed as u32, row: state.change_row, change_id: state.change_id }
    }
}

pub struct JoinedTimeline {
    /// By key and then by time.
    pub entries: Vec<Entry>,
    /// For each feed so far, its row in each entry. NULL in the first means that the key is deleted,
    /// and in another that nothing matches.
    pub rows: Vec<UInt32Array>,
    /// For each join so far, the keys that several rows matched at some instant, as their `key_row`.
    pub ambiguous_keys: Vec<Vec<u32>>,
}

impl JoinedTimeline {
    pub fn of_own_feed(states: &[KeyState]) -> Self {
        let entry =
            |state: &KeyState| Entry { key_row: state.key_row, time: state.time, cause: Cause::of(0, state) };
        Self {
            entries: states.iter().map(entry).collect(),
            rows: vec![states.iter().map(|state| state.state_row).collect()],
            ambiguous_keys: Vec::new(),
        }
    }

    /// Left-joins the next feed, given the value of `on` in each entry. `None` if that gives over `most_entries`.
    pub fn join(
        self,
        values: &[Option<u32>],
        matches: &Matches,
        most_entries: usize,
    ) -> Result<Option<Self>> {
        let feed = self.rows.len();
        let mut entries = Vec::with_capacity(self.entries.len());
        let mut left_entries = Vec::with_capacity(self.entries.len());
        let mut matched_rows = Vec::with_capacity(self.entries.len());
        let mut ambiguous = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let next = self.entries.get(index + 1).filter(|next| next.key_row == entry.key_row);
            let all = match values[index] {
                Some(value) => matches.of(value),
                None => &[],
            };
            let (earlier, later) = all.split_at(all.partition_point(|found| found.time <= entry.time));
            let meanwhile =
                &later[..later.partition_point(|found| next.is_none_or(|next| found.time < next.time))];

            entries.push(*entry);
            matched_rows.push(earlier.last().and_then(|found| found.row));
            for found in meanwhile {
                entries.push(Entry { time: found.time, cause: Cause::of(feed, found.cause), ..*entry });
                matched_rows.push(found.row);
            }
            left_entries.resize(entries.len(), index as u32);
            if earlier.last().into_iter().chain(meanwhile).any(|found| found.is_ambiguous) {
                ambiguous.push(entry.key_row);
            }
            if entries.len() > most_entries {
                return Ok(None);
            }
        }

        let left_entries = UInt32Array::from(left_entries);
        let mut rows = Vec::new();
        for left_rows in &self.rows {
            rows.push(take(left_rows, &left_entries, None)?.as_primitive().clone());
        }
        rows.push(matched_rows.into());
        ambiguous.dedup();
        let mut ambiguous_keys = self.ambiguous_keys;
        ambiguous_keys.push(ambiguous);
        Ok(Some(Self { entries, rows, ambiguous_keys }))
    }
}
