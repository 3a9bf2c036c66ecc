//! Reads integers, floats and decimals.
//!
//! They may have a decimal comma or separators between thousands, or be in Kafka Connect's binary form.
//! A value that could mean two numbers, or that its type cannot hold, is refused.

use std::borrow::Cow;
use std::str::FromStr;

use arrow::datatypes::i256;
use base64::Engine;

use super::{Dialect, Value, is_not};
use crate::error::{Error, Result};
use crate::model::number::{MAX_DIGITS, Number, exact_double};
use crate::model::types::Spelling;

const SIGNS: [char; 2] = ['-', '+'];
/// A wide decimal is written out in full, so a huge scale would make a huge text.
const WIDE_SCALE_LIMIT: u32 = 1000;

impl Dialect {
    pub fn integer(&self, value: &Value, bits: u8) -> Result<i64> {
        let number = if let Some(number) = value.integer() {
            i128::from(number)
        } else if let Value::Bool(flag) = value {
            i128::from(*flag)
        } else {
            let whole =
                Number::parse(&self.plain_number(value)?).and_then(|number| number.fit(MAX_DIGITS, 0));
            whole.ok_or_else(|| is_not("a whole number"))?
        };
        let limit = 1_i128 << (bits - 1);
        if !(-limit..limit).contains(&number) {
            return Err(Error::input(format!("does not fit in {bits} bits"))
                .with_hint("declare bigint or decimal(38,0) in `types`"));
        }
        Ok(number as i64)
    }

    /// Reads the value with the precision of `F`.
    pub fn float<F: FromStr + Into<f64>>(&self, value: &Value) -> Result<f64> {
        let text = self.plain_number(value)?;
        let number: f64 = text.parse::<F>().map_err(|_| is_not("a number"))?.into();
        if (number == 0.0 || number.is_infinite()) && has_significant_digit(&text) {
            return Err(Error::input("is outside the range of its type")
                .with_hint("declare double or string in `types`"));
        }
        if let Ok(whole) = text.parse::<i128>()
            && whole != number as i128
            && exact_double(&text) != Some(number)
        {
            return Err(Error::input("is a whole number that its type would round")
                .with_hint("declare bigint or decimal in `types`"));
        }
        Ok(number)
    }

    /// The unscaled value of a `decimal(precision, scale)`.
    pub fn decimal(
        &self,
        value: &Value,
        precision: u8,
        scale: u8,
        spelling: Option<Spelling>,
    ) -> Result<i128> {
        let target = DecimalType { precision, scale };
        let unscaled = match value {
            Value::Text(text) if spelling == Some(Spelling::Base64) => target.read_base64(text),
            Value::Text(text) if spelling.is_none() && self.connect_time_unit.is_some() => {
                target.read_either(text)
            }
            Value::Json(json) => target.read_variable_scale(json),
            Value::Text(text) if text == "NaN" => Err(DecimalError::NaN),
            _ => target.read_digits(&self.plain_number(value)?),
        };
        unscaled.map_err(|error| target.explain(error, value))
    }

    /// A decimal of any size as text, without trailing zeros so that equal numbers stay equal.
    pub fn wide_decimal(&self, value: &Value, scale: Option<i32>) -> Result<String> {
        let decimal = match value {
            Value::Json(json) => WideDecimal::from_variable_scale(json),
            Value::Text(text) if let Some(scale) = scale => WideDecimal::from_base64(text, scale),
            _ => return wide_decimal_from_digits(&self.plain_number(value)?),
        };
        match decimal {
            Some(decimal) if decimal.scale.unsigned_abs() < WIDE_SCALE_LIMIT => Ok(decimal.to_digits()),
            _ => Err(is_not("a decimal of up to 76 digits")),
        }
    }

    /// The number with a point before its fraction and nothing between its thousands.
    fn plain_number<'a>(&self, value: &'a Value) -> Result<Cow<'a, str>> {
        let Value::Text(text) = value else { return Ok(value.text().into()) };
        let text = text.trim();
        // Only the last point or comma can start a fraction.
        let Some(mark_index) = text.rfind(['.', ',']).or_else(|| text.rfind(is_separator)) else {
            return Ok(text.into());
        };
        let mark = text[mark_index..].chars().next().unwrap_or('.');
        let before_mark = text[..mark_index].trim_start_matches(SIGNS);
        let is_only_separator = !before_mark.contains(is_separator);

        let has_three_digits_after = text.len() - mark_index == 4;
        let could_be_thousands = has_three_digits_after && is_only_separator && is_first_group(before_mark);
        if could_be_thousands && self.is_ambiguous(mark) {
            return Err(ambiguous_mark(mark));
        }
        let starts_fraction = match self.decimal_mark {
            Some(decimal_mark) => mark == decimal_mark,
            None => matches!(mark, '.' | ',') && !before_mark.contains(mark),
        };
        if !starts_fraction {
            return Ok(join_digits(text, "")?.into());
        }
        if mark == '.' && is_only_separator {
            return Ok(text.into());
        }
        Ok(join_digits(&text[..mark_index], &text[mark_index + 1..])?.into())
    }

    /// Whether `mark` could start a fraction just as well as separate thousands.
    fn is_ambiguous(&self, mark: char) -> bool {
        self.decimal_mark.is_none() && (mark == ',' || (mark == '.' && self.point_is_ambiguous))
    }
}

