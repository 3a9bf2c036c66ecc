//! A table's properties: Delta's own, those that a user has set, and ours, which start with `scd.`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The storage format that this version writes. It reads every earlier one.
pub const STORAGE_FORMAT: u32 = 2;
pub const FORMAT: &str = "scd.format";
pub const STATE: &str = "scd.state";
/// A checksum of the data files' names and deletion vectors, which shows whether another engine changed them.
pub const FILES: &str = "scd.files";
/// `true` from an erasure's commit until the table's earlier versions are gone.
pub const UNSCRUBBED: &str = "scd.unscrubbed";
/// The first version that an erasure has left.
pub const ERASED_BEFORE: &str = "scd.erasedBefore";
/// The files that hold the deletion vectors, as a JSON array. Clean-up learns from it what a version needs.
pub const VECTOR_FILES: &str = "scd.vectorFiles";
/// The names of the properties that `scd.toml` has set, as a JSON array.
const CONFIGURED: &str = "scd.properties";

pub const FILE_RETENTION: &str = "delta.deletedFileRetentionDuration";
pub const LOG_RETENTION: &str = "delta.logRetentionDuration";
const CHANGE_FEED: &str = "delta.enableChangeDataFeed";
const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
const LOG_CLEANUP: &str = "delta.enableExpiredLogCleanup";
const CHECKPOINT_INTERVAL: &str = "delta.checkpointInterval";

const HOUR: Duration = Duration::from_secs(3600);
pub const DELTAS_FILE_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
const DELTAS_LOG_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);
/// Each load replaces the files that it touches, so a week of them would fill the disk.
const DEFAULT_FILE_RETENTION: &str = "interval 2 hours";
/// A consumer of the change feed may be down for longer than that.
const CHANGE_FEED_FILE_RETENTION: &str = "interval 7 days";
const DEFAULT_CHECKPOINT_INTERVAL: u64 = 10;

/// Delta's properties that `scd.toml` may set. The others call for table features that we cannot write.
const SETTABLE: [(&str, ValueKind); 15] = [
    (DELETION_VECTORS, ValueKind::Boolean),
    (CHANGE_FEED, ValueKind::Boolean),
    (LOG_CLEANUP, ValueKind::Boolean),
    (FILE_RETENTION, ValueKind::Interval),
    (LOG_RETENTION, ValueKind::Interval),
    (CHECKPOINT_INTERVAL, ValueKind::Count),
    ("delta.autoOptimize.autoCompact", ValueKind::Text),
    ("delta.autoOptimize.optimizeWrite", ValueKind::Boolean),
    ("delta.checkpoint.writeStatsAsJson", ValueKind::Boolean),
    ("delta.checkpoint.writeStatsAsStruct", ValueKind::Boolean),
    ("delta.dataSkippingNumIndexedCols", ValueKind::Text),
    ("delta.dataSkippingStatsColumns", ValueKind::Text),
    ("delta.setTransactionRetentionDuration", ValueKind::Interval),
    ("delta.targetFileSize", ValueKind::Text),
    ("delta.tuneFileSizesForRewrites", ValueKind::Boolean),
];

#[derive(Clone, Copy)]
enum ValueKind {
    Boolean,
    Interval,
    Count,
    Text,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Properties(BTreeMap<String, String>);

impl<'a> FromIterator<(&'a String, &'a String)> for Properties {
    fn from_iter<T: IntoIterator<Item = (&'a String, &'a String)>>(pairs: T) -> Self {
        Self(pairs.into_iter().map(|(name, value)| (name.clone(), value.clone())).collect())
    }
}

impl Properties {
    pub(super) fn of_new_table() -> Self {
        let mut properties = Self::default();
        properties.set(CHECKPOINT_INTERVAL, DEFAULT_CHECKPOINT_INTERVAL);
        properties.set(FILE_RETENTION, DEFAULT_FILE_RETENTION);
        properties
    }

