//! A journal's columns as they grow, and how changes of any age are brought into them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray, new_null_array};
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use super::JournalSnapshot;
use super::sorted_block::SortedBlock;
use crate::error::{Error, Result};
use crate::model::arrays::{column, field, find_column, integers, same_name};
use crate::model::change::{
    self, MAX_COLUMNS, Op, is_metadata_column, metadata_fields, source_fields, with_unsent,
};
use crate::model::gather::repeated;
use crate::model::nested::{type_in_use, with_unused_parts};
use crate::model::sorted::SortedBatch;
use crate::model::text::show;
use crate::model::types::{ColumnType, cast_exactly, toml_key, type_name, widest};
use crate::source::SourcePosition;

#[derive(Debug, Clone)]
pub struct JournalColumns {
    source: Vec<Field>,
    /// Empty until the first change says what validity is counted in.
    metadata: Vec<Field>,
    /// How often a column that had a type has taken a wider one.
    widenings: usize,
    /// The known columns that any admitted change had.
    delivered: HashSet<String>,
    /// Of each column, the parts of its type for which any admitted change had a value.
    types_in_use: HashMap<String, DataType>,
}

impl JournalColumns {
    pub fn of(journal: &Schema) -> Self {
        let metadata = journal.fields().iter().filter(|field| is_metadata_column(field.name()));
        Self {
            source: source_fields(journal).cloned().collect(),
            metadata: metadata.map(|field| field.as_ref().clone()).collect(),
            widenings: 0,
            delivered: HashSet::new(),
            types_in_use: HashMap::new(),
        }
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new([&self.source[..], &self.metadata[..]].concat()))
    }

    pub fn source_count(&self) -> usize {
        self.source.len()
    }

    pub fn widenings(&self) -> usize {
        self.widenings
    }

    pub fn was_delivered(&self, name: &str) -> bool {
        self.delivered.contains(name)
    }

    /// Makes room for the columns of `changes`, which come after those of `journal`.
    pub fn admit(&mut self, changes: &RecordBatch, journal: &JournalSnapshot) -> Result<()> {
        let axis = column(changes, change::TIME)?.data_type();
        if self.metadata.is_empty() && changes.num_rows() > 0 {
            self.metadata = metadata_fields(axis).into();
        }
        for index in 0..changes.num_columns() {
            self.admit_column(changes, index, journal)?;
        }
        if self.source.len() > MAX_COLUMNS {
            return Err(Error::input(format!("the feed has more than {MAX_COLUMNS} columns"))
                .with_hint("check that field names do not carry data, such as a date or an id"));
        }
        Ok(())
    }

    fn admit_column(&mut self, changes: &RecordBatch, index: usize, journal: &JournalSnapshot) -> Result<()> {
        let incoming = changes.schema_ref().field(index);
        let name = incoming.name();
        let is_metadata = is_metadata_column(name);
        if is_metadata && changes.num_rows() == 0 {
            return Ok(());
        }
        let fields = if is_metadata { &mut self.metadata } else { &mut self.source };
        // Columns mostly come in the stored order, which spares a search.
        let known = if fields.get(index).is_some_and(|field| field.name() == name) {
            fields.get_mut(index)
        } else {
            fields.iter_mut().find(|field| same_name(field.name(), name))
        };
        let in_use = type_in_use(changes.column(index));
        let stored_name = known.as_ref().map_or(name, |stored| stored.name());
        let used_so_far = self.types_in_use.entry(stored_name.clone()).or_insert(DataType::Null);
        let now_in_use = widest(used_so_far, &in_use);
        if let Some(now_in_use) = &now_in_use {
            used_so_far.clone_from(now_in_use);
        }
        let Some(stored) = known else {
            fields.push(field(name, incoming.data_type().clone()));
            return Ok(());
        };
        if !self.delivered.contains(stored.name()) {
            self.delivered.insert(stored.name().clone());
        }
        // A column or field without a single value says nothing about its type. pandas writes one as doubles.
        let mut common =
            widest(stored.data_type(), incoming.data_type()).or_else(|| widest(stored.data_type(), &in_use));
        if common.is_none()
            && !is_metadata
            && let Some(now_in_use) = &now_in_use
        {
            common = widest(&stored_type_in_use(journal, stored.name())?, now_in_use)
                .map(|common| with_unused_parts(&common, stored.data_type()));
        }
        let common = common.ok_or_else(|| type_conflict(changes, index, stored.data_type(), journal))?;
        if common != *stored.data_type() {
            if !stored.data_type().is_null() {
                self.widenings += 1;
            }
            stored.set_data_type(with_unused_parts(&common, incoming.data_type()));
        }
        Ok(())
    }
}

/// The file and line of a change.
pub fn place_of(changes: &RecordBatch, row: usize) -> String {
    place_in(None, changes, row)
}

/// As [`place_of`], in the terms of the live `source` that the journal has been reading, if any.
pub(super) fn place_in(source: Option<&SourcePosition>, changes: &RecordBatch, row: usize) -> String {
    let part = |name| changes.column_by_name(name).map(|array| show(array, row)).unwrap_or_default();
    let op = Op::named(&part(change::OP));
    let unit = match source {
        None => "line",
        Some(_) if op == Op::Bootstrap => "line",
        Some(SourcePosition::Kafka(_)) => "offset",
        Some(SourcePosition::Slot(_)) if op != Op::Read => "commit",
        Some(SourcePosition::Slot(_) | SourcePosition::Poll(_)) => "row",
        Some(SourcePosition::Delta(_)) => "version",
    };
    format!("{}, {unit} {}", part(change::ORIGIN), part(change::LINE))
}

