//! Runs the groups of feeds side by side within the memory, once or until told to stop.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indexmap::IndexMap;

use super::dependents::Dependents;
use super::group::SourceGroup;
use super::preflight::check_joins_and_facts;
use super::{Follow, LoadContext, STACK_BYTES};
use crate::config::{Config, FeedSelection, Source, Template};
use crate::error::{Error, Result};
use crate::model::budget::MemoryBudget;
use crate::model::threads::{join, lock, spawn};
use crate::warehouse::{FeedReport, LoadReport};

/// No feed is given less memory than this for the sake of running another beside it.
const LEAST_MEMORY: usize = 256 << 20;
/// Small loads mostly wait for the disk or the network, so even one core gains from this many.
const LEAST_AT_ONCE: usize = 4;
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
/// How soon a wait between rounds notices that it is to stop.
const STOP_CHECKS: Duration = Duration::from_millis(20);

/// Loads the selected feeds and dimensions up to where their sources stand now.
pub fn load(context: &LoadContext, mut selections: Vec<FeedSelection>) -> Result<LoadReport> {
    if let Err(several_readers) = context.command.config.standard_input_feed(&selections)
        && !context.skips_standard_input()?
    {
        return Err(several_readers);
    }
    check_joins_and_facts(context, &selections)?;
    let mut dependents = Dependents::take_from(context, &mut selections);
    let mut feeds =
        on_threads(context, selections, |context, limit, mut group| limit.run(|| group.load_round(context)))?;
    dependents.update(context, &mut feeds);
    Ok(in_configured_order(context, feeds))
}

/// Loads them round after round. `on_round` hears of each feed's part in each. The result has only
/// the failures that still stand at the end.
pub fn follow<'a>(
    context: &LoadContext<'a>,
    follow: Follow<'a>,
    mut selections: Vec<FeedSelection>,
    on_round: impl Fn(&FeedReport) + Sync,
) -> Result<LoadReport> {
    check_joins_and_facts(context, &selections)?;
    let context = LoadContext { follow: Some(follow), ..context.clone() };
    let dependents = Mutex::new(Dependents::take_from(&context, &mut selections));
    let feeds = on_threads(&context, selections, |context, limit, mut group| {
        let mut failures = Failures::default();
        loop {
            let began = Instant::now();
            let is_last = context.is_stopping();
            if !is_last && failures.retry_at.is_some_and(|time| time <= began) {
                failures.retry_at = None;
                group.close();
            }
            let mut reports = limit.run(|| group.load_round(context));
            let mut dependents = lock(&dependents);
            limit.run(|| dependents.follow(context, &mut reports, failures.awaiting_retry(), is_last));
            drop(dependents);
            reports.iter().for_each(&on_round);
            failures.note(reports);
            if is_last || group.needs_new_configuration() {
                return failures.reports;
            }
            let next_round = began + follow.interval;
            sleep_until(failures.retry_at.map_or(next_round, |time| time.min(next_round)), context);
        }
    })?;
    Ok(in_configured_order(&context, feeds))
}

fn in_configured_order(context: &LoadContext, mut feeds: Vec<FeedReport>) -> LoadReport {
    feeds.sort_by_key(|report| context.command.config.feeds.get_index_of(&report.name));
    LoadReport { feeds }
}

/// The feeds and dimensions of a group that have failed, and when they are tried again.
#[derive(Default)]
struct Failures {
    reports: Vec<FeedReport>,
    retry_at: Option<Instant>,
    back_off: Duration,
}

impl Failures {
    /// A round says nothing of these.
    fn awaiting_retry(&self) -> &[FeedReport] {
        if self.retry_at.is_some() { &self.reports } else { &[] }
    }

    fn note(&mut self, mut reports: Vec<FeedReport>) {
        reports.retain(|report| report.errors().next().is_some());
        if !reports.is_empty() {
            self.back_off = (2 * self.back_off).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
            self.retry_at.get_or_insert(Instant::now() + self.back_off);
            self.reports = reports;
        } else if self.retry_at.is_none() {
            // A round says nothing of what failed earlier, until that has been tried again.
            *self = Self::default();
        }
    }
}

