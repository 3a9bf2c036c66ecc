//! One feed's journal and dimensions, open for a command.
//!
//! A dimension that fails leaves the others to go on: its error goes into the report, and it is no longer
//! among the open ones. A lost race is different, and starts the whole feed over.

use std::collections::HashMap;
use std::time::Instant;

use rayon::prelude::*;

use super::open_dimension::{MergedDimension, OpenDimension};
use super::{CommandContext, FeedReport, settings};
use crate::config::{Feed, FeedSelection};
use crate::dimension::{self, UpdateMode};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Decoder, InputKind};
use crate::journal::Journal;
use crate::storage::with_waiting_threads;

/// What a command is going to do with the dimensions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    /// Carry on from where they stand, so one that other rules or another journal have made is refused.
    Continue,
    /// Write them anew, whatever they hold.
    Rebuild,
    /// Only take rows out.
    Erase,
}

pub struct FeedTables<'a> {
    name: &'a str,
    feed: &'a Feed,
    intent: Intent,
    pub journal: Journal,
    pub dimensions: Vec<OpenDimension>,
}

impl<'a> FeedTables<'a> {
    /// Reads the logs of the report's feed and dimensions. It changes nothing.
    pub fn open(context: &CommandContext<'a>, report: &mut FeedReport, intent: Intent) -> Result<Self> {
        let (name, feed) = context.config.feed(&report.name)?;
        let started = Instant::now();
        let location = context.journal_location(name)?;
        let names: Vec<_> = report.dimensions.iter().map(|outcome| outcome.name.as_str()).collect();
        let open_dimensions = || -> Vec<_> {
            let names = names.par_iter().with_max_len(1).enumerate();
            names.map(|(index, name)| OpenDimension::open(context, feed, name, index)).collect()
        };
        let (journal, opened) = with_waiting_threads(&location, names.len() + 1, || {
            Ok(rayon::join(|| context.open_journal(&location), open_dimensions))
        })?;
        let mut dimensions = Vec::new();
        for (outcome, opened) in report.dimensions.iter_mut().zip(opened) {
            outcome.error = None;
            match opened {
                Ok(dimension) => dimensions.push(dimension),
                Err(error) => outcome.error = Some(error),
            }
        }
        let mut journal = journal?;
        // Another command may have moved both on between the two reads. It commits to the journal first.
        if dimensions.iter().any(|dimension| dimension.is_ahead_of(&journal)) {
            journal = context.open_journal(&location)?;
        }
        if journal.state().is_none() {
            journal.table().check_folder_is_free()?;
        }
        settings::check_owner(context, name, &journal)?;
        report.seconds += started.elapsed().as_secs_f64();
        Ok(Self { name, feed, intent, journal, dimensions })
    }

