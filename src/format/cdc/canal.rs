//! Canal's flat JSON for MySQL. It has no log position, so time and then arrival order its changes.

use super::{integer, no_row, refuse_statement, sql_types, text, unknown_operation};
use crate::format::collector::{Collector, Head};
use crate::format::json::{Fields, Json};
use crate::format::json_records::RecordReader;
use crate::format::records::Problem;
use crate::format::scalar::Value;
use crate::model::change::Op;
use crate::model::types::Spelling;

#[derive(Default)]
pub struct Canal<'a> {
    top: Fields<'a>,
    /// The rows of one message, and what each was before.
    data: Rows<'a>,
    old: Rows<'a>,
    /// The `mysqlType` in force.
    types: String,
    /// Each ENUM or SET column, whether it is a SET, and its labels.
    labels: Vec<(String, bool, Vec<String>)>,
}

/// Keeps its buffers from one message to the next.
#[derive(Default)]
struct Rows<'a> {
    all: Vec<Fields<'a>>,
    count: usize,
}

impl<'a> Rows<'a> {
    fn read(&mut self, json: &mut Json<'a>) -> Result<(), Problem> {
        json.array(|json| {
            self.count += 1;
            self.all.resize_with(self.all.len().max(self.count), Fields::new);
            json.fields(&mut self.all[self.count - 1])
        })
    }
}

impl Canal<'_> {
    pub fn new(out: &mut Collector) -> Self {
        out.dialect.bytes = Some(Spelling::Text);
        Self::default()
    }

    fn set_types(&mut self, out: &mut Collector) -> Result<(), Problem> {
        let written = text(&self.top, "mysqlType");
        if self.types != written {
            let mut types = Fields::new();
            Json::new(if written.is_empty() { "null" } else { written }).fields(&mut types)?;
            out.set_schema(
                &types
                    .iter()
                    .map(|(name, own)| (name.to_string(), sql_types::mysql(own.text())))
                    .collect::<Vec<_>>(),
            )?;
            let labels = types.iter().filter_map(|(name, own)| {
                let (kind, labels) = own.text().strip_suffix("')")?.split_once("('")?;
                Some((
                    name.to_string(),
                    kind.eq_ignore_ascii_case("set"),
                    labels.split("','").map(|label| label.replace("''", "'")).collect(),
                ))
            });
            (self.labels, self.types) = (labels.collect(), written.into());
        }
        Ok(())
    }
}

/// An ENUM comes as its number from 1, and a SET as a mask of bits.
fn spell_labels(row: &mut Fields, columns: &[(String, bool, Vec<String>)]) {
    for (column, is_set, labels) in columns {
        let Some((_, value)) = row.iter_mut().find(|(name, _)| name == column) else { continue };
        let Ok(number) = value.text().parse::<u64>() else { continue };
        let is_chosen = |at: u64| if *is_set { at < 64 && number >> at & 1 == 1 } else { number == at + 1 };
        let chosen: Vec<_> =
            (0..).zip(labels).filter(|(at, _)| is_chosen(*at)).map(|(_, label)| label.as_str()).collect();
        *value = Value::Text(chosen.join(",").into());
    }
}

impl<'a> RecordReader<'a> for Canal<'a> {
    fn read(&mut self, json: &mut Json<'a>, out: &mut Collector) -> Result<(), Problem> {
        self.top.clear();
        (self.data.count, self.old.count) = (0, 0);
        if !json.is_object() {
            return json.fields(&mut self.top);
        }
        json.object(|json, name| match &*name {
            "data" => self.data.read(json),
            "old" => self.old.read(json),
            _ => json.value().map(|value| self.top.push((name, value))),
        })?;
        if !out.takes([text(&self.top, "database"), "", text(&self.top, "table")].map(|part| {
            if text(&self.top, "isDdl") == "true" && text(&self.top, "type") != "TRUNCATE" {
                ""
            } else {
                part
            }
        })) {
            return Ok(());
        }
        let op = match text(&self.top, "type") {
            "INSERT" => Op::Insert,
            "UPDATE" => Op::Update,
            "DELETE" => Op::Delete,
            "TRUNCATE" => Op::Truncate,
            _ if text(&self.top, "isDdl") == "true" => return refuse_statement(text(&self.top, "sql")),
            // With binlog_rows_query_log_events, the statement comes as well as its rows.
            "QUERY" => return Ok(()),
            other => return Err(unknown_operation("type", other)),
        };
        let head = Head {
            op,
            time: integer(&self.top, "es").and_then(|millis| millis.checked_mul(1000)),
            sequence: None,
        };
        if op == Op::Truncate {
            return out.push(&head, &Fields::new());
        }
        if self.data.count == 0 {
            return refuse_statement(text(&self.top, "sql")).and(Err(no_row("data")));
        }
        self.set_types(out)?;
        for (at, row) in self.data.all[..self.data.count].iter_mut().enumerate() {
            spell_labels(row, &self.labels);
            match self.old.all[..self.old.count].get_mut(at) {
                Some(old) => {
                    spell_labels(old, &self.labels);
                    out.update(&head, old, row)?;
                }
                None => out.push(&head, row)?,
            }
        }
        Ok(())
    }
}
