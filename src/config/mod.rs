//! `scd.toml`: read, checked, and with its defaults applied.

mod check;
mod connections;
mod dimension;
mod fact;
mod feed;
mod join;
mod locations;
mod references;
mod selection;
mod source;

use std::io::Read;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;

pub use self::connections::{Kafka, Postgres};
pub use self::dimension::Dimension;
pub use self::feed::{Bootstrap, Csv, Feed, Format, OnDelete, OnError, Share, is_load_time};
pub use self::selection::FeedSelection;
pub use self::source::Source;
use crate::error::{Error, Result};
use crate::model::arrays::same_name;
pub use crate::model::template::Template;
use crate::storage::Stores;

const REFERENCE: &str = "docs/configuration.md lists every option";

#[derive(Debug, Clone)]
pub struct Config {
    /// Where relative paths start.
    pub folder: PathBuf,
    /// How URLs are reached.
    pub stores: Stores,
    pub warehouse: Template,
    pub feeds: IndexMap<String, Feed>,
    /// The [fact tables](fact) are among them, and come last.
    pub dimensions: IndexMap<String, Dimension>,
    pub tables: IndexMap<String, Template>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "F: Deserialize<'de> + Default, D: Deserialize<'de> + Default")]
struct Document<F, D> {
    warehouse: Option<Template>,
    #[serde(default)]
    defaults: Defaults<F, D>,
    #[serde(default)]
    feeds: IndexMap<String, F>,
    #[serde(default)]
    dimensions: IndexMap<String, D>,
    #[serde(default)]
    facts: IndexMap<String, fact::Fact>,
    #[serde(default)]
    tables: IndexMap<String, Template>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, bound = "F: Deserialize<'de> + Default, D: Deserialize<'de> + Default")]
struct Defaults<F, D> {
    #[serde(default)]
    feed: F,
    #[serde(default)]
    dimension: D,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        let read = std::fs::File::open(path)
            .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file).read_to_string(&mut text));
        read.map_err(|error| {
            let hint = match error.kind() {
                std::io::ErrorKind::InvalidData => "save it as UTF-8",
                _ => "name the file with --config, or write one with `scd init SAMPLE`",
            };
            Error::usage(format!("cannot read {}: {error}", path.display())).with_hint(hint).caused_by(error)
        })?;
        let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        Self::parse(&text, folder).map_err(|error| error.at(path.display()))
    }

    pub fn parse(text: &str, folder: PathBuf) -> Result<Self> {
        let invalid = |error| toml_error(text, &error);
        // Read it once with its types, for errors that know their line, and once more to lay over the defaults.
        toml::from_str::<Document<Feed, Dimension>>(text).map_err(invalid)?;
        let document: Document<toml::Table, toml::Table> = toml::from_str(text).map_err(invalid)?;
        let default_renames = document.defaults.feed.get("rename").and_then(toml::Value::as_table);
        let default_renames: Vec<_> =
            default_renames.into_iter().flat_map(toml::Table::keys).cloned().collect();
        let mut feeds = IndexMap::new();
        for (name, options) in document.feeds {
            let written = with_defaults(options, &document.defaults.feed);
            let feed: Feed = written.clone().try_into().map_err(invalid)?;
            feeds.insert(name, Feed { written, default_renames: default_renames.clone(), ..feed });
        }
        let mut dimensions = IndexMap::new();
        for (name, options) in document.dimensions {
            let written = with_defaults(options, &document.defaults.dimension);
            dimensions.insert(name, written.try_into().map_err(invalid)?);
        }
        let mut config = Self {
            folder,
            stores: Stores::default(),
            warehouse: document.warehouse.unwrap_or_else(|| Template::from("warehouse")),
            feeds,
            dimensions,
            tables: document.tables,
        };
        config.feeds.values_mut().for_each(Feed::complete);
        config.add_facts(document.facts)?;
        config.check()?;
        config.complete_joins()?;
        config.complete_references();
        Ok(config)
    }

    pub fn feed(&self, name: &str) -> Result<(&String, &Feed)> {
        find(&self.feeds, "feed", name)
    }

    pub fn dimension(&self, name: &str) -> Result<(&String, &Dimension)> {
        find(&self.dimensions, "dimension", name)
    }

    /// Those that follow the feed's journal alone, which joined ones do not.
    pub fn dimensions_of<'a>(&'a self, feed: &'a str) -> impl Iterator<Item = (&'a String, &'a Dimension)> {
        self.dimensions
            .iter()
            .filter(move |(_, dimension)| !dimension.is_joined() && same_name(&dimension.feed, feed))
    }
}

fn toml_error(text: &str, error: &toml::de::Error) -> Error {
    let message = error.message().trim_end();
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return Error::usage(message).with_hint(hint_for(error.message()));
    };
    let line_index = before.matches('\n').count();
    let line = text.lines().nth(line_index).unwrap_or_default();
    let hint = if line.contains('\u{a0}') {
        "the line has a no-break space; type a plain one".into()
    } else {
        hint_for(error.message())
    };
    Error::usage(format!("line {}: {message}", line_index + 1)).with_hint(hint)
}

fn find<'a, T>(entries: &'a IndexMap<String, T>, what: &str, name: &str) -> Result<(&'a String, &'a T)> {
    entries
        .iter()
        .find(|(entry_name, _)| same_name(entry_name, name))
        .ok_or_else(|| Error::unknown(what, name, entries.keys()))
}

fn with_defaults(entry: toml::Table, defaults: &toml::Table) -> toml::Table {
    let mut options = defaults.clone();
    // A feed that names its source has no use for the default of another kind.
    if source::OPTIONS.iter().any(|option| entry.contains_key(*option)) {
        options.retain(|option, _| !source::OPTIONS.contains(&option) || entry.contains_key(option));
    }
    // Tables such as `types` and `postgres` add to their defaults, but a bootstrap replaces its default.
    if entry.contains_key("bootstrap")
        && let Some(toml::Value::Table(default)) = options.get_mut("bootstrap")
    {
        default.clear();
    }
    add_entries(&mut options, entry);
    options
}

/// Goes into nested tables too, which is how TOML reads a name such as `delta.appendOnly` without quotes.
fn add_entries(base: &mut toml::Table, added: toml::Table) {
    for (name, value) in added {
        if let Some(toml::Value::Table(inner)) = base.get_mut(&name)
            && let toml::Value::Table(added) = value
        {
            add_entries(inner, added);
        } else {
            base.insert(name, value);
        }
    }
}

/// The entries of a table whose names have dots. TOML reads `sasl.username` without quotes as nested tables.
fn dotted_pairs(table: &toml::Table) -> Vec<(String, &toml::Value)> {
    let mut pairs = Vec::new();
    for (name, value) in table {
        match value {
            toml::Value::Table(parts) => {
                for (part, value) in dotted_pairs(parts) {
                    pairs.push((format!("{name}.{part}"), value));
                }
            }
            _ => pairs.push((name.clone(), value)),
        }
    }
    pairs
}

fn hint_for(message: &str) -> String {
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).map(str::to_owned).collect();
    if message.starts_with("unknown")
        && let Some((name, known)) = quoted.split_first()
        && let Some(near) = crate::error::nearest(name, known)
    {
        return format!("did you mean `{near}`?");
    }
    REFERENCE.to_owned()
}