    /// Checks the `properties` of a dimension in `scd.toml`.
    pub fn from_config(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut properties = Self::default();
        for (name, value) in pairs {
            let prefix = name.split_once('.').map(|(prefix, _)| prefix.to_lowercase());
            if !matches!(prefix.as_deref(), Some("delta" | "scd")) {
                properties.set(&name, value);
                continue;
            }
            let Some(&(name, kind)) = SETTABLE.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name))
            else {
                return Err(Error::unknown("settable property", &name, SETTABLE.map(|(known, _)| known)));
            };
            let (is_valid, example) = match kind {
                ValueKind::Boolean => (matches!(&*value, "true" | "false"), "true"),
                ValueKind::Interval => (parse_interval(&value).is_some(), "\"30 days\""),
                ValueKind::Count => (value.parse::<u32>().is_ok_and(|count| count > 0), "10"),
                ValueKind::Text => (true, ""),
            };
            if !is_valid {
                return Err(Error::usage(format!("{name} cannot be {value:?}"))
                    .with_hint(format!("write it like {example}")));
            }
            properties.set(name, value);
        }
        Ok(properties)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn set(&mut self, name: &str, value: impl ToString) {
        self.0.insert(name.into(), value.to_string());
    }

    pub(super) fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn configured_names(&self) -> Vec<String> {
        self.get(CONFIGURED).and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default()
    }

    /// Sets the `configured` properties, and takes back those that were configured before and are no longer.
    pub(super) fn configure(&mut self, configured: &Self) {
        let defaults = Self::of_new_table();
        for name in self.configured_names() {
            self.0.remove(&name);
            if let Some(default) = defaults.get(&name) {
                self.set(&name, default);
            }
        }
        self.0.remove(CONFIGURED);
        if !configured.0.is_empty() {
            self.0.extend(configured.0.clone());
            self.set(CONFIGURED, serde_json::Value::from_iter(configured.0.keys().cloned()));
        }
    }

    /// Gives a table with a change feed Delta's seven days, unless a user has chosen its retention.
    pub(super) fn extend_retention_for_change_feed(&mut self) {
        let is_default = self.get(FILE_RETENTION) == Some(DEFAULT_FILE_RETENTION)
            && !self.configured_names().iter().any(|name| name == FILE_RETENTION);
        if is_default && self.has_change_feed() {
            self.set(FILE_RETENTION, CHANGE_FEED_FILE_RETENTION);
        }
    }

    pub fn has_change_feed(&self) -> bool {
        self.is_true(CHANGE_FEED)
    }

    pub fn has_deletion_vectors(&self) -> bool {
        self.is_true(DELETION_VECTORS)
    }

    pub fn set_deletion_vectors(&mut self, is_enabled: bool) {
        self.set(DELETION_VECTORS, is_enabled);
    }

    pub(super) fn set_vector_files(&mut self, names: BTreeSet<String>) {
        if names.is_empty() {
            self.0.remove(VECTOR_FILES);
        } else {
            self.set(VECTOR_FILES, serde_json::Value::from_iter(names));
        }
    }

    /// Whether the table's files have other names for its columns.
    pub fn has_column_mapping(&self) -> bool {
        self.get("delta.columnMapping.mode").is_some_and(|mode| !mode.eq_ignore_ascii_case("none"))
    }

    /// The name of a CHECK constraint, if the table has any.
    pub(super) fn constraint(&self) -> Option<&str> {
        self.0.keys().find_map(|name| name.strip_prefix("delta.constraints."))
    }

    pub(super) fn erased_before(&self) -> Option<u64> {
        self.get(ERASED_BEFORE)?.parse().ok()
    }

    pub(super) fn checkpoint_interval(&self) -> u64 {
        let declared = self.get(CHECKPOINT_INTERVAL).and_then(|count| count.parse().ok());
        declared.filter(|&count| count > 0).unwrap_or(DEFAULT_CHECKPOINT_INTERVAL)
    }

    /// How long a superseded file stays.
    pub fn file_retention(&self) -> Result<Duration> {
        let mut effective = self.clone();
        effective.extend_retention_for_change_feed();
        effective.interval(FILE_RETENTION, DELTAS_FILE_RETENTION)
    }

    /// How long the log's entries stay; `None` for ever.
    pub(super) fn log_retention(&self) -> Result<Option<Duration>> {
        if self.get(LOG_CLEANUP).is_some() && !self.is_true(LOG_CLEANUP) {
            return Ok(None);
        }
        self.interval(LOG_RETENTION, DELTAS_LOG_RETENTION).map(Some)
    }

    fn interval(&self, name: &str, default: Duration) -> Result<Duration> {
        let Some(text) = self.get(name) else { return Ok(default) };
        parse_interval(text).ok_or_else(|| {
            Error::storage(format!("{name} = {text:?} is no length of time, so nothing is deleted by it"))
                .with_hint("set it to one such as \"30 days\"")
        })
    }

    /// The file retention in the one spelling that delta-rs reads, if the table has it in another.
    pub(super) fn respelled_file_retention(&self) -> Option<String> {
        let text = self.get(FILE_RETENTION)?;
        let words: Vec<_> = text.split_whitespace().collect();
        if let ["interval", count, unit] = words[..]
            && count.parse::<u32>().is_ok()
            && unit == unit.to_lowercase()
            && parse_interval(text).is_some()
        {
            return None;
        }
        // A retention that cannot be understood keeps everything.
        Some(in_hours(parse_interval(text).unwrap_or(1_000_000 * HOUR)))
    }
}

