//! `history`, `as-of` and `diff`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::compute::{sort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use itertools::Itertools;

use super::catalog::loaded;
use super::session::{Rows, Session};
use crate::config::Config;
use crate::dimension::{Dimension, Replay, read_range};
use crate::error::{Error, Result};
use crate::format::parse_value;
use crate::journal::Journal;
use crate::model::arrays::{batch_of, column, column_names, field, from_integers, integers, value_at};
use crate::model::budget::Budget;
use crate::model::change::HIDDEN_PREFIX;
use crate::model::fingerprint::fingerprints;
use crate::model::order;
use crate::model::sorted::KeyRange;
use crate::model::template::{fill, list, quote, same_key};
use crate::model::time::parse_instant;
use crate::model::types::{timestamp, type_name};
use crate::rules::{DimensionType, IS_CURRENT, SCD_ID, VALID_FROM, VALID_TO};

/// The column of a history that lists what each version changed.
pub const CHANGED: &str = "_changed";

/// A dimension that has been loaded, as the commands need it.
pub(super) struct Subject<'a> {
    pub config: &'a Config,
    pub name: &'a str,
    pub table: Dimension,
    pub state: crate::dimension::State,
}

impl<'a> Subject<'a> {
    pub fn open(config: &'a Config, name: &str) -> Result<Self> {
        let name = config.dimension(name)?.0;
        let table = Dimension::open(&config.dimension_location(name)?)?;
        Ok(Self { config, name, state: loaded(&table, name)?.clone(), table })
    }

    /// The key given as one text for each of its columns, encoded.
    pub fn key(&self, texts: &[String]) -> Result<Vec<u8>> {
        Ok(parse_key(
            self.name,
            &self.table.schema,
            &self.state.key,
            texts,
            zone_of(self.config, self.name)?,
        )?
        .0)
    }

    /// The journal under the rules that the table was built with.
    pub fn replay(&self, known_at: Option<i64>) -> Result<Replay> {
        let journal =
            Journal::open(&self.config.journal_location(&self.config.dimension(self.name)?.1.feed)?)?;
        Replay::new(journal, &self.state.rules, known_at)
    }

    fn time(&self, text: &str) -> Result<ScalarValue> {
        let axis = self.table.schema.field_with_name(VALID_FROM)?.data_type();
        let time = Int64Array::from(vec![parse_time(self.config, self.name, text, axis)?]);
        Ok(ScalarValue::try_from_array(&from_integers(time, axis)?, 0)?)
    }

    /// The columns that hold values, as opposed to the key and the bookkeeping.
    pub fn value_columns(&self) -> Vec<String> {
        let is_value = |name: &String| {
            !self.state.key.contains(name)
                && !name.starts_with(HIDDEN_PREFIX)
                && ![SCD_ID, VALID_FROM, VALID_TO, IS_CURRENT].contains(&&**name)
        };
        column_names(&self.table.schema).into_iter().filter(is_value).collect()
    }
}

/// The `key` of the table called `name`, given as one text for each of its columns.
pub fn parse_key(
    name: &str,
    schema: &Schema,
    key: &[String],
    texts: &[String],
    zone: chrono_tz::Tz,
) -> Result<order::Encoded> {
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
        parse_value(text, data_type, zone)
            .map_err(|error| error.with_hint(format!("the key column `{name}` is {}", type_name(data_type))))
    });
    Ok(order::encode(&values.collect::<Result<Vec<_>>>()?)?.value(0).into())
}

fn zone_of(config: &Config, dimension: &str) -> Result<chrono_tz::Tz> {
    Ok(config.feed(&config.dimension(dimension)?.1.feed)?.1.timezone.unwrap_or_default())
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
        Error::usage(format!("{text:?} {}", error.message()))
            .with_hint("write a time like 2026-03-01, \"2026-03-01 09:30\" or 2026-03-01T09:30:00+01:00")
    })
}

pub(super) fn needs_history(config: &Config, name: &str) -> Result<()> {
    let dimension = config.dimension(name)?.1;
    if dimension.kind == Some(DimensionType::Two) {
        return Ok(());
    }
    Err(Error::usage(format!("`{name}` keeps only current rows")).with_hint(format!(
        "`scd audit` shows a key's past; for the whole table's, add a Type 2 dimension on the feed `{}` and run `scd load`",
        dimension.feed
    )))
}

