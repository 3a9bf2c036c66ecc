//! Which format are the files in, and which of their records are rows?
//!
//! The sample is read with the options known so far. Whenever it shows that another is needed, it is read again.

use super::{spelling, wrapper};
use crate::authoring::init::InitOptions;
use crate::authoring::sample_table::SampleTable;
use crate::config::{Csv, Feed, Format};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{FileSample, condition_in_hint};
use crate::model::names::Names;
use crate::model::time::ParsedTime;
use crate::source::SourceFile;

/// A file has only a few lines of totals and trailers. More of them are bad rows.
const MAX_TRAILERS: usize = 5;

/// The sample's `feed` has the options that it takes to read the files.
pub fn read_sample(
    files: &[SourceFile],
    options: &InitOptions,
    doubts: &mut Vec<String>,
) -> Result<FileSample> {
    let mut sample = read_past_trailers(files, given_options(files, options), doubts)?;
    while let Some(feed) = better_options(&SampleTable::new(&sample, files)?, doubts)? {
        drop(sample);
        sample = read_past_trailers(files, feed, doubts)?;
    }

    // These do not change how the files are parsed.
    let table = SampleTable::new(&sample, files)?;
    let date_format = options.date_format.clone().or_else(|| spelling::date_format(&table));
    let decimal = spelling::decimal_mark(&table);
    sample.feed.csv.date_format = date_format;
    sample.feed.csv.decimal = decimal;
    Ok(sample)
}

fn given_options(files: &[SourceFile], options: &InitOptions) -> Feed {
    // The header is the row that names the key. Where no row does, `columns` stands in for it.
    let in_header = if options.columns.is_empty() { &options.key } else { &options.columns };
    let mut feed = Feed {
        key: Names(in_header.iter().map(|name| name.trim().to_owned()).collect()),
        sheet: options.sheet.clone(),
        csv: Csv {
            columns: Names(options.columns.clone()),
            date_format: options.date_format.clone(),
            encoding: options.encoding.clone(),
            ..Csv::default()
        },
        ..Feed::default()
    };
    if files.iter().any(has_dms_load_name) {
        feed.format = Some(Format::Dms);
    }
    feed
}

/// Follows the reader's hints about totals, trailers and escaped quotes.
fn read_past_trailers(files: &[SourceFile], mut feed: Feed, doubts: &mut Vec<String>) -> Result<FileSample> {
    let mut trailers = 0;
    loop {
        let error = match FileSample::read(files, feed.clone()) {
            Ok(sample) => return Ok(sample),
            Err(error) => error,
        };
        if let Some(condition) = condition_in_hint(&error)
            && !condition.contains("${")
            && error.message().contains("total or trailer")
            && trailers < MAX_TRAILERS
        {
            trailers += 1;
            feed.filter = Some(condition.as_str().into());
            doubts.push(format!("{}, so `where` passes over it", error.message()));
        } else if hints_at(&error, "csv.escape") && feed.csv.escape.is_none() {
            feed.csv.escape = Some('\\');
        } else {
            return Err(with_hint_for_init(error));
        }
    }
}

fn hints_at(error: &Error, option: &str) -> bool {
    error.hint().is_some_and(|hint| hint.contains(option))
}

/// The reader's hints name options of a configuration, and there is none yet.
fn with_hint_for_init(error: Error) -> Error {
    if hints_at(&error, "sheet = ") {
        error.of_kind(ErrorKind::Usage).with_hint("name one with --sheet")
    } else if hints_at(&error, "date_format") {
        error.with_hint("say how dates are written, such as --date-format \"%d/%m/%Y\"")
    } else if let Some(hint) =
        error.hint().filter(|hint| hint.contains("csv = { null") || hint.contains("`types`"))
    {
        let hint = format!(
            "{hint}; to get a configuration to set that in, run `scd init` on a sample without this record"
        );
        error.with_hint(hint)
    } else {
        error
    }
}

/// The sample's options with one more, if it calls for one.
fn better_options(table: &SampleTable, doubts: &mut Vec<String>) -> Result<Option<Feed>> {
    let sample = table.sample;
    let feed = sample.feed.clone();
    if let [first, _, ..] = &sample.tables[..]
        && feed.table.is_none()
    {
        doubts.push(format!(
            "the sample mixes tables, and only {first} is taken; give each of the others a feed of its own"
        ));
        return Ok(Some(Feed { table: Some(first.as_str().into()), ..feed }));
    }
    if sample.is_csv && feed.csv.columns.is_empty() {
        check_header(table)?;
    }
    if feed.format() == Format::Rows
        && let Some(format) = format_by_columns(table)
    {
        return Ok(Some(Feed { format: Some(format), ..feed }));
    }
    if sample.is_csv
        && feed.csv.null.is_none()
        && let Some(marker) = spelling::null_marker(table)
    {
        return Ok(Some(Feed { csv: Csv { null: Some(marker), ..feed.csv.clone() }, ..feed }));
    }
    wrapper::unwrap(table, doubts)
}

/// DMS names its full load like `LOAD0000000A.csv`.
fn has_dms_load_name(file: &SourceFile) -> bool {
    let name = file.plain_name();
    let counter = name.split('.').next().and_then(|stem| stem.strip_prefix("load0"));
    counter.is_some_and(|digits| digits.len() == 7 && digits.chars().all(|c| c.is_ascii_hexdigit()))
}

/// DMS names its changes like `20260301-093000123.csv`.
fn has_dms_change_name(file: &SourceFile) -> bool {
    let name = file.plain_name();
    let stem = name.split('.').next().unwrap_or_default();
    chrono::NaiveDateTime::parse_from_str(stem, "%Y%m%d-%H%M%S%3f").is_ok()
}

/// Some change formats look like plain rows, but for a column of their own. So does Debezium in Parquet or Avro.
fn format_by_columns(table: &SampleTable) -> Option<Format> {
    let has = |name| table.column(name).is_some();
    let mut files = table.deliveries.iter().flat_map(|delivery| &delivery.files);
    let is_debezium = has("__op") || has("__deleted") || (has("op") && has("source") && has("after"));
    if has("__$operation") {
        Some(Format::SqlServer)
    } else if has("A_ENTTYP") || has("DM_OPERATION_TYPE") {
        Some(Format::Iidr)
    } else if has("AR_H_CHANGE_SEQ") || (has("Op") && files.all(|file| has_dms_change_name(file))) {
        Some(Format::Dms)
    } else if !table.sample.is_csv && is_debezium {
        Some(Format::Debezium)
    } else {
        None
    }
}

/// Fails if the first row is data. A table may have years or months for names, but not for its first column.
fn check_header(table: &SampleTable) -> Result<()> {
    let is_value =
        |name: &str| name.parse::<f64>().is_ok_and(f64::is_finite) || ParsedTime::parse(name, None).is_ok();
    let names: Vec<_> = table.columns.iter().map(|column| column.source_name.as_str()).collect();
    let has_values = match names[..] {
        ["I" | "U" | "D", ..] => true,
        [first, ..] if is_value(first) => true,
        // The values below a date that is a name are no dates.
        _ => table.columns.iter().any(|column| is_value(&column.source_name) && column.holds_times()),
    };
    if !has_values {
        return Ok(());
    }
    let shown = names[..names.len().min(5)].join(", ");
    Err(Error::usage(format!("the sample seems to have no header: its first row starts with {shown}"))
        .with_hint("name its columns with --columns, such as --columns id,name,city; for DMS, leave out Op"))
}
