//! Where a load goes on from its feeds to the tables that depend on several of them: joined dimensions,
//! and then fact tables.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::LoadContext;
use crate::config::FeedSelection;
use crate::dimension::UpdateMode;
use crate::error::Error;
use crate::warehouse::{FactTables, FeedReport, Intent, report_for_joined, with_joined_tables};

/// How long a table that has failed waits under `--follow`.
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct Dependents<'a> {
    joined: Vec<JoinedDimension>,
    facts: FactTables<'a>,
    /// Of each feed that is being loaded.
    feeds: HashMap<String, FeedState>,
}

enum FeedState {
    NotReadYet,
    Loaded,
    Failed(Error),
}

struct JoinedDimension {
    name: String,
    /// Those of its feeds that are being loaded.
    feeds: Vec<String>,
    /// Whether it may have something to do.
    is_unsettled: bool,
    /// Under `--follow`: after a failure, or while its superseded files pile up.
    paused_until: Option<Instant>,
}

impl<'a> Dependents<'a> {
    /// The fact tables leave the `selections`, to wait for their dimensions.
    pub fn take_from(context: &LoadContext<'a>, selections: &mut [FeedSelection]) -> Self {
        let facts = FactTables::take_from(&context.command, selections);
        let config = context.command.config;
        let loaded = || selections.iter().map(|selection| selection.feed.clone());
        let mut joined = Vec::new();
        for name in config.select_joined(&context.options.names) {
            let feeds: Vec<_> = loaded().filter(|feed| config.dimensions[name].reads(feed)).collect();
            if !feeds.is_empty() {
                joined.push(JoinedDimension {
                    name: name.clone(),
                    feeds,
                    is_unsettled: true,
                    paused_until: None,
                });
            }
        }
        Self { joined, facts, feeds: loaded().map(|feed| (feed, FeedState::NotReadYet)).collect() }
    }

    /// Comes after all feeds, and adds each table to the report of its own feed.
    pub fn update(&mut self, context: &LoadContext, reports: &mut Vec<FeedReport>) {
        self.update_joined(context, reports, &[]);
        self.facts.update(&context.command, UpdateMode::CatchUp, reports);
    }

    /// The same after one round of some feeds, which has no word of the failures that are `awaiting_retry`.
    pub fn follow(
        &mut self,
        context: &LoadContext,
        reports: &mut Vec<FeedReport>,
        awaiting_retry: &[FeedReport],
        is_last: bool,
    ) {
        self.update_joined(context, reports, awaiting_retry);
        self.facts.follow(&context.command, reports, !awaiting_retry.is_empty(), is_last);
    }

    fn update_joined(
        &mut self,
        context: &LoadContext,
        reports: &mut Vec<FeedReport>,
        awaiting_retry: &[FeedReport],
    ) {
        for report in reports.iter() {
            let earlier = awaiting_retry.iter().filter(|earlier| earlier.name == report.name);
            let error = earlier.chain([report]).find_map(|report| report.error.clone());
            let state = match error {
                Some(error) => FeedState::Failed(error),
                None => FeedState::Loaded,
            };
            self.feeds.insert(report.name.clone(), state);
        }
        let mut outcomes = Vec::new();
        for dimension in &mut self.joined {
            let of_its_feeds: Vec<_> =
                reports.iter().filter(|report| dimension.feeds.contains(&report.name)).collect();
            if !of_its_feeds.is_empty() {
                dimension.is_unsettled |=
                    of_its_feeds.iter().any(|report| report.journaled + report.forgotten > 0);
                outcomes.extend(dimension.update(context, &self.feeds));
            }
        }
        for outcome in outcomes {
            outcome.merge_into(reports);
        }
    }
}

impl JoinedDimension {
    /// `None` if there is nothing to say of it in this round.
    fn update(&mut self, context: &LoadContext, states: &HashMap<String, FeedState>) -> Option<FeedReport> {
        let is_paused = context.will_go_on() && self.paused_until.is_some_and(|until| Instant::now() < until);
        if !self.is_unsettled || is_paused {
            return None;
        }
        let command = &context.command;
        for feed in &self.feeds {
            match &states[feed] {
                FeedState::Loaded => {}
                FeedState::NotReadYet => return None,
                // The feed's own failure is reported each time that it is tried.
                FeedState::Failed(_) if context.follow.is_some() => return None,
                FeedState::Failed(error) => {
                    let message = format!("it stays as it was, since the feed `{feed}` has failed");
                    let mut report = report_for_joined(command, &self.name);
                    report.dimensions[0].error = Some(Error::new(error.kind(), message));
                    return Some(report);
                }
            }
        }
        let report = with_joined_tables(command, &self.name, Intent::Continue, |mut tables, report| {
            tables.run(|tables| tables.catch_up(command, report))?;
            self.paused_until = tables.dimension.paused_until();
            Ok(())
        });
        let outcome = &report.dimensions[0];
        self.is_unsettled = outcome.error.is_some() || outcome.pending > 0;
        if outcome.error.is_some() {
            self.paused_until = Some(Instant::now() + RETRY_AFTER);
        }
        Some(report)
    }
}
