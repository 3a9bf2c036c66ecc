//! Loads the sample with the proposed configuration into a scratch warehouse, before anything is written.

use std::path::Path;

use itertools::Itertools;

use super::init::InitOptions;
use super::sample_table::Delivery;
use crate::config::{Config, Format, Template};
use crate::error::Result;
use crate::load::{self, LoadContext, LoadOptions};
use crate::model::budget::MemoryBudget;
use crate::model::sql_template::quote;
use crate::model::text::show;
use crate::query::{self, Session};
use crate::source::SourceFile;
use crate::warehouse::{CommandContext, LoadReport};

/// Each extract is a commit of its own, and a few show as much as many.
const MAX_EXTRACTS: usize = 10;
const MAX_SHOWN_VERSIONS: usize = 5;

/// What came of loading the sample into a scratch warehouse.
#[non_exhaustive]
pub struct Trial {
    /// The counts of the load.
    pub report: LoadReport,
    /// How many of the sample's files were left out, because it is large.
    pub files_left_out: usize,
    /// The key with the most versions, if there is any key.
    pub(crate) example: Option<KeyHistory>,
}

/// The first few versions of one key.
pub struct KeyHistory {
    pub dimension: String,
    pub key: Vec<String>,
    pub versions: query::History,
}

/// `text` has one feed and one dimension, and its paths start at `folder`.
pub fn try_out(
    text: &str,
    folder: &Path,
    sample_path: &str,
    deliveries: &[Delivery],
    options: &InitOptions,
) -> Result<Trial> {
    let warehouse = tempfile::tempdir()?;
    let mut config = Config::parse(text, folder.to_owned())?;
    config.warehouse = warehouse.path().to_string_lossy().as_ref().into();

    let feed = &mut config.feeds[0];
    let mut files_left_out = 0;
    if feed.bootstrap.is_none() {
        let limit = if feed.format() == Format::Extract { MAX_EXTRACTS } else { usize::MAX };
        let sampled = deliveries.iter().filter(|delivery| delivery.is_sampled).take(limit);
        let files: Vec<_> = sampled.flat_map(|delivery| delivery.files.iter().copied()).collect();
        files_left_out = deliveries.iter().map(|delivery| delivery.files.len()).sum::<usize>() - files.len();
        feed.path = Some(if files_left_out == 0 { sample_path.into() } else { glob_of(&files) });
    }

    let budget = MemoryBudget { memory: options.memory.unwrap_or_else(MemoryBudget::default_memory) };
    let clock = options.clock.map(|now| now.timestamp_micros());
    let command = CommandContext { clock, ..CommandContext::new(&config, budget) };
    let report = load::load(&LoadContext::new(command, &LoadOptions::default()), config.select(&[])?)?;
    if let Some((_, error)) = report.errors().next() {
        return Err(error.clone());
    }
    let has_rows = report.feeds.iter().any(|feed| feed.journaled > 0);
    let example = if has_rows { longest_history(&config, budget)? } else { None };
    Ok(Trial { report, files_left_out, example })
}

/// A `path` that takes just these files of a folder, under the names that they have in the feed.
fn glob_of(files: &[&SourceFile]) -> Template {
    let folder = files.first().and_then(|file| file.name.strip_suffix(&file.relative)).unwrap_or_default();
    let mut names = files.iter().map(|file| globset::escape(&file.relative).replace(',', "[,]"));
    format!("{folder}{{{}}}", names.join(",")).as_str().into()
}

fn longest_history(config: &Config, budget: MemoryBudget) -> Result<Option<KeyHistory>> {
    let dimension = config.dimensions.keys().join("");
    let columns = config.feeds[0].key.iter().map(|name| quote(name)).join(", ");
    let valid_to = quote(&config.dimensions[0].rules(&config.feeds[0])?.names.valid_to);
    let sql = format!(
        "SELECT {columns} FROM {} GROUP BY {columns} ORDER BY count(*) DESC, count({valid_to}) DESC, {columns} LIMIT 1",
        quote(&dimension)
    );
    let found = Session::on(None, config, budget)?.query(&sql)?.into_batch()?;
    if found.num_rows() == 0 {
        return Ok(None);
    }
    let key: Vec<_> = found.columns().iter().map(|column| show(column, 0)).collect();
    let mut versions = query::history(config, &dimension, &key)?;
    versions.rows = versions.rows.slice(0, versions.rows.num_rows().min(MAX_SHOWN_VERSIONS));
    Ok(Some(KeyHistory { dimension, key, versions }))
}
