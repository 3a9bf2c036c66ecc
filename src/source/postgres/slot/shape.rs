//! Notices the changes to a table's rows that the log does not carry.
//!
//! Each of them leaves a trace in the catalog: an ALTER TABLE that fills or rewrites rows, a partition that
//! comes, goes or is truncated, a change to the publication, a failover. So a position holds a [`TableShape`], which each
//! round sets against the catalog. Where they differ, the table is copied again.

use xxhash_rust::xxh3::xxh3_64;

use super::publication::PublishedTable;
use crate::error::Result;
use crate::model::arrays::same_name;
use crate::model::sql_template::quote;
use crate::source::position::TableShape;
use crate::source::postgres::database::Database;

impl TableShape {
    pub(super) fn of(table: &PublishedTable) -> Self {
        let definitions = table.columns.iter().map(|column| &column.definition);
        Self {
            columns: definitions.chain(&table.enum_labels).map(|text| hash(text)).collect(),
            partitions: table
                .partitions
                .iter()
                .map(|partition| (partition.oid, hash(&partition.storage)))
                .collect(),
            membership: hash(&table.membership),
            lacked_key: false,
            timeline: Some(table.timeline),
        }
    }

    /// Notes that the log had a change in this partition. One that the shape lacks may be gone or truncated
    /// by now, with no trace in the catalog, so it is added in a form that no catalog matches.
    pub(super) fn note_partition(&mut self, oid: u32) {
        self.partitions.entry(oid).or_insert(0);
    }

    /// What of this shape no longer holds for the `table`, as a reason to copy it.
    pub(super) fn find_alteration(&self, table: &PublishedTable) -> Option<&'static str> {
        let present = Self::of(table);
        if self.membership != present.membership {
            return Some("its publication has changed");
        }
        // The new server may lack the last commits that were read, and have others at their positions.
        if self.timeline.is_some_and(|timeline| timeline != table.timeline) {
            return Some("its server has failed over or was restored");
        }
        if self.lacked_key {
            return Some("its replica identity lacked the key for a time");
        }
        if !self.columns.is_subset(&present.columns) {
            return Some("its columns were altered");
        }
        let (&oid, _) =
            self.partitions.iter().find(|(oid, hash)| present.partitions.get(oid) != Some(hash))?;
        Some(if oid == table.oid { "it was rewritten or truncated" } else { "its partitions have changed" })
    }

    /// A new column or partition of the `table` that has values already, as a reason to copy it. Most begin
    /// empty, and the log then has all that goes into them.
    pub(super) fn find_filled_addition(
        &self,
        database: &Database,
        table: &PublishedTable,
        journal_columns: &[String],
    ) -> Result<Option<String>> {
        for partition in &table.partitions {
            if !self.partitions.contains_key(&partition.oid) && partition.may_have_rows(database)? {
                return Ok(Some(format!("its new partition {} has rows", partition.name)));
            }
        }
        for column in table.columns.iter().filter(|column| !self.columns.contains(&hash(&column.definition)))
        {
            if journal_columns.iter().any(|name| same_name(name, &column.name)) {
                return Ok(Some(format!("its new column `{}` has the name of an earlier one", column.name)));
            }
            let sql =
                format!("SELECT EXISTS ({} AND num_nonnulls({}) > 0)", table.query, quote(&column.name));
            if database.value(&sql, &[])? {
                return Ok(Some(format!("its new column `{}` has values", column.name)));
            }
        }
        Ok(None)
    }
}

fn hash(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}
