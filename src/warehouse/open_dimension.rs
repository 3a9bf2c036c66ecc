//! One dimension while a command runs: its table, its rules, and the two steps that move it on.

use std::time::{Duration, Instant};

use super::pacing::DiskUse;
use super::{CommandContext, FeedReport, Stage, WriteMode};
use crate::config::Feed;
use crate::dimension::{
    self, DimensionTable, Pending, PendingUpdate, Purged, UpdateMode, UpdateOptions, horizon_at,
};
use crate::error::{ErrorKind, Result};
use crate::fact::{self, Dimensions};
use crate::journal::{Journal, JournalSnapshot};
use crate::rules::{Counts, Rules};
use crate::storage::Location;

pub struct OpenDimension {
    /// Its place in the feed's report.
    index: usize,
    name: String,
    table: DimensionTable,
    rules: Rules,
    /// The earliest time for its next commit under `--follow`. Each commit sets it.
    paused_until: Option<Instant>,
}

/// What came of merging one dimension, which is yet to be committed.
pub struct MergedDimension {
    pub(super) index: usize,
    update: Result<Option<PendingUpdate>>,
    warnings: Vec<String>,
    pub(super) elapsed: Duration,
}

impl OpenDimension {
    pub(super) fn open(context: &CommandContext, feed: &Feed, name: &str, index: usize) -> Result<Self> {
        let options = context.config.dimension(name)?.1;
        let table =
            DimensionTable::open(&context.dimension_location(name)?)?.with_properties(options.properties()?);
        if table.state().is_none() {
            context.config.check_new_table(table.location())?;
            table.check_folder_is_free()?;
        }
        Ok(Self { index, name: name.into(), table, rules: options.rules(feed)?, paused_until: None })
    }

    /// Whether it reflects a later version of the journal than this one.
    pub(super) fn is_ahead_of(&self, journal: &Journal) -> bool {
        let Some(state) = self.table.state() else { return false };
        journal.state().is_none_or(|source| {
            state.last_change_id > source.last_change_id
                || state.revision > source.revision
                || state.erasures > source.erasures.count
        })
    }