fn is_separator(c: char) -> bool {
    matches!(c, '.' | ',' | ' ' | '\'' | '\u{a0}' | '\u{202f}')
}

/// Whether `digits` could stand before the first separator of thousands.
fn is_first_group(digits: &str) -> bool {
    (1..=3).contains(&digits.len()) && !digits.starts_with('0')
}

/// Drops the separators in `whole`, which must set off groups of three digits.
fn join_digits(whole: &str, fraction: &str) -> Result<String> {
    let groups: Vec<_> = whole.split(is_separator).collect();
    let is_well_grouped = groups.len() == 1
        || (is_first_group(groups[0].trim_start_matches(SIGNS))
            && groups[1..].iter().all(|group| group.len() == 3));
    if !is_well_grouped {
        return Err(is_not("a number"));
    }
    Ok(format!("{}.{fraction}", groups.concat()))
}

fn ambiguous_mark(mark: char) -> Error {
    Error::input(format!("could have a fraction after its \"{mark}\", or thousands before it")).with_hint(
        "say which mark starts the fraction: csv = { decimal = \",\" } or csv = { decimal = \".\" }",
    )
}

fn has_significant_digit(number: &str) -> bool {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.contains(|c| matches!(c, '1'..='9'))
}

#[derive(Clone, Copy)]
struct DecimalType {
    precision: u8,
    scale: u8,
}

/// Cheaper to make than an [`Error`], which matters where two spellings are tried.
#[derive(Clone, Copy)]
enum DecimalError {
    Malformed,
    NaN,
    DoesNotFit,
    AmbiguousSpelling,
}

impl DecimalType {
    fn read_digits(self, text: &str) -> Result<i128, DecimalError> {
        let number = Number::parse(text).ok_or(DecimalError::Malformed)?;
        number.fit(self.precision, self.scale).ok_or(DecimalError::DoesNotFit)
    }

    fn read_base64(self, text: &str) -> Result<i128, DecimalError> {
        match integer_from_base64(text).and_then(i256::to_i128) {
            Some(unscaled) if unscaled.unsigned_abs() < 10_u128.pow(self.precision.into()) => Ok(unscaled),
            _ => Err(DecimalError::DoesNotFit),
        }
    }

    /// Debezium sends base64 or digits, depending on its `decimal.handling.mode`.
    fn read_either(self, text: &str) -> Result<i128, DecimalError> {
        let Ok(unscaled) = self.read_base64(text) else { return self.read_digits(text) };
        // With a scale, a decimal in digits has a point, which base64 never has.
        if self.scale == 0 && self.read_digits(text).is_ok() {
            return Err(DecimalError::AmbiguousSpelling);
        }
        Ok(unscaled)
    }

    fn read_variable_scale(self, json: &str) -> Result<i128, DecimalError> {
        let decimal = WideDecimal::from_variable_scale(json).ok_or(DecimalError::Malformed)?;
        self.read_digits(&format!("{}e{}", decimal.unscaled, -i64::from(decimal.scale)))
    }

    fn explain(self, error: DecimalError, value: &Value) -> Error {
        let Self { precision, scale } = self;
        match error {
            DecimalError::Malformed if value.text().len() > usize::from(MAX_DIGITS) => {
                is_not("a number of up to 38 digits")
            }
            DecimalError::Malformed => is_not("a number"),
            DecimalError::NaN => {
                is_not("a number").with_hint("to read it as NULL, add csv = { null = \"NaN\" } to the feed")
            }
            DecimalError::DoesNotFit => Error::input(format!("does not fit decimal({precision},{scale})"))
                .with_hint("declare more digits in `types`"),
            DecimalError::AmbiguousSpelling => Error::input("could be digits or base64").with_hint(format!(
                "declare \"decimal({precision},0) as base64\", or \"decimal({precision},0) as text\""
            )),
        }
    }
}

