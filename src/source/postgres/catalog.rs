//! Lists a database's tables from its catalog, so that `scd init` can propose a feed for each.

use std::path::Path;

use super::database::Database;
use crate::config::Postgres;
use crate::error::Result;

/// A table that has a primary key.
pub struct KeyedTable {
    pub name: String,
    /// With its schema, and quoted where SQL needs that.
    pub sql_name: String,
    pub key: Vec<String>,
    pub columns: Vec<String>,
}

/// The tables with a primary key that the user can read. Relative paths in the `url` start at `folder`.
pub fn keyed_tables(url: &str, folder: &Path) -> Result<Vec<KeyedTable>> {
    let database = Database::connect(folder, &Postgres { url: url.into(), ..Postgres::default() })?;
    let mut tables = Vec::new();
    for row in database.rows(include_str!("../../../sql/postgres/keyed_tables.sql"), &[])? {
        tables.push(KeyedTable {
            name: row.try_get("name")?,
            sql_name: row.try_get("sql_name")?,
            key: row.try_get("key")?,
            columns: row.try_get("columns")?,
        });
    }
    Ok(tables)
}
