//! Proposes a feed and a dimension for each table of a PostgreSQL database, all on one slot.

use std::path::Path;

use itertools::Itertools;

use super::foreign_keys::{References, sounds_like_secret, stored_names};
use super::init::Proposal;
use super::propose::renames;
use super::toml_writer::{TomlWriter, array, inline_table, string};
use crate::error::{Error, Result};
use crate::model::names::{sounds_like_noise, words};
use crate::source::{CatalogTable, catalog_tables};

/// The URL holds a password, and so is left out of the configuration.
pub fn propose_for_database(url: &str, folder: &Path) -> Result<Proposal> {
    let mut tables = Vec::new();
    let mut doubts = Vec::new();
    for table in catalog_tables(url, folder)? {
        match &table.obstacle {
            Some(obstacle) => doubts.push(format!("{} is left out: {obstacle}", table.sql_name)),
            None => tables.push(table),
        }
    }
    if tables.is_empty() {
        let reasons: String = doubts.iter().map(|doubt| format!("\n  {doubt}")).collect();
        return Err(Error::input(format!("the database has no table that a slot can follow{reasons}"))
            .with_hint(
                "check the URL and the user's rights; docs/sources.md shows how to name a key yourself",
            ));
    }
    let mut toml = TomlWriter::default();
    write_preamble(&mut toml, &tables, &doubts);
    let feed_names = feed_names(&tables);
    let references = References::between(&tables, &feed_names);
    for (table, feed_name) in tables.iter().zip(&feed_names) {
        write_feed(&mut toml, table, feed_name);
        references.propose_owner(&mut toml, feed_name);
        write_dimension(&mut toml, table, feed_name);
        references.propose_joins(&mut toml, feed_name);
        references.propose_facts(&mut toml, table, feed_name);
    }
    Ok(Proposal { config: toml.text, doubts, trial: None })
}

fn write_preamble(toml: &mut TomlWriter, tables: &[CatalogTable], left_out: &[String]) {
    toml.comment(
        "Proposed from the database's tables that have a primary key. Remove those that you do not want.",
    );
    for reason in left_out {
        toml.comment(reason);
    }
    toml.comment("Before the first `scd load`, set DATABASE_URL and run:");
    toml.comment("  CREATE PUBLICATION scd FOR TABLE");
    for (index, table) in tables.iter().enumerate() {
        let end = if index + 1 == tables.len() { "" } else { "," };
        toml.comment(&format!("      {}{end}", table.sql_name));
    }
    toml.comment("  WITH (publish_via_partition_root = true);");
    toml.set("warehouse", &string("warehouse"));
    toml.blank_line();
    toml.table(&["defaults", "feed"]);
    toml.set(
        "postgres",
        &inline_table([("url", "${DATABASE_URL}"), ("slot", "scd"), ("publication", "scd")]),
    );
    toml.blank_line();
    toml.table(&["defaults", "dimension"]);
    toml.set("type", "2");
    toml.option(
        "History begins with the first load. This lets older facts find each key's first version.",
        "first_valid_from",
        "1900-01-01",
    );
}

/// The name of each table in snake case. One that is empty or not unique gets the table's number before it.
fn feed_names(tables: &[CatalogTable]) -> Vec<String> {
    let names: Vec<_> = tables.iter().map(|table| words(&table.name).join("_")).collect();
    let uses = names.iter().counts();
    let unique_names = names.iter().enumerate().map(|(index, name)| {
        if name.is_empty() || uses[name] > 1 { format!("t{}_{name}", index + 1) } else { name.clone() }
    });
    unique_names.collect()
}

fn write_feed(toml: &mut TomlWriter, table: &CatalogTable, feed_name: &str) {
    let renames = renames(&table.columns);
    let stored_name = |column: &String| renames.get(column).unwrap_or(column).clone();
    let key: Vec<_> = table.key.iter().map(stored_name).collect();

    toml.blank_line();
    toml.table(&["feeds", feed_name]);
    toml.set("table", &string(&table.sql_name));
    toml.set("key", &array(&key));
    if !renames.is_empty() {
        toml.set("rename", &inline_table(&renames));
    }
    let mut secrets = stored_names(table, &table.columns);
    secrets.retain(|column| sounds_like_secret(column) && !key.contains(column));
    if !secrets.is_empty() {
        toml.option("These sound like secrets, and are stored nowhere.", "exclude", &array(&secrets));
    }
    if !table.unscaled_numbers.is_empty() {
        let types = table.unscaled_numbers.iter().map(|column| (stored_name(column), "decimal(38,9)"));
        toml.option(
            "These are `numeric` without a scale, and would be text. A value that does not fit stops the load.",
            "types",
            &inline_table(types),
        );
    }
}

fn write_dimension(toml: &mut TomlWriter, table: &CatalogTable, feed_name: &str) {
    let key = stored_names(table, &table.key);
    let mut noise = stored_names(table, &table.columns);
    noise.retain(|column| sounds_like_noise(column) && !key.contains(column));
    toml.table(&["dimensions", &format!("dim_{feed_name}")]);
    toml.set("feed", &string(feed_name));
    toml.set("noise", &array(&noise));
}
