//! Reads and writes dates and times as people and databases spell them.
//!
//! An instant is a number of microseconds since 1970 in UTC. Nothing is guessed: a spelling that could
//! mean two instants, such as 01/03/2026 or the hour that repeats in autumn, is an error.

use std::sync::LazyLock;

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::format::{Item, Parsed, StrftimeItems};
use chrono::{DateTime, MappedLocalTime, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Timelike, Utc};
use chrono_tz::Tz;

use crate::error::{Error, Result};

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
/// The start of the year 1 and the end of 9999. They stand for the infinities, which other readers cannot take.
pub const EARLIEST: i64 = -62_135_596_800_000_000;
pub const LATEST: i64 = 253_402_300_799_999_999;

/// A time as it was written: a clock reading, and the offset from UTC in seconds if it named one.
#[derive(Debug, Clone, Copy)]
pub struct ParsedTime {
    pub clock: NaiveDateTime,
    pub offset: Option<i32>,
}

/// Spellings in which day and month cannot be mistaken for each other.
const DATES: [&str; 10] = [
    "%a %b %d %H:%M:%S%.f %Y",
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%a, %d %B %Y",
    "%Y%m%d",
];
const CLOCKS: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p", "%H%M%S"];

impl ParsedTime {
    /// Reads ISO 8601, the other unambiguous spellings, or the user's `format`.
    pub fn parse(text: &str, format: Option<&str>) -> Result<Self> {
        let text = text.trim();
        let custom = format.and_then(|format| Self::with_date(text, StrftimeItems::new(format)));
        custom
            .or_else(|| Self::plain(text))
            .or_else(|| Self::iso(text))
            .or_else(|| Self::spelled(text))
            .ok_or_else(|| unreadable(text, format))
    }

    /// `2026-03-01 09:30:00.123`, which is how most files have it, at a fraction of the general parser's cost.
    fn plain(text: &str) -> Option<Self> {
        let (head, fraction) = text.as_bytes().split_first_chunk::<19>()?;
        let [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _] = head else {
            return None;
        };
        let micros = match fraction {
            [] => 0,
            [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
                parse_digits(digits)? * 10_u32.pow(6 - digits.len() as u32)
            }
            _ => return None,
        };
        let year = parse_digits(&head[..4])?;
        let month = parse_digits(&head[5..7])?;
        let day = parse_digits(&head[8..10])?;
        let hour = parse_digits(&head[11..13])?;
        let minute = parse_digits(&head[14..16])?;
        let second = parse_digits(&head[17..])?;
        let date = NaiveDate::from_ymd_opt(year as i32, month, day)?;
        Some(Self { clock: date.and_hms_micro_opt(hour, minute, second, micros)?, offset: None })
    }

    fn iso(text: &str) -> Option<Self> {
        const DATE_LENGTH: usize = "2026-03-01".len();
        if !text.is_ascii() || text.len() < DATE_LENGTH {
            return None;
        }
        let is_in_clock = |byte: u8| matches!(byte, b'0'..=b'9' | b':' | b'.');
        let zone_start = (DATE_LENGTH + 1..text.len()).find(|&index| !is_in_clock(text.as_bytes()[index]));
        let (clock, zone) = text.split_at(zone_start.unwrap_or(text.len()));
        let clock = string_to_datetime(&Utc, clock).ok()?.naive_utc();
        let offset = match zone {
            "" => None,
            "Z" => Some(0),
            _ => {
                // Arrow does not return the offset, only the time with it applied.
                let utc = string_to_datetime(&Utc, text).ok()?.naive_utc();
                Some((clock - utc).num_seconds() as i32)
            }
        };
        Some(Self { clock, offset })
    }

    /// Reads any of [`DATES`].
    fn spelled(text: &str) -> Option<Self> {
        static FORMATS: LazyLock<Vec<Vec<Item>>> =
            LazyLock::new(|| DATES.iter().map(|date| StrftimeItems::new(date).collect()).collect());
        FORMATS.iter().find_map(|format| Self::with_date(text, format.iter()))
    }

