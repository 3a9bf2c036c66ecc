//! Sets up a project for a generated feed, and compares its tables with the reference model's.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use delta_scd::Project;
use fastrand::Rng;
use serde_json::{Value, json};

use super::feed::Feed;
use super::generate::choose;
use super::reference::{self, Arrival, Dimension};
use super::shape::usual_name;
use crate::support::Scratch;

/// Writes `scd.toml`, with the feed `source` and the dimensions `d0`, `d1` and so on.
pub fn create_project(scratch: &Scratch, feed: Feed, dimensions: &[Dimension], random: &mut Rng) -> Project {
    let mut config =
        format!("[defaults.feed]\nformat = 'rows'\n[feeds.source]\npath = 'in/'\n{}\n", feed.options());
    config += dimensions[0].shape.feed_options();
    for (number, dimension) in dimensions.iter().enumerate() {
        let Dimension { kind, untracked, overwrite, fixed, previous, current, .. } = dimension;
        config += &format!(
            "[dimensions.d{number}]\nfeed = 'source'\ntype = {kind}\nuntracked = {untracked:?}\n\
             overwrite = {overwrite:?}\nfixed = {fixed:?}\nprevious = {previous:?}\ncurrent = {current:?}\n"
        );
        config += &format!("deletion_vectors = {}\n", random.bool());
        config += &dimension.shape.options(&dimension.columns, &dimension.noise);
        if dimension.holds_back {
            config += "apply_when = \"status = 'x'\"\n";
        }
    }
    scratch.write("scd.toml", config);
    // So little memory makes files of a few rows, and with them spills, splits and history files.
    let memory_per_thread = choose(random, &[3 << 10, 12 << 10, 60 << 10, 1 << 30]);
    scratch.project().with_memory(memory_per_thread * rayon::current_num_threads())
}

/// A dimension's rows, by key and then by time. Times are in seconds, and source values are text.
#[derive(Debug)]
pub struct Table(Vec<Value>);

impl Table {
    fn new(mut rows: Vec<Value>) -> Self {
        rows.sort_by_cached_key(|row| {
            (row["region"].to_string(), row["id"].to_string(), row["valid_from"].as_i64())
        });
        Self(rows)
    }

    /// What the reference model says.
    pub fn expected(feed: Feed, arrivals: &[Arrival], dimension: &Dimension) -> Self {
        let mut rows = reference::table(arrivals, dimension);
        for row in &mut rows {
            for (name, value) in feed.key(row["id"].as_i64().unwrap()) {
                row[name] = if value.is_string() { value } else { json!(value.to_string()) };
            }
        }
        Self::new(rows)
    }

    /// What the dimension with this number holds.
    pub fn stored(project: &Project, number: usize) -> Self {
        let batch = project.query(&format!("SELECT * FROM d{number}")).unwrap().into_batch().unwrap();
        let mut rows = vec![json!({}); batch.num_rows()];
        for (field, array) in batch.schema().fields().iter().zip(batch.columns()) {
            let name = usual_name(field.name());
            for (row, value) in rows.iter_mut().zip(values(name, array)) {
                row[name] = value;
            }
        }
        Self::new(rows)
    }

    pub fn without_ids(mut self) -> Self {
        for row in &mut self.0 {
            row["scd_id"] = Value::Null;
        }
        self
    }

    /// Also renames the columns that are named after it, such as `previous_<column>`.
    pub fn with_column_renamed(self, from: &str, to: &str) -> Self {
        let text = serde_json::to_string(&self.0).unwrap();
        Self(serde_json::from_str(&text.replace(from, to)).unwrap())
    }

    /// Shows the first row that differs.
    #[track_caller]
    pub fn assert_is(&self, expected: &Self, context: &str) {
        for index in 0..self.0.len().max(expected.0.len()) {
            let found = self.0.get(index).unwrap_or(&Value::Null);
            let expected = expected.0.get(index).unwrap_or(&Value::Null);
            assert!(found == expected, "{context}\n   found {found}\nexpected {expected}");
        }
    }
}

/// A column in the spelling of the reference model.
fn values(name: &str, array: &ArrayRef) -> Vec<Value> {
    let cast_to = |data_type| cast(array, &data_type).unwrap();
    match array.data_type() {
        _ if ["scd_id", "number"].contains(&name) => {
            array.as_primitive::<Int64Type>().iter().map(Value::from).collect()
        }
        _ if ["is_current", "gone"].contains(&name) => array.as_boolean().iter().map(Value::from).collect(),
        DataType::Timestamp(..) => {
            let micros = cast_to(DataType::Int64);
            let seconds = |micros: Option<i64>| json!(micros.map(|micros| micros / 1_000_000));
            micros.as_primitive::<Int64Type>().iter().map(seconds).collect()
        }
        numeric if numeric.is_numeric() => {
            let doubles = cast_to(DataType::Float64);
            let text = |double: Option<f64>| json!(double.map(|double| double.to_string()));
            doubles.as_primitive::<Float64Type>().iter().map(text).collect()
        }
        _ => cast_to(DataType::Utf8).as_string::<i32>().iter().map(Value::from).collect(),
    }
}
