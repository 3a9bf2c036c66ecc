//! `scd audit`: every change to a key, and what came of it.
//!
//! The key's changes are read from the journal and put through the dimension's rules again. So the audit
//! also shows those that left no trace in the table, such as noise and repeats.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take;
use itertools::Itertools;

use super::loaded_dimension::LoadedDimension;
use crate::config::Config;
use crate::error::Result;
use crate::model::arrays::{batch_of, column, from_integers};
use crate::model::change::{ACTOR, ChangeColumns, LINE, LOADED_AT, ORIGIN, Op};
use crate::model::text::ColumnFormatter;
use crate::rules::{ExplainedChange, Outcome};

pub fn audit(config: &Config, name: &str, key: &[String]) -> Result<RecordBatch> {
    let dimension = LoadedDimension::open(config, name)?;
    let replay = dimension.replay(None)?.with_horizon(dimension.state.horizon());
    let (mut steps, states) = replay.explain(&dimension.key(key)?)?;
    let truncates: HashSet<_> = replay.journal().truncates().map(|truncate| truncate.id).collect();
    let is_lapse = |step: &ExplainedChange| step.row.is_none() && !truncates.contains(&step.id);
    // A truncate belongs to a key's story only if it ended that key.
    steps.retain(|step| step.row.is_some() || is_lapse(step) || step.outcome == Outcome::Closed);

    let changes = ChangeColumns::of(&states)?;
    let ops: Vec<_> =
        steps.iter().map(|step| step.row.map_or(Op::Truncate, |row| changes.op(row as usize))).collect();
    let op_names = steps.iter().zip(&ops).map(|(step, op)| if is_lapse(step) { "end" } else { op.name() });
    let is_shown = |name: &&String| {
        !replay.layout().key.contains(name)
            && (!dimension.state.rules.steering.has(name)
                || dimension.table.schema().field_with_name(name).is_ok())
    };
    let mut shown = Vec::new();
    for name in replay.layout().source_columns.iter().filter(is_shown) {
        shown.push(ShownColumn { name, texts: ColumnFormatter::of(column(&states, name)?)? });
    }

    let rows: UInt32Array = steps.iter().map(|step| step.row).collect();
    let ids = Int64Array::from_iter_values(steps.iter().map(|step| step.id));
    let times = steps.iter().map(|step| Some(step.effective)).collect();
    let outcomes = StringArray::from_iter_values(steps.iter().map(|step| outcome_name(step.outcome)));
    let late: BooleanArray = steps.iter().map(|step| Some(step.late)).collect();
    batch_of([
        ("change_id", Arc::new(ids) as ArrayRef),
        ("time", from_integers(times, replay.layout().axis())?),
        ("op", Arc::new(StringArray::from_iter_values(op_names))),
        ("outcome", Arc::new(outcomes)),
        ("late", Arc::new(late)),
        ("actor", take(column(&states, ACTOR)?, &rows, None)?),
        ("changes", Arc::new(describe_steps(&steps, &ops, &shown))),
        ("origin", Arc::new(origins(&states, &rows)?)),
        ("loaded_at", take(column(&states, LOADED_AT)?, &rows, None)?),
    ])
}

struct ShownColumn<'a> {
    name: &'a str,
    texts: ColumnFormatter<'a>,
}

impl ShownColumn<'_> {
    /// How the value at `row` differs from that at `previous`. Without one, any value but NULL is news.
    fn difference(&self, previous: Option<usize>, row: usize) -> Option<String> {
        let name = self.name;
        let new = self.texts.get(row);
        let Some(previous) = previous else { return Some(format!("{name}: {}", new?)) };
        let old = self.texts.get(previous);
        if old == new {
            return None;
        }
        Some(format!("{name}: {} → {}", old.as_deref().unwrap_or("NULL"), new.as_deref().unwrap_or("NULL")))
    }
}

/// What each step changed. It is NULL for a step without values, such as a delete.
fn describe_steps(steps: &[ExplainedChange], ops: &[Op], columns: &[ShownColumn]) -> StringArray {
    let mut descriptions = Vec::new();
    let mut previous = None;
    for (step, op) in steps.iter().zip(ops) {
        let row = if op.has_values() { step.row.map(|row| row as usize) } else { None };
        let describe = |row| columns.iter().filter_map(|column| column.difference(previous, row)).join("; ");
        descriptions.push(row.map(describe));
        previous = row;
    }
    descriptions.into()
}

/// Where each of the `rows` was read, as in `changes.csv:12`.
fn origins(states: &RecordBatch, rows: &UInt32Array) -> Result<StringArray> {
    let sources = ColumnFormatter::of(column(states, ORIGIN)?)?;
    let lines = ColumnFormatter::of(column(states, LINE)?)?;
    let origin =
        |row: u32| [sources.get(row as usize), lines.get(row as usize)].into_iter().flatten().join(":");
    Ok(rows.iter().map(|row| row.map(origin)).collect())
}

fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Began | Outcome::Opened => "opened",
        Outcome::Closed => "closed",
        Outcome::Updated => "updated",
        Outcome::Noise => "noise",
        Outcome::Repeat => "repeat",
        Outcome::Superseded => "superseded",
        Outcome::HeldBack => "held back",
        Outcome::Pending => "pending",
    }
}
