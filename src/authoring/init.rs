//! `scd init`: proposes a commented `scd.toml` from a sample of a feed, or from a database's tables.

use std::path::Path;

use chrono::{DateTime, Utc};

use super::database::propose_for_database;
use super::feed_path::{feed_name, feed_path, sample_path};
use super::propose::{propose, read_sample};
use super::render::render;
use super::sample_table::{SampleTable, deliveries_of};
use super::trial::{Trial, try_out};
use crate::error::{Error, Result};
use crate::source::discover;
use crate::storage::Stores;

/// What the user knows of a sample. The default leaves everything to be found out.
#[derive(Debug, Clone, Default)]
pub struct InitOptions {
    /// The columns that identify a row.
    pub key: Vec<String>,
    /// The column that says when a row changed.
    pub time: Option<String>,
    /// The header, for files that have none.
    pub columns: Vec<String>,
    /// How dates are written, such as `%d/%m/%Y`.
    pub date_format: Option<String>,
    /// The encoding, if it is not UTF-8.
    pub encoding: Option<String>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// About how many bytes the trial load may use.
    pub memory: Option<usize>,
    /// The time that the trial load takes for the present.
    pub clock: Option<DateTime<Utc>>,
}

/// A configuration that `scd init` proposes.
#[non_exhaustive]
pub struct Proposal {
    /// The text of `scd.toml`.
    pub config: String,
    /// What the sample left open, and what was left out.
    pub doubts: Vec<String>,
    /// What came of loading the sample into a scratch warehouse. `None` for a database.
    pub trial: Option<Result<Trial>>,
}

/// `sample` is a file, a folder or the URL of a PostgreSQL database. The configuration is to lie in `folder`.
pub fn init(sample: &Path, options: &InitOptions, folder: &Path) -> Result<Proposal> {
    if let Some(url) = sample.to_str()
        && (url.starts_with("postgres://") || url.starts_with("postgresql://"))
    {
        if !options.key.is_empty() || options.time.is_some() {
            return Err(Error::usage("a database's tables have their own keys and times")
                .with_hint("leave out --key and --time"));
        }
        return propose_for_database(url, folder);
    }
    propose_for_files(sample, options, &std::path::absolute(folder)?)
}

fn propose_for_files(sample: &Path, options: &InitOptions, folder: &Path) -> Result<Proposal> {
    let path = sample_path(sample, folder)?;
    let files = discover(&path.as_str().into(), folder, &Stores::default())?;
    if files.iter().any(|file| file.is_standard_input()) {
        return Err(
            Error::usage("the sample cannot be standard input").with_hint("save some of it to a file")
        );
    }
    let mut doubts = Vec::new();
    let rows = read_sample(&files, options, &mut doubts)?;
    let table = SampleTable::new(&rows, &files)?;
    let name = feed_name(rows.tables.first().unwrap_or(&path));
    let mut draft = propose(&table, &name, options)?;
    draft.doubts.splice(..0, doubts);

    let is_one_of_series = sample.is_file() && draft.history.is_none();
    let config = render(&name, &if is_one_of_series { feed_path(&path) } else { path.clone() }, &draft);
    let deliveries: Vec<_> = deliveries_of(&rows, &files).into_values().collect();
    // The trial can then use the sample's memory, which is far faster than to get more.
    drop(table);
    drop(rows);
    let trial = try_out(&config, folder, &path, &deliveries, options);
    Ok(Proposal { config, doubts: draft.doubts, trial: Some(trial) })
}
