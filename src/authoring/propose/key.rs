//! Which columns identify a row?
//!
//! The names rank the columns, and the values test them: two different rows cannot have one key at one
//! moment. Amounts, times and flags are never tried, however unique they happen to be.

use std::collections::HashSet;

use itertools::Itertools;

use super::deletes::Deletes;
use super::identifiers::{Likeness, could_name_rows, has_fractions, is_singular_of, subject_of};
use super::noise::is_bookkeeping;
use super::time::TimeColumns;
use super::{sequence, tools};
use crate::authoring::init::InitOptions;
use crate::authoring::sample_column::{SampleColumn, listed};
use crate::authoring::sample_table::{SampleTable, combine, repeats};
use crate::config::Format;
use crate::error::{Error, Result};

const PERIOD_WORDS: [&str; 4] = ["year", "quarter", "month", "week"];
const MAX_KEY_COLUMNS: usize = 4;
/// Combinations are sought among this many of the likeliest columns.
const MAX_CANDIDATES: usize = 6;
/// In fewer rows than this, a column may be unique by chance.
const ENOUGH_ROWS: usize = 20;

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
        dating.extend(sequence::candidates(table));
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
        let mut search = Self {
            table,
            subject: subject_of(feed_name),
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
        Likeness::of(column, &self.subject)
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
            Likeness::Other => !column.has_nulls() && could_name_rows(column),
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
