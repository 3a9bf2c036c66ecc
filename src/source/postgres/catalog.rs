//! Lists a database's tables from its catalog, so that `scd init` can propose a feed for each.

use std::path::Path;

use super::database::Database;
use crate::config::Postgres;
use crate::error::Result;

pub struct CatalogTable {
    pub name: String,
    /// With its schema, and quoted where SQL needs that.
    pub sql_name: String,
    pub key: Vec<String>,
    pub columns: Vec<String>,
    /// Why a slot cannot follow it, if it cannot.
    pub obstacle: Option<String>,
}

/// The tables of the database's users. Relative paths in the `url` start at `folder`.
pub fn catalog_tables(url: &str, folder: &Path) -> Result<Vec<CatalogTable>> {
    let database = Database::connect(folder, &Postgres { url: url.into(), ..Postgres::default() })?;
    let mut tables = Vec::new();
    for row in database.rows(include_str!("../../../sql/postgres/catalog_tables.sql"), &[])? {
        tables.push(CatalogTable {
            name: row.try_get("name")?,
            sql_name: row.try_get("sql_name")?,
            key: row.try_get("key")?,
            columns: row.try_get("columns")?,
            obstacle: row.try_get("obstacle")?,
        });
    }
    Ok(tables)
}
