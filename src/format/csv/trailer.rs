//! Recognises a total or trailer in a file's last rows, and a subtotal in any. They would otherwise become keys.
//!
//! That is a guess, so the row is never dropped on the strength of it. The load stops, and says which
//! `where` would pass the row over.

use itertools::Itertools;

use super::Header;
use crate::error::Error;
use crate::format::decoder::Decoder;
use crate::model::arrays::same_name;
use crate::model::expression::Expression;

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
/// A hint tests at most this many empty cells.
const MOST_GAPS: usize = 8;
const SUBTOTAL_PATTERN: &str = "^sub[- ]*total";
/// A first or last word that is `total` or `subtotal`, also in the plural or with another language's ending.
const TOTAL_PATTERN: &str = "^(sub[- ]*)?total[est]?($|[^a-z])|[^a-z](sub)?total:?$";
const HINT_START: &str = "pass it over with where = ";

/// How many rows at the end of a file may be totals or trailers.
pub const MOST_TRAILERS: usize = 8;

/// The cell that gives a row away.
pub struct Label {
    column: String,
    text: String,
    /// SQL that is false for this row and its like.
    condition: String,
}

/// Of a row at the end of a file that looks like no row, unless the feed's `where` shows that it was thought of.
pub fn label_of_last_row(cells: &[&str], header: &Header, decoder: &Decoder) -> Option<Label> {
    let (column, text) = find_label(cells, header, decoder)?;
    if is_settled(text, decoder) {
        return None;
    }
    Some(Label { column: column.into(), text: text.into(), condition: condition_against(column, text) })
}

/// The same for any other row, which must say that it is a sum, and be a subtotal or have gaps.
#[inline]
pub fn label_of_inner_row(cells: &[&str], header: &Header, decoder: &Decoder) -> Option<Label> {
    let first_cell = cells.iter().find(|cell| !cell.is_empty())?;
    if !speaks_of_total(first_cell) {
        return None;
    }
    let label = label_of_last_row(cells, header, decoder).filter(|label| label.text == *first_cell)?;
    let column = sql_name(&label.column);
    let gaps = telling_gaps(cells, header, decoder);
    let condition = if !gaps.is_empty() {
        // A product may well be called "Total Care", and its row has no such gaps.
        let mut has_values = gaps.iter().map(|name| format!("coalesce({}, '') <> ''", sql_name(name)));
        format!("(coalesce({column}, '') !~* {} OR {})", sql_text(TOTAL_PATTERN), has_values.join(" OR "))
    } else if is_subtotal(first_cell) {
        format!("coalesce({column}, '') !~* {}", sql_text(SUBTOTAL_PATTERN))
    } else {
        return None;
    };
    Some(Label { condition, ..label })
}

/// The label of a row with gaps after a grand total, such as `Source: SAP,,` or `Average,,1.5`.
pub fn label_of_row_after_total(cells: &[&str], header: &Header, decoder: &Decoder) -> Option<Label> {
    if telling_gaps(cells, header, decoder).is_empty() {
        return None;
    }
    let (column, text) = named_cells(cells, header).find(|(_, cell)| !cell.trim().is_empty())?;
    if is_settled(text, decoder) || decoder.excludes(column) {
        return None;
    }
    Some(Label { column: column.into(), text: text.into(), condition: condition_against(column, text) })
}

impl Label {
    /// Such as `Total` or `Grand total`, and not `Hardware total`.
    pub fn is_grand_total(&self) -> bool {
        words(&self.text).iter().all(|word| is_known(word)) && !is_subtotal(&self.text)
    }
}

fn named_cells<'a>(cells: &[&'a str], header: &'a Header) -> impl Iterator<Item = (&'a str, &'a str)> {
    let all_cells = cells.iter().copied().chain(std::iter::repeat(""));
    header.names().iter().map(String::as_str).zip(all_cells).filter(|(name, _)| !name.is_empty())
}

/// The first few columns in which the row has no value. One of the key is enough, since no real row lacks that.
fn telling_gaps<'a>(cells: &[&'a str], header: &'a Header, decoder: &Decoder) -> Vec<&'a str> {
    let empty = named_cells(cells, header).filter(|(_, cell)| cell.is_empty()).map(|(name, _)| name);
    let mut names = empty.collect_vec();
    if let Some(&key) = names.iter().find(|name| decoder.is_key_input(name)) {
        return vec![key];
    }
    names.truncate(MOST_GAPS);
    names
}

/// Whether it begins or ends with such a word. It runs for every row.
#[inline]
fn speaks_of_total(cell: &str) -> bool {
    const WORD: &str = "total";
    let cell = cell.strip_suffix(':').unwrap_or(cell);
    let ending = cell.get(cell.len().saturating_sub(WORD.len())..);
    strip_word(cell, WORD).is_some()
        || is_subtotal(cell)
        || ending.is_some_and(|end| end.eq_ignore_ascii_case(WORD))
}

/// As [`SUBTOTAL_PATTERN`].
#[inline]
fn is_subtotal(cell: &str) -> bool {
    strip_word(cell, "sub")
        .is_some_and(|rest| strip_word(rest.trim_start_matches(['-', ' ']), "total").is_some())
}

#[inline]
fn strip_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(word.len())?;
    if start.eq_ignore_ascii_case(word) { Some(rest) } else { None }
}

fn is_settled(label: &str, decoder: &Decoder) -> bool {
    let Some(filter) = &decoder.filter else { return false };
    let condition = filter.condition();
    // An inverted filter keeps only the rows that the feed passes over already.
    filter.is_inverted() || condition.columns().is_empty() || condition.text().contains(&sql_text(label))
}

