//! Proposes joins, facts and owners from foreign keys. They are comments, since only the user knows which to want.

use super::propose::renames;
use super::toml_writer::{TomlWriter, array, inline_table, string};
use crate::model::names::{sounds_like_noise, words};
use crate::rules::INSERT_TIME;
use crate::source::{CatalogTable, ForeignKey};

/// The foreign keys between the tables that have feeds.
pub struct References<'a>(Vec<Reference<'a>>);

struct Reference<'a> {
    from_feed: &'a str,
    from_columns: Vec<String>,
    to_feed: &'a str,
    to_columns: Vec<String>,
    /// What the table calls the row that it refers to, such as `segment`.
    role: String,
    is_to_primary_key: bool,
    /// Whether its rows seem to describe what they refer to, as an address does a customer.
    is_from_detail: bool,
    cascades: bool,
    outlives_target: bool,
    /// The columns that a join should bring from either side, if it should not bring all.
    from_tracked: Option<Vec<String>>,
    to_tracked: Option<Vec<String>>,
}

impl Reference<'_> {
    fn on(&self) -> String {
        inline_table(self.from_columns.iter().zip(&self.to_columns))
    }

    fn reverse_on(&self) -> String {
        inline_table(self.to_columns.iter().zip(&self.from_columns))
    }
}

impl<'a> References<'a> {
    /// The `feed_names` are those of the `tables`.
    pub fn between(tables: &[CatalogTable], feed_names: &'a [String]) -> Self {
        let mut references: Vec<Reference> = Vec::new();
        for (table, feed) in tables.iter().zip(feed_names) {
            let first_of_table = references.len();
            for foreign_key in &table.foreign_keys {
                let Some(target) = tables.iter().position(|other| other.sql_name == foreign_key.target)
                else {
                    continue;
                };
                let earlier = &references[first_of_table..];
                let mut role = role_of(foreign_key, &feed_names[target]);
                if earlier.iter().any(|other| other.role == role) {
                    role = format!("{role}_{}", earlier.len() + 1);
                }
                references.push(Reference {
                    from_feed: feed,
                    from_columns: stored_names(table, &foreign_key.columns),
                    to_feed: &feed_names[target],
                    to_columns: stored_names(&tables[target], &foreign_key.target_columns),
                    role,
                    is_to_primary_key: foreign_key.target_columns == tables[target].key,
                    is_from_detail: foreign_key.columns == table.key || is_detail(table, tables),
                    cascades: foreign_key.cascades,
                    outlives_target: foreign_key.outlives_target,
                    from_tracked: columns_to_join(table, &foreign_key.columns),
                    to_tracked: columns_to_join(&tables[target], &foreign_key.target_columns),
                });
            }
        }
        Self(references)
    }

