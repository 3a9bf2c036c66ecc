//! Checks that a publication sends all that a feed needs of its table.
//!
//! A publication decides which tables, rows, columns and kinds of change PostgreSQL streams from its log.
//! What it leaves out would be missing from the history without any error, so each round checks it first.

use itertools::Itertools;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::partitions::{Partition, checked_key};
use crate::config::{Feed, Postgres};
use crate::error::{Error, Result};
use crate::model::sql_template::quote;
use crate::source::postgres::database::{Database, TableRef};
use crate::source::raw_block::{Payload, RawBlock};

pub struct Publication {
    pub name: String,
    /// The feed of each subscriber.
    pub feeds: Vec<Feed>,
}

pub struct PublishedTable {
    pub oid: u32,
    /// As SQL needs it.
    pub name: String,
    /// Selects the rows and columns that the publication sends. It ends in its condition.
    pub query: String,
    pub columns: Vec<PublishedColumn>,
    /// The columns that the feed's key is made of.
    pub key: Vec<String>,
    /// Those of its columns' types, each with its id.
    pub enum_labels: Vec<String>,
    pub partitions: Vec<Partition>,
    /// Text that changes whenever the way in which the table is published does.
    pub membership: String,
    /// The server's, which rises when a standby is promoted or a backup is recovered.
    pub timeline: i32,
}

pub struct PublishedColumn {
    pub name: String,
    /// Its number, type and name.
    pub definition: String,
}

impl PublishedTable {
    pub fn block(&self, payload: Payload) -> RawBlock {
        RawBlock { origin: self.name.as_str().into(), payload }
    }
}

impl Publication {
    pub fn new<'a>(options: &Postgres, feeds: impl IntoIterator<Item = &'a Feed>) -> Result<Self> {
        let name = options.publication.clone().unwrap_or_default().expand()?;
        Ok(Self { name, feeds: feeds.into_iter().cloned().collect() })
    }

    /// The feed's table, unless the log would lack some of its changes.
    pub fn table_of(&self, database: &Database, feed: &Feed) -> Result<PublishedTable> {
        let table = database.table_of(feed)?;
        let partitions = Partition::all_of(database, &table)?;
        let sql = include_str!("../../../../sql/postgres/published.sql");
        let Some(row) = database.row(sql, &[(&self.name, Type::TEXT), (&table.oid, Type::OID)])? else {
            return Err(self.missing(database));
        };
        self.check_options(&row, &table)?;
        let names: Vec<String> = row.try_get("columns")?;
        let key = checked_key(feed, &table.name, &names, &partitions)?;

        let row_filter: Option<String> = row.try_get("condition")?;
        let condition = row_filter.as_deref().unwrap_or("true");
        let column_list = names.iter().map(|column| quote(column)).join(", ");
        let only = if table.is_partitioned { "" } else { "ONLY" };
        let definitions: Vec<String> = row.try_get("column_definitions")?;
        let columns =
            names.into_iter().zip(definitions).map(|(name, definition)| PublishedColumn { name, definition });
        Ok(PublishedTable {
            oid: table.oid,
            query: format!("SELECT {column_list} FROM {only} {} WHERE ({condition})", table.name),
            name: table.name,
            columns: columns.collect(),
            key,
            enum_labels: row.try_get("enum_labels")?,
            partitions,
            membership: row.try_get("membership")?,
            timeline: row.try_get("timeline")?,
        })
    }

    fn check_options(&self, row: &Row, table: &TableRef) -> Result<()> {
        let publication = quote(&self.name);
        let name = &table.name;
        let sends_via_root: bool = row.try_get("sends_via_root")?;
        if table.is_partitioned && !sends_via_root {
            return Err(fixable(
                format!("the publication {publication} does not send partitions' changes as those of {name}"),
                format!("ALTER PUBLICATION {publication} SET (publish_via_partition_root = true)"),
            ));
        }
        let is_listed: bool = row.try_get("is_listed")?;
        if !is_listed {
            return Err(fixable(
                format!("the publication {publication} does not have {name}"),
                format!("ALTER PUBLICATION {publication} ADD TABLE {name}"),
            ));
        }
        let sends_all_changes: bool = row.try_get("sends_all")?;
        if !sends_all_changes {
            return Err(fixable(
                format!("the publication {publication} leaves out some kinds of change"),
                format!("ALTER PUBLICATION {publication} SET (publish = 'insert, update, delete, truncate')"),
            ));
        }
        Ok(())
    }

    /// Its hint has the one statement that serves all the feeds.
    fn missing(&self, database: &Database) -> Error {
        // A feed whose table cannot be found has an error of its own.
        let tables = self.feeds.iter().filter_map(|feed| database.table_of(feed).ok()).collect_vec();
        let publication = quote(&self.name);
        let names = tables.iter().map(|table| &table.name).unique().join(", ");
        let mut fix = format!("CREATE PUBLICATION {publication} FOR TABLE {names}");
        if tables.iter().any(|table| table.is_partitioned) {
            fix += " WITH (publish_via_partition_root = true)";
        }
        fixable(format!("the database has no publication {publication}"), fix)
    }
}

/// An error whose hint is the SQL that puts it right.
pub fn fixable(message: String, fix: String) -> Error {
    Error::storage(message).with_hint(format!("run {fix}"))
}
