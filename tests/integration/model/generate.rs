//! Seeded feeds that are full of what goes wrong: noise, ties, unsent values, truncates, key changes,
//! clocks that step back, lateness and repeats.

use fastrand::Rng;
use serde_json::{Value, json};

use super::reference::{Action, COLUMNS, Change, State};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    /// JSON Lines with whole rows.
    Rows,
    /// JSON Lines in which NULL means "not sent".
    Partial,
    /// Unsent values are placeholders, and keys change.
    Debezium,
}

impl Style {
    pub fn options(self) -> &'static str {
        match self {
            Self::Rows => {
                "time = 'at'\nsequence = 'lsn'\ndelete_when = \"op = 'd'\"\ntruncate_when = \"op = 't'\""
            }
            Self::Partial => {
                "time = 'at'\nsequence = 'lsn'\ndelete_when = \"op = 'd'\"\ntruncate_when = \"op = 't'\"\npartial = true"
            }
            Self::Debezium => "format = 'debezium'",
        }
    }

    pub fn line(self, change: &Change) -> String {
        let (op, sent) = match &change.action {
            Action::Set(sent, old_key) => (if old_key.is_some() { "c" } else { "u" }, sent),
            Action::Delete => ("d", &State::new()),
            Action::Truncate => ("t", &State::new()),
        };
        let unsent = if self == Self::Debezium { json!("__debezium_unavailable_value") } else { Value::Null };
        let mut row = json!({ "id": (op != "t").then_some(change.key) });
        COLUMNS
            .iter()
            .for_each(|column| row[column] = sent.get(column).map_or(unsent.clone(), |value| json!(value)));
        if self != Self::Debezium {
            (row["op"], row["lsn"], row["at"]) = (json!(op), json!(change.sequence), json!(change.time));
            return format!("{row}\n");
        }
        let source = json!({ "lsn": change.sequence, "ts_ms": change.time * 1000 });
        format!(
            "{}\n",
            json!({ "op": op, if op == "d" { "before" } else { "after" }: row, "source": source })
        )
    }
}

/// The changes in the order in which they happened. Times are in seconds.
pub fn history(random: &mut Rng, style: Style, has_ties: bool) -> Vec<Change> {
    let keys = [3, 12, 40][random.usize(..3)];
    let (mut changes, mut rows) = (Vec::new(), vec![State::new(); keys]);
    let (mut sequence, mut time, mut may_tie) = (0, 1_700_000_000, false);
    while changes.len() < 150 {
        let (key, draw) = (random.usize(..keys), random.u8(..100));
        let moves = style == Style::Debezium && (10..18).contains(&draw);
        // The halves of a key change are known by a position that only they have.
        sequence += i64::from(moves || !may_tie || random.u8(..4) > 0);
        may_tie = has_ties && !moves;
        time += [-2, 0, 0, 1, 1, 1, 2, 3][random.usize(..8)];
        let mut add = |key: usize, action| changes.push(Change { key: key as i64, sequence, time, action });
        match draw {
            0 => add(0, Action::Truncate),
            1..10 => add(key, Action::Delete),
            _ if moves => {
                add(key, Action::Delete);
                add(
                    (key + random.usize(1..keys)) % keys,
                    Action::Set(State::from([("status", Some("x".into()))]), Some(key as i64)),
                );
            }
            _ => {
                let mut sent = State::new();
                for column in COLUMNS {
                    let values: &[_] = if column == "status" {
                        &[Some("x"), Some("x"), Some("y")]
                    } else {
                        &[None, Some(""), Some("x"), Some("y")]
                    };
                    if !rows[key].contains_key(column) || column == "seen" || random.u8(..6) == 0 {
                        rows[key].insert(column, values[random.usize(..values.len())].map(Into::into));
                    }
                    let is_unsent = style != Style::Rows
                        && (random.u8(..5) == 0 || (style == Style::Partial && rows[key][column].is_none()));
                    sent.extend((!is_unsent).then(|| (column, rows[key][column].clone())));
                }
                add(key, Action::Set(sent, None));
            }
        }
    }
    changes
}

/// The changes in batches: nearly in order or not at all, and some more than once.
pub fn deliver(random: &mut Rng, changes: &[Change]) -> Vec<Vec<Change>> {
    let (late_percent, repeat_percent) = [(0, 0), (3, 0), (5, 10), (100, 30)][random.usize(..4)];
    let mut timed = Vec::new();
    for (at, change) in changes.iter().enumerate() {
        let copies = 1 + usize::from(random.u8(..100) < repeat_percent);
        for copy in 0..copies {
            let is_late = copy > 0 || random.u8(..100) < late_percent;
            timed.push((at + if is_late { random.usize(..changes.len()) } else { 0 }, change.clone()));
        }
    }
    timed.sort_by_key(|(at, _)| *at);
    let mut rest: Vec<_> = timed.into_iter().map(|(_, change)| change).collect();
    std::iter::from_fn(|| {
        (!rest.is_empty()).then(|| rest.drain(..random.usize(1..70).min(rest.len())).collect())
    })
    .collect()
}
