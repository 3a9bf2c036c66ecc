//! How are dates, fractions and NULL written? These are the options in `csv`.
//!
//! An option is proposed only if some value shows it beyond doubt, and no other column contradicts it.

use itertools::Itertools;

use super::types::{could_be_numbers, is_named_as_label};
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::SampleTable;
use crate::config::{Csv, Feed};
use crate::error::{Error, Result};
use crate::load::extract_time_in_name;
use crate::model::names::Names;
use crate::model::number::has_leading_zero;
use crate::model::time::ParsedTime;

const DATE_FORMATS: [&str; 7] =
    ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%y"];
/// These may be real values in another column, as NA is for Namibia.
const DOUBTFUL_NULL_MARKERS: [&str; 7] = ["NA", "N/A", "n/a", "NaN", "nan", "None", "-"];
/// What databases write for NULL.
const NULL_MARKERS: [&str; 5] = ["NULL", "null", "\\N", "(null)", "#N/A"];
/// So many values show whether a column is mostly numbers.
const TRIED_VALUES: usize = 100;

/// The marker that stands among the numbers or times of some column, or fills one.
pub fn null_marker(table: &SampleTable) -> Option<Names> {
    let is_number_or_time = |text: &str| {
        text.replace(',', ".").parse::<f64>().is_ok()
            || ParsedTime::parse(text, None).is_ok()
            || DATE_FORMATS.iter().any(|format| ParsedTime::parse(text, Some(format)).is_ok())
    };
    let marker_in = |column: &SampleColumn| {
        let marker =
            column.texts().find_map(|text| NULL_MARKERS.into_iter().find(|marker| *marker == text))?;
        let is_null = marker == "\\N" || column.texts().all(|text| text == marker || is_number_or_time(text));
        if is_null { Some(marker) } else { None }
    };
    let marker = table.columns.iter().find_map(marker_in)?;
    Some(Names(vec![marker.into()]))
}

/// The format of the columns that only one format fits, if they all have the same.
pub fn date_format(table: &SampleTable) -> Option<String> {
    let mut certain =
        table.columns.iter().filter_map(|column| fitting_date_formats(column).into_iter().exactly_one().ok());
    certain.all_equal_value().ok().or_else(|| date_format_of_names(table)).map(str::to_owned)
}

/// The only order of day and month in which every file's name has a date, if the names need one.
fn date_format_of_names(table: &SampleTable) -> Option<&'static str> {
    let fits = |format: &&str| {
        let feed =
            Feed { csv: Csv { date_format: Some((*format).into()), ..Csv::default() }, ..Feed::default() };
        table.deliveries.iter().all(|delivery| extract_time_in_name(delivery.name, &feed).is_some())
    };
    ["%d.%m.%Y", "%m.%d.%Y"].into_iter().filter(fits).exactly_one().ok()
}

/// The mark that starts a fraction, if some column has a value such as 1,234 and another value that settles it.
pub fn decimal_mark(table: &SampleTable) -> Option<char> {
    let numbers: Vec<_> =
        table.columns.iter().filter(|column| could_be_numbers(column) && !could_be_lists(column)).collect();
    if !numbers.iter().any(|column| !column.reads_as("double") && fitting_marks(column).len() == 1) {
        return None;
    }
    let mut certain =
        numbers.iter().filter_map(|column| fitting_marks(column).into_iter().exactly_one().ok());
    certain.all_equal_value().ok()
}

/// Whether a value such as `2,4` may be a list. Where commas also part the cells, few fractions have one.
pub fn could_be_lists(column: &SampleColumn) -> bool {
    let has_decimal_comma =
        |text: &&str| text.rsplit_once(',').is_some_and(|(_, end)| end.len() != 3 && !end.contains('.'));
    let with_comma = column.texts().filter(has_decimal_comma).count();
    !column.sample.point_is_ambiguous && with_comma > 0 && 2 * with_comma <= column.texts().count()
}

pub fn is_day_or_month_open(column: &SampleColumn) -> bool {
    !fitting_date_formats(column).is_empty()
}

/// Fails if the column, which is to date the changes, leaves the order of day and month open.
pub fn check_day_and_month(column: &SampleColumn) -> Result<()> {
    let formats = fitting_date_formats(column);
    if formats.is_empty() {
        return Ok(());
    }
    let options = formats.iter().map(|format| format!("--date-format {format:?}")).join(" or ");
    Err(Error::usage(format!(
        "the sample does not show which number in `{}` is the day and which the month",
        column.source_name
    ))
    .with_hint(format!("say so with {options}")))
}

/// Why a column that looks like dates or numbers stays text.
pub fn doubt_about_text(column: &SampleColumn) -> Option<String> {
    let name = &column.source_name;
    if is_day_or_month_open(column) {
        return Some(format!(
            "`{name}` stays text, since its day and month could be either way round; --date-format settles it"
        ));
    }
    let has_marks = column.texts().any(|text| text.contains([',', '.']));
    let is_open = could_be_lists(column) || !column.reads_as("double");
    if could_be_numbers(column) && has_marks && is_open && !fitting_marks(column).is_empty() {
        return Some(format!(
            "`{name}` stays text, since its commas or points can be read in two ways; give it a type along with `csv.decimal`"
        ));
    }
    let stray = stray_value(column)?;
    Some(format!(
        "`{name}` stays text, since it has {stray:?} among its numbers or dates; if that means NULL, give it a type along with `csv.null`"
    ))
}

/// The first value that is no number or date, in a column that otherwise has those.
fn stray_value<'c>(column: &'c SampleColumn) -> Option<&'c str> {
    if is_named_as_label(column) || !column.sample.is_csv {
        return None;
    }
    let is_plain_number =
        |text: &str| text.parse::<f64>().is_ok_and(f64::is_finite) && !has_leading_zero(text);
    let date_format = column.sample.feed.csv.date_format.as_deref();
    let is_typed = |text: &&str| is_plain_number(text) || ParsedTime::parse(text, date_format).is_ok();
    let first: Vec<_> =
        column.texts().filter(|text| !DOUBTFUL_NULL_MARKERS.contains(text)).take(TRIED_VALUES).collect();
    if 2 * first.iter().filter(|text| is_typed(text)).count() <= first.len() {
        return None;
    }
    column.texts().find(|text| !is_typed(text) && !has_leading_zero(text))
}

/// The formats with day or month first that fit every value. Empty if the sample's options read them already.
fn fitting_date_formats(column: &SampleColumn) -> Vec<&'static str> {
    if !column.could_spell_dates() || column.reads_as("timestamp") {
        return Vec::new();
    }
    let fits = |format: &&str| {
        column.reads_with(&Csv { date_format: Some((*format).into()), ..Csv::default() }, "timestamp")
    };
    DATE_FORMATS.into_iter().filter(fits).collect()
}

fn fitting_marks(column: &SampleColumn) -> Vec<char> {
    if !column.texts().any(|text| text.contains([',', '.'])) {
        return Vec::new();
    }
    let fits = |mark: &char| column.reads_with(&Csv { decimal: Some(*mark), ..Csv::default() }, "double");
    ['.', ','].into_iter().filter(fits).collect()
}
