//! What the Tab key offers: the shell's commands, tables, columns, keywords and functions.

use std::collections::BTreeSet;

use rustyline::completion::{Completer, Pair};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};

use crate::Session;
use crate::model::sql_template::quote;
use crate::model::text::printable;

const COMMANDS: [&str; 5] = [".format", ".help", ".quit", ".schema", ".tables"];
const KEYWORDS: &str = "ALL AND AS ASC BETWEEN BY CASE CAST CROSS DESC DESCRIBE DISTINCT ELSE END EXCEPT EXISTS \
    EXPLAIN FALSE FILTER FROM FULL GROUP HAVING ILIKE IN INNER INTERSECT INTERVAL IS JOIN LEFT LIKE LIMIT NOT NULL \
    OFFSET ON OR ORDER OVER PARTITION QUALIFY RIGHT SELECT THEN TIMESTAMP TRUE UNION USING WHEN WHERE WINDOW WITH";
/// After these, only a table can come.
const BEFORE_TABLES: [&str; 4] = ["from", "join", "describe", ".schema"];

pub struct Completion<'a> {
    session: &'a Session,
    /// The lines of the statement before the one that is being edited.
    pub earlier_lines: String,
}

impl<'a> Completion<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, earlier_lines: String::new() }
    }

    /// The columns of the tables that `statement` names, or else of all dimensions.
    fn columns(&self, statement: &str) -> Vec<String> {
        let words: Vec<_> = statement.split(|c| !is_in_word(c)).collect();
        let tables = self.session.table_names();
        let is_named = |table: &&String| words.iter().any(|word| word.eq_ignore_ascii_case(table));
        let mut named: Vec<_> = tables.iter().filter(is_named).collect();
        if named.is_empty() {
            named = tables.iter().filter(|table| !table.contains('.')).collect();
        }
        // A table that cannot be opened offers nothing, and says why when it is queried.
        named.into_iter().flat_map(|table| self.session.column_names(table).unwrap_or_default()).collect()
    }

    /// Where the text to replace begins in `line`, and what may take its place.
    fn candidates(&self, line: &str, position: usize) -> (usize, BTreeSet<String>) {
        let before = line[..position].trim_end_matches(is_in_word);
        let word = &line[before.len()..position];
        let statement = format!("{} {line}", self.earlier_lines);
        let previous_word = before.split_whitespace().last().or(self.earlier_lines.split_whitespace().last());
        let mut start = before.len();
        let mut names = Vec::new();
        if previous_word.is_none() && word.starts_with('.') {
            names.extend(COMMANDS.map(String::from));
        } else if previous_word.is_some_and(|previous| BEFORE_TABLES.contains(&&*previous.to_lowercase())) {
            names.extend(self.session.table_names());
            names.push("as_of(".into());
        } else if before.ends_with("as_of('") {
            names.extend(self.session.table_names().into_iter().filter(|table| !table.contains('.')));
        } else if let Some((alias, _)) = word.rsplit_once('.') {
            start += alias.len() + 1;
            names.extend(self.columns(&statement));
        } else {
            names.extend(self.columns(&statement));
            names.extend(self.session.table_names());
            let is_lower_case = word.chars().any(char::is_lowercase);
            let keywords = if is_lower_case { KEYWORDS.to_lowercase() } else { KEYWORDS.into() };
            names.extend(keywords.split_whitespace().map(String::from));
            // There are hundreds of functions, which would crowd out the rest.
            if !names.iter().any(|name| begins_with(name, word)) {
                names.extend(self.session.function_names().into_iter().map(|name| name + "("));
            }
        }
        names.retain(|name| begins_with(name, &line[start..position]) && printable(name) == *name);
        (start, names.into_iter().collect())
    }
}

fn begins_with(name: &str, prefix: &str) -> bool {
    name.to_lowercase().starts_with(&prefix.to_lowercase())
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '.')
}

/// A name with a space or the like needs quotes.
fn as_sql(name: &str) -> String {
    if name.trim_end_matches('(').chars().all(is_in_word) { name.into() } else { quote(name) }
}

impl Completer for Completion<'_> {
    type Candidate = Pair;

    fn complete(&self, line: &str, position: usize, _: &Context) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (start, names) = self.candidates(line, position);
        Ok((
            start,
            names.into_iter().map(|name| Pair { replacement: as_sql(&name), display: name }).collect(),
        ))
    }
}

impl Hinter for Completion<'_> {
    type Hint = String;
}

impl Highlighter for Completion<'_> {}

impl Validator for Completion<'_> {}

impl Helper for Completion<'_> {}
