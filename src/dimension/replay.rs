//! Runs the rules over a journal in memory, with no table, to answer questions about the past.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};

use super::DimensionState;
use crate::error::{Error, Result};
use crate::journal::{Journal, JournalSnapshot};
use crate::model::arrays::same_name;
use crate::model::budget::MemoryBudget;
use crate::model::change::{ChangeColumns, END};
use crate::model::order::encode_keys;
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, key_set};
use crate::model::time::format_micros;
use crate::rules::{
    self, ExplainedChange, Horizons, KeyStates, Layout, MergeInput, MergeScope, ReplayedKeys, Rules,
    Truncates, UnsentValues,
};

pub struct Replay {
    journal: JournalSnapshot,
    layout: Layout,
    /// What takes effect after this is pending.
    horizon: i64,
}

impl Replay {
    pub fn new(journal: JournalSnapshot, rules: &Rules) -> Result<Self> {
        Ok(Self { layout: Layout::new(rules, journal.key(), journal.schema())?, journal, horizon: i64::MAX })
    }

    /// Of a journal as it was found: of the changes that had been loaded by `known_at`, or of all.
    pub fn of_journal(journal: &Journal, rules: &Rules, known_at: Option<i64>) -> Result<Self> {
        if journal.state().is_none() {
            return Err(Error::storage("the journal that the table was built from is gone").with_hint(
                "put it back; otherwise `scd load` starts a new one, and says how the table can follow that",
            ));
        }
        if journal.table().was_altered() {
            return Err(Error::storage("another engine has rewritten the journal's files")
                .with_hint("run `scd load`, which sorts them again"));
        }
        let changes = journal.snapshot();
        if let Some(rewritten_at) = changes.state().joined.as_ref().and_then(|joined| joined.rewritten_at)
            && known_at.is_some_and(|time| time < rewritten_at)
        {
            return Err(Error::input(format!(
                "the join was worked out anew at {}, so what it knew before that is gone",
                format_micros(rewritten_at)
            ))
            .with_hint(
                "name a later time; the journals of its feeds still say when each change was loaded",
            ));
        }
        match known_at {
            Some(time) => Self::new(changes.until(changes.last_change_id_at(time)?), rules),
            None => Self::new(changes, rules),
        }
    }

    /// Leaves out the changes after this id.
    pub fn until(self, change_id: i64) -> Self {
        Self { journal: self.journal.until(change_id), ..self }
    }

    /// Leaves what takes effect after `horizon` pending.
    pub fn with_horizon(self, horizon: i64) -> Self {
        Self { horizon, ..self }
    }

    /// Lets no state lapse, as the source's own table does not.
    pub fn without_ends(mut self) -> Self {
        let fields = self.layout.input.fields().iter().filter(|field| field.name() != END);
        self.layout.input = Schema::new(fields.cloned().collect::<Vec<_>>()).into();
        self
    }

    /// Only what a table in this `state` reflects.
    pub fn limited_to(self, state: &DimensionState) -> Self {
        self.until(state.last_change_id).with_horizon(state.horizon())
    }

