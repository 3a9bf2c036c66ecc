//! Decimal numbers, read from text without passing through a float.
//!
//! A load must never round a value silently. So each function here gives either the exact number or `None`.

use std::fmt;

/// The most digits that a Delta decimal holds.
pub const MAX_DIGITS: u8 = 38;
/// No double has more significant digits, even when it is written out in full.
const MAX_DOUBLE_DIGITS: usize = 800;

/// `unscaled / 10^scale`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Number {
    pub unscaled: i128,
    pub scale: u8,
}

impl Number {
    /// Reads `-12.50` or `1e3`, at the smallest scale that is exact. `None` past 38 digits.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = match text.split_once(['e', 'E']) {
            Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
            None => (text, 0),
        };
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let fraction = fraction.trim_end_matches('0');
        let mut unscaled: i128 = 0;
        for digit in whole.bytes().chain(fraction.bytes()) {
            if !digit.is_ascii_digit() {
                return None;
            }
            unscaled = unscaled.checked_mul(10)?.checked_add(i128::from(digit - b'0'))?;
        }
        let unscaled = if mantissa.starts_with('-') { -unscaled } else { unscaled };
        Self::new(unscaled, fraction.len() as i64 - i64::from(exponent))
    }

    /// `unscaled / 10^scale` at the smallest scale that is exact. `None` past 38 digits.
    pub fn new(mut unscaled: i128, mut scale: i64) -> Option<Self> {
        if unscaled == 0 {
            scale = 0;
        }
        while scale > 0 && unscaled % 10 == 0 {
            unscaled /= 10;
            scale -= 1;
        }
        if scale < 0 {
            let zeros = u32::try_from(-scale).ok()?;
            unscaled = unscaled.checked_mul(10_i128.checked_pow(zeros)?)?;
        }
        let scale = u8::try_from(scale.max(0)).ok().filter(|&scale| scale <= MAX_DIGITS)?;
        if has_at_most(MAX_DIGITS, unscaled) { Some(Self { unscaled, scale }) } else { None }
    }

    /// The unscaled value in `decimal(precision, scale)`, if nothing is lost.
    pub fn fit(self, precision: u8, scale: u8) -> Option<i128> {
        let zeros = scale.checked_sub(self.scale)?;
        let unscaled = self.unscaled.checked_mul(10_i128.pow(zeros.into()))?;
        if has_at_most(precision, unscaled) { Some(unscaled) } else { None }
    }
}

fn has_at_most(digits: u8, unscaled: i128) -> bool {
    unscaled.unsigned_abs() < 10_u128.pow(digits.into())
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale);
        let digits = format!("{:0width$}", self.unscaled.unsigned_abs(), width = scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let sign = if self.unscaled < 0 { "-" } else { "" };
        let point = if scale == 0 { "" } else { "." };
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}

/// Whether `text` is a code such as 007, which would not survive as a number.
pub fn has_leading_zero(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
}

/// The double that `text` spells, unless it has digits that a double would lose.
pub fn exact_double(text: &str) -> Option<f64> {
    let value: f64 = text.parse().ok()?;
    // Any 15 digits survive a double.
    if text.len() <= 15 && value.is_normal() {
        return Some(value);
    }
    if !value.is_finite() {
        return None;
    }
    let digits = significant_digits(text);
    if digits == significant_digits(&format!("{value:e}")) {
        return Some(value);
    }
    // Some programs print more digits than they need to, such as 0.10000000000000001 for 0.1.
    let precision = digits.len().clamp(1, MAX_DOUBLE_DIGITS) - 1;
    let printed = format!("{value:.precision$e}");
    if digits == significant_digits(&printed) { Some(value) } else { None }
}

/// The digits of the mantissa, without the zeros at either end.
fn significant_digits(text: &str) -> String {
    let mantissa = text.chars().take_while(|c| !matches!(c, 'e' | 'E'));
    let digits: String = mantissa.filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_rounded_to_fit() {
        let fit = |text, precision, scale| Number::parse(text)?.fit(precision, scale);
        assert_eq!(fit("-12.50", 4, 2), Some(-1250));
        assert_eq!(fit("1.5e2", 3, 0), Some(150));
        assert_eq!(fit("1.255", 9, 2), None);
        assert_eq!(fit("100", 4, 2), None);
        assert_eq!(fit("1e9999", 38, 0), None);
        assert_eq!(fit("-", 38, 0), None);
    }

    #[test]
    fn a_double_is_taken_only_where_it_keeps_every_digit() {
        for kept in ["0.1", "0.0", "3.140000104904175", "0.10000000000000001", "-3.4E38", "1e-300"] {
            assert_eq!(exact_double(kept), kept.parse().ok(), "{kept}");
        }
        for lost in ["3.14159265358979323846", "9007199254740993", "1e999", "1e-999"] {
            assert_eq!(exact_double(lost), None, "{lost}");
        }
    }
}
