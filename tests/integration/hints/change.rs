//! What an entry of `tests/hints/*.toml` does to its project, to bring a fault about or to mend it.

use indexmap::IndexMap;
use serde::Deserialize;
use toml::{Table, Value};

use crate::support::{Scratch, words};

/// By their paths in the project.
pub type Files = IndexMap<String, String>;

/// Its parts take effect in their order.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Change {
    /// Options to take out, such as `feeds.source.time`.
    pub unset: Vec<String>,
    /// Options that replace those of `[feeds.source]` and `[dimensions.dim]`.
    pub feed: Table,
    pub dimension: Table,
    /// Laid over the whole configuration.
    pub config: Table,
    /// A text in `scd.toml`, and what takes its place.
    pub edit: Option<[String; 2]>,
    /// Files and folders.
    pub remove: Vec<String>,
    pub rename: IndexMap<String, String>,
    pub files: Files,
    /// Holds for the rest of the entry.
    pub environment: IndexMap<String, String>,
    /// Commands that must succeed.
    pub run: Vec<String>,
    /// In a remedy: a command in place of the one that failed, more arguments, and its standard input.
    pub command: Option<String>,
    pub arguments: Vec<String>,
    pub input: String,
}

impl Change {
    pub fn apply(&self, scratch: &Scratch, environment: &mut IndexMap<String, String>) {
        self.change_options(scratch);
        if let Some([from, to]) = &self.edit {
            scratch.edit("scd.toml", from, to);
        }
        for path in self.remove.iter().map(|name| scratch.path(name)) {
            if path.is_dir() {
                std::fs::remove_dir_all(path).unwrap();
            } else {
                std::fs::remove_file(path).unwrap();
            }
        }
        for (from, to) in &self.rename {
            std::fs::rename(scratch.path(from), scratch.path(to)).unwrap();
        }
        for (name, content) in &self.files {
            scratch.write(name, content);
        }
        environment.extend(self.environment.clone());
        for command in &self.run {
            let ran = scratch.finish(scratch.command(&words(command)).envs(&*environment), "");
            assert_eq!(ran.code, 0, "scd {command}: {}", ran.stderr);
        }
    }

    fn change_options(&self, scratch: &Scratch) {
        // The file may be missing or malformed, as the fault.
        if self.unset.is_empty()
            && self.feed.is_empty()
            && self.dimension.is_empty()
            && self.config.is_empty()
        {
            return;
        }
        let mut config: Table = toml::from_str(&scratch.read("scd.toml")).unwrap();
        for option in &self.unset {
            let (section, name) = option.rsplit_once('.').unwrap();
            section_of(&mut config, section).remove(name).unwrap();
        }
        for (section, options) in [("feeds.source", &self.feed), ("dimensions.dim", &self.dimension)] {
            if !options.is_empty() {
                section_of(&mut config, section).extend(options.clone());
            }
        }
        lay_over(&mut config, &self.config);
        scratch.write("scd.toml", config.to_string());
    }
}

fn section_of<'a>(config: &'a mut Table, path: &str) -> &'a mut Table {
    path.split('.').fold(config, |table, name| table[name].as_table_mut().unwrap())
}

/// Tables add to those in `base`, and other values replace theirs.
pub fn lay_over(base: &mut Table, added: &Table) {
    for (name, value) in added {
        if let Some(Value::Table(inner)) = base.get_mut(name)
            && let Value::Table(added) = value
        {
            lay_over(inner, added);
        } else {
            base.insert(name.clone(), value.clone());
        }
    }
}
