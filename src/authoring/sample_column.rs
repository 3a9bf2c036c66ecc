//! One column of the sample that `scd init` was given: its name, and what its values can be read as.

use std::cell::{OnceCell, RefCell};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::compute::nullif;
use arrow::datatypes::DataType;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use crate::config::Csv;
use crate::error::Result;
use crate::format::FileSample;
use crate::model::arrays::{find_column, integers};
use crate::model::expression::Expression;
use crate::model::names::words;
use crate::model::sql_template::quote;
use crate::model::text::{ColumnFormatter, show};

/// No date is written in fewer characters.
const MIN_DATE_LENGTH: usize = 6;
/// A column with more distinct values than this is not one of codes.
const MAX_CODES: usize = 8;
/// Most types fail on the first few values, and a failure costs more than a success.
const FIRST_VALUES: usize = 20;
const NULL_HASH: u64 = 0;

pub struct SampleColumn<'a> {
    /// As the feed will call it, after any `rename`.
    pub name: String,
    pub source_name: String,
    /// The words of its name in the sample, in lower case.
    pub words: Vec<String>,
    pub sample: &'a FileSample,
    /// Its values in each of the sample's batches. Empty text counts as NULL.
    arrays: Vec<ArrayRef>,
    hashes: OnceCell<Vec<u64>>,
    /// Whether it reads as each type that was tried, since many questions try the same.
    tried_types: RefCell<HashMap<String, bool>>,
    instants: OnceCell<Option<Vec<Option<i64>>>>,
}

impl<'a> SampleColumn<'a> {
    pub fn new(sample: &'a FileSample, source_name: &str, name: &str) -> Result<Self> {
        let mut arrays = Vec::new();
        for batch in &sample.batches {
            arrays.push(match find_column(batch.rows.schema_ref(), source_name) {
                Some(index) => without_empty_text(batch.rows.column(index))?,
                None => new_null_array(&DataType::Null, batch.rows.num_rows()),
            });
        }
        Ok(Self {
            name: name.into(),
            source_name: source_name.into(),
            words: words(source_name),
            sample,
            arrays,
            hashes: OnceCell::new(),
            tried_types: RefCell::default(),
            instants: OnceCell::new(),
        })
    }

    /// False for a member around the row, which options can read but no table gets.
    pub fn is_stored(&self) -> bool {
        !self.sample.outer_members.contains(&self.source_name)
    }

    /// Its name in an expression, quoted only if it must be.
    pub fn sql(&self) -> String {
        let is_word = self.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let reads_as_column = || {
            Expression::parse("", &format!("{} IS NULL", self.name).as_str().into())
                .is_ok_and(|condition| condition.columns() == [self.name.clone()])
        };
        if is_word && reads_as_column() {
            return self.name.clone();
        }
        quote(&self.name)
    }

    /// Whether its name has any of these words.
    pub fn has_word(&self, words: &[&str]) -> bool {
        self.words.iter().any(|word| words.contains(&word.as_str()))
    }

    /// Whether its name has one of the `wanted` words, and besides those only `allowed` ones.
    pub fn is_made_of(&self, wanted: &[&str], allowed: &[&str]) -> bool {
        let is_known = |word: &String| wanted.contains(&word.as_str()) || allowed.contains(&word.as_str());
        self.has_word(wanted) && self.words.iter().all(is_known)
    }

    /// Whether its name, as words with spaces between them, is one of these.
    pub fn is_named(&self, names: &[&str]) -> bool {
        names.contains(&self.words.join(" ").as_str())
    }

    pub fn null_count(&self) -> usize {
        self.arrays.iter().map(|array| array.logical_null_count()).sum()
    }

    pub fn has_nulls(&self) -> bool {
        self.null_count() > 0
    }

    pub fn is_empty(&self) -> bool {
        self.arrays.iter().all(|array| array.logical_null_count() == array.len())
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.hashes()[row] == NULL_HASH
    }

    /// Whether the values come in such a type, in any batch.
    pub fn has_type(&self, is_wanted: impl Fn(&DataType) -> bool) -> bool {
        self.arrays.iter().any(|array| is_wanted(array.data_type()))
    }

    /// Each row's value as text.
    pub fn values(&self) -> impl Iterator<Item = Option<String>> {
        self.arrays.iter().flat_map(texts_of)
    }

    /// One row's value, for a message.
    pub fn show(&self, mut row: usize) -> String {
        for array in &self.arrays {
            if row < array.len() {
                return show(array, row);
            }
            row -= array.len();
        }
        String::new()
    }

