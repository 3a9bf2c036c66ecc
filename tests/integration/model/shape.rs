//! The options that shape a dimension, as the model draws them: how `scd.toml` spells each, and what it does.

use serde_json::{Value, json};

use super::reference::State;

/// Added to the id of a version that a truncate or a lapse ends, it gives that of the flagged row.
pub const IMPLIED_IDS: i64 = 1 << 52;
/// 9999-12-31, in seconds.
const OPEN_END: i64 = 253_402_214_400;
/// Each added column's usual name, and the one that `names` gives it.
const NAMES: [(&str, &str); 4] =
    [("scd_id", "Source_SK"), ("valid_from", "from"), ("valid_to", "until"), ("is_current", "active")];

#[derive(Debug, Clone, Default)]
pub struct Shape {
    pub renames: bool,
    pub has_open_end: bool,
    pub numbers_versions: bool,
    pub flags_deleted: bool,
    pub first_start: Option<FirstStart>,
    /// Whether it says what to store with `columns`, instead of what to leave out with `noise`.
    pub lists_columns: bool,
    /// Whether it masks `b`, and makes `band` from the mask and `a`, and `began` from the start.
    pub derives: bool,
    /// Whether the feed has an `end`, which depends on `a`.
    pub has_ends: bool,
    /// The time of the last load, if the test sets the clock.
    pub now: Option<i64>,
}

#[derive(Debug, Clone, Copy)]
pub enum FirstStart {
    /// A time that some keys begin before.
    Fixed,
    /// The column `born`.
    Born,
}

impl FirstStart {
    pub fn of(self, state: &State) -> Option<i64> {
        match self {
            Self::Fixed => Some(1_700_000_010),
            Self::Born => {
                Some(if state["born"].as_deref()? == "1969-12-31" { -86_400 } else { 1_709_164_800 })
            }
        }
    }
}

impl Shape {
    /// The dimension's lines in `scd.toml`.
    pub fn options(&self, columns: &[&str], noise: &[&str]) -> String {
        let mut lines = Vec::new();
        if self.lists_columns {
            let stored: Vec<_> = columns.iter().filter(|column| !noise.contains(column)).collect();
            lines.push(format!("columns = {stored:?}"));
        } else {
            lines.push(format!("noise = {noise:?}"));
        }
        if self.renames {
            lines.extend(NAMES.map(|(usual, name)| format!("names.{usual} = '{name}'")));
        }
        if self.has_open_end {
            lines.push("open_end = 9999-12-31".into());
        }
        if self.numbers_versions {
            lines.push("version = 'number'".into());
        }
        if self.flags_deleted {
            lines.push("deleted = 'gone'".into());
        }
        match self.first_start {
            Some(FirstStart::Fixed) => lines.push("first_valid_from = 2023-11-14T22:13:30Z".into()),
            Some(FirstStart::Born) => lines.push("first_valid_from = 'born'".into()),
            None => {}
        }
        if self.derives {
            lines.push("derive.b = \"CASE WHEN b = 'x' THEN 'X' ELSE '?' END\"".into());
            lines.push("derive.band = 'a || b'".into());
            let start = if self.renames { NAMES[1].1 } else { NAMES[1].0 };
            lines.push(format!("derive.began = '\"{start}\"'"));
        }
        lines.join("\n") + "\n"
    }

    pub fn feed_options(&self) -> &'static str {
        if self.has_ends {
            "end = \"CASE a WHEN 'y' THEN 1700000070 WHEN '' THEN 1700000110 END\"\n"
        } else {
            ""
        }
    }

    /// When the state that a change leads to lapses. One that does not say keeps the end from `before`.
    pub fn end_of(&self, sent: &State, before: Option<i64>) -> Option<i64> {
        match sent.get("a").map(Option::as_deref) {
            _ if !self.has_ends => None,
            None => before,
            Some(Some("y")) => Some(1_700_000_070),
            Some(Some("")) => Some(1_700_000_110),
            Some(_) => None,
        }
    }

    pub fn has_come(&self, time: i64) -> bool {
        self.now.is_none_or(|now| time <= now + 60)
    }

    pub fn derive(&self, state: &mut State) {
        if self.derives {
            let mask = if state["b"].as_deref() == Some("x") { "X" } else { "?" };
            state.insert("b", Some(mask.into()));
            state.insert("band", state["a"].as_ref().map(|a| format!("{a}{mask}")));
        }
    }

    /// Fills in the added columns of the key's row with this `number`.
    pub fn finish(&self, row: &mut Value, number: i64) {
        if self.numbers_versions {
            row["number"] = json!(number);
        }
        if self.derives {
            row["began"] = row["valid_from"].clone();
        }
        if self.flags_deleted && row.get("gone").is_none() {
            row["gone"] = json!(false);
        }
        if self.has_open_end && row.get("valid_to") == Some(&Value::Null) {
            row["valid_to"] = json!(OPEN_END);
        }
    }
}

/// The model calls the added columns by their usual names.
pub fn usual_name(stored: &str) -> &str {
    NAMES.iter().find(|(_, name)| *name == stored).map_or(stored, |(usual, _)| usual)
}
