//! Delivers a test case's changes in other ways, none of which may alter its dimensions.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use super::scratch::{Input, MassDeletes, Scratch};
use crate::config::Format;
use crate::error::Result;
use crate::journal::{AdmissionCheck, Appender, Journal, SortedBlock};
use crate::model::change::{ChangeColumns, Op};
use crate::model::sorted::{KeyRange, KeySelection, SortedBatch};

/// A replay commits its changes in at most this many batches.
const MAX_BATCHES: usize = 12;

#[derive(Clone, Copy)]
enum Delivery {
    AtOnce,
    SplitUp,
    Twice,
    Shuffled,
}

impl Delivery {
    fn name(self) -> &'static str {
        match self {
            Self::AtOnce => "loaded at once",
            Self::SplitUp => "split up",
            Self::Twice => "redelivered",
            Self::Shuffled => "shuffled",
        }
    }
}

/// One feed's journal after the case was loaded as it is written.
struct JournaledFeed {
    rows: SortedBatch,
    /// The rows in their order of arrival.
    arrival: Vec<u32>,
    /// Whether arrival decides the order of two changes, so that a shuffle would mean something else.
    has_ties: bool,
    /// Whether a change has the time of its load, which depends on the batch that it is in.
    has_load_times: bool,
    is_extract: bool,
    last_change_id: i64,
}

impl JournaledFeed {
    fn read(scratch: &Scratch, input: &Input) -> Result<Option<Self>> {
        let journal = Journal::open(&scratch.config.journal_location(&input.feed)?)?.snapshot();
        if !journal.exists() {
            return Ok(None);
        }
        let rows = journal.read(journal.schema(), KeySelection::Range(&KeyRange::default()))?;
        let changes = ChangeColumns::of(&rows.batch)?;
        let all = || 0..rows.len();
        let truncates: Vec<_> = changes.truncates().map(|truncate| truncate.sequence).collect();
        let ties_with_truncate =
            |row| changes.op(row) != Op::Truncate && truncates.contains(&changes.sequences.value(row).into());
        let has_ties = !all().map(|row| (rows.keys.value(row), changes.sequences.value(row))).all_unique()
            || all().any(|row| changes.sequences.value(row).is_empty() || ties_with_truncate(row));
        Ok(Some(Self {
            arrival: all().sorted_by_key(|&row| changes.ids.value(row)).map(|row| row as u32).collect(),
            has_ties,
            last_change_id: journal.state().last_change_id,
            has_load_times: all().any(|row| changes.times.value(row) == changes.loaded_at.value(row)),
            is_extract: scratch.config.feeds[&input.feed].format() == Format::Extract,
            rows,
        }))
    }

    /// Whether the feed would still mean the same if it came in this way.
    fn allows(&self, delivery: Delivery) -> bool {
        match delivery {
            Delivery::AtOnce => !self.has_load_times,
            Delivery::SplitUp | Delivery::Twice => true,
            Delivery::Shuffled => !(self.has_ties || (self.is_extract && self.has_load_times)),
        }
    }

    fn deliver(&self, delivery: Delivery, scratch: &Scratch, input: &Input) -> Result<()> {
        match delivery {
            Delivery::AtOnce => scratch.load(input, [&input.batches[..]].into_iter(), MassDeletes::Refused),
            Delivery::SplitUp => self.journal_in_batches(scratch, input, &self.arrival),
            Delivery::Twice => self.journal_in_batches(scratch, input, &self.arrival.repeat(2)),
            Delivery::Shuffled if self.is_extract => {
                scratch.load(input, input.batches.chunks(1).rev(), MassDeletes::Allowed)
            }
            Delivery::Shuffled => {
                let shuffled = self.arrival.iter().copied().sorted_by_key(|row| xxh3_64(&row.to_le_bytes()));
                self.journal_in_batches(scratch, input, &shuffled.collect_vec())
            }
        }
    }

    /// Journals the rows in `order`, a few at a time, and lets the dimensions follow each commit.
    fn journal_in_batches(&self, scratch: &Scratch, input: &Input, order: &[u32]) -> Result<()> {
        let feed = &scratch.config.feeds[&input.feed];
        for batch in order.chunks(order.len().div_ceil(MAX_BATCHES)) {
            let mut journal = Journal::open(&scratch.config.journal_location(&input.feed)?)?;
            let check = Arc::new(AdmissionCheck::new(journal.snapshot(), None)?);
            let mut appender = Appender::new(journal.snapshot(), feed, check, scratch.budget);
            let rows = take_record_batch(&self.rows.batch, &UInt32Array::from(batch.to_vec()))?;
            // New ids must lie above those that a bootstrap has kept.
            let state = appender.state_mut();
            state.last_change_id = state.last_change_id.max(self.last_change_id);
            appender.add(SortedBlock::new(rows, &feed.key)?)?;
            // The bootstrap's rows are among these, so the load must not read it again.
            appender.state_mut().is_bootstrapped = true;
            appender.state_mut().meaning = feed.meaning();
            appender.finish()?.commit(&mut journal)?;
            scratch.catch_up(&input.feed, input.time_of_last_load(), MassDeletes::Refused)?;
        }
        Ok(())
    }
}

/// The first way of delivery whose dimensions are not `expected`, with those. The others are added to `passed`.
pub fn first_that_differs(
    first: &Scratch,
    inputs: &[Input],
    expected: &str,
    passed: &mut Vec<&'static str>,
) -> Result<Option<(&'static str, String)>> {
    let mut feeds = Vec::new();
    for input in inputs {
        feeds.extend(JournaledFeed::read(first, input)?.map(|feed| (input, feed)));
    }
    for delivery in [Delivery::AtOnce, Delivery::SplitUp, Delivery::Twice, Delivery::Shuffled] {
        if !feeds.iter().all(|(_, feed)| feed.allows(delivery)) {
            continue;
        }
        let scratch = first.fresh(inputs)?;
        for (input, feed) in &feeds {
            feed.deliver(delivery, &scratch, input)
                .map_err(|error| error.at(format!("when {}", delivery.name())))?;
        }
        let found = scratch.snapshot(inputs)?;
        if found != expected {
            return Ok(Some((delivery.name(), found)));
        }
        passed.push(delivery.name());
    }
    Ok(None)
}