    /// Reads `format`, then a clock time and a zone if they follow and the format had none.
    fn with_date<'a>(
        text: &str,
        format: impl Iterator<Item = impl std::borrow::Borrow<Item<'a>>>,
    ) -> Option<Self> {
        let mut parsed = Parsed::new();
        let rest = chrono::format::parse_and_remainder(&mut parsed, text, format).ok()?;
        // A two-digit year would otherwise pass for one in the first century.
        if parsed.year().is_some_and(|year| !text.contains(&format!("{year:04}"))) {
            return None;
        }
        let rest = rest.trim_start_matches([' ', 'T', ':', ',', '_']);
        let before_utc = ["Z", "UTC", "GMT"].iter().find_map(|zone| rest.strip_suffix(zone));
        let rest = before_utc.map_or(rest, str::trim_end);
        if !rest.is_empty() {
            parsed = CLOCKS.iter().find_map(|format| with_clock(parsed.clone(), rest, format))?;
        }
        let offset = match parsed.offset() {
            None if before_utc.is_some() => Some(0),
            offset => offset,
        };
        let time = if parsed.hour_mod_12().is_some() { parsed.to_naive_time().ok()? } else { NaiveTime::MIN };
        Some(Self { clock: parsed.to_naive_date().ok()?.and_time(time), offset })
    }

    /// The instant meant, taking a time that names no zone to be in `zone`.
    pub fn instant(self, zone: Tz) -> Result<i64> {
        let clock = self.clock.and_utc().timestamp_micros();
        let unclear = |what| {
            Error::input(format!("{what} in {zone}, where the clocks changed that night"))
                .with_hint("export times in UTC or with their offset, such as +02:00")
        };
        match self.offset {
            Some(seconds) => Ok(clock - i64::from(seconds) * 1_000_000),
            None if zone == Tz::UTC => Ok(clock),
            None => match zone.from_local_datetime(&self.clock) {
                MappedLocalTime::Single(time) => Ok(time.timestamp_micros()),
                MappedLocalTime::Ambiguous(..) => Err(unclear("happened twice")),
                MappedLocalTime::None => Err(unclear("never happened")),
            },
        }
    }
}

#[inline]
fn parse_digits(digits: &[u8]) -> Option<u32> {
    let mut number = 0;
    for digit in digits {
        if !digit.is_ascii_digit() {
            return None;
        }
        number = 10 * number + u32::from(digit - b'0');
    }
    Some(number)
}

/// Adds `text` to a `parsed` date, if it is a clock time in `format` with at most an offset after it.
fn with_clock(mut parsed: Parsed, text: &str, format: &str) -> Option<Parsed> {
    let offset = chrono::format::parse_and_remainder(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    if !offset.is_empty() {
        chrono::format::parse(&mut parsed, offset, StrftimeItems::new(" %#z")).ok()?;
    }
    Some(parsed)
}

/// Says why `text` is in no known spelling.
fn unreadable(text: &str, format: Option<&str>) -> Error {
    let starts_with_day_or_month = text
        .split_once(['/', '.', '-'])
        .is_some_and(|(first, _)| first.len() <= 2 && first.parse::<u8>().is_ok());
    if format.is_none() && starts_with_day_or_month {
        Error::input("does not say which number is the day and which the month")
            .with_hint("give the feed the order, such as csv = { date_format = \"%d/%m/%Y\" }")
    } else {
        Error::input("is not a date or time").with_hint(
            "write it like 2026-03-01 or 2026-03-01T09:30:00Z, or give the feed its spelling, \
             such as csv = { date_format = \"%d/%m/%Y\" }",
        )
    }
}

/// An instant given as a number: seconds, milliseconds, microseconds or nanoseconds since 1970, or
/// digits such as 20260301. The sizes of these do not overlap for the years 1980 to 2250.
pub fn instant_from_number(number: i64, zone: Tz) -> Result<i64> {
    const SECONDS: std::ops::Range<i64> = 315_532_800..8_835_955_200;
    for per_second in [1, 1_000, 1_000_000, 1_000_000_000] {
        if SECONDS.contains(&(number / per_second)) {
            return Ok((i128::from(number) * 1_000_000 / i128::from(per_second)) as i64);
        }
    }
    let digits = number.to_string();
    if matches!(digits.len(), 8 | 14)
        && let Some(time) = ParsedTime::spelled(&digits)
    {
        return time.instant(zone);
    }
    Err(Error::input("is not a time between 1980 and 2250 in any unit").with_hint(
        "declare the unit in `types`: timestamp(0) for seconds, timestamp(3) for milliseconds. \
         A counter belongs in `sequence`, not in `time`",
    ))
}

/// An instant given as text: in the user's `format`, in a known spelling, or as a number.
pub fn parse_instant(text: &str, format: Option<&str>, zone: Tz) -> Result<i64> {
    let Ok(number) = text.trim().parse() else {
        return ParsedTime::parse(text, format)?.instant(zone);
    };
    // A format such as %d%m%Y is all digits too.
    if format.is_some()
        && let Ok(time) = ParsedTime::parse(text, format)
    {
        return time.instant(zone);
    }
    instant_from_number(number, zone)
}

/// ISO 8601 in UTC, with only as many digits as the instant needs.
pub fn format_micros(micros: i64) -> String {
    match DateTime::from_timestamp_micros(micros) {
        Some(time) => time.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true),
        None if micros < 0 => "-infinity".into(),
        None => "infinity".into(),
    }
}

