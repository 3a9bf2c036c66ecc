//! Runs the rules over a journal in memory, with no table, to answer questions about the past.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use crate::error::{Error, Result};
use crate::journal::Journal;
use crate::model::budget::Budget;
use crate::model::sorted::{KeyRange, Sorted, Wanted};
use crate::rules::{self, Explained, Input, Layout, Replayed, Rules, Scope, Truncates, Unsent};

pub struct Replay {
    pub journal: Journal,
    pub layout: Layout,
    /// Later changes are left out.
    position: i64,
    truncates: Truncates,
}

impl Replay {
    /// Of the changes that had been loaded by `known_at`, or of all.
    pub fn new(journal: Journal, rules: &Rules, known_at: Option<i64>) -> Result<Self> {
        let state = journal
            .state()
            .ok_or_else(|| Error::input("the feed has no changes yet").with_hint("run `scd load`"))?;
        if journal.table.was_altered {
            return Err(Error::storage("another engine has rewritten the journal's files")
                .with_hint("run `scd load`, which sorts them again"));
        }
        let position = known_at.map_or(Ok(state.position), |time| journal.position_at(time))?;
        let truncates =
            Truncates::new(state.truncates.iter().filter(|truncate| truncate.id <= position).cloned());
        Ok(Self {
            layout: Layout::new(rules, &state.key, &journal.table.schema)?,
            journal,
            position,
            truncates,
        })
    }

    /// Ranges that each take a small part of the memory to replay.
    pub fn ranges(&self, budget: Budget) -> Result<Vec<KeyRange>> {
        let files: Vec<_> =
            self.journal.table.files.iter().filter(|file| file.facts.ids.0 <= self.position).collect();
        let (rows, bytes) = files
            .iter()
            .fold((0, 0), |(rows, bytes), file| (rows + file.facts.rows, bytes + file.facts.bytes));
        self.journal.reader().ranges(&files, budget.small_window() / (bytes / rows.max(1)).max(1) + 1)
    }

    fn with_input<T>(
        &self,
        wanted: Wanted,
        schema: &SchemaRef,
        run: impl FnOnce(&Input) -> Result<T>,
    ) -> Result<T> {
        let files: Vec<_> =
            self.journal.table.files.iter().filter(|file| file.facts.ids.0 <= self.position).collect();
        let changes =
            Sorted::merge(schema, &self.journal.reader().read(&files, schema, wanted, ..=self.position)?)?;
        let linked = self.journal.link(changes, schema, self.position)?;
        run(&Input {
            layout: &self.layout,
            changes: &linked.changes,
            unsent: &Unsent::of(&self.layout, &linked.changes.batch)?,
            stored: &Sorted::merge(&self.layout.stored_columns(&[]), &[])?,
            replayed: Replayed::All,
            donors: &linked.donors,
            truncates: &self.truncates,
            new_truncates: &self.truncates,
            position: 0,
        })
    }

    /// The dimension's rows for the keys in `range`.
    pub fn rows(&self, range: &KeyRange) -> Result<RecordBatch> {
        let scope = Scope { range, replaces: true, horizon: None };
        self.with_input(Wanted::Range(range), &self.layout.input, |input| {
            Ok(rules::merge(input, &scope)?.fresh)
        })
    }

    /// Each change of one key with its outcome, and the states with all the journal's columns.
    pub fn explain(&self, key: &[u8]) -> Result<(Vec<Explained>, RecordBatch)> {
        let schema = Arc::clone(&self.journal.table.schema);
        self.with_input(Wanted::Range(&KeyRange::of(key)), &schema, |input| rules::explain(input, key))
    }
}
