//! A blocking SQL connection to PostgreSQL, with the look-ups that every way of reading a table needs.
//! The errors of both PostgreSQL clients get their messages and hints here.
//!
//! A pooler such as PgBouncer may give each transaction another session, which other clients share. So every
//! statement runs in a transaction, and no setting or prepared statement outlasts that.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;
use pgwire_replication::{PgWireError, ReplicationConfig};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSqlOwned, ToSql, Type};
use tokio_postgres::{Client, CopyOutStream, Row, SimpleQueryMessage};

use super::connect::{ConnectOptions, SETTINGS};
use crate::config::{Feed, Postgres};
use crate::error::{Error, Result, with_causes};
use crate::source::raw_block::Columns;
use crate::storage::block_on;

/// PostgreSQL 17 added this limit, which would end a long copy.
const NO_TRANSACTION_TIMEOUT: &str = "SELECT set_config('transaction_timeout', '0', true) \
    WHERE current_setting('transaction_timeout', true) IS NOT NULL";

pub struct Database {
    client: RefCell<Client>,
    options: ConnectOptions,
    is_in_transaction: Cell<bool>,
    /// The names that have been looked up so far.
    type_names: HashMap<TypeId, String>,
}

/// With its type given, a statement needs no name on the server.
pub type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

/// A column's type, as the wire protocol gives it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TypeId {
    pub oid: u32,
    /// Holds details such as the precision and scale of a `numeric`.
    pub modifier: i32,
}

pub struct TableRef {
    pub oid: u32,
    /// As SQL needs it.
    pub name: String,
    pub is_partitioned: bool,
}

/// The table or query that a feed selects from.
pub struct Relation {
    /// What to call it in messages and in the journal.
    pub name: String,
    /// SQL that can follow FROM.
    pub sql: String,
}

impl Database {
    pub fn connect(folder: &Path, options: &Postgres) -> Result<Self> {
        let options = ConnectOptions::parse(&options.url.expand()?, folder)?;
        Ok(Self {
            client: RefCell::new(options.connect()?),
            options,
            is_in_transaction: Cell::new(false),
            type_names: HashMap::new(),
        })
    }

    /// The settings for a replication connection to the same database.
    pub fn replication_config(&self) -> ReplicationConfig {
        self.options.replication_config()
    }

    /// Begins a transaction, which all statements share until [`end`](Self::end).
    pub fn begin(&self) -> Result<()> {
        self.begin_with("BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY")
    }

