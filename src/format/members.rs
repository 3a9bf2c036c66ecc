//! Finds the values that options name by a path, such as `address.city` or `source_metadata.is_deleted`.
//!
//! A path that starts in a column of the row becomes a column here. One that starts around the row is
//! followed by [`unwrap`](super::unwrap).

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::DataType;

use super::context::DecodeContext;
use super::json::JsonCursor;
use super::records::{Problem, Records};
use crate::error::Result;
use crate::model::arrays::{find_column, same_name};

/// The first name in a path.
pub fn root_of(path: &str) -> &str {
    path.split_once('.').map_or(path, |(root, _)| root)
}

/// What is left of `path` within the member `name`: the empty path if that is the member itself, and
/// `None` if the path leads elsewhere. A name may itself have points in it.
pub fn path_within<'p>(path: &'p str, name: &str) -> Option<&'p str> {
    let (start, rest) = path.split_at_checked(name.len())?;
    if !same_name(start, name) {
        return None;
    }
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

/// The JSON text of the value at `path` within `json`. Within a null, every member is null.
pub fn member_at<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    if path.is_empty() || json == "null" {
        return Some(json);
    }
    let mut found = None;
    let read = JsonCursor::new(json).object(|json, name| {
        let value = json.raw_value()?;
        if found.is_none()
            && let Some(rest) = path_within(path, &name)
        {
            found = member_at(value, rest);
        }
        Ok(())
    });
    if read.is_ok() { found } else { None }
}

/// Adds a column for each path in the feed's options that starts in a struct, or in JSON text.
pub fn add_member_columns(records: &mut Records, context: &DecodeContext) -> Result<()> {
    for path in &context.decoder.read_names {
        let Some((root, rest)) = path.split_once('.') else { continue };
        let schema = records.values.schema();
        let Some(root_index) = find_column(&schema, root) else { continue };
        if find_column(&schema, path).is_some() {
            continue;
        }
        let parent = records.values.column(root_index).clone();
        let member = match parent.data_type() {
            DataType::Struct(_) => struct_member(&parent, rest)?,
            _ => json_member(&parent, path, rest, records, context)?,
        };
        if let Some(member) = member {
            records.add_column(path, member)?;
            if !context.decoder.must_store(path) {
                records.hidden.push(path.clone());
            }
        } else {
            records.absent_members.push(path.clone());
        }
    }
    Ok(())
}

fn struct_member(parent: &ArrayRef, path: &str) -> Result<Option<ArrayRef>> {
    if path.is_empty() {
        return Ok(Some(parent.clone()));
    }
    let Some(members) = parent.as_struct_opt() else { return Ok(None) };
    for (field, member) in members.fields().iter().zip(members.columns()) {
        if let Some(rest) = path_within(path, field.name()) {
            return struct_member(&nullif(member, &is_null(parent)?)?, rest);
        }
    }
    Ok(None)
}

/// `None` if no row has the member. `name` is its whole path, and `path` the part within `parent`.
fn json_member(
    parent: &ArrayRef,
    name: &str,
    path: &str,
    records: &mut Records,
    context: &DecodeContext,
) -> Result<Option<ArrayRef>> {
    let Some(texts) = parent.as_string_opt::<i32>() else { return Ok(None) };
    let mut column = context.json_column(name, None);
    let mut is_found = false;
    for (row, text) in texts.iter().enumerate() {
        let member = text.and_then(|text| member_at(text, path));
        let Some(value) = member.and_then(|json| JsonCursor::new(json).value().ok()) else {
            column.push_null();
            continue;
        };
        is_found = true;
        if let Err(error) = column.push(&value, &context.decoder.dialect) {
            records.bad.push((row, Problem::with_value(name, value.text(), error)));
        }
    }
    if is_found { column.finish().map(Some) } else { Ok(None) }
}
