//! The checks on a batch as a whole before its commit, and what there is to report of it afterwards.

use std::time::Instant;

use itertools::Itertools;

use super::Batch;
use crate::error::Result;
use crate::format::{InputKind, Reject};
use crate::journal::{Owner, PendingAppend, RecentLoad, rejects_batch};
use crate::model::arrays::column_names;
use crate::model::change::source_fields;
use crate::model::names::{UNSAFE_IN_NAMES, check_columns};
use crate::rules::Layout;
use crate::warehouse::{FeedReport, WriteMode};

const RECENT_LOADS: usize = 20;

impl Batch<'_> {
    /// Checks the batch as a whole, and makes it ready to commit. `None` if the feed has had no change at
    /// all: there is then no journal to make, and the input will be looked at again.
    pub fn finish(mut self, report: &mut FeedReport) -> Result<Option<(PendingAppend, BatchSummary)>> {
        if self.appender.state().last_change_id == 0 {
            self.explain_emptiness(report)?;
            return Ok(None);
        }
        self.check_options()?;
        self.warn_of_new_columns();
        self.store_rejects()?;
        let load = RecentLoad {
            loaded_at: self.loaded_at(),
            files: self.files_read,
            changes: self.appender.added_changes(),
            rejects: self.rejects.len() as u64,
        };
        let state = self.appender.state_mut();
        if !load.is_empty() {
            state.loads.drain(..state.loads.len().saturating_sub(RECENT_LOADS - 1));
            state.loads.push(load);
        }
        state.owner = Some(Owner::of(self.context.command.config, self.name)?);
        state.meaning = self.feed.meaning();
        state.epochs = self.feed.epochs.len();
        state.renamed = self.feed.rename.iter().map(|(old, new)| (old.to_lowercase(), new.clone())).collect();
        let last_change_id = state.last_change_id;
        let summary = BatchSummary {
            load,
            last_change_id,
            records_read: self.records_read,
            passed_over: self.passed_over,
            warnings: self.warnings,
            began: self.began,
        };
        Ok(Some((self.appender.finish()?, summary)))
    }

    fn explain_emptiness(mut self, report: &mut FeedReport) -> Result<()> {
        if let Some(table) = &self.feed.table
            && !self.skipped_tables.is_empty()
        {
            let others = self.skipped_tables.iter().join(", ");
            self.warnings.push(format!("no record is of the table \"{table}\"; the feed has {others}"));
        } else if self.passed_over > 0 {
            report.passed_over += self.passed_over;
            self.warnings.push("`where` has passed over every record, so there are no tables yet".into());
        } else if self.warnings.is_empty() && self.rejects.is_empty() {
            self.warnings.push("it has had no changes, so there are no tables yet".into());
        }
        report.warnings.append(&mut self.warnings);
        match self.rejects.first() {
            Some(reject) => Err(reject.to_error().at("every record is bad")),
            None => Ok(()),
        }
    }

    /// Refuses options that name a column which the feed does not have, before anything is committed.
    fn check_options(&self) -> Result<()> {
        let schema = self.appender.schema();
        if let Some(decoder) = &self.last_used_decoder {
            let stored = source_fields(&schema).map(|field| field.name().clone());
            let columns = stored.chain(self.appender.state().excluded.clone()).collect_vec();
            decoder.check_names(&columns)?;
            let is_new = |old: &&String| {
                !self.appender.state().renamed.contains_key(&old.to_lowercase())
                    && !self.feed.default_renames.contains(old)
            };
            decoder.check_renames(&self.feed.rename.keys().filter(is_new).collect_vec(), &columns)?;
            if matches!(decoder.reading, InputKind::Extract(_) | InputKind::Extracts(_)) {
                check_columns("scope", self.feed.scope.iter(), &columns)?;
            }
        }
        if let Some(owner) = &self.feed.owned_by {
            check_columns("owned_by", owner.key.iter(), &column_names(&schema))?;
        }
        crate::join::check_feed_columns(self.context.command.config, self.name, &schema)?;
        for (name, dimension) in self.context.command.config.dimensions_of(self.name) {
            let layout = Layout::new(&dimension.rules(self.feed)?, &self.appender.key(), &schema);
            layout.map_err(|error| error.at(dimension.heading(name)))?;
        }
        Ok(())
    }

    fn warn_of_new_columns(&mut self) {
        let added = self.appender.added_columns();
        if self.appender.base().exists() && !added.is_empty() {
            let mut warning = format!("new columns: {}", added.join(", "));
            let missing = self.appender.missing_columns();
            if !missing.is_empty() {
                warning += &format!("; missing columns: {}", missing.join(", "));
            }
            self.warnings.push(warning + "; if one is an old column under a new name, say so in `rename`");
        }
        let awkward = added
            .iter()
            .filter(|name| name.contains(UNSAFE_IN_NAMES))
            .map(|name| format!("{name:?}"))
            .join(", ");
        if !awkward.is_empty() {
            self.warnings.push(format!(
                "Spark cannot ALTER or RESTORE a table with a space or one of ,;{{}}()= in a column's name; `rename` can change {awkward}"
            ));
        }
    }

    fn store_rejects(&mut self) -> Result<()> {
        let Some(first) = self.rejects.first().map(Reject::to_error) else { return Ok(()) };
        let extract_time = match self.decoder.decoder.reading {
            InputKind::Extract(time) => Some(time),
            _ => None,
        };
        self.appender.add_rejects(&rejects_batch(&self.rejects, self.loaded_at(), extract_time)?)?;
        let mut warning =
            format!("bad records set aside: {}, starting with {}", self.rejects.len(), first.message());
        if self.context.command.mode == WriteMode::Commit {
            warning += &format!("; the table rejects.{} has them all", self.name);
        }
        self.warnings.push(warning);
        Ok(())
    }
}

/// What there is to report of a batch, once the journal has committed it.
pub struct BatchSummary {
    load: RecentLoad,
    last_change_id: i64,
    records_read: u64,
    passed_over: u64,
    warnings: Vec<String>,
    began: Instant,
}

impl BatchSummary {
    pub fn add_to(self, report: &mut FeedReport, journaled_at: Instant, mode: WriteMode) {
        let RecentLoad { files, changes, rejects, .. } = self.load;
        if mode == WriteMode::Commit && !self.load.is_empty() {
            tracing::info!(
                feed = report.name,
                position = self.last_change_id,
                files,
                changes,
                rejects,
                "journaled"
            );
        }
        report.files += files;
        report.read += self.records_read;
        report.passed_over += self.passed_over;
        report.journaled += changes;
        report.rejected += rejects;
        report.warnings.extend(self.warnings);
        report.seconds += (journaled_at - self.began).as_secs_f64();
    }
}
