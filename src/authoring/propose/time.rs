//! Which column says when a row changed?
//!
//! Only a name that speaks of the whole row counts: `updated_at` does, and `password_changed_at` does not.

use itertools::Itertools;

use super::deletes::Deletes;
use super::{spelling, tools};
use crate::authoring::init::InitOptions;
use crate::authoring::sample_column::{SampleColumn, listed};
use crate::authoring::sample_table::{SampleTable, combine};
use crate::config::Format;
use crate::error::{Error, Result};

/// Words that say no more than that a column is a time.
pub const TIME_WORDS: [&str; 14] = [
    "at",
    "on",
    "date",
    "time",
    "ts",
    "timestamp",
    "datetime",
    "dt",
    "dttm",
    "utc",
    "gmt",
    "ms",
    "epoch",
    "stamp",
];
const ROW_WORDS: [&str; 9] = ["last", "row", "record", "sys", "system", "src", "source", "db", "of"];

const UPDATE_WORDS: [&str; 17] = [
    "updated",
    "update",
    "upd",
    "modified",
    "modify",
    "modification",
    "mod",
    "changed",
    "edited",
    "modstamp",
    "mtime",
    "lastmodified",
    "lastupdated",
    "lastupdate",
    "lastmodifieddate",
    "updatedat",
    "systemmodstamp",
];
const EVENT_WORDS: [&str; 9] =
    ["dms", "change", "event", "commit", "committed", "op", "operation", "cdc", "effective"];
const EVENT_NAMES: [&str; 5] = ["ts", "at", "time", "timestamp", "tran end time"];
const CREATION_WORDS: [&str; 6] = ["created", "create", "creation", "inserted", "createdat", "createddate"];
const EXPORT_WORDS: [&str; 14] = [
    "snapshot",
    "extract",
    "extracted",
    "extraction",
    "export",
    "exported",
    "as",
    "asof",
    "report",
    "business",
    "load",
    "loaded",
    "run",
    "batch",
];
const ACTOR_WORDS: [&str; 2] = ["by", "user"];

#[derive(Default)]
pub struct TimeColumns<'a> {
    /// The columns that may say when a row changed. [`choose`](Self::choose) leaves at most one.
    pub candidates: Vec<&'a SampleColumn<'a>>,
    /// Whether the user or a tool's own name for the column settles it.
    pub is_certain: bool,
    /// Stands in where a row was never updated.
    pub created: Option<&'a SampleColumn<'a>>,
    /// When a tool read the row.
    pub synced: Option<&'a SampleColumn<'a>>,
    /// A column that is named like the time of a change, and whose values cannot be read as times.
    pub unreadable: Option<&'a SampleColumn<'a>>,
    /// The date of the export that the row is from.
    pub exported: Option<&'a SampleColumn<'a>>,
}

impl<'a> TimeColumns<'a> {
    pub fn find(table: &'a SampleTable<'a>, options: &InitOptions) -> Result<Self> {
        let has_times = |column: &&SampleColumn| column.instants().is_some() && !column.is_empty();
        let named = |words| table.columns.iter().filter(move |column| is_time_of(column, words));
        let mut times = Self {
            created: named(&CREATION_WORDS).find(has_times),
            synced: tools::sync_time(table),
            exported: table.columns.iter().find(|column| is_export_time(column) && !column.has_nulls()),
            ..Self::default()
        };
        let certain = match &options.time {
            Some(name) => Some(given_time(table, name)?),
            None => tools::commit_time(table),
        };
        if let Some(column) = certain {
            times.candidates = vec![column];
            times.is_certain = true;
        } else if matches!(table.sample.feed.format(), Format::Rows | Format::SqlServer) {
            times.find_candidates(table)?;
        }
        Ok(times)
    }