    /// As [`begin`](Self::begin), in a snapshot that another connection has exported.
    pub fn begin_in_snapshot(&self, name: &str) -> Result<()> {
        let name = literal(name);
        self.begin_with(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {name}"
        ))
    }

    fn begin_with(&self, begin: &str) -> Result<()> {
        let settings = SETTINGS.map(|(name, value)| format!("SET LOCAL {name} = '{value}';")).concat();
        let statements = format!("{begin}; {settings} {NO_TRANSACTION_TIMEOUT}");
        // Servers and poolers close connections that have been idle for a while.
        if self.client.borrow().is_closed() {
            self.client.replace(self.options.connect()?);
        }
        block_on(self.client.borrow().batch_execute(&statements))?;
        self.is_in_transaction.set(true);
        Ok(())
    }

    pub fn end(&self) -> Result<()> {
        self.is_in_transaction.set(false);
        Ok(block_on(self.client.borrow().batch_execute("COMMIT"))?)
    }

    /// Runs `request` in the open transaction, or else in one of its own.
    fn run<T>(&self, request: impl FnOnce(&Client) -> Result<T, tokio_postgres::Error>) -> Result<T> {
        if self.is_in_transaction.get() {
            return Ok(request(&self.client.borrow())?);
        }
        self.begin()?;
        let outcome = request(&self.client.borrow());
        let ended = self.end();
        let value = outcome?;
        ended?;
        Ok(value)
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        self.run(|client| block_on(client.batch_execute(sql)))
    }

    pub fn rows(&self, sql: &str, parameters: &[Parameter]) -> Result<Vec<Row>> {
        self.run(|client| block_on(client.query_typed(sql, parameters)))
    }

    pub fn row(&self, sql: &str, parameters: &[Parameter]) -> Result<Option<Row>> {
        self.run(|client| block_on(client.query_typed_opt(sql, parameters)))
    }

    pub fn value<T: FromSqlOwned>(&self, sql: &str, parameters: &[Parameter]) -> Result<T> {
        self.run(|client| block_on(client.query_typed_one(sql, parameters))?.try_get(0))
    }

    /// Starts to stream a query's rows in the text format of COPY. A transaction must be open.
    pub fn copy_out(&self, query: &str) -> Result<CopyOutStream> {
        Ok(block_on(self.client.borrow().copy_out(&format!("COPY ({query}) TO STDOUT")))?)
    }

    /// The server's clock, in microseconds since 1970.
    pub fn now(&self) -> Result<i64> {
        self.value("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint", &[])
    }

    /// Looks up the feed's `table`.
    pub fn table_of(&self, feed: &Feed) -> Result<TableRef> {
        let name = feed.table.clone().unwrap_or_default().expand()?;
        let Some(row) = self.row(include_str!("../../../sql/postgres/table.sql"), &[(&name, Type::TEXT)])?
        else {
            return Err(Error::usage(format!("the database has no table {name}"))
                .with_hint("write `table` as in SQL, such as sales.customers or '\"Customers\"'"));
        };
        Ok(TableRef { oid: row.try_get(0)?, name: row.try_get(1)?, is_partitioned: row.try_get(2)? })
    }

    /// The feed's `query` if it has one, and else its `table`.
    pub fn relation_of(&self, options: &Postgres, feed: &Feed) -> Result<Relation> {
        if let Some(query) = &options.query {
            // The line break ends a comment on the query's last line.
            let sql = format!("({}\n) AS query", query.expand()?.trim_end().trim_end_matches(';'));
            return Ok(Relation { name: "the query".into(), sql });
        }
        let name = self.table_of(feed)?.name;
        Ok(Relation { sql: name.clone(), name })
    }

    /// The columns of a query's result.
    pub fn columns_of(&mut self, query: &str) -> Result<Columns> {
        let names = self.column_names(query)?;
        let mut columns = Vec::new();
        for (type_id, name) in self.column_types(query, names.len())?.into_iter().zip(names) {
            columns.push((name, self.type_name(type_id)?));
        }
        Ok(columns.into())
    }

    fn column_names(&self, query: &str) -> Result<Vec<String>> {
        let no_rows = format!("SELECT * FROM ({query}) AS described LIMIT 0");
        let mut names = Vec::new();
        for message in self.run(|client| block_on(client.simple_query(&no_rows)))? {
            if let SimpleQueryMessage::RowDescription(columns) = message {
                names.extend(columns.iter().map(|column| column.name().to_owned()));
            }
        }
        Ok(names)
    }

    /// Preparing the query would give these at once. But PgBouncer may keep a prepared statement past an
    /// ALTER TABLE, and tokio-postgres keeps further ones for each type that is not built in.
    fn column_types(&self, query: &str, count: usize) -> Result<Vec<TypeId>> {
        let aliases = (0..count).map(|index| format!("column_{index}")).collect_vec();
        let row_of_nulls = format!(
            "(SELECT) AS one LEFT JOIN (SELECT * FROM ({query}) AS given LIMIT 0) AS described ({}) ON true",
            aliases.join(", ")
        );
        let types = aliases.iter().map(|alias| format!("pg_typeof({alias})::oid")).join(", ");
        let oids: Vec<u32> = self.value(&format!("SELECT ARRAY[{types}] FROM {row_of_nulls}"), &[])?;

        // Only a result's description has the modifiers, and only that of a `numeric` matters.
        let mut numerics = Vec::new();
        for (alias, &oid) in aliases.iter().zip(&oids) {
            numerics.push(if oid == Type::NUMERIC.oid() { alias } else { "NULL" });
        }
        let sql = format!("SELECT {} FROM {row_of_nulls}", numerics.join(", "));
        let row = self.run(|client| block_on(client.query_typed_one(&sql, &[])))?;
        let columns = row.columns().iter().zip(oids);
        Ok(columns.map(|(column, oid)| TypeId { oid, modifier: column.type_modifier() }).collect())
    }

    pub fn type_name(&mut self, type_id: TypeId) -> Result<String> {
        if let Some(name) = self.type_names.get(&type_id) {
            return Ok(name.clone());
        }
        let sql = include_str!("../../../sql/postgres/type_name.sql");
        let name: String = self.value(sql, &[(&type_id.oid, Type::OID), (&type_id.modifier, Type::INT4)])?;
        self.type_names.insert(type_id, name.clone());
        Ok(name)
    }
}

/// `text` as a string constant in SQL.
pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(server_error) = error.as_db_error() else {
            return Self::storage(format!("PostgreSQL: {}", with_causes(&error)))
                .with_hint("check that the server is up, and load again")
                .caused_by(error);
        };
        let usual_hint = if *server_error.code() == SqlState::CHARACTER_NOT_IN_REPERTOIRE {
            "correct the value in the database, whose encoding may be SQL_ASCII"
        } else {
            "check the feed's `postgres` and `table`, and the user's rights"
        };
        let hint = server_error.hint().unwrap_or(usual_hint);
        Self::storage(format!("PostgreSQL: {}", server_error.message())).with_hint(hint).caused_by(error)
    }
}

impl From<PgWireError> for Error {
    fn from(error: PgWireError) -> Self {
        Self::storage(format!("PostgreSQL: {error}")).with_hint(replication_hint(&error)).caused_by(error)
    }
}

fn replication_hint(error: &PgWireError) -> &'static str {
    let says_any = |text: &str, parts: [&str; 2]| parts.iter().any(|part| text.contains(part));
    match error {
        PgWireError::Tls(_) => {
            "check `sslmode` and `sslrootcert` in the URL; channel_binding=require implies sslmode=verify-full"
        }
        PgWireError::Io(_) => "check that the server is up, and load again",
        PgWireError::Server(text) if says_any(text, ["unsupported startup parameter", "IDENTIFY_SYSTEM"]) => {
            "this pooler cannot pass the log on; give `url` the server's own address, or use PgBouncer 1.23 or later"
        }
        PgWireError::Server(text) if says_any(text, ["while in recovery", "decoding on standby"]) => {
            "this standby cannot decode the log; give `url` the primary's address"
        }
        PgWireError::Server(text) if text.contains("invalid byte sequence") => {
            "correct the value in the database, whose encoding may be SQL_ASCII, \
             and then pass over it in the log with `scd load --resync FEED`, naming each feed of the slot"
        }
        _ => "reading the log takes ALTER ROLE ... REPLICATION, two free slots and two WAL senders",
    }
}
