//! How an existing history writes the end of a version.

use chrono::{DateTime, Days, NaiveTime};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};

use crate::model::time::MICROS_PER_DAY;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum HistoryEnds {
    /// The first instant at which it no longer holds.
    Exclusive,
    /// The last unit of time in which it holds.
    Inclusive(EndUnit),
    /// The history is read only to find that out. Each version lasts a microsecond longer, so that none is empty.
    Unknown,
}

impl HistoryEnds {
    /// The first instant after a version with this `end`.
    pub(super) fn exclusive(self, end: i64, zone: Tz) -> i64 {
        match self {
            Self::Exclusive => end,
            Self::Inclusive(unit) => unit.after(end, zone),
            Self::Unknown => end.saturating_add(1),
        }
    }

    /// The end that the history has, given what it was read as while that was [`Unknown`](Self::Unknown).
    pub fn as_written(end: i64) -> i64 {
        end - 1
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum EndUnit {
    Day,
    Second,
    Millisecond,
    /// Also one number of a sequence.
    Microsecond,
    /// The step of SQL Server's `datetime`, whose days end at 23:59:59.997.
    ThreeMilliseconds,
}

impl EndUnit {
    pub const ALL: [Self; 5] =
        [Self::Day, Self::Second, Self::Millisecond, Self::Microsecond, Self::ThreeMilliseconds];

    fn micros(self) -> i64 {
        match self {
            Self::Day => MICROS_PER_DAY,
            Self::Second => 1_000_000,
            Self::Millisecond => 1_000,
            Self::Microsecond => 1,
            Self::ThreeMilliseconds => 3_000,
        }
    }

    /// One unit later. A day in `zone` may have 23 or 25 hours.
    pub fn after(self, time: i64, zone: Tz) -> i64 {
        if self == Self::Day
            && let Some(next) = local_time(time, zone).and_then(|time| time.checked_add_days(Days::new(1)))
        {
            return next.timestamp_micros();
        }
        time.saturating_add(self.micros())
    }

    /// Whether `time` has no finer part than this.
    pub fn divides(self, time: i64, zone: Tz) -> bool {
        match self {
            Self::Day => local_time(time, zone).is_some_and(|time| time.time() == NaiveTime::MIN),
            _ => time % self.micros() == 0,
        }
    }
}

fn local_time(time: i64, zone: Tz) -> Option<DateTime<Tz>> {
    Some(DateTime::from_timestamp_micros(time)?.with_timezone(&zone))
}
