//! Writes TOML by hand, because it is meant to be read: an option comes with a comment that says what it is for.

use itertools::Itertools;

use crate::model::text::printable;
use crate::model::types::toml_key;

/// Adds to a TOML document line by line. It quotes keys where needed, and takes values that are TOML already.
#[derive(Default)]
pub struct TomlWriter {
    pub text: String,
}

impl TomlWriter {
    pub fn blank_line(&mut self) {
        self.text.push('\n');
    }

    /// A comment may quote the sample, so a line break in it is spelled out.
    pub fn comment(&mut self, comment: &str) {
        self.text += &format!("# {}\n", printable(comment));
    }

    pub fn table(&mut self, path: &[&str]) {
        self.text += &format!("[{}]\n", path.iter().map(|name| toml_key(name)).join("."));
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.text += &format!("{} = {value}\n", toml_key(name));
    }

    /// Sets one entry of an option that is a table, as in `csv.decimal = ","`.
    pub fn set_within(&mut self, option: &str, name: &str, value: &str) {
        self.text += &format!("{option}.");
        self.set(name, value);
    }

    pub fn option(&mut self, comment: &str, name: &str, value: &str) {
        self.comment(comment);
        self.set(name, value);
    }
}

pub fn string(value: &str) -> String {
    toml::Value::from(value).to_string()
}

pub fn array(values: &[impl AsRef<str>]) -> String {
    format!("[{}]", values.iter().map(|value| string(value.as_ref())).join(", "))
}

pub fn inline_table(entries: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    let mut pairs = entries
        .into_iter()
        .map(|(name, value)| format!("{} = {}", toml_key(name.as_ref()), string(value.as_ref())));
    format!("{{ {} }}", pairs.join(", "))
}
