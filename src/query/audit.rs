//! `scd audit`: every change to a key, or to any key since a time, and what came of it.
//!
//! A key's changes are read from the journal and put through the dimension's rules again. So the audit
//! also shows those that left no trace in the table, such as noise and repeats.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::loaded_dimension::{LoadedDimension, parse_time};
use super::{Rows, Session};
use crate::config::Config;
use crate::dimension::Replay;
use crate::error::Result;
use crate::join::{CAUSE_FEED, CAUSE_ID};
use crate::model::arrays::{batch_of, column, from_integers, integers};
use crate::model::budget::MemoryBudget;
use crate::model::change::{ACTOR, ChangeColumns, END, LINE, LOADED_AT, ORIGIN, Op, TIME};
use crate::model::sorted::{KeyRange, KeySelection, key_set};
use crate::model::text::ColumnFormatter;
use crate::rules::{ExplainedChange, Outcome};

/// Where the key is shown, it follows `change_id` and `time`.
const FIRST_KEY_COLUMN: usize = 2;

/// The changes to one key, in the order in which they count.
pub fn audit(config: &Config, name: &str, key: &[String], since: Option<&str>) -> Result<RecordBatch> {
    let dimension = LoadedDimension::open(config, name)?;
    let auditor = Auditor::new(&dimension, since)?;
    auditor.changes(KeySelection::Range(&KeyRange::of(&dimension.key(key)?)))
}

/// The changes to all keys that took effect from `since` on, by their time.
pub fn audit_all(config: &Config, budget: MemoryBudget, name: &str, since: &str) -> Result<Rows> {
    let dimension = LoadedDimension::open(config, name)?;
    let auditor = Auditor { shows_key: true, ..Auditor::new(&dimension, Some(since))? };
    let schema = auditor.changes(KeySelection::Keys(&BinaryArray::new_null(0)))?.schema();
    let ranges = auditor.replay.ranges(budget)?;
    let batches = ranges.into_iter().map(move |range| match auditor.changed_keys(&range)? {
        Some(keys) => auditor.changes(KeySelection::Keys(&keys)),
        None => auditor.changes(KeySelection::Range(&range)),
    });
    // A truncate is one change to many keys, so the key settles ties.
    let key_headings = schema.fields().iter().skip(FIRST_KEY_COLUMN).take(dimension.state.key.len());
    let mut order = vec!["time", "change_id"];
    order.extend(key_headings.map(|field| field.name().as_str()));
    Session::new(config, budget)?.sort(Rows::new(schema.clone(), batches), &order)
}

/// The columns whose changes an audit describes.
pub fn audited_columns(config: &Config, name: &str) -> Result<Vec<String>> {
    let dimension = LoadedDimension::open(config, name)?;
    Ok(Auditor::new(&dimension, None)?.described)
}

struct Auditor {
    replay: Replay,
    /// The columns whose changes are described.
    described: Vec<String>,
    truncate_ids: HashSet<i64>,
    since: i64,
    shows_key: bool,
}

impl Auditor {
    fn new(dimension: &LoadedDimension, since: Option<&str>) -> Result<Self> {
        let replay = dimension.replay(None)?.with_horizon(dimension.state.horizon());
        let is_described = |name: &&String| {
            !replay.layout().key.contains(name)
                && (!dimension.state.rules.steering.has(name)
                    || dimension.table.schema().field_with_name(name).is_ok())
        };
        let described = replay.layout().source_columns.iter().filter(is_described).cloned().collect();
        let since = match since {
            Some(time) => parse_time(dimension.config, dimension.name, time, replay.layout().axis())?,
            None => i64::MIN,
        };
        let truncate_ids = replay.journal().truncates().map(|truncate| truncate.id).collect();
        Ok(Self { since, replay, described, truncate_ids, shows_key: false })
    }

    /// Whether the step is a state's lapse at the feed's `end`.
    fn is_lapse(&self, step: &ExplainedChange) -> bool {
        step.row.is_none() && !self.truncate_ids.contains(&step.id)
    }

    /// The keys in `range` that have changes from `since` on. `None` if any of them may.
    fn changed_keys(&self, range: &KeyRange) -> Result<Option<BinaryArray>> {
        let journal = self.replay.journal();
        let counts_in_sequence = *self.replay.layout().axis() == DataType::Int64;
        let may_lapse = journal.schema().field_with_name(END).is_ok();
        if counts_in_sequence || may_lapse || journal.truncates().any(|truncate| truncate.time >= self.since)
        {
            return Ok(None);
        }
        let recent = journal.only(|segment| segment.stats().times.max >= self.since);
        let parts = recent.read_parts(&recent.columns(&[TIME])?, KeySelection::Range(range))?;
        let mut keys = Vec::new();
        for part in &parts {
            let times = integers(column(&part.batch, TIME)?)?;
            let recent_rows = (0..part.len()).filter(|&row| times.value(row) >= self.since);
            keys.extend(recent_rows.map(|row| part.keys.value(row)));
        }
        Ok(Some(key_set(keys)))
    }

