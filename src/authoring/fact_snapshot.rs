//! Spells out a fact table's surrogate keys for a snapshot, since ids depend on the order of arrival.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use itertools::Itertools;

use crate::config::Config;
use crate::dimension::{DimensionTable, read_range};
use crate::error::Result;
use crate::model::arrays::{batch_of, column, column_names, integers};
use crate::model::sorted::KeyRange;
use crate::model::text::show;
use crate::rules::{Rules, UNKNOWN_MEMBER_ID};

/// `rows` with each id as its dimension's key and, in Type 2, the start of its version.
pub fn with_ids_spelled_out(config: &Config, rules: &Rules, rows: RecordBatch) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    for key in &rules.surrogate_keys {
        let names = names_of_ids(&DimensionTable::open(&config.dimension_location(&key.dimension)?)?)?;
        let name_of = |id: &i64| names.get(id).cloned().unwrap_or_else(|| id.to_string());
        let index = rows.schema_ref().index_of(&key.column)?;
        let texts = StringArray::from_iter_values(integers(&columns[index])?.values().iter().map(name_of));
        columns[index] = Arc::new(texts) as ArrayRef;
    }
    batch_of(column_names(rows.schema_ref()).into_iter().zip(columns))
}

fn names_of_ids(dimension: &DimensionTable) -> Result<HashMap<i64, String>> {
    let mut names = HashMap::new();
    let Some(state) = dimension.state() else { return Ok(names) };
    let added = state.rules.added_columns();
    let rows = read_range(dimension, &state.key, &KeyRange::default())?;
    let key_columns: Vec<_> = state.key.iter().map(|name| column(&rows, name)).try_collect()?;
    let starts = column(&rows, &added.valid_from)?;
    for (row, id) in added.ids(&rows)?.values().iter().enumerate() {
        let key = key_columns.iter().map(|values| show(values, row)).join(", ");
        names
            .insert(*id, if added.keeps_history { format!("{key} from {}", show(starts, row)) } else { key });
    }
    names.remove(&UNKNOWN_MEMBER_ID);
    Ok(names)
}