    /// Those of its values that are text, trimmed.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.arrays
            .iter()
            .filter_map(|array| array.as_string_opt::<i32>())
            .flat_map(|texts| texts.iter().flatten())
            .map(str::trim)
    }

    pub fn is_text(&self) -> bool {
        self.texts().next().is_some()
    }

    /// For each row, a hash of its value.
    pub fn hashes(&self) -> &[u64] {
        let hash = |value: Option<&str>| value.map_or(NULL_HASH, |text| xxh3_64(text.as_bytes()));
        self.hashes.get_or_init(|| {
            let mut hashes = Vec::new();
            for array in &self.arrays {
                match array.as_string_opt::<i32>() {
                    Some(texts) => hashes.extend(texts.iter().map(hash)),
                    None => hashes.extend(texts_of(array).map(|value| hash(value.as_deref()))),
                }
            }
            hashes
        })
    }

    pub fn distinct_count(&self) -> usize {
        self.hashes().iter().collect::<HashSet<_>>().len()
    }

    /// Its distinct values, if there are only a few.
    pub fn codes(&self) -> Option<Vec<String>> {
        let codes: Vec<_> = self.values().flatten().unique().take(MAX_CODES + 1).collect();
        if codes.len() <= MAX_CODES { Some(codes) } else { None }
    }

    /// Whether every value can be read as this type.
    pub fn reads_as(&self, type_name: &str) -> bool {
        let reads = || self.reads_with(&self.sample.feed.csv, type_name);
        *self.tried_types.borrow_mut().entry(type_name.into()).or_insert_with(reads)
    }

    /// The same, under other options than the sample's.
    pub fn reads_with(&self, csv: &Csv, type_name: &str) -> bool {
        let Ok(column_type) = type_name.parse() else { return false };
        let reads = |array: &ArrayRef| {
            let converted = self.sample.convert(array, &column_type, csv);
            converted.is_some_and(|converted| converted.logical_null_count() == array.logical_null_count())
        };
        self.arrays.iter().all(|array| reads(&first_values(array)) && reads(array))
    }

    /// Whether its values are text that is too long and too unlike a number to be anything but dates.
    pub fn could_spell_dates(&self) -> bool {
        self.is_text()
            && self.texts().all(|text| text.len() >= MIN_DATE_LENGTH && text.parse::<f64>().is_err())
    }

    /// Whether its values are dates or times, whatever its name. Numbers are not taken for them.
    pub fn holds_times(&self) -> bool {
        self.has_type(DataType::is_temporal) || (self.could_spell_dates() && self.reads_as("timestamp"))
    }

    /// Each row's time, if most values are times. Numbers count too, so this is for a column with a telling name.
    ///
    /// A few values that are none do not rule the column out: the trial load names the first of them.
    pub fn instants(&self) -> Option<&[Option<i64>]> {
        self.instants.get_or_init(|| self.read_instants()).as_deref()
    }

    fn read_instants(&self) -> Option<Vec<Option<i64>>> {
        if self.has_type(|data_type| *data_type == DataType::Boolean) {
            return None;
        }
        let timestamp = "timestamp".parse().ok()?;
        let convert = |array: &ArrayRef| self.sample.convert(array, &timestamp, &self.sample.feed.csv);
        let mut instants = Vec::new();
        for array in &self.arrays {
            let start = first_values(array);
            if convert(&start)?.logical_null_count() == FIRST_VALUES && start.logical_null_count() == 0 {
                return None;
            }
            instants.extend(integers(&convert(array)?).ok()?.iter());
        }
        let values = instants.len() - self.null_count();
        let times = instants.iter().flatten().count();
        if 2 * times >= values { Some(instants) } else { None }
    }
}

fn texts_of(array: &ArrayRef) -> impl Iterator<Item = Option<String>> {
    let formatter = ColumnFormatter::of(array).ok();
    (0..array.len()).map(move |row| formatter.as_ref()?.get(row))
}

fn first_values(array: &ArrayRef) -> ArrayRef {
    array.slice(0, array.len().min(FIRST_VALUES))
}

fn without_empty_text(array: &ArrayRef) -> Result<ArrayRef> {
    let Some(texts) = array.as_string_opt::<i32>() else { return Ok(array.clone()) };
    Ok(nullif(array, &BooleanArray::from_unary(texts, str::is_empty))?)
}

/// The columns' names for a message, as in "`shop`, `sku`".
pub fn listed(columns: &[&SampleColumn]) -> String {
    columns.iter().map(|column| format!("`{}`", column.source_name)).join(", ")
}
