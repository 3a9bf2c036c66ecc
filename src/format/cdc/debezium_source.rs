//! Debezium's `source` block: a change's table, its time, and its position in each kind of database's log.

use super::{binlog_number, integer, text};
use crate::format::json::{Fields, member};
use crate::format::scalar::Value;
use crate::model::change::Op;
use crate::model::order::{push_integer, push_text};

/// Where and when a change happened: the parts of `source`, or of a flattened row's `__` fields, that matter.
#[derive(Default)]
pub struct Source<'a> {
    pub table: [Option<Value<'a>>; 3],
    pub is_postgres: bool,
    pub is_snapshot: bool,
    pub millis: Option<i64>,
    pub micros: Option<i64>,
    pub commit_millis: Option<i64>,
    pub lsn: Option<i64>,
    /// The rarer parts of a log position.
    pub position: Fields<'a>,
}

impl<'a> Source<'a> {
    pub fn clear(&mut self) {
        self.position.clear();
        *self = Self { position: std::mem::take(&mut self.position), ..Self::default() };
    }

    #[inline]
    pub fn note(&mut self, name: &str, value: Value<'a>) {
        let rare = match name {
            "db" => return self.table[0] = Some(value),
            "schema" => return self.table[1] = Some(value),
            "table" => return self.table[2] = Some(value),
            "connector" => return self.is_postgres = value.text() == "postgresql",
            "snapshot" => return self.is_snapshot = !matches!(value.text(), "" | "false"),
            "ts_ms" => return self.millis = value.integer(),
            "ts_us" => return self.micros = value.integer(),
            "commit_ts_ms" => return self.commit_millis = value.integer(),
            "lsn" => return self.lsn = value.integer(),
            _ => [
                "file",
                "pos",
                "row",
                "sequence",
                "commit_lsn",
                "change_lsn",
                "event_serial_no",
                "commit_scn",
                "scn",
                "txSeq",
            ]
            .into_iter()
            .find(|rare| *rare == name),
        };
        self.position.extend(rare.filter(|_| !value.is_null()).map(|name| (name.into(), value)));
    }

    pub fn time(&self) -> Option<i64> {
        let micros = |millis: Option<i64>| millis?.checked_mul(1000);
        [micros(self.commit_millis), self.micros, micros(self.millis)]
            .into_iter()
            .flatten()
            .find(|&time| time != 0)
    }

    /// Writes the log position to `out`, and says whether there is one.
    pub fn encode_position(&self, op: Op, out: &mut Vec<u8>) -> bool {
        let (at, number) = (&self.position, |name| integer(&self.position, name));
        out.clear();
        if let Some(lsn) = self.lsn {
            push_integer(out, lsn);
        } else if let (Some(file), Some(offset)) = (binlog_number(text(at, "file")), number("pos")) {
            [file, offset, number("row").unwrap_or(0)].into_iter().for_each(|part| push_integer(out, part));
        } else if member(at, "commit_lsn").is_some() {
            push_text(out, text(at, "commit_lsn").as_bytes());
            push_text(out, text(at, "change_lsn").as_bytes());
            // The halves of a key change are numbered 1 and 2, and must share a position to be paired.
            push_integer(out, number("event_serial_no").unwrap_or(0) - i64::from(op == Op::Move));
        } else if let Some(commit) = number("commit_scn").or(number("scn")) {
            [commit, number("txSeq").or(number("scn")).unwrap_or(0)]
                .into_iter()
                .for_each(|part| push_integer(out, part));
        } else if let Some(last) =
            text(at, "sequence").split('"').filter_map(|part| part.parse::<i64>().ok()).next_back()
        {
            // A row of an incremental snapshot has only the position that the stream had reached.
            push_integer(out, last);
        }
        !out.is_empty()
    }
}
