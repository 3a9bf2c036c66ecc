//! Notices keys that an extract deletes, and has again in another letter case or with other padding.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::error::Result;
use crate::journal::JournalSnapshot;
use crate::model::arrays::column;
use crate::model::fingerprint::fingerprints;
use crate::model::order::describe;
use crate::model::sorted::SortedBatch;
use crate::model::sql_template::quote;

/// A warning, if any of the `deleted` keys is among the `changed` ones but for its spelling.
pub fn respelled_keys_warning(
    extract: &str,
    deleted: &[SortedBatch],
    changed: &JournalSnapshot,
) -> Result<Option<String>> {
    let is_text = |name: &&String| {
        changed.schema().field_with_name(name).is_ok_and(|field| field.data_type() == &DataType::Utf8)
    };
    let text_columns: Vec<_> = changed.key().iter().filter(is_text).collect();
    if text_columns.is_empty() || deleted.iter().all(|keys| keys.len() == 0) {
        return Ok(None);
    }
    let mut deleted_keys = HashMap::new();
    for keys in deleted {
        let hashes = hashes_without_spelling(&keys.batch, changed.key())?;
        deleted_keys.extend(hashes.into_iter().zip(keys.keys.iter().flatten()));
    }
    let pairs = changed.search(&[], |_, rows| {
        let hashes = hashes_without_spelling(&rows.batch, changed.key())?;
        let pairs = hashes.iter().zip(rows.keys.iter().flatten());
        Ok(pairs.filter_map(|(hash, new)| Some((*deleted_keys.get(hash)?, new.to_vec()))).collect())
    })?;
    let Some((old, new)) = pairs.iter().min() else { return Ok(None) };
    let derived = text_columns.iter().map(|name| derivation(name)).join(", ");
    Ok(Some(format!(
        "{extract} deletes {} of its keys and has them again in another case or padding, such as {:?} and {:?}; \
         if those are the same, load the source as a new feed with derive = {{ {derived} }}",
        pairs.iter().map(|(old, _)| old).unique().count(),
        describe(old),
        describe(new),
    )))
}

fn hashes_without_spelling(rows: &RecordBatch, key: &[String]) -> Result<Vec<u64>> {
    let mut columns = Vec::new();
    for name in key {
        let mut array = column(rows, name)?.clone();
        if let Some(texts) = array.as_string_opt::<i32>() {
            let plain = texts.iter().map(|text| text.map(|text| text.trim_matches(' ').to_uppercase()));
            array = Arc::new(plain.collect::<StringArray>());
        }
        columns.push((name.as_str(), array));
    }
    fingerprints(rows.num_rows(), columns.iter().map(|(name, array)| (*name, array)))
}

/// An entry of `derive`, as TOML.
fn derivation(column: &str) -> String {
    let expression = format!("upper(trim({}))", quote(column));
    format!("{} = {}", toml::Value::from(column), toml::Value::from(expression))
}
