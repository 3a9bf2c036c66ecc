//! Oracle GoldenGate's JSON formatter.

use super::{no_row, text, unknown_operation};
use crate::error::Error;
use crate::format::collector::{Collector, Head};
use crate::format::json::{Fields, Json, member};
use crate::format::json_records::RecordReader;
use crate::format::records::Problem;
use crate::model::change::Op;
use crate::model::order::push_wide_integer;
use crate::model::time::parse_instant;

#[derive(Default)]
pub struct GoldenGate<'a> {
    top: Fields<'a>,
    before: Fields<'a>,
    after: Fields<'a>,
    sequence: Vec<u8>,
}

impl<'a> RecordReader<'a> for GoldenGate<'a> {
    fn read(&mut self, json: &mut Json<'a>, out: &mut Collector) -> Result<(), Problem> {
        json.split_fields(&mut self.top, [("before", &mut self.before), ("after", &mut self.after)])?;
        let top = &self.top;
        let op = match text(top, "op_type") {
            _ if top.is_empty() => return Ok(()),
            "I" => Op::Insert,
            "U" => Op::Update,
            "D" => Op::Delete,
            "T" => Op::Truncate,
            other => return Err(unknown_operation("op_type", other)),
        };
        let mut parts = text(top, "table").rsplit('.');
        let [table, schema, database] = [(); 3].map(|()| parts.next().unwrap_or_default());
        if !out.takes([database, schema, table]) {
            return Ok(());
        }
        let (written, position) = (text(top, "op_ts"), text(top, "pos"));
        let time = (!written.is_empty()).then(|| parse_instant(written, None, out.dialect.zone)).transpose();
        let time = time.map_err(|error| Problem::with_value("op_ts", written, error))?;
        self.sequence.clear();
        if !position.is_empty() {
            let number: i128 = position
                .parse()
                .map_err(|_| Problem::with_value("pos", position, Error::input("is not a trail position")))?;
            push_wide_integer(&mut self.sequence, number);
        }
        let head = Head { op, time, sequence: (!position.is_empty()).then_some(&self.sequence) };
        match op {
            Op::Delete | Op::Truncate => out.push(&head, &self.before),
            _ if self.after.is_empty() => Err(no_row("after")),
            _ => {
                // An image may leave out what did not change, even the key.
                let unchanged: Fields = self
                    .before
                    .iter()
                    .filter(|(name, _)| out.is_key(name) && member(&self.after, name).is_none())
                    .cloned()
                    .collect();
                self.after.extend(unchanged);
                out.update(&head, &self.before, &self.after)
            }
        }
    }
}
