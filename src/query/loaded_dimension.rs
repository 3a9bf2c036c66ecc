//! The dimension that a command asks about, and the keys and times that the user names in it.

use arrow::array::Int64Array;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;

use crate::config::Config;
use crate::dimension::{DimensionState, DimensionTable, Replay};
use crate::error::{Error, ErrorKind, Result};
use crate::format::parse_value;
use crate::journal::Journal;
use crate::model::arrays::{column_names, from_integers};
use crate::model::change::HIDDEN_PREFIX;
use crate::model::order;
use crate::model::time::parse_instant;
use crate::model::types::type_name;
use crate::rules::{AddedColumns, DimensionType};

/// A dimension that has been loaded, as the commands need it.
pub(super) struct LoadedDimension<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    pub table: DimensionTable,
    pub state: DimensionState,
    pub added: AddedColumns,
}

impl<'a> LoadedDimension<'a> {
    pub fn open(config: &'a Config, name: &str) -> Result<Self> {
        let (name, options) = config.dimension(name)?;
        if options.is_fact() {
            return Err(not_a_dimension(name, &options.feed));
        }
        let table = DimensionTable::open(&config.dimension_location(name)?)?;
        let state = loaded(&table, name)?.clone();
        Ok(Self { config, name, added: state.rules.added_columns(), state, table })
    }

    /// The key given as one text for each of its columns, encoded.
    pub fn key(&self, texts: &[String]) -> Result<Vec<u8>> {
        let zone = zone_of(self.config, self.name)?;
        let key = parse_key(self.name, self.table.schema(), &self.state.key, texts, zone)?;
        Ok(key.0)
    }

    /// The journal under the rules that the table was built with.
    pub fn replay(&self, known_at: Option<i64>) -> Result<Replay> {
        // The table's rules may not be those of the configuration, while a rebuild is due.
        let location = if self.state.rules.is_joined() {
            self.config.joined_journal_location(self.name)?
        } else {
            self.config.journal_location(&self.config.dimension(self.name)?.1.feed)?
        };
        let journal = Journal::open(&location)?;
        Replay::of_journal(&journal, &self.state.rules, known_at)
    }

    pub fn time(&self, text: &str) -> Result<ScalarValue> {
        let axis = self.table.schema().field_with_name(&self.added.valid_from)?.data_type();
        let time = Int64Array::from(vec![parse_time(self.config, self.name, text, axis)?]);
        Ok(ScalarValue::try_from_array(&from_integers(time, axis)?, 0)?)
    }

    /// The columns that hold values, as opposed to the key and the bookkeeping.
    pub fn value_columns(&self) -> Vec<String> {
        let is_value = |name: &String| {
            !self.state.key.contains(name) && !name.starts_with(HIDDEN_PREFIX) && !self.added.contains(name)
        };
        column_names(self.table.schema()).into_iter().filter(is_value).collect()
    }
}

/// The `key` of the table called `name`, given as one text for each of its columns.
pub fn parse_key(
    name: &str,
    schema: &Schema,
    key: &[String],
    texts: &[String],
    zone: chrono_tz::Tz,
) -> Result<order::OrderedBytes> {
    if texts.len() != key.len() {
        return Err(Error::usage(format!(
            "the key of `{name}` is ({}), and {} values were given",
            key.join(", "),
            texts.len()
        ))
        .with_hint("give one value for each of its columns"));
    }
    let values = key.iter().zip(texts).map(|(name, text)| {
        let data_type = schema.field_with_name(name)?.data_type();
        let text = if *data_type == DataType::Binary { marked_as_hex(text) } else { text.clone() };
        parse_value(&text, data_type, zone)
            .map_err(|error| error.with_hint(format!("the key column `{name}` is {}", type_name(data_type))))
    });
    Ok(order::encode(&values.collect::<Result<Vec<_>>>()?)?.value(0).into())
}

/// Results show bytes as bare hexadecimal, which would otherwise be read as base64. A UUID may keep its hyphens.
fn marked_as_hex(text: &str) -> String {
    let digits = text.replace('-', "");
    if hex::decode(&digits).is_ok() { format!("0x{digits}") } else { text.to_owned() }
}

pub fn zone_of(config: &Config, dimension: &str) -> Result<chrono_tz::Tz> {
    let (_, options) = config.dimension(dimension)?;
    let (_, feed) = config.feed(&options.feed)?;
    Ok(feed.timezone.unwrap_or_default())
}

/// A time as the user wrote it, on the `axis` that validity is counted in.
pub(super) fn parse_time(config: &Config, dimension: &str, text: &str, axis: &DataType) -> Result<i64> {
    if *axis == DataType::Int64 {
        return text.trim().parse().map_err(|_| {
            Error::usage(format!("{text:?} is not a sequence number"))
                .with_hint(format!("`{dimension}` counts validity in its feed's sequence, not in time"))
        });
    }
    parse_instant(text, None, zone_of(config, dimension)?).map_err(|error| {
        Error::usage(format!("{text:?} {}", error.message())).with_hint(
            "write a time like 2026-03-01, \"2026-03-01 09:30\", 2026-03-01T09:30:00+01:00, yesterday or 7d",
        )
    })
}

pub(super) fn needs_history(config: &Config, name: &str) -> Result<()> {
    let dimension = config.dimension(name)?.1;
    if dimension.is_fact() {
        return Err(not_a_dimension(name, &dimension.feed));
    }
    if dimension.kind == Some(DimensionType::Two) {
        return Ok(());
    }
    Err(Error::usage(format!("`{name}` keeps only current rows")).with_hint(format!(
        "`scd audit` shows a key's past; for the whole table's, add a Type 2 dimension on the feed `{}` and run `scd load`",
        dimension.feed
    )))
}

fn not_a_dimension(fact: &str, feed: &str) -> Error {
    Error::usage(format!("`{fact}` is a fact table, and this is a question for dimensions"))
        .with_hint(format!("`scd query` reads it, and its changes are in journal.{feed}"))
}

/// The state of a dimension that has been loaded.
pub fn loaded<'a>(dimension: &'a DimensionTable, name: &str) -> Result<&'a DimensionState> {
    dimension.state().ok_or_else(|| not_loaded(name))
}

pub fn not_loaded(name: &str) -> Error {
    Error::new(ErrorKind::Query, format!("`{name}` has not been loaded yet"))
        .with_hint("run `scd load`; there are no tables before the feed has had a change")
}
