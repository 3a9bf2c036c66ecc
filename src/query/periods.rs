//! Divides time into days, weeks, months, quarters or years, by the calendar of a zone.

use std::sync::Arc;

use arrow::datatypes::{DataType, Int64Type};
use chrono::{DateTime, Datelike, Days, Months, NaiveDate, Weekday};
use chrono_tz::Tz;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

use crate::error::{Error, Result};
use crate::model::arrays::integers;
use crate::model::relative_time::start_of_day;
use crate::model::time::format_micros;
use crate::model::types::timestamp;

const MOST_PERIODS: usize = 10_000;

/// A stretch of the calendar.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[allow(missing_docs, reason = "a comment here would be help text")]
pub enum Period {
    Day,
    // From Monday.
    Week,
    Month,
    Quarter,
    Year,
}

impl Period {
    fn first_day(self, day: NaiveDate) -> Option<NaiveDate> {
        match self {
            Self::Day => Some(day),
            Self::Week => day.week(Weekday::Mon).checked_first_day(),
            Self::Month => day.with_day(1),
            Self::Quarter => day.with_day(1)?.with_month0(day.month0() / 3 * 3),
            Self::Year => day.with_ordinal(1),
        }
    }

    fn next(self, first_day: NaiveDate) -> Option<NaiveDate> {
        match self {
            Self::Day => first_day.checked_add_days(Days::new(1)),
            Self::Week => first_day.checked_add_days(Days::new(7)),
            Self::Month => first_day.checked_add_months(Months::new(1)),
            Self::Quarter => first_day.checked_add_months(Months::new(3)),
            Self::Year => first_day.checked_add_months(Months::new(12)),
        }
    }

    fn label(self, first_day: NaiveDate) -> String {
        match self {
            Self::Day | Self::Week => first_day.to_string(),
            Self::Month => first_day.format("%Y-%m").to_string(),
            Self::Quarter => format!("{}-Q{}", first_day.format("%Y"), first_day.quarter()),
            Self::Year => first_day.format("%Y").to_string(),
        }
    }
}

/// Periods that follow one another.
#[derive(Default)]
pub struct Periods {
    pub labels: Vec<String>,
    /// For each, the instant at which the next begins.
    ends: Vec<i64>,
}

impl Periods {
    /// From the one that holds the instant `first` to the one that holds `last`.
    pub fn covering(period: Period, first: i64, last: i64, zone: Tz) -> Result<Self> {
        Self::try_covering(period, first, last, zone).ok_or_else(|| {
            let span = format!("from {} to {}", format_micros(first), format_micros(last));
            Error::usage(format!("there are more than {MOST_PERIODS} periods {span}"))
                .with_hint("give --from and --to, or a longer --every")
        })
    }

    fn try_covering(period: Period, first: i64, last: i64, zone: Tz) -> Option<Self> {
        let mut periods = Self::default();
        let mut day =
            period.first_day(DateTime::from_timestamp_micros(first)?.with_timezone(&zone).date_naive())?;
        while periods.ends.last().is_none_or(|&end| end <= last) {
            if periods.ends.len() == MOST_PERIODS {
                return None;
            }
            periods.labels.push(period.label(day));
            day = period.next(day)?;
            periods.ends.push(start_of_day(day, zone)?);
        }
        Some(periods)
    }

    /// `scd_period(time)`: how many of the periods have ended by then.
    pub fn function(&self) -> ScalarUDF {
        let ends = self.ends.clone();
        let count_ended = move |arguments: &[ColumnarValue]| {
            let times = integers(&ColumnarValue::values_to_arrays(arguments)?[0])?;
            let counts = times.unary::<_, Int64Type>(|time| ends.partition_point(|&end| end <= time) as i64);
            Ok(ColumnarValue::Array(Arc::new(counts)))
        };
        create_udf(
            "scd_period",
            vec![timestamp()],
            DataType::Int64,
            Volatility::Immutable,
            Arc::new(count_ended),
        )
    }
}
