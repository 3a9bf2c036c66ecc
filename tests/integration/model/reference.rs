//! The rules once more, written from `docs/rules.md` in the plainest way, with no thought for speed.
//!
//! It shares no code with the loader. Keys are numbers, and values are text in one canonical spelling,
//! so two values are equal if their texts are.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use serde_json::{Value, json};

use super::shape::{IMPLIED_IDS, Shape};

pub type State = BTreeMap<&'static str, Option<String>>;

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    /// An insert or update, with the values that were sent.
    Set(State),
    /// The second half of a key change.
    Move {
        sent: State,
        old_key: i64,
    },
    Snapshot(State),
    Delete,
    Tombstone,
    Truncate,
}

impl Action {
    pub fn sent(&self) -> Option<&State> {
        match self {
            Self::Set(sent) | Self::Move { sent, .. } | Self::Snapshot(sent) => Some(sent),
            Self::Delete | Self::Tombstone | Self::Truncate => None,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Change {
    pub key: i64,
    /// `None` for a tombstone, and for a row that was read outside the log.
    pub sequence: Option<i64>,
    /// In seconds.
    pub time: i64,
    pub action: Action,
}

/// One delivery of a change.
#[derive(Debug, Clone)]
pub struct Arrival {
    pub id: i64,
    pub change: Change,
}

/// Numbers the changes of all `loads` in their order of arrival.
pub fn arrivals(loads: &[Vec<Change>]) -> Vec<Arrival> {
    (1..).zip(loads.iter().flatten()).map(|(id, change)| Arrival { id, change: change.clone() }).collect()
}

#[derive(Debug, Clone, Default)]
pub struct Dimension {
    pub kind: u8,
    /// All the source's columns but the key.
    pub columns: Vec<&'static str>,
    pub noise: Vec<&'static str>,
    pub untracked: Vec<&'static str>,
    pub overwrite: Vec<&'static str>,
    pub fixed: Vec<&'static str>,
    pub previous: Vec<&'static str>,
    pub current: Vec<&'static str>,
    /// `apply_when = "status = 'x'"`.
    pub holds_back: bool,
    pub shape: Shape,
}

impl Dimension {
    fn tracks(&self, column: &str) -> bool {
        [&self.noise, &self.untracked, &self.overwrite, &self.fixed]
            .iter()
            .all(|list| !list.contains(&column))
    }

    fn agree_on_tracked(&self, a: &State, b: &State) -> bool {
        self.columns.iter().all(|column| !self.tracks(column) || a[column] == b[column])
    }

    fn applies(&self, state: &State) -> bool {
        !self.holds_back || state["status"].as_deref() == Some("x")
    }
}

/// The table that `arrivals` give, with each key as its number in `id`.
pub fn table(arrivals: &[Arrival], dimension: &Dimension) -> Vec<Value> {
    let model = Model { arrivals, dimension };
    let keyed = arrivals.iter().filter(|arrival| arrival.change.action != Action::Truncate);
    let keys: BTreeSet<_> = keyed.map(|arrival| arrival.change.key).collect();
    let mut rows = Vec::new();
    for key in keys {
        rows.extend(model.rows_of_key(key));
    }
    rows
}

struct Model<'a> {
    arrivals: &'a [Arrival],
    dimension: &'a Dimension,
}

/// A key's state after one change.
struct Point {
    id: i64,
    time: i64,
    /// What the change says, which may be earlier.
    stated_time: i64,
    /// `None` after a delete.
    state: Option<State>,
    end: Option<i64>,
    /// Whether it is a truncate or a lapse, which is no change of this key alone.
    is_implied: bool,
}

/// The state that counts at one instant.
struct Instant {
    time: i64,
    state: State,
    /// The lowest id among the changes at this instant that led to these tracked values.
    id: i64,
    /// The lowest id among all its changes but deletes.
    lowest_id: i64,
}

struct Life {
    instants: Vec<Instant>,
    end: Option<i64>,
    /// The id of the flagged row after it. `None` if a truncate or a lapse ended it.
    delete_id: Option<i64>,
}

/// The section "Ends": a delete follows each state that `counts`, if no other comes by its end.
fn with_lapses(points: Vec<Point>, counts: impl Fn(&State) -> bool) -> Vec<Point> {
    let mut all = Vec::new();
    let mut lapse: Option<Point> = None;
    for point in points {
        all.extend(lapse.take_if(|lapse| lapse.stated_time < point.stated_time));
        if point.state.as_ref().is_none_or(&counts) {
            lapse = point.end.map(|end| Point {
                id: point.id,
                time: end.max(point.time),
                stated_time: end,
                state: None,
                end: None,
                is_implied: true,
            });
        }
        all.push(point);
    }
    all.extend(lapse);
    all
}

/// The last change before `all[index]` that is no tombstone.
fn followed<'a>(all: &[&'a Arrival], index: usize) -> Option<&'a Change> {
    all[..index].iter().map(|arrival| &arrival.change).rfind(|change| change.action != Action::Tombstone)
}

