//! Checking, tidying and correcting the tables.

use super::{LoadOptions, Project};
use crate::error::{Error, Result};
use crate::load::{self, FeedReport, LoadReport, Maintained, Receipt};
use crate::model::time::parse_instant;
use crate::query::{self, Check, Rows};

impl Project {
    /// Checks the invariants of the named feeds or dimensions, or of all, and each dimension against its journal.
    pub fn verify(&self, names: &[String]) -> Result<Vec<Check>> {
        let checks = self.chosen(names)?.into_iter().flat_map(|feed| {
            let dimensions: Vec<_> = feed.dimensions.iter().map(|own| own.name.as_str()).collect();
            query::verify(&self.config, self.budget, &feed.name, &dimensions)
        });
        Ok(checks.collect())
    }

    /// The differences between a dimension's current rows and the extract of its source at `path`.
    pub fn compare(&self, dimension: &str, path: &str) -> Result<Rows> {
        query::compare(&self.config, self.budget, dimension, path)
    }

    /// Compacts, thins, checkpoints and vacuums the tables of the named feeds, or of all.
    /// The report has the feeds and dimensions that failed.
    pub fn maintain(&self, names: &[String]) -> Result<(Vec<Maintained>, LoadReport)> {
        let (options, mut done) = (LoadOptions::default(), Vec::new());
        let run = self.run(&options);
        let feeds = self.chosen(names)?.into_iter().map(|feed| {
            Ok(load::with_tables(
                &run,
                FeedReport::whole(&self.config, &feed.name)?,
                false,
                |tables, report| load::maintain(&run, tables, report).map(|tables| done.extend(tables)),
            ))
        });
        let report = LoadReport { feeds: feeds.collect::<Result<_>>()? };
        Ok((done, report))
    }

    /// Erases a key for good, with all that it owns, and keeps it out from then on.
    pub fn forget(&self, feed: &str, key: &[String], dry_run: bool) -> Result<Receipt> {
        let (options, zone) =
            (LoadOptions { dry_run, ..LoadOptions::default() }, self.config.feed(feed)?.1.timezone);
        load::forget(&self.run(&options), feed, |journal| {
            let state = journal.state().ok_or_else(|| {
                Error::input(format!("`{feed}` has no journal yet")).with_hint("run `scd load`")
            })?;
            query::parse_key(feed, &journal.table.schema, &state.key, key, zone.unwrap_or_default())
        })
    }

    /// Takes the changes from a file, or from below a folder, back out of the journal and its dimensions,
    /// and returns how many they were. If they came in several loads, `since` names the first bad one.
    pub fn retract(
        &self,
        feed: &str,
        origin: &str,
        since: Option<&str>,
        dry_run: bool,
    ) -> Result<(u64, LoadReport)> {
        let (options, zone) =
            (LoadOptions { dry_run, ..LoadOptions::default() }, self.config.feed(feed)?.1.timezone);
        let since = since.map(|text| {
            parse_instant(text, None, zone.unwrap_or_default()).map_err(|error| {
                Error::usage(format!("--since {text:?} {}", error.message()))
                    .with_hint("write it like 2026-03-01T09:30:00Z")
            })
        });
        let (run, since, mut count) = (self.run(&options), since.transpose()?, None);
        let mut report =
            load::with_tables(&run, FeedReport::whole(&self.config, feed)?, false, |tables, report| {
                // A race for a dimension can be lost after the journal's commit was won.
                count = Some(count.map_or_else(|| load::retract(&run, tables, origin, since), Ok)?);
                if dry_run { Ok(()) } else { tables.follow(&run, report, false) }
            });
        report.error.take().map_or(Ok(()), Err)?;
        Ok((count.unwrap_or(0), LoadReport { feeds: vec![report] }))
    }
}