/// One key's versions in order, each with the columns in which it differs from the one before.
pub fn history(config: &Config, name: &str, key: &[String]) -> Result<RecordBatch> {
    let subject = Subject::open(config, name)?;
    let rows = read_range(&subject.table, &subject.state.key, &KeyRange::of(&subject.key(key)?))?;
    let rows = take_record_batch(&rows, &sort_to_indices(column(&rows, VALID_FROM)?, None, None)?)?;

    let (names, count) = (subject.value_columns(), rows.num_rows());
    let prints = names
        .iter()
        .map(|name| fingerprints(count, [("", column(&rows, name)?)]))
        .collect::<Result<Vec<_>>>()?;
    let starts = integers(column(&rows, VALID_FROM)?)?;
    let ends = rows.column_by_name(VALID_TO).map(|ends| integers(ends)).transpose()?;
    let changed = (0..count).map(|row| {
        let follows =
            row > 0 && ends.as_ref().and_then(|ends| value_at(ends, row - 1)) == Some(starts.value(row));
        follows.then(|| {
            names
                .iter()
                .zip(&prints)
                .filter(|(_, prints)| prints[row - 1] != prints[row])
                .map(|(name, _)| name)
                .join(", ")
        })
    });
    let changed: ArrayRef = Arc::new(changed.collect::<StringArray>());
    let shown = column_names(rows.schema_ref())
        .into_iter()
        .zip(rows.columns().iter().cloned())
        .filter(|(name, _)| !name.starts_with(HIDDEN_PREFIX));
    batch_of(shown.chain([(CHANGED.to_owned(), changed)]))
}

/// The dimension, or one key of it, at `time`: as it is known now, or as it was at `known_at`.
pub fn as_of(
    config: &Config,
    budget: Budget,
    name: &str,
    time: &str,
    key: &[String],
    known_at: Option<&str>,
) -> Result<Rows> {
    needs_history(config, name)?;
    let subject = Subject::open(config, name)?;
    let (name, time) = (subject.name.to_owned(), subject.time(time)?);
    let only = (!key.is_empty()).then(|| subject.key(key)).transpose()?.map(|key| KeyRange::of(&key));
    let sql = fill(
        include_str!("../../sql/as_of.sql"),
        &[("dimension", &quote(&name)), ("key", &list(&subject.state.key, ", ", str::to_owned))],
    );
    let session = Session::new(config, budget)?;
    let ask = move |rows: Option<RecordBatch>| {
        rows.map(|rows| session.catalog.substitute(&name, rows)).transpose()?;
        session.query_with(&sql, vec![time.clone()])
    };
    let Some(known_at) = known_at else {
        return ask(only.map(|range| read_range(&subject.table, &subject.state.key, &range)).transpose()?);
    };
    let replay = subject.replay(Some(parse_time(config, subject.name, known_at, &timestamp())?))?;
    let ranges = only.map_or_else(|| replay.ranges(budget), |range| Ok(vec![range]))?;
    let schema = ask(Some(RecordBatch::new_empty(replay.layout.schema.clone())))?.schema();
    Ok(Rows::new(schema, ranges.into_iter().map(move |range| ask(Some(replay.rows(&range)?))?.into_batch())))
}

/// What was added, removed and changed between two times, column by column.
pub fn diff(config: &Config, budget: Budget, name: &str, from: &str, to: &str) -> Result<Rows> {
    needs_history(config, name)?;
    let subject = Subject::open(config, name)?;
    let (key, mut parameters) = (&subject.state.key, vec![subject.time(from)?, subject.time(to)?]);
    let columns =
        Some(subject.value_columns()).filter(|columns| !columns.is_empty()).unwrap_or_else(|| key.clone());
    parameters.extend(columns.iter().map(|name| ScalarValue::from(name.as_str())));
    let numbered = |each: &dyn Fn(usize, String) -> String| {
        key.iter().enumerate().map(|(at, name)| each(at, quote(name))).join(", ")
    };
    let values = |side| list(&columns, ", ", |name| format!("scd_text({side}.{name})"));
    let sql = fill(
        include_str!("../../sql/diff.sql"),
        &[
            ("dimension", &quote(subject.name)),
            ("key", &list(key, ", ", str::to_owned)),
            (
                "either_key",
                &numbered(&|at, name| format!("coalesce(earlier.{name}, later.{name}) AS _key{at}")),
            ),
            ("named_key", &numbered(&|at, name| format!("_key{at} AS {name}"))),
            ("same_key", &same_key(key)),
            ("positions", &(0..columns.len()).join(", ")),
            ("names", &(0..columns.len()).map(|at| format!("CAST(${} AS VARCHAR)", at + 3)).join(", ")),
            ("earlier_values", &values("earlier")),
            ("later_values", &values("later")),
        ],
    );
    let rows = Session::new(config, budget)?.query_with(&sql, parameters)?;

    // The query's own columns start with an underscore, so that no key column can clash with them.
    let plain = |name: &String| {
        name.strip_prefix('_')
            .filter(|plain| !key.iter().any(|own| own == name || own == plain))
            .unwrap_or(name)
            .to_owned()
    };
    let fields: Vec<_> =
        rows.schema().fields().iter().map(|own| field(plain(own.name()), own.data_type().clone())).collect();
    let schema = Arc::new(Schema::new(fields));
    Ok(Rows::new(
        schema.clone(),
        rows.map(move |batch| Ok(RecordBatch::try_new(schema.clone(), batch?.into_parts().1)?)),
    ))
}
