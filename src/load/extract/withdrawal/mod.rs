//! Takes extracts, or some of their scopes, back out of a journal, as if they had never come.
//!
//! The journal has only each extract's differences from the one before. So where a later extract agreed with one
//! that goes, the change must move on to it. This module finds what goes, [`replay`] applies the remaining extracts
//! to each key again, and [`rows`] builds the changes that result.

mod replay;
mod rows;

use std::collections::{BTreeMap, BTreeSet};

use super::scope::{HASH_WITHOUT_SCOPE, Scope};
use super::series::{Coverage, loaded_since};
use crate::config::Feed;
use crate::error::{Error, Result};
use crate::journal::{Delivery, ExtractFile, ExtractsLeft, JournalSnapshot, ScopeAtTime};
use crate::model::time::format_micros;

/// Starts the origin of a change that stays although its file goes.
const MOVED_ON: &str = "the extract after ";

pub struct Withdrawal {
    /// The extracts from the first one on that loses anything, in the order of their times.
    series: Vec<RemainingExtract>,
    /// The time of the last one that does.
    last_time: i64,
    key: Vec<String>,
    scope_columns: Vec<String>,
    /// For the changes that stay although their file goes.
    origin: String,
    /// For the changes that are added.
    loaded_at: i64,
}

struct RemainingExtract {
    time: i64,
    /// As it was loaded.
    coverage: Coverage,
    loss: Option<Loss>,
    is_lost_whole: bool,
}

/// What goes from the extract of one time.
struct Loss {
    scope: Scope,
    /// The scopes that an earlier file had too. What that said of them holds again.
    corrected: BTreeSet<u64>,
    /// When the first of it was loaded.
    loaded_at: i64,
}

impl Loss {
    /// `last_other_load` is the last in which another file changed the extract of that time.
    fn of_whole_table(first_load: Option<i64>, last_other_load: Option<i64>) -> Self {
        let mut loss = Self { scope: Scope::WholeTable, corrected: BTreeSet::new(), loaded_at: i64::MIN };
        let Some(last_other_load) = last_other_load else { return loss };
        match first_load {
            Some(first_load) if last_other_load < first_load => {
                loss.corrected.insert(HASH_WITHOUT_SCOPE);
                loss.loaded_at = first_load;
            }
            // It changed nothing, or was corrected since.
            _ => loss.scope = Scope::Values(BTreeSet::new()),
        }
        loss
    }
}

impl Withdrawal {
    /// Of whole extracts. For the time of each, `first_loads` has the delivery's first load that changed anything.
    pub fn of_times(
        journal: &JournalSnapshot,
        feed: &Feed,
        delivery: Delivery,
        first_loads: &BTreeMap<i64, Option<i64>>,
    ) -> Result<Self> {
        let other_loads = journal.loads_where(|origin, loaded_at| {
            !delivery.has_change(origin, loaded_at) && !origin.starts_with(MOVED_ON)
        })?;
        let mut losses = BTreeMap::new();
        for (&time, &first_load) in first_loads {
            // A load has one extract, and no changes from before its time.
            let with_changes = other_loads.iter().filter(|(_, load)| load.earliest_time == time);
            let repeats = journal.state().repeated_extracts.iter();
            let repeats = repeats
                .filter(|file| file.time == time && !delivery.has_change(&file.origin, file.loaded_at));
            let last_other =
                with_changes.map(|(&loaded_at, _)| loaded_at).chain(repeats.map(|file| file.loaded_at)).max();
            losses.insert(time, Loss::of_whole_table(first_load, last_other));
        }
        Self::new(journal, feed, delivery, losses)
    }