/// Rounded up, and spelled as every engine reads it.
pub fn in_hours(duration: Duration) -> String {
    format!("interval {} hours", duration.as_secs().div_ceil(HOUR.as_secs()).max(1))
}

/// As Spark reads it: in any letter case, with or without `interval`, and with any number of terms.
fn parse_interval(text: &str) -> Option<Duration> {
    const LONGEST_SECONDS: f64 = 1000.0 * 365.0 * 86_400.0;
    let text = text.to_lowercase().replace("+ ", "+").replace("- ", "-");
    let words: Vec<_> = text.split_whitespace().collect();
    let terms = words.strip_prefix(&["interval"]).unwrap_or(&words);
    if terms.is_empty() || !terms.len().is_multiple_of(2) {
        return None;
    }
    let mut seconds = 0.0;
    for (count, unit) in terms.iter().tuples() {
        let unit_seconds = match unit.strip_suffix('s').unwrap_or(unit) {
            "week" => 604_800.0,
            "day" => 86_400.0,
            "hour" => 3600.0,
            "minute" => 60.0,
            "second" => 1.0,
            "millisecond" => 1e-3,
            "microsecond" => 1e-6,
            "nanosecond" => 1e-9,
            _ => return None,
        };
        seconds += count.parse::<f64>().ok().filter(|count| count.is_finite())? * unit_seconds;
    }
    Duration::try_from_secs_f64(seconds.min(LONGEST_SECONDS)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_read_as_spark_reads_them() {
        for (text, hours) in [
            ("interval 2 hours", 2),
            ("365 days", 365 * 24),
            ("INTERVAL 1 Week", 168),
            ("  interval 1 day   12 hours ", 36),
            ("2 days - 12 hours", 36),
            ("+3600.0 SECONDS", 1),
            ("0 hours", 0),
        ] {
            assert_eq!(parse_interval(text), Some(hours * HOUR), "{text}");
        }
        for text in ["", "interval", "7", "1 month", "1 year", "-1 day", "nan days", "1 day 2", "7d"] {
            assert_eq!(parse_interval(text), None, "{text}");
        }
    }

    #[test]
    fn only_spellings_that_delta_rs_misreads_are_respelled() {
        let respelled = |text: &str| {
            let mut properties = Properties::default();
            properties.set(FILE_RETENTION, text);
            properties.respelled_file_retention()
        };
        assert_eq!(respelled("interval 30 days"), None);
        assert_eq!(respelled("2 days").as_deref(), Some("interval 48 hours"));
        assert_eq!(respelled("interval 1 day 1 minute").as_deref(), Some("interval 25 hours"));
        assert_eq!(respelled("interval 1 year").as_deref(), Some("interval 1000000 hours"));
    }
}