    pub fn index(&self) -> usize {
        self.index
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn table(&self) -> &DimensionTable {
        &self.table
    }

    pub fn table_mut(&mut self) -> &mut DimensionTable {
        &mut self.table
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn was_built_under_its_rules(&self) -> bool {
        self.table.state().is_some_and(|state| state.rules == self.rules)
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.paused_until
    }

    pub fn is_paused(&self) -> bool {
        self.paused_until.is_some_and(|until| Instant::now() < until)
    }

    /// Calls `merge` with all that it needs besides the table, the `changes` and the rules.
    fn with_options<T>(
        &self,
        context: &CommandContext,
        changes: &JournalSnapshot,
        mode: UpdateMode,
        warnings: &mut Vec<String>,
        merge: impl FnOnce(UpdateOptions) -> Result<T>,
    ) -> Result<T> {
        let on_progress = |done, total| (context.progress)(Stage::Merging, &self.name, done, total);
        let has_facts = context.config.has_facts_on(&self.name);
        let options = UpdateOptions { has_facts, ..update_options(context, mode, &on_progress) };
        if self.rules.surrogate_keys.is_empty() {
            return merge(options);
        }
        let open_table = |location: &Location| context.open_dimension(location);
        let dimensions = Dimensions::open_with(context.config, &self.rules, options.budget, open_table)?;
        fact::with_keys(&self.table, changes, &self.rules, &dimensions, options, warnings, merge).map_err(
            |error| {
                let is_overtaken = error.kind() == ErrorKind::Damaged && dimensions.is_stale();
                if is_overtaken { error.of_kind(ErrorKind::Conflict) } else { error }
            },
        )
    }

    /// Applies the journal's erasures, if the table lacks any.
    pub fn purge(&mut self, context: &CommandContext, changes: &JournalSnapshot) -> Result<Purged> {
        let options = update_options(context, UpdateMode::CatchUp, &|_, _| ());
        let purged = dimension::purge(&mut self.table, changes, options)?;
        context.keep_dimension(&self.table);
        Ok(purged)
    }

    /// Runs the rules over the `changes` that the table lacks, and writes its new files.
    pub fn merge(
        &self,
        context: &CommandContext,
        changes: &JournalSnapshot,
        mode: UpdateMode,
    ) -> MergedDimension {
        let started = Instant::now();
        let mut warnings = Vec::new();
        let update = self.with_options(context, changes, mode, &mut warnings, |options| {
            dimension::prepare_update(&self.table, changes, &self.rules, options)
        });
        MergedDimension { index: self.index, update, warnings, elapsed: started.elapsed() }
    }

    /// Merges and commits `changes` that the journal has committed. A dry run only counts them.
    pub fn update(
        &mut self,
        context: &CommandContext,
        changes: &JournalSnapshot,
        mode: UpdateMode,
        report: &mut FeedReport,
    ) -> Result<()> {
        if context.mode == WriteMode::DryRun {
            let mut warnings = Vec::new();
            report.dimensions[self.index].counts += self.count(context, changes, mode, &mut warnings)?;
            self.warn(warnings, report);
            self.report_pending(Pending::among(changes, horizon_at(changes, context.now()))?, report);
            return Ok(());
        }
        let merged = self.merge(context, changes, mode);
        self.commit(merged, report)
    }

    /// What a merge comes to in a dry run. Its files are written only if a fact table is to look up ids in them.
    fn count(
        &mut self,
        context: &CommandContext,
        changes: &JournalSnapshot,
        mode: UpdateMode,
        warnings: &mut Vec<String>,
    ) -> Result<Counts> {
        if !context.config.has_facts_on(&self.name) {
            return self.with_options(context, changes, mode, warnings, |options| {
                dimension::count_update(&self.table, changes, &self.rules, options)
            });
        }
        let Some(update) = self.merge(context, changes, mode).update? else { return Ok(Counts::default()) };
        self.table.commit(update.commit)?;
        context.keep_dimension(&self.table);
        Ok(update.counts)
    }

    /// Commits a merge, and cleans up after it. The journal must have committed its changes.
    pub(super) fn commit(&mut self, merged: MergedDimension, report: &mut FeedReport) -> Result<()> {
        self.report_pending(self.table.state().and_then(|state| state.pending), report);
        let Some(PendingUpdate { commit, counts, damage, suggests_vectors }) = merged.update? else {
            return Ok(());
        };
        let last_commit_bytes = commit.superseded_bytes();
        let pending = commit.state.pending;
        self.table.commit(commit)?;
        self.report_pending(pending, report);
        report.dimensions[self.index].counts += counts;
        self.warn(merged.warnings, report);
        for error in damage {
            report.warn(format!(
                "{}; it has been replaced, and moves.{} may lack rows",
                error.message(),
                self.name
            ));
        }
        if suggests_vectors {
            report.warn(format!(
                "this load copied over 100 rows of {} for each that changed; `deletion_vectors = true` avoids that, \
                 if all that reads the table supports them",
                self.name
            ));
        }
        if counts != Counts::default() {
            let Counts { read, new_keys, new_versions, updates, deletes, noise, late, .. } = counts;
            let seconds = merged.elapsed.as_secs_f64();
            tracing::info!(
                dimension = self.name,
                read,
                new_keys,
                new_versions,
                updates,
                deletes,
                noise,
                late,
                seconds,
                "merged"
            );
        }

        self.table.scrub()?;
        let clean_up = self.table.clean_up();
        let disk = DiskUse {
            table_bytes: self.table.all_files().map(|file| file.size).sum(),
            superseded_bytes: clean_up.superseded_bytes,
            last_commit_bytes,
            // Where it cannot be understood, nothing is ever deleted.
            retention: self
                .table
                .next_properties()
                .file_retention()
                .unwrap_or(Duration::from_secs(u32::MAX.into())),
        };
        self.paused_until = Some(Instant::now() + disk.pause());
        for warning in clean_up.warnings {
            report.warn(warning);
        }
        Ok(())
    }

    fn warn(&self, warnings: Vec<String>, report: &mut FeedReport) {
        for warning in warnings {
            report.warn(format!("{}: {warning}", self.name));
        }
    }

    fn report_pending(&self, pending: Option<Pending>, report: &mut FeedReport) {
        report.dimensions[self.index].pending = pending.map_or(0, |pending| pending.changes);
    }

    /// Says why the dimension is behind, and until when.
    pub fn pause_warning(&self) -> String {
        let left =
            self.paused_until.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()));
        format!(
            "{} waits {} for its next commit, because its superseded files must stay for delta.deletedFileRetentionDuration \
             and are piling up; the journal still takes every change",
            self.name,
            humantime::format_duration(Duration::from_secs(left.as_secs() + 1))
        )
    }
}

fn update_options<'a>(
    context: &CommandContext<'a>,
    mode: UpdateMode,
    on_progress: &'a (dyn Fn(u64, u64) + Sync),
) -> UpdateOptions<'a> {
    UpdateOptions {
        mode,
        budget: context.budget,
        now: context.now(),
        // An executor would write to the table itself.
        runner: context.shard_runner.filter(|_| context.mode == WriteMode::Commit),
        has_facts: false,
        fact_keys: None,
        on_progress,
    }
}
