//! A database of its own for each test, on the server that `tests/run` starts.

use tokio::runtime::Runtime;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::support::wait_until;

pub struct Database {
    /// Also for its slot, since those are named across the whole server.
    pub name: String,
    pub port: u16,
    client: Client,
    runtime: Runtime,
}

fn port_in(variable: &str) -> u16 {
    std::env::var(variable).expect("tests/run starts PostgreSQL").parse().unwrap()
}

pub fn url(port_variable: &str, database: &str) -> String {
    url_at(port_in(port_variable), database)
}

fn url_at(port: u16, database: &str) -> String {
    format!("postgres://test:not-a-secret@127.0.0.1:{port}/{database}")
}

impl Database {
    pub fn new(setup: &str) -> Self {
        let name = format!("test_{}", uuid::Uuid::new_v4().simple());
        Self::connect("postgres").run(&format!("CREATE DATABASE {name}"));
        let database = Self::connect(&name);
        database.run(setup);
        database
    }

    pub fn connect(name: &str) -> Self {
        Self::connect_to("SCD_TEST_POSTGRES", name)
    }

    pub fn connect_to(port_variable: &str, name: &str) -> Self {
        Self::connect_at(port_in(port_variable), name)
    }

    pub fn connect_at(port: u16, name: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (client, connection) =
            runtime.block_on(tokio_postgres::connect(&url_at(port, name), NoTls)).unwrap();
        runtime.spawn(connection);
        Self { name: name.into(), port, client, runtime }
    }

    pub fn url(&self) -> String {
        url_at(self.port, &self.name)
    }

    /// The rows of the statements, each as its values with commas between them.
    pub fn attempt(&self, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
        let messages = self.runtime.block_on(self.client.simple_query(sql))?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or_default()).collect::<Vec<_>>().join(","))
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    /// The server lets go of a slot a moment after its reader has.
    pub fn drop_slot(&self) {
        wait_until(
            || self.attempt("SELECT pg_drop_replication_slot(current_database())").is_ok(),
            String::new,
        );
    }

    pub fn run(&self, sql: &str) -> Vec<String> {
        self.attempt(sql).unwrap()
    }
}
