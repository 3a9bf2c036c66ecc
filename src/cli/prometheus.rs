//! The status in Prometheus's text format. Every metric is a gauge, in seconds or bytes where it has a unit.

use itertools::Itertools;

use crate::query::{State, TableStatus};
use crate::source::LagUnit;

type Value = fn(&TableStatus) -> Option<f64>;

/// The end of each name, its help text and its value.
const OF_ALL: [(&str, &str, Value); 6] = [
    ("healthy", "1 if it passes scd status --check, and else 0.", |table| {
        Some(table.state.is_healthy().into())
    }),
    ("position", "The id of the last change that its table has.", |table| number(table.position)),
    ("rows", "The rows in its table.", |table| number(table.rows)),
    ("files", "The data files in its table.", |table| number(table.files)),
    ("size_bytes", "The size of those files.", |table| number(table.bytes)),
    ("last_update_timestamp_seconds", "When a load last wrote to its table.", |table| {
        seconds(table.updated_at)
    }),
];

const OF_FEEDS: [(&str, &str, Value); 7] = [
    ("last_change_timestamp_seconds", "When a load last brought changes.", |feed| seconds(feed.changed_at)),
    ("fresh_within_seconds", "Its option fresh_within.", |feed| Some(feed.fresh_within?.as_secs_f64())),
    ("lag_files", "The files that wait for the next load.", |feed| lag_in(feed, LagUnit::Files)),
    ("lag_messages", "The Kafka messages that wait.", |feed| lag_in(feed, LagUnit::Messages)),
    ("lag_bytes", "How much of PostgreSQL's log is unread.", |feed| lag_in(feed, LagUnit::Bytes)),
    ("lag_rows", "The polled rows that wait.", |feed| lag_in(feed, LagUnit::Rows)),
    ("lag_versions", "The versions of its Delta source that wait.", |feed| lag_in(feed, LagUnit::Versions)),
];

const OF_DIMENSIONS: [(&str, &str, Value); 2] = [
    ("lag_changes", "The journaled changes that it lacks.", |dimension| number(dimension.lag)),
    ("pending_changes", "The changes that wait for their time.", |dimension| number(dimension.pending)),
];

/// The samples have no timestamps, which node_exporter's textfile collector refuses.
pub fn text(tables: &[TableStatus]) -> String {
    let (feeds, dimensions): (Vec<_>, Vec<_>) = tables.iter().partition(|table| table.dimension.is_none());
    metrics("scd_feed", &feeds, &State::OF_FEEDS, &OF_FEEDS)
        + &metrics("scd_dimension", &dimensions, &State::OF_DIMENSIONS, &OF_DIMENSIONS)
}

fn metrics(
    prefix: &str,
    tables: &[&TableStatus],
    states: &[State],
    of_this_kind: &[(&str, &str, Value)],
) -> String {
    // Each state has a series, so that none disappears when the state changes.
    let samples = tables.iter().cartesian_product(states).map(|(table, state)| {
        let labels = format!("{},{}", labels_of(table), label("state", state.word()));
        (labels, f64::from(table.state == *state))
    });
    let mut text =
        gauge(&format!("{prefix}_state"), "1 for its present state, and 0 for the others.", samples);
    for (name, help, value) in OF_ALL.iter().chain(of_this_kind) {
        let samples = tables.iter().filter_map(|table| Some((labels_of(table), value(table)?)));
        text += &gauge(&format!("{prefix}_{name}"), help, samples);
    }
    text
}

fn gauge(name: &str, help: &str, samples: impl Iterator<Item = (String, f64)>) -> String {
    let lines: String = samples.map(|(labels, value)| format!("{name}{{{labels}}} {value}\n")).collect();
    if lines.is_empty() {
        return lines;
    }
    format!("# HELP {name} {help}\n# TYPE {name} gauge\n{lines}")
}

fn labels_of(table: &TableStatus) -> String {
    let feed = label("feed", &table.feed);
    match &table.dimension {
        Some(dimension) => format!("{feed},{}", label("dimension", dimension)),
        None => feed,
    }
}

fn label(name: &str, value: &str) -> String {
    let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    format!("{name}=\"{escaped}\"")
}

fn number(count: Option<i64>) -> Option<f64> {
    count.map(|count| count as f64)
}

fn seconds(micros: Option<i64>) -> Option<f64> {
    micros.map(|micros| micros as f64 / 1e6)
}

fn lag_in(feed: &TableStatus, unit: LagUnit) -> Option<f64> {
    if feed.lag_unit == Some(unit) { number(feed.lag) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_escaped() {
        assert_eq!(label("feed", "a\\b\"c\nd"), r#"feed="a\\b\"c\nd""#);
    }
}
