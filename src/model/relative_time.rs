//! Times that a person gives by the present, such as `now`, `yesterday` or `7d`.

use chrono::{DateTime, Days, NaiveDate, NaiveTime, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;

use super::time::format_micros;

/// The instant that `text` means, as a timestamp. Any other text stays as it is.
pub fn resolve(text: &str, now: DateTime<Utc>, zone: Tz) -> String {
    match instant(text.trim(), now, zone) {
        Some(micros) => format_micros(micros),
        None => text.to_owned(),
    }
}

fn instant(text: &str, now: DateTime<Utc>, zone: Tz) -> Option<i64> {
    let today = now.with_timezone(&zone).date_naive();
    match text.to_lowercase().as_str() {
        "now" => Some(now.timestamp_micros()),
        "today" => start_of_day(today, zone),
        "yesterday" => start_of_day(today.checked_sub_days(Days::new(1))?, zone),
        // A bare number is a sequence number or a time since 1970.
        _ if !text.ends_with(char::is_alphabetic) => None,
        _ => {
            let length = humantime::parse_duration(text.strip_suffix(" ago").unwrap_or(text)).ok()?;
            Some(now.checked_sub_signed(TimeDelta::from_std(length).ok()?)?.timestamp_micros())
        }
    }
}

/// That is midnight, unless the clocks skipped it.
pub fn start_of_day(day: NaiveDate, zone: Tz) -> Option<i64> {
    let midnight = day.and_time(NaiveTime::MIN);
    let mut quarter_hours =
        (0..=96).filter_map(|count| midnight.checked_add_signed(TimeDelta::minutes(15 * count)));
    let start = quarter_hours.find_map(|clock| zone.from_local_datetime(&clock).earliest())?;
    Some(start.timestamp_micros())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_begin_in_the_zone_and_lengths_count_back_from_now() {
        let now = "2026-03-10T23:30:00Z".parse().unwrap();
        for (text, expected) in [
            ("Now", "2026-03-10T23:30:00Z"),
            ("today", "2026-03-10T23:00:00Z"),
            ("yesterday", "2026-03-09T23:00:00Z"),
            ("7d", "2026-03-03T23:30:00Z"),
            ("2 hours ago", "2026-03-10T21:30:00Z"),
            ("0", "0"),
            ("2026-03-01T00:00:00Z", "2026-03-01T00:00:00Z"),
            ("999999999999d", "999999999999d"),
        ] {
            assert_eq!(resolve(text, now, Tz::Europe__Oslo), expected);
        }
    }

    #[test]
    fn a_day_without_a_midnight_begins_when_the_clocks_resume() {
        let start = start_of_day("2018-11-04".parse().unwrap(), Tz::America__Sao_Paulo);
        assert_eq!(format_micros(start.unwrap()), "2018-11-04T03:00:00Z");
    }
}