/// A decimal in Kafka Connect's binary form, which may be too large for Delta's.
struct WideDecimal {
    unscaled: i256,
    scale: i32,
}

impl WideDecimal {
    fn from_base64(text: &str, scale: i32) -> Option<Self> {
        Some(Self { unscaled: integer_from_base64(text)?, scale })
    }

    /// Debezium's `{"scale": 2, "value": "B88="}`.
    fn from_variable_scale(json: &str) -> Option<Self> {
        #[derive(serde::Deserialize)]
        struct VariableScaleDecimal<'a> {
            scale: i32,
            #[serde(borrow)]
            value: Cow<'a, str>,
        }
        let decimal: VariableScaleDecimal = serde_json::from_str(json).ok()?;
        Self::from_base64(&decimal.value, decimal.scale)
    }

    fn to_digits(&self) -> String {
        let sign = if self.unscaled.is_negative() { "-" } else { "" };
        let unscaled = self.unscaled.to_string();
        let magnitude = unscaled.trim_start_matches('-');
        // A negative scale stands for zeros before the point.
        let zeros = "0".repeat(self.scale.min(0).unsigned_abs() as usize);
        let fraction_length = self.scale.max(0) as usize;
        let digits = format!("{magnitude:0>width$}{zeros}", width = fraction_length + 1);
        let (whole, fraction) = digits.split_at(digits.len() - fraction_length);
        trim_fraction(&format!("{sign}{whole}.{fraction}")).into()
    }
}

fn wide_decimal_from_digits(text: &str) -> Result<String> {
    if let Some(number) = Number::parse(text) {
        return Ok(number.to_string());
    }
    // One with too many digits for that is kept as it is written.
    if text.parse::<f64>().is_err() || text.contains(['e', 'E']) {
        return Err(is_not("a number"));
    }
    Ok(trim_fraction(text).into())
}

/// Drops the zeros at the end of a fraction, and the point if nothing follows it.
fn trim_fraction(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// The bytes are a big-endian integer in two's complement.
fn integer_from_base64(text: &str) -> Option<i256> {
    let bytes = base64::prelude::BASE64_STANDARD.decode(text).ok()?;
    let sign_extension = if *bytes.first()? < 0x80 { 0 } else { 0xFF };
    let mut wide = [sign_extension; 32];
    let start = wide.len().checked_sub(bytes.len())?;
    wide[start..].copy_from_slice(&bytes);
    Some(i256::from_be_bytes(wide))
}

/// A position in PostgreSQL's log, such as `16/B374D848`.
pub fn parse_lsn(text: &str) -> Option<i64> {
    let (high, low) = text.split_once('/')?;
    let high = i32::from_str_radix(high, 16).ok()?;
    let low = u32::from_str_radix(low, 16).ok()?;
    Some((i64::from(high) << 32) | i64::from(low))
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit;

    use super::*;

    #[test]
    fn separators_are_read_where_they_are_clear() {
        let read = |dialect: &Dialect, text: &str| dialect.float::<f64>(&Value::Text(text.into())).ok();
        let unset = Dialect::default();
        for (text, number) in [
            ("1,5", 1.5),
            ("1.234,5", 1234.5),
            ("-1,234.5", -1234.5),
            ("1 234", 1234.0),
            ("0,125", 0.125),
            ("1.234", 1.234),
            ("1,234,567", 1234567.0),
        ] {
            assert_eq!(read(&unset, text), Some(number), "{text}");
        }
        for text in ["1,234", "1,2,3", "12 34", "1e999"] {
            assert_eq!(read(&unset, text), None, "{text}");
        }
        assert_eq!(read(&Dialect { point_is_ambiguous: true, ..unset.clone() }, "1.234"), None);

        let comma = Dialect { decimal_mark: Some(','), ..unset };
        assert_eq!(read(&comma, "1.234"), Some(1234.0));
        assert_eq!(read(&comma, "1,234"), Some(1.234));
        assert_eq!(read(&comma, "1.5"), None);
    }

    #[test]
    fn connect_decimals_are_exact() {
        let connect = Dialect { connect_time_unit: Some(TimeUnit::Microsecond), ..Dialect::default() };
        let read = |text: &str, scale| connect.decimal(&Value::Text(text.into()), 12, scale, None).ok();
        assert_eq!(read("B88=", 2), Some(1999));
        assert_eq!(read("/2o=", 2), Some(-150));
        assert_eq!(read("19.99", 2), Some(1999));
        assert_eq!(read("1234", 0), None);

        let wide = connect.wide_decimal(&Value::Json(r#"{"scale":6,"value":"nA=="}"#), None);
        assert_eq!(wide.unwrap(), "-0.0001");
    }
}
