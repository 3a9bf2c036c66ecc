//! Shows durations and intervals as people write them, such as `3 days 04:05:06`.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{
    DataType, DurationMicrosecondType, DurationMillisecondType, DurationNanosecondType, DurationSecondType,
    IntervalDayTimeType, IntervalMonthDayNanoType, IntervalUnit, IntervalYearMonthType, TimeUnit,
};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

/// `None` for an array of another type.
pub fn duration_text(array: &dyn Array, row: usize) -> Option<String> {
    let duration = |count: i64, unit_nanos: i128| {
        let nanos = i128::from(count) * unit_nanos;
        spell(0, nanos / NANOS_PER_DAY, nanos % NANOS_PER_DAY)
    };
    Some(match array.data_type() {
        DataType::Duration(TimeUnit::Second) => {
            duration(array.as_primitive::<DurationSecondType>().value(row), NANOS_PER_SECOND)
        }
        DataType::Duration(TimeUnit::Millisecond) => {
            duration(array.as_primitive::<DurationMillisecondType>().value(row), 1_000_000)
        }
        DataType::Duration(TimeUnit::Microsecond) => {
            duration(array.as_primitive::<DurationMicrosecondType>().value(row), 1_000)
        }
        DataType::Duration(TimeUnit::Nanosecond) => {
            duration(array.as_primitive::<DurationNanosecondType>().value(row), 1)
        }
        DataType::Interval(IntervalUnit::YearMonth) => {
            spell(array.as_primitive::<IntervalYearMonthType>().value(row).into(), 0, 0)
        }
        DataType::Interval(IntervalUnit::DayTime) => {
            let interval = array.as_primitive::<IntervalDayTimeType>().value(row);
            spell(0, interval.days.into(), i128::from(interval.milliseconds) * 1_000_000)
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let interval = array.as_primitive::<IntervalMonthDayNanoType>().value(row);
            spell(interval.months.into(), interval.days.into(), interval.nanoseconds.into())
        }
        _ => return None,
    })
}

/// Each part has its own sign, as in PostgreSQL.
fn spell(months: i128, days: i128, nanos: i128) -> String {
    let mut parts = Vec::new();
    for (count, unit) in [(months / 12, "year"), (months % 12, "month"), (days, "day")] {
        if count != 0 {
            parts.push(format!("{count} {unit}{}", if count.abs() == 1 { "" } else { "s" }));
        }
    }
    if nanos != 0 || parts.is_empty() {
        let sign = if nanos < 0 { "-" } else { "" };
        let seconds = nanos.abs() / NANOS_PER_SECOND;
        let fraction = format!(".{:09}", nanos.abs() % NANOS_PER_SECOND);
        let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
        parts.push(format!(
            "{sign}{:02}:{:02}:{:02}{fraction}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        ));
    }
    parts.join(" ")
}
