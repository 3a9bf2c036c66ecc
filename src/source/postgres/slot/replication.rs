//! The requests that logical replication makes of the server: where its log and a slot stand, creating
//! a slot, and streaming from one.

use std::time::{Duration, Instant};

use futures::FutureExt;
use pgwire_replication::{Lsn, PgWireError, ReplicationClient, ReplicationConfig, ReplicationEvent};
use tokio_postgres::types::Type;

use crate::error::{Error, ErrorKind, Result};
use crate::source::postgres::connect::connect_for_replication;
use crate::source::postgres::database::Database;
use crate::storage::block_on;

/// The server speaks at least twice within its `wal_sender_timeout`, if asked.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(120);
/// How long to wait for another connection to let go of the slot.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

// PostgreSQL's error codes.
const UNDEFINED_OBJECT: &str = "42704";
const CHARACTER_NOT_IN_REPERTOIRE: &str = "22021";
const OBJECT_IN_USE: &str = "55006";

pub fn check_wal_level(database: &Database) -> Result<()> {
    let level: String = database.value("SELECT current_setting('wal_level')", &[])?;
    if level != "logical" {
        return Err(Error::storage(format!("the server's wal_level is {level}, so its log has no rows"))
            .with_hint(
                "run ALTER SYSTEM SET wal_level = logical and restart it; or use `poll` in place of `slot`",
            ));
    }
    Ok(())
}

/// The LSN up to which the server can stream its log.
pub fn wal_end(database: &Database) -> Result<u64> {
    let sql = "SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END - '0/0')::bigint";
    Ok(database.value::<i64>(sql, &[])? as u64)
}

/// The slot's `confirmed_flush_lsn`, or `None` if there is no such slot.
pub fn confirmed_lsn(database: &Database, slot: &str) -> Result<Option<u64>> {
    let sql = "SELECT (confirmed_flush_lsn - '0/0')::bigint, plugin = 'pgoutput' AND database = current_database(), \
               wal_status = 'lost' FROM pg_replication_slots WHERE slot_name = $1";
    let Some(row) = database.row(sql, &[(&slot, Type::TEXT)])? else { return Ok(None) };
    let is_usable: Option<bool> = row.try_get(1)?;
    if is_usable != Some(true) {
        return Err(Error::usage(format!("the slot {slot} is of another database or plugin"))
            .with_hint("give `slot` a name of its own; scd makes it"));
    }
    let is_lost: Option<bool> = row.try_get(2)?;
    if is_lost == Some(true) {
        return Err(Error::storage(format!(
            "the slot {slot} is lost: the server has removed log that it still needed"
        ))
        .with_hint(format!(
            "raise max_slot_wal_keep_size, run SELECT pg_drop_replication_slot('{slot}'), \
             and then `scd load --resync FEED`, naming each feed of the slot"
        )));
    }
    match row.try_get::<_, Option<i64>>(0)? {
        Some(lsn) => Ok(Some(lsn as u64)),
        None => Err(slot_is_being_created(slot)),
    }
}

/// A slot that is made for its snapshot, and that goes with its connection.
pub struct TemporarySlot {
    name: String,
    /// Where it starts. Its snapshot shows the database as of there.
    pub lsn: u64,
    /// No change after the snapshot has an earlier time.
    pub time: i64,
    pub snapshot_name: String,
    /// The snapshot can be imported only while this is open.
    _connection: ReplicationClient,
}

impl TemporarySlot {
    /// Waits for the transactions that are writing to end.
    pub fn create(database: &Database, config: &ReplicationConfig) -> Result<Self> {
        let time = database.now()?;
        let name = format!("scd_copy_{}", uuid::Uuid::new_v4().simple());
        let mut connection = connect_for_replication(config)?;
        let command = format!("CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT");
        let rows = block_on(connection.simple_query(&command))?;
        let field = |index: usize| {
            let bytes = rows.first().and_then(|row| row.get(index)?.as_deref()).unwrap_or_default();
            String::from_utf8_lossy(bytes).into_owned()
        };
        let consistent_point = Lsn::parse(&field(1)).map_err(|error| Error::storage(error.to_string()))?;
        Ok(Self { name, lsn: consistent_point.0, time, snapshot_name: field(2), _connection: connection })
    }

    /// Makes a lasting slot that starts where this one does. Unlike one that is created directly, its start
    /// is known before it exists.
    pub fn keep_as(&self, database: &Database, name: &str) -> Result<()> {
        let sql = "SELECT FROM pg_copy_logical_replication_slot($1::name, $2::name, false)";
        let Err(error) = database.rows(sql, &[(&self.name, Type::TEXT), (&name, Type::TEXT)]) else {
            return Ok(());
        };
        if confirmed_lsn(database, name)?.is_some() { Err(slot_is_being_created(name)) } else { Err(error) }
    }
}

/// Starts to stream from `start_lsn`, while the slot stays at `acknowledged_lsn`.
pub fn start_streaming(
    database: &Database,
    config: &ReplicationConfig,
    start_lsn: u64,
    acknowledged_lsn: u64,
) -> Result<ReplicationClient> {
    let config = config.clone().with_start_lsn(Lsn(start_lsn)).with_ack_lsn(Lsn(acknowledged_lsn));
    let client = connect_once_released(&config)?;
    // The server would skip what another load has confirmed since this one looked at the slot.
    if confirmed_lsn(database, &config.slot)? > Some(start_lsn) {
        return Err(Error::new(
            ErrorKind::Conflict,
            format!("another load has read the slot {}", config.slot),
        ));
    }
    Ok(client)
}

fn connect_once_released(config: &ReplicationConfig) -> Result<ReplicationClient> {
    let began = Instant::now();
    loop {
        let mut client = connect_for_replication(config)?;
        block_on(client.start())?;
        let Err(error) = block_on(client.wait_started()) else { return Ok(client) };
        if !has_code(&error, OBJECT_IN_USE) {
            return Err(error.into());
        }
        if began.elapsed() >= RELEASE_TIMEOUT {
            return Err(Error::from(error)
                .with_hint("a slot has one reader at a time; stop the other, such as `scd load --follow`, and load again"));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn receive(client: &mut ReplicationClient) -> Result<ReplicationEvent> {
    // Nearly always an event is waiting, and entering the runtime for each would cost more than the rest.
    let received = match tokio::task::unconstrained(client.recv()).now_or_never() {
        Some(received) => received,
        None => block_on(async { tokio::time::timeout(RECEIVE_TIMEOUT, client.recv()).await })
            .map_err(|_elapsed| stream_stopped())?,
    };
    received?.ok_or_else(stream_stopped)
}

/// Whether streaming has come to a change that the server cannot send: one from a time when the publication
/// did not exist, or one with text that is not UTF-8.
pub fn is_unreadable_change(error: &Error) -> bool {
    let codes = [UNDEFINED_OBJECT, CHARACTER_NOT_IN_REPERTOIRE];
    codes.iter().any(|code| error.message().contains(&format!("SQLSTATE {code}")))
}

fn has_code(error: &PgWireError, code: &str) -> bool {
    matches!(error, PgWireError::Server(text) if text.contains(code))
}

fn slot_is_being_created(slot: &str) -> Error {
    Error::new(ErrorKind::Conflict, format!("another load is making the slot {slot}"))
        .with_hint("load again when it is done")
}

fn stream_stopped() -> Error {
    Error::storage("PostgreSQL has stopped sending its log")
        .with_hint("check that the server is up, and load again")
}
