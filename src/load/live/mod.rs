//! Reads a live source into one batch for each of its feeds, and acknowledges what they have committed.

mod subscription;

use std::collections::VecDeque;
use std::time::Instant;

use itertools::Itertools;

use self::subscription::Subscription;
use super::LoadContext;
use super::batch::Batch;
use super::decode::{BlockSource, Demand, NextBlock, decode_all};
use super::feed_loader::FeedLoader;
use super::recopy::read_differences;
use crate::error::{ErrorKind, Result};
use crate::format::{Block, InputKind};
use crate::model::arrays::column_names;
use crate::source::{self, Access, LiveSource, SourcePosition, StartedCopy, Subscriber};
use crate::warehouse::WriteMode;

pub struct LiveInput<'a> {
    source: Option<Box<dyn LiveSource>>,
    phase: Phase,
    /// One for each feed.
    subscriptions: Vec<Subscription>,
    /// The batches that have been read, each with the index of its feed.
    ready: VecDeque<(usize, Batch<'a>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    NotBegun,
    Reading,
    Finished,
}

impl<'a> LiveInput<'a> {
    pub fn new(feeds: usize) -> Self {
        Self {
            source: None,
            phase: Phase::NotBegun,
            subscriptions: (0..feeds).map(|_| Subscription::new()).collect(),
            ready: VecDeque::new(),
        }
    }

    pub fn begin_round(&mut self) {
        self.phase = Phase::NotBegun;
    }

    pub fn next_batch(
        &mut self,
        context: &LoadContext<'a>,
        feeds: &mut [FeedLoader<'a>],
    ) -> Option<(usize, Batch<'a>)> {
        while self.ready.is_empty() && self.phase != Phase::Finished {
            // An error of the source itself ends the round for all.
            if let Err(error) = self.advance(context, feeds) {
                for feed in feeds.iter_mut() {
                    feed.fail(error.clone());
                }
                self.phase = Phase::Finished;
            }
        }
        self.ready.pop_front()
    }

    /// Reads up to the next place where the source can commit, or finds that the round is over.
    fn advance(&mut self, context: &LoadContext<'a>, feeds: &mut [FeedLoader<'a>]) -> Result<()> {
        let has_feeds = feeds.iter().any(|feed| feed.tables().is_some());
        if self.phase == Phase::NotBegun {
            if !has_feeds {
                self.source = None;
            } else if self.source.is_none() {
                self.connect(context, feeds)?;
            }
            if let Some(source) = &mut self.source {
                source.begin()?;
            }
        } else {
            self.acknowledge(context, feeds);
        }
        let Some(source) = &mut self.source else {
            self.phase = Phase::Finished;
            return Ok(());
        };
        if self.phase == Phase::Reading && (source.is_caught_up() || context.is_stopping() || !has_feeds) {
            self.phase = Phase::Finished;
            return Ok(());
        }
        self.phase = Phase::Reading;
        for index in feeds.iter().positions(|feed| feed.tables().is_none()) {
            source.unsubscribe(index);
        }
        let copy = if context.is_stopping() { None } else { source.start_copy()? };
        match copy {
            Some(copy) => self.read_copy(context, &mut feeds[copy.subscriber], copy),
            None => self.read_batches(context, feeds),
        }
    }

