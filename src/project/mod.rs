//! The library's way in: a configuration, and everything that can be done with it.

mod questions;
mod upkeep;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchReader};
use chrono::{DateTime, Utc};

use crate::authoring::{self, CaseReport, InitOptions, Proposal};
use crate::config::Config;
use crate::dimension::{ShardRunner, UpdateMode};
use crate::error::{Error, Result};
use crate::load::{self, Follow, LoadContext, LoadOptions, RemoteDecoder};
use crate::model::budget::MemoryBudget;
use crate::model::threads;
use crate::query::{self, NoiseReport, RemoteQueries};
use crate::source::GivenBatches;
use crate::storage::Stores;
use crate::warehouse::{CommandContext, FactTables, FeedReport, LoadReport, Progress, Stage, WriteMode};

/// The feeds and dimensions of one `scd.toml`.
///
/// Every method blocks, and spreads its work over rayon's global thread pool. Async code may call them on
/// any tokio runtime; within `spawn_blocking`, that runtime's other tasks go on meanwhile.
#[derive(Clone)]
pub struct Project {
    config: Config,
    budget: MemoryBudget,
    clock: Option<DateTime<Utc>>,
    progress: Progress,
    takes_over: bool,
    cluster: Option<Arc<dyn ClusterBackend>>,
}

/// Runs the parts of loads and queries that can run elsewhere.
trait ClusterBackend: RemoteDecoder + ShardRunner + RemoteQueries {}

impl<T: RemoteDecoder + ShardRunner + RemoteQueries> ClusterBackend for T {}

