//! Notices a column that an extract has under another name.
//!
//! Loaded as it is, every key would get a version, in which the old column keeps a value that no longer changes.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::error::{Error, Result};
use crate::format::read_as;
use crate::journal::JournalSnapshot;
use crate::model::arrays::column;
use crate::model::fingerprint::fingerprints;
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch, key_groups, key_set, seek};
use crate::model::types::{toml_key, types_entry};
use crate::rules::ChangeOrder;

const SAMPLE_ROWS: usize = 200;
/// The fingerprint of a NULL.
const NO_VALUE: u64 = 0;

/// Refuses `changes` if one of their `added` columns has, for most keys, the last value of a `missing` one.
pub fn refuse_renamed_columns(
    journal: &JournalSnapshot,
    changes: &JournalSnapshot,
    added: &[&str],
    missing: &[&str],
) -> Result<()> {
    let Some(segment) = changes.segments().next() else { return Ok(()) };
    let all_keys = KeyRange::default();
    let new_rows = changes.read_segment(segment, &changes.columns(added)?, KeySelection::Range(&all_keys))?;
    let Some(new_rows) = new_rows else { return Ok(()) };
    let step = new_rows.len().div_ceil(SAMPLE_ROWS);
    let new_rows = new_rows.filter(|row| row % step == 0)?;
    let old_rows = last_rows(journal, missing, &new_rows)?;
    let new_rows = rows_for_keys_of(&old_rows, &new_rows)?;

    let mut old_columns = Vec::new();
    for name in missing {
        let values = column(&old_rows.batch, name)?;
        old_columns.push(OldColumn { name, data_type: values.data_type(), hashes: hashes_of(values)? });
    }
    let mut renames = Vec::new();
    for name in added {
        let values = column(&new_rows.batch, name)?;
        if let Some(index) = most_alike(values, &old_columns)? {
            let old_name = old_columns.remove(index).name;
            renames.push(Rename { new_name: name, old_name, data_type: values.data_type() });
        }
    }
    if renames.is_empty() {
        return Ok(());
    }
    Err(refusal(&renames))
}

struct OldColumn<'a> {
    name: &'a str,
    data_type: &'a DataType,
    hashes: Vec<u64>,
}

struct Rename<'a> {
    new_name: &'a str,
    old_name: &'a str,
    data_type: &'a DataType,
}

/// The journal's last change of each key in `sample` that it has, with these `columns`.
fn last_rows(journal: &JournalSnapshot, columns: &[&str], sample: &SortedBatch) -> Result<SortedBatch> {
    let schema = journal.columns(&[&ChangeOrder::COLUMNS[..], columns].concat())?;
    let keys = key_set(sample.keys.iter().flatten());
    let changes = journal.read(&schema, KeySelection::Keys(&keys))?;
    let order = ChangeOrder::of(&changes.batch)?;
    let mut sorted = Vec::new();
    let mut rows = Vec::new();
    for key_rows in key_groups(&changes.keys) {
        order.sort_into(key_rows, &mut sorted);
        rows.extend(sorted.last().map(|last| last.row as u32));
    }
    changes.take(&rows.into())
}

/// One of the `rows` for each of the `wanted` ones, with the same key.
fn rows_for_keys_of(wanted: &SortedBatch, rows: &SortedBatch) -> Result<SortedBatch> {
    let indices = wanted.keys.iter().flatten().map(|key| seek(&rows.keys, 0, key) as u32);
    rows.take(&UInt32Array::from_iter_values(indices))
}

/// Which of the `old_columns` agrees with the most `values`, if that is over half of those that are not NULL.
fn most_alike(values: &ArrayRef, old_columns: &[OldColumn]) -> Result<Option<usize>> {
    // Two columns of one value, such as flags that are never set, agree by chance.
    if values.len() > 2 && hashes_of(values)?.iter().all_equal() {
        return Ok(None);
    }
    let mut hashes_by_type = HashMap::new();
    let mut best = None;
    let mut most_equal = (values.len() - values.logical_null_count()) / 2;
    for (index, old) in old_columns.iter().enumerate() {
        let hashes = match hashes_by_type.entry(old.data_type) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(hashes_as(values, old.data_type)?),
        };
        let equal =
            hashes.iter().zip(&old.hashes).filter(|(new, old)| new == old && **new != NO_VALUE).count();
        if equal > most_equal {
            most_equal = equal;
            best = Some(index);
        }
    }
    Ok(best)
}

/// None at all if the values cannot have that type, as a list cannot be a date.
fn hashes_as(values: &ArrayRef, data_type: &DataType) -> Result<Vec<u64>> {
    match read_as(values, data_type) {
        Ok(converted) => hashes_of(&converted),
        Err(_) => Ok(Vec::new()),
    }
}

fn hashes_of(values: &ArrayRef) -> Result<Vec<u64>> {
    fingerprints(values.len(), [("", values)])
}

fn refusal(renames: &[Rename]) -> Error {
    let mut findings = Vec::new();
    let mut as_renamed = Vec::new();
    let mut as_new = Vec::new();
    for Rename { new_name, old_name, data_type } in renames {
        findings
            .push(format!("the new column `{new_name}` has the values of `{old_name}`, which is missing"));
        as_renamed.push(format!("{} = {}", toml_key(new_name), serde_json::Value::from(*old_name)));
        as_new.push(types_entry(new_name, data_type));
    }
    Error::input(findings.iter().join("; ")).with_hint(format!(
        "if it was renamed, add rename = {{ {} }}; if it is another column, declare it with types = {{ {} }}",
        as_renamed.join(", "),
        as_new.join(", ")
    ))
}
