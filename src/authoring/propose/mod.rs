//! Works out a feed's options from a sample, for `scd init`. Each module answers one question.
//!
//! | Module | Question |
//! | --- | --- |
//! | [`reading`] | Which format are the files in, and which of their records are rows? |
//! | [`wrapper`] | Does a member of each record hold the rows? |
//! | [`spelling`] | How are dates, fractions and NULL written? |
//! | [`names`] | Which columns need another name? |
//! | [`tools`] | Which columns has a replication tool added, and what do they mean? |
//! | [`history`] | Is the sample a table of versions? |
//! | [`deletes`] | Which records are deletes? |
//! | [`time`] | Which column says when a row changed? |
//! | [`identifiers`] | Which columns could be identifiers? |
//! | [`key`] | Which columns identify a row? |
//! | [`overlap`] | How much does each file repeat the one before? |
//! | [`shape`] | Is a file the whole table, or only what changed? |
//! | [`sequence`] | Which columns order a key's changes? |
//! | [`order`] | What do `time` and `sequence` come to, given the deletes? |
//! | [`types`] | Which type has each column? |
//! | [`noise`] | Which columns should open no version? |
//!
//! A name suggests an answer, and the values must bear it out. An answer that is likely but not certain
//! comes with a doubt, which the user is shown. Where it would be a guess, there is an error that asks
//! for `--key` or `--time`.

mod dbt;
mod deletes;
mod history;
mod identifiers;
mod key;
mod names;
mod noise;
mod order;
mod overlap;
mod reading;
mod sequence;
mod shape;
mod spelling;
mod time;
mod tools;
mod types;
mod wrapper;

use indexmap::IndexMap;

pub use self::dbt::DbtShape;
use self::deletes::Deletes;
pub use self::history::History;
use self::key::KeySearch;
pub use self::names::renames;
pub use self::noise::is_bookkeeping;
use self::order::Order;
pub use self::reading::read_sample;
use self::time::TimeColumns;
use super::init::InitOptions;
use super::sample_column::SampleColumn;
use super::sample_table::SampleTable;
use crate::config::{Feed, Format, Template};
use crate::error::Result;

/// The options of one feed and its dimension. Columns have the names that they get from `renames`.
pub struct Draft {
    /// The options that the sample was read with.
    pub reading: Feed,
    pub format: Format,
    pub history: Option<History>,
    pub extract_by: Option<String>,
    pub scope: Option<String>,
    pub key: Vec<String>,
    pub order: Order,
    pub delete_when: Option<String>,
    pub truncate_when: Option<String>,
    pub actor: Option<String>,
    pub renames: IndexMap<String, String>,
    /// The name of each column's type.
    pub types: IndexMap<String, String>,
    pub noise: Vec<String>,
    /// What the sample left open. Each is a sentence without its full stop.
    pub doubts: Vec<String>,
}

/// What is known of the sample once its key is. The later questions are answered from this.
pub struct Findings<'a> {
    table: &'a SampleTable<'a>,
    deletes: Deletes<'a>,
    times: TimeColumns<'a>,
    key: Vec<&'a SampleColumn<'a>>,
    /// For each row, a hash of its key.
    key_hashes: Vec<u64>,
}

pub fn propose<'a>(table: &'a SampleTable<'a>, feed_name: &str, options: &InitOptions) -> Result<Draft> {
    let mut draft = Draft::new(table);
    match history::find(table, options) {
        Some(versions) => history::propose(table, &versions, feed_name, options, &mut draft)?,
        None => propose_feed(table, feed_name, options, &mut draft)?,
    }
    types::propose(table, &mut draft);
    // The models that read a dbt snapshot may use any of its columns.
    if draft.history.as_ref().is_none_or(|history| history.dbt.is_none()) {
        noise::propose(table, &mut draft)?;
    }
    Ok(draft)
}

fn propose_feed<'a>(
    table: &'a SampleTable<'a>,
    feed_name: &str,
    options: &InitOptions,
    draft: &mut Draft,
) -> Result<()> {
    let mut deletes = Deletes::find(table, &mut draft.doubts);
    let mut times = TimeColumns::find(table, options)?;
    let search = KeySearch::in_feed(table, feed_name, &times, &deletes);
    let key = search.find(options, &mut draft.doubts)?;
    let key_hashes = table.hashes_of(&key);
    deletes.check_truncates(key[0], &mut draft.doubts);
    times.choose(table, &key_hashes, &deletes)?;
    let findings = Findings { table, deletes, times, key, key_hashes };

    draft.key = names_of(&findings.key);
    draft.delete_when = findings.deletes.condition.clone();
    draft.truncate_when = findings.deletes.truncate_condition.clone();
    if draft.format == Format::Rows {
        shape::propose(&findings, draft);
    }
    // That may have made it a feed of extracts.
    if draft.format == Format::Rows {
        draft.actor = time::actor(table).map(SampleColumn::sql);
    }
    if let Some(column) = findings.times.unreadable
        && findings.times.changed().is_none()
    {
        draft
            .doubts
            .push(format!("{}; --date-format can say how it is written", time::why_unreadable(column)));
    }
    order::propose(&findings, options, draft)
}

impl Draft {
    fn new(table: &SampleTable) -> Self {
        let renamed = table.columns.iter().filter(|column| column.name != column.source_name);
        let mut reading = table.sample.feed.clone();
        // Like every option, `where` must use the new names.
        for column in renamed.clone() {
            let quoted = format!("\"{}\"", column.source_name);
            let rename =
                |filter: Template| filter.as_written().replace(&quoted, &column.sql()).as_str().into();
            reading.filter = reading.filter.map(rename);
        }
        Self {
            reading,
            format: table.sample.feed.format(),
            history: None,
            extract_by: None,
            scope: None,
            key: Vec::new(),
            order: Order::default(),
            delete_when: None,
            truncate_when: None,
            actor: None,
            renames: renamed.map(|column| (column.source_name.clone(), column.name.clone())).collect(),
            types: IndexMap::new(),
            noise: Vec::new(),
            doubts: Vec::new(),
        }
    }

    /// Whether the options read the column by themselves, so that it needs no type and is no noise.
    fn is_read_by_feed(&self, column: &SampleColumn) -> bool {
        self.order.reads_plainly(column)
            || self.extract_by.as_ref() == Some(&column.name)
            || self.history.as_ref().is_some_and(|history| history.has_column(column))
            || tools::is_audit_column(column)
            || !column.is_stored()
    }
}

fn names_of(columns: &[&SampleColumn]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}