    pub fn name(&self) -> &'a str {
        self.name
    }

    pub fn feed(&self) -> &'a Feed {
        self.feed
    }

    /// Brings the tables in line with this version, with `scd.toml` and with what other engines did, and
    /// finishes an erasure that was stopped. Mostly there is nothing to do.
    pub fn prepare(&mut self, context: &CommandContext, report: &mut FeedReport) -> Result<()> {
        let started = Instant::now();
        // If the feed's own options are wrong, a rebuild is not the remedy, so this error comes first.
        self.prepare_journal(context)?;
        if let Some(warning) =
            self.journal.state().and_then(|state| settings::changed_options_warning(self.feed, state))
        {
            report.warn(warning);
        }
        let changes = self.journal.snapshot();
        let intent = self.intent;
        self.for_each_dimension(report, |dimension, _| {
            let rules = dimension.rules().clone();
            dimension::hide_variables(dimension.table_mut(), &rules)?;
            // A rebuild does both of these on its way, and must work even if the files cannot be read.
            if intent == Intent::Continue {
                dimension.purge(context, &changes)?;
                dimension::migrate(dimension.table_mut())?;
                dimension::check(dimension.table(), dimension.name(), &changes, dimension.rules())?;
            }
            if intent == Intent::Erase { Ok(()) } else { dimension.table_mut().update_properties() }
        })?;

        let will_be_built = |dimension: &&OpenDimension| match dimension.table().state() {
            Some(state) => intent == Intent::Rebuild && state.rules != *dimension.rules(),
            None => intent != Intent::Erase,
        };
        let built: Vec<_> = self.dimensions.iter().filter(will_be_built).collect();
        let warnings = [
            settings::thinned_columns_warning(&self.journal, &built),
            settings::former_noise_warning(context, self, &built)?,
        ];
        for warning in warnings.into_iter().flatten() {
            report.warn(warning);
        }
        report.seconds += started.elapsed().as_secs_f64();
        Ok(())
    }

    fn prepare_journal(&mut self, context: &CommandContext) -> Result<()> {
        let journal = &mut self.journal;
        journal.adopt_foreign_files(context.budget)?;
        journal.scrub()?;
        journal.migrate()?;
        let decoder = Decoder::new(self.feed, InputKind::Changes)?;
        let retype = |name: &str, stored: &_| decoder.retype(name, stored);
        journal.rename_columns(&self.feed.rename, context.budget, &retype)?;
        if let Some(state) = journal.state() {
            settings::check_key_and_order(self.feed, state)?;
        }
        let outdated = decoder.outdated_columns(journal.schema());
        journal.retype_columns(&outdated, context.budget, &retype)?;
        journal.update_owner(context.config, self.name)
    }

    /// Runs `step` on each dimension. It fails only if a race was lost.
    pub fn for_each_dimension(
        &mut self,
        report: &mut FeedReport,
        mut step: impl FnMut(&mut OpenDimension, &mut FeedReport) -> Result<()>,
    ) -> Result<()> {
        let mut index = 0;
        while let Some(dimension) = self.dimensions.get_mut(index) {
            let started = Instant::now();
            let done = step(dimension, report);
            let outcome = &mut report.dimensions[dimension.index()];
            outcome.seconds += started.elapsed().as_secs_f64();
            let Err(error) = done else {
                index += 1;
                continue;
            };
            let error =
                unless_overtaken(error, || dimension.table().is_stale() || self.journal.table().is_stale());
            if error.kind() == ErrorKind::Conflict {
                return Err(error);
            }
            outcome.error = Some(error);
            self.dimensions.remove(index);
        }
        Ok(())
    }

    /// Commits each of the `merged` dimensions. The journal must have committed their changes.
    pub fn commit_dimensions(
        &mut self,
        mut merged: Vec<MergedDimension>,
        report: &mut FeedReport,
    ) -> Result<()> {
        self.for_each_dimension(report, |dimension, report| {
            let Some(merged) = merged.extract_if(.., |merged| merged.index == dimension.index()).next()
            else {
                return Ok(());
            };
            report.dimensions[merged.index].seconds += merged.elapsed.as_secs_f64();
            dimension.commit(merged, report)
        })
    }

    /// Brings the dimensions that are `wanted` up to the journal, or in a dry run counts what that would do.
    pub fn update_dimensions(
        &mut self,
        context: &CommandContext,
        report: &mut FeedReport,
        mode: UpdateMode,
        wanted: impl Fn(&OpenDimension) -> bool,
    ) -> Result<()> {
        let changes = self.journal.snapshot();
        self.for_each_dimension(report, |dimension, report| {
            if wanted(dimension) { dimension.update(context, &changes, mode, report) } else { Ok(()) }
        })
    }

    /// What follows a commit of new changes: deletes what has expired, and merges small files.
    pub fn clean_up_journal(&mut self, context: &CommandContext, report: &mut FeedReport) -> Result<()> {
        let mut warnings = self.journal.table_mut().clean_up().warnings;
        match self.journal.merge_small_files(context.budget).map_err(|error| self.as_conflict_if_stale(error))
        {
            Ok(true) => warnings.extend(self.journal.table_mut().clean_up().warnings),
            Ok(false) => {}
            // The batch is safe. If another command has committed, the next commit finds that out.
            Err(error) if error.kind() == ErrorKind::Conflict => {}
            Err(error) if error.kind() == ErrorKind::Damaged => return Err(error),
            Err(error) => {
                warnings.push(format!("cannot merge the journal's small files: {}", error.message()))
            }
        }
        for warning in warnings {
            report.warn(warning);
        }
        Ok(())
    }

    /// Deletes all that has expired in the selected tables, and returns how many files that was in each,
    /// by its name in SQL. It writes nothing, so it works on a full disk.
    pub fn free_space(context: &CommandContext<'a>, selection: &FeedSelection) -> HashMap<String, usize> {
        let mut deleted = HashMap::new();
        let Ok(mut tables) = Self::open(context, &mut FeedReport::new(selection), Intent::Continue) else {
            return deleted;
        };
        deleted.insert(format!("journal.{}", tables.name), tables.journal.table_mut().free_space().deleted);
        for dimension in &mut tables.dimensions {
            deleted.insert(dimension.name().into(), dimension.table_mut().free_space().deleted);
        }
        deleted
    }

    /// Makes `error` a lost race if the journal has had another commit.
    pub fn as_conflict_if_stale(&self, error: Error) -> Error {
        unless_overtaken(error, || self.journal.table().is_stale())
    }
}

/// Whatever goes wrong with a table that another writer has changed may be due to that change.
pub(super) fn unless_overtaken(error: Error, is_stale: impl FnOnce() -> bool) -> Error {
    if error.kind() != ErrorKind::Usage && is_stale() { error.of_kind(ErrorKind::Conflict) } else { error }
}
