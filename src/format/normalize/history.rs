//! Turns an existing history, such as a dbt snapshot, into changes that come before all others.
//!
//! Each version becomes a change at its start and a delete at its end. Where the next version starts
//! at that very instant the delete comes to nothing, so only gaps remain as deletes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::compute::{cast, take, take_record_batch};
use arrow::datatypes::DataType;
use chrono_tz::Tz;

use super::Normalizer;
use super::ends::HistoryEnds;
use super::sequence_column::parse_sequence_column;
use super::timing::{Axis, Timing};
use crate::error::{Error, Result};
use crate::format::records::Problem;
use crate::model::arrays::{column_names, find_column, from_integers, integers, same_name, value_at};
use crate::model::change::Op;
use crate::model::names::check_columns;
use crate::model::order::{self, BOOTSTRAP};
use crate::model::text::show;
use crate::model::time::MICROS_PER_DAY;
use crate::model::types::ColumnType;
use crate::rules::{FIRST_IMPLIED_ID, KEPT_IDS};

/// The start of the year 2099. Histories use dates from then on for "still current".
const FOREVER: i64 = 4_070_908_800_000_000;

/// The columns that describe a version, and are no part of its row.
struct HistoryColumns<'a> {
    valid_from: &'a str,
    valid_to: &'a str,
    id: &'a str,
    is_dbt: bool,
}

impl<'a> HistoryColumns<'a> {
    fn new(valid_from: &'a str, valid_to: &'a str, id: Option<&'a str>) -> Self {
        let is_dbt = is_dbt_column(valid_from);
        let default_id = if is_dbt { "dbt_scd_id" } else { "scd_id" };
        Self { valid_from, valid_to, id: id.unwrap_or(default_id), is_dbt }
    }

    fn contains(&self, name: &str) -> bool {
        [self.valid_from, self.valid_to, self.id, "is_current"].iter().any(|column| same_name(column, name))
            || (self.is_dbt && is_dbt_column(name))
    }
}

fn is_dbt_column(name: &str) -> bool {
    name.to_lowercase().starts_with("dbt_")
}

/// When each version starts and ends.
struct Validity {
    axis: Axis,
    starts: Int64Array,
    ends: Int64Array,
    /// The same two columns in their own type, to show a value in a message.
    typed_starts: ArrayRef,
    typed_ends: ArrayRef,
    written_as: HistoryEnds,
    zone: Tz,
}

impl Validity {
    fn start(&self, row: usize) -> i64 {
        self.starts.value(row)
    }

    /// The first instant after the version; `None` for a current one.
    fn end(&self, row: usize) -> Option<i64> {
        let written = value_at(&self.ends, row)?;
        if self.axis == Axis::Time && written >= FOREVER {
            return None;
        }
        let end = self.written_as.exclusive(written, self.zone);
        // With inclusive ends, a version that was replaced on its first day ends the day before.
        Some(if self.written_as == HistoryEnds::Unknown { end.max(self.start(row)) } else { end })
    }

    fn problem(&self, row: usize, columns: &HistoryColumns, loaded_at: i64) -> Option<Problem> {
        let start = self.start(row);
        let end = self.end(row);
        let in_start = |error| Problem::with_value(columns.valid_from, show(&self.typed_starts, row), error);
        let in_end = |error| Problem::with_value(columns.valid_to, show(&self.typed_ends, row), error);
        if end.is_some_and(|end| end < start) {
            let hint = if columns.is_dbt {
                "dbt writes such a row when a deleted key returns with its old updated_at; docs/dbt.md has an export that mends it"
            } else {
                "correct the row"
            };
            return Some(in_end(Error::input("is before the version's start").with_hint(hint)));
        }
        if self.axis == Axis::Time && end.unwrap_or(start) > loaded_at + MICROS_PER_DAY {
            let error = Error::input("is in the future, and would hold back every change of its key")
                .with_hint("leave the current version without an end");
            return Some(if end.is_some() { in_end(error) } else { in_start(error) });
        }
        None
    }
}

