//! The rows that a new row group can draw on: some row groups of the old file, and after them the fresh rows.
//!
//! A row is known by its number in that pool. Each column is read only when it is written, and not at
//! all if its chunk can be copied.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, UInt32Array};
use arrow::datatypes::Field;

use super::rewrite::{FileRewrite, RowUpdate};
use crate::error::Result;
use crate::model::arrays::column;
use crate::model::gather::{gather, unless_identity};
use crate::model::order::{encode, encode_keys};
use crate::model::row_sizes::{has_varying_size, value_bytes};
use crate::model::sorted::{KeyRange, merge_keys};
use crate::rules::{ColumnGroups, Role};
use crate::storage::{ColumnSource, FileWriter, RowSelection};

pub struct RowPool<'a> {
    rewrite: &'a FileRewrite<'a>,
    groups: Range<usize>,
    /// How many rows those have, and so the number of the first fresh row.
    old_rows: u32,
    /// The old rows that change or, without an update, go.
    edits: Vec<(u32, Option<RowUpdate>)>,
    cache: Option<HashMap<String, ArrayRef>>,
}

impl<'a> RowPool<'a> {
    pub fn new(rewrite: &'a FileRewrite<'a>, groups: Range<usize>) -> Self {
        let mut group_starts = Vec::new();
        let mut old_rows = 0;
        let mut edits = Vec::new();
        if let Some(old) = &rewrite.old {
            for group in groups.clone() {
                group_starts.push(old_rows);
                old_rows += old.data.rows(group) as u32;
            }
            let first_row = old.data.first_row(groups.start);
            let marked = old.data.marked().range(first_row..first_row + old_rows);
            edits.extend(marked.map(|row| (row - first_row, None)));
        }
        for edit in &rewrite.edits {
            let group = edit.address.group as usize;
            if groups.contains(&group) {
                edits.push((group_starts[group - groups.start] + edit.address.row, edit.update));
            }
        }
        Self { rewrite, groups, old_rows, edits, cache: None }
    }

    /// For a pool that several files draw on.
    pub fn keep_columns_once_read(&mut self) {
        self.cache = Some(HashMap::new());
    }

    fn old_values(&self, field: &Field) -> Result<Vec<ArrayRef>> {
        let Some(old) = &self.rewrite.old else { return Ok(Vec::new()) };
        self.groups.clone().map(|group| old.data.column(group, field, RowSelection::All)).collect()
    }

    /// One column of the whole pool.
    fn column(&mut self, field: &Field) -> Result<ArrayRef> {
        if let Some(values) = self.cache.as_ref().and_then(|cache| cache.get(field.name())) {
            return Ok(values.clone());
        }
        let mut parts = self.old_values(field)?;
        parts.push(column(self.rewrite.fresh, field.name())?.clone());
        let values = gather(&parts, None)?;
        if let Some(cache) = &mut self.cache {
            cache.insert(field.name().clone(), values.clone());
        }
        Ok(values)
    }

    /// The old rows that stay.
    pub fn remaining_rows(&self) -> Vec<u32> {
        let mut stays = vec![true; self.old_rows as usize];
        for (row, update) in &self.edits {
            stays[*row as usize] = update.is_some();
        }
        (0..self.old_rows).filter(|&row| stays[row as usize]).collect()
    }

    /// The old rows in `range` that stay and the added rows, in key order, with their keys.
    pub fn rows_in_key_order(&self, range: &KeyRange) -> Result<(Vec<u32>, BinaryArray)> {
        let FileRewrite { layout, fresh, added, .. } = self.rewrite;
        let mut rows = Vec::new();
        let mut keys = Vec::new();
        if self.old_rows > 0 {
            let mut key_columns = Vec::new();
            for name in &layout.key {
                key_columns.push(gather(&self.old_values(layout.schema.field_with_name(name)?)?, None)?);
            }
            let old_keys = encode(&key_columns)?;
            rows = self.remaining_rows();
            rows.retain(|&row| range.contains(old_keys.value(row as usize)));
            keys.push(gather(&[Arc::new(old_keys)], Some(&rows.clone().into()))?);
        }
        let added_rows = unless_identity(UInt32Array::from(added.clone()), fresh.num_rows());
        keys.push(gather(&[Arc::new(encode_keys(fresh, &layout.key)?)], added_rows.as_ref())?);
        rows.extend(added.iter().map(|row| self.old_rows + row));

        let (keys, order) = merge_keys(keys.iter().map(|keys| keys.as_binary()))?;
        if let Some(order) = order {
            rows = order.values().iter().map(|&index| rows[index as usize]).collect();
        }
        Ok((rows, keys))
    }

