//! Which files make up one extract, and the time that their name gives it.

use std::collections::{HashMap, HashSet};

use chrono::{Datelike, NaiveDate};
use itertools::Itertools;

use super::period_names::{hints_at_period, month_and_number, month_in_format, start_of_period};
use crate::config::Feed;
use crate::error::{Error, Result};
use crate::load::batch::Batch;
use crate::model::time::{MICROS_PER_DAY, ParsedTime, format_micros, instant_from_number};
use crate::source::SourceFile;

/// A number outside these is no year.
pub(super) const YEARS: std::ops::Range<i32> = 1970..2200;

/// The name of the extract that a file belongs to, given its `path` below the feed's folder: the shortest
/// start of that which holds a date, or else its first part.
pub fn extract_of(path: &str) -> &str {
    let mut starts = path.match_indices('/').map(|(index, _)| &path[..index]).chain([path]);
    let first = starts.clone().next().unwrap_or(path);
    starts.find(|start| time_in(start).is_some()).unwrap_or(first)
}

/// All `listed` files of each extract that has a `new` one.
pub fn whole_extracts(mut listed: Vec<SourceFile>, new: &[SourceFile]) -> Vec<SourceFile> {
    let new_extracts: HashSet<_> = new.iter().map(|file| extract_of(&file.relative)).collect();
    listed.retain(|file| new_extracts.contains(extract_of(&file.relative)));
    listed
}

/// Takes out the `files` of each subfolder with a part that is still `unfinished`, since that part's keys would
/// be deleted. Returns a warning for each.
pub fn hold_back_unfinished(files: &mut Vec<SourceFile>, unfinished: &[String]) -> Vec<String> {
    let mut first_unfinished = HashMap::new();
    for part in unfinished {
        first_unfinished.entry(extract_of(part)).or_insert(part);
    }
    let mut warnings = Vec::new();
    for file in files.extract_if(.., |file| first_unfinished.contains_key(extract_of(&file.relative))) {
        let folder = extract_of(&file.relative);
        let part = first_unfinished[folder];
        warnings.push(format!("the extract in {folder} waits until {part} is renamed or removed"));
    }
    warnings.into_iter().unique().collect()
}

/// The time in an extract's name, if it has one.
pub fn time_in_name(name: &str, feed: &Feed) -> Option<Result<i64>> {
    let of_period = || {
        let format = feed.csv.date_format.as_deref();
        let start =
            format.and_then(|format| month_in_format(name, format)).or_else(|| start_of_period(name))?;
        Some(ParsedTime { clock: start.into(), offset: None })
    };
    let written = day_or_time_in(name, feed).or_else(of_period)?;
    let instant = written.instant(feed.timezone.unwrap_or_default());
    Some(instant.map_err(|error| error.at(format!("the time in the name of {name}"))))
}

fn day_or_time_in(name: &str, feed: &Feed) -> Option<ParsedTime> {
    time_in(name).or_else(|| spelled_date(name, feed.csv.date_format.as_deref()))
}

/// What messages and `_origin` call the extract in these `files`.
pub fn name_of(files: &[SourceFile]) -> String {
    let first = &files[0];
    match files.iter().map(|file| extract_of(&file.relative)).unique().count() {
        1 if files.len() == 1 => first.name.clone(),
        1 => first.name.rsplit_once('/').map_or("", |(folder, _)| folder).to_owned(),
        count => format!("{} with {} more", first.name, count - 1),
    }
}

/// Takes the first file or subfolder out of `files`.
pub fn take_first(files: &mut Vec<SourceFile>) -> Vec<SourceFile> {
    let name = extract_of(&files[0].relative).to_owned();
    files.extract_if(.., |file| extract_of(&file.relative) == name).collect()
}

/// Takes the files of the earliest extract out of `files`. With a `scope`, all that have one time make one extract.
pub fn take_earliest(files: &mut Vec<SourceFile>, batch: &Batch) -> Result<(i64, Vec<SourceFile>)> {
    let mut times = Vec::new();
    for name in files.iter().map(|file| extract_of(&file.relative)).unique() {
        times.push((time_of(name, batch)?, name.to_owned()));
    }
    times.sort();
    for [(time, name), (next_time, next_name)] in times.array_windows() {
        if (time == next_time && batch.feed().scope.is_empty()) || are_parts(name, next_name) {
            return Err(Error::input(format!("{name} and {next_name} would both be the whole table at the same time"))
                .with_hint("put each extract's date in its name; if they are parts of one extract, put them in a subfolder together"));
        }
    }
    let earliest = times[0].0;
    let names: HashSet<_> =
        times.iter().filter(|(time, _)| *time == earliest).map(|(_, name)| name.as_str()).collect();
    Ok((earliest, files.extract_if(.., |file| names.contains(extract_of(&file.relative))).collect()))
}

