//! The interface that `load::live` reads Kafka, PostgreSQL and Delta tables through.
//!
//! A load calls [`LiveSource::begin`], and takes blocks from [`LiveSource::next`] up to a place where it
//! can commit. It commits them to the journal along with the source's position, and only then
//! acknowledges that position. It goes on in this way until the source is caught up.

use super::position::SourcePosition;
use super::raw_block::RawBlock;
use crate::config::Feed;
use crate::error::{Error, ErrorKind, Result};

/// A feed that reads a live source.
pub struct Subscriber<'a> {
    pub name: &'a str,
    pub feed: &'a Feed,
    /// Its journal's.
    pub position: Option<SourcePosition>,
    /// Whether its user has accepted a gap after that position.
    pub starts_afresh: bool,
    /// Whether its user wants the whole table read again.
    pub resyncs: bool,
    /// Whether its journal has keys that a new copy of the source must replace.
    pub has_changes: bool,
    /// The columns of its journal.
    pub columns: Vec<String>,
}

impl Subscriber<'_> {
    /// `None` to start at the beginning.
    pub(super) fn resume_position(&self) -> Option<&SourcePosition> {
        if self.starts_afresh { None } else { self.position.as_ref() }
    }
}

/// What a load may do at its source.
#[derive(Clone, Copy)]
pub struct Access {
    /// If so, it leaves no trace.
    pub is_dry_run: bool,
    /// Whether to read a slot that may be another warehouse's.
    pub takes_over: bool,
}

/// A copy of one subscriber's whole table.
pub struct StartedCopy {
    pub subscriber: usize,
    /// Whether the journal has changes already. If so, the first block is a truncate.
    pub replaces_changes: bool,
    pub warning: Option<String>,
}

pub struct SubscriberBlock {
    pub subscriber: usize,
    /// An error ends that subscriber alone.
    pub block: Result<RawBlock>,
}

/// A source that is read in rounds. Each goes up to where the source stood when it began.
/// Subscribers are known by their index in the list that the source was opened with.
pub trait LiveSource: Send {
    /// Starts a round.
    fn begin(&mut self) -> Result<()>;

    /// Has the source do no more for a subscriber that has failed.
    fn unsubscribe(&mut self, _subscriber: usize) {}

    /// Starts to copy a table, if that comes next in the round. All blocks so far must have been committed.
    /// Those that follow, up to the next place to commit, are the copy's.
    fn start_copy(&mut self) -> Result<Option<StartedCopy>> {
        Ok(None)
    }

    /// The next block for any of the subscribers.
    ///
    /// `None` marks a place to commit: the end of the round or, if the caller `wants_pause`, the
    /// first place that splits no transaction.
    fn next(&mut self, wants_pause: bool) -> Result<Option<SubscriberBlock>>;

    /// Whether the round is complete, once `next` has given `None`.
    fn is_caught_up(&self) -> bool;

    /// Where the subscriber stands, once `next` has given `None`.
    fn position(&self, subscriber: usize) -> Option<SourcePosition>;

    /// Tells the source what each subscriber has made durable.
    fn acknowledge(&mut self, _committed: &[Option<SourcePosition>]) -> Result<()> {
        Ok(())
    }

    /// Returns once the source has heard the last acknowledgement.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The error for a source that no longer has what comes next. `consequence` tells the user what will
/// happen if they accept the gap.
pub(super) fn gap(message: impl Into<String>, consequence: &str) -> Error {
    Error::new(ErrorKind::Gap, message).with_hint(format!(
        "to accept the gap, add the present time to the feed's `epochs`, as in epochs = [2026-03-01T09:30:00Z]; {consequence}"
    ))
}

/// The error for a feed that has been pointed at another kind of source since its last load.
pub(super) fn source_kind_changed() -> Error {
    gap(
        "the journal's position is that of another kind of source",
        "the next load then starts this one afresh",
    )
}
