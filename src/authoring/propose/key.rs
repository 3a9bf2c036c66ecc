//! Which columns identify a row?
//!
//! The names rank the columns, and the values test them: two different rows cannot have one key at one
//! moment. Amounts, times and flags are never tried, however unique they happen to be.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::deletes::Deletes;
use super::noise::is_bookkeeping;
use super::time::TimeColumns;
use super::{order, tools};
use crate::authoring::init::InitOptions;
use crate::authoring::sample_column::{SampleColumn, listed};
use crate::authoring::sample_table::{SampleTable, combine, repeats};
use crate::config::Format;
use crate::error::{Error, Result};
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
const PERIOD_WORDS: [&str; 4] = ["year", "quarter", "month", "week"];
/// Words in a feed's name that say what kind of file it is, and not what its rows are.
const FILE_WORDS: [&str; 16] = [
    "export", "extract", "changes", "full", "delta", "snapshot", "daily", "history", "log", "dump", "data",
    "cdc", "master", "list", "dim", "updates",
];

const MAX_KEY_COLUMNS: usize = 4;
/// Combinations are sought among this many of the likeliest columns.
const MAX_CANDIDATES: usize = 6;
/// In fewer rows than this, a column may be unique by chance.
const ENOUGH_ROWS: usize = 20;

/// How much a column's name sounds like a key. The likeliest sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Likeness {
    /// `id`.
    OwnId,
    /// Such as `customer_id`, in a feed of customers.
    IdOfFeed,
    /// Such as `region_id` or `order_no`.
    Identifier,
    Other,
}

type Columns<'a> = Vec<&'a SampleColumn<'a>>;

pub struct KeySearch<'a> {
    table: &'a SampleTable<'a>,
    /// What the feed's rows are, such as "customers".
    subject: String,
    /// The columns that could be part of a key, in the sample's order.
    candidates: Columns<'a>,
    /// For each row, a hash of all that says when it held.
    moments: Vec<u64>,
    /// Whether a key may well have several rows in one file.
    has_changes: bool,
}

impl<'a> KeySearch<'a> {
    pub fn in_feed(
        table: &'a SampleTable<'a>,
        feed_name: &str,
        times: &TimeColumns<'a>,
        deletes: &Deletes<'a>,
    ) -> Self {
        let mut dating = times.candidates.clone();
        dating.extend(times.synced);
        dating.extend(order::sequence_candidates(table));
        let is_in_order_of_lines =
            table.sample.feed.format() != Format::Rows || (dating.is_empty() && deletes.operation.is_some());
        let has_changes = is_in_order_of_lines || !dating.is_empty();
        dating.extend([times.exported, deletes.time, deletes.flag, deletes.operation].into_iter().flatten());

        let moments = if is_in_order_of_lines {
            (0..table.rows() as u64).collect()
        } else {
            combine(&table.delivery_of_row, &table.hashes_of(&dating))
        };
        Self { has_changes, ..Self::new(table, feed_name, &dating, moments) }
    }

    /// The columns in `ruled_out` have another job.
    pub fn new(
        table: &'a SampleTable<'a>,
        feed_name: &str,
        ruled_out: &[&SampleColumn],
        moments: Vec<u64>,
    ) -> Self {
        let subject = words(feed_name).into_iter().rfind(|word| !FILE_WORDS.contains(&word.as_str()));
        let mut search = Self {
            table,
            subject: subject.unwrap_or_default(),
            candidates: Vec::new(),
            moments,
            has_changes: true,
        };
        let is_ruled_out = |column: &SampleColumn| ruled_out.iter().any(|other| other.name == column.name);
        let candidates =
            table.columns.iter().filter(|column| !is_ruled_out(column) && search.could_be_key(column));
        search.candidates = candidates.collect();
        search
    }

    pub fn find(&self, options: &InitOptions, doubts: &mut Vec<String>) -> Result<Columns<'a>> {
        let given = if options.key.is_empty() { &self.table.sample.key } else { &options.key };
        if !given.is_empty() {
            return given.iter().map(|name| self.table.named_column("--key", name)).collect();
        }
        let mut identifiers = self.candidates.clone();
        identifiers.retain(|column| self.likeness(column) != Likeness::Other);
        identifiers.sort_by_key(|column| self.likeness(column));
        identifiers.truncate(MAX_CANDIDATES);

