//! Turns parsed records into changes, in one way for every format.
//!
//! The parsers only say what a record holds. Here the feed's options are applied to that, and each
//! change gets its operation, time and sequence. [`normalize`] lists the steps. A step that finds a bad
//! row notes it and goes on, and the last step leaves those rows out.

mod changes;
mod ends;
mod expectations;
mod expressions;
mod history;
mod lost_columns;
mod sequence_column;
mod timing;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray,
    new_null_array,
};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Schema};

use self::changes::Normalized;
pub use self::ends::{EndUnit, HistoryEnds};
use self::sequence_column::parse_sequence_column;
use self::timing::Timing;
use crate::config::Format;
use crate::error::{Error, Result, nearest};
use crate::format::context::DecodeContext;
use crate::format::convert::{Converter, INSTANT};
use crate::format::csv::hint_to_pass_over;
use crate::format::decoder::{Decoder, InputKind};
use crate::format::records::{Envelope, Problem, Records};
use crate::format::row_schema::SchemaNode;
use crate::model::arrays::{column_names, field, find_column, named_columns, same_name};
use crate::model::change::Op;
use crate::model::order::BOOTSTRAP;
use crate::model::types::cast_exactly;

pub fn normalize(records: Records, context: &DecodeContext, origin: &str) -> Result<Normalized> {
    let mut normalizer = Normalizer::new(records, context);
    normalizer.check_for_lost_columns()?;
    normalizer.apply_types()?;
    normalizer.derive_columns()?;
    normalizer.apply_conditions()?;
    normalizer.check_key()?;
    normalizer.check_expectations()?;
    let rows = normalizer.rows();
    let timing = match &context.decoder.reading {
        InputKind::Changes | InputKind::ChangesAt(_) => normalizer.time_changes()?,
        InputKind::Extract(time) => normalizer.time_extract(*time)?,
        InputKind::Extracts(column) => normalizer.time_extracts(column)?,
        InputKind::Bootstrap(time, axis) => Timing::uniform(*time, axis, &[BOOTSTRAP], rows)?,
        InputKind::Comparison(axis) => normalizer.time_comparison(axis)?,
        InputKind::History { valid_from, valid_to, id, keeps_ids, ends } => {
            normalizer.versions_to_changes(valid_from, valid_to, id.as_deref(), *keeps_ids, *ends)?
        }
    };
    normalizer.read_ends(&timing)?;
    normalizer.into_changes(timing, origin)
}

/// One batch of records on its way to becoming changes.
struct Normalizer<'a> {
    decoder: &'a Decoder,
    /// The journal's columns so far.
    stored: &'a Schema,
    loaded_at: i64,
    values: RecordBatch,
    lines: Vec<i64>,
    /// `None` for a record that is to be left out.
    ops: Vec<Option<Op>>,
    unsent: StringArray,
    /// Its operations and unsent columns have moved to the two fields above.
    envelope: Option<Envelope>,
    /// Whether a column that the records lack was not sent. Otherwise it is NULL.
    absent_means_unsent: bool,
    hidden: Vec<String>,
    absent_members: Vec<String>,
    /// Only for an existing history: the surrogate key that each version had there.
    old_ids: Option<ArrayRef>,
    /// Only with `keep_ids`.
    kept_ids: Option<ArrayRef>,
    /// Only with `end`.
    lapse_times: Option<ArrayRef>,
    /// Only for extracts with `time` or `scope`: when each row says that it last changed.
    own_times: Option<ArrayRef>,
    /// Only with `extract_by`: the time of each row's extract.
    extract_times: Option<Int64Array>,
    bad: Vec<(usize, Problem)>,
}

impl<'a> Normalizer<'a> {
    fn new(records: Records, context: &DecodeContext<'a>) -> Self {
        let Records { values, lines, mut envelope, has_header, bad, hidden, absent_members, .. } = records;
        let decoder = context.decoder;
        let ops = match &mut envelope {
            Some(envelope) => std::mem::take(&mut envelope.ops),
            None if decoder.reading.is_regular() => vec![Some(Op::Update); lines.len()],
            None => vec![Some(Op::Bootstrap); lines.len()],
        };
        let unsent = match &envelope {
            Some(envelope) => envelope.unsent.clone(),
            None => StringArray::new_null(lines.len()),
        };
        Self {
            decoder,
            stored: context.stored,
            loaded_at: context.loaded_at,
            values,
            lines,
            ops,
            unsent,
            envelope,
            absent_means_unsent: has_header,
            hidden,
            absent_members,
            old_ids: None,
            kept_ids: None,
            lapse_times: None,
            own_times: None,
            extract_times: None,
            bad,
        }
    }

    /// Converts the columns that `types`, `time` or `sequence` give a type. Derived ones get theirs later.
    fn apply_types(&mut self) -> Result<()> {
        let decoder = self.decoder;
        for (name, array) in self.named_columns() {
            if decoder.derives(&name) {
                continue;
            }
            let mut converter = self.converter(&name);
            let typed = if let Some(declared) = decoder.declared(&name) {
                converter.convert(&array, declared)?
            } else if decoder.is_time(&name) && *array.data_type() == DataType::Utf8 {
                converter.convert(&array, &INSTANT)?
            } else if decoder.sequence.has(&name) {
                parse_sequence_column(&mut converter, &array)?
            } else {
                continue;
            };
            self.set_column(&name, typed)?;
        }
        Ok(())
    }

