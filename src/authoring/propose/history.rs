//! Is the sample a table of versions, such as a dbt snapshot? Then it is a feed's past, and not its changes.

use std::collections::HashSet;
use std::ops::Range;

use super::dbt::{self, DbtShape};
use super::key::KeySearch;
use super::{Draft, names_of};
use crate::authoring::init::InitOptions;
use crate::authoring::sample_column::SampleColumn;
use crate::authoring::sample_table::{SampleTable, combine, repeats};
use crate::config::Format;
use crate::error::Result;
use crate::model::time::MICROS_PER_DAY;
use crate::rules::KEPT_IDS;

/// From 1971 to 2098. Times outside these stand for "never" or "always".
pub const REAL_TIMES: Range<i64> = 31_536_000_000_000..4_070_908_800_000_000;

/// The columns of dbt's snapshots, Fivetran's history mode and Databricks' `APPLY CHANGES`.
const TOOLS_NAMES: [[&str; 2]; 3] =
    [["dbt_valid_from", "dbt_valid_to"], ["_fivetran_start", "_fivetran_end"], ["__START_AT", "__END_AT"]];
/// A table may also have these for the life of a contract or a price, with one row for each key.
const COMMON_NAMES: [[&str; 2]; 6] = [
    ["valid from", "valid to"],
    ["valid from", "valid until"],
    ["effective from", "effective to"],
    ["effective start date", "effective end date"],
    ["row start date", "row end date"],
    ["start date", "end date"],
];
const CURRENT_FLAGS: [&str; 5] = ["is current", "current flag", "current", "current ind", "is latest"];
/// How long before the next version an inclusive end lies: a day, second, millisecond or microsecond.
const LAST_INSTANTS: [i64; 4] = [MICROS_PER_DAY, 1_000_000, 1_000, 1];

/// The options of the `bootstrap`.
pub struct History {
    pub valid_from: String,
    pub valid_to: String,
    pub id: Option<String>,
    pub has_inclusive_end: bool,
    pub keeps_ids: bool,
    pub dbt: Option<DbtShape>,
}

impl History {
    /// Whether the bootstrap leaves the column out.
    pub fn has_column(&self, column: &SampleColumn) -> bool {
        let name = column.name.to_lowercase();
        column.name == self.valid_from
            || column.name == self.valid_to
            || self.id.as_ref() == Some(&column.name)
            || (name.starts_with("dbt_") && self.valid_from.to_lowercase().starts_with("dbt_"))
    }
}

pub struct Validity<'a> {
    pub start: &'a SampleColumn<'a>,
    pub end: &'a SampleColumn<'a>,
    /// Whether the columns have a known tool's names, which leaves no doubt.
    has_tool_names: bool,
}

pub fn find<'a>(table: &'a SampleTable<'a>, options: &InitOptions) -> Option<Validity<'a>> {
    if table.sample.feed.format() != Format::Rows || options.time.is_some() {
        return None;
    }
    for [start, end] in TOOLS_NAMES {
        if let Some(start) = table.column(start)
            && let Some(end) = table.column(end)
        {
            return Some(Validity { start, end, has_tool_names: true });
        }
    }
    let named = |name: &str| {
        table.columns.iter().find(|column| column.is_named(&[name]) && column.instants().is_some())
    };
    let mut pairs = COMMON_NAMES.into_iter().filter_map(|[start, end]| {
        Some(Validity { start: named(start)?, end: named(end)?, has_tool_names: false })
    });
    pairs.find(|validity| table.deliveries.len() == 1 && has_versions(table, validity))
}

/// Whether a flag marks the current rows, or the first column has rows that follow one another without a gap.
fn has_versions(table: &SampleTable, validity: &Validity) -> bool {
    if table.columns.iter().any(|column| column.is_named(&CURRENT_FLAGS)) {
        return true;
    }
    let is_tried =
        |column: &&SampleColumn| column.name != validity.start.name && column.name != validity.end.name;
    let mut leading = table.columns.iter().filter(is_tried).take(2);
    leading.any(|column| {
        let keys = column.hashes();
        let followed = [0].iter().chain(&LAST_INSTANTS).map(|gap| count_followed(keys, validity, *gap)).max();
        followed.is_some_and(|followed| 2 * followed > repeats(keys).count())
    })
}

/// How many versions end just `gap` before another of their key starts.
fn count_followed(keys: &[u64], validity: &Validity, gap: i64) -> usize {
    let starts: HashSet<_> =
        keys.iter().zip(validity.start.instants().unwrap_or_default().iter().copied()).collect();
    let ends = keys.iter().zip(validity.end.instants().unwrap_or_default());
    ends.filter(|(key, end)| end.is_some_and(|end| starts.contains(&(*key, end.checked_add(gap))))).count()
}

pub fn propose<'a>(
    table: &'a SampleTable<'a>,
    validity: &Validity<'a>,
    feed_name: &str,
    options: &InitOptions,
    draft: &mut Draft,
) -> Result<()> {
    let is_surrogate = |column: &&SampleColumn| {
        let is_named_so = column.has_word(&["sk", "surrogate"]) || column.is_named(&["scd id"]);
        is_named_so && column.distinct_count() == table.rows()
    };
    let id = table.columns.iter().find(is_surrogate);
    let mut own_columns = vec![validity.start, validity.end];
    let moments = table.hashes_of(&[validity.start]);
    own_columns.extend(id);
    own_columns.extend(table.columns.iter().filter(|column| column.has_word(&["dbt"])));
    let search = KeySearch::new(table, feed_name, &own_columns, combine(&table.delivery_of_row, &moments));
    let key = search.find(options, &mut draft.doubts)?;

    let keys = table.hashes_of(&key);
    let followed_at_once = count_followed(&keys, validity, 0);
    // Fivetran ends a version a millisecond before the next, even where the sample has no second one.
    let has_inclusive_end = validity.end.has_word(&["fivetran"])
        || LAST_INSTANTS.iter().any(|gap| count_followed(&keys, validity, *gap) > followed_at_once);
    if !validity.has_tool_names {
        draft.doubts.push(format!(
            "the sample is taken for a table of versions; if it holds changes, use --time {:?}",
            validity.start.source_name
        ));
    }
    let flags = table.columns.iter().filter(|column| column.is_named(&CURRENT_FLAGS));
    draft.noise.extend(flags.map(|column| column.name.clone()));
    draft.format = Format::Extract;
    draft.key = names_of(&key);
    let dbt = dbt::propose(table, validity, &key, draft)?;
    draft.history = Some(History {
        valid_from: validity.start.name.clone(),
        valid_to: validity.end.name.clone(),
        id: id.map(|column| column.name.clone()),
        has_inclusive_end,
        keeps_ids: id.is_some_and(has_keepable_ids),
        dbt,
    });
    Ok(())
}

fn has_keepable_ids(column: &SampleColumn) -> bool {
    let is_keepable = |text: String| text.parse().is_ok_and(|id| KEPT_IDS.contains(&id));
    column.values().all(|id| id.is_some_and(is_keepable))
}