    fn connect(&mut self, context: &LoadContext<'a>, feeds: &mut [FeedLoader<'a>]) -> Result<()> {
        let config = context.command.config;
        let mut subscribers = Vec::new();
        for (feed, subscription) in feeds.iter_mut().zip(&mut self.subscriptions) {
            subscription.forget_position();
            feed.run_step(|tables, _| subscription.read_from(tables));
            let (name, options) = config.feed(&feed.selection().feed)?;
            let has_changes = feed.tables().is_some_and(|tables| tables.journal.last_change_id() > 0);
            subscribers.push(Subscriber {
                name,
                feed: options,
                position: subscription.position(),
                starts_afresh: subscription.starts_afresh(),
                resyncs: context.resyncs(name)?,
                has_changes,
                columns: feed
                    .tables()
                    .map(|tables| column_names(tables.journal.schema()))
                    .unwrap_or_default(),
            });
        }
        let access = Access {
            is_dry_run: context.command.mode == WriteMode::DryRun,
            takes_over: context.command.takes_over,
        };
        self.source = source::connect(config, &subscribers, access)?;
        Ok(())
    }

    /// Reads a copy of one feed's table into a batch of its own.
    fn read_copy(
        &mut self,
        context: &LoadContext<'a>,
        feed: &mut FeedLoader<'a>,
        copy: StartedCopy,
    ) -> Result<()> {
        let Some(source) = &mut self.source else { return Ok(()) };
        let index = copy.subscriber;
        let mut blocks =
            LiveBlocks { source: source.as_mut(), context, subscribers: &[index], began: Instant::now() };
        let batch = feed.run_step(|tables, _| {
            let mut batch = Batch::new(context, tables, InputKind::Changes)?;
            if copy.replaces_changes {
                read_differences(&mut blocks, &mut batch)?;
            } else {
                batch.read_blocks(&mut blocks)?;
            }
            Ok(batch)
        });
        let Some(mut batch) = batch else {
            // The source must come to the end of this copy before it can serve the other feeds.
            while source.next(false)?.is_some() {}
            return Ok(());
        };
        if context.takes_sample {
            self.ready.push_back((index, batch));
            return Ok(());
        }
        if let Some(warning) = copy.warning {
            batch.warn(warning);
        }
        if let Some(position) = source.position(index) {
            self.hand_out(index, feed, batch, position);
        }
        Ok(())
    }

    fn read_batches(&mut self, context: &LoadContext<'a>, feeds: &mut [FeedLoader<'a>]) -> Result<()> {
        let Some(source) = &mut self.source else { return Ok(()) };
        let mut indices = Vec::new();
        let mut batches = Vec::new();
        for (index, feed) in feeds.iter_mut().enumerate() {
            if let Some(batch) = feed.run_step(|tables, _| Batch::new(context, tables, InputKind::Changes)) {
                indices.push(index);
                batches.push(batch);
            }
        }
        let mut blocks =
            LiveBlocks { source: source.as_mut(), context, subscribers: &indices, began: Instant::now() };
        let outcomes = decode_all(&mut blocks, &mut batches, context.command.budget.sort_bytes())?;

        for (index, batch, outcome) in itertools::izip!(indices, batches, outcomes) {
            if let Err(error) = outcome {
                feeds[index].fail(error);
            } else if let Some(position) = self.source.as_ref().and_then(|source| source.position(index))
                && (batch.has_records() || self.subscriptions[index].is_worth_committing(&position, context))
            {
                self.hand_out(index, &mut feeds[index], batch, position);
            }
        }
        Ok(())
    }

    /// Queues the batch of the feed at `index`, which has read the source up to `position`.
    fn hand_out(
        &mut self,
        index: usize,
        feed: &mut FeedLoader<'a>,
        mut batch: Batch<'a>,
        position: SourcePosition,
    ) {
        if feed.run_step(|_, _| batch.set_source_position(position.clone())).is_some() {
            self.subscriptions[index].pending = Some(position);
            self.ready.push_back((index, batch));
        }
    }

    /// Tells the source how far each feed's journal has come, so that it may let go of what lies before.
    fn acknowledge(&mut self, context: &LoadContext, feeds: &mut [FeedLoader]) {
        for (subscription, feed) in self.subscriptions.iter_mut().zip(feeds.iter()) {
            subscription.settle(feed.tables());
        }
        if self.subscriptions.iter().any(Subscription::is_unknown)
            || context.command.mode == WriteMode::DryRun
        {
            return;
        }
        let committed: Vec<_> = self.subscriptions.iter().map(Subscription::needed_position).collect();
        if let Some(source) = &mut self.source
            && let Err(error) = source.acknowledge(&committed)
        {
            feeds[0].report_mut().warn(error.message().into());
        }
    }

    pub fn accept_gaps(&mut self, feeds: &[FeedLoader]) -> bool {
        let mut has_accepted = false;
        for (subscription, feed) in self.subscriptions.iter_mut().zip(feeds) {
            if feed.report().has_failed_with(ErrorKind::Gap) {
                has_accepted |= subscription.accept_gap();
            }
        }
        has_accepted
    }

    pub fn finish(&mut self) -> Result<()> {
        match &mut self.source {
            Some(source) => source.finish(),
            None => Ok(()),
        }
    }

    pub fn close(&mut self) {
        self.source = None;
    }
}

/// The source's blocks up to its next place to commit.
struct LiveBlocks<'s> {
    source: &'s mut dyn LiveSource,
    context: &'s LoadContext<'s>,
    /// The subscriber that each destination is for. A feed that has failed has none.
    subscribers: &'s [usize],
    began: Instant,
}

impl BlockSource for LiveBlocks<'_> {
    fn next_block(&mut self, demand: Demand) -> Result<NextBlock> {
        // The source stops only between transactions, so one that is larger than the memory spills.
        let is_nearly_full =
            demand.spills > 0 || demand.held_bytes > self.context.command.budget.sort_bytes() / 4 * 3;
        let has_sample = self.context.takes_sample && demand.held_bytes > 0;
        let wants_pause =
            demand.is_hopeless || has_sample || is_nearly_full || self.context.is_batch_due(self.began);
        while let Some(next) = self.source.next(wants_pause)? {
            if let Some(destination) = self.subscribers.iter().position(|&index| index == next.subscriber) {
                return Ok(NextBlock::Block { destination, block: next.block.map(Block::from) });
            }
        }
        Ok(NextBlock::End)
    }
}
