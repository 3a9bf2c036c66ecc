//! Column names as users write them in options such as `noise` and `exclude`: one or a list, plain or
//! as globs, in any letter case.

use globset::{GlobBuilder, GlobMatcher};
use serde::{Deserialize, Serialize};

use super::arrays::same_name;
use crate::error::{Error, Result};

/// Spark cannot ALTER or RESTORE a table with one of these in a column's name.
pub const UNSAFE_IN_NAMES: [char; 10] = [' ', ',', ';', '{', '}', '(', ')', '\n', '\t', '='];

/// One name or several. TOML may spell a single one without brackets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "OneOrMany")]
pub struct Names(pub Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name or a list of names, such as [\"id\"]")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for Names {
    fn from(names: OneOrMany) -> Self {
        Self(match names {
            OneOrMany::One(name) => vec![name],
            OneOrMany::Many(names) => names,
        })
    }
}

impl std::ops::Deref for Names {
    type Target = [String];

    fn deref(&self) -> &[String] {
        &self.0
    }
}

impl Names {
    /// The same names in a spelling that does not depend on their order or letter case.
    pub fn canonical(&self) -> Self {
        let mut names: Vec<_> = self.iter().map(|name| name.to_lowercase()).collect();
        names.sort();
        names.dedup();
        Self(names)
    }

    pub fn has(&self, name: &str) -> bool {
        self.iter().any(|listed| same_name(listed, name))
    }

    /// Reads the names as globs. `option` names the setting in messages.
    pub fn patterns(&self, option: &'static str) -> Result<Patterns> {
        let mut globs = Vec::new();
        for pattern in self.iter().filter(|name| is_glob(name)) {
            let glob = GlobBuilder::new(&pattern.to_lowercase()).build().map_err(|error| {
                Error::usage(format!("`{option}`: {error}")).with_hint("a glob looks like last_viewed_*")
            })?;
            globs.push(glob.compile_matcher());
        }
        Ok(Patterns { option, names: self.clone(), globs })
    }
}

pub fn is_glob(name: &str) -> bool {
    name.contains(['*', '?', '[', '{'])
}

/// Names and globs, ready to match without regard to letter case.
#[derive(Debug, Clone)]
pub struct Patterns {
    pub option: &'static str,
    pub names: Names,
    globs: Vec<GlobMatcher>,
}

impl Patterns {
    pub fn matches(&self, name: &str) -> bool {
        self.names.has(name) || self.globs.iter().any(|glob| glob.is_match(name.to_lowercase()))
    }

    /// Refuses a plain name that is none of `columns`: it is most likely misspelt.
    pub fn check(&self, columns: &[String]) -> Result<()> {
        check_columns(self.option, self.names.iter().filter(|name| !is_glob(name)), columns)
    }
}

/// Refuses those of `names` that are none of `columns`.
pub fn check_columns<'a>(
    option: &str,
    names: impl IntoIterator<Item = &'a String>,
    columns: &[String],
) -> Result<()> {
    let mut unknown = names.into_iter().filter(|name| !columns.iter().any(|column| same_name(column, name)));
    let Some(first) = unknown.next() else { return Ok(()) };
    let error = Error::unknown("column", first, columns);
    let others: String = unknown.map(|name| format!(", nor `{name}`")).collect();
    let message = format!("`{option}`: {}{others}", error.message());
    Err(Error::usage(message).with_hint(error.hint().unwrap_or_default()))
}

/// A name's words in lower case, whether it is in snake case, camel case or has spaces.
pub fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for letter in name.chars() {
        if follows_lower_case && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase());
        follows_lower_case = letter.is_lowercase();
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Whether a column's name suggests that it records activity or bookkeeping, and not a fact about its row.
pub fn sounds_like_noise(name: &str) -> bool {
    const ALWAYS: [&str; 14] = [
        "viewed",
        "seen",
        "accessed",
        "visited",
        "synced",
        "updated",
        "modified",
        "ingested",
        "extracted",
        "exported",
        "etl",
        "heartbeat",
        "rowversion",
        "fivetran",
    ];
    // As in `last_login` or `view_count`.
    const WITH_LAST_OR_COUNT: [&str; 10] =
        ["export", "login", "logon", "view", "access", "visit", "sync", "update", "active", "activity"];
    let words = words(name);
    let has_any = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    has_any(&ALWAYS) || (has_any(&["last", "count"]) && has_any(&WITH_LAST_OR_COUNT))
}
