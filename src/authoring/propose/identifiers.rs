//! Which columns could be identifiers? Each is judged by itself here, and [`key`](super::key) chooses among them.

use arrow::datatypes::DataType;

use crate::authoring::sample_column::SampleColumn;
use crate::model::names::words;

const OWN_ID_NAMES: [&str; 5] = ["id", "uuid", "guid", "pk", "key"];
/// The last word of an identifier's name.
const ID_WORDS: [&str; 20] = [
    "id", "uuid", "guid", "key", "code", "cd", "no", "num", "number", "nr", "ref", "sku", "isbn", "ean",
    "isin", "vin", "symbol", "ticker", "username", "line",
];
/// These identify something else than the row, unless the feed is named for that.
const OTHER_THINGS: [&str; 23] = [
    "request", "trace", "page", "status", "message", "zip", "postal", "post", "phone", "mobile", "fax",
    "house", "event", "change", "batch", "load", "run", "job", "audit", "log", "row", "version", "sk",
];
const AMOUNT_WORDS: [&str; 30] = [
    "amount",
    "amt",
    "balance",
    "price",
    "cost",
    "total",
    "sum",
    "revenue",
    "sales",
    "salary",
    "fee",
    "qty",
    "quantity",
    "count",
    "units",
    "stock",
    "limit",
    "credit",
    "value",
    "rate",
    "score",
    "points",
    "weight",
    "size",
    "age",
    "population",
    "rank",
    "percent",
    "index",
    "unnamed",
];
/// Words in a feed's name that say what kind of file it is, and not what its rows are.
const FILE_WORDS: [&str; 16] = [
    "export", "extract", "changes", "full", "delta", "snapshot", "daily", "history", "log", "dump", "data",
    "cdc", "master", "list", "dim", "updates",
];

/// How much a column's name sounds like a key. The likeliest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// `id`.
    OwnId,
    /// Such as `customer_id`, in a feed of customers.
    IdOfFeed,
    /// Such as `region_id` or `order_no`.
    Identifier,
    Other,
}

impl Likeness {
    /// `subject` is what the feed's rows are.
    pub fn of(column: &SampleColumn, subject: &str) -> Self {
        if column.is_named(&OWN_ID_NAMES) {
            return Self::OwnId;
        }
        let Some((last, before)) = column.words.split_last() else { return Self::Other };
        let is_subject = |thing: &str| is_singular_of(thing, subject);
        // As in `customerid`. Other words that end so, such as `paid`, are no identifiers.
        if before.is_empty() && last.strip_suffix("id").is_some_and(is_subject) {
            return Self::IdOfFeed;
        }
        let is_joined_id = last.ends_with("id") && last.len() > "valid".len() && !last.ends_with("aid");
        if !ID_WORDS.contains(&last.as_str()) && !is_joined_id {
            return Self::Other;
        }
        if before.last().is_some_and(|thing| is_subject(thing)) {
            return Self::IdOfFeed;
        }
        if column.has_word(&OTHER_THINGS) { Self::Other } else { Self::Identifier }
    }
}

/// What the rows of a feed of this name are, such as "customers".
pub fn subject_of(feed_name: &str) -> String {
    words(feed_name).into_iter().rfind(|word| !FILE_WORDS.contains(&word.as_str())).unwrap_or_default()
}

/// Whether a column that is not named like an identifier may still be one.
pub fn could_name_rows(column: &SampleColumn) -> bool {
    let is_flag_or_nested = |data_type: &DataType| *data_type == DataType::Boolean || data_type.is_nested();
    !column.has_word(&AMOUNT_WORDS)
        && !column.has_word(&OTHER_THINGS)
        && !column.has_type(is_flag_or_nested)
        && !column.texts().any(|text| text.starts_with(['{', '[']))
        && !column.holds_times()
}

/// Whether the name is that of some identifier of a row, and not of a request or an event.
pub fn is_named_like_key(column: &SampleColumn) -> bool {
    let is_identifier = column.words.last().is_some_and(|last| ID_WORDS.contains(&last.as_str()));
    is_identifier && !column.has_word(&OTHER_THINGS)
}

/// Whether `thing` is one of the `things`, or short for one: `customer` or `cust` of `customers`.
pub fn is_singular_of(thing: &str, things: &str) -> bool {
    thing.len() >= 3 && things.starts_with(thing.strip_suffix('y').unwrap_or(thing))
}

/// Whether the values are measures or money, and so no identifiers.
pub fn has_fractions(column: &SampleColumn) -> bool {
    let is_fraction = |value: &str| {
        let number = value.trim_matches(|c: char| c.is_whitespace() || "$€£¥%-".contains(c));
        let Some((whole, fraction)) = number.rsplit_once(['.', ',']) else { return false };
        whole.chars().all(|c| c.is_ascii_digit() || ",. '".contains(c))
            && fraction.chars().all(|c| c.is_ascii_digit())
            && fraction.contains(|c| c != '0')
    };
    let is_number = |value: &str| !value.contains(char::is_alphabetic);
    let mut has_fraction = false;
    for value in column.values().flatten() {
        if !is_number(&value) {
            return false;
        }
        has_fraction |= is_fraction(&value);
    }
    has_fraction
}
