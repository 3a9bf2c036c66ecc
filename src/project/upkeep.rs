//! Checking, tidying and correcting the tables.

use super::Project;
use crate::erase::{self, Receipt};
use crate::error::{Error, Result};
use crate::model::relative_time;
use crate::model::time::parse_instant;
use crate::query::{self, Check, Rows};
use crate::upkeep::{self, Maintained};
use crate::warehouse::WriteMode;
use crate::warehouse::{FactTables, LoadReport};

impl Project {
    /// Checks the invariants of the named feeds or dimensions, or of all, and each dimension against its journal.
    pub fn verify(&self, names: &[String]) -> Result<Vec<Check>> {
        let selections = self.config.select(names)?;
        let mut checks = Vec::new();
        for selection in &selections {
            checks.extend(query::verify(&self.config, self.budget, selection));
        }
        for name in self.config.select_joined(names) {
            checks.extend(query::verify_joined(&self.config, self.budget, name));
        }
        Ok(checks)
    }

    /// The differences between a dimension's current rows and the extract of its source at `path`.
    pub fn compare(&self, dimension: &str, path: &str) -> Result<Rows> {
        query::compare(&self.config, self.budget, dimension, Some(path))
    }

    /// The differences between a dimension's current rows and the PostgreSQL table that its feed reads.
    pub fn compare_with_source(&self, dimension: &str) -> Result<Rows> {
        query::compare(&self.config, self.budget, dimension, None)
    }

    /// Compacts, thins, checkpoints and vacuums the tables of the named feeds, or of all.
    /// The report has the feeds and dimensions that failed.
    pub fn maintain(&self, names: &[String]) -> Result<(Vec<Maintained>, LoadReport)> {
        let context = self.context(WriteMode::Commit);
        let mut tables = Vec::new();
        let mut report = LoadReport::default();
        for selection in self.config.select(names)? {
            let (maintained, feed) = upkeep::maintain(&context, &selection.feed)?;
            tables.extend(maintained);
            report.feeds.push(feed);
        }
        for name in self.config.select_joined(names) {
            let (maintained, joined) = upkeep::maintain_joined(&context, name);
            tables.extend(maintained);
            joined.merge_into(&mut report.feeds);
        }
        FactTables::update_dependents(&context, &mut report.feeds);
        Ok((tables, report))
    }

    /// Erases a key for good, with all that it owns, and keeps it out from then on.
    pub fn forget(&self, feed: &str, key: &[String], dry_run: bool) -> Result<Receipt> {
        let zone = self.config.feed(feed)?.1.timezone.unwrap_or_default();
        let context = self.context(WriteMode::from_dry_run(dry_run));
        let mut receipt = erase::forget(&context, feed, |journal| {
            let Some(state) = journal.state() else {
                return Err(Error::input(format!("`{feed}` has no journal yet")).with_hint("run `scd load`"));
            };
            let encode = |key: &[String]| query::parse_key(feed, journal.schema(), &state.key, key, zone);
            let is_known = |key: &[u8]| Ok::<_, Error>(!journal.snapshot().places_of(key)?.is_empty());
            let as_given = encode(key)?;
            for in_other_case in [str::to_lowercase, str::to_uppercase] {
                let respelled = encode(&with_uuids(key, in_other_case))?;
                if respelled != as_given && is_known(&respelled)? && !is_known(&as_given)? {
                    return Ok(respelled);
                }
            }
            Ok(as_given)
        })?;
        erase::update_facts(&context, &mut receipt);
        Ok(receipt)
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
        let since = since.map(|text| self.first_load_to_retract(feed, text)).transpose()?;
        let context = self.context(WriteMode::from_dry_run(dry_run));
        let (count, report) = upkeep::retract(&context, feed, origin, since)?;
        let mut feeds = vec![report];
        if !dry_run {
            for name in self.config.select_joined(&[feed.into()]) {
                upkeep::catch_up_joined(&context, name).merge_into(&mut feeds);
            }
            FactTables::update_dependents(&context, &mut feeds);
        }
        Ok((count, LoadReport { feeds }))
    }

    fn first_load_to_retract(&self, feed: &str, since: &str) -> Result<i64> {
        let zone = self.config.feed(feed)?.1.timezone.unwrap_or_default();
        let now = self.clock.unwrap_or_else(chrono::Utc::now);
        parse_instant(&relative_time::resolve(since, now, zone), None, zone).map_err(|error| {
            Error::usage(format!("--since {since:?} {}", error.message()))
                .with_hint("write it like 2026-03-01T09:30:00Z")
        })
    }
}

/// A UUID is the same in either letter case, though it is stored as text.
fn with_uuids(key: &[String], in_other_case: fn(&str) -> String) -> Vec<String> {
    let respell = |part: &String| match uuid::Uuid::try_parse(part) {
        Ok(_) => in_other_case(part),
        Err(_) => part.clone(),
    };
    key.iter().map(respell).collect()
}
