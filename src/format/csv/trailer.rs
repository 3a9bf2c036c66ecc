//! Recognises a file's last row as a total or trailer, which would otherwise become a key.
//!
//! That is a guess, so the row is never dropped on the strength of it. The load stops, and says which
//! `where` would pass the row over.

use itertools::Itertools;

use super::Header;
use crate::error::Error;
use crate::format::decoder::Decoder;

/// Words that hardly ever make up a key.
const LABELS: [&str; 14] = [
    "total",
    "totals",
    "subtotal",
    "totaal",
    "totale",
    "totalt",
    "totaux",
    "summe",
    "gesamt",
    "gesamtsumme",
    "gesamtergebnis",
    "trailer",
    "footer",
    "eof",
];
/// Words that could be codes, and count only if the other cells have no words.
const WEAK_LABELS: [&str; 13] = [
    "sum", "count", "trl", "tlr", "trlr", "end", "rows", "row", "records", "record", "rowcount", "lines",
    "all",
];
/// Words that go with either, as in "Grand total", "End of file" and "(3 rows affected)".
const FILLERS: [&str; 13] = [
    "grand", "sub", "general", "of", "file", "report", "data", "number", "amount", "items", "affected",
    "selected", "exported",
];
/// A lone cell of this many words is taken for a note.
const NOTE_WORDS: usize = 3;
const HINT_START: &str = "to pass it over, set where = ";

/// The error for a last row that looks like no row, unless the feed's `where` shows that it was thought of.
pub fn check_last_row(cells: &[&str], header: &Header, decoder: &Decoder) -> Option<Error> {
    let (name, label) = find_label(cells, header, decoder)?;
    let mut keeps_it = "where = \"true\"".to_owned();
    if let Some(condition) = decoder.filter.as_ref().map(|filter| filter.condition()) {
        if condition.columns().is_empty() || condition.text().contains(&sql_text(label)) {
            return None;
        }
        let extended = format!("({}) OR {} = {}", condition.text(), sql_name(name), sql_text(label));
        keeps_it = format!("where = {}", toml_text(&extended));
    }
    let shown: String = label.trim().chars().take(80).collect();
    let error = Error::input(format!("{shown:?} looks like a total or trailer, and not like a row"));
    Some(
        error.with_hint(format!(
            "{}; if it is a row, set {keeps_it}",
            hint_to_pass_over(name, label, decoder)
        )),
    )
}

/// Says which `where` passes over the rows that have this `cell`, or one with other numbers, in the column `name`.
pub fn hint_to_pass_over(name: &str, cell: &str, decoder: &Decoder) -> String {
    let column = sql_name(name);
    let mut condition = if cell.is_empty() {
        format!("{column} IS NOT NULL")
    } else if cell.contains(|c: char| c.is_ascii_digit()) && cell.contains(char::is_alphabetic) {
        format!("coalesce({column}, '') !~ {}", sql_text(&pattern_of(cell)))
    } else {
        format!("coalesce({column}, '') <> {}", sql_text(cell))
    };
    if let Some(filter) = &decoder.filter {
        condition = format!("({}) AND {condition}", filter.condition().text());
    }
    format!("{HINT_START}{}", toml_text(&condition))
}

/// The `where` that the error's hint gives for passing over a row.
pub fn condition_in_hint(error: &Error) -> Option<String> {
    let (_, rest) = error.hint()?.split_once(HINT_START)?;
    serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()
}

/// The cell that gives the row away, and the name of its column.
fn find_label<'a>(cells: &[&'a str], header: &'a Header, decoder: &Decoder) -> Option<(&'a str, &'a str)> {
    let named = header.names().iter().zip(cells).filter(|(name, _)| !name.is_empty());
    let filled: Vec<_> = named
        .map(|(name, cell)| (name.as_str(), *cell))
        .filter(|(_, cell)| !cell.trim().is_empty())
        .collect();
    let has_gaps = filled.len() < header.named_columns();
    let is_key = |name: &str| decoder.key.is_empty() || decoder.is_key_input(name);
    let cells_with_words = filled.iter().filter(|(_, cell)| !words(cell).is_empty()).count();

    let is_label = |index: usize, name: &str, cell: &str| {
        // Beside a key, a label is a value like any other, unless it opens a row with gaps.
        if !(is_key(name) && (index == 0 || !decoder.key.is_empty()) || index == 0 && has_gaps) {
            return false;
        }
        let words = words(cell);
        let is_among = |list: &[&str], word: &String| list.contains(&word.as_str());
        let has_label = words.iter().any(|word| is_among(&LABELS, word));
        let has_weak_label = words.iter().any(|word| is_among(&WEAK_LABELS, word));
        let has_other_words = words
            .iter()
            .any(|word| [&LABELS[..], &WEAK_LABELS, &FILLERS].iter().all(|list| !is_among(list, word)));
        let has_the_only_words = cells_with_words == 1;
        let is_note =
            filled.len() == 1 && header.named_columns() > 2 && cell.split_whitespace().count() >= NOTE_WORDS;
        match has_other_words {
            false => (has_label && is_key(name)) || ((has_label || has_weak_label) && has_the_only_words),
            true => is_note || (has_label && has_the_only_words && has_gaps),
        }
    };
    let found = filled.iter().enumerate().find(|(index, (name, cell))| is_label(*index, name, cell));
    found.map(|(_, label)| *label)
}

/// In lower case. A single letter is no word, since times have those.
fn words(cell: &str) -> Vec<String> {
    cell.split(|c: char| !c.is_alphabetic()).filter(|word| word.len() > 1).map(str::to_lowercase).collect()
}

/// A regular expression for `cell` with any digits in place of its own.
fn pattern_of(cell: &str) -> String {
    let mut pattern = String::from("^");
    for (is_digit, characters) in &cell.chars().chunk_by(char::is_ascii_digit) {
        if is_digit {
            pattern.push_str("[0-9]+");
            continue;
        }
        for character in characters {
            match character {
                '.' | '(' | ')' | '*' | '+' | '?' | '|' | '$' | '{' | '}' => {
                    pattern.extend(['[', character, ']'])
                }
                '[' | ']' | '^' | '\\' => pattern.push('.'),
                _ => pattern.push(character),
            }
        }
    }
    pattern + "$"
}

fn sql_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn sql_name(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// A string of JSON is one of TOML too.
fn toml_text(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
