//! The one way to start over after a lost race: open the tables again, and do what is still to do.

use std::time::Duration;

use super::feed_tables::{FeedTables, Intent};
use super::lease::Lease;
use super::{CommandContext, FeedReport};
use crate::config::FeedSelection;
use crate::error::{ErrorKind, Result};

/// Each lost race means that another command has made progress, so this is reached only if something is amiss.
const MOST_ATTEMPTS: u64 = 100;
const LONGEST_PAUSE_MILLIS: u64 = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    /// It has succeeded, or has failed for good.
    Finished,
    StartOver,
}

pub fn until_finished(mut attempt: impl FnMut() -> Attempt) {
    for number in 1..=MOST_ATTEMPTS {
        if attempt() == Attempt::Finished {
            return;
        }
        // A pause of random length, so that two commands do not keep spoiling each other's work in step.
        let random = uuid::Uuid::new_v4().as_u128() as u64;
        std::thread::sleep(Duration::from_millis(random % LONGEST_PAUSE_MILLIS.min(10 * number)));
    }
}

/// Opens a feed's tables for `job`, while loads stand back, and does both again after a lost race.
pub fn with_tables<'a>(
    context: &CommandContext<'a>,
    selection: &FeedSelection,
    intent: Intent,
    job: impl FnMut(&mut FeedTables<'a>, &mut FeedReport) -> Result<()>,
) -> FeedReport {
    let _lease = context.journal_location(&selection.feed).ok().and_then(|journal| Lease::acquire(&journal));
    retry_with_tables(context, selection, intent, job)
}

/// The same, without holding up loads.
pub(super) fn retry_with_tables<'a>(
    context: &CommandContext<'a>,
    selection: &FeedSelection,
    intent: Intent,
    mut job: impl FnMut(&mut FeedTables<'a>, &mut FeedReport) -> Result<()>,
) -> FeedReport {
    let mut report = FeedReport::new(selection);
    until_finished(|| {
        let outcome = FeedTables::open(context, &mut report, intent).and_then(|mut tables| {
            let done = tables.prepare(context, &mut report).and_then(|()| job(&mut tables, &mut report));
            context.keep_journal(&tables.journal);
            done.map_err(|error| tables.as_conflict_if_stale(error))
        });
        report.error = outcome.err();
        if report.has_failed_with(ErrorKind::Conflict) { Attempt::StartOver } else { Attempt::Finished }
    });
    report
}