/// A time of day as text, since Delta has no type for one. MySQL's may be negative or pass 24 hours.
pub fn format_time_of_day(micros: i64) -> String {
    let seconds = micros.unsigned_abs() / 1_000_000;
    let fraction = micros.unsigned_abs() % 1_000_000;
    let sign = if micros < 0 { "-" } else { "" };
    let fraction = if fraction == 0 { String::new() } else { format!(".{fraction:06}") };
    format!("{sign}{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// The microseconds since midnight.
pub fn parse_time_of_day(text: &str) -> Option<i64> {
    let text = text.trim().trim_end_matches('Z');
    let time = CLOCKS.iter().find_map(|clock| NaiveTime::parse_from_str(text, clock).ok())?;
    Some(i64::from(time.num_seconds_from_midnight()) * 1_000_000 + i64::from(time.nanosecond() / 1000))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utc(text: &str) -> Result<String> {
        parse_instant(text, None, Tz::UTC).map(format_micros)
    }

    #[test]
    fn unambiguous_spellings_give_one_instant() {
        for text in [
            "2026-03-01T09:30:00Z",
            "2026-03-01 09:30",
            "2026-03-01 11:30:00+02",
            "2026-03-01 11:30:00.000 +0200",
            "2026-03-01 09:30:00 UTC",
            "2026-03-01:09:30:00",
            "2026/3/1 9:30 AM",
            "1 Mar 2026 09:30:00",
            "March 1, 2026 9:30",
            "Sun, 01 Mar 2026 09:30:00 GMT",
            "20260301T093000Z",
            "20260301093000",
            "1772357400",
            "1772357400000",
        ] {
            assert_eq!(utc(text).unwrap(), "2026-03-01T09:30:00Z", "{text}");
        }
    }

    #[test]
    fn the_quick_way_agrees_with_the_general_one() {
        for text in ["2024-02-29 23:59:59", "0001-01-01T00:00:00.5", "2026-03-01 09:30:00.012345"] {
            assert_eq!(ParsedTime::plain(text).unwrap().clock, ParsedTime::iso(text).unwrap().clock);
        }
        for text in
            ["2023-02-29 00:00:00", "2026-03-01 24:00:00", "2026-03-01 09:30:00.", "2026-03-01 09:30:00.1Z"]
        {
            assert!(ParsedTime::plain(text).is_none(), "{text}");
        }
    }

    #[test]
    fn day_month_and_century_are_never_guessed() {
        for text in ["01/03/2026", "1.3.2026", "01-03-26", "26/03/01", "01-Mar-26"] {
            assert!(utc(text).is_err(), "{text}");
        }
        let declared = parse_instant("01/03/2026 09:30", Some("%d/%m/%Y"), Tz::Europe__Oslo).unwrap();
        assert_eq!(format_micros(declared), "2026-03-01T08:30:00Z");
    }

    #[test]
    fn the_repeated_hour_needs_an_offset() {
        let error = parse_instant("2025-10-26 02:30:00", None, Tz::Europe__Oslo).unwrap_err();
        assert!(error.message().contains("happened twice"));
    }
}