/// The time of each of these `files` of changed rows, whose records have none.
pub fn times_of_changed_rows(files: &[SourceFile], batch: &Batch) -> Result<Vec<i64>> {
    let names = files.iter().map(|file| extract_of(&file.relative)).unique();
    let mut undated = names.filter(|name| time_in_name(name, batch.feed()).is_none());
    if let Some(first) = undated.next()
        && let Some(second) = undated.next()
    {
        return Err(Error::input(format!("nothing says when the changes in {first} and in {second} happened"))
            .with_hint("give the feed a `time` or `sequence` column, or put each file's date in its name; if they are of one time, put them in a subfolder together"));
    }
    let mut times = Vec::new();
    for file in files {
        let time = time_of(extract_of(&file.relative), batch)?;
        // In a day's folder, a file may name its time of day.
        let base_name = file.relative.rsplit('/').next().unwrap_or_default();
        if let Some(file_time) = time_in_name(base_name, batch.feed()).transpose()?
            && (time..time + MICROS_PER_DAY).contains(&file_time)
        {
            times.push(file_time);
        } else {
            times.push(time);
        }
    }
    Ok(times)
}

/// The day or time in the `name`, or else that of `--as-of`, the start of its period, or the time of the load.
fn time_of(name: &str, batch: &Batch) -> Result<i64> {
    if day_or_time_in(name, batch.feed()).is_none()
        && let Some(time) = batch.as_of()?
    {
        return Ok(time);
    }
    let Some(time) = time_in_name(name, batch.feed()).transpose()? else {
        // A feed has one format, so a hint at another would only move the error to its cells.
        if month_and_number(name).is_some() && batch.feed().csv.date_format.is_none() {
            return Err(Error::input(format!("the number beside the month in {name} may be a day or a year"))
                .with_hint("name it like prices_2026-01.csv, say that it is the year with csv = { date_format = \"%b%y\" }, or give its time with --as-of"));
        }
        if looks_dated(name) || hints_at_period(name) {
            return Err(Error::input(format!("the name of {name} seems to hold a date, but not one that says its year, month and day beyond doubt"))
                .with_hint("name it like customers_2026-03-01.csv, give the order in csv = { date_format = \"%d.%m.%Y\" }, or give its time with --as-of"));
        }
        return Ok(batch.loaded_at());
    };
    if time > batch.loaded_at() + MICROS_PER_DAY {
        return Err(Error::input(format!(
            "{name} is dated {}, which is more than a day in the future",
            format_micros(time)
        ))
        .with_hint("correct its name"));
    }
    Ok(time)
}

/// Whether two names end in counters such as `_0001` and `_0002`, which would also pass for times of day.
fn are_parts(first: &str, second: &str) -> bool {
    let Some((numbers, counter)) = split_counter(first) else { return false };
    let Some((next_numbers, next_counter)) = split_counter(second) else { return false };
    numbers == next_numbers && counter + 1 == next_counter
}

/// The other numbers in `name`, and its last one, if that may be a counter.
fn split_counter(name: &str) -> Option<(Vec<&str>, u32)> {
    let mut numbers = numbers(name);
    let digits = numbers.pop()?;
    let counter = digits.parse().ok()?;
    if matches!(digits.len(), 4 | 6) && counter < 60 { Some((numbers, counter)) } else { None }
}

pub(super) fn numbers(name: &str) -> Vec<&str> {
    name.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).collect()
}

fn looks_dated(name: &str) -> bool {
    let numbers = numbers(name);
    let is_dated = |digits: &&str| {
        (digits.len() == 4 && digits.starts_with("20"))
            || (matches!(digits.len(), 6 | 8) && !digits.starts_with("00"))
    };
    numbers.iter().any(is_dated)
        || numbers.array_windows().any(|three: &[_; 3]| three.iter().all(|digits| digits.len() == 2))
}

/// A date with its month in letters, or in the feed's own `format`. Separators do not matter.
fn spelled_date(name: &str, format: Option<&str>) -> Option<ParsedTime> {
    let spaced = |text: &str| text.replace(|c: char| !c.is_alphanumeric() && c != '%', " ");
    let name = spaced(name);
    let feeds_format =
        format.map(|format| spaced(format.split(" %H").next().unwrap_or(format)).replace('%', " %"));
    for (start, _) in name.char_indices() {
        if name[..start].ends_with(|c: char| c.is_ascii_digit()) {
            continue;
        }
        for format in feeds_format.as_deref().into_iter().chain(["%d %B %Y", "%B %d %Y"]) {
            if let Ok((date, _)) = NaiveDate::parse_and_remainder(&name[start..], format)
                && YEARS.contains(&date.year())
            {
                return Some(ParsedTime { clock: date.into(), offset: None });
            }
        }
    }
    None
}

