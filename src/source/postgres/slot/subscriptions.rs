//! The feeds that share a slot, and the queue of blocks that are ready for them.
//!
//! The snapshot and the log reader both put their results here, and [`Slot`](super::Slot) hands
//! them to the load. One feed can fail while the others go on.

use std::collections::VecDeque;

use bytes::Bytes;
use itertools::Itertools;

use super::subscription::Subscription;
use super::wal::DescribedTable;
use crate::error::{Error, Result};
use crate::source::raw_block::{Columns, CommitStamp, RawBlock, WalChange};
use crate::source::stream::SubscriberBlock;

#[derive(Default)]
pub struct Subscriptions {
    /// By the index of the subscriber. `None` for one that has failed.
    entries: Vec<Option<Subscription>>,
    /// Blocks and failures, each with the index of its subscriber.
    ready: VecDeque<SubscriberBlock>,
}

impl Subscriptions {
    /// Adds the next subscriber, or queues the reason why it cannot read the slot.
    pub fn add(&mut self, subscription: Result<Subscription>) {
        match subscription {
            Ok(subscription) => self.entries.push(Some(subscription)),
            Err(error) => {
                self.ready.push_back(SubscriberBlock { subscriber: self.entries.len(), block: Err(error) });
                self.entries.push(None);
            }
        }
    }

    /// Ends a subscription, and queues the reason.
    pub fn fail(&mut self, index: usize, error: Error) {
        self.entries[index] = None;
        self.ready.push_back(SubscriberBlock { subscriber: index, block: Err(error) });
    }

    pub fn remove(&mut self, index: usize) {
        self.entries[index] = None;
    }

    pub fn get(&self, index: usize) -> Option<&Subscription> {
        self.entries[index].as_ref()
    }

    pub fn get_mut(&mut self, index: usize) -> Option<&mut Subscription> {
        self.entries[index].as_mut()
    }

    /// The indices of those whose tables are to be copied.
    pub fn needing_copy(&self) -> Vec<usize> {
        self.entries.iter().positions(|entry| entry.as_ref().is_some_and(Subscription::needs_copy)).collect()
    }

    pub fn accept_additions(&mut self) {
        self.entries.iter_mut().flatten().for_each(Subscription::accept_additions);
    }

    /// Where streaming must start, or `None` if no feed is ready for it.
    pub fn lowest_start_lsn(&self) -> Option<u64> {
        self.entries.iter().flatten().filter_map(Subscription::streaming_lsn).min()
    }

    /// Whether any of them can do without the log from `reached_lsn` on, and now does.
    pub fn pass_over_unreadable_log(&mut self, reached_lsn: u64) -> bool {
        let mut has_passed = false;
        for subscription in self.entries.iter_mut().flatten() {
            has_passed |= subscription.pass_over_unreadable_log(reached_lsn);
        }
        has_passed
    }

    /// Buffers a change for each feed that reads one of these tables and does not have it yet. If the log has
    /// just `described` a table, that is the one that holds the row.
    pub fn buffer_change(
        &mut self,
        table_oids: &[u32],
        described: Option<&DescribedTable>,
        stamp: CommitStamp,
        message: &Bytes,
    ) {
        let commit_lsn = stamp.commit as u64;
        for subscription in self.entries.iter_mut().flatten() {
            if table_oids.contains(&subscription.table.oid)
                && subscription.streaming_lsn().is_some_and(|start_lsn| start_lsn <= commit_lsn)
            {
                if let Some(described) = described {
                    subscription.note_changed_table(described);
                }
                subscription.buffer(WalChange { stamp, message: message.clone() });
            }
        }
    }

    /// Sets the columns of a table's later changes. The earlier ones go into a block with the old columns.
    pub fn set_columns(&mut self, table_oid: u32, columns: &Columns) {
        for (index, entry) in self.entries.iter_mut().enumerate() {
            if let Some(subscription) = entry
                && subscription.table.oid == table_oid
            {
                if let Some(block) = subscription.take_buffered() {
                    self.ready.push_back(SubscriberBlock { subscriber: index, block: Ok(block) });
                }
                subscription.columns = columns.clone();
            }
        }
    }

    /// Queues all buffered changes, in one block for each feed.
    pub fn flush(&mut self) {
        for (index, entry) in self.entries.iter_mut().enumerate() {
            if let Some(block) = entry.as_mut().and_then(Subscription::take_buffered) {
                self.ready.push_back(SubscriberBlock { subscriber: index, block: Ok(block) });
            }
        }
    }

    pub fn push_ready(&mut self, index: usize, block: RawBlock) {
        self.ready.push_back(SubscriberBlock { subscriber: index, block: Ok(block) });
    }

    pub fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn pop_ready(&mut self) -> Option<SubscriberBlock> {
        self.ready.pop_front()
    }
}