    fn find_candidates(&mut self, table: &'a SampleTable<'a>) -> Result<()> {
        // A delete in SQL Server's change table has the row's old values, its times among them.
        let takes_updates = table.sample.feed.format() == Format::Rows;
        for column in &table.columns {
            let is_update = takes_updates && is_time_of(column, &UPDATE_WORDS);
            if !is_update && !is_event_time(column) {
                continue;
            }
            spelling::check_day_and_month(column)?;
            if column.instants().is_some() {
                if !column.is_empty() || (is_update && self.created.is_some()) {
                    self.candidates.push(column);
                }
            } else if is_update && !column.reads_as("boolean") {
                self.unreadable = Some(column);
            }
        }
        Ok(())
    }

    pub fn changed(&self) -> Option<&'a SampleColumn<'a>> {
        self.candidates.first().copied()
    }

    /// Keeps the candidate that best tells a key's changes apart. Fails if two do equally well, and differ.
    pub fn choose(&mut self, table: &SampleTable, key_hashes: &[u64], deletes: &Deletes) -> Result<()> {
        if self.candidates.len() < 2 {
            return Ok(());
        }
        // A record with an operation is an event. Its row's own time does not move when the row is deleted.
        let prefers_events = deletes.operation.is_some();
        let best = self.candidates.iter().copied().min_set_by_key(|column| {
            let ties = table.clashes(&combine(key_hashes, column.hashes())).len();
            (ties, is_event_time(column) != prefers_events, column.has_nulls())
        });
        if !best.iter().map(|column| column.instants()).all_equal() {
            return Err(Error::usage(format!("each of {} could say when a row changed", listed(&best)))
                .with_hint(format!("name the one that does, such as --time {:?}", best[0].source_name)));
        }
        self.candidates = vec![best[0]];
        Ok(())
    }
}

fn given_time<'a>(table: &'a SampleTable<'a>, name: &str) -> Result<&'a SampleColumn<'a>> {
    let column = table.named_column("--time", name)?;
    spelling::check_day_and_month(column)?;
    Ok(column)
}

/// The error for a sample whose changes nothing is known to date. `reason` says why they need a time.
pub fn ask_for_time(table: &SampleTable, reason: &str) -> Error {
    let is_possible = |column: &&SampleColumn| column.holds_times() || spelling::is_day_or_month_open(column);
    let possible: Vec<_> = table.columns.iter().filter(is_possible).collect();
    let hint = match possible.first() {
        Some(first) => format!(
            "name the column that says when a row changed, such as --time {:?}; or name another key with --key",
            first.source_name
        ),
        None => "name the key with --key, or the column that says when a row changed with --time".into(),
    };
    Error::usage(reason).with_hint(hint)
}

/// Says why a column that is named like the time of a change is none.
pub fn why_unreadable(column: &SampleColumn) -> String {
    let value = column.values().flatten().next().unwrap_or_default();
    format!("`{}` cannot date the changes, since {value:?} is no time", column.source_name)
}

/// The column that says who changed a row.
pub fn actor<'a>(table: &'a SampleTable<'a>) -> Option<&'a SampleColumn<'a>> {
    let names_change = |column: &SampleColumn| column.has_word(&UPDATE_WORDS) || column.has_word(&["change"]);
    table.columns.iter().find(|column| names_change(column) && column.has_word(&ACTOR_WORDS))
}

/// Whether the column dates the export, and not its row, as `snapshot_date` does.
pub fn is_export_time(column: &SampleColumn) -> bool {
    (is_time_of(column, &EXPORT_WORDS) || column.is_named(&["dt", "ds"]))
        && !column.is_empty()
        && column.instants().is_some()
}

/// Whether the name is that of the time of a change itself, and not that of a row's last one.
pub fn is_event_time(column: &SampleColumn) -> bool {
    column.is_named(&EVENT_NAMES) || (is_time_of(column, &EVENT_WORDS) && column.has_word(&TIME_WORDS))
}

fn is_time_of(column: &SampleColumn, words: &[&str]) -> bool {
    column.is_made_of(words, &[&TIME_WORDS[..], &ROW_WORDS].concat())
}