/// This reads the whole column, so it is only for when the load would otherwise fail.
fn stored_type_in_use(journal: &JournalSnapshot, name: &str) -> Result<DataType> {
    if find_column(journal.schema(), name).is_none() {
        return Ok(DataType::Null);
    }
    let types = journal.search(&[name], |_, rows| Ok(vec![type_in_use(column(&rows.batch, name)?)]))?;
    // They are all parts of the one stored type, and so always fit together.
    Ok(types.iter().fold(DataType::Null, |all, part| widest(&all, part).unwrap_or(all)))
}

fn type_conflict(changes: &RecordBatch, index: usize, stored: &DataType, journal: &JournalSnapshot) -> Error {
    let name = changes.schema_ref().field(index).name();
    if name == change::TIME {
        return Error::usage("the journal counts validity in sequence numbers and these changes in time, or the reverse")
            .with_hint("`time`, `sequence` and the bootstrap's time must stay of one kind; to change it, load a new feed");
    }
    let array = changes.column(index);
    let row = (0..array.len()).find(|&row| array.is_valid(row)).unwrap_or(0);
    let old_type = type_name(stored);
    let new_type = type_name(array.data_type());
    let error = Error::input(format!(
        "{}, column `{name}`: {:?} is {new_type}, but the column's earlier values are {old_type}",
        place_in(journal.state().source.as_ref(), changes, row),
        show(array, row)
    ));
    let key = toml_key(name);
    error.with_hint(format!(
        "to keep old and new values as text, add types = {{ {key} = \"string\" }}{}",
        other_remedy(&key, stored, array.data_type())
    ))
}

/// Between text and another type, the text may be all of that type. A struct cannot be declared.
fn other_remedy(key: &str, stored: &DataType, incoming: &DataType) -> String {
    if stored.is_temporal() && incoming.is_temporal() {
        return format!("; types = {{ {key} = \"timestamp\" }} makes instants of the new values");
    }
    let is_stored_as_text = *stored == DataType::Utf8;
    let to = if is_stored_as_text { incoming } else { stored };
    let converted = if is_stored_as_text { "earlier" } else { "new" };
    if ColumnType::reading(to).is_none() {
        return String::new();
    }
    let name = type_name(to);
    format!("; if all {converted} values are {name} too, types = {{ {key} = \"{name}\" }} converts those")
}

/// A block's place in the journal, as of when it came.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct BlockPlacement {
    /// Added to each row's number within its block, this gives its change id.
    pub(super) first_id: i64,
    pub(super) source_columns: usize,
}

pub struct AdmittedBlock {
    pub block: SortedBlock,
    pub placement: BlockPlacement,
}

impl AdmittedBlock {
    /// The changes with their ids, and with exactly the columns of `schema`.
    pub(super) fn conform(self, schema: &SchemaRef, source: Option<&SourcePosition>) -> Result<SortedBatch> {
        let SortedBatch { batch, keys } = self.block.rows();
        let find = |name: &str| find_column(batch.schema_ref(), name).map(|index| batch.column(index));
        // A column that a file's header lacks was not sent.
        let mut lacking = Vec::new();
        if find(change::KNOWN).is_some() {
            let known = schema.fields()[..self.placement.source_columns].iter().map(|field| field.name());
            lacking.extend(known.filter(|name| find(name).is_none()).cloned());
        }
        let mut columns = Vec::new();
        for field in schema.fields() {
            let name = field.name().as_str();
            columns.push(match find(name) {
                Some(numbers) if name == change::CHANGE_ID => {
                    let ids: Int64Array = integers(numbers)?.unary(|number| number + self.placement.first_id);
                    Arc::new(ids)
                }
                Some(known) if name == change::KNOWN && is_left_to_the_journal(known) => {
                    repeated(&Int32Array::from(vec![self.placement.source_columns as i32]), known.len())?
                }
                lists if name == change::UNSENT && !lacking.is_empty() => {
                    with_lacking(batch, lists, &lacking)?
                }
                Some(array) => widened(batch, array, field, source)?,
                None => repeated(&new_null_array(field.data_type(), 1), batch.num_rows())?,
            });
        }
        Ok(SortedBatch { batch: RecordBatch::try_new(schema.clone(), columns)?, keys: keys.clone() })
    }
}

/// Decoders give zero as the number of `known` columns, for the journal to fill in.
fn is_left_to_the_journal(known: &ArrayRef) -> bool {
    known.as_primitive::<Int32Type>().iter().next() == Some(Some(0))
}

/// The `lists` of unsent columns, with the `lacking` ones added for each change that has values.
fn with_lacking(changes: &RecordBatch, lists: Option<&ArrayRef>, lacking: &[String]) -> Result<ArrayRef> {
    let lists = match lists {
        Some(lists) => lists.as_string().clone(),
        None => StringArray::new_null(changes.num_rows()),
    };
    let ops = column(changes, change::OP)?.as_string::<i32>();
    Ok(Arc::new(with_unsent(&lists, lacking, |row| Op::named(ops.value(row)).has_values())))
}

pub(super) fn widened(
    changes: &RecordBatch,
    array: &ArrayRef,
    to: &Field,
    source: Option<&SourcePosition>,
) -> Result<ArrayRef> {
    let (values, altered_rows) = cast_exactly(array, to.data_type())?;
    let Some(&row) = altered_rows.first() else { return Ok(values) };
    Err(Error::input(format!(
        "{}, column `{}`: {} would change as {}, which its other values need",
        place_in(source, changes, row),
        to.name(),
        show(array, row),
        type_name(to.data_type())
    ))
    .with_hint("declare a type that holds them all in `types`, such as decimal(38,9)"))
}
