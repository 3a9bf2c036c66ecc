//! A time that an option names, such as `open_end`.

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::model::time::{format_micros, parse_instant};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub enum FixedTime {
    /// Microseconds since 1970.
    Instant(i64),
    /// For a feed that counts validity in its sequence.
    Number(i64),
}

impl FixedTime {
    pub fn value(self) -> i64 {
        match self {
            Self::Instant(value) | Self::Number(value) => value,
        }
    }

    /// Refuses a time where validity is counted in numbers, and the other way round.
    pub(super) fn check_axis(self, option: &str, axis: &DataType) -> Result<()> {
        let counts_in_numbers = *axis == DataType::Int64;
        match self {
            Self::Instant(_) if counts_in_numbers => Err(Error::usage(format!(
                "`{option}` is a time, and the feed counts validity in its sequence"
            ))
            .with_hint("give a whole number")),
            Self::Number(_) if !counts_in_numbers => {
                Err(Error::usage(format!("`{option}` is a number, and the feed counts validity in time"))
                    .with_hint("give a date, such as 1900-01-01 or 9999-12-31"))
            }
            _ => Ok(()),
        }
    }
}

impl std::fmt::Display for FixedTime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Instant(micros) => f.write_str(&format_micros(micros)),
            Self::Number(number) => write!(f, "{number}"),
        }
    }
}

/// As a table's state has it, and as messages about changed rules show it.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Written {
    Instant(String),
    Number(i64),
}

impl From<FixedTime> for Written {
    fn from(time: FixedTime) -> Self {
        match time {
            FixedTime::Instant(micros) => Self::Instant(format_micros(micros)),
            FixedTime::Number(number) => Self::Number(number),
        }
    }
}

impl TryFrom<Written> for FixedTime {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self> {
        Ok(match written {
            Written::Instant(text) => Self::Instant(parse_instant(&text, None, chrono_tz::UTC)?),
            Written::Number(number) => Self::Number(number),
        })
    }
}
