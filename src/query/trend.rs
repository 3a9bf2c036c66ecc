//! `scd trend`: how many versions held at the end of each period, or how keys moved between values.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::compute::take;
use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;

use super::loaded_dimension::{LoadedDimension, needs_history, parse_time, zone_of};
use super::periods::{Period, Periods};
use super::shorthand::{condition_sql, is_alive};
use super::{Rows, Session};
use crate::error::{Error, Result};
use crate::model::arrays::{column_names, field, find_column, integers, value_at};
use crate::model::change::HIDDEN_PREFIX;
use crate::model::sql_template::{fill, list, quote};
use crate::model::types::timestamp;
use crate::rules::FirstValidFrom;

pub const PERIOD: &str = "period";

/// What a trend counts. The default is all versions, at the end of each month.
#[derive(Debug, Clone, Default)]
pub struct TrendOptions {
    /// Counts each value of this column apart.
    pub by: Option<String>,
    /// Default: months, or for `moves` the whole time as one.
    pub every: Option<Period>,
    /// Default: the time of the first change.
    pub from: Option<String>,
    /// Default: the time of the last change.
    pub to: Option<String>,
    /// SQL that a version must meet to count.
    pub condition: Option<String>,
    /// Counts the changes from each value to each other, in place of the versions.
    pub moves: bool,
}

pub fn trend(session: &Session, name: &str, options: &TrendOptions) -> Result<Rows> {
    let config = &session.catalog.config;
    needs_history(config, name)?;
    let dimension = LoadedDimension::open(config, name)?;
    if *dimension.table.schema().field_with_name(&dimension.added.valid_from)?.data_type() != timestamp() {
        return Err(Error::usage(format!(
            "`{name}` counts validity in its feed's sequence, which has no calendar"
        ))
        .with_hint("`scd as-of` and `scd diff` take sequence numbers"));
    }
    let by = options.by.as_deref().map(|by| column_named(&dimension, by)).transpose()?;
    let trend = Trend { session, dimension, by, options };
    if options.moves { trend.moves() } else { trend.counts() }
}

fn column_named(dimension: &LoadedDimension, name: &str) -> Result<String> {
    let mut names = column_names(dimension.table.schema());
    if let Some(index) = find_column(dimension.table.schema(), name)
        && !names[index].starts_with(HIDDEN_PREFIX)
    {
        return Ok(names.remove(index));
    }
    Err(Error::usage(format!("`{}` has no column `{name}`", dimension.name))
        .with_hint(format!("its columns are {}", dimension.value_columns().join(", "))))
}

struct Trend<'a> {
    session: &'a Session,
    dimension: LoadedDimension<'a>,
    by: Option<String>,
    options: &'a TrendOptions,
}