fn are_alike(a: Option<&Change>, b: Option<&Change>) -> bool {
    a.map(|change| (change.sequence, change.time)) == b.map(|change| (change.sequence, change.time))
}

/// `all` of a key's changes but the copies that arrive behind a tombstone. Each generated repeat is a copy.
fn without_copies<'a>(all: &[&'a Arrival]) -> Vec<&'a Arrival> {
    let first_delivery = |change: &Change| {
        let is_same = |other: &&Arrival| {
            are_alike(Some(&other.change), Some(change))
                && discriminant(&other.change.action) == discriminant(&change.action)
        };
        all.iter().position(is_same).unwrap()
    };
    let is_tombstone = |index: usize| all[index].change.action == Action::Tombstone;
    let is_new_tombstone = |index: usize| is_tombstone(index) && first_delivery(&all[index].change) == index;
    let mut kept: Vec<usize> = Vec::new();
    for (index, arrival) in all.iter().enumerate() {
        let is_kept = if is_tombstone(index) {
            is_new_tombstone(index)
                || kept.last().is_some_and(|&last| last + 1 == index && !is_tombstone(last))
        } else {
            !(first_delivery(&arrival.change)..index).any(is_new_tombstone)
        };
        if is_kept {
            kept.push(index);
        }
    }
    kept.into_iter().map(|index| all[index]).collect()
}

/// The section "Tombstones", for `all` of a key's changes in their order of arrival.
fn tombstone_counts(all: &[&Arrival], index: usize) -> bool {
    let changes: Vec<_> = all.iter().map(|arrival| &arrival.change).collect();
    let is_tombstone = |change: &&Change| change.action == Action::Tombstone;
    if !is_tombstone(&changes[index]) {
        return false;
    }
    let time = changes[index].time;
    let deletes: Vec<_> =
        changes.iter().filter(|change| change.action == Action::Delete && change.time <= time).collect();
    let Some(before) = followed(all, index) else { return deletes.is_empty() };
    let earlier: Vec<_> = changes[..index].iter().copied().filter(is_tombstone).collect();
    let last_delivery = changes.iter().rposition(|change| are_alike(Some(change), Some(before))).unwrap();

    let is_echo = before.action == Action::Delete
        || deletes.iter().any(|delete| delete.sequence > before.sequence || delete.time == time);
    let is_of_earlier_life = time < before.time
        && (!deletes.is_empty() || earlier.iter().any(|other| other.time == time))
        && !(0..index)
            .any(|other| are_alike(followed(all, other), Some(before)) && tombstone_counts(all, other));
    let starts_redelivery = (!deletes.is_empty() || !earlier.is_empty())
        && !changes.get(last_delivery + 1).is_some_and(is_tombstone);
    !(is_echo || is_of_earlier_life || starts_redelivery)
}

impl<'a> Model<'a> {
    /// The key's changes in their order of arrival, without the tombstones that say nothing new.
    fn changes_of(&self, key: i64) -> Vec<Arrival> {
        let of_key =
            |arrival: &&Arrival| arrival.change.key == key && arrival.change.action != Action::Truncate;
        let all: Vec<_> = self.arrivals.iter().filter(of_key).collect();
        let all = without_copies(&all);
        let mut counted = Vec::new();
        for (index, &arrival) in all.iter().enumerate() {
            let mut arrival = arrival.clone();
            if arrival.change.action == Action::Tombstone {
                let mut counting = (0..=index).filter(|&other| tombstone_counts(&all, other));
                let first = counting.find(|&other| are_alike(followed(&all, other), followed(&all, index)));
                let Some(first) = first else { continue };
                if !tombstone_counts(&all, index) {
                    continue;
                }
                if followed(&all, index).is_some() {
                    arrival.change.time = all[first].change.time;
                }
            }
            counted.push(arrival);
        }
        counted
    }

    fn first_arrival(&self, change: &Change) -> Option<i64> {
        let is_alike = |other: &Change| {
            other.key == change.key
                && are_alike(Some(other), Some(change))
                && discriminant(&other.action) == discriminant(&change.action)
        };
        self.arrivals.iter().find(|arrival| is_alike(&arrival.change)).map(|arrival| arrival.id)
    }

