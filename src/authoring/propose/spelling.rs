//! How are dates, fractions and NULL written? These are the options in `csv`.
//!
//! An option is proposed only if some value shows it beyond doubt, and no other column contradicts it.

use itertools::Itertools;

use super::types::could_be_numbers;
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::SampleTable;
use crate::config::Csv;
use crate::error::{Error, Result};
use crate::model::names::Names;
use crate::model::time::ParsedTime;

const DATE_FORMATS: [&str; 7] =
    ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m.%d.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%y"];
/// These may be real values in another column, as NA is for Namibia.
const DOUBTFUL_NULL_MARKERS: [&str; 7] = ["NA", "N/A", "n/a", "NaN", "nan", "None", "-"];
/// What databases write for NULL.
const NULL_MARKERS: [&str; 5] = ["NULL", "null", "\\N", "(null)", "#N/A"];

/// The marker that stands among the numbers or times of some column, or fills one.
pub fn null_marker(table: &SampleTable) -> Option<Names> {
    let is_number_or_time = |text: &str| {
        text.replace(',', ".").parse::<f64>().is_ok()
            || ParsedTime::parse(text, None).is_ok()
            || DATE_FORMATS.iter().any(|format| ParsedTime::parse(text, Some(format)).is_ok())
    };
    let stands_for_null = |marker: &str, column: &SampleColumn| {
        column.texts().any(|text| text == marker)
            && (marker == "\\N" || column.texts().all(|text| text == marker || is_number_or_time(text)))
    };
    let marker = NULL_MARKERS
        .into_iter()
        .find(|marker| table.columns.iter().any(|column| stands_for_null(marker, column)))?;
    Some(Names(vec![marker.into()]))
}

/// The format of the columns that only one format fits, if they all have the same.
pub fn date_format(table: &SampleTable) -> Option<String> {
    let mut certain =
        table.columns.iter().filter_map(|column| fitting_date_formats(column).into_iter().exactly_one().ok());
    certain.all_equal_value().ok().map(str::to_owned)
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
    let mut others = column.texts().filter(|text| !text.parse::<f64>().is_ok_and(f64::is_finite));
    if let Ok(marker) = others.all_equal_value()
        && DOUBTFUL_NULL_MARKERS.contains(&marker)
        && column.texts().any(|text| text != marker)
    {
        return Some(format!(
            "`{name}` stays text, since it has {marker:?} among its numbers; give it a type along with csv.null = {marker:?}"
        ));
    }
    let has_marks = column.texts().any(|text| text.contains([',', '.']));
    let is_open = could_be_lists(column) || !column.reads_as("double");
    if could_be_numbers(column) && has_marks && is_open && !fitting_marks(column).is_empty() {
        return Some(format!(
            "`{name}` stays text, since its commas or points can be read in two ways; give it a type along with `csv.decimal`"
        ));
    }
    None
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
