//! Lists a database's tables from its catalog, so that `scd init` can propose a feed for each.

use std::collections::HashMap;
use std::path::Path;

use super::database::Database;
use crate::config::Postgres;
use crate::error::Result;
use crate::source::{CatalogTable, ForeignKey};

/// The tables of the database's users. Relative paths in the `url` start at `folder`.
pub fn catalog_tables(url: &str, folder: &Path) -> Result<Vec<CatalogTable>> {
    let database = Database::connect(folder, &Postgres { url: url.into(), ..Postgres::default() })?;
    let mut foreign_keys: HashMap<String, Vec<ForeignKey>> = HashMap::new();
    for row in database.rows(include_str!("../../../sql/postgres/foreign_keys.sql"), &[])? {
        foreign_keys.entry(row.try_get("sql_name")?).or_default().push(ForeignKey {
            columns: row.try_get("columns")?,
            target: row.try_get("target")?,
            target_columns: row.try_get("target_columns")?,
            outlives_target: row.try_get("outlives_target")?,
            cascades: row.try_get("cascades")?,
        });
    }
    let mut tables = Vec::new();
    for row in database.rows(include_str!("../../../sql/postgres/catalog_tables.sql"), &[])? {
        let sql_name: String = row.try_get("sql_name")?;
        tables.push(CatalogTable {
            name: row.try_get("name")?,
            foreign_keys: foreign_keys.remove(&sql_name).unwrap_or_default(),
            sql_name,
            key: row.try_get("key")?,
            columns: row.try_get("columns")?,
            timestamps: row.try_get("timestamps")?,
            dated_by_default: row.try_get("dated_by_default")?,
            unscaled_numbers: row.try_get("unscaled_numbers")?,
            obstacle: row.try_get("obstacle")?,
        });
    }
    Ok(tables)
}