    fn truncates(&self) -> impl Iterator<Item = &'a Arrival> {
        self.arrivals.iter().filter(|arrival| arrival.change.action == Action::Truncate)
    }

    /// Rule 1. No generated feed has more than one of these: truncates, snapshot rows, rows without
    /// a position, and tombstones.
    fn ordered(&self, key: i64) -> Vec<Arrival> {
        let mut changes = self.changes_of(key);
        changes.extend(self.truncates().cloned());
        changes.sort_by_key(|arrival| arrival.id);
        let is_snapshot = |arrival: &Arrival| matches!(arrival.change.action, Action::Snapshot(_));
        let (mut snapshots, others): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|arrival| is_snapshot(arrival));

        let mut ordered = others.clone();
        ordered.sort_by_key(|arrival| {
            let change = &arrival.change;
            let positioned = others.iter().filter(|other| other.change.sequence.is_some());
            if change.sequence.is_some() {
                (change.sequence, None)
            } else if change.action == Action::Tombstone {
                let arrived_before = positioned.take_while(|other| other.id < arrival.id).last();
                (arrived_before.and_then(|other| other.change.sequence), None)
            } else {
                let rows_so_far = others
                    .iter()
                    .filter(|row| row.change.sequence.is_none() && row.change.time <= change.time);
                let is_first_of_its_time = |row: &&Arrival| {
                    !others.iter().any(|other| {
                        other.change.sequence.is_none()
                            && other.change.time == row.change.time
                            && other.id < row.id
                    })
                };
                let rows: Vec<_> = rows_so_far.filter(is_first_of_its_time).collect();
                // All of a generated feed is within one hour.
                let from_before = positioned.filter(|other| {
                    rows.iter().any(|row| other.change.time < row.change.time && other.id < row.id)
                });
                (from_before.filter_map(|other| other.change.sequence).max(), Some(change.time))
            }
        });

        snapshots.sort_by_key(|arrival| arrival.change.sequence);
        for snapshot in snapshots {
            // All of a generated feed is within one hour.
            let was_committed = |change: &Change| {
                change.sequence < snapshot.change.sequence
                    && change.time <= snapshot.change.time
                    && self.first_arrival(change) < self.first_arrival(&snapshot.change)
            };
            let last_before =
                ordered.iter().rposition(|other| is_snapshot(other) || was_committed(&other.change));
            ordered.insert(last_before.map_or(0, |index| index + 1), snapshot);
        }
        ordered
    }

    /// Rules 2 and 3, for `changes` that are in order.
    fn points(&self, changes: &[Arrival]) -> Vec<Point> {
        let mut points: Vec<Point> = Vec::new();
        for arrival in changes {
            let change = &arrival.change;
            let last = points.last().filter(|last| last.end.is_none_or(|end| change.time <= end));
            let end_before = last.and_then(|last| last.end);
            let end = change.action.sent().and_then(|sent| self.dimension.shape.end_of(sent, end_before));
            let state = change.action.sent().map(|sent| {
                let before = self.state_of_old_key(change).or_else(|| last?.state.clone());
                let nulls = || self.dimension.columns.iter().map(|column| (*column, None)).collect();
                let mut state = before.unwrap_or_else(nulls);
                state.extend(sent.clone());
                state
            });
            points.push(Point {
                id: arrival.id,
                time: points.last().map_or(change.time, |point| point.time.max(change.time)),
                stated_time: change.time,
                state,
                end,
                is_implied: change.action == Action::Truncate,
            });
        }
        points
    }

    /// For a key change whose delete has arrived too: the state that the delete ended.
    fn state_of_old_key(&self, change: &Change) -> Option<State> {
        let Action::Move { old_key, .. } = change.action else { return None };
        let changes = self.ordered(old_key);
        let is_its_delete = |other: &Arrival| {
            other.change.action == Action::Delete && other.change.sequence == change.sequence
        };
        let delete = changes.iter().position(is_its_delete)?;
        with_lapses(self.points(&changes[..=delete]), |_| true).into_iter().rev().nth(1)?.state
    }

    /// Rules 4 and 5.
    fn lives(&self, key: i64) -> Vec<Life> {
        let mut points = self.points(&self.ordered(key));
        let shape = &self.dimension.shape;
        for state in points.iter_mut().filter_map(|point| point.state.as_mut()) {
            shape.derive(state);
        }
        let mut points = with_lapses(points, |state| self.dimension.applies(state));
        points.retain(|point| shape.has_come(point.time));
        points.retain(|point| point.state.as_ref().is_none_or(|state| self.dimension.applies(state)));
        let mut lives: Vec<Life> = Vec::new();
        let mut instants = Vec::new();
        for simultaneous in points.chunk_by(|a, b| a.time == b.time) {
            let last = simultaneous.last().unwrap();
            let lowest_id = |counts: &dyn Fn(&State) -> bool| {
                let points = simultaneous.iter().filter(|point| point.state.as_ref().is_some_and(counts));
                points.map(|point| point.id).min().unwrap()
            };
            if let Some(state) = &last.state {
                instants.push(Instant {
                    time: last.time,
                    state: state.clone(),
                    id: lowest_id(&|other| self.dimension.agree_on_tracked(other, state)),
                    lowest_id: lowest_id(&|_| true),
                });
                continue;
            }
            let first_delete =
                simultaneous.iter().filter(|point| point.state.is_none()).min_by_key(|point| point.id);
            let delete_id = first_delete.filter(|point| !point.is_implied).map(|point| point.id);
            if !instants.is_empty() {
                lives.push(Life { instants: std::mem::take(&mut instants), end: Some(last.time), delete_id });
            } else if let Some(Life { delete_id: Some(lowest), .. }) = lives.last_mut() {
                *lowest = delete_id.map_or(*lowest, |id| id.min(*lowest));
            }
        }
        if !instants.is_empty() {
            lives.push(Life { instants, end: None, delete_id: None });
        }
        lives
    }

    /// Rule 7, and the section "Shape".
    fn rows_of_key(&self, key: i64) -> Vec<Value> {
        let shape = &self.dimension.shape;
        let lives = self.lives(key);
        let mut rows = Vec::new();
        for (index, life) in lives.iter().enumerate() {
            rows.extend(self.versions(life));
            if shape.flags_deleted && life.end.is_some() {
                let mut row = rows[rows.len() - 1].clone();
                row["scd_id"] =
                    json!(life.delete_id.unwrap_or(IMPLIED_IDS + row["scd_id"].as_i64().unwrap()));
                row["valid_from"] = json!(life.end);
                row["valid_to"] = json!(lives.get(index + 1).map(|next| next.instants[0].time));
                row["gone"] = json!(true);
                rows.push(row);
            }
        }
        if let Some(first) = lives.first().map(|life| &life.instants[0]) {
            let start = shape.first_start.and_then(|start| start.of(&first.state));
            rows[0]["valid_from"] = json!(start.map_or(first.time, |start| start.min(first.time)));
        }
        if self.dimension.kind != 2 {
            let lives_of_row =
                if shape.flags_deleted { &lives[..] } else { &lives[lives.len().saturating_sub(1)..] };
            let id =
                lives_of_row.iter().flat_map(|life| &life.instants).map(|instant| instant.lowest_id).min();
            rows.retain(|row| row["valid_to"].is_null());
            for row in &mut rows {
                row["scd_id"] = json!(id);
                row.as_object_mut().unwrap().remove("valid_to");
            }
        }
        for (row, number) in rows.iter_mut().zip(1..) {
            row["id"] = json!(key);
            if self.dimension.kind == 2 {
                row["is_current"] = json!(row["valid_to"].is_null());
            }
            shape.finish(row, number);
        }
        rows
    }

    /// Rule 6, and the section "Surrogate keys".
    fn versions(&self, life: &Life) -> Vec<Value> {
        let mut rows = Vec::new();
        let mut end = 0;
        for version in life.instants.chunk_by(|a, b| self.dimension.agree_on_tracked(&a.state, &b.state)) {
            end += version.len();
            let mut row = self.values(&life.instants, end);
            row["scd_id"] = json!(version.iter().map(|instant| instant.id).min());
            row["valid_from"] = json!(version[0].time);
            row["valid_to"] = json!(life.instants.get(end).map(|next| next.time).or(life.end));
            rows.push(row);
        }
        rows
    }

    /// The section "Columns", for the version that ends before `life[end]`.
    fn values(&self, life: &[Instant], end: usize) -> Value {
        let dimension = self.dimension;
        let latest = &life[life.len() - 1];
        let mut row = json!({});
        for column in dimension.columns.iter().filter(|column| !dimension.noise.contains(column)) {
            let source = if dimension.fixed.contains(column) {
                &life[0]
            } else if dimension.overwrite.contains(column) {
                latest
            } else {
                &life[end - 1]
            };
            row[column] = json!(source.state[column]);
        }
        for column in &dimension.current {
            row[format!("current_{column}")] = json!(latest.state[column]);
        }
        for column in &dimension.previous {
            let change = life[..end].windows(2).rfind(|pair| pair[0].state[column] != pair[1].state[column]);
            row[format!("previous_{column}")] = json!(change.map(|pair| &pair[0].state[column]));
            row[format!("{column}_changed_at")] = json!(change.map(|pair| pair[1].time));
        }
        row
    }
}
