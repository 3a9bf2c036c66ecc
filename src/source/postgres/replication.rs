//! What the server says about its log and its slots.

use std::time::Duration;

use pgwire_replication::{PgWireError, ReplicationClient, ReplicationEvent};

use super::database::Database;
use crate::error::{Error, ErrorKind, Result};
use crate::storage::block_on;

/// The server speaks at least twice within its `wal_sender_timeout`, if asked.
const SILENCE: Duration = Duration::from_secs(120);

pub fn log_end(database: &Database) -> Result<u64> {
    let sql = "SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0')::bigint";
    Ok(database.value::<i64>(sql, &[])? as u64)
}

/// How far the slot has been confirmed, if it exists.
pub fn confirmed(database: &Database, slot: &str) -> Result<Option<u64>> {
    let sql = "SELECT (confirmed_flush_lsn - '0/0')::bigint, plugin = 'pgoutput' AND database = current_database(), \
               wal_status = 'lost' FROM pg_replication_slots WHERE slot_name = $1::text";
    let Some(row) = database.row(sql, &[&slot])? else { return Ok(None) };
    if row.try_get::<_, Option<bool>>(1)? != Some(true) {
        return Err(Error::usage(format!("the slot {slot} is of another database or plugin"))
            .with_hint("give `slot` a name of its own; scd makes it"));
    }
    if row.try_get::<_, Option<bool>>(2)? == Some(true) {
        return Err(Error::storage(format!(
            "the slot {slot} is lost: the server has removed log that it still needed"
        ))
        .with_hint(format!(
            "raise max_slot_wal_keep_size, run SELECT pg_drop_replication_slot('{slot}'), and load again"
        )));
    }
    Ok(Some(row.try_get::<_, Option<i64>>(0)?.ok_or_else(|| being_made(slot))? as u64))
}

pub fn being_made(slot: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("another load is making the slot {slot}"))
        .with_hint("that waits for the database's open transactions; load again when it is done")
}

pub fn has_code(error: &PgWireError, code: &str) -> bool {
    matches!(error, PgWireError::Server(text) if text.contains(code))
}

pub fn receive(log: &mut ReplicationClient) -> Result<ReplicationEvent> {
    // Nearly always an event is waiting, and entering the runtime for each would cost more than the rest.
    let event = match futures::FutureExt::now_or_never(tokio::task::unconstrained(log.recv())) {
        Some(event) => Ok(event),
        None => block_on(async { tokio::time::timeout(SILENCE, log.recv()).await }),
    };
    event.unwrap_or(Ok(None))?.ok_or_else(|| {
        Error::storage("PostgreSQL has stopped sending its log")
            .with_hint("check that the server is up, and load again")
    })
}
