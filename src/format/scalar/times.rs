//! Reads dates, times of day and timestamps, whether they are written out or are numbers since 1970.
//!
//! The written forms are parsed in [`crate::model::time`]. This module picks the unit and the zone, and
//! maps PostgreSQL's infinities to the first and last time that can be stored.

use std::ops::Range;

use arrow::datatypes::TimeUnit;
use chrono::{Datelike, NaiveTime};
use chrono_tz::Tz;

use super::{Dialect, Value, is_not};
use crate::error::{Error, Result};
use crate::model::number::Number;
use crate::model::time::{
    EARLIEST, LATEST, MICROS_PER_DAY, ParsedTime, instant_from_number, parse_instant, parse_time_of_day,
};

/// The number of 1 January 1970, where 1 January of the year 1 is day 1.
const UNIX_EPOCH_DAY: i64 = 719_163;
/// Debezium sends an infinite date as a number of days beyond this.
const MAX_FINITE_DAYS: i64 = 2_000_000_000;
/// It sends an infinite timestamp as a number beyond this, whatever the unit.
const MAX_FINITE_TIMESTAMP: u64 = 9_223_372_036_000_000_000;
/// As microseconds, these would all be in the first months of 1970.
const LIKELY_MILLISECONDS: Range<i64> = 100_000_000_000..10_000_000_000_000;
/// As milliseconds, these would be beyond the year 10000.
const LIKELY_MICROSECONDS: Range<i64> = 300_000_000_000_000..i64::MAX;

impl Dialect {
    /// Days since 1970.
    pub fn date(&self, value: &Value) -> Result<i64> {
        if matches!(value, Value::Number(_)) && (self.dates_are_days || self.connect_time_unit.is_some()) {
            return Ok(match self.integer(value, 32)? {
                days if days > MAX_FINITE_DAYS => LATEST / MICROS_PER_DAY,
                days if days < -MAX_FINITE_DAYS => EARLIEST / MICROS_PER_DAY,
                days => days,
            });
        }
        if let Some(micros) = infinity(value.text()) {
            return Ok(micros / MICROS_PER_DAY);
        }
        let clock = ParsedTime::parse(value.text(), self.date_format.as_deref())?.clock;
        if clock.time() != NaiveTime::MIN {
            return Err(Error::input("has a time of day, which a date would lose")
                .with_hint("declare timestamp in `types`"));
        }
        Ok(i64::from(clock.num_days_from_ce()) - UNIX_EPOCH_DAY)
    }

    /// Microseconds since midnight.
    pub fn time_of_day(&self, value: &Value, unit: Option<TimeUnit>) -> Result<i64> {
        match value {
            Value::Number(_) if let Some(unit) = unit => to_micros(self.integer(value, 64)?, unit),
            Value::Number(_) if self.connect_time_unit.is_some() => {
                to_micros(self.integer(value, 64)?, TimeUnit::Microsecond)
            }
            _ => parse_time_of_day(value.text()).ok_or_else(|| is_not("a time of day")),
        }
    }

    /// Microseconds since 1970: in UTC if `zoned`, else on the clock as it was written.
    pub fn timestamp(&self, value: &Value, zoned: bool, unit: Option<TimeUnit>) -> Result<i64> {
        let text = value.text();
        let format = self.date_format.as_deref();
        let zone = if zoned { self.zone } else { Tz::UTC };
        let is_number = matches!(value, Value::Number(_));

        if let Some(number) = value.integer() {
            return if let Some(declared) = unit {
                to_micros(number, declared)
            } else if let Some(assumed) = self.connect_time_unit {
                to_micros_if_plausible(number, assumed)
            } else if is_number {
                instant_from_number(number, zone)
            } else {
                parse_instant(text, format, zone)
            };
        }
        if let Some(micros) = infinity(text) {
            Ok(micros)
        } else if is_number {
            instant_from_number(fractional_seconds_to_micros(text)?, zone)
        } else if zoned {
            parse_instant(text, format, zone).or_else(|error| self.first_of_repeated_hour(text).ok_or(error))
        } else {
            parse_local_timestamp(text, format)
        }
    }

    fn first_of_repeated_hour(&self, text: &str) -> Option<i64> {
        if !self.allows_repeated_hour {
            return None;
        }
        let time = ParsedTime::parse(text, self.date_format.as_deref()).ok()?;
        Some(time.clock.and_local_timezone(self.zone).earliest()?.timestamp_micros())
    }
}

fn parse_local_timestamp(text: &str, format: Option<&str>) -> Result<i64> {
    let time = ParsedTime::parse(text, format)?;
    if time.offset.unwrap_or(0) != 0 {
        return Err(Error::input("has a zone, which timestamp_ntz would lose")
            .with_hint("declare timestamp in `types`"));
    }
    time.instant(Tz::UTC)
}

fn fractional_seconds_to_micros(text: &str) -> Result<i64> {
    let micros = Number::parse(text).and_then(|seconds| seconds.fit(18, 6));
    Ok(micros.ok_or_else(|| is_not("a time"))? as i64)
}

fn infinity(text: &str) -> Option<i64> {
    if text.eq_ignore_ascii_case("infinity") {
        Some(LATEST)
    } else if text.eq_ignore_ascii_case("-infinity") {
        Some(EARLIEST)
    } else {
        None
    }
}

/// Debezium picks the unit by the column's precision, which only a schema tells. Without one, a number
/// whose size speaks against the `assumed` unit is refused.
fn to_micros_if_plausible(number: i64, assumed: TimeUnit) -> Result<i64> {
    let implausible =
        if assumed == TimeUnit::Microsecond { LIKELY_MILLISECONDS } else { LIKELY_MICROSECONDS };
    if implausible.contains(&number) {
        return Err(Error::input("could be in milliseconds or in microseconds").with_hint(
            "declare timestamp(3) for milliseconds, timestamp(6) for microseconds or timestamp(9)",
        ));
    }
    to_micros(number, assumed)
}

fn to_micros(number: i64, unit: TimeUnit) -> Result<i64> {
    if number.unsigned_abs() > MAX_FINITE_TIMESTAMP {
        return Ok(number.clamp(EARLIEST, LATEST));
    }
    let micros = match unit {
        TimeUnit::Second => number.checked_mul(1_000_000),
        TimeUnit::Millisecond => number.checked_mul(1000),
        TimeUnit::Microsecond => Some(number),
        TimeUnit::Nanosecond => Some(number.div_euclid(1000)),
    };
    micros.ok_or_else(|| is_not("a time in the declared unit"))
}
