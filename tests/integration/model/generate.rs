//! Draws dimensions and feeds from a seed. The feeds are full of what goes wrong: noise, ties, unsent
//! values, truncates, key changes, snapshots, tombstones, clocks that step back, lateness and repeats.

use fastrand::Rng;

use super::feed::{Feed, Style};
use super::reference::{Action, Change, Dimension, State};
use super::shape::{FirstStart, Shape};

const CHANGES_PER_FEED: usize = 150;

pub fn choose<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn one_in(random: &mut Rng, times: u8) -> bool {
    random.u8(..times) == 0
}

/// A plain Type 2 dimension, another with options drawn at random, and one of Type 1 or 3.
pub fn dimensions(random: &mut Rng, feed: Feed) -> Vec<Dimension> {
    let plain = Dimension { kind: 2, columns: feed.columns(), noise: vec!["seen"], ..Dimension::default() };
    let other_kind = choose(random, &[1, 3]);
    let mut dimensions = vec![plain, dimension(random, feed, 2), dimension(random, feed, other_kind)];

    // A generator of its own leaves each seed the feed that it has without these options.
    let mut random = Rng::with_seed(!random.get_seed());
    let has_ends = feed.style != Style::Extracts && one_in(&mut random, 3);
    for dimension in &mut dimensions[1..] {
        dimension.shape = shape(&mut random, feed);
        if dimension.shape.derives {
            dimension.columns.push("band");
        }
    }
    for dimension in &mut dimensions {
        dimension.shape.has_ends = has_ends;
    }
    dimensions
}

fn shape(random: &mut Rng, feed: Feed) -> Shape {
    let by_column = if feed.has_typed_columns { Some(FirstStart::Born) } else { None };
    Shape {
        renames: random.bool(),
        has_open_end: random.bool(),
        numbers_versions: random.bool(),
        flags_deleted: random.bool(),
        first_start: choose(random, &[None, Some(FirstStart::Fixed), by_column]),
        lists_columns: one_in(random, 3),
        derives: one_in(random, 3),
        ..Shape::default()
    }
}

fn dimension(random: &mut Rng, feed: Feed, kind: u8) -> Dimension {
    let mut dimension =
        Dimension { kind, columns: feed.columns(), holds_back: one_in(random, 3), ..Dimension::default() };
    for column in feed.columns() {
        // Type 3 needs a `previous` column, which can be neither noise nor fixed.
        let needs_previous = kind == 3 && column == "a";
        let option = if needs_previous { random.u8(2..8) } else { random.u8(..8) };
        match option {
            0 => dimension.noise.push(column),
            1 => dimension.fixed.push(column),
            2 => dimension.untracked.push(column),
            3 => dimension.overwrite.push(column),
            _ => {}
        }
        let can_change = option > 1;
        if can_change && kind > 1 && (one_in(random, 4) || needs_previous) {
            dimension.previous.push(column);
        }
        if can_change && kind == 2 && one_in(random, 6) {
            dimension.current.push(column);
        }
    }
    dimension
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ties {
    /// Only the halves of a key change share a sequence.
    Never,
    Often,
}

/// The changes in the order in which they happened.
pub fn history(random: &mut Rng, feed: Feed, ties: Ties) -> Vec<Change> {
    let keys = choose(random, &[3, 12, 40]);
    let mut source = Source {
        random,
        feed,
        ties,
        rows: vec![State::new(); keys],
        sequence: 0,
        time: 1_700_000_000,
        earliest_time: 0,
        may_tie: false,
        changes: Vec::new(),
    };
    while source.changes.len() < CHANGES_PER_FEED {
        source.step();
    }
    source.changes
}

/// A source table that is edited at random, and its log.
struct Source<'a> {
    random: &'a mut Rng,
    feed: Feed,
    ties: Ties,
    /// By key.
    rows: Vec<State>,
    sequence: i64,
    time: i64,
    earliest_time: i64,
    /// Whether the next change may have the same sequence as the last.
    may_tie: bool,
    changes: Vec<Change>,
}