    /// Each old row that gets new values in `columns`, with the row of the pool that has them.
    fn updates(&self, columns: ColumnGroups) -> impl Iterator<Item = (u32, u32)> {
        self.edits.iter().filter_map(move |(row, update)| match update {
            Some(update) if update.columns.has(columns) => Some((*row, self.old_rows + update.fresh_row)),
            _ => None,
        })
    }

    /// Where `rows` have their values in `columns`; `None` if that is the whole pool as it is.
    fn sources(&self, rows: &[u32], columns: ColumnGroups) -> Option<UInt32Array> {
        let mut source_of: Vec<u32> = (0..self.old_rows).collect();
        for (row, source) in self.updates(columns) {
            source_of[row as usize] = source;
        }
        let sources = rows.iter().map(|&row| source_of.get(row as usize).copied().unwrap_or(row));
        unless_identity(
            UInt32Array::from_iter_values(sources),
            self.old_rows as usize + self.rewrite.fresh.num_rows(),
        )
    }

    /// Writes `rows` as one row group. If they are one old group in its order, unchanged columns are copied.
    pub fn write(&mut self, writer: &mut FileWriter, rows: &[u32]) -> Result<()> {
        let FileRewrite { layout, old, reusable, .. } = self.rewrite;
        let is_one_old_group = self.groups.len() == 1 && rows.iter().copied().eq(0..self.old_rows);
        let copied_from = if is_one_old_group { old.as_ref() } else { None };
        let group = self.groups.start;
        let mut sources = HashMap::new();
        writer.add_group(|field| {
            let columns = layout.roles[layout.schema.index_of(field.name())?].group();
            if let Some(old) = copied_from
                && self.updates(columns).next().is_none()
            {
                return Ok(ColumnSource::Copy { file: &old.data, group });
            }
            let pool = self.column(field)?;
            // An update of a group of columns often leaves most of them as they are.
            if let Some(old) = copied_from
                && self
                    .updates(columns)
                    .all(|(row, source)| *pool.slice(row as usize, 1) == *pool.slice(source as usize, 1))
            {
                return Ok(ColumnSource::Copy { file: &old.data, group });
            }
            let values = gather(
                &[pool],
                sources.entry(columns).or_insert_with(|| self.sources(rows, columns)).as_ref(),
            )?;
            if let Some(reusable) = reusable
                && reusable
                    .changes
                    .column_by_name(field.name())
                    .is_some_and(|encoded| Arc::ptr_eq(encoded, &values))
                && reusable.file.can_copy(0, field)
            {
                return Ok(ColumnSource::Copy { file: &reusable.file, group: 0 });
            }
            Ok(ColumnSource::Values(values))
        })
    }

    /// What each of `rows` takes in text, binary and nested columns once the edits are applied.
    pub fn text_bytes(&mut self, rows: &[u32]) -> Result<Vec<usize>> {
        let mut bytes = vec![0; rows.len()];
        for (field, role) in self.rewrite.layout.columns() {
            if !has_varying_size(field.data_type()) {
                continue;
            }
            let values = self.column(field)?;
            let sources = self.sources(rows, role.group());
            for (index, row_bytes) in bytes.iter_mut().enumerate() {
                let source = sources.as_ref().map_or(index, |sources| sources.value(index) as usize);
                *row_bytes += value_bytes(&values, source..source + 1);
            }
        }
        Ok(bytes)
    }

    /// Whether each of `rows` is closed once the edits are applied.
    pub fn closed_flags(&mut self, rows: &[u32]) -> Result<Vec<bool>> {
        let Some((field, _)) = self.rewrite.layout.columns().find(|(_, role)| **role == Role::IsCurrent)
        else {
            return Ok(vec![false; rows.len()]);
        };
        let is_current = gather(&[self.column(field)?], self.sources(rows, ColumnGroups::END).as_ref())?;
        Ok(is_current.as_boolean().values().iter().map(|is_current| !is_current).collect())
    }
}
