//! Finds the rows of a fact table that hold an id which their dimension no longer gives them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{BinaryArray, UInt32Array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use rayon::prelude::*;

use super::resolver::{Resolver, Resolvers};
use crate::dimension::{ChangedIds, DimensionTable, FileStats};
use crate::error::Result;
use crate::model::arrays::{integers, value_at};
use crate::model::order::encode_keys;
use crate::model::sorted::key_set;
use crate::rules::Layout;
use crate::storage::{DataFile, LoggedStats, RowSelection, TableFile};

/// Their keys, sorted. `None` if there are more than `most_rows`.
pub fn find(
    table: &DimensionTable,
    layout: &Layout,
    resolvers: &Resolvers,
    most_rows: usize,
) -> Result<Option<BinaryArray>> {
    let mut searches = Vec::new();
    for resolver in &resolvers.0 {
        searches.extend(Search::new(table, layout, resolver)?);
    }
    if searches.is_empty() {
        return Ok(Some(BinaryArray::new_null(0)));
    }
    let key_columns = columns_where(layout, |name| layout.key.iter().any(|part| part == name));
    let found_rows = AtomicUsize::new(0);
    let has_too_many = || found_rows.load(Ordering::Relaxed) > most_rows;
    let found = table.files().par_iter().enumerate().map(|(index, file)| {
        let mut keys = Vec::new();
        if has_too_many() || searches.iter().all(|search| search.latest_times[index] < search.earliest) {
            return Ok(keys);
        }
        let data = table.open_file(&file.file)?;
        for group in data.groups() {
            for search in &searches {
                let rows = search.stale_rows(&data, group)?;
                if !rows.is_empty() {
                    found_rows.fetch_add(rows.len(), Ordering::Relaxed);
                    let facts = data.batch(group, &key_columns, RowSelection::Rows(&rows))?;
                    keys.push(encode_keys(&facts, &layout.key)?);
                }
            }
        }
        Ok(keys)
    });
    let found = found.collect::<Result<Vec<_>>>()?.concat();
    if has_too_many() {
        return Ok(None);
    }
    Ok(Some(key_set(found.iter().flatten().flatten())))
}

fn columns_where(layout: &Layout, wanted: impl Fn(&str) -> bool) -> SchemaRef {
    let fields = layout.schema.fields().iter().filter(|field| wanted(field.name()));
    Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()))
}

/// The bound that a file's Delta statistics have for a column of timestamps or sequence numbers.
fn latest_time_in_log(file: &TableFile<FileStats>, time: &Field) -> Option<i64> {
    let latest = LoggedStats::parse(file.delta_stats()).max(time)?.to_array().ok()?;
    value_at(&integers(&latest).ok()?, 0)
}

/// Looks at one surrogate key.
struct Search<'a> {
    resolver: &'a Resolver<'a>,
    ids: &'a Field,
    inputs: SchemaRef,
    /// `None` if any id may have changed.
    changed: Option<ChangedIds>,
    /// No fact before this time is concerned.
    earliest: i64,
    /// For each of the table's files, a time that none of its facts is after.
    latest_times: Vec<i64>,
}

impl<'a> Search<'a> {
    /// `None` if none of the dimension's ids has changed since the `table` took its own.
    fn new(table: &DimensionTable, layout: &'a Layout, resolver: &'a Resolver<'a>) -> Result<Option<Self>> {
        let key = resolver.key;
        let seen = table.state().and_then(|state| state.dimensions.get(&key.dimension).copied());
        if seen == resolver.dimension.map(|dimension| dimension.state().content_hash()) {
            return Ok(None);
        }
        let time = resolver.time_on_axis();
        let latest_in = |file| latest_time_in_log(file, time?);
        let latest_times: Vec<_> =
            table.files().iter().map(|file| latest_in(file).unwrap_or(i64::MAX)).collect();
        let Some(&latest) = latest_times.iter().max() else { return Ok(None) };
        let changed = match resolver.dimension.zip(seen) {
            Some((dimension, seen)) => ChangedIds::since(dimension.table(), seen, latest)?,
            None => None,
        };
        let earliest = match &changed {
            Some(changed) => changed.earliest(),
            None => Some(i64::MIN),
        };
        let Some(earliest) = earliest else { return Ok(None) };
        Ok(Some(Self {
            resolver,
            ids: layout.schema.field_with_name(&key.column)?,
            inputs: columns_where(layout, |name| key.reads(name)),
            changed,
            earliest,
            latest_times,
        }))
    }

    /// Whether the footer shows that all facts of the row group are too old to be concerned.
    fn can_skip(&self, data: &DataFile, group: usize) -> Result<bool> {
        let Some(time) = self.resolver.time_on_axis() else { return Ok(false) };
        let Some(latest) = data.max_of(group, time)? else { return Ok(false) };
        Ok(integers(&latest)?.value(0) < self.earliest)
    }

    fn stale_rows(&self, data: &DataFile, group: usize) -> Result<UInt32Array> {
        if self.can_skip(data, group)? {
            return Ok(UInt32Array::new_null(0));
        }
        let first_row = data.first_row(group);
        let all_rows = 0..data.rows(group) as u32;
        let unmarked =
            UInt32Array::from_iter_values(all_rows.filter(|row| !data.marked().contains(first_row + row)));
        let selection =
            if data.marked().is_empty() { RowSelection::All } else { RowSelection::Rows(&unmarked) };
        let data = data.fetch_pages(group, &self.inputs, selection)?;
        let references = self.resolver.references(&data.batch(group, &self.inputs, selection)?)?;

        let mut suspects: Vec<u32> = (0..unmarked.len() as u32).collect();
        if let Some(changed) = &self.changed {
            suspects.retain(|&index| {
                let index = index as usize;
                let time = references.times.value(index);
                time >= self.earliest
                    && references.is_whole(index)
                    && changed.concerns(references.keys.value(index), time)
            });
        }
        if suspects.is_empty() {
            return Ok(UInt32Array::new_null(0));
        }
        let right_ids = self.resolver.ids(&references, suspects.iter().copied())?;
        let rows =
            UInt32Array::from_iter_values(suspects.iter().map(|&index| unmarked.value(index as usize)));
        let stored_ids = integers(&data.column(group, self.ids, RowSelection::Rows(&rows))?)?;
        let is_stale =
            |&index: &usize| value_at(&stored_ids, index) != Some(right_ids[suspects[index] as usize]);
        let stale = (0..rows.len()).filter(is_stale);
        Ok(stale.map(|index| rows.value(index)).collect())
    }
}