impl Source<'_> {
    fn step(&mut self) {
        let key = self.random.usize(..self.rows.len());
        let percentile = self.random.u8(..100);
        let style = self.feed.style;
        let is_key_change = style == Style::KeyChanges && (10..18).contains(&percentile);
        // The halves of a key change are paired by a position that only they have.
        if is_key_change || !self.may_tie || !one_in(self.random, 4) {
            self.sequence += 1;
        }
        self.may_tie = self.ties == Ties::Often && !is_key_change;
        self.time += choose(self.random, &[-2, 0, 0, 1, 1, 1, 2, 3]);
        self.time = self.time.max(self.earliest_time);
        if matches!(style, Style::KeyChanges | Style::Snapshots | Style::Tombstones) {
            // Among LSNs, a clock that goes further back looks like a failover.
            self.earliest_time = self.earliest_time.max(self.time - 2);
        }

        match (percentile, style) {
            _ if is_key_change => self.change_key(key),
            (0, Style::Rows | Style::Partial | Style::KeyChanges) => self.log(0, Action::Truncate),
            (0..18, Style::Tombstones) => self.delete_with_tombstone(key),
            (0..10, _) => self.log(key, Action::Delete),
            (10..25, Style::Snapshots) => {
                self.update_row(key);
                self.log(key, Action::Snapshot(self.rows[key].clone()));
            }
            (10..25, Style::Maxwell) => {
                self.update_row(key);
                self.log_without_position(key, Action::Set(self.rows[key].clone()));
            }
            (85.., _) if self.ties == Ties::Often => self.make_tie(key),
            _ => {
                let sent = self.update_row(key);
                self.log(key, Action::Set(sent));
            }
        }
    }

    fn log(&mut self, key: usize, action: Action) {
        self.changes.push(Change { key: key as i64, sequence: Some(self.sequence), time: self.time, action });
    }

    fn log_without_position(&mut self, key: usize, action: Action) {
        self.changes.push(Change { key: key as i64, sequence: None, time: self.time, action });
    }

    fn change_key(&mut self, old_key: usize) {
        let keys = self.rows.len();
        let new_key = (old_key + self.random.usize(1..keys)) % keys;
        let sent = State::from([("status", Some("x".into()))]);
        self.log(old_key, Action::Delete);
        self.log(new_key, Action::Move { sent, old_key: old_key as i64 });
        // A delete that was no later could be of the row that had the key before, as in a swap.
        self.earliest_time = self.time + 1;
    }

    /// For the even keys the tombstone is all that is left of the delete, as after compaction.
    fn delete_with_tombstone(&mut self, key: usize) {
        if key % 2 == 1 {
            self.log(key, Action::Delete);
        }
        self.log_without_position(key, Action::Tombstone);
    }

    /// Changes one key twice at one position, and sometimes back again.
    fn make_tie(&mut self, key: usize) {
        let first = Action::Set(self.update_row(key));
        let second = if one_in(self.random, 4) { Action::Delete } else { Action::Set(self.update_row(key)) };
        self.log(key, first.clone());
        self.log(key, second);
        if one_in(self.random, 3) {
            self.log(key, first);
        }
    }

    /// Changes `seen` and a few other columns, and returns the values that the feed sends.
    fn update_row(&mut self, key: usize) -> State {
        let mut sent = State::new();
        for column in self.feed.columns() {
            if !self.rows[key].contains_key(column) || column == "seen" || one_in(self.random, 6) {
                let values = self.values_of(column);
                self.rows[key].insert(column, choose(self.random, values).map(Into::into));
            }
            let value = &self.rows[key][column];
            let is_unsent = match self.feed.style {
                Style::Rows | Style::Extracts => false,
                Style::Partial => one_in(self.random, 5) || value.is_none(),
                _ => one_in(self.random, 5),
            };
            if !is_unsent {
                sent.insert(column, value.clone());
            }
        }
        sent
    }

    fn values_of(&self, column: &str) -> &'static [Option<&'static str>] {
        match column {
            "status" => &[Some("x"), Some("x"), Some("y")],
            "price" => &[None, Some("1.5"), Some("15"), Some("-0.1")],
            "ratio" => &[None, Some("NaN"), Some("NaN"), Some("0.1"), Some("3")],
            "flag" => &[None, Some("true"), Some("false")],
            "born" => &[None, Some("1969-12-31"), Some("2024-02-29")],
            "size" if self.changes.len() < CHANGES_PER_FEED / 2 => &[None, Some("7"), Some("5000000000")],
            "size" => &[None, Some("7"), Some("2.5")],
            _ => &[None, Some(""), Some("x"), Some("y")],
        }
    }
}

/// The changes in batches: nearly in order or not at all, and some more than once.
pub fn deliver(random: &mut Rng, changes: &[Change]) -> Vec<Vec<Change>> {
    let (late_percent, repeat_percent) = choose(random, &[(0, 0), (3, 0), (5, 10), (100, 30)]);
    let mut schedule = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        let is_repeated = random.u8(..100) < repeat_percent;
        let is_late = random.u8(..100) < late_percent;
        let delay = if is_late { random.usize(..changes.len()) } else { 0 };
        schedule.push((index + delay, change));
        if is_repeated {
            schedule.push((index + random.usize(..changes.len()), change));
        }
    }
    schedule.sort_by_key(|(turn, _)| *turn);

    let mut waiting: Vec<_> = schedule.into_iter().map(|(_, change)| change.clone()).collect();
    let mut batches = Vec::new();
    while !waiting.is_empty() {
        let size = random.usize(1..70).min(waiting.len());
        batches.push(waiting.drain(..size).collect());
    }
    batches
}
