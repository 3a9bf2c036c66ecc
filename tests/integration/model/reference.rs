//! The rules once more, written from the documentation in the plainest way, with no thought for speed.

use std::collections::BTreeMap;

use serde_json::{Value, json};

pub const COLUMNS: [&str; 5] = ["a", "b", "c", "status", "seen"];

pub type State = BTreeMap<&'static str, Option<String>>;

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// The values that were sent, and the old key if this is the second half of a key change.
    Set(State, Option<i64>),
    Delete,
    Truncate,
}

#[derive(Debug, Clone)]
pub struct Change {
    pub key: i64,
    pub sequence: i64,
    pub time: i64,
    pub action: Action,
}

#[derive(Debug, Clone, Default)]
pub struct Dimension {
    pub kind: u8,
    pub noise: Vec<&'static str>,
    pub untracked: Vec<&'static str>,
    pub overwrite: Vec<&'static str>,
    pub fixed: Vec<&'static str>,
    pub previous: Vec<&'static str>,
    pub current: Vec<&'static str>,
    /// `apply_when = "status = 'x'"`.
    pub holds_back: bool,
}

impl Dimension {
    fn tracked(&self, state: &State) -> Vec<Option<String>> {
        let others = [&self.noise, &self.untracked, &self.overwrite, &self.fixed];
        COLUMNS
            .iter()
            .filter(|column| !others.iter().any(|list| list.contains(column)))
            .map(|column| state[column].clone())
            .collect()
    }
}

struct Point {
    id: i64,
    sequence: i64,
    time: i64,
    /// `None` after a delete.
    state: Option<State>,
}

/// Rules 1 to 3. `arrived` is the whole feed, and a change's id is its place in it.
fn states(arrived: &[Change], key: i64, before: i64) -> Vec<Point> {
    let mut own: Vec<_> = (1..)
        .zip(arrived)
        .filter(|(_, change)| change.key == key || change.action == Action::Truncate)
        .collect();
    own.retain(|(_, change)| change.sequence < before);
    own.sort_by_key(|(_, change)| change.sequence);
    let mut points: Vec<Point> = Vec::new();
    for (id, change) in own {
        let state = match &change.action {
            Action::Delete | Action::Truncate => None,
            Action::Set(sent, old_key) => {
                let is_deleted_too = |old: &i64| {
                    arrived.iter().any(|other| {
                        (other.key, other.sequence, &other.action) == (*old, change.sequence, &Action::Delete)
                    })
                };
                let earlier = match old_key.filter(is_deleted_too) {
                    Some(old) => states(arrived, old, change.sequence).pop().and_then(|point| point.state),
                    None => None,
                };
                let earlier = earlier.or_else(|| points.last().and_then(|point| point.state.clone()));
                let value = |column| {
                    sent.get(column).or(earlier.as_ref().map(|state| &state[column])).cloned().flatten()
                };
                Some(COLUMNS.into_iter().map(|column| (column, value(column))).collect())
            }
        };
        let time = points.last().map_or(change.time, |point| point.time.max(change.time));
        points.push(Point { id, sequence: change.sequence, time, state });
    }
    points
}

/// A state that counts, with the lowest id that stands for it and the lowest at its instant.
struct Counted {
    time: i64,
    state: State,
    id: i64,
    lowest_id: i64,
}

/// Rules 4 and 5: each life with its end.
fn lives(mut points: Vec<Point>, dimension: &Dimension) -> Vec<(Vec<Counted>, Option<i64>)> {
    points.retain(|point| {
        !dimension.holds_back
            || point.state.as_ref().is_none_or(|state| state["status"].as_deref() == Some("x"))
    });
    assert!(points.is_sorted_by_key(|point| point.sequence));
    let (mut lives, mut life) = (Vec::new(), Vec::new());
    for instant in points.chunk_by(|a, b| a.time == b.time) {
        let last = instant.last().unwrap();
        let lowest = |wanted: &dyn Fn(&State) -> bool| {
            instant
                .iter()
                .filter(|point| point.state.as_ref().is_some_and(wanted))
                .map(|point| point.id)
                .min()
                .unwrap()
        };
        match &last.state {
            Some(state) => life.push(Counted {
                time: last.time,
                state: state.clone(),
                id: lowest(&|other| dimension.tracked(other) == dimension.tracked(state)),
                lowest_id: lowest(&|_| true),
            }),
            None if life.is_empty() => {}
            None => lives.push((std::mem::take(&mut life), Some(last.time))),
        }
    }
    lives.extend((!life.is_empty()).then_some((life, None)));
    lives
}

/// Rules 6 and 7: the table, by key and then by time.
pub fn table(arrived: &[Change], dimension: &Dimension) -> Vec<Value> {
    let keys: std::collections::BTreeSet<_> =
        arrived.iter().filter(|change| change.action != Action::Truncate).map(|change| change.key).collect();
    let mut rows = Vec::new();
    for key in keys {
        for (life, end) in lives(states(arrived, key, i64::MAX), dimension) {
            let mut done = 0;
            for run in life.chunk_by(|a, b| dimension.tracked(&a.state) == dimension.tracked(&b.state)) {
                done += run.len();
                let valid_to = life.get(done).map(|next| next.time).or(end);
                let id = if dimension.kind == 2 {
                    run.iter().map(|own| own.id).min()
                } else {
                    life.iter().map(|own| own.lowest_id).min()
                };
                let mut row = json!({ "scd_id": id, "id": key, "valid_from": run[0].time });
                for column in COLUMNS.into_iter().filter(|column| !dimension.noise.contains(column)) {
                    let source = match () {
                        () if dimension.fixed.contains(&column) => &life[0],
                        () if dimension.overwrite.contains(&column) => &life[life.len() - 1],
                        () => &life[done - 1],
                    };
                    row[column] = json!(source.state[column]);
                }
                for column in &dimension.current {
                    row[format!("current_{column}")] = json!(life[life.len() - 1].state[column]);
                }
                for column in &dimension.previous {
                    let change =
                        life[..done].windows(2).rfind(|pair| pair[0].state[column] != pair[1].state[column]);
                    row[format!("previous_{column}")] = json!(change.map(|pair| &pair[0].state[column]));
                    row[format!("{column}_changed_at")] = json!(change.map(|pair| pair[1].time));
                }
                if dimension.kind == 2 {
                    (row["valid_to"], row["is_current"]) = (json!(valid_to), json!(valid_to.is_none()));
                }
                rows.extend((dimension.kind == 2 || valid_to.is_none()).then_some(row));
            }
        }
    }
    rows
}
