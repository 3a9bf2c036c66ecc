//! Proposes joins and facts from a table's foreign keys. They are comments, since only the user knows which to want.

use super::propose::renames;
use super::toml_writer::{TomlWriter, inline_table, string};
use crate::model::names::{sounds_like_noise, words};
use crate::source::{CatalogTable, ForeignKey};

/// A foreign key to a table that has a feed.
struct Reference<'a> {
    feed: &'a str,
    /// What the table calls the row that it refers to, such as `segment`.
    role: String,
    /// As TOML.
    on: String,
    is_to_primary_key: bool,
}

/// Comes last in the section of the dimension of `tables[index]`. The `feed_names` are those of the `tables`.
pub fn propose_references(
    toml: &mut TomlWriter,
    tables: &[CatalogTable],
    feed_names: &[String],
    index: usize,
) {
    let table = &tables[index];
    let mut references: Vec<Reference> = Vec::new();
    for foreign_key in &table.foreign_keys {
        let Some(target) = tables.iter().position(|other| other.sql_name == foreign_key.target) else {
            continue;
        };
        let mut role = role_of(foreign_key, &feed_names[target]);
        if references.iter().any(|earlier| earlier.role == role) {
            role = format!("{role}_{}", references.len() + 1);
        }
        let left = stored_names(table, &foreign_key.columns);
        let right = stored_names(&tables[target], &foreign_key.target_columns);
        references.push(Reference {
            feed: &feed_names[target],
            role,
            on: inline_table(left.into_iter().zip(right)),
            is_to_primary_key: foreign_key.target_columns == tables[target].key,
        });
    }
    if references.is_empty() {
        return;
    }

    toml.comment("To track the rows that its foreign keys refer to as well:");
    toml.comment("join = [");
    for Reference { feed, role, on, .. } in &references {
        let prefix = string(&format!("{role}_"));
        toml.comment(&format!(" {{ feed = {}, on = {on}, prefix = {prefix} }},", string(feed)));
    }
    toml.comment("]");
    references.retain(|reference| reference.is_to_primary_key);
    if let Some(time) = event_time(table).filter(|_| !references.is_empty()) {
        propose_facts(toml, &feed_names[index], &time, &references);
    }
}

fn propose_facts(toml: &mut TomlWriter, feed: &str, time: &str, references: &[Reference]) {
    toml.comment("If its rows are events, they can carry the ids of the versions that held at their time.");
    toml.comment(
        "Those that find none get -1, for which a dimension has a row with `unknown_member = true`.",
    );
    toml.comment(&format!("[facts.{}]", string(&format!("fact_{feed}"))));
    toml.comment(&format!("feed = {}", string(feed)));
    toml.comment(&format!("time = {}", string(time)));
    for Reference { feed, role, on, .. } in references {
        let column = string(&format!("{role}_sk"));
        toml.comment(&format!(
            "keys.{column} = {{ dimension = {}, on = {on} }}",
            string(&format!("dim_{feed}"))
        ));
    }
}

/// `segment` for `segment_id`, or else the name of the `feed` that it refers to.
fn role_of(foreign_key: &ForeignKey, feed: &str) -> String {
    let [column] = &foreign_key.columns[..] else { return feed.into() };
    let mut words = words(column);
    words.pop_if(|last| last == "id");
    if words.is_empty() { feed.into() } else { words.join("_") }
}

/// The first column whose name says that it is a time, and not one of bookkeeping. A timestamp comes before
/// a date, which would find the versions that held at midnight.
fn event_time(table: &CatalogTable) -> Option<String> {
    let mut times = stored_names(table, &table.columns);
    times.retain(|name| {
        let is_time =
            words(name).last().is_some_and(|last| ["at", "on", "date", "time"].contains(&last.as_str()));
        is_time && !sounds_like_noise(name)
    });
    let timestamps = stored_names(table, &table.timestamps);
    times.iter().find(|name| timestamps.contains(name)).or(times.first()).cloned()
}

fn stored_names(table: &CatalogTable, columns: &[String]) -> Vec<String> {
    let renames = renames(&table.columns);
    columns.iter().map(|column| renames.get(column).unwrap_or(column).clone()).collect()
}
