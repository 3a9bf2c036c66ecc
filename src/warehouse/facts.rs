//! The last step of a command: fact tables follow the journals and dimensions that it has committed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::retry::retry_with_tables;
use super::{CommandContext, FeedReport, FeedTables, Intent, OpenDimension, WriteMode};
use crate::config::{Dimension, Feed, FeedSelection, Format};
use crate::dimension::UpdateMode;
use crate::error::Result;
use crate::model::arrays::same_name;

/// How long a fact table that has failed waits under `--follow`.
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// The fact tables of one command: those that it is for, and those of the dimensions that it works on.
pub struct FactTables<'a>(Vec<FactTable<'a>>);

struct FactTable<'a> {
    name: &'a String,
    options: &'a Dimension,
    is_selected: bool,
    /// The feeds and dimensions that it depends on and that have failed, by the name of their feed.
    failed_inputs: HashMap<String, String>,
    /// Under `--follow`: after a failure, or while its superseded files pile up.
    paused_until: Option<Instant>,
}

impl<'a> FactTables<'a> {
    /// Takes them out of the `selections`, to wait for their dimensions.
    pub fn take_from(context: &CommandContext<'a>, selections: &mut [FeedSelection]) -> Self {
        let mut facts = Vec::new();
        for (name, options) in context.config.facts() {
            let is_selected = selections.iter().any(|selection| selection.dimensions.contains(name));
            for selection in selections.iter_mut() {
                selection.dimensions.retain(|selected| selected != name);
            }
            facts.push(FactTable {
                name,
                options,
                is_selected,
                failed_inputs: HashMap::new(),
                paused_until: None,
            });
        }
        Self(facts)
    }

    /// Has those follow whose dimensions are in the `reports`.
    pub fn update_dependents(context: &CommandContext<'a>, reports: &mut Vec<FeedReport>) {
        Self::take_from(context, &mut []).update(context, UpdateMode::CatchUp, reports);
    }

    /// Has those follow that refer to any of the `dimensions`, and returns a report of each.
    pub fn update_those_of(context: &CommandContext<'a>, dimensions: &[&str]) -> Vec<FeedReport> {
        if context.mode == WriteMode::DryRun {
            return Vec::new();
        }
        let mut facts = Self::take_from(context, &mut []).0;
        facts.retain(|fact| dimensions.iter().any(|name| fact.options.refers_to(name)));
        facts.iter_mut().map(|fact| fact.update(context, UpdateMode::CatchUp)).collect()
    }

    /// Updates each in turn, and adds it to the report of its feed. `mode` is for the selected ones.
    pub fn update(&mut self, context: &CommandContext, mode: UpdateMode, reports: &mut Vec<FeedReport>) {
        for fact in &mut self.0 {
            if !fact.is_selected && !fact.has_dimension_in(reports) {
                continue;
            }
            fact.note_failures(reports);
            let report = match fact.failed_inputs.values().min().cloned() {
                Some(failed) => {
                    let mut report = fact.apply_erasures(context);
                    report.warn(format!("{} stays as it was, because {failed} has failed", fact.name));
                    report
                }
                None if fact.is_selected => fact.update(context, mode),
                None => fact.update(context, UpdateMode::CatchUp),
            };
            add_report(reports, report);
        }
    }

    /// The same after one round of some feeds under `--follow`. A round says nothing of a failure that
    /// `awaits_retry`, and after the one that `is_last` no table may stay behind.
    pub fn follow(
        &mut self,
        context: &CommandContext,
        reports: &mut Vec<FeedReport>,
        awaits_retry: bool,
        is_last: bool,
    ) {
        let round_len = reports.len();
        for fact in &mut self.0 {
            let round = &reports[..round_len];
            if !awaits_retry {
                fact.failed_inputs.retain(|feed, _| round.iter().all(|report| report.name != *feed));
            }
            fact.note_failures(round);
            let own_feed = round.iter().find(|report| same_name(&report.name, &fact.options.feed));
            let has_erasures = own_feed.is_some_and(|report| report.forgotten > 0);
            let is_concerned = (fact.is_selected && own_feed.is_some()) || fact.has_dimension_in(round);
            let is_paused = !is_last && fact.paused_until.is_some_and(|until| Instant::now() < until);
            if is_concerned && !is_paused && fact.failed_inputs.is_empty() {
                add_report(reports, fact.update(context, UpdateMode::CatchUp));
            } else if has_erasures {
                add_report(reports, fact.apply_erasures(context));
            }
        }
    }
}