    fn changes(&self, wanted: KeySelection) -> Result<RecordBatch> {
        let (mut keys, states) = self.replay.explain_keys(wanted)?;
        let mut key_rows = Vec::new();
        for steps in &mut keys {
            // A truncate belongs to a key's story only if it ended that key.
            steps.retain(|step| step.row.is_some() || self.is_lapse(step) || step.outcome == Outcome::Closed);
            key_rows.extend(std::iter::repeat_n(steps.iter().find_map(|step| step.row), steps.len()));
        }
        let steps = keys.into_iter().flatten().collect_vec();
        let mut columns = self.columns(&steps, &key_rows, &states)?;
        if self.shows_key {
            let key_rows = UInt32Array::from(key_rows);
            for (index, name) in self.replay.layout().key.iter().enumerate() {
                let is_taken = columns.iter().any(|(heading, _)| heading == name);
                let heading = if is_taken { format!("key_{name}") } else { name.clone() };
                columns.insert(
                    FIRST_KEY_COLUMN + index,
                    (heading, take(column(&states, name)?, &key_rows, None)?),
                );
            }
        }
        let is_recent = steps.iter().map(|step| Some(step.effective >= self.since)).collect();
        Ok(filter_record_batch(&batch_of(columns)?, &is_recent)?)
    }

    /// `key_rows` has for each step a row of `states`, which is the same for all steps of a key.
    fn columns(
        &self,
        steps: &[ExplainedChange],
        key_rows: &[Option<u32>],
        states: &RecordBatch,
    ) -> Result<Vec<(String, ArrayRef)>> {
        let changes = ChangeColumns::of(states)?;
        let ops: Vec<_> =
            steps.iter().map(|step| step.row.map_or(Op::Truncate, |row| changes.op(row as usize))).collect();
        let op_names =
            steps.iter().zip(&ops).map(|(step, op)| if self.is_lapse(step) { "end" } else { op.name() });
        let mut shown = Vec::new();
        for name in &self.described {
            shown.push(ShownColumn { name, texts: ColumnFormatter::of(column(states, name)?)? });
        }

        let rows: UInt32Array = steps.iter().map(|step| step.row).collect();
        let ids = Int64Array::from_iter_values(steps.iter().map(|step| step.id));
        let times = steps.iter().map(|step| Some(step.effective)).collect();
        let outcomes = StringArray::from_iter_values(steps.iter().map(|step| outcome_name(step.outcome)));
        let late: BooleanArray = steps.iter().map(|step| Some(step.late)).collect();
        let mut columns = vec![
            ("change_id", Arc::new(ids) as ArrayRef),
            ("time", from_integers(times, self.replay.layout().axis())?),
            ("op", Arc::new(StringArray::from_iter_values(op_names))),
            ("outcome", Arc::new(outcomes)),
            ("late", Arc::new(late)),
            ("actor", take(column(states, ACTOR)?, &rows, None)?),
            ("changes", Arc::new(self.describe(steps, key_rows, &ops, &shown))),
            ("origin", Arc::new(origins(states, &rows)?)),
            ("loaded_at", take(column(states, LOADED_AT)?, &rows, None)?),
        ];
        if self.replay.layout().is_joined {
            columns.push(("feed", take(column(states, CAUSE_FEED)?, &rows, None)?));
            columns.push(("feed_change_id", take(column(states, CAUSE_ID)?, &rows, None)?));
        }
        Ok(columns.into_iter().map(|(heading, values)| (heading.to_owned(), values)).collect())
    }

    /// What each step changed. It is NULL for a step without values, such as a delete.
    fn describe(
        &self,
        steps: &[ExplainedChange],
        key_rows: &[Option<u32>],
        ops: &[Op],
        columns: &[ShownColumn],
    ) -> StringArray {
        let mut descriptions = Vec::new();
        let mut previous = None;
        for (index, step) in steps.iter().enumerate() {
            if index > 0 && key_rows[index] != key_rows[index - 1] {
                previous = None;
            }
            let row = if ops[index].has_values() { step.row.map(|row| row as usize) } else { None };
            let description = match row {
                Some(row) if step.effective >= self.since => {
                    Some(columns.iter().filter_map(|column| column.difference(previous, row)).join("; "))
                }
                _ => None,
            };
            descriptions.push(description);
            previous = row;
        }
        descriptions.into()
    }
}

struct ShownColumn<'a> {
    name: &'a str,
    texts: ColumnFormatter<'a>,
}

impl ShownColumn<'_> {
    /// How the value at `row` differs from that at `previous`. Without one, it shows any value but NULL.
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
