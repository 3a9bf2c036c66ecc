//! Parses PostgreSQL's log, which comes as the replication messages of its plugin pgoutput.

use pg_walstream::{LogicalReplicationMessage as Message, LogicalReplicationParser, TupleData};

use super::postgres::{apply_null_markers, new_collector, not_utf8};
use crate::error::{Error, Result};
use crate::format::collector::{ChangeMetadata, Collector, RecordKind};
use crate::format::context::DecodeContext;
use crate::format::json::Fields;
use crate::format::records::{ParsedBlock, Problem};
use crate::format::scalar::Value;
use crate::model::change::Op;
use crate::source::{Columns, CommitStamp, WalChange};

pub fn parse_log(columns: &Columns, changes: &[WalChange], context: &DecodeContext) -> Result<ParsedBlock> {
    let mut out = new_collector(columns, RecordKind::Change, context)?;
    let mut parser = LogicalReplicationParser::with_protocol_version(1);
    for WalChange { stamp, message } in changes {
        if out.has_too_many_rejects() {
            break;
        }
        let parsed = parser
            .parse_wal_message_bytes(message.clone())
            .map_err(|error| Error::storage(format!("PostgreSQL's log: {error}")))?;
        out.start_record(stamp.commit);
        if let Err(problem) = push_message(columns, *stamp, &parsed.message, &mut out) {
            out.reject(problem, "");
        }
    }
    out.finish()
}

fn push_message(
    columns: &Columns,
    stamp: CommitStamp,
    message: &Message,
    out: &mut Collector,
) -> Result<(), Problem> {
    let sequence = stamp.sequence();
    let nulls = &out.decoder().nulls;
    let metadata = |op| ChangeMetadata { op, time: Some(stamp.time), sequence: Some(&sequence) };
    match message {
        Message::Insert { tuple, .. } => {
            out.push(&metadata(Op::Insert), &tuple_fields(columns, nulls, tuple)?)
        }
        Message::Delete { old_tuple, .. } => {
            out.push(&metadata(Op::Delete), &tuple_fields(columns, nulls, old_tuple)?)
        }
        Message::Update { old_tuple, new_tuple, .. } => {
            let before = match old_tuple {
                Some(tuple) => tuple_fields(columns, nulls, tuple)?,
                None => Fields::new(),
            };
            let mut after = tuple_fields(columns, nulls, new_tuple)?;
            // An unchanged TOAST value is in the old row if it is part of the replica identity.
            for ((_, new), (_, old)) in after.iter_mut().zip(&before) {
                if *new == Value::Unsent && !old.is_null() {
                    *new = old.clone();
                }
            }
            out.push_update(&metadata(Op::Update), &before, &after)
        }
        Message::Truncate { .. } => out.push(&metadata(Op::Truncate), &Fields::new()),
        _ => Ok(()),
    }
}

fn tuple_fields<'a>(columns: &'a Columns, nulls: &[String], tuple: &'a TupleData) -> Result<Fields<'a>> {
    let mut fields = Fields::with_capacity(columns.len());
    for ((name, _), cell) in columns.iter().zip(&tuple.columns) {
        let value = if cell.is_null() {
            Value::Null
        } else if cell.is_unchanged() {
            Value::Unsent
        } else {
            Value::Text(str::from_utf8(cell.as_bytes()).map_err(not_utf8)?.into())
        };
        fields.push((name.into(), value));
    }
    apply_null_markers(columns, nulls, &mut fields);
    Ok(fields)
}