fn sleep_until(time: Instant, context: &LoadContext) {
    while !context.is_stopping() && Instant::now() < time {
        std::thread::sleep(time.saturating_duration_since(Instant::now()).min(STOP_CHECKS));
    }
}

/// Gives each group a thread, and returns their reports.
fn on_threads<'a>(
    context: &LoadContext<'a>,
    selections: Vec<FeedSelection>,
    job: impl Fn(&LoadContext<'a>, &ConcurrencyLimit, SourceGroup<'a>) -> Vec<FeedReport> + Sync,
) -> Result<Vec<FeedReport>> {
    let config = context.command.config;
    if context.options.resync {
        check_can_resync(config, &selections)?;
    }
    let memory = context.command.budget.memory;
    let groups = group_by_source(config, selections);
    let most_for_cores = LEAST_AT_ONCE.max(rayon::current_num_threads());
    let most_for_memory = memory / LEAST_MEMORY;
    let at_once = groups.len().min(most_for_cores).min(most_for_memory).max(1);
    let limit = ConcurrencyLimit { free: at_once.into(), freed: Condvar::new() };
    let mut context = context.clone();
    context.command.budget = MemoryBudget { memory: memory / at_once };

    let mut feeds = Vec::new();
    std::thread::scope(|scope| -> Result<()> {
        let mut threads = Vec::new();
        for selections in groups {
            threads.push(spawn(scope, STACK_BYTES, || job(&context, &limit, SourceGroup::new(selections)))?);
        }
        for thread in threads {
            feeds.extend(join(thread));
        }
        Ok(())
    })?;
    Ok(feeds)
}

fn check_can_resync(config: &Config, selections: &[FeedSelection]) -> Result<()> {
    for selection in selections {
        let (name, feed) = config.feed(&selection.feed)?;
        if feed.postgres.is_none() {
            return Err(Error::usage(format!(
                "--resync is for PostgreSQL, which the feed {name} does not read"
            ))
            .with_hint("load it without --resync; to pass over a gap in its source, add to its `epochs`"));
        }
    }
    Ok(())
}

#[derive(PartialEq, Eq, Hash)]
enum SourceKey<'a> {
    Slot {
        url: String,
        slot: String,
        publication: String,
    },
    /// Any other source has one feed, which this names.
    Feed(&'a str),
}

/// A slot moves on for all of its feeds at once, so those that were not selected are journaled too,
/// without their dimensions.
fn group_by_source(config: &Config, selected: Vec<FeedSelection>) -> Vec<Vec<FeedSelection>> {
    // A variable that is not set is reported when the source is opened.
    let text_of = |template: Option<&Template>| {
        template.and_then(|template| template.expand().ok()).unwrap_or_default()
    };
    let find = |name: &str| selected.iter().find(|selection| selection.feed == name);
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    for (name, feed) in &config.feeds {
        let key = match feed.source() {
            Ok(Source::Slot(postgres)) => SourceKey::Slot {
                url: text_of(Some(&postgres.url)),
                slot: text_of(postgres.slot.as_ref()),
                publication: text_of(postgres.publication.as_ref()),
            },
            _ => SourceKey::Feed(name),
        };
        let only_journal = || FeedSelection { feed: name.clone(), dimensions: Vec::new() };
        groups.entry(key).or_default().push(find(name).cloned().unwrap_or_else(only_journal));
    }
    groups
        .into_values()
        .filter(|group| group.iter().any(|selection| find(&selection.feed).is_some()))
        .collect()
}

/// A semaphore that lets only so many groups work at once, since each has a share of the memory.
struct ConcurrencyLimit {
    free: Mutex<usize>,
    freed: Condvar,
}

struct Permit<'a>(&'a ConcurrencyLimit);

impl ConcurrencyLimit {
    fn run<T>(&self, job: impl FnOnce() -> T) -> T {
        let free = self.freed.wait_while(lock(&self.free), |free| *free == 0);
        let mut free = free.unwrap_or_else(PoisonError::into_inner);
        *free -= 1;
        drop(free);
        let _permit = Permit(self);
        job()
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        *lock(&self.0.free) += 1;
        self.0.freed.notify_one();
    }
}