/// The first date in `name` that starts with its year, with the time of day if one follows.
fn time_in(name: &str) -> Option<ParsedTime> {
    // The digits of an offset from UTC are no part of the time.
    let before_offset = match name.rsplit_once('+') {
        Some((before, _)) if before.ends_with(|c: char| c.is_ascii_digit()) => before,
        _ => name,
    };
    let numbers = numbers(before_offset);
    (0..numbers.len())
        .find_map(|start| epoch_time(numbers[start]).or_else(|| calendar_time(name, &numbers[start..])))
}

/// Seconds or milliseconds since 1970.
fn epoch_time(number: &str) -> Option<ParsedTime> {
    if !matches!(number.len(), 10 | 13) || !number.starts_with('1') {
        return None;
    }
    let micros = instant_from_number(number.parse().ok()?, chrono_tz::UTC).ok()?;
    Some(ParsedTime { clock: chrono::DateTime::from_timestamp_micros(micros)?.naive_utc(), offset: Some(0) })
}

/// The time that these `numbers` of `name` begin with.
fn calendar_time(name: &str, numbers: &[&str]) -> Option<ParsedTime> {
    // As many digits of YYYYMMDDhhmmss as there are.
    let (mut digits, rest) = match numbers {
        [year, month, day, rest @ ..] if year.len() == 4 && month.len() <= 2 && day.len() <= 2 => {
            (format!("{year}{month:0>2}{day:0>2}"), rest)
        }
        [all, rest @ ..] if matches!(all.len(), 8 | 12 | 14) => (all.to_string(), rest),
        _ => return None,
    };
    for next in rest {
        if next.len() % 2 == 1 || digits.len() + next.len() > 14 {
            break;
        }
        digits += next;
    }
    let pair_at = |start: usize| digits.get(start..start + 2).unwrap_or("0").parse().ok();
    let year = digits[..4].parse().ok().filter(|year| YEARS.contains(year))?;
    let date = NaiveDate::from_ymd_opt(year, pair_at(4)?, pair_at(6)?)?;

    // Without a T before it, a lone pair of digits is more likely a counter than an hour.
    let after_t = digits
        .get(8..10)
        .and_then(|hour| name.split_inclusive('T').skip(1).find(|after| after.starts_with(hour)));
    let mut clock = date.into();
    if digits.len() >= 12 || after_t.is_some() {
        clock = date.and_hms_opt(pair_at(8)?, pair_at(10)?, pair_at(12)?).unwrap_or(clock);
    }
    let is_utc = name.as_bytes().array_windows().any(|[digit, zone]| digit.is_ascii_digit() && *zone == b'Z');
    let offset = match after_t.and_then(offset_in) {
        None if is_utc => Some(0),
        offset => offset,
    };
    Some(ParsedTime { clock, offset })
}

/// The seconds of an offset such as `+02-00`.
fn offset_in(text: &str) -> Option<i32> {
    let digits = numbers(text.split_once('+')?.1).concat();
    let hours: i32 = digits.get(..2)?.parse().ok()?;
    let minutes: i32 = digits.get(2..4).unwrap_or("0").parse().ok()?;
    Some(3600 * hours + 60 * minutes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_and_spelled_months_count() {
        let written = time_in("c_2026-03-01T09-30+02-00.csv").unwrap();
        assert_eq!(format_micros(written.instant(chrono_tz::UTC).unwrap()), "2026-03-01T07:30:00Z");
        for (name, format) in
            [("c_04Mar2024.csv", None), ("c 4 March 2024.csv", None), ("c_04.03.2024.csv", Some("%d/%m/%Y"))]
        {
            assert_eq!(
                spelled_date(name, format).unwrap().clock.to_string(),
                "2024-03-04 00:00:00",
                "{name}"
            );
        }
        assert!(
            ["c_240304.csv", "c_2024-03.csv", "c_2024-03-32.csv", "c_04-03-24.csv"]
                .into_iter()
                .all(looks_dated)
        );
        assert!(!["customers.csv", "part-000001.csv", "s3_v2.csv"].into_iter().any(looks_dated));
    }

    #[test]
    fn names_give_their_time() {
        for (name, time) in [
            ("c_2026-03-01.csv", Some("2026-03-01 00:00:00")),
            ("s3_v2_20260301_093015.csv.gz", Some("2026-03-01 09:30:15")),
            ("2026-03-01T09-30Z", Some("2026-03-01 09:30:00")),
            ("year=2026/month=3/day=1", Some("2026-03-01 00:00:00")),
            ("dump-1772357400.parquet", Some("2026-03-01 09:30:00")),
            ("c_2026-03-01T09.csv", Some("2026-03-01 09:00:00")),
            ("c_2026-03-01_09.csv", Some("2026-03-01 00:00:00")),
            ("part-00000001.csv", None),
            ("c_01-03-2026.csv", None),
        ] {
            assert_eq!(time_in(name).map(|written| written.clock.to_string()).as_deref(), time, "{name}");
        }
    }
}