impl Project {
    /// Reads a configuration file. Relative paths in it start at its folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Config::read(path.as_ref()).map(Self::new)
    }

    /// Takes a configuration as text. Relative paths in it start at `folder`.
    pub fn from_toml(text: &str, folder: impl Into<PathBuf>) -> Result<Self> {
        Config::parse(text, folder.into()).map(Self::new)
    }

    /// Proposes a configuration, to lie in `folder`, for the file, folder or PostgreSQL URL `sample`.
    /// A sample of files is loaded with it into a scratch warehouse.
    pub fn propose_config(
        sample: impl AsRef<Path>,
        options: &InitOptions,
        folder: impl AsRef<Path>,
    ) -> Result<Proposal> {
        authoring::init(sample.as_ref(), options, folder.as_ref())
    }

    fn new(config: Config) -> Self {
        Self {
            config,
            budget: MemoryBudget { memory: MemoryBudget::default_memory() },
            clock: None,
            takes_over: false,
            cluster: None,
            progress: Arc::new(|_, _, _, _| ()),
        }
    }

    /// Sets about how many bytes to use. Larger jobs go in steps and spill to disk.
    #[must_use]
    pub fn with_memory(self, bytes: usize) -> Self {
        Self { budget: MemoryBudget { memory: bytes }, ..self }
    }

    /// Sets the credentials and settings of every object store that this project opens. An option is named
    /// like its environment variable, in any case, and wins over it. A name that no store knows is an error.
    ///
    /// The options stay in this process: those of a cluster use their own environment.
    pub fn with_storage_options(
        mut self,
        options: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<Self> {
        let options = options.into_iter().map(|(name, value)| (name.into(), value.into()));
        self.config.stores = Stores::with_options(options)?;
        Ok(self)
    }

    /// Runs queries, rebuilds, and loads of files on the Ballista cluster whose scheduler is at `url`.
    #[cfg(feature = "cluster")]
    pub fn with_cluster(self, url: &str) -> Result<Self> {
        Ok(Self { cluster: Some(Arc::new(crate::cluster::Cluster::new(url)?)), ..self })
    }

    /// Sets the time that loads take for the present.
    #[must_use]
    pub fn with_clock(self, now: DateTime<Utc>) -> Self {
        Self { clock: Some(now), ..self }
    }

    /// Lets this project use journals that seem to be another's, as after it has moved and changed at once.
    #[must_use]
    pub fn with_take_over(self) -> Self {
        Self { takes_over: true, ..self }
    }

    /// Has loads and rebuilds report their stage, the feed or dimension, and how much is done of how much.
    #[must_use]
    pub fn with_progress(self, progress: impl Fn(Stage, &str, u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }

    /// Journals what is new in the feeds, and moves their dimensions on.
    ///
    /// A feed or dimension that fails does not stop the others, so its error is in the report:
    /// see [`LoadReport::into_result`].
    pub fn load(&self, options: &LoadOptions) -> Result<LoadReport> {
        load::load(&self.load_context(options), self.config.select(&options.names)?)
    }

    /// The same, with `batches` as the input of the one feed among those to load whose `path` is "-".
    ///
    /// They are read on this thread, as the load needs them. If their reader fails, none of them are loaded.
    pub fn load_batches(&self, batches: impl RecordBatchReader, options: &LoadOptions) -> Result<LoadReport> {
        self.require_standard_input_feed(&options.names)?;
        let selections = self.config.select(&options.names)?;
        let (sender, given) = GivenBatches::channel(batches.schema());
        let context = LoadContext { batches: Some(given), ..self.load_context(options) };
        std::thread::scope(|scope| {
            // The context ends with the load, and so tells the sender if the load ends early.
            let load = move || load::load(&context, selections);
            let thread = threads::spawn(scope, load::STACK_BYTES, load)?;
            sender.send_all(batches);
            threads::join(thread)
        })
    }

    pub(crate) fn require_standard_input_feed(&self, names: &[String]) -> Result<()> {
        self.config.require_standard_input_feed(names)
    }

    /// Loads once in each `interval` until `stop` is set, and then finishes its commits.
    ///
    /// `on_round` hears of each feed after each round. One that fails is tried again, with back-off.
    /// The report has only the failures that still stand at the end.
    pub fn follow(
        &self,
        options: &LoadOptions,
        interval: Duration,
        stop: &AtomicBool,
        on_round: impl Fn(&FeedReport) + Sync,
    ) -> Result<LoadReport> {
        if options.dry_run {
            return Err(Error::usage("a dry run cannot follow").with_hint("leave out one of the two"));
        }
        let selections = self.config.select(&options.names)?;
        load::follow(&self.load_context(options), Follow { interval, stop }, selections, on_round)
    }

    /// Replays the journal under the present rules, for the named dimensions or for all.
    pub fn rebuild(&self, names: &[String], dry_run: bool) -> Result<LoadReport> {
        let context = self.context(WriteMode::from_dry_run(dry_run));
        let mut selections = self.config.select(names)?;
        let mut facts = FactTables::take_from(&context, &mut selections);
        let mut feeds =
            selections.iter().map(|selection| crate::upkeep::rebuild(&context, selection)).collect();
        for name in self.config.select_joined(names) {
            crate::upkeep::rebuild_joined(&context, name).merge_into(&mut feeds);
        }
        facts.update(&context, UpdateMode::Rebuild, &mut feeds);
        Ok(LoadReport { feeds })
    }

    fn context(&self, mode: WriteMode) -> CommandContext<'_> {
        CommandContext {
            mode,
            clock: self.clock.map(|now| now.timestamp_micros()),
            takes_over: self.takes_over,
            progress: self.progress.clone(),
            shard_runner: self.cluster.as_deref().map(|cluster| cluster as _),
            ..CommandContext::new(&self.config, self.budget)
        }
    }

    fn load_context<'a>(&'a self, options: &'a LoadOptions) -> LoadContext<'a> {
        let command = self.context(WriteMode::from_dry_run(options.dry_run));
        let mut context = LoadContext::new(command, options);
        // A dry run's files lie on this machine, where no executor could read them.
        if !options.dry_run {
            context.remote_decoder = self.cluster.as_deref().map(|cluster| cluster as _);
        }
        context
    }

    /// Which columns cause the dimension's versions.
    pub fn noise(&self, dimension: &str) -> Result<NoiseReport> {
        query::noise(&self.config, self.budget, dimension)
    }

    /// The state, position, lag and size of each feed and dimension. `scd status --check` passes if the
    /// column `healthy` is true in every row.
    pub fn status(&self) -> Result<RecordBatch> {
        query::status_batch(&self.table_statuses())
    }

    pub(crate) fn table_statuses(&self) -> Vec<query::TableStatus> {
        query::status(&self.config, self.context(WriteMode::Commit).now())
    }

    /// The last few loads of each feed, and its last failures.
    pub fn recent_loads(&self) -> Result<RecordBatch> {
        query::recent_loads(&self.config)
    }

    /// Runs the named cases in the `tests` folder, or all. `accept` writes their snapshots anew.
    pub fn test(
        &self,
        cases: &[String],
        accept: bool,
        on_done: impl FnMut(&CaseReport),
    ) -> Result<Vec<CaseReport>> {
        authoring::run_cases(&self.config, self.budget, cases, accept, on_done)
    }
}
