//! What a database has to offer, for proposing a configuration.

use std::path::Path;

use super::database::Database;
use crate::config::Postgres;
use crate::error::Result;
use crate::storage::block_on;

pub struct KeyedTable {
    pub name: String,
    /// With its schema, and quoted where SQL needs that.
    pub sql_name: String,
    pub key: Vec<String>,
    pub columns: Vec<String>,
}

/// Relative paths in the `url` start at `folder`.
pub fn keyed_tables(url: &str, folder: &Path) -> Result<Vec<KeyedTable>> {
    let database = Database::connect(folder, &Postgres { url: url.into(), ..Postgres::default() })?;
    let rows = block_on(database.client.query(include_str!("../../../sql/postgres/keyed_tables.sql"), &[]))?;
    let tables = rows.iter().map(|row| {
        Ok(KeyedTable {
            name: row.try_get("name")?,
            sql_name: row.try_get("sql_name")?,
            key: row.try_get("key")?,
            columns: row.try_get("columns")?,
        })
    });
    tables.collect()
}
