//! Finds the type of a `sequence` column that comes as text and has none declared.
//!
//! As text, 10 would sort before 9. So the column is read as numbers, PostgreSQL log positions or times,
//! whichever its first readable value is.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, Int64Builder, NullArray, StringArray};

use crate::error::{Error, Result};
use crate::format::convert::{Converter, INSTANT};
use crate::format::scalar::parse_lsn;
use crate::model::number::{MAX_DIGITS, Number};
use crate::model::time::ParsedTime;
use crate::model::types::{ColumnType, toml_key};

/// A column that is not text stays as it is.
pub fn parse_sequence_column(converter: &mut Converter, array: &ArrayRef) -> Result<ArrayRef> {
    let Some(texts) = array.as_string_opt::<i32>() else { return Ok(array.clone()) };
    if texts.null_count() == texts.len() {
        return Ok(Arc::new(NullArray::new(texts.len())));
    }
    if let Some(integers) = parse_plain_integers(texts) {
        return Ok(Arc::new(integers));
    }

    let earlier_problems = converter.bad.len();
    let date_format = converter.dialect.date_format.as_deref();
    let kind = trimmed_values(texts).find_map(|text| SequenceKind::of(text, date_format));
    let parsed = match kind.unwrap_or(SequenceKind::Time) {
        SequenceKind::Number => converter.convert(array, &number_type(texts))?,
        SequenceKind::Lsn => parse_lsns(converter, array),
        SequenceKind::Time => converter.convert(array, &INSTANT)?,
    };
    for (_, problem) in &mut converter.bad[earlier_problems..] {
        problem.error = suggest_ordering_as_text(converter.name, &problem.error);
    }
    Ok(parsed)
}

enum SequenceKind {
    Number,
    Lsn,
    Time,
}

impl SequenceKind {
    fn of(text: &str, date_format: Option<&str>) -> Option<Self> {
        if text.parse::<f64>().is_ok() {
            Some(Self::Number)
        } else if parse_lsn(text).is_some() {
            Some(Self::Lsn)
        } else if ParsedTime::parse(text, date_format).is_ok() {
            Some(Self::Time)
        } else {
            None
        }
    }
}

fn trimmed_values(texts: &StringArray) -> impl Iterator<Item = &str> {
    texts.iter().flatten().map(str::trim)
}

/// The commonest case, in one pass. `None` if any value is something else.
fn parse_plain_integers(texts: &StringArray) -> Option<Int64Array> {
    texts.iter().map(|text| text.map(str::parse::<i64>).transpose()).collect::<Result<_, _>>().ok()
}

/// The type that holds every number among the `texts` exactly.
fn number_type(texts: &StringArray) -> ColumnType {
    let numbers = || trimmed_values(texts).filter_map(Number::parse);
    let scale = numbers().map(|number| number.scale).max().unwrap_or(0);
    if scale == 0 && numbers().all(|number| i64::try_from(number.unscaled).is_ok()) {
        return ColumnType::Integer(64);
    }
    ColumnType::Decimal { precision: MAX_DIGITS, scale, spelling: None }
}

fn parse_lsns(converter: &mut Converter, texts: &ArrayRef) -> ArrayRef {
    let mut lsns = Int64Builder::with_capacity(texts.len());
    for (row, text) in texts.as_string::<i32>().iter().enumerate() {
        let lsn = text.map(str::trim).and_then(parse_lsn);
        if text.is_some() && lsn.is_none() {
            let error = Error::input("is not a log position, as the column's first value is");
            converter.reject(texts, row, error);
        }
        lsns.append_option(lsn);
    }
    Arc::new(lsns.finish())
}

fn suggest_ordering_as_text(name: &str, error: &Error) -> Error {
    let key = toml_key(name);
    let earlier_hint = error.hint().unwrap_or("correct the value");
    error.clone().with_hint(format!(
        "a sequence is numbers or times. To order this one as text, add types = {{ {key} = \"string\" }}; \
         otherwise {earlier_hint}"
    ))
}
