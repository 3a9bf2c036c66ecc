//! What a command needs besides its own arguments.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use url::Url;

use crate::config::Config;
use crate::dimension::{DimensionTable, ShardRunner};
use crate::error::Result;
use crate::journal::Journal;
use crate::model::budget::MemoryBudget;
use crate::model::threads::lock;
use crate::storage::Location;

/// A dry run goes through the same steps as a real one. Its tables are opened so that nothing reaches them
/// (see [`Location::for_dry_run`]), and a merge is only counted unless a fact table needs its ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteMode {
    Commit,
    DryRun,
}

impl WriteMode {
    pub fn from_dry_run(is_dry_run: bool) -> Self {
        if is_dry_run { Self::DryRun } else { Self::Commit }
    }
}

/// The tables as a dry run has left them so far, for the joins and fact tables that come after them.
#[derive(Default)]
pub struct DryRunTables {
    journals: HashMap<Url, Journal>,
    dimensions: HashMap<Url, DimensionTable>,
}

/// What a load is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Reading a feed; the amounts are bytes.
    Reading,
    /// Merging into a dimension; the amounts are ranges of keys.
    Merging,
}

/// Hears the stage, the feed's or dimension's name, and how much is done of how much.
pub type Progress = Arc<dyn Fn(Stage, &str, u64, u64) + Send + Sync>;

#[derive(Clone)]
pub struct CommandContext<'a> {
    pub config: &'a Config,
    pub budget: MemoryBudget,
    pub mode: WriteMode,
    /// The time to take for the present, in place of the machine's.
    pub clock: Option<i64>,
    /// Whether to use a journal that seems to be another project's.
    pub takes_over: bool,
    pub progress: Progress,
    /// Where shards are merged, if not here.
    pub shard_runner: Option<&'a dyn ShardRunner>,
    pub dry_run_tables: Arc<Mutex<DryRunTables>>,
}

impl<'a> CommandContext<'a> {
    pub fn new(config: &'a Config, budget: MemoryBudget) -> Self {
        Self {
            config,
            budget,
            mode: WriteMode::Commit,
            clock: None,
            takes_over: false,
            progress: Arc::new(|_, _, _, _| ()),
            shard_runner: None,
            dry_run_tables: Arc::default(),
        }
    }

    pub fn now(&self) -> i64 {
        self.clock.unwrap_or_else(|| chrono::Utc::now().timestamp_micros())
    }

    pub fn journal_location(&self, feed: &str) -> Result<Location> {
        self.in_mode(self.config.journal_location(feed)?)
    }

    pub fn joined_journal_location(&self, dimension: &str) -> Result<Location> {
        self.in_mode(self.config.joined_journal_location(dimension)?)
    }

    pub fn dimension_location(&self, name: &str) -> Result<Location> {
        self.in_mode(self.config.dimension_location(name)?)
    }

    /// As this command has left it.
    pub fn open_journal(&self, location: &Location) -> Result<Journal> {
        let kept = self.dry_run_tables().journals.get(location.url()).cloned();
        match kept {
            Some(journal) => Ok(journal),
            None => Journal::open(location),
        }
    }

    /// As this command has left it.
    pub fn open_dimension(&self, location: &Location) -> Result<DimensionTable> {
        let kept = self.dry_run_tables().dimensions.get(location.url()).cloned();
        match kept {
            Some(table) => Ok(table),
            None => DimensionTable::open(location),
        }
    }

    /// In a dry run, whose commits reach no log, this lets later steps see them.
    pub fn keep_journal(&self, journal: &Journal) {
        if self.mode == WriteMode::DryRun {
            self.dry_run_tables().journals.insert(journal.location().url().clone(), journal.clone());
        }
    }

    /// See [`keep_journal`](Self::keep_journal).
    pub fn keep_dimension(&self, table: &DimensionTable) {
        if self.mode == WriteMode::DryRun {
            self.dry_run_tables().dimensions.insert(table.location().url().clone(), table.clone());
        }
    }

    fn dry_run_tables(&self) -> MutexGuard<'_, DryRunTables> {
        lock(&self.dry_run_tables)
    }

    fn in_mode(&self, location: Location) -> Result<Location> {
        match self.mode {
            WriteMode::Commit => Ok(location),
            WriteMode::DryRun => location.for_dry_run(),
        }
    }
}