    pub fn journal(&self) -> &JournalSnapshot {
        &self.journal
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Ranges that each take a small part of the memory to replay.
    pub fn ranges(&self, budget: MemoryBudget) -> Result<Vec<KeyRange>> {
        self.journal.key_ranges(budget.small_read_bytes() / self.journal.bytes_per_row() + 1)
    }

    /// The dimension's rows for the keys in `range`.
    pub fn rows(&self, range: &KeyRange) -> Result<RecordBatch> {
        self.rows_of(&self.journal, self.horizon, KeySelection::Range(range), range)
    }

    /// The rows for the `wanted` keys, which lie in `range`, with all that takes effect by `horizon`.
    pub fn rows_by(&self, horizon: i64, wanted: KeySelection, range: &KeyRange) -> Result<RecordBatch> {
        self.rows_of(&self.journal, horizon, wanted, range)
    }

    /// The rows as of an `earlier` change id and horizon and as of now, for the keys in `range` that may differ.
    pub fn rows_changed_since(
        &self,
        earlier: i64,
        earlier_horizon: i64,
        range: &KeyRange,
    ) -> Result<(RecordBatch, RecordBatch)> {
        // A truncate concerns every key, and a change to an old key can concern the one that it became.
        let concerns_all = earlier == 0
            || earlier_horizon != self.horizon
            || self.journal.truncates().any(|truncate| truncate.id > earlier);
        let concerned = self.journal.only(|segment| {
            !concerns_all && (segment.stats().ids.max > earlier || segment.stats().inherits_values)
        });
        let parts =
            concerned.read_parts(&concerned.columns(&ChangeColumns::COLUMNS)?, KeySelection::Range(range))?;
        let mut keys = Vec::new();
        for part in &parts {
            let changes = ChangeColumns::of(&part.batch)?;
            let new_rows = (0..part.len()).filter(|&row| changes.ids.value(row) > earlier);
            keys.extend(new_rows.chain(changes.inheriting_rows()).map(|row| part.keys.value(row)));
        }
        let keys = key_set(keys);
        let wanted = if concerns_all { KeySelection::Range(range) } else { KeySelection::Keys(&keys) };
        let (before, after) = rayon::join(
            || self.rows_of(&self.journal.until(earlier), earlier_horizon, wanted, range),
            || self.rows_of(&self.journal, self.horizon, wanted, range),
        );
        Ok((before?, after?))
    }

    /// Each change of one key with its outcome, and the states with all the journal's columns.
    pub fn explain(&self, key: &[u8]) -> Result<(Vec<ExplainedChange>, RecordBatch)> {
        let range = KeyRange::of(key);
        self.run(&self.journal, self.horizon, KeySelection::Range(&range), self.journal.schema(), |input| {
            rules::explain(input, key)
        })
    }

    /// The same for each of the `wanted` keys that has changes.
    pub fn explain_keys(&self, wanted: KeySelection) -> Result<(Vec<Vec<ExplainedChange>>, RecordBatch)> {
        self.run(&self.journal, self.horizon, wanted, self.journal.schema(), |input| {
            rules::explain_keys(input, wanted)
        })
    }

    /// What the `wanted` keys held at each instant, future ones included, in these `columns` of the journal.
    pub fn key_states(&self, wanted: KeySelection, columns: &[String]) -> Result<KeyStates> {
        let is_read = |name: &str| {
            self.layout.input.field_with_name(name).is_ok()
                || columns.iter().any(|column| same_name(column, name))
        };
        let fields = self.journal.schema().fields().iter().filter(|field| is_read(field.name()));
        let schema = Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()));
        self.run(&self.journal, i64::MAX, wanted, &schema, |input| rules::key_states(input, wanted))
    }

    fn rows_of(
        &self,
        journal: &JournalSnapshot,
        horizon: i64,
        wanted: KeySelection,
        range: &KeyRange,
    ) -> Result<RecordBatch> {
        let scope = MergeScope::from_nothing(range);
        let rows = self.run(journal, horizon, wanted, &self.layout.input, |input| {
            Ok(rules::merge(input, &scope)?.fresh)
        })?;
        let KeySelection::Keys(_) = wanted else { return Ok(rows) };
        // The old keys of key changes come along, wanted or not.
        let keys = encode_keys(&rows, &self.layout.key)?;
        Ok(filter_record_batch(&rows, &keys.iter().map(|key| key.map(|key| wanted.contains(key))).collect())?)
    }

    /// Calls `apply_rules` on all changes of the `wanted` keys, with the columns of `schema`.
    fn run<T>(
        &self,
        journal: &JournalSnapshot,
        horizon: i64,
        wanted: KeySelection,
        schema: &SchemaRef,
        apply_rules: impl FnOnce(&MergeInput) -> Result<T>,
    ) -> Result<T> {
        let linked = journal.with_old_keys(journal.read(schema, wanted)?, schema)?;
        let truncates = Truncates::new(journal.truncates().cloned());
        apply_rules(&MergeInput {
            layout: &self.layout,
            changes: &linked.changes,
            unsent: &UnsentValues::of(&self.layout, &linked.changes.batch)?,
            stored: &SortedBatch::merge(&self.layout.stored_columns(&[]), &[])?,
            replayed: ReplayedKeys::All,
            rewound: None,
            old_keys: &linked.old_keys,
            truncates: &truncates,
            new_truncates: &truncates,
            last_change_id: 0,
            stored_names: &self.layout.added,
            horizons: Horizons::unmoved(horizon),
        })
    }
}