impl FactTable<'_> {
    fn selection(&self, context: &CommandContext) -> FeedSelection {
        let feed = context.config.feed(&self.options.feed).map_or(&self.options.feed, |(name, _)| name);
        FeedSelection { feed: feed.clone(), dimensions: vec![self.name.clone()] }
    }

    fn has_dimension_in(&self, reports: &[FeedReport]) -> bool {
        let mut dimensions = reports.iter().flat_map(|feed| &feed.dimensions);
        dimensions.any(|dimension| self.options.refers_to(&dimension.name))
    }

    fn note_failures(&mut self, reports: &[FeedReport]) {
        for feed in reports {
            let mut dimensions =
                feed.dimensions.iter().filter(|dimension| self.options.refers_to(&dimension.name)).peekable();
            let is_input = same_name(&feed.name, &self.options.feed) || dimensions.peek().is_some();
            if is_input && feed.error.is_some() {
                self.failed_inputs.insert(feed.name.clone(), feed.name.clone());
            } else if let Some(dimension) = dimensions.find(|dimension| dimension.error.is_some()) {
                self.failed_inputs.insert(feed.name.clone(), dimension.name.clone());
            }
        }
    }

    fn update(&mut self, context: &CommandContext, mode: UpdateMode) -> FeedReport {
        let intent = if mode == UpdateMode::Rebuild { Intent::Rebuild } else { Intent::Continue };
        let mut paused_until = None;
        let report = self.with_table(context, intent, |tables, report| {
            tables.update_dimensions(context, report, mode, |_| true)?;
            self.warn_of_ignored_corrections(tables.feed(), report);
            paused_until = tables.dimensions.first().and_then(OpenDimension::paused_until);
            Ok(())
        });
        let has_failed = report.errors().next().is_some();
        self.paused_until = if has_failed { Some(Instant::now() + RETRY_AFTER) } else { paused_until };
        report
    }

    /// If the feed is ordered by when the facts happened, a correction to an earlier time passes for an older change.
    fn warn_of_ignored_corrections(&self, feed: &Feed, report: &mut FeedReport) {
        let Some(time) =
            feed.time.as_ref().filter(|_| feed.sequence.is_empty() && feed.format() == Format::Rows)
        else {
            return;
        };
        let late = report.dimensions[0].counts.late;
        if late > 0 && self.options.looks_up_by(time.as_written()) {
            report.warn(format!(
                "{}: rows that were not replaced, since their new `{time}` is before the old one: {late}; \
                 if those are corrections, the feed's `time` must be a column that says when a row was changed",
                self.name
            ));
        }
    }

    /// Takes out the rows that its own journal has erased, which cannot wait for its dimensions.
    fn apply_erasures(&self, context: &CommandContext) -> FeedReport {
        self.with_table(context, Intent::Erase, |tables, report| {
            let changes = tables.journal.snapshot();
            tables.for_each_dimension(report, |table, _| table.purge(context, &changes).map(drop))
        })
    }

    fn with_table<'a>(
        &self,
        context: &CommandContext<'a>,
        intent: Intent,
        job: impl FnMut(&mut FeedTables<'a>, &mut FeedReport) -> Result<()>,
    ) -> FeedReport {
        let mut report = retry_with_tables(context, &self.selection(context), intent, job);
        // Only the fact table has failed. Whether its feed has is known already.
        let outcome = &mut report.dimensions[0];
        outcome.error = report.error.take().or(outcome.error.take());
        report
    }
}

/// `report` has at most one fact table.
fn add_report(reports: &mut Vec<FeedReport>, report: FeedReport) {
    let Some(of_feed) = reports.iter_mut().find(|feed| feed.name == report.name) else {
        return reports.push(report);
    };
    for warning in report.warnings {
        of_feed.warn(warning);
    }
    for fact in report.dimensions {
        // `retract` and `maintain` merge all the tables of their own feed by themselves.
        match of_feed.dimensions.iter_mut().find(|earlier| earlier.name == fact.name) {
            Some(earlier) => {
                earlier.counts += fact.counts;
                earlier.seconds += fact.seconds;
                earlier.error = fact.error.or(earlier.error.take());
            }
            None => of_feed.dimensions.push(fact),
        }
    }
}