    /// Of what the delivery's files held, in a feed with `scope` or `extract_by`.
    pub fn of_files(journal: &JournalSnapshot, feed: &Feed, delivery: Delivery) -> Result<Self> {
        let is_delivered = |file: &&ExtractFile| delivery.has_change(&file.origin, file.loaded_at);
        let (leaving, staying): (Vec<_>, Vec<_>) =
            journal.state().extract_files.iter().partition(is_delivered);
        let mut first_deliveries: BTreeMap<ScopeAtTime, &ExtractFile> = BTreeMap::new();
        for file in leaving {
            for scope in journal.scopes_in_file(file)? {
                first_deliveries.entry(scope).or_insert(file);
            }
        }
        let times: BTreeSet<_> = first_deliveries.keys().map(|&(time, _)| time).collect();
        let mut last_other_deliveries: BTreeMap<ScopeAtTime, &ExtractFile> = BTreeMap::new();
        for file in staying {
            for (time, scope) in journal.scopes_in_file(file)? {
                if times.contains(&time) {
                    last_other_deliveries.insert((time, scope), file);
                }
            }
        }

        let mut losses: BTreeMap<i64, Loss> = BTreeMap::new();
        for ((time, scope), file) in first_deliveries {
            let loss = losses.entry(time).or_insert_with(|| Loss {
                scope: Scope::Values(BTreeSet::new()),
                corrected: BTreeSet::new(),
                loaded_at: file.loaded_at,
            });
            loss.loaded_at = loss.loaded_at.min(file.loaded_at);
            match last_other_deliveries.get(&(time, scope)) {
                Some(other) if other.loaded_at == file.loaded_at => {
                    return Err(only_a_part(file, other, time));
                }
                // It was corrected since.
                Some(other) if other.loaded_at > file.loaded_at => continue,
                Some(_) => {
                    loss.corrected.insert(scope);
                }
                None => {}
            }
            loss.scope.insert(scope);
        }
        // A key that the delivery took from another scope goes back there, if that scope's file had it before.
        for (&(time, scope), other) in &last_other_deliveries {
            if let Some(loss) = losses.get_mut(&time)
                && other.loaded_at < loss.loaded_at
            {
                loss.corrected.insert(scope);
            }
        }
        Self::new(journal, feed, delivery, losses)
    }

    fn new(
        journal: &JournalSnapshot,
        feed: &Feed,
        delivery: Delivery,
        mut losses: BTreeMap<i64, Loss>,
    ) -> Result<Self> {
        let first_time = losses.keys().next().copied().unwrap_or(i64::MAX);
        let last_time = losses.keys().next_back().copied().unwrap_or(i64::MIN);
        let mut series = Vec::new();
        for (time, loaded) in loaded_since(journal, feed, first_time)? {
            let loss = losses.remove(&time);
            let mut extract =
                RemainingExtract { time, coverage: loaded.coverage, loss, is_lost_whole: false };
            extract.is_lost_whole = extract.scopes_left().is_some_and(|scopes| scopes.is_empty());
            series.push(extract);
        }
        Ok(Self {
            series,
            last_time,
            key: journal.key().to_vec(),
            scope_columns: feed.scope.to_vec(),
            origin: format!("{MOVED_ON}{}", delivery.origin),
            loaded_at: journal.stats().map(|stats| stats.loaded_at.max).max().unwrap_or_default(),
        })
    }

    pub fn extracts_left(&self) -> ExtractsLeft {
        let mut left = ExtractsLeft::new();
        for extract in &self.series {
            if let Some(scopes) = extract.scopes_left() {
                left.insert(extract.time, scopes);
            }
        }
        left
    }
}

impl RemainingExtract {
    /// Whether it has this scope as before.
    fn keeps(&self, scope: u64) -> bool {
        let is_lost = self.loss.as_ref().is_some_and(|loss| loss.scope.contains(scope));
        self.coverage.scope.contains(scope) && !is_lost
    }

    /// Whether it has this scope as it was before a correction.
    fn restores(&self, scope: u64) -> bool {
        self.loss.as_ref().is_some_and(|loss| loss.corrected.contains(&scope))
    }

    /// `None` if it loses nothing.
    fn scopes_left(&self) -> Option<BTreeSet<u64>> {
        let loss = self.loss.as_ref()?;
        if matches!(&loss.scope, Scope::Values(lost) if lost.is_empty()) {
            return None;
        }
        let mut scopes = loss.corrected.clone();
        if let Scope::Values(loaded) = &self.coverage.scope {
            scopes.extend(loaded.iter().filter(|&&scope| !loss.scope.contains(scope)));
        }
        Some(scopes)
    }
}

fn only_a_part(file: &ExtractFile, other: &ExtractFile, time: i64) -> Error {
    Error::usage(format!(
        "{} and {} each hold a part of the extract of {}",
        file.origin,
        other.origin,
        format_micros(time)
    ))
    .with_hint("retract a folder that has both, or deliver the right rows with the same date")
}
