//! The kinds of feed that the model covers: their options in `scd.toml`, and how each spells a change.

use serde_json::{Map, Value, json};

use super::reference::{Action, Change, State};

pub const TEXT_COLUMNS: [&str; 5] = ["a", "b", "c", "status", "seen"];
/// A decimal, a double, a boolean, a date, and a column that widens from integers to doubles.
const TYPED_COLUMNS: [&str; 5] = ["price", "ratio", "flag", "born", "size"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    /// JSON Lines with whole rows, and truncates.
    Rows,
    /// The same, but NULL means "not sent".
    Partial,
    /// Debezium with placeholders for unsent values, key changes and truncates.
    KeyChanges,
    /// Debezium for PostgreSQL, with snapshot rows that race with changes.
    Snapshots,
    /// Debezium as a dump of its topic, with tombstones.
    Tombstones,
    /// Maxwell, whose bootstrap rows have no log position. It leaves unsent values out.
    Maxwell,
    /// Each file is the whole table.
    Extracts,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KeyKind {
    Integer,
    Text,
    /// A text and an integer.
    Composite,
}

#[derive(Debug, Clone, Copy)]
pub struct Feed {
    pub style: Style,
    pub key_kind: KeyKind,
    pub has_typed_columns: bool,
}

impl Feed {
    /// With an integer key and text columns.
    pub fn plain(style: Style) -> Self {
        Self { style, key_kind: KeyKind::Integer, has_typed_columns: false }
    }

    /// Any six seeds in a row have each kind of key, with and without typed columns.
    pub fn varied(style: Style, seed: u64) -> Self {
        let key_kind = [KeyKind::Integer, KeyKind::Text, KeyKind::Composite][seed as usize % 3];
        Self { style, key_kind, has_typed_columns: seed % 2 == 1 }
    }

    /// All but the key.
    pub fn columns(self) -> Vec<&'static str> {
        let mut columns = TEXT_COLUMNS.to_vec();
        if self.has_typed_columns {
            columns.extend(TYPED_COLUMNS);
        }
        columns
    }

    /// Its lines in `scd.toml`.
    pub fn options(self) -> String {
        const ROWS: &str =
            "time = 'at'\nsequence = 'lsn'\ndelete_when = \"op = 'd'\"\ntruncate_when = \"op = 't'\"";
        let mut options = vec![match self.key_kind {
            KeyKind::Integer | KeyKind::Text => "key = 'id'",
            KeyKind::Composite => "key = ['region', 'id']",
        }];
        match self.style {
            Style::Rows => options.push(ROWS),
            Style::Partial => options.extend([ROWS, "partial = true"]),
            Style::KeyChanges | Style::Snapshots | Style::Tombstones => options.push("format = 'debezium'"),
            Style::Maxwell => options.push("format = 'maxwell'"),
            Style::Extracts => options.push("format = 'extract'\nmax_deletes = '100%'"),
        }
        if self.has_typed_columns {
            options.push("types = { price = 'decimal(9,2) as text', ratio = 'double', born = 'date' }");
        }
        options.join("\n")
    }

    /// The key columns of the key with this number. The texts are easy to confuse: they share long
    /// prefixes, differ only in a leading zero, or run together with the next column.
    pub fn key(self, number: i64) -> Map<String, Value> {
        let prefix = |prefixes: [&'static str; 4]| prefixes[number.rem_euclid(4) as usize];
        let rest = number.div_euclid(4);
        let mut columns = Map::new();
        let id = match self.key_kind {
            KeyKind::Integer => json!(number),
            KeyKind::Text => {
                json!(format!("{}{rest}", prefix(["", "0", "é", "a prefix of more than 12 bytes "])))
            }
            KeyKind::Composite => {
                columns.insert("region".into(), json!(prefix(["e", "eu", "eu1", "EU"])));
                json!(rest)
            }
        };
        columns.insert("id".into(), id);
        columns
    }

    pub fn lines(self, changes: &[Change]) -> String {
        changes.iter().map(|change| self.line(change)).collect()
    }

    pub fn line(self, change: &Change) -> String {
        let record = match self.style {
            Style::Rows | Style::Partial => {
                let mut row = self.row(change);
                row["op"] = json!(operation_code(&change.action));
                row["lsn"] = json!(change.sequence);
                row["at"] = json!(change.time);
                row
            }
            Style::KeyChanges | Style::Snapshots => self.debezium_record(change),
            Style::Tombstones => self.kafka_message(change),
            Style::Maxwell => self.maxwell_record(change),
            Style::Extracts => self.row(change),
        };
        format!("{record}\n")
    }

    fn row(self, change: &Change) -> Value {
        let mut row = self.key(change.key);
        if change.action == Action::Truncate {
            for value in row.values_mut() {
                *value = Value::Null;
            }
        }
        let nothing = State::new();
        let sent = change.action.sent().unwrap_or(&nothing);
        for column in self.columns() {
            let value = match (sent.get(column), self.style) {
                (Some(Some(text)), _) => spelled(column, text, change.time),
                (Some(None), _) | (None, Style::Rows | Style::Partial | Style::Extracts) => Value::Null,
                (None, Style::Maxwell) => continue,
                (None, _) => json!("__debezium_unavailable_value"),
            };
            row.insert(column.into(), value);
        }
        row.into()
    }

    fn debezium_record(self, change: &Change) -> Value {
        let image = if change.action == Action::Delete { "before" } else { "after" };
        json!({
            "op": operation_code(&change.action),
            image: self.row(change),
            "source": { "lsn": change.sequence, "ts_ms": change.time * 1000 },
        })
    }

    /// The value is written as a string. Then the decoder keeps a tombstone that directly follows its
    /// delete, so that every line has a change id.
    fn kafka_message(self, change: &Change) -> Value {
        let value = if change.action == Action::Tombstone {
            None
        } else {
            Some(self.debezium_record(change).to_string())
        };
        json!({
            "topic": "shop.public.source",
            "key": self.key(change.key),
            "value": value,
            "timestamp": change.time * 1000,
        })
    }

    fn maxwell_record(self, change: &Change) -> Value {
        let mut record =
            json!({ "database": "shop", "table": "source", "ts": change.time, "data": self.row(change) });
        if let Some(sequence) = change.sequence {
            record["type"] = json!(if change.action == Action::Delete { "delete" } else { "update" });
            record["position"] = json!(format!("bin.1:{sequence}"));
        } else {
            record["type"] = json!("bootstrap-insert");
        }
        record
    }
}

fn operation_code(action: &Action) -> &'static str {
    match action {
        Action::Set(_) => "u",
        Action::Move { .. } => "c",
        Action::Snapshot(_) => "r",
        Action::Delete | Action::Tombstone => "d",
        Action::Truncate => "t",
    }
}

/// A value as its source would write it. At odd times, a price has a trailing zero.
fn spelled(column: &str, text: &str, time: i64) -> Value {
    match column {
        "price" if time % 2 == 1 && text.contains('.') => json!(format!("{text}0")),
        "ratio" | "flag" | "size" if text != "NaN" => serde_json::from_str(text).unwrap(),
        _ => json!(text),
    }
}