    fn of_feed(&self, feed: &str) -> impl Iterator<Item = &Reference<'a>> {
        self.0.iter().filter(move |reference| reference.from_feed == feed)
    }

    fn possible_owners(&self, feed: &str) -> impl Iterator<Item = &Reference<'a>> {
        self.of_feed(feed).filter(|owner| {
            owner.is_to_primary_key && owner.to_feed != owner.from_feed && !owner.outlives_target
        })
    }

    /// A table of people, or else one that such a table owns, or else one whose deletes cascade.
    fn owner_of(&self, feed: &str) -> Option<&Reference<'a>> {
        let is_person = |owner: &&Reference| sounds_like_people(owner.to_feed);
        let belongs_to_person =
            |owner: &&Reference| self.possible_owners(owner.to_feed).any(|next| is_person(&next));
        self.possible_owners(feed)
            .find(is_person)
            .or_else(|| self.possible_owners(feed).find(belongs_to_person))
            .or_else(|| self.possible_owners(feed).find(|owner| owner.cascades))
    }

    /// Comes last in the feed's section.
    pub fn propose_owner(&self, toml: &mut TomlWriter, feed: &str) {
        let Some(owner) = self.owner_of(feed) else { return };
        toml.comment(&format!(
            "To have `scd forget {}` erase the rows that refer to its key:",
            owner.to_feed
        ));
        toml.comment(&format!(
            "owned_by = {{ feed = {}, key = {} }}",
            string(owner.to_feed),
            array(&owner.from_columns)
        ));
    }

    /// Comes last in the section of the feed's dimension.
    pub fn propose_joins(&self, toml: &mut TomlWriter, feed: &str) {
        let mut joins = Vec::new();
        for reference in self.of_feed(feed) {
            joins.push(join_entry(
                reference.to_feed,
                &reference.on(),
                &reference.role,
                reference.to_tracked.as_deref(),
            ));
        }
        let is_of_detail = |reference: &&Reference| {
            reference.to_feed == feed && reference.from_feed != feed && reference.is_from_detail
        };
        for detail in self.0.iter().filter(is_of_detail) {
            let entry = join_entry(
                detail.from_feed,
                &detail.reverse_on(),
                &format!("{}_{}", detail.role, detail.from_feed),
                detail.from_tracked.as_deref(),
            );
            joins.push(format!("{entry}  # if several match, add a `where`"));
        }
        if joins.is_empty() {
            return;
        }
        toml.comment("To track related rows as well:");
        toml.comment("join = [");
        for join in joins {
            toml.comment(&join);
        }
        toml.comment("]");
    }

    pub fn propose_facts(&self, toml: &mut TomlWriter, table: &CatalogTable, feed: &str) {
        let keys: Vec<_> = self.of_feed(feed).filter(|reference| reference.is_to_primary_key).collect();
        let Some(time) = event_time(table) else { return };
        if keys.is_empty() {
            return;
        }
        toml.comment(
            "If its rows are events, they can carry the ids of the versions that held at their time.",
        );
        toml.comment(
            "Those that find none get -1, for which a dimension has a row with `unknown_member = true`.",
        );
        toml.comment(&format!("[facts.{}]", string(&format!("fact_{feed}"))));
        toml.comment(&format!("feed = {}", string(feed)));
        if is_set_on_insert(table, &time) {
            toml.comment(&format!(
                "time = {}  # {} is before the commit, and would miss the changes of its own transaction",
                string(INSERT_TIME),
                string(&time)
            ));
        } else {
            toml.comment(&format!("time = {}", string(&time)));
        }
        for key in keys {
            let column = string(&format!("{}_sk", key.role));
            let dimension = string(&format!("dim_{}", key.to_feed));
            toml.comment(&format!("keys.{column} = {{ dimension = {dimension}, on = {} }}", key.on()));
        }
    }
}

fn join_entry(feed: &str, on: &str, role: &str, columns: Option<&[String]>) -> String {
    let columns = columns.map(|columns| format!(", columns = {}", array(columns))).unwrap_or_default();
    format!(" {{ feed = {}, on = {on}, prefix = {}{columns} }},", string(feed), string(&format!("{role}_")))
}

/// `None` if the table has no noise, which under a prefix would open versions.
fn columns_to_join(table: &CatalogTable, on: &[String]) -> Option<Vec<String>> {
    let on = stored_names(table, on);
    let mut columns = stored_names(table, &table.columns);
    if !columns.iter().any(|name| sounds_like_noise(name)) {
        return None;
    }
    columns.retain(|name| !on.contains(name) && !sounds_like_noise(name) && !sounds_like_secret(name));
    Some(columns)
}

fn sounds_like_people(table: &str) -> bool {
    const PEOPLE: [&str; 10] = [
        "user", "customer", "account", "person", "people", "employee", "member", "client", "contact",
        "patient",
    ];
    words(table).last().is_some_and(|word| PEOPLE.contains(&word.trim_end_matches('s')))
}

/// Such as `password_hash` or `reset_token`, and not `password_changed_at`.
pub fn sounds_like_secret(column: &str) -> bool {
    let words = words(column);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    matches!(
        words[..],
        [.., "password" | "passwd" | "secret" | "token"]
            | [.., "password" | "secret" | "token", "hash" | "digest" | "salt"]
            | [.., "api" | "secret" | "private", "key"]
    )
}

/// Whether the `time` column only says when its row was written.
fn is_set_on_insert(table: &CatalogTable, time: &String) -> bool {
    speaks_of_creation(time) || stored_names(table, &table.dated_by_default).contains(time)
}

fn speaks_of_creation(name: &str) -> bool {
    words(name).iter().any(|word| ["created", "creation", "inserted"].contains(&word.as_str()))
}

/// Whether it refers to one table, none refers to it, and its rows have no time such as `ordered_at`.
fn is_detail(table: &CatalogTable, tables: &[CatalogTable]) -> bool {
    let mut all_foreign_keys = tables.iter().flat_map(|other| &other.foreign_keys);
    let is_referred_to = all_foreign_keys.any(|foreign_key| foreign_key.target == table.sql_name);
    let has_events = event_time(table).is_some_and(|time| !speaks_of_creation(&time));
    table.foreign_keys.len() == 1 && !is_referred_to && !has_events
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

pub fn stored_names(table: &CatalogTable, columns: &[String]) -> Vec<String> {
    let renames = renames(&table.columns);
    columns.iter().map(|column| renames.get(column).unwrap_or(column).clone()).collect()
}