impl Normalizer<'_> {
    /// Afterwards the rows are the versions' starts, followed by a delete for each version that ends.
    pub(super) fn versions_to_changes(
        &mut self,
        valid_from: &str,
        valid_to: &str,
        id: Option<&str>,
        keeps_ids: bool,
        ends: HistoryEnds,
    ) -> Result<Timing> {
        let named: Vec<_> = [valid_from, valid_to].into_iter().chain(id).map(str::to_owned).collect();
        check_columns("bootstrap", &named, &column_names(self.values.schema_ref()))?;
        let columns = HistoryColumns::new(valid_from, valid_to, id);
        let validity = self.read_validity(&columns, ends)?;
        self.check_versions(&validity, &columns, keeps_ids)?;
        let ids = if keeps_ids { Some(self.read_ids(columns.id)?) } else { None };

        let versions = self.rows();
        let mut source_rows: Vec<_> = (0..versions as u32).collect();
        let mut times = validity.starts.values().to_vec();
        for row in 0..versions {
            if let Some(end) = validity.end(row)
                && self.ops[row] != Some(Op::Delete)
            {
                source_rows.push(row as u32);
                times.push(end);
            }
        }
        if let Some(ids) = ids {
            // The end of a version has no id in the history, and must not take one that another version has.
            let id_of = |(index, &row): (usize, &u32)| {
                let id = value_at(&ids, row as usize)?;
                Some(if index < versions { id } else { FIRST_IMPLIED_ID.saturating_add(id) })
            };
            self.kept_ids = Some(Arc::new(source_rows.iter().enumerate().map(id_of).collect::<Int64Array>()));
        }
        self.take_rows(&source_rows.into(), &columns)?;
        for op in self.ops[versions..].iter_mut().flatten() {
            *op = Op::Delete;
        }

        let sequences = order::encode_rows(times.len(), |out, row| {
            out.push(BOOTSTRAP);
            match validity.axis {
                Axis::Time => order::push_instant(out, times[row]),
                Axis::Sequence => order::push_integer(out, times[row]),
            }
            // At one instant, the end of a version comes before the start of the next.
            let is_start = row < versions;
            order::push_integer(out, i64::from(is_start));
        })?;
        Ok(Timing { times: from_integers(times.into(), &validity.axis.data_type())?, sequences })
    }

    fn read_validity(&mut self, columns: &HistoryColumns, written_as: HistoryEnds) -> Result<Validity> {
        let starts = self.column(columns.valid_from);
        let starts = parse_sequence_column(&mut self.converter(columns.valid_from), &starts)?;
        let has_only_a_sequence = self.decoder.time.is_none() && self.decoder.sequence.len() == 1;
        let axis =
            if has_only_a_sequence && starts.data_type().is_integer() { Axis::Sequence } else { Axis::Time };
        let starts = self.converter(columns.valid_from).convert(&starts, &axis.column_type())?;
        let ends = self.column(columns.valid_to);
        let ends = self.converter(columns.valid_to).convert(&ends, &axis.column_type())?;

        let error = Error::input("the version has no start").with_hint("give every row of the history one");
        self.reject_nulls(&starts, |_| true, &Problem::in_column(columns.valid_from, error));
        Ok(Validity {
            axis,
            starts: integers(&starts)?,
            ends: integers(&ends)?,
            typed_starts: starts,
            typed_ends: ends,
            written_as,
            zone: self.decoder.dialect.zone,
        })
    }

    /// Rejects impossible versions. Leaves out those that last no time, and those that only mark a delete,
    /// unless their ids are to be kept.
    fn check_versions(
        &mut self,
        validity: &Validity,
        columns: &HistoryColumns,
        keeps_ids: bool,
    ) -> Result<()> {
        let is_deleted = cast(&self.column("dbt_is_deleted"), &DataType::Boolean)?;
        let is_deleted = is_deleted.as_boolean();
        for row in 0..self.rows() {
            let is_empty = validity.end(row) == Some(validity.start(row));
            if let Some(problem) = validity.problem(row, columns, self.loaded_at) {
                self.bad.push((row, problem));
            } else if is_empty {
                self.ops[row] = None;
            } else if is_deleted.is_valid(row) && is_deleted.value(row) {
                self.ops[row] = if keeps_ids { Some(Op::Delete) } else { None };
            }
        }
        Ok(())
    }

    /// The history's surrogate keys, each of which must be able to serve as an `scd_id`.
    fn read_ids(&mut self, name: &str) -> Result<Int64Array> {
        const HINT: &str = "with `keep_ids`, `id` names a column of whole numbers; without it, old_ids.<dimension> maps ids of any kind";
        let values = self.column(name);
        let earlier_problems = self.bad.len();
        let values = self.converter(name).convert(&values, &ColumnType::Integer(64))?;
        for (_, problem) in &mut self.bad[earlier_problems..] {
            problem.error = problem.error.clone().with_hint(HINT);
        }
        let problem = Problem::in_column(name, Error::input("the version has no id").with_hint(HINT));
        self.reject_nulls(&values, |_| true, &problem);
        let ids = integers(&values)?;
        for (row, id) in ids.iter().enumerate() {
            if let Some(id) = id.filter(|id| !KEPT_IDS.contains(id)) {
                let error = Error::input(format!("is not between 0 and {}", KEPT_IDS.end - 1))
                    .with_hint("leave a row for unknown members out and set `unknown_member`; other such ids cannot be kept, but old_ids.<dimension> maps them");
                self.bad.push((row, Problem::with_value(name, id.to_string(), error)));
            }
        }
        Ok(ids)
    }

    /// Replaces the records with those at `rows`, without the history's `columns`.
    fn take_rows(&mut self, rows: &UInt32Array, columns: &HistoryColumns) -> Result<()> {
        if find_column(self.values.schema_ref(), columns.id).is_some() {
            let old_ids = cast(&self.column(columns.id), &DataType::Utf8)?;
            self.old_ids = Some(take(&old_ids, rows, None)?);
        }

        let schema = self.values.schema();
        let kept: Vec<_> = (0..schema.fields().len())
            .filter(|&index| !columns.contains(schema.field(index).name()))
            .collect();
        self.values = take_record_batch(&self.values.project(&kept)?, rows)?;
        self.lines = rows.values().iter().map(|&row| self.lines[row as usize]).collect();
        self.ops = rows.values().iter().map(|&row| self.ops[row as usize]).collect();
        self.unsent = take(&self.unsent, rows, None)?.as_string().clone();
        Ok(())
    }
}
