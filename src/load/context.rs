//! The options of a load, and whether it goes on after its first round.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::batch::Batch;
use super::file_blocks::{FileRead, FinishedFiles};
use crate::error::Result;
use crate::source::{GivenBatches, is_standard_input_redirected};
use crate::warehouse::CommandContext;

/// A backlog that is followed commits about this often, or once in each interval if that is longer.
const BATCH_TIME: Duration = Duration::from_secs(10);

/// Which feeds to load, and how. The default loads everything.
#[derive(Debug, Clone, Default)]
pub struct LoadOptions {
    /// Feeds, or dimensions along with their feeds. None means all.
    pub names: Vec<String>,
    /// Report what would change, and change nothing.
    pub dry_run: bool,
    /// The time of an extract whose name gives none.
    pub as_of: Option<String>,
    /// Take an extract even if it is empty or deletes more than `max_deletes`.
    pub allow_deletes: bool,
    /// Take changes that look as if the source's log positions had been reset, in their given order.
    pub trust_order: bool,
    /// Read the PostgreSQL tables of these feeds again in full, even after a gap in the log.
    pub resync: bool,
}

/// Decodes files in other processes.
pub trait RemoteDecoder: Sync {
    /// Leaves the batch as reading all the files here would.
    fn read_files(&self, read: FileRead, batch: &mut Batch) -> Result<FinishedFiles>;
}

#[derive(Clone)]
pub struct LoadContext<'a> {
    pub command: CommandContext<'a>,
    pub options: &'a LoadOptions,
    /// `None` for a single round.
    pub follow: Option<Follow<'a>>,
    pub remote_decoder: Option<&'a dyn RemoteDecoder>,
    /// What a feed reads in place of standard input.
    pub batches: Option<GivenBatches>,
    /// Whether a batch ends with its first few changes, which are read only for their columns.
    pub takes_sample: bool,
}

#[derive(Clone, Copy)]
pub struct Follow<'a> {
    /// From the start of one round to that of the next.
    pub interval: Duration,
    pub stop: &'a AtomicBool,
}

impl<'a> LoadContext<'a> {
    /// For a single round on this machine.
    pub fn new(command: CommandContext<'a>, options: &'a LoadOptions) -> Self {
        Self { command, options, follow: None, remote_decoder: None, batches: None, takes_sample: false }
    }

    /// A feed that is loaded only because it shares a slot with those named is not read again.
    pub(super) fn resyncs(&self, feed: &str) -> Result<bool> {
        if !self.options.resync {
            return Ok(false);
        }
        Ok(self.command.config.select(&self.options.names)?.iter().any(|selection| selection.feed == feed))
    }

    /// A load of several feeds that is given no input is meant for the others. An empty pipe does count as
    /// input, since the program before it may have failed.
    pub(super) fn skips_standard_input(&self) -> Result<bool> {
        let has_several_feeds = self.command.config.select(&self.options.names)?.len() > 1;
        Ok(has_several_feeds && self.batches.is_none() && !is_standard_input_redirected()?)
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.follow.is_some_and(|follow| follow.stop.load(Ordering::Relaxed))
    }

    /// Whether another round will come, so that some work may be left for it.
    pub(super) fn will_go_on(&self) -> bool {
        self.follow.is_some() && !self.is_stopping()
    }

    /// Whether a batch that `began` then should commit, though its memory is not full.
    pub(super) fn is_batch_due(&self, began: Instant) -> bool {
        self.is_stopping()
            || self.follow.is_some_and(|follow| began.elapsed() > follow.interval.max(BATCH_TIME))
    }
}