    /// Rejects changes without a key, and adds key columns that the records lack. A truncate's key is NULL.
    fn check_key(&mut self) -> Result<()> {
        let decoder = self.decoder;
        let is_truncate: BooleanArray = self.ops.iter().map(|op| Some(*op == Some(Op::Truncate))).collect();
        for name in decoder.key.iter() {
            let mut array = self.column(name);
            if array.logical_null_count() > 0 {
                let problem = self.missing_value(name, missing_key(name, decoder));
                self.reject_nulls(&array, |op| op != Op::Truncate, &problem);
            }
            if array.data_type().is_floating() && !self.is_known_as_floating(name) {
                array = as_integers_if_whole(array)?;
            }
            if is_truncate.true_count() > 0 {
                array = nullif(&array, &is_truncate)?;
            }
            self.set_column(name, array)?;
        }
        Ok(())
    }

    fn is_known_as_floating(&self, name: &str) -> bool {
        let stored = find_column(self.stored, name).map(|index| self.stored.field(index).data_type());
        self.decoder.declared(name).is_some() || stored.is_some_and(DataType::is_floating)
    }

    fn rows(&self) -> usize {
        self.lines.len()
    }

    fn converter<'s>(&'s mut self, name: &'s str) -> Converter<'s> {
        Converter { name, dialect: &self.decoder.dialect, bad: &mut self.bad }
    }

    fn named_columns(&self) -> Vec<(String, ArrayRef)> {
        named_columns(&self.values)
    }

    /// A column that the records lack is NULL.
    fn column(&self, name: &str) -> ArrayRef {
        match find_column(self.values.schema_ref(), name) {
            Some(index) => self.values.column(index).clone(),
            None => new_null_array(&DataType::Null, self.rows()),
        }
    }

    /// Replaces the column, or adds it at the end.
    fn set_column(&mut self, name: &str, array: ArrayRef) -> Result<()> {
        let schema = self.values.schema();
        let mut fields = schema.fields().to_vec();
        let mut arrays = self.values.columns().to_vec();
        match find_column(&schema, name) {
            Some(index) if Arc::ptr_eq(&arrays[index], &array) => return Ok(()),
            Some(index) => {
                fields[index] = field(fields[index].name(), array.data_type().clone()).into();
                arrays[index] = array;
            }
            None => {
                fields.push(field(name, array.data_type().clone()).into());
                arrays.push(array);
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows()));
        self.values = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?;
        Ok(())
    }

    /// The problem of a NULL in `name`, a column or an expression. If no record has such a column, its
    /// name is the likelier cause, and the hint says so.
    fn missing_value(&self, name: &str, error: Error) -> Problem {
        let columns = column_names(self.values.schema_ref());
        let is_function_call = name.contains('(');
        if is_function_call || columns.iter().any(|column| same_name(column, name)) {
            return Problem::in_column(name, error);
        }
        let hint = match nearest(name, &columns) {
            Some(similar) => format!("did you mean `{similar}`?"),
            None if let Some(option) = self.option_for_nested_row(name) => {
                format!("the record has {}; if the row is within it, set {option}", columns.join(", "))
            }
            None if columns.is_empty() => return Problem::in_column(name, error),
            None => format!("the record has {}", columns.join(", ")),
        };
        Problem::in_column(name, error.with_hint(hint))
    }

    /// The option that would find a key column within a nested value of the first record.
    fn option_for_nested_row(&self, name: &str) -> Option<String> {
        if self.decoder.has_nested_rows() || !self.decoder.key.has(name) || self.rows() == 0 {
            return None;
        }
        let has_member = |array: &ArrayRef| match array.as_string_opt::<i32>() {
            Some(texts) => texts.value(0).contains(&format!("\"{name}\":")),
            None => array.data_type().members().iter().any(|(member, _)| same_name(member, name)),
        };
        let (wrapper, _) = self.named_columns().into_iter().find(|(_, array)| has_member(array))?;
        if matches!(wrapper.as_str(), "before" | "after")
            && find_column(self.values.schema_ref(), "op").is_some()
        {
            return Some("format = \"debezium\"".into());
        }
        Some(format!("unwrap = {wrapper:?}"))
    }

    /// Rejects each change that is NULL in `array`, if its operation `needs_value`.
    fn reject_nulls(&mut self, array: &ArrayRef, needs_value: impl Fn(Op) -> bool, problem: &Problem) {
        let Some(nulls) = array.logical_nulls().filter(|nulls| nulls.null_count() > 0) else { return };
        for row in 0..array.len() {
            if nulls.is_null(row) && self.ops[row].is_some_and(&needs_value) {
                self.bad.push((row, problem.clone()));
            }
        }
    }
}

/// pandas turns whole numbers into doubles as soon as a frame has had a gap in them. A key stays what it was.
fn as_integers_if_whole(key: ArrayRef) -> Result<ArrayRef> {
    let (integers, altered_rows) = cast_exactly(&key, &DataType::Int64)?;
    Ok(if altered_rows.is_empty() { integers } else { key })
}

fn missing_key(name: &str, decoder: &Decoder) -> Error {
    let hint = if decoder.format.has_envelope() {
        "give the record its key; a PostgreSQL table needs a replica identity for deletes to have one".into()
    } else if decoder.format == Format::Rows && !decoder.derives(name) {
        format!("give the record its key; if it is no row, {}", hint_to_pass_over(name, "", decoder))
    } else {
        "give the record its key".into()
    };
    Error::input("the key is NULL or missing").with_hint(hint)
}
