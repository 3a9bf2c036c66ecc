//! Reads one feed of a join: the states of some keys, or of the keys that ever had some values.

use std::sync::OnceLock;

use arrow::array::{Array, ArrayRef, BinaryArray, RecordBatch};
use arrow::buffer::NullBuffer;
use itertools::Itertools;
use rayon::prelude::*;

use super::key_sets::union;
use super::plan::FeedShape;
use crate::dimension::Replay;
use crate::error::Result;
use crate::journal::{JournalSnapshot, Segment};
use crate::model::arrays::column;
use crate::model::bounds::Bounds;
use crate::model::change::{CHANGE_ID, ChangeColumns};
use crate::model::names::Names;
use crate::model::order::{OrderedBytes, encode};
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, key_set};
use crate::rules::{KeyStates, Rules};

pub struct Source {
    pub name: String,
    replay: Replay,
    /// For each segment that has been searched, the bounds of the values of `on` in it. They
    /// spare later searches most files, where the values rise with the key.
    value_bounds: Vec<OnceLock<Bounds<OrderedBytes>>>,
}

impl Source {
    pub fn new(name: &str, journal: JournalSnapshot) -> Result<Self> {
        let value_bounds = journal.segments().map(|_| OnceLock::new()).collect();
        let no_column = Rules { noise: Names(vec!["*".into()]), ..Rules::default() };
        Ok(Self { name: name.into(), replay: Replay::new(journal, &no_column)?, value_bounds })
    }

    pub fn journal(&self) -> &JournalSnapshot {
        self.replay.journal()
    }

    pub fn shape(&self) -> FeedShape<'_> {
        FeedShape { name: &self.name, schema: self.journal().schema(), key: self.journal().key() }
    }

    /// The feed as it was after the change with this id.
    pub fn until(&self, change_id: i64) -> Result<Self> {
        Self::new(&self.name, self.journal().until(change_id))
    }

    /// Only its changes after the one with this id.
    pub fn after(&self, change_id: i64) -> Result<Self> {
        Self::new(&self.name, self.journal().after(change_id))
    }

    /// See [`Replay::keys_that_only_continue`].
    pub fn keys_that_only_continue(&self, last_change_id: i64, range: &KeyRange) -> Result<BinaryArray> {
        self.replay.keys_that_only_continue(last_change_id, range)
    }

    pub fn states(&self, wanted: KeySelection, columns: &[String]) -> Result<KeyStates> {
        self.replay.key_states(wanted, columns)
    }

    /// The keys that may ever have had one of the sorted `values` in the columns `on`, which are
    /// the same in each call. `is_wanted` tests for those values faster than a search.
    pub fn keys_with(
        &self,
        on: &[String],
        values: &BinaryArray,
        is_wanted: impl Fn(&[u8]) -> bool + Sync,
    ) -> Result<BinaryArray> {
        if self.journal().key() == on || values.is_empty() {
            return Ok(values.clone());
        }
        let segments = self.journal().segments().zip(&self.value_bounds).collect_vec();
        let found = segments.par_iter().map(|(segment, bounds)| {
            if bounds.get().is_some_and(|known| !KeySelection::Keys(values).overlaps(&known.min, &known.max))
            {
                return Ok(BinaryArray::new_null(0));
            }
            self.search_segment(segment, on, bounds, &is_wanted)
        });
        Ok(union(&found.collect::<Result<Vec<_>>>()?))
    }

    fn search_segment(
        &self,
        segment: &Segment,
        on: &[String],
        bounds: &OnceLock<Bounds<OrderedBytes>>,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<BinaryArray> {
        let journal = self.journal();
        let may_take_values_from_elsewhere = on.len() > 1 || segment.stats().inherits_values;
        let mut names = outside_key(journal, on);
        if may_take_values_from_elsewhere {
            names.extend(ChangeColumns::COLUMNS);
        } else {
            // A snapshot of a part of the journal selects its changes by their ids.
            names.push(CHANGE_ID);
        }
        let everything = KeyRange::default();
        let Some(rows) =
            journal.read_segment(segment, &journal.columns(&names)?, KeySelection::Range(&everything))?
        else {
            return Ok(BinaryArray::new_null(0));
        };
        let values = values_in(&rows.batch, on)?;
        let mut found =
            if may_take_values_from_elsewhere { rows_with_unknown_values(&rows, on)? } else { Vec::new() };
        if found.is_empty() {
            bounds.get_or_init(|| {
                let (min, max) = values.iter().flatten().minmax().into_option().unwrap_or_default();
                Bounds { min: min.into(), max: max.into() }
            });
        }
        found.extend(values.iter().positions(|value| value.is_some_and(&is_wanted)));
        Ok(key_set(found.into_iter().map(|row| rows.keys.value(row))))
    }
}

/// The changes whose state may have values in `on` that no change of the key has side by side:
/// those that sent only some of them, and key changes.
fn rows_with_unknown_values(rows: &SortedBatch, on: &[String]) -> Result<Vec<usize>> {
    let changes = ChangeColumns::of(&rows.batch)?;
    let mut nulls = Vec::new();
    for name in on {
        nulls.extend(column(&rows.batch, name)?.logical_nulls());
    }
    let is_incomplete = |&row: &usize| {
        let missing = nulls.iter().filter(|nulls| nulls.is_null(row)).count();
        (1..on.len()).contains(&missing) && changes.op(row).has_values()
    };
    Ok((0..rows.len()).filter(is_incomplete).chain(changes.inheriting_rows()).collect())
}

/// Those of the `names` that a read of the `journal` does not bring anyway.
pub fn outside_key<'a>(journal: &JournalSnapshot, names: &'a [String]) -> Vec<&'a str> {
    names.iter().filter(|name| !journal.key().contains(name)).map(String::as_str).unique().collect()
}

/// The values of `on` in each row, encoded as keys are. NULL if any of them is, since that matches nothing.
pub fn encode_values(columns: &[ArrayRef]) -> Result<BinaryArray> {
    let mut nulls = None;
    for column in columns {
        nulls = NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref());
    }
    let (offsets, bytes, _) = encode(columns)?.into_parts();
    Ok(BinaryArray::try_new(offsets, bytes, nulls)?)
}

pub fn values_in(rows: &RecordBatch, on: &[String]) -> Result<BinaryArray> {
    encode_values(&on.iter().map(|name| column(rows, name).cloned()).collect::<Result<Vec<_>>>()?)
}
