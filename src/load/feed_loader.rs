//! One feed during a load: its tables while it is well, and its report.

use std::collections::HashSet;

use super::LoadContext;
use crate::config::FeedSelection;
use crate::erase::erase_due_keys;
use crate::error::{Error, ErrorKind, Result};
use crate::journal::Failure;
use crate::warehouse::{FeedReport, FeedTables, Intent};

pub struct FeedLoader<'a> {
    selection: FeedSelection,
    status: Status<'a>,
    report: FeedReport,
    /// The dimensions that the user has been told are falling behind.
    announced_pauses: HashSet<String>,
    /// Whether `scd status` takes the feed for failing, until it hears otherwise.
    is_known_to_fail: bool,
}

enum Status<'a> {
    Closed,
    Open(Box<FeedTables<'a>>),
    /// It stays so until it is [closed](FeedLoader::close), which is how it is tried again.
    Failed,
}

impl<'a> FeedLoader<'a> {
    pub fn new(selection: FeedSelection) -> Self {
        Self {
            report: FeedReport::new(&selection),
            selection,
            status: Status::Closed,
            announced_pauses: HashSet::new(),
            is_known_to_fail: false,
        }
    }

    pub fn selection(&self) -> &FeedSelection {
        &self.selection
    }

    pub fn report(&self) -> &FeedReport {
        &self.report
    }

    pub fn report_mut(&mut self) -> &mut FeedReport {
        &mut self.report
    }

    /// `None` before the feed is opened, and after it has failed.
    pub fn tables(&self) -> Option<&FeedTables<'a>> {
        match &self.status {
            Status::Open(tables) => Some(tables),
            Status::Closed | Status::Failed => None,
        }
    }

    /// Opens and prepares the tables, unless that has been done.
    pub fn open(&mut self, context: &LoadContext<'a>) {
        if !matches!(self.status, Status::Closed) {
            return;
        }
        self.report.error = None;
        match self.open_tables(context) {
            Ok(tables) => self.status = Status::Open(Box::new(tables)),
            Err(error) => self.fail(error),
        }
        self.run_step(|tables, report| {
            tables.prepare(&context.command, report)?;
            erase_due_keys(&context.command, tables, report)
        });
        if self.needs_new_configuration() {
            self.status = Status::Failed;
        }
    }

    /// The list of failures is read meanwhile, so that it adds no wait for an object store.
    fn open_tables(&mut self, context: &LoadContext<'a>) -> Result<FeedTables<'a>> {
        let journal = context.command.config.journal_location(&self.selection.feed)?;
        std::thread::scope(|scope| {
            std::thread::Builder::new()
                .spawn_scoped(scope, || self.is_known_to_fail = Failure::is_feed_stopped(&journal))?;
            FeedTables::open(&context.command, &mut self.report, Intent::Continue)
        })
    }

    /// Whether there is no point in reading on. Files can wait while every dimension waits for a rebuild.
    /// A live source cannot: it would lose its changes, or fill its disk with them.
    pub fn needs_new_configuration(&self) -> bool {
        let is_capturing = self.tables().is_some_and(|tables| tables.feed().path.is_none());
        !is_capturing && self.report.has_failed_with(ErrorKind::Usage)
    }

    pub fn close(&mut self) {
        self.status = Status::Closed;
    }

    /// Runs `step` unless the feed has failed. If that fails, so has the feed.
    pub fn run_step<T>(
        &mut self,
        step: impl FnOnce(&mut FeedTables<'a>, &mut FeedReport) -> Result<T>,
    ) -> Option<T> {
        let Status::Open(tables) = &mut self.status else { return None };
        match step(tables, &mut self.report) {
            Ok(value) => Some(value),
            Err(error) => {
                self.fail(error);
                None
            }
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.report.error = Some(match &self.status {
            Status::Open(tables) => tables.as_conflict_if_stale(error),
            Status::Closed => error,
            Status::Failed => return,
        });
        self.status = Status::Failed;
    }

    /// The report of the round that has ended. A failure is also noted beside the journal.
    pub fn end_round(&mut self, context: &LoadContext) -> FeedReport {
        if let Status::Open(tables) = &self.status
            && context.will_go_on()
        {
            for dimension in tables.dimensions.iter().filter(|dimension| dimension.is_paused()) {
                if self.announced_pauses.insert(dimension.name().into()) {
                    self.report.warn(dimension.pause_warning());
                }
            }
        }
        // A failure is reported either way, and may well be that nothing can be written.
        let _ = self.record_outcome(context);
        std::mem::replace(&mut self.report, FeedReport::new(&self.selection))
    }

    fn record_outcome(&mut self, context: &LoadContext) -> Result<()> {
        let journal = || context.command.journal_location(&self.selection.feed);
        let now = context.command.now();
        if let Some(error) = &self.report.error {
            return Failure::of_feed(now, &self.report.name, error).record(&journal()?);
        }
        if let Some((name, error)) = self.report.errors().next() {
            return Failure::of_dimension(now, name, error).record(&journal()?);
        }
        if self.is_known_to_fail && self.tables().is_some() {
            Failure::record_recovery(&journal()?)?;
            self.is_known_to_fail = false;
        }
        Ok(())
    }
}
