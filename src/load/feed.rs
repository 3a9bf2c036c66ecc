//! Loads one feed: commits to its journal, then to each dimension, and plans again after a lost race.

use std::time::{Duration, Instant};

use super::Run;
use super::capture::Capture;
use super::report::{DimensionReport, FeedReport, Stage};
use crate::config::Feed;
use crate::dimension::{self, Dimension, Mode};
use crate::error::{ErrorKind, Result};
use crate::journal::Journal;
use crate::rules::Rules;

/// Each lost race means that another load has made progress, so few are needed.
const MAX_ATTEMPTS: usize = 20;

/// A dimension that is able to follow its journal.
struct Follower {
    table: Dimension,
    rules: Rules,
}

/// Loads the feed, and those of its `dimensions`.
pub fn load_feed(run: &Run, name: &str, dimensions: &[&String]) -> FeedReport {
    with_retries(name, dimensions, |report| {
        let feed = run.config.feed(name)?.1;
        // Dimensions are opened first: one that another load moves on is then never ahead of the journal.
        let mut followers: Vec<_> =
            report.dimensions.iter_mut().map(|report| open(run, feed, report)).collect();
        let started = Instant::now();
        let mut journal = open_journal(run, name)?;
        for (follower, report) in followers.iter_mut().zip(&mut report.dimensions) {
            let refusal = follower
                .as_ref()
                .and_then(|own| dimension::check(&own.table, &report.name, &journal, &own.rules).err());
            if let Some(error) = refusal {
                (*follower, report.error) = (None, Some(error));
            }
        }
        let mut capture = Capture::plan(run, name, feed, &mut journal);
        report.seconds += started.elapsed().as_secs_f64();
        let warning = capture.as_ref().ok().and_then(|capture| capture.warning(&journal));
        report.warnings.extend(warning.filter(|warning| !report.warnings.contains(warning)));
        let needs_rebuild =
            |own: &DimensionReport| own.error.as_ref().is_some_and(|error| error.kind() == ErrorKind::Usage);
        if !report.dimensions.is_empty() && report.dimensions.iter().all(needs_rebuild) {
            // If the feed's own options are wrong, a rebuild is not the remedy.
            return capture
                .map(drop)
                .inspect_err(|_| report.dimensions.iter_mut().for_each(|own| own.error = None));
        }
        loop {
            let (started, before) = (Instant::now(), journal.position());
            let (mut dimensions, mut followed, mut merging) =
                (std::mem::take(&mut report.dimensions), Ok(()), Duration::ZERO);
            let follow_early = |journal: &Journal| {
                let started = Instant::now();
                followed = follow(run, journal, &mut followers, &mut dimensions, false);
                merging = started.elapsed();
            };
            let captured = match &mut capture {
                Ok(capture) if capture.is_done() => Ok(()),
                Ok(capture) => capture.step(&mut journal, report, follow_early),
                Err(error) => Err(error.clone()),
            };
            report.dimensions = dimensions;
            report.seconds += (started.elapsed() - merging).as_secs_f64();
            if captured.is_ok() {
                followed?;
            }
            let is_last = captured.is_err() || capture.as_ref().is_ok_and(Capture::is_done);
            // Even if new input is bad, the dimensions catch up with what was journaled before.
            // A dry run moves no table, so it counts everything at the end.
            if !journal.table.was_altered && (is_last || !run.is_rehearsal) {
                follow(run, &journal, &mut followers, &mut report.dimensions, false)?;
            }
            captured?;
            journal.drop_cache();
            if journal.position() > before {
                journal.compact(run.budget)?;
            }
            if is_last {
                return Ok(());
            }
        }
    })
}

/// Replays the feed's journal into its `dimensions` under the present rules.
pub fn rebuild(run: &Run, name: &str, dimensions: &[&String]) -> FeedReport {
    with_retries(name, dimensions, |report| {
        let feed = run.config.feed(name)?.1;
        let mut followers: Vec<_> =
            report.dimensions.iter_mut().map(|report| open(run, feed, report)).collect();
        let mut journal = open_journal(run, name)?;
        Capture::prepare(run, feed, &mut journal)?;
        if journal.state().is_none() {
            // With no journal, only a load can say what the table should be.
            return Err(crate::Error::input("the feed has no journal to replay").with_hint(
                "run `scd load`; if the journal was lost, first move its dimensions out of the way",
            ));
        }
        follow(run, &journal, &mut followers, &mut report.dimensions, true)
    })
}

fn with_retries(
    name: &str,
    dimensions: &[&String],
    mut attempt: impl FnMut(&mut FeedReport) -> Result<()>,
) -> FeedReport {
    let dimensions =
        dimensions.iter().map(|&name| DimensionReport { name: name.clone(), ..DimensionReport::default() });
    let mut report =
        FeedReport { name: name.into(), dimensions: dimensions.collect(), ..FeedReport::default() };
    for _ in 0..MAX_ATTEMPTS {
        report.error = attempt(&mut report).err();
        if report.error.as_ref().is_none_or(|error| error.kind() != ErrorKind::Conflict) {
            break;
        }
    }
    report
}

fn open_journal(run: &Run, feed: &str) -> Result<Journal> {
    let mut journal = Journal::open(&run.config.journal_location(feed)?)?;
    journal.table.is_rehearsal = run.is_rehearsal;
    Ok(journal)
}

fn open(run: &Run, feed: &Feed, report: &mut DimensionReport) -> Option<Follower> {
    let started = Instant::now();
    let open = || {
        let mut table = Dimension::open(&run.config.dimension_location(&report.name)?)?;
        table.is_rehearsal = run.is_rehearsal;
        Ok(Follower { table, rules: run.config.dimension(&report.name)?.1.rules(feed)? })
    };
    let opened: Result<_> = open();
    report.error = opened.as_ref().err().cloned();
    report.seconds += started.elapsed().as_secs_f64();
    opened.ok()
}

/// One dimension that fails does not stop the others. A lost race starts the whole feed over.
fn follow(
    run: &Run,
    journal: &Journal,
    followers: &mut [Option<Follower>],
    reports: &mut [DimensionReport],
    rebuilds: bool,
) -> Result<()> {
    for (follower, report) in followers.iter_mut().zip(reports) {
        let Some(Follower { table, rules }) = follower else { continue };
        let started = Instant::now();
        let on_progress = |done, total| (run.progress)(Stage::Merging, &report.name, done, total);
        let updated = dimension::update(
            table,
            journal,
            rules,
            Mode { rebuilds, budget: run.budget, now: run.now, on_progress: &on_progress },
        );
        report.seconds += started.elapsed().as_secs_f64();
        match updated {
            Ok(counts) => report.counts += counts,
            Err(error) if error.kind() == ErrorKind::Conflict => return Err(error),
            Err(error) => (*follower, report.error) = (None, Some(error)),
        }
    }
    Ok(())
}
