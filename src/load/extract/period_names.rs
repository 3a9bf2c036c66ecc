//! The month or quarter that a file is named for, such as `prices_2026-02.xlsx`.

use chrono::{Month, NaiveDate};
use itertools::Itertools;

use super::names::{YEARS, numbers};

/// The first day of that period. A name with any other number has none, and neither has a folder, whose
/// files may be of many days.
pub fn start_of_period(file_name: &str) -> Option<NaiveDate> {
    if !file_name.contains('.') {
        return None;
    }
    let name = file_name.to_lowercase();
    let (years, others): (Vec<_>, Vec<_>) = numbers(&name).into_iter().partition(|digits| digits.len() == 4);
    let [year] = years[..] else { return None };
    let month = match others[..] {
        [] => month_in_letters(&name)?,
        [month] if month.len() == 2 && name.contains(&format!("{year}-{month}")) => month.parse().ok()?,
        [quarter] => first_month_of_quarter(&name, quarter)?,
        _ => return None,
    };
    NaiveDate::from_ymd_opt(year.parse().ok().filter(|year| YEARS.contains(year))?, month, 1)
}

/// As in `Jan26` or `26 January`: the month, and the one number, which may be the day or the year.
pub fn month_and_number(name: &str) -> Option<(u32, i32)> {
    let [number] = numbers(name)[..] else { return None };
    if number.len() > 2 {
        return None;
    }
    Some((month_beside(name, number)?, number.parse().ok()?))
}

/// The first day of the month in such a name, if the feed's `format` is one without a day, such as `%b%y`.
pub fn month_in_format(name: &str, format: &str) -> Option<NaiveDate> {
    let has_any = |fields: &[&str]| fields.iter().any(|field| format.contains(field));
    if !has_any(&["%y"]) || has_any(&["%d", "%e", "%-d"]) {
        return None;
    }
    let (month, year) = month_and_number(name)?;
    NaiveDate::from_ymd_opt(2000 + year, month, 1)
}

/// Whether it has a month or a quarter along with numbers, as `05Jan26` and `FY26Q1` have.
pub fn hints_at_period(name: &str) -> bool {
    let name = name.to_lowercase();
    let numbers = numbers(&name);
    let is_quarter = |digits: &&str| first_month_of_quarter(&name, digits).is_some();
    numbers.iter().any(|digits| month_beside(&name, digits).is_some())
        || (numbers.len() > 1 && numbers.iter().any(is_quarter))
}

fn month_beside(name: &str, number: &str) -> Option<u32> {
    let (before, after) = name.split_once(number)?;
    let word_before = words(before).filter(|word| !word.is_empty()).last();
    let word_after = words(after).find(|word| !word.is_empty());
    word_before.into_iter().chain(word_after).find_map(month_named)
}

fn month_named(word: &str) -> Option<u32> {
    let month = if word.eq_ignore_ascii_case("sept") { Month::September } else { word.parse().ok()? };
    Some(month.number_from_month())
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter: char| !letter.is_alphabetic())
}

fn month_in_letters(name: &str) -> Option<u32> {
    words(name).filter_map(month_named).exactly_one().ok()
}

fn first_month_of_quarter(name: &str, digits: &str) -> Option<u32> {
    let is_quarter = words(name).any(|word| word == "q") && name.contains(&format!("q{digits}"));
    let quarter: u32 = digits.parse().ok()?;
    if is_quarter && (1..=4).contains(&quarter) { Some(3 * quarter - 2) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_month_with_one_short_number_needs_a_format() {
        for name in ["Prices_Jan26.xlsx", "prices 26 January.csv", "JAN-26.csv"] {
            assert_eq!(month_and_number(name), Some((1, 26)), "{name}");
        }
        for name in ["january.csv", "may_list_v2.csv", "marketing26.csv", "jan_2026.csv"] {
            assert_eq!(month_and_number(name), None, "{name}");
        }
        let month = |name| month_in_format(name, "%b%y").map(|day| day.to_string());
        assert_eq!(month("Prices_Feb-26.xlsx").as_deref(), Some("2026-02-01"));
        assert_eq!(month("Prices_Sept26.xlsx").as_deref(), Some("2026-09-01"));
        assert_eq!(month("Prices_June26.xlsx").as_deref(), Some("2026-06-01"));
        assert!(["p_05Jan26.csv", "p_Q1-26.csv", "FY26Q1.csv"].into_iter().all(hints_at_period));
        assert!(!["faq1_v2.csv", "q1.csv", "january.csv"].into_iter().any(hints_at_period));
        assert_eq!(month("Prices_Feb2026.xlsx"), None);
    }

    #[test]
    fn only_a_name_that_leaves_no_doubt_has_a_period() {
        for (name, start) in [
            ("prices_2026-02.xlsx", Some("2026-02-01")),
            ("Price List February 2026.xlsx", Some("2026-02-01")),
            ("2026_feb.csv.gz", Some("2026-02-01")),
            ("Prices_2026Q3.xlsx", Some("2026-07-01")),
            ("Q1 2026.csv", Some("2026-01-01")),
            ("2026-02", None),
            ("part_2026_02.csv", None),
            ("c_202602.csv", None),
            ("c_2026-13.csv", None),
            ("c_2026-02_v2.csv", None),
            ("c_2026-02.14.csv", None),
            ("summary_2026.csv", None),
            ("faq1_2026.csv", None),
            ("jan-mar 2026.csv", None),
        ] {
            assert_eq!(start_of_period(name).map(|day| day.to_string()).as_deref(), start, "{name}");
        }
    }
}
