//! For each value of a join's `on`: which row of the joined feed matches it, from instant to instant.
//!
//! The values come as numbers from 0. If several rows match, the one whose life began last counts, and
//! then the one with the greatest key.

use std::collections::BTreeMap;

use crate::rules::KeyState;

/// From `time` on, the value matches `row`.
#[derive(Debug, Clone, Copy)]
pub struct Match<'a> {
    pub time: i64,
    pub row: Option<u32>,
    /// Whether other rows match too.
    pub is_ambiguous: bool,
    pub cause: &'a KeyState,
}

pub struct Matches<'a> {
    /// By value and then by time.
    matches: Vec<Match<'a>>,
    /// Where those of each value begin, and where the last end.
    starts: Vec<usize>,
}

/// The greater one wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    life_began: i64,
    key_row: u32,
}

/// A key begins to match a value with `row`, or without one ceases to.
struct Event<'a> {
    value: u32,
    rank: Rank,
    row: Option<u32>,
    cause: &'a KeyState,
}

impl<'a> Matches<'a> {
    /// `value_of_row` is `None` for the rows that match nothing.
    pub fn new(timeline: &'a [KeyState], value_of_row: &[Option<u32>], value_count: usize) -> Self {
        let mut events = events(timeline, value_of_row);
        // It is stable, so a key's old row still leaves before its new one comes.
        events.sort_by_key(|event| (event.value, event.cause.time));

        let mut matches = Vec::with_capacity(events.len());
        let mut starts = Vec::with_capacity(value_count + 1);
        for of_value in events.chunk_by(|a, b| a.value == b.value) {
            starts.resize(of_value[0].value as usize + 1, matches.len());
            push_matches(of_value, &mut matches);
        }
        starts.resize(value_count + 1, matches.len());
        Self { matches, starts }
    }

    pub fn of(&self, value: u32) -> &[Match<'a>] {
        &self.matches[self.starts[value as usize]..self.starts[value as usize + 1]]
    }
}

fn events<'a>(timeline: &'a [KeyState], value_of_row: &[Option<u32>]) -> Vec<Event<'a>> {
    let mut events = Vec::with_capacity(timeline.len());
    for of_key in timeline.chunk_by(|a, b| a.key_row == b.key_row) {
        let mut life_began = None;
        let mut matched = None;
        for state in of_key {
            if let Some((value, rank)) = matched.take() {
                events.push(Event { value, rank, row: None, cause: state });
            }
            let Some(row) = state.state_row else {
                life_began = None;
                continue;
            };
            let rank = Rank { life_began: *life_began.get_or_insert(state.time), key_row: state.key_row };
            if let Some(value) = value_of_row[row as usize] {
                events.push(Event { value, rank, row: Some(row), cause: state });
                matched = Some((value, rank));
            }
        }
    }
    events
}

/// The `events` are those of one value, in order of time.
fn push_matches<'a>(events: &[Event<'a>], matches: &mut Vec<Match<'a>>) {
    let mut matching = BTreeMap::new();
    let mut last_winner = None;
    for instant in events.chunk_by(|a, b| a.cause.time == b.cause.time) {
        for event in instant {
            match event.row {
                Some(row) => matching.insert(event.rank, row),
                None => matching.remove(&event.rank),
            };
        }
        let winner = matching.last_key_value().map(|(rank, _)| *rank);
        let event_of = |rank: Option<Rank>| instant.iter().find(|event| Some(event.rank) == rank);
        let deciding = event_of(winner).or_else(|| event_of(last_winner)).unwrap_or(&instant[0]);
        matches.push(Match {
            time: deciding.cause.time,
            row: matching.values().next_back().copied(),
            is_ambiguous: matching.len() > 1,
            cause: deciding.cause,
        });
        last_winner = winner;
    }
}