impl Trend<'_> {
    fn counts(&self) -> Result<Rows> {
        let periods = self.periods(self.options.every.unwrap_or(Period::Month))?;
        let period_count = ScalarValue::from(periods.labels.len() as i64);
        let rows = self.run(include_str!("../../sql/trend.sql"), &periods, vec![period_count])?;
        // A column may have the name of one of ours.
        let by = self.by.as_deref().map(|by| if [PERIOD, "count"].contains(&by) { "value" } else { by });
        Ok(with_headings(rows, [Some(PERIOD), by, Some("count")], periods))
    }

    fn moves(&self) -> Result<Rows> {
        if self.by.is_none() {
            return Err(
                Error::usage("moves are between the values of a column").with_hint("name it with --by")
            );
        }
        let periods = match self.options.every {
            Some(period) => self.periods(period)?,
            None => Periods::default(),
        };
        let instant = |micros| ScalarValue::TimestampMicrosecond(Some(micros), Some("UTC".into()));
        let from = self.given_time(&self.options.from)?.unwrap_or(i64::MIN);
        let to = self.given_time(&self.options.to)?.unwrap_or(i64::MAX);
        let rows =
            self.run(include_str!("../../sql/trend_moves.sql"), &periods, vec![instant(from), instant(to)])?;
        let period = if self.options.every.is_some() { Some(PERIOD) } else { None };
        Ok(with_headings(rows, [period, Some("from"), Some("to"), Some("count")], periods))
    }

    fn given_time(&self, text: &Option<String>) -> Result<Option<i64>> {
        let dimension = &self.dimension;
        text.as_ref().map(|text| parse_time(dimension.config, dimension.name, text, &timestamp())).transpose()
    }

    fn periods(&self, period: Period) -> Result<Periods> {
        let from = self.given_time(&self.options.from)?;
        let to = self.given_time(&self.options.to)?;
        if let Some(from) = from
            && let Some(to) = to
            && from > to
        {
            return Err(Error::usage("--from is after --to").with_hint("swap the two"));
        }
        let mut changes = Vec::new();
        if from.is_none() || to.is_none() {
            changes = self.first_and_last_changes()?;
        }
        changes.extend(from.into_iter().chain(to));
        let Some(&earliest) = changes.iter().min() else { return Ok(Periods::default()) };
        let first = from.unwrap_or(earliest);
        let last = to.or(changes.into_iter().max()).unwrap_or(first);
        Periods::covering(period, first, last, zone_of(self.dimension.config, self.dimension.name)?)
    }

    fn first_and_last_changes(&self) -> Result<Vec<i64>> {
        let state = &self.dimension.state;
        let fixed_start = match state.rules.first_valid_from {
            Some(FirstValidFrom::Time(time)) => Some(time.value()),
            _ => None,
        };
        let parameter = ScalarValue::TimestampMicrosecond(fixed_start, Some("UTC".into()));
        let span =
            self.run(include_str!("../../sql/trend_span.sql"), &Periods::default(), vec![parameter])?;
        let mut changes = Vec::new();
        for times in span.into_batch()?.columns() {
            changes.extend(value_at(&integers(times)?, 0));
        }
        // Every key still has its first version.
        if changes.is_empty() && fixed_start.is_some() {
            changes.push(state.updated_at);
        }
        Ok(changes)
    }

    fn run(&self, template: &str, periods: &Periods, parameters: Vec<ScalarValue>) -> Result<Rows> {
        let added = &self.dimension.added;
        let table = quote(self.dimension.name);
        let qualified = |name: &str| format!("{table}.{}", quote(name));
        let value = match &self.by {
            Some(by) => qualified(by),
            None => "true".into(),
        };
        let sql = fill(
            template,
            &[
                ("dimension", &table),
                ("key", &list(&self.dimension.state.key, ", ", |name| format!("{table}.{name}"))),
                ("value", &value),
                ("valid_from", &qualified(&added.valid_from)),
                ("valid_to", &qualified(&added.valid_to)),
                ("is_current", &qualified(&added.is_current)),
                ("is_alive", &is_alive(added, &table)),
                ("condition", &condition_sql(self.options.condition.as_deref().unwrap_or("true"))?),
            ],
        );
        self.session.add_function(periods.function());
        self.session.query_with(&sql, parameters)
    }
}

/// Names the columns, and leaves out those without a heading. The first has the numbers of the `periods`.
fn with_headings<const N: usize>(rows: Rows, headings: [Option<&str>; N], periods: Periods) -> Rows {
    let labels = StringArray::from(periods.labels);
    let mut shown = Vec::new();
    let mut fields = Vec::new();
    for (index, (heading, result)) in headings.into_iter().zip(rows.schema().fields()).enumerate() {
        if let Some(heading) = heading {
            shown.push(index);
            fields.push(field(heading, if index == 0 { DataType::Utf8 } else { result.data_type().clone() }));
        }
    }
    let schema = Arc::new(Schema::new(fields));
    let batches = rows.map({
        let schema = schema.clone();
        move |batch| {
            let batch = batch?;
            let mut columns: Vec<ArrayRef> = Vec::new();
            for &index in &shown {
                let values = batch.column(index);
                columns.push(if index == 0 { take(&labels, values, None)? } else { values.clone() });
            }
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        }
    });
    Rows::new(schema, batches)
}
