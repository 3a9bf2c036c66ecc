//! Which options give a dimension the columns and ids of the dbt snapshot that it takes over?

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use indexmap::IndexMap;
use itertools::Itertools;

use super::Draft;
use super::history::{REAL_TIMES, Validity};
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::SampleTable;
use crate::error::Result;
use crate::model::arrays::{batch_of, from_integers};
use crate::model::expression::Expression;
use crate::model::time::format_micros;
use crate::model::types::timestamp;

/// How warehouses turn a time into text, with `{}` for the time: without trailing zeros, the same
/// with a zone, with milliseconds, and as a date.
const TIME_SPELLINGS: [&str; 4] = [
    "rtrim(rtrim(to_char({}, '%F %T%.6f'), '0'), '.')",
    "rtrim(rtrim(to_char({}, '%F %T%.6f'), '0'), '.') || '+00'",
    "to_char({}, '%F %T%.3f')",
    "to_char({}, '%F')",
];
/// So many rows show how the ids were made.
const TRIED_ROWS: usize = 1000;

pub struct DbtShape {
    /// As TOML.
    pub open_end: Option<String>,
    pub deleted: Option<String>,
    /// The source column that dates the versions, as with dbt's `timestamp` strategy.
    pub updated_at: Option<String>,
    pub derived: IndexMap<String, String>,
}

/// `None` if the history is no dbt snapshot.
pub fn propose<'a>(
    table: &'a SampleTable<'a>,
    validity: &Validity,
    key: &[&SampleColumn],
    draft: &mut Draft,
) -> Result<Option<DbtShape>> {
    if !validity.start.has_word(&["dbt"]) {
        return Ok(None);
    }
    let deleted = table.column("dbt_is_deleted");
    let is_deleted: Vec<_> = match deleted {
        Some(flags) => {
            flags.values().map(|flag| flag.is_some_and(|flag| flag.eq_ignore_ascii_case("true"))).collect()
        }
        None => vec![false; table.rows()],
    };
    let starts = validity.start.instants().unwrap_or_default();
    let updated_at = table.columns.iter().find(|column| dates_versions(column, starts, &is_deleted));
    draft.order.time = updated_at.map(SampleColumn::sql);
    if deleted.is_none() {
        draft.doubts.push(
            "an extract deletes the keys that it lacks, which dbt does only with `hard_deletes`; without that, set format = \"rows\"".into(),
        );
    }
    if updated_at.is_none() {
        draft.doubts.push(
            "any column opens a version; if the snapshot has `check_cols`, put the others in `untracked`"
                .into(),
        );
    }

    let mut derived = IndexMap::new();
    if let Some(ids) = table.column("dbt_scd_id") {
        if let Some(expression) = id_expression(ids, key, validity.start)? {
            derived.insert(ids.name.clone(), expression);
        } else {
            draft.doubts.push(format!(
        "`{}` is left out, since it is no hash of the key and the start; old_ids.<dimension> maps it to scd_id",
        ids.source_name
    ));
        }
    }
    if let Some(column) = table.column("dbt_updated_at") {
        derived.insert(column.name.clone(), validity.start.sql());
    }
    let latest_end = validity.end.instants().unwrap_or_default().iter().flatten().max();
    let open_end = latest_end.filter(|&&end| end >= REAL_TIMES.end);
    Ok(Some(DbtShape {
        open_end: open_end.map(|&end| format_micros(end).trim_end_matches("T00:00:00Z").into()),
        deleted: deleted.map(|column| column.name.clone()),
        updated_at: updated_at.map(|column| column.name.clone()),
        derived,
    }))
}

/// Whether it is a source column that has each version's start. A flagged row starts at its delete instead.
fn dates_versions(column: &SampleColumn, starts: &[Option<i64>], is_deleted: &[bool]) -> bool {
    if column.has_word(&["dbt"]) || !column.holds_times() {
        return false;
    }
    let mut rows = itertools::izip!(column.instants().unwrap_or_default(), starts, is_deleted);
    rows.all(|(time, start, is_deleted)| time == start || *is_deleted)
}

/// dbt hashes the key and the start as the warehouse spells them. This finds the spelling that gives most of the `ids`.
fn id_expression(ids: &SampleColumn, key: &[&SampleColumn], start: &SampleColumn) -> Result<Option<String>> {
    let Some(starts) = start.instants() else { return Ok(None) };
    let starts: Int64Array = starts.iter().take(TRIED_ROWS).collect();
    let mut columns = vec![(&start.name, from_integers(starts, &timestamp())?)];
    for column in key {
        let texts: ArrayRef = Arc::new(column.values().take(TRIED_ROWS).collect::<StringArray>());
        columns.push((&column.name, texts));
    }
    let rows = batch_of(columns)?;
    let key_parts = key.iter().map(|column| column.sql()).join(", ");
    for spelling in TIME_SPELLINGS {
        let text = format!("md5(concat_ws('|', {key_parts}, {}))", spelling.replace("{}", &start.sql()));
        let hashes = Expression::parse("derive", &text.as_str().into())?.evaluate(&rows)?;
        let hashes = cast(&hashes, &DataType::Utf8)?;
        let pairs = hashes.as_string::<i32>().iter().zip(ids.values());
        if 2 * pairs.filter(|(hash, id)| *hash == id.as_deref()).count() > rows.num_rows() {
            return Ok(Some(text));
        }
    }
    Ok(None)
}
