//! Which type has each column?
//!
//! A type is proposed only if every value can be read as it and none would change. So a code with a
//! leading zero stays text, and so does a date whose day and month could be either way round.

use super::{Draft, spelling, tools};
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::SampleTable;
use crate::model::number::has_leading_zero;

/// Numbers in columns with such names are labels, which no one adds up.
const LABEL_WORDS: [&str; 14] = [
    "zip", "zipcode", "postcode", "postal", "phone", "mobile", "fax", "code", "sku", "ean", "iban", "isbn",
    "ip", "tel",
];
/// In such a column, 1.1 and 1.10 are two things.
const NUMBERING_WORDS: [&str; 6] = ["id", "no", "version", "release", "section", "chapter"];

pub fn propose(table: &SampleTable, draft: &mut Draft) {
    if draft.format.has_envelope() {
        return;
    }
    for column in &table.columns {
        let is_settled = draft.types.contains_key(&column.name) || draft.is_read_by_feed(column);
        if is_settled || tools::prefix_of(column).is_some() || !column.is_text() {
            continue;
        }
        let is_key = draft.key.contains(&column.name);
        if let Some(type_name) = type_of(column, is_key) {
            draft.types.insert(column.name.clone(), type_name);
        } else if !is_key {
            draft.doubts.extend(spelling::doubt_about_text(column));
        }
    }
}

fn type_of(column: &SampleColumn, is_key: bool) -> Option<String> {
    let is_boolean = |text: &str| text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false");
    if column.sample.is_csv && column.texts().all(is_boolean) {
        return Some("boolean".into());
    }
    if column.could_spell_dates()
        && let Some(type_name) = ["date", "timestamp"].into_iter().find(|name| column.reads_as(name))
    {
        return Some(type_name.into());
    }
    let is_numbering = is_key || column.has_word(&NUMBERING_WORDS);
    if !is_numbering && has_exponents(column) {
        return Some("double".into());
    }
    if !could_be_numbers(column) {
        return None;
    }
    // pandas writes 12 as 12.0 in a column that has gaps, and both must be one key.
    let is_id = is_key || column.has_word(&["id"]);
    let is_whole = |text: &str| {
        let digits = if is_id { text.strip_suffix(".0").unwrap_or(text) } else { text };
        digits.parse::<i64>().is_ok()
    };
    if column.texts().all(is_whole) {
        return Some("bigint".into());
    }
    if is_numbering || spelling::could_be_lists(column) {
        return None;
    }
    let decimal_mark = column.sample.feed.csv.decimal;
    let candidates = match column.texts().filter_map(|text| count_decimals(text, decimal_mark)).max() {
        None => vec!["bigint".to_owned()],
        Some(decimals) => {
            let scale = decimals.max(2);
            // Later values need room before the point.
            let precisions: &[u8] = if scale <= 6 { &[18, 38] } else { &[38] };
            precisions.iter().map(|precision| format!("decimal({precision},{scale})")).collect()
        }
    };
    candidates.into_iter().find(|type_name| column.reads_as(type_name))
}

/// Without its sign, an exponent may be part of a code such as `12E4`.
fn has_exponents(column: &SampleColumn) -> bool {
    let has_exponent = |text: &str| ["e+", "e-", "E+", "E-"].iter().any(|mark| text.contains(mark));
    !is_named_as_label(column)
        && column.sample.is_csv
        && column.texts().any(has_exponent)
        && column.reads_as("double")
}

pub fn is_named_as_label(column: &SampleColumn) -> bool {
    column.has_word(&LABEL_WORDS)
}

/// Whether nothing in the name or the values says that the column's digits are labels.
pub fn could_be_numbers(column: &SampleColumn) -> bool {
    let is_label =
        |text: &str| text.starts_with('+') || has_leading_zero(text) || text.contains(char::is_alphabetic);
    column.sample.is_csv && column.is_text() && !is_named_as_label(column) && !column.texts().any(is_label)
}

/// The number of characters after the mark that starts the fraction, if there is one.
fn count_decimals(number: &str, decimal_mark: Option<char>) -> Option<usize> {
    let index = number.rfind(['.', ','])?;
    let mark = number[index..].chars().next()?;
    let separates_thousands =
        number[..index].contains(mark) || decimal_mark.is_some_and(|decimal| decimal != mark);
    if separates_thousands { None } else { Some(number.len() - index - 1) }
}
