//! Maxwell's JSON for MySQL.

use super::{binlog_number, integer, no_row, refuse_statement, text, unknown_operation};
use crate::format::collector::{Collector, Head};
use crate::format::json::{Fields, Json, member};
use crate::format::json_records::RecordReader;
use crate::format::records::Problem;
use crate::model::change::Op;
use crate::model::order::push_integer;

#[derive(Default)]
pub struct Maxwell<'a> {
    top: Fields<'a>,
    data: Fields<'a>,
    old: Fields<'a>,
    sequence: Vec<u8>,
}

impl<'a> RecordReader<'a> for Maxwell<'a> {
    fn read(&mut self, json: &mut Json<'a>, out: &mut Collector) -> Result<(), Problem> {
        json.split_fields(&mut self.top, [("data", &mut self.data), ("old", &mut self.old)])?;
        let top = &self.top;
        let op = match text(top, "type") {
            _ if top.is_empty() => return Ok(()),
            "insert" => Op::Insert,
            "bootstrap-insert" => Op::Read,
            "update" => Op::Update,
            "delete" => Op::Delete,
            other if ["bootstrap-", "table-", "database-"].iter().any(|start| other.starts_with(start)) => {
                return Ok(());
            }
            other => return refuse_statement(text(top, "sql")).and(Err(unknown_operation("type", other))),
        };
        if !out.takes([text(top, "database"), "", text(top, "table")]) {
            return Ok(());
        }
        if self.data.is_empty() {
            return Err(no_row("data"));
        }
        let position = text(top, "position")
            .rsplit_once(':')
            .and_then(|(file, offset)| Some([binlog_number(file)?, offset.parse().ok()?]));
        self.sequence.clear();
        // The row that commits is the last of its transaction, and has no offset in it.
        let offset =
            integer(top, "xoffset").unwrap_or(if member(top, "commit").is_some() { i64::MAX } else { 0 });
        position.iter().flatten().chain([&offset]).for_each(|&part| push_integer(&mut self.sequence, part));
        // Bootstrap rows are read outside the log, so in a feed with positions they go by arrival.
        let sequence = position.map(|_| &self.sequence[..]).or((op == Op::Read).then_some(&[]));
        let time = integer(top, "ts").and_then(|seconds| seconds.checked_mul(1_000_000));
        out.update(
            &Head { op: if op == Op::Read { Op::Insert } else { op }, time, sequence },
            &self.old,
            &self.data,
        )
    }
}
