//! A joined dimension with its own journal and those of its feeds, open for a command.

use std::time::Instant;

use itertools::Itertools;

use super::feed_tables::{Intent, unless_overtaken};
use super::open_dimension::OpenDimension;
use super::retry::{Attempt, until_finished};
use super::{CommandContext, FeedReport, WriteMode, settings};
use crate::config::FeedSelection;
use crate::dimension::{self, Purged, UpdateMode};
use crate::error::{Error, ErrorKind, Result};
use crate::join::{JoinOptions, JoinedFeeds, Reach};
use crate::journal::Journal;
use crate::model::arrays::same_name;

pub struct JoinedTables {
    pub dimension: OpenDimension,
    pub journal: Journal,
    pub feeds: JoinedFeeds,
}

/// Opens the joined dimension called `name` for `job`, and does both again after a lost race. The report
/// is in the name of the dimension's own feed, and has no other dimension.
pub fn with_joined_tables(
    context: &CommandContext,
    name: &str,
    intent: Intent,
    mut job: impl FnMut(JoinedTables, &mut FeedReport) -> Result<()>,
) -> FeedReport {
    let started = Instant::now();
    let mut report = report_for_joined(context, name);
    until_finished(|| {
        let opened = JoinedTables::open(context, &report.name, name, intent);
        let error = opened.and_then(|tables| job(tables, &mut report)).err();
        let has_lost_race = error.as_ref().is_some_and(|error| error.kind() == ErrorKind::Conflict);
        report.dimensions[0].error = error;
        if has_lost_race { Attempt::StartOver } else { Attempt::Finished }
    });
    report.dimensions[0].seconds = started.elapsed().as_secs_f64();
    report
}

pub fn report_for_joined(context: &CommandContext, name: &str) -> FeedReport {
    let config = context.config;
    let feed = config.dimension(name).and_then(|(_, options)| config.feed(&options.feed));
    let feed = feed.map(|(feed, _)| feed.clone()).unwrap_or_default();
    FeedReport::new(&FeedSelection { feed, dimensions: vec![name.into()] })
}

impl JoinedTables {
    /// In this order, no table is ahead of one that it follows.
    fn open(context: &CommandContext, feed: &str, name: &str, intent: Intent) -> Result<Self> {
        let dimension = OpenDimension::open(context, context.config.feed(feed)?.1, name, 0)?;
        let journal = Journal::open(&context.joined_journal_location(name)?)?;
        journal.table().check_folder_is_free()?;
        // An erasure cannot wait for a rebuild, so it goes by the joins that the table has.
        let rules = match dimension.table().state() {
            Some(state) if intent == Intent::Erase && state.rules.is_joined() => &state.rules,
            _ => dimension.rules(),
        };
        let feeds =
            JoinedFeeds::open_with(context.config, feed, rules, |location| context.open_journal(location))?;
        Ok(Self { dimension, journal, feeds })
    }

    /// Runs `step`, whose failure counts as a lost race if another command has changed one of the tables.
    pub fn run<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        step(self).map_err(|error| {
            unless_overtaken(error, || {
                self.dimension.table().is_stale() || self.journal.table().is_stale() || self.feeds.is_stale()
            })
        })
    }

    /// Joins what is new in the feeds, and moves the dimension on.
    pub fn catch_up(&mut self, context: &CommandContext, report: &mut FeedReport) -> Result<()> {
        let name = self.dimension.name().to_owned();
        self.journal.adopt_foreign_files(context.budget)?;
        dimension::check(self.dimension.table(), &name, &self.journal.snapshot(), self.dimension.rules())?;
        self.feeds.check(&self.journal, &name)?;
        let never_loaded = self.feeds.never_loaded().iter().join(", ");
        if !never_loaded.is_empty() {
            report.warn(format!(
                "{name} waits for the first changes of {never_loaded}, which say what columns it has"
            ));
            return Ok(());
        }
        self.update_journal(context, Reach::Affected, report)?;
        self.dimension.purge(context, &self.journal.snapshot())?;
        self.update_dimension(context, UpdateMode::CatchUp, report)
    }

    /// Works every key out again, and writes the dimension anew under its present rules.
    pub fn rebuild(&mut self, context: &CommandContext, report: &mut FeedReport) -> Result<()> {
        self.journal.adopt_foreign_files(context.budget)?;
        self.update_journal(context, Reach::AllKeys, report)?;
        self.update_dimension(context, UpdateMode::Rebuild, report)
    }

    /// Takes out of the joined journal and the dimension whatever their feeds have erased.
    pub fn erase(&mut self, context: &CommandContext, report: &mut FeedReport) -> Result<Purged> {
        if self.feeds.has_erasures_for(&self.journal) {
            self.journal.adopt_foreign_files(context.budget)?;
            self.update_journal(context, Reach::Affected, report)?;
        }
        self.journal.scrub()?;
        // Until its rebuild, a dimension that has only now got its joins follows its own feed.
        let state = self.dimension.table().state();
        if state.is_some_and(|state| !state.rules.is_joined()) {
            return self.dimension.purge(context, self.feeds.own_changes());
        }
        if state.is_some() && self.journal.state().is_none() {
            return Err(Error::storage(format!("its journal at {} is gone", self.journal.location()))
                .with_hint(format!("run `scd rebuild {}`, and erase the key again", self.dimension.name())));
        }
        self.dimension.purge(context, &self.journal.snapshot())
    }

    fn update_journal(
        &mut self,
        context: &CommandContext,
        reach: Reach,
        report: &mut FeedReport,
    ) -> Result<()> {
        let last_merged_id = self.dimension.table().state().map_or(0, |state| state.last_change_id);
        let options = JoinOptions { reach, last_merged_id, now: context.now(), budget: context.budget };
        for warning in self.feeds.update(&mut self.journal, options)? {
            report.warn(format!("{}: {warning}", self.dimension.name()));
        }
        self.journal.scrub().map(drop)
    }

    fn warn_of_thinned_columns(&self, report: &mut FeedReport) -> Result<()> {
        for (feed, changes) in self.feeds.each() {
            let compared = self.feeds.columns_compared_in(feed)?;
            let is_read = |name: &str| compared.iter().any(|column| same_name(column, name));
            if let Some(warning) = settings::lost_columns_warning(changes.state(), is_read) {
                report.warn(format!("{feed}: {warning}"));
            }
        }
        Ok(())
    }

    fn update_dimension(
        &mut self,
        context: &CommandContext,
        mode: UpdateMode,
        report: &mut FeedReport,
    ) -> Result<()> {
        if !self.dimension.was_built_under_its_rules() {
            self.warn_of_thinned_columns(report)?;
        }
        let changes = self.journal.snapshot();
        let has_new_changes = self
            .dimension
            .table()
            .state()
            .is_none_or(|state| state.last_change_id != changes.state().last_change_id);
        self.dimension.table_mut().update_properties()?;
        self.dimension.update(context, &changes, mode, report)?;
        if has_new_changes && context.mode == WriteMode::Commit {
            self.journal.merge_small_files(context.budget)?;
            for warning in self.journal.table_mut().clean_up().warnings {
                report.warn(warning);
            }
        }
        Ok(())
    }
}
