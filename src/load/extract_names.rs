//! Which files make up one extract, and the time that their name gives it.

use chrono::NaiveDate;
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::model::time::{Written, instant_from_number, parse_instant};
use crate::source::{Ledger, SourceFile};

/// The shortest start of the file's path that holds a date, or else its first part.
fn extract_of(file: &SourceFile) -> &str {
    let path = file.relative.as_str();
    let mut starts = path.match_indices('/').map(|(at, _)| &path[..at]).chain([path]);
    let first = starts.clone().next().unwrap_or(path);
    starts.find(|start| time_in(start).is_some()).unwrap_or(first)
}

/// All files of each extract that has a new or changed one.
pub fn with_news(mut files: Vec<SourceFile>, ledger: &Ledger) -> Vec<SourceFile> {
    let news: std::collections::HashSet<_> =
        files.iter().filter(|file| ledger.has_news(file)).map(|file| extract_of(file).to_owned()).collect();
    files.retain(|file| news.contains(extract_of(file)));
    files
}

/// Takes the files of the earliest extract out of `files`.
pub fn take_earliest(
    files: &mut Vec<SourceFile>,
    zone: chrono_tz::Tz,
    as_of: Option<&str>,
    loaded_at: i64,
) -> Result<(i64, Vec<SourceFile>)> {
    let mut times = Vec::new();
    for name in files.iter().map(extract_of).unique() {
        let time = match (time_in(name), as_of) {
            (Some(written), _) => {
                written.instant(zone).map_err(|error| error.at(format!("the time in the name of {name}")))?
            }
            (None, Some(as_of)) => parse_instant(as_of, None, zone)
                .map_err(|error| Error::usage(format!("--as-of {as_of:?} {}", error.message())))?,
            (None, None) if has_day_and_month_first(name) => {
                return Err(Error::input(format!(
                    "the date in the name of {name} does not say which number is the day and which the month"
                ))
                .with_hint("name the file like customers_2026-03-01.csv, or give its time with --as-of"));
            }
            (None, None) => loaded_at,
        };
        times.push((time, name.to_owned()));
    }
    times.sort();
    if let Some([(_, a), (_, b)]) = times.array_windows().find(|[a, b]| a.0 == b.0) {
        return Err(Error::input(format!("{a} and {b} would both be the whole table at the same time"))
            .with_hint("put each extract's date in its name; if they are parts of one extract, put them in a subfolder together"));
    }
    let (time, name) = times.swap_remove(0);
    Ok((time, files.extract_if(.., |file| extract_of(file) == name).collect()))
}

fn numbers(name: &str) -> Vec<&str> {
    name.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).collect()
}

fn has_day_and_month_first(name: &str) -> bool {
    numbers(name)
        .array_windows()
        .any(|[a, b, year]| a.len() <= 2 && b.len() <= 2 && year.len() == 4 && year.starts_with("20"))
}

/// The first date in `name` that starts with its year, with the time of day if one follows.
fn time_in(name: &str) -> Option<Written> {
    let numbers = numbers(name);
    (0..numbers.len()).find_map(|start| {
        let (mut digits, mut rest) = match &numbers[start..] {
            [year, month, day, rest @ ..] if year.len() == 4 && month.len() <= 2 && day.len() <= 2 => {
                (format!("{year}{month:0>2}{day:0>2}"), rest)
            }
            [all, rest @ ..] if matches!(all.len(), 8 | 12 | 14) => (all.to_string(), rest),
            [epoch, ..] if matches!(epoch.len(), 10 | 13) && epoch.starts_with('1') => {
                let clock = chrono::DateTime::from_timestamp_micros(
                    instant_from_number(epoch.parse().ok()?, chrono_tz::UTC).ok()?,
                )?;
                return Some(Written { clock: clock.naive_utc(), offset: Some(0) });
            }
            _ => return None,
        };
        while let [next, after @ ..] = rest
            && next.len() % 2 == 0
            && digits.len() + next.len() <= 14
        {
            (digits, rest) = (digits + next, after);
        }
        let part = |at: usize| digits.get(at..at + 2).map_or(Some(0), |two| two.parse().ok());
        let year = digits[..4].parse().ok().filter(|year| (1970..2200).contains(year))?;
        let date = NaiveDate::from_ymd_opt(year, part(4)?, part(6)?)?;
        // A lone pair of digits after the date is more likely a counter than an hour.
        let clock = date
            .and_hms_opt(part(8)?, part(10)?, part(12)?)
            .filter(|_| digits.len() >= 12)
            .unwrap_or(date.into());
        let is_utc =
            name.as_bytes().array_windows().any(|[digit, zone]| digit.is_ascii_digit() && *zone == b'Z');
        Some(Written { clock, offset: is_utc.then_some(0) })
    })
}

#[cfg(test)]
mod tests {
    use super::time_in;

    #[test]
    fn names_give_their_time() {
        for (name, time) in [
            ("c_2026-03-01.csv", Some("2026-03-01 00:00:00")),
            ("s3_v2_20260301_093015.csv.gz", Some("2026-03-01 09:30:15")),
            ("2026-03-01T09-30Z", Some("2026-03-01 09:30:00")),
            ("year=2026/month=3/day=1", Some("2026-03-01 00:00:00")),
            ("dump-1772357400.parquet", Some("2026-03-01 09:30:00")),
            ("part-00000001.csv", None),
            ("c_01-03-2026.csv", None),
        ] {
            assert_eq!(time_in(name).map(|written| written.clock.to_string()).as_deref(), time, "{name}");
        }
    }
}
