//! How far one feed's journal has come in its live source, and whether it may pass over a gap there.

use std::time::{Duration, Instant};

use crate::error::Result;
use crate::load::LoadContext;
use crate::source::SourcePosition;
use crate::warehouse::FeedTables;

/// While following, a position that has moved without a change is committed only this often.
const IDLE_COMMITS: Duration = Duration::from_secs(30);

pub struct Subscription {
    journaled: Journaled,
    /// The position of the batch that was last handed out, until its feed is known to have committed it.
    pub pending: Option<SourcePosition>,
    committed_at: Instant,
    gap: GapPolicy,
}

/// What a feed's journal says of the source.
#[derive(Clone, PartialEq)]
enum Journaled {
    /// It has not been read, so the feed may still need all that the source has.
    Unknown,
    Nothing,
    Until(SourcePosition),
}

/// What to do if the source no longer has what comes next.
#[derive(Clone, Copy, PartialEq)]
enum GapPolicy {
    Refuse,
    /// The feed has a new epoch, by which its user accepts the loss.
    Accept,
    /// That has happened, and the feed starts the source afresh.
    Accepted,
}

impl Subscription {
    pub fn new() -> Self {
        Self {
            journaled: Journaled::Unknown,
            pending: None,
            committed_at: Instant::now(),
            gap: GapPolicy::Refuse,
        }
    }

    pub fn forget_position(&mut self) {
        self.journaled = Journaled::Unknown;
    }

    pub fn is_unknown(&self) -> bool {
        self.journaled == Journaled::Unknown
    }

    /// Takes the pending position for journaled, unless the feed has failed and so has no `tables`.
    pub fn settle(&mut self, tables: Option<&FeedTables>) {
        // Without a change there is no journal yet, and so nothing was committed.
        if let Some(position) = self.pending.take()
            && tables.is_some_and(|tables| tables.journal.state().is_some())
        {
            self.journaled = Journaled::Until(position);
            self.committed_at = Instant::now();
            self.gap = GapPolicy::Refuse;
        }
    }

    /// Has the feed start its source afresh if a new epoch allows that, and says whether it does.
    pub fn accept_gap(&mut self) -> bool {
        if self.gap != GapPolicy::Accept {
            return false;
        }
        self.gap = GapPolicy::Accepted;
        true
    }

    pub fn starts_afresh(&self) -> bool {
        self.gap == GapPolicy::Accepted
    }

    pub fn read_from(&mut self, tables: &FeedTables) -> Result<()> {
        let has_new_epoch =
            tables.feed().epochs.len() > tables.journal.state().map_or(0, |state| state.epochs);
        if !has_new_epoch {
            self.gap = GapPolicy::Refuse;
        } else if self.gap == GapPolicy::Refuse {
            self.gap = GapPolicy::Accept;
        }
        self.journaled = match tables.journal.source_position()? {
            Some(position) => Journaled::Until(position),
            None => Journaled::Nothing,
        };
        Ok(())
    }

    pub fn position(&self) -> Option<SourcePosition> {
        match &self.journaled {
            Journaled::Until(position) => Some(position.clone()),
            Journaled::Unknown | Journaled::Nothing => None,
        }
    }

    /// The position after which the source must keep what it has.
    pub fn needed_position(&self) -> Option<SourcePosition> {
        if self.starts_afresh() { None } else { self.position() }
    }

    /// For a batch without records.
    pub fn is_worth_committing(&self, position: &SourcePosition, context: &LoadContext) -> bool {
        if self.starts_afresh() {
            return true;
        }
        let has_moved = !matches!(&self.journaled, Journaled::Until(journaled) if journaled == position);
        let can_wait = context.will_go_on() && self.committed_at.elapsed() < IDLE_COMMITS;
        has_moved && !can_wait
    }
}