/// One error for all the `labels` of a file, so that one `where` settles them.
pub fn refusal(labels: &[Label], decoder: &Decoder) -> Error {
    let keeps_them = match &decoder.filter {
        None => "true".to_owned(),
        Some(filter) => {
            let mut matches =
                labels.iter().map(|label| format!("{} = {}", sql_name(&label.column), sql_text(&label.text)));
            format!("({}) OR {}", filter.condition().text(), matches.join(" OR "))
        }
    };
    let mut shown = labels.iter().map(|label| label.text.trim().chars().take(80).collect::<String>());
    let first = shown.next().unwrap_or_default();
    let mut message = format!("{first:?} looks like a total or trailer, and not like a row");
    let others = shown.map(|text| format!("{text:?}")).join(", ");
    if !others.is_empty() {
        message += &format!(", and so does what follows it: {others}");
    }
    let conditions = labels.iter().map(|label| &label.condition);
    let passes_them_over = hint_with_condition(&conditions.unique().join(" AND "), decoder);
    Error::input(message)
        .with_hint(format!("{passes_them_over}; if it is a row, set where = {}", toml_text(&keeps_them)))
}

/// Says which `where` passes over the rows that have this `cell` in the column `name`.
pub fn hint_to_pass_over(name: &str, cell: &str, decoder: &Decoder) -> String {
    hint_with_condition(&condition_against(name, cell), decoder)
}

/// False for the rows that have this `cell`, or one with other numbers, in the column `name`.
fn condition_against(name: &str, cell: &str) -> String {
    let column = sql_name(name);
    if cell.is_empty() {
        format!("{column} IS NOT NULL")
    } else if cell.contains(|c: char| c.is_ascii_digit()) && cell.contains(char::is_alphabetic) {
        format!("coalesce({column}, '') !~ {}", sql_text(&pattern_of(cell)))
    } else {
        format!("coalesce({column}, '') <> {}", sql_text(cell))
    }
}

fn hint_with_condition(condition: &str, decoder: &Decoder) -> String {
    let whole = match &decoder.filter {
        Some(filter) => format!("({}) AND {condition}", filter.condition().text()),
        None => condition.to_owned(),
    };
    format!("{HINT_START}{}", toml_text(&whole))
}

/// The `where` that the error's hint gives for passing over a row.
pub fn condition_in_hint(error: &Error) -> Option<String> {
    let (_, rest) = error.hint()?.split_once(HINT_START)?;
    serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()
}

/// The cell that gives the row away, and the name of its column.
fn find_label<'a>(cells: &[&'a str], header: &'a Header, decoder: &Decoder) -> Option<(&'a str, &'a str)> {
    let filled: Vec<_> = named_cells(cells, header).filter(|(_, cell)| !cell.trim().is_empty()).collect();
    let shape = RowShape {
        columns: header.named_columns(),
        filled_cells: filled.len(),
        cells_with_words: filled.iter().filter(|(_, cell)| !words(cell).is_empty()).count(),
    };
    for (index, &(name, cell)) in filled.iter().enumerate() {
        let is_key = if decoder.key.is_empty() { index == 0 } else { decoder.is_key_input(name) };
        // Beside a key, a label is a value like any other, unless it opens a row with gaps.
        let could_be_label = is_key || (index == 0 && shape.has_gaps() && !tells_operation(name, decoder));
        // The error shows the cell, so of an excluded column it must be no more than a label.
        let may_be_shown = !decoder.excludes(name) || words(cell).iter().all(|word| is_known(word));
        if could_be_label && may_be_shown && is_label(cell, is_key, &shape) {
            return Some((name, cell));
        }
    }
    None
}

/// A truncate has little more than its code, which may well be `T` or `ALL`.
fn tells_operation(name: &str, decoder: &Decoder) -> bool {
    let conditions = decoder.delete_when.iter().chain(&decoder.truncate_when);
    conditions.flat_map(Expression::columns).any(|column| same_name(column, name))
}

struct RowShape {
    columns: usize,
    filled_cells: usize,
    cells_with_words: usize,
}

impl RowShape {
    fn has_gaps(&self) -> bool {
        self.filled_cells < self.columns
    }
}

fn is_label(cell: &str, is_key: bool, row: &RowShape) -> bool {
    // The record type of a trailer in many flat files.
    if cell.trim() == "T" {
        return is_key && row.has_gaps() && row.cells_with_words == 0;
    }
    let words = words(cell);
    let has_any_of = |list: &[&str]| words.iter().any(|word| list.contains(&word.as_str()));
    let has_the_only_words = row.cells_with_words == 1;
    if words.iter().all(|word| is_known(word)) {
        let has_label = has_any_of(&LABELS);
        return (has_label && is_key) || (has_the_only_words && (has_label || has_any_of(&WEAK_LABELS)));
    }
    let is_note = row.filled_cells == 1 && row.columns > 2 && cell.split_whitespace().count() >= NOTE_WORDS;
    is_note || (has_any_of(&LABELS) && has_the_only_words && row.has_gaps())
}

fn is_known(word: &str) -> bool {
    LABELS.contains(&word) || WEAK_LABELS.contains(&word) || FILLERS.contains(&word)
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
    // Some words, such as `user`, mean something else in SQL.
    let call = Expression::parse("where", &format!("coalesce({name})").as_str().into());
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || c == '_')
        && call.is_ok_and(|call| call.columns() == [name]);
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

/// A string of JSON is one of TOML too.
fn toml_text(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