        let key = match identifiers.split_first() {
            None => self.key_without_identifier()?,
            Some((likeliest, others)) if self.is_nearly_key(likeliest) => {
                self.check_rivals(likeliest, others)?;
                vec![*likeliest]
            }
            Some(_) => self.key_for_shared_identifier(&identifiers)?,
        };
        let is_plain = match key[..] {
            [only] if self.likeness(only) == Likeness::Identifier => identifiers.len() == 1,
            [only] => self.likeness(only) != Likeness::Other,
            _ => false,
        };
        if !is_plain {
            doubts.push(format!(
                "the key is taken to be {}, which fits the sample; --key names another",
                listed(&key)
            ));
        }
        Ok(key)
    }

    fn likeness(&self, column: &SampleColumn) -> Likeness {
        if column.is_named(&OWN_ID_NAMES) {
            return Likeness::OwnId;
        }
        let Some((last, before)) = column.words.split_last() else { return Likeness::Other };
        let is_subject = |thing: &str| is_singular_of(thing, &self.subject);
        // As in `customerid`. Other words that end so, such as `paid`, are no identifiers.
        if before.is_empty() && last.strip_suffix("id").is_some_and(is_subject) {
            return Likeness::IdOfFeed;
        }
        let is_joined_id = last.ends_with("id") && last.len() > "valid".len() && !last.ends_with("aid");
        if !ID_WORDS.contains(&last.as_str()) && !is_joined_id {
            return Likeness::Other;
        }
        if before.last().is_some_and(|thing| is_subject(thing)) {
            return Likeness::IdOfFeed;
        }
        if column.has_word(&OTHER_THINGS) { Likeness::Other } else { Likeness::Identifier }
    }

    fn could_be_key(&self, column: &SampleColumn) -> bool {
        if !column.is_stored()
            || is_bookkeeping(column)
            || tools::is_audit_column(column)
            || has_fractions(column)
        {
            return false;
        }
        match self.likeness(column) {
            // A row without its key is a bad record, and no reason to take another key. The trial load names it.
            Likeness::OwnId | Likeness::IdOfFeed => !column.is_empty(),
            Likeness::Identifier => {
                column.null_count() <= self.table.rows().div_ceil(10) && !column.is_empty()
            }
            Likeness::Other => {
                let is_flag_or_nested =
                    |data_type: &DataType| *data_type == DataType::Boolean || data_type.is_nested();
                !column.has_nulls()
                    && !column.has_word(&AMOUNT_WORDS)
                    && !column.has_word(&OTHER_THINGS)
                    && !column.has_type(is_flag_or_nested)
                    && !column.texts().any(|text| text.starts_with(['{', '[']))
                    && !column.holds_times()
            }
        }
    }

    /// How many rows contradict this key.
    fn clashes(&self, key: &[&SampleColumn]) -> usize {
        self.table.clashes(&combine(&self.moments, &self.table.hashes_of(key))).len()
    }

    /// A few rows that clash are faults in the data, or changes within one day.
    fn is_nearly_key(&self, column: &SampleColumn) -> bool {
        10 * self.clashes(&[column]) < self.table.rows()
    }

    /// Where every row has a time of its own, any column passes for a key. So the others must not look better.
    fn check_rivals(&self, likeliest: &SampleColumn, others: &[&SampleColumn]) -> Result<()> {
        if !self.has_changes {
            return Ok(());
        }
        let distinct = likeliest.distinct_count();
        let is_rival = |other: &SampleColumn| match self.likeness(likeliest) {
            // A log of changes often numbers its own rows.
            Likeness::OwnId => {
                let is_of_feed = self.likeness(other) == Likeness::IdOfFeed;
                is_of_feed && distinct == self.table.rows() && other.distinct_count() < distinct
            }
            Likeness::IdOfFeed => self.varies_within(likeliest, other),
            _ => other.distinct_count() > distinct || self.varies_within(likeliest, other),
        };
        match others.iter().find(|other| is_rival(other)) {
            Some(rival) => Err(self.ask(
                &format!("the key could be `{}`, `{}` or both", likeliest.source_name, rival.source_name),
                &[likeliest, rival],
            )),
            None => Ok(()),
        }
    }

    /// Whether `other` differs nearly each time that a value of `column` comes again, as a line's number does.
    fn varies_within(&self, column: &SampleColumn, other: &SampleColumn) -> bool {
        let values = other.hashes();
        let groups = combine(&self.table.delivery_of_row, column.hashes());
        let differences: Vec<_> =
            repeats(&groups).map(|repeat| values[repeat.previous] != values[repeat.row]).collect();
        let differing = differences.iter().filter(|differs| **differs).count();
        differing >= 3 && 4 * differing > 3 * differences.len()
    }

    /// The key where many rows share the likeliest identifier at one moment.
    fn key_for_shared_identifier(&self, identifiers: &[&'a SampleColumn<'a>]) -> Result<Columns<'a>> {
        let likeliest = identifiers[0];
        let mut combinations =
            (1..=MAX_KEY_COLUMNS).flat_map(|length| identifiers.iter().copied().combinations(length));
        let fitting = combinations.find(|key| self.clashes(key) == 0);

        if self.likeness(likeliest) != Likeness::OwnId && !self.could_be_dated(likeliest) {
            if let Some([only]) = fitting.as_deref()
                && self.likeness(likeliest) == Likeness::Identifier
                && !self.has_changes
            {
                return Ok(vec![only]);
            }
            if let Some(key) = self.leading_key()
                && key.iter().any(|column| column.name == likeliest.name)
                && (!self.has_changes || key.iter().all(|column| self.likeness(column) != Likeness::Other))
            {
                return Ok(key);
            }
        }
        match fitting {
            Some(key) => Err(self.ask(
                &format!(
                    "different rows have the same `{}`, though not the same {}",
                    likeliest.source_name,
                    listed(&key)
                ),
                &key,
            )),
            None => Ok(vec![likeliest]),
        }
    }

    /// Whether some column of times would tell apart the rows that share a value of `column`.
    fn could_be_dated(&self, column: &SampleColumn) -> bool {
        !self.has_changes
            && self.table.columns.iter().any(|time| time.holds_times() && self.clashes(&[column, time]) == 0)
    }

    /// The fewest columns from the left that identify the rows, since tables mostly start with their key.
    fn leading_key(&self) -> Option<Columns<'a>> {
        let names: HashSet<_> = self.candidates.iter().map(|column| &column.name).collect();
        let values: Vec<_> = self.table.columns.iter().filter(|column| !is_bookkeeping(column)).collect();
        let leading = values.iter().take_while(|column| names.contains(&column.name)).count();
        // All columns together are always unique.
        let longest = leading.min(MAX_KEY_COLUMNS).min(values.len().saturating_sub(1).max(1));
        let key = (1..=longest).map(|length| values[..length].to_vec()).find(|key| self.clashes(key) == 0)?;
        // Any amount would complete a key, whatever it is called.
        let last = key.last()?;
        let may_be_amount = self.likeness(last) == Likeness::Other
            && !last.has_word(&PERIOD_WORDS)
            && last.reads_as("double");
        if may_be_amount { None } else { Some(key) }
    }

    fn key_without_identifier(&self) -> Result<Columns<'a>> {
        let is_unique = |column: &SampleColumn| {
            self.table.clashes(&combine(&self.table.delivery_of_row, column.hashes())).is_empty()
        };
        let leading = self.leading_key().unwrap_or_default();
        // A name may be unique, but it can change.
        if let [first] = leading[..]
            && !first.words.iter().any(|word| word.ends_with("name"))
        {
            let has_no_rival = || self.candidates.iter().skip(1).all(|other| !is_unique(other));
            let is_telling = self.table.rows() >= ENOUGH_ROWS || has_no_rival();
            if is_singular_of(&first.words.join(""), &self.subject) || (is_unique(first) && is_telling) {
                return Ok(leading);
            }
        }
        Err(self.ask("no column of the sample is named like a key", &leading))
    }

    fn ask(&self, reason: &str, example: &[&SampleColumn]) -> Error {
        let hint = if example.is_empty() {
            format!(
                "name it with --key; the columns are {}",
                listed(&self.table.columns.iter().collect_vec())
            )
        } else {
            let names = example.iter().map(|column| &column.source_name).join(",");
            format!("name the columns that identify a row, such as --key {names:?}")
        };
        Error::usage(reason).with_hint(hint)
    }
}

/// Whether the name is that of some identifier of a row, and not of a request or an event.
pub fn is_named_like_key(column: &SampleColumn) -> bool {
    let is_identifier = column.words.last().is_some_and(|last| ID_WORDS.contains(&last.as_str()));
    is_identifier && !column.has_word(&OTHER_THINGS)
}

/// Whether `thing` is one of the `things`, or short for one: `customer` or `cust` of `customers`.
fn is_singular_of(thing: &str, things: &str) -> bool {
    thing.len() >= 3 && things.starts_with(thing.strip_suffix('y').unwrap_or(thing))
}

/// Whether the values are measures or money, and so no identifiers.
fn has_fractions(column: &SampleColumn) -> bool {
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
