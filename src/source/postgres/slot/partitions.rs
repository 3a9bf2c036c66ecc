//! The tables that hold a published table's rows. Each decides for itself what the log says of them.

use itertools::Itertools;
use tokio_postgres::types::Type;

use super::publication::fixable;
use crate::config::Feed;
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
use crate::source::postgres::database::{Database, TableRef};

const WITHOUT_THE_LOG: &str = "use `poll` or format = \"extract\" in place of `slot`";

/// A table without partitions is its own only one.
pub struct Partition {
    pub oid: u32,
    /// As SQL needs it.
    pub name: String,
    /// Text that changes when it is rewritten, truncated or attached.
    pub storage: String,
    /// Whether it has been rewritten since the transaction's snapshot was taken.
    pub is_rewritten: bool,
    /// The columns that the log has of a deleted row.
    replica_identity: Vec<String>,
    /// The columns under a deferrable unique constraint.
    deferrable: Vec<String>,
}

impl Partition {
    pub fn all_of(database: &Database, table: &TableRef) -> Result<Vec<Self>> {
        let sql = include_str!("../../../../sql/postgres/partitions.sql");
        let mut partitions = Vec::new();
        for row in database.rows(sql, &[(&table.oid, Type::OID)])? {
            let name: String = row.try_get("name")?;
            let is_logged: bool = row.try_get("is_logged")?;
            if !is_logged {
                return Err(Error::storage(format!(
                    "the log has no changes of {name}, which is unlogged, foreign or a view"
                ))
                .with_hint(WITHOUT_THE_LOG));
            }
            partitions.push(Self {
                oid: row.try_get("oid")?,
                name,
                storage: row.try_get("storage")?,
                is_rewritten: row.try_get("is_rewritten")?,
                replica_identity: row.try_get("identity")?,
                deferrable: row.try_get("deferrable")?,
            });
        }
        Ok(partitions)
    }

    /// Whether it has any pages. That takes no right to read it, which a user often has only on its parent.
    pub fn may_have_rows(&self, database: &Database) -> Result<bool> {
        database.value("SELECT coalesce(pg_relation_size($1) > 0, true)", &[(&self.oid, Type::OID)])
    }
}

/// The table's columns that make up the feed's key. Fails unless the log tells its rows apart by them.
pub fn checked_key(
    feed: &Feed,
    table: &str,
    published: &[String],
    partitions: &[Partition],
) -> Result<Vec<String>> {
    let mut key = Vec::new();
    for wanted in feed.key_inputs()? {
        let Some(column) = published.iter().find(|column| same_name(feed.renamed(column), &wanted)) else {
            return Err(Error::unknown("column", &wanted, published).at(format!("the key of {table}")));
        };
        key.push(column.clone());
    }
    // Two rows could share a key for a moment, and the one that left it would delete the other.
    if partitions.iter().any(|partition| key.iter().all(|column| partition.deferrable.contains(column))) {
        return Err(Error::storage(format!("the key of {table} is under a deferrable constraint"))
            .with_hint(format!("make that NOT DEFERRABLE, or {WITHOUT_THE_LOG}")));
    }
    for column in &key {
        let lacking = partitions.iter().filter(|partition| !partition.replica_identity.contains(column));
        let fix = lacking
            .map(|partition| format!("ALTER TABLE {} REPLICA IDENTITY FULL", partition.name))
            .join("; ");
        if !fix.is_empty() {
            let message = format!(
                "the log would not have the key column `{column}` of the rows that are deleted from {table}"
            );
            return Err(fixable(message, fix));
        }
    }
    Ok(key)
}
