//! Turns the joined states of a range of keys into rows of their journal.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray, UInt32Array, new_null_array,
};
use arrow::compute::{interleave, take};
use itertools::Itertools;

use super::difference::{JoinedChange, Writing};
use super::joiner::Joiner;
use super::plan::{CAUSE_FEED, CAUSE_ID, STATE_HASH};
use super::timeline::{Cause, JoinedTimeline};
use crate::error::Result;
use crate::model::arrays::{column, from_integers};
use crate::model::change::{ACTOR, CHANGE_ID, KEPT_ID, LINE, LOADED_AT, OP, ORIGIN, Op, SEQUENCE, TIME};
use crate::model::fingerprint::fingerprints;
use crate::model::gather::repeated;
use crate::model::order::{encode_rows, push_instant};
use crate::model::sorted::SortedBatch;

pub struct JoinedRows<'a> {
    pub joiner: &'a Joiner<'a>,
    /// Those of the first of the `feeds`.
    pub own_keys: &'a BinaryArray,
    /// The rows of each feed that the `timeline` refers to.
    pub feeds: &'a [RecordBatch],
    pub timeline: &'a JoinedTimeline,
}

impl JoinedRows<'_> {
    /// The fingerprint of each entry's state. It is a sum over the columns, so each feed's rows are hashed only once.
    pub fn hashes(&self) -> Result<Vec<Option<u64>>> {
        let mut hashes = self.timeline.rows[0].iter().map(|own_row| own_row.map(|_| 0_u64)).collect_vec();
        for (feed, rows) in self.feeds.iter().enumerate() {
            let mut columns = Vec::new();
            for joined in self.joiner.plan.columns_from(feed).filter(|column| column.is_compared) {
                columns.push((joined.field.name().as_str(), column(rows, &joined.name_in_feed)?));
            }
            let of_rows = fingerprints(rows.num_rows(), columns)?;
            for (hash, row) in hashes.iter_mut().zip(&self.timeline.rows[feed]) {
                if let Some(hash) = hash
                    && let Some(row) = row
                {
                    *hash = hash.wrapping_add(of_rows[row as usize]);
                }
            }
        }
        Ok(hashes)
    }

    pub fn rows_of(&self, changes: &[JoinedChange]) -> Result<SortedBatch> {
        let plan = self.joiner.plan;
        let key_rows = changes.iter().map(|change| self.timeline.entries[change.entry as usize].key_row);
        let key_rows = UInt32Array::from_iter_values(key_rows);
        let living_entries: UInt32Array =
            changes.iter().map(|change| change.hash.map(|_| change.entry)).collect();
        let mut rows_by_feed = Vec::new();
        for rows in &self.timeline.rows {
            rows_by_feed.push(take(rows, &living_entries, None)?);
        }

        let mut columns = Vec::new();
        for joined in &plan.columns {
            let values = column(&self.feeds[joined.feed], &joined.name_in_feed)?;
            let is_key = plan.key.contains(joined.field.name());
            let rows: &dyn Array = if is_key { &key_rows } else { &rows_by_feed[joined.feed] };
            columns.push(take(values, rows, None)?);
        }
        let mut metadata = self.metadata(changes)?;
        for field in &plan.schema.fields()[plan.columns.len()..] {
            columns.push(match metadata.remove(field.name().as_str()) {
                Some(values) => values,
                None => repeated(&new_null_array(field.data_type(), 1), changes.len())?,
            });
        }
        Ok(SortedBatch {
            batch: RecordBatch::try_new(plan.schema.clone(), columns)?,
            keys: take(self.own_keys, &key_rows, None)?.as_binary().clone(),
        })
    }

    /// The metadata columns that are not all NULL.
    fn metadata(&self, changes: &[JoinedChange]) -> Result<HashMap<&'static str, ArrayRef>> {
        let joiner = self.joiner;
        // The journal's change whose id and time of loading this one takes over.
        let stays = |change: &JoinedChange| {
            if joiner.writing == Writing::Corrections { None } else { change.replaces }
        };
        let kept_id = |change: &JoinedChange| match joiner.writing {
            Writing::Corrections => change.replaces.map(|old| old.kept_id.unwrap_or(old.change_id)),
            Writing::Everything | Writing::Replacements => change.replaces?.kept_id,
        };
        let op = |change: &JoinedChange| match change.hash {
            None => Op::Delete,
            Some(_) if change.begins_life => Op::Insert,
            Some(_) => Op::Update,
        };
        let typed = |name: &str, values: Int64Array| {
            from_integers(values, joiner.plan.schema.field_with_name(name)?.data_type())
        };
        let times = Int64Array::from_iter_values(changes.iter().map(|change| change.time));
        let load_times =
            changes.iter().map(|change| stays(change).map_or(joiner.loaded_at, |old| old.loaded_at));
        let ids: Int64Array = changes.iter().map(|change| Some(stays(change)?.change_id)).collect();
        let hashes: Int64Array = changes.iter().map(|change| Some(change.hash? as i64)).collect();
        let causes =
            changes.iter().map(|change| self.timeline.entries[change.entry as usize].cause).collect_vec();
        let feeds = causes.iter().map(|cause| &joiner.sources[cause.feed as usize].name);

        let mut metadata: HashMap<_, ArrayRef> = HashMap::new();
        metadata.insert(CHANGE_ID, Arc::new(ids));
        metadata.insert(KEPT_ID, Arc::new(changes.iter().map(kept_id).collect::<Int64Array>()));
        metadata.insert(OP, Op::to_array(&changes.iter().map(op).collect_vec())?);
        metadata.insert(
            SEQUENCE,
            Arc::new(encode_rows(times.len(), |out, row| push_instant(out, times.value(row)))?),
        );
        metadata.insert(TIME, typed(TIME, times)?);
        metadata.insert(LOADED_AT, typed(LOADED_AT, Int64Array::from_iter_values(load_times))?);
        metadata.insert(STATE_HASH, Arc::new(hashes));
        metadata.insert(CAUSE_FEED, Arc::new(StringArray::from_iter_values(feeds)));
        metadata.insert(
            CAUSE_ID,
            Arc::new(Int64Array::from_iter_values(causes.iter().map(|cause| cause.change_id))),
        );
        for name in [ACTOR, ORIGIN, LINE] {
            metadata.insert(name, self.of_causes(name, &causes)?);
        }
        Ok(metadata)
    }

    /// One metadata column of the feeds' changes.
    fn of_causes(&self, name: &str, causes: &[Cause]) -> Result<ArrayRef> {
        let last_feed = causes.iter().map(|cause| cause.feed as usize).max().unwrap_or(0);
        let mut arrays = Vec::new();
        for rows in &self.feeds[..=last_feed] {
            arrays.push(column(rows, name)?.as_ref());
        }
        let null = new_null_array(arrays[0].data_type(), 1);
        arrays.push(&null);
        let place = |cause: &Cause| match cause.row {
            Some(row) => (cause.feed as usize, row as usize),
            None => (last_feed + 1, 0),
        };
        Ok(interleave(&arrays, &causes.iter().map(place).collect_vec())?)
    }
}
