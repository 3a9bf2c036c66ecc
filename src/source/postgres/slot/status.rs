//! Where a slot stands on its server, and whether a journal can go on from it.

use pgwire_replication::Lsn;

use super::publication::PublishedTable;
use super::replication::{check_wal_level, confirmed_lsn, wal_end};
use crate::config::Postgres;
use crate::error::{Error, ErrorKind, Result};
use crate::source::position::{SlotPosition, SourcePosition};
use crate::source::postgres::database::Database;
use crate::source::stream::{Subscriber, gap, source_kind_changed};

pub struct SlotStatus {
    pub name: String,
    /// The `system_identifier` of the database cluster.
    pub system_id: i64,
    /// What the slot was last told. `None` if it is yet to be created.
    pub confirmed_lsn: Option<u64>,
}

impl SlotStatus {
    pub fn read(database: &Database, options: &Postgres) -> Result<Self> {
        let name = options.slot.clone().unwrap_or_default().expand()?;
        // The name goes into replication commands as it is, so it must need no quotes.
        if !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
            return Err(Error::usage(format!("{name:?} cannot name a slot"))
                .with_hint("use only lower-case letters, digits and _"));
        }
        check_wal_level(database)?;
        Ok(Self {
            system_id: database.value("SELECT system_identifier FROM pg_control_system()", &[])?,
            confirmed_lsn: confirmed_lsn(database, &name)?,
            name,
        })
    }

    /// The position from which the slot has every change to the subscriber's table. `None` if it must start
    /// from a copy, and an error if that would pass over a gap unasked.
    pub fn resume_position<'a>(
        &self,
        database: &Database,
        subscriber: &'a Subscriber,
        table: &PublishedTable,
    ) -> Result<Option<&'a SlotPosition>> {
        let position = match subscriber.resume_position() {
            None => return Ok(None),
            Some(SourcePosition::Slot(position)) => position,
            Some(_) => return Err(source_kind_changed()),
        };
        // The server's new positions would sort before the journal's, unless they are of a new epoch.
        if position.origin.system_id != self.system_id || position.lsn > wal_end(database)? {
            return Err(gap(
                "the server is not the one that the journal was read from, or it was restored",
                "the next load then copies the table again, and records the differences",
            ));
        }
        match self.find_gap(position, table) {
            None => Ok(Some(position)),
            Some(_) if subscriber.resyncs => Ok(None),
            Some(message) => Err(Error::new(ErrorKind::Gap, message).with_hint(format!(
                "to accept the gap, run `scd load --resync {}`, which copies the table again and records the differences",
                subscriber.name
            ))),
        }
    }

    fn find_gap(&self, position: &SlotPosition, table: &PublishedTable) -> Option<String> {
        let slot = &self.name;
        if position.origin.table_oid != table.oid {
            return Some(format!("{} was made anew", table.name));
        }
        let Some(confirmed_lsn) = self.confirmed_lsn else {
            return Some(format!("the slot {slot} is gone, and the changes since the last load with it"));
        };
        if confirmed_lsn <= position.lsn {
            return None;
        }
        Some(format!(
            "the slot {slot} is at {}, and the journal only at {}: the slot was made anew, or read without this feed",
            Lsn(confirmed_lsn),
            Lsn(position.lsn)
        ))
    }
}
