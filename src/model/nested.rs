//! Widens and casts structs by the names of their fields, so that one may gain, lose or reorder them.
//!
//! Arrow's own cast wants the same fields on both sides.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Fields};

use super::arrays::{field, same_name};
use super::types::{cast_exactly, list_of, widest};
use crate::error::Result;

/// The values in their new type, and the rows whose value did not survive.
type Cast = (ArrayRef, Vec<usize>);

/// The fields of `a`, and then those that only `b` has.
pub(super) fn widest_fields(a: &Fields, b: &Fields) -> Option<Fields> {
    let mut fields = a.to_vec();
    for incoming in b {
        match find_field(a, incoming.name()) {
            Some(index) => {
                let data_type = widest(a[index].data_type(), incoming.data_type())?;
                fields[index] = Arc::new(a[index].as_ref().clone().with_data_type(data_type));
            }
            None => fields.push(field(incoming.name(), incoming.data_type().clone()).into()),
        }
    }
    Some(fields.into())
}

/// The type of `array` with `Null` for each part that has no value, and so says nothing about its type.
pub fn type_in_use(array: &dyn Array) -> DataType {
    if array.logical_null_count() == array.len() {
        return DataType::Null;
    }
    if let Some(structs) = array.as_struct_opt() {
        let members = structs.fields().iter().zip(structs.columns());
        return DataType::Struct(
            members.map(|(part, values)| field(part.name(), type_in_use(values))).collect(),
        );
    }
    match array.as_list_opt::<i32>() {
        Some(lists) => list_of(type_in_use(lists.values())),
        None => array.data_type().clone(),
    }
}

/// `in_use` with the types that `declared` has for its `Null` parts.
pub fn with_unused_parts(in_use: &DataType, declared: &DataType) -> DataType {
    match in_use {
        DataType::Null => declared.clone(),
        DataType::List(item) if let DataType::List(declared) = declared => {
            list_of(with_unused_parts(item.data_type(), declared.data_type()))
        }
        DataType::Struct(fields) if let DataType::Struct(declared) = declared => {
            let filled = |part: &FieldRef| match find_field(declared, part.name()) {
                Some(index) => {
                    field(part.name(), with_unused_parts(part.data_type(), declared[index].data_type()))
                }
                None => part.as_ref().clone(),
            };
            DataType::Struct(fields.iter().map(filled).collect())
        }
        _ => in_use.clone(),
    }
}

/// `None` unless `array` and `to` are both structs, lists or maps.
pub(super) fn cast_nested(array: &ArrayRef, to: &DataType) -> Option<Result<Cast>> {
    match to {
        DataType::Struct(fields) => Some(cast_structs(array.as_struct_opt()?, fields)),
        DataType::List(item) => Some(cast_lists(array.as_list_opt()?, item)),
        DataType::Map(entry, _) if let DataType::Struct(parts) = entry.data_type() => {
            Some(cast_maps(array.as_map_opt()?, entry, parts))
        }
        _ => None,
    }
}

fn cast_structs(structs: &StructArray, to: &Fields) -> Result<Cast> {
    let mut columns: Vec<_> =
        to.iter().map(|field| new_null_array(field.data_type(), structs.len())).collect();
    let mut changed = BTreeSet::new();
    for (field, values) in structs.fields().iter().zip(structs.columns()) {
        match find_field(to, field.name()) {
            Some(index) => {
                let (cast, changed_rows) = cast_exactly(values, to[index].data_type())?;
                columns[index] = cast;
                changed.extend(changed_rows);
            }
            None => changed.extend((0..values.len()).filter(|&row| values.is_valid(row))),
        }
    }
    let cast =
        StructArray::try_new_with_length(to.clone(), columns, structs.nulls().cloned(), structs.len())?;
    Ok((Arc::new(cast), changed.into_iter().filter(|&row| structs.is_valid(row)).collect()))
}

fn cast_lists(lists: &ListArray, item: &FieldRef) -> Result<Cast> {
    let (items, changed_items) = cast_exactly(lists.values(), item.data_type())?;
    let cast = ListArray::try_new(item.clone(), lists.offsets().clone(), items, lists.nulls().cloned())?;
    Ok((Arc::new(cast), rows_with(&changed_items, lists.value_offsets(), lists)))
}

/// Writers have various names for a map's two `parts`, so those go by their position.
fn cast_maps(maps: &MapArray, entry: &FieldRef, parts: &Fields) -> Result<Cast> {
    let mut columns = Vec::new();
    let mut changed_entries = BTreeSet::new();
    for (values, part) in maps.entries().columns().iter().zip(parts) {
        let (cast, changed) = cast_exactly(values, part.data_type())?;
        columns.push(cast);
        changed_entries.extend(changed);
    }
    let entries = StructArray::try_new(parts.clone(), columns, None)?;
    let cast =
        MapArray::try_new(entry.clone(), maps.offsets().clone(), entries, maps.nulls().cloned(), false)?;
    Ok((Arc::new(cast), rows_with(&Vec::from_iter(changed_entries), maps.value_offsets(), maps)))
}

/// The rows of `array` that hold any of the `items`, which are in rising order.
fn rows_with(items: &[usize], offsets: &[i32], array: &dyn Array) -> Vec<usize> {
    let items_before = |offset: i32| items.partition_point(|&item| item < offset as usize);
    let holds_one = |&row: &usize| items_before(offsets[row]) < items_before(offsets[row + 1]);
    (0..array.len()).filter(holds_one).filter(|&row| array.is_valid(row)).collect()
}

/// The very name wins over one in another letter case.
fn find_field(fields: &Fields, name: &str) -> Option<usize> {
    let exact = fields.iter().position(|field| field.name() == name);
    exact.or_else(|| fields.iter().position(|field| same_name(field.name(), name)))
}
