//! Works out what the journal needs so that a key's history is as if all its extracts had come in order.
//!
//! The journal has only each extract's differences, and yet tells what each said of a key: it had the key's
//! row if the key is alive after it and within its scope, and else it lacked the key. So the extracts can be
//! applied again with new ones among them. Wherever that gives another row than the journal would, a change is added.

use std::ops::Range;

use arrow::array::Int64Array;

use super::scope::scope_hashes;
use super::series::{Coverage, ExtractsAtTime};
use crate::error::Result;
use crate::model::arrays::{integers, value_at};
use crate::model::change::{Op, ROW_HASH};
use crate::model::sorted::{SortedBatch, key_groups};
use crate::rules::{ChangeOrder, OrderedChange};

/// A change to add at the time of an extract.
#[derive(Clone, Copy)]
pub struct NeededChange {
    /// The row that has its values, or for a delete its key.
    pub row: usize,
    /// An index into the series.
    pub extract: usize,
}

/// What a new extract does to the keys in its scope.
#[derive(Clone, Copy, Default)]
pub struct DeleteCount {
    pub living: usize,
    pub deleted: usize,
}

pub struct Reconciled {
    pub updates: Vec<NeededChange>,
    pub deletes: Vec<NeededChange>,
    /// One for each time in the series.
    pub counts: Vec<DeleteCount>,
    /// Two different rows that one new extract has for a key.
    pub repeated_key: Option<[usize; 2]>,
}

/// The row that a key has at some time, or `None` if it is not alive.
pub type State = Option<usize>;

/// `rows` are all the changes of some keys. Those with an id above `last_loaded_id` are the new extracts' rows.
pub fn reconcile(
    rows: &SortedBatch,
    last_loaded_id: i64,
    series: &[ExtractsAtTime],
    scope_columns: &[String],
) -> Result<Reconciled> {
    let hashes = match rows.batch.column_by_name(ROW_HASH) {
        Some(hashes) => integers(hashes)?,
        None => Int64Array::new_null(rows.len()),
    };
    let reconciler = Reconciler {
        rows,
        order: ChangeOrder::of(&rows.batch)?,
        hashes,
        scopes: scope_hashes(&rows.batch, scope_columns)?,
        last_loaded_id,
        series,
        last_new: series.iter().rposition(|extracts| extracts.new.is_some()).unwrap_or(0),
    };
    let mut found = Reconciled {
        updates: Vec::new(),
        deletes: Vec::new(),
        counts: vec![DeleteCount::default(); series.len()],
        repeated_key: None,
    };
    for key_rows in key_groups(&rows.keys) {
        reconciler.reconcile_key(key_rows, &mut found);
    }
    Ok(found)
}

struct Reconciler<'a> {
    rows: &'a SortedBatch,
    order: ChangeOrder,
    hashes: Int64Array,
    scopes: Vec<u64>,
    last_loaded_id: i64,
    series: &'a [ExtractsAtTime],
    /// The index of the last new extract in the series.
    last_new: usize,
}

impl Reconciler<'_> {
    fn reconcile_key(&self, key_rows: Range<usize>, found: &mut Reconciled) {
        let key_row = key_rows.start;
        let key = self.rows.keys.value(key_row);
        let changes = self.order.sorted(key_rows);
        let start = self.series[0].time;
        let is_earlier = |change: &OrderedChange| change.is_from_bootstrap() || change.time < start;
        let (earlier, mut remaining) = changes.split_at(changes.partition_point(is_earlier));

        // The key's state as the journal has it, and as it would be had the extracts come in order.
        let mut journaled = earlier.last().and_then(state_after);
        let mut in_order = journaled;
        let mut index = 0;
        while let Some(extracts) = self.series.get(index) {
            let (here, later) =
                remaining.split_at(remaining.partition_point(|change| change.time <= extracts.time));
            remaining = later;
            let (loaded_here, new_here) =
                here.split_at(here.partition_point(|change| change.id <= self.last_loaded_id));

            // Without a change at this time, a key stays as the changes that are being added leave it.
            let mut if_left_alone = in_order;
            if let Some(change) = loaded_here.last() {
                journaled = state_after(change);
                if_left_alone = journaled;
            }
            if let Some(loaded) = &extracts.loaded
                && (!loaded_here.is_empty() || !loaded.coverage.may_have_rejected(key))
            {
                let is_in_scope = |&row: &usize| loaded.coverage.scope.contains(self.scopes[row]);
                in_order = journaled.filter(is_in_scope).or(in_order.filter(|row| !is_in_scope(row)));
            }
            if let Some(coverage) = &extracts.new {
                in_order = self.apply_new(key, in_order, new_here, coverage, &mut found.counts[index]);
                found.repeated_key = found.repeated_key.or_else(|| self.differing_rows(new_here));
            }
            if !self.are_same(in_order, if_left_alone) {
                match in_order {
                    Some(row) => found.updates.push(NeededChange { row, extract: index }),
                    None => found.deletes.push(NeededChange { row: key_row, extract: index }),
                }
            }

            if index >= self.last_new && self.are_same(in_order, journaled) {
                return;
            }
            index += 1;
            if in_order.is_none() && journaled.is_none() {
                let Some(next) = remaining.first() else { return };
                index = self.series.partition_point(|extracts| extracts.time < next.time);
            }
        }
    }

    /// The key's state after a new extract that has these `rows` for it.
    fn apply_new(
        &self,
        key: &[u8],
        before: State,
        rows: &[OrderedChange],
        coverage: &Coverage,
        count: &mut DeleteCount,
    ) -> State {
        let after = match rows.last() {
            Some(change) => state_after(change),
            None => before.filter(|&row| !coverage.deletes_if_missing(key, self.scopes[row])),
        };
        if before.is_some_and(|row| coverage.scope.contains(self.scopes[row])) {
            count.living += 1;
            count.deleted += usize::from(after.is_none());
        }
        after
    }

    fn differing_rows(&self, changes: &[OrderedChange]) -> Option<[usize; 2]> {
        let mut pairs = changes.array_windows().map(|[a, b]| [a.row, b.row]);
        pairs.find(|&[a, b]| !self.are_same(Some(a), Some(b)))
    }

    fn are_same(&self, a: State, b: State) -> bool {
        let hash_of = |row| value_at(&self.hashes, row);
        a.map(hash_of) == b.map(hash_of)
    }
}

pub fn state_after(change: &OrderedChange) -> State {
    if change.op == Op::Delete { None } else { Some(change.row) }
}
