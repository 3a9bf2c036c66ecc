//! wal2json's format 2 for PostgreSQL.

use std::borrow::Cow;

use super::{no_row, sql_types, text, unknown_operation};
use crate::error::Error;
use crate::format::collector::{Collector, Head};
use crate::format::convert::log_position;
use crate::format::json::{Fields, Json, member};
use crate::format::json_records::RecordReader;
use crate::format::records::Problem;
use crate::format::scalar::Value;
use crate::model::change::Op;
use crate::model::order::push_integer;
use crate::model::time::parse_instant;
use crate::model::types::{ColumnType, Spelling};

#[derive(Default)]
pub struct Wal2Json<'a> {
    top: Fields<'a>,
    columns: Fields<'a>,
    identity: Fields<'a>,
    /// The name and PostgreSQL type of each column of the record at hand.
    named: Vec<(Cow<'a, str>, Value<'a>)>,
    /// Those of every column so far. An update leaves out the TOAST values that it did not change.
    known: Vec<(Cow<'a, str>, Value<'a>)>,
    schema: Vec<(String, ColumnType)>,
    /// The last `timestamp`, which a whole transaction shares.
    clock: (String, Option<i64>),
    sequence: Vec<u8>,
}

impl<'a> Wal2Json<'a> {
    pub fn new(out: &mut Collector) -> Self {
        out.dialect.bytes = Some(Spelling::Hex);
        Self::default()
    }

    fn set_types(&mut self, out: &mut Collector) -> Result<(), Problem> {
        let mut is_new = false;
        for (at, column) in self.named.iter().enumerate() {
            if self.known.get(at) != Some(column) && !self.known.contains(column) {
                self.known.retain(|(name, _)| *name != column.0);
                self.known.push(column.clone());
                is_new = true;
            }
        }
        if is_new {
            self.schema = self
                .known
                .iter()
                .map(|(name, own)| (name.to_string(), sql_types::postgres(own.text())))
                .collect();
            out.set_schema(&self.schema)?;
        }
        Ok(())
    }
}

fn read_columns<'a>(
    json: &mut Json<'a>,
    values: &mut Fields<'a>,
    types: &mut Fields<'a>,
) -> Result<(), Problem> {
    json.array(|json| {
        let (mut name, mut own_type, mut value) = (Cow::from(""), Value::Null, Value::Null);
        json.object(|json, part| {
            match (&*part, json.value()?) {
                ("name", Value::Text(text)) => name = text,
                ("type", text) => own_type = text,
                ("value", found) => value = found,
                _ => {}
            }
            Ok(())
        })?;
        types.extend((!own_type.is_null()).then(|| (name.clone(), own_type)));
        values.push((name, value));
        Ok(())
    })
}

impl<'a> RecordReader<'a> for Wal2Json<'a> {
    fn read(&mut self, json: &mut Json<'a>, out: &mut Collector) -> Result<(), Problem> {
        [&mut self.top, &mut self.columns, &mut self.identity, &mut self.named]
            .into_iter()
            .for_each(Vec::clear);
        json.object(|json, name| match &*name {
            "columns" => read_columns(json, &mut self.columns, &mut self.named),
            "identity" => read_columns(json, &mut self.identity, &mut self.named),
            _ => json.value().map(|value| self.top.push((name, value))),
        })?;
        let op = match text(&self.top, "action") {
            "I" => Op::Insert,
            "U" => Op::Update,
            "D" => Op::Delete,
            "T" => Op::Truncate,
            "B" | "C" | "M" => return Ok(()),
            _ if member(&self.top, "change").is_some() => {
                return Err(Error::input("this is wal2json's format 1")
                    .with_hint("read the slot with the option format-version=2")
                    .into());
            }
            other => return Err(unknown_operation("action", other)),
        };
        if !out.takes(["", text(&self.top, "schema"), text(&self.top, "table")]) {
            return Ok(());
        }
        self.set_types(out)?;
        let written = text(&self.top, "timestamp");
        if self.clock.0 != written {
            let time =
                (!written.is_empty()).then(|| parse_instant(written, None, out.dialect.zone)).transpose();
            self.clock =
                (written.into(), time.map_err(|error| Problem::with_value("timestamp", written, error))?);
        }
        // Row locks keep the position of a key's changes rising, though it is not that of their commits.
        let position = log_position(text(&self.top, "lsn"));
        self.sequence.clear();
        position.into_iter().for_each(|position| push_integer(&mut self.sequence, position));
        let head = Head { op, time: self.clock.1, sequence: position.map(|_| &self.sequence[..]) };
        match op {
            Op::Delete | Op::Truncate => out.push(&head, &self.identity),
            _ if self.columns.is_empty() => Err(no_row("columns")),
            _ => {
                // With REPLICA IDENTITY FULL, the old row has the values that the new one leaves out.
                let unchanged: Fields = self
                    .identity
                    .iter()
                    .filter(|(name, _)| member(&self.columns, name).is_none())
                    .cloned()
                    .collect();
                self.columns.extend(unchanged);
                out.update(&head, &self.identity, &self.columns)
            }
        }
    }
}
