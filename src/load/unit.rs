//! The feeds that are read together: one alone, or all that share a slot.

use super::files::Backlog;
use super::report::FeedReport;
use super::tables::{MAX_ATTEMPTS, Tables};
use super::{Run, erase, extract, stream};
use crate::config::{Format, Source};
use crate::error::{ErrorKind, Result};
use crate::journal::Failure;
use crate::source::{self, Position, Reader, Stream};

pub struct Member<'a> {
    pub report: FeedReport,
    /// `None` until it is opened, and after a failure.
    pub tables: Option<Tables<'a>>,
    /// The source's position in its journal, once that is known.
    pub position: Option<Option<Position>>,
    /// Whether a new epoch allows it to pass over a gap in its source, and whether it has met one.
    may_restart: bool,
    restarts: bool,
    /// The new files as of the last round.
    outline: Vec<(String, String)>,
}

impl<'a> Member<'a> {
    /// Runs `job` unless the feed has failed. If that fails, so has the feed.
    pub fn attempt<T>(
        &mut self,
        job: impl FnOnce(&mut Tables<'a>, &mut FeedReport) -> Result<T>,
    ) -> Option<T> {
        let tables = self.tables.as_mut()?;
        let mut error = match job(tables, &mut self.report) {
            Ok(value) => return Some(value),
            Err(error) => tables.explain(error),
        };
        if error.kind() == ErrorKind::Gap && self.may_restart && !self.restarts {
            (error, self.restarts) = (error.of_kind(ErrorKind::Conflict), true);
        }
        (self.tables, self.report.error) = (None, Some(error));
        None
    }

    fn open(&mut self, run: &Run<'a>) {
        self.report.error = None;
        let opened = Tables::open(run, &mut self.report, false);
        (self.report.error, self.position) = (opened.as_ref().err().cloned(), None);
        self.tables = opened.ok();
        if let Some((position, is_new_epoch)) = self.attempt(|tables, report| {
            // Even if new input is bad, the dimensions catch up with what was journaled before.
            if !run.is_rehearsal {
                tables.follow(run, report, false)?;
            }
            erase::settle(run, tables, report)?;
            let epochs = tables.journal.state().map_or(0, |state| state.epochs);
            Ok((tables.journal.source_position()?, tables.feed.epochs.len() > epochs))
        }) {
            (self.may_restart, self.restarts) = (is_new_epoch, self.restarts && is_new_epoch);
            self.position = Some(position.filter(|_| !self.restarts));
        }
        self.tables.take_if(|tables| tables.is_blocked);
    }

    /// Loads all but a stream: the bootstrap, files, or a whole table.
    fn load_at_once(&mut self, run: &Run) {
        let mut outline = std::mem::take(&mut self.outline);
        self.attempt(|tables, report| {
            let backlog = Backlog::find(run, tables, report)?;
            // Half an extract would delete the other half of the keys.
            let must_settle = run.following.is_some() && tables.feed.format() == Format::Extract;
            if must_settle && std::mem::replace(&mut outline, backlog.outline()) != outline {
                return Ok(());
            }
            backlog.load(run, tables, report)?;
            match tables.feed.source()? {
                Source::Table(options) => extract::load_table(run, options, tables, report),
                _ => Ok(()),
            }
        });
        self.outline = outline;
    }
}

pub struct Unit<'a> {
    members: Vec<Member<'a>>,
    stream: Option<Box<dyn Stream>>,
    is_open: bool,
}

impl<'a> Unit<'a> {
    /// Of the feeds and dimensions that the blank `reports` name.
    pub fn new(reports: Vec<FeedReport>) -> Self {
        let member = |report| Member {
            report,
            tables: None,
            position: None,
            may_restart: false,
            restarts: false,
            outline: Vec::new(),
        };
        Self { members: reports.into_iter().map(member).collect(), stream: None, is_open: false }
    }

    /// Loads up to where the source stands now. Tables and connections stay open for the next round.
    pub fn round(&mut self, run: &Run<'a>) -> Vec<FeedReport> {
        for _ in 0..MAX_ATTEMPTS {
            self.attempt(run);
            if !self.members.iter().any(|member| member.report.has_lost_race()) {
                break;
            }
            self.close();
        }
        if run.following.is_none() || run.is_stopping() {
            let unheard = self.stream.as_mut().and_then(|stream| stream.finish().err());
            self.members[0].report.warnings.extend(unheard.map(|error| error.message().into()));
        }
        for report in self.members.iter().map(|member| &member.report).filter(|_| !run.is_rehearsal) {
            let Some((name, error)) = report.errors().next() else { continue };
            let failure = Failure { failed_at: run.now(), message: error.clone().at(name).message().into() };
            // The failure itself is reported either way, and may well be that nothing can be written.
            let _ = run.config.journal_location(&report.name).and_then(|journal| failure.record(&journal));
        }
        self.members.iter_mut().map(|member| member.report.take()).collect()
    }

    fn attempt(&mut self, run: &Run<'a>) {
        if !std::mem::replace(&mut self.is_open, true) {
            self.members.iter_mut().for_each(|member| member.open(run));
        }
        self.members.iter_mut().for_each(|member| member.load_at_once(run));
        if let Err(error) = self.load_stream(run) {
            for member in &mut self.members {
                member.attempt(|_, _| Err::<(), _>(error.clone()));
            }
        }
        for member in &mut self.members {
            member.attempt(|tables, report| match run.is_rehearsal {
                true => tables.follow(run, report, false),
                false if report.journaled > 0 => erase::settle(run, tables, report),
                false => Ok(()),
            });
        }
    }

    fn load_stream(&mut self, run: &Run) -> Result<()> {
        if self.members.iter().all(|member| member.tables.is_none()) {
            self.stream = None;
            return Ok(());
        }
        if self.stream.is_none() {
            let readers = self.members.iter().map(|member| {
                let (name, feed) = run.config.feed(&member.report.name)?;
                let has_changes = member.tables.as_ref().is_some_and(|tables| tables.journal.position() > 0);
                Ok(Reader { name, feed, position: member.position.clone().flatten(), has_changes })
            });
            self.stream =
                source::connect(run.config, &readers.collect::<Result<Vec<_>>>()?, run.is_rehearsal)?;
        }
        let Some(own) = &mut self.stream else { return Ok(()) };
        stream::load(run, own.as_mut(), &mut self.members)
    }

    /// Has the next round open everything anew, and so try again what has failed.
    pub fn close(&mut self) {
        (self.stream, self.is_open) = (None, false);
        self.members.iter_mut().for_each(|member| member.tables = None);
    }
}
