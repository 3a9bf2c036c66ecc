//! The commands and options of `scd`, which clap parses. The doc comments in this file are the help text.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use chrono::{DateTime, Utc};
use clap::{Parser, Subcommand, ValueEnum};

use super::init::InitArguments;

/// Loads change feeds into Delta Lake tables as slowly changing dimensions, and queries their history.
#[derive(Debug, Parser)]
#[command(name = "scd", version, max_term_width = 100)]
#[command(after_help = "Example:\n  scd init customers.csv && scd load && scd history dim_customers 42")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    /// The configuration file
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        default_value = "scd.toml",
        env = "SCD_CONFIG",
        hide_env_values = true,
        help_heading = "Everywhere"
    )]
    pub config: PathBuf,

    /// How to print results [default: table]
    #[arg(long, global = true, help_heading = "Everywhere")]
    pub format: Option<Format>,

    /// In CSV, do not put ' before text that a spreadsheet would run as a formula
    #[arg(long, global = true, help_heading = "Everywhere")]
    pub verbatim: bool,

    /// About how much memory to use, such as 1GiB [default: half the machine's, at most 4GiB]
    #[arg(long, global = true, value_name = "SIZE", value_parser = parse_memory, help_heading = "Everywhere")]
    pub memory: Option<usize>,

    /// How many threads to use [default: one for each core]
    #[arg(long, global = true, value_name = "N", help_heading = "Everywhere")]
    pub threads: Option<NonZeroUsize>,

    /// How to write messages to standard error
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        env = "SCD_LOG_FORMAT",
        hide_env_values = true,
        help_heading = "Everywhere"
    )]
    pub log_format: LogFormat,

    /// The time to take for the present, which makes a run repeatable
    #[arg(long, global = true, env = "SCD_NOW", hide = true)]
    pub now: Option<DateTime<Utc>>,
}

fn parse_memory(text: &str) -> Result<usize, String> {
    let size: ByteSize = text.parse()?;
    if size < ByteSize::mib(16) {
        return Err("give at least 16MiB, with its unit".into());
    }
    usize::try_from(size.as_u64()).map_err(|error| error.to_string())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Jsonl,
    Markdown,
    Arrow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
pub struct LoadArguments {
    /// Feeds or dimensions [default: all]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The time of an extract whose name gives none [default: now]
    #[arg(long, value_name = "TIME")]
    pub as_of: Option<String>,
    /// Take an extract even if it is empty or deletes more than max_deletes
    #[arg(long)]
    pub allow_deletes: bool,
    /// Take changes that look as if the source's log positions had been reset
    #[arg(long)]
    pub trust_order: bool,
    /// Read the named feeds' PostgreSQL tables again in full, and journal what differs
    #[arg(long, requires = "names", conflicts_with = "follow")]
    pub resync: bool,
    /// Use a journal or a PostgreSQL slot that another project has used so far, as after moving this one
    #[arg(long)]
    pub take_over: bool,
    /// Fail unless one of the feeds reads standard input, which would otherwise be ignored
    #[arg(long, conflicts_with = "follow")]
    pub stdin: bool,
    /// Keep loading until SIGTERM or Ctrl-C
    #[arg(long, conflicts_with_all = ["dry_run", "as_of"])]
    pub follow: bool,
    /// With --follow, how often to look for changes
    #[arg(long, value_name = "TIME", default_value = "5s", requires = "follow", value_parser = humantime_serde::re::humantime::parse_duration)]
    pub interval: std::time::Duration,
    /// Run on the cluster whose scheduler is here, such as df://host:50050
    #[arg(long, value_name = "URL")]
    pub cluster: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct StatusOptions {
    /// Exit with 1 if a feed is failing or stale, or a table is behind, blocked or not loaded
    #[arg(long)]
    pub check: bool,
    /// Write Prometheus metrics instead, to standard output or in place of FILE
    #[arg(long, value_name = "FILE")]
    pub prometheus: Option<Option<PathBuf>>,
    /// Show only the recent loads
    #[arg(long, conflicts_with_all = ["check", "prometheus"])]
    pub loads: bool,
}

#[derive(Debug, Subcommand)]
pub enum ClusterProcess {
    /// Hand out the cluster's tasks
    Scheduler {
        /// Where to listen
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50050")]
        listen: std::net::SocketAddr,
        /// The name that executors reach this machine by [default: that address]
        #[arg(long, value_name = "HOST")]
        name: Option<String>,
    },

    /// Perform tasks, one for each thread
    Executor {
        #[arg(long, value_name = "URL", default_value = "df://127.0.0.1:50050")]
        scheduler: String,
        /// Where to listen; it takes the next port too
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:50051")]
        listen: std::net::SocketAddr,
        /// The name that the others reach this machine by [default: that address]
        #[arg(long, value_name = "HOST")]
        name: Option<String>,
    },
}

/// For what cannot be undone.
#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Confirmation {
    /// Do not ask for confirmation
    #[arg(long)]
    pub yes: bool,
    /// Show what would go, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write a commented scd.toml from a sample of the feed
    #[command(after_help = "Example:\n  scd init feeds/customers/")]
    Init(InitArguments),

    /// Load what is new in the feeds
    #[command(after_help = "Example:\n  scd load customers --dry-run")]
    Load(LoadArguments),

    /// Run SQL over the dimensions, journals and tables; with no SQL, start a shell
    #[command(
        after_help = "Example:\n  scd query \"SELECT plan, count(*) FROM as_of('dim_customer', '2026-03-01') GROUP BY plan\""
    )]
    Query {
        /// One or more statements [default: standard input]
        #[arg(conflicts_with = "file")]
        sql: Option<String>,
        /// Read the statements from a file
        #[arg(short, long)]
        file: Option<PathBuf>,
        /// Write the last result to a .parquet, .csv, .json, .jsonl, .md or .arrows file, or a .delta table
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Run on the cluster whose scheduler is here, such as df://host:50050
        #[arg(long, value_name = "URL")]
        cluster: Option<String>,
    },

    /// Show a key's versions, with what changed marked
    #[command(
        after_help = "Example:\n  scd history dim_customer 42\n  scd history dim_customer --where \"email = 'ann@example.com'\""
    )]
    History {
        dimension: String,
        /// One value for each column of the key
        #[arg(required_unless_present = "condition", allow_negative_numbers = true)]
        key: Vec<String>,
        /// In place of a key: show each key of which any version meets this condition
        #[arg(long = "where", value_name = "SQL", conflicts_with = "key")]
        condition: Option<String>,
    },

    /// Show a dimension as it was at a time
    #[command(
        after_help = "Example:\n  scd as-of dim_customer 2026-03-01 42 --known-at \"2026-03-02 08:00\""
    )]
    AsOf {
        dimension: String,
        /// A date, a timestamp, a sequence number, now, yesterday or a time ago such as 7d
        #[arg(allow_negative_numbers = true)]
        time: String,
        /// Only this key: one value for each of its columns
        #[arg(allow_negative_numbers = true)]
        key: Vec<String>,
        /// Leave out the changes that were loaded after this time
        #[arg(long, value_name = "TIME")]
        known_at: Option<String>,
    },

    /// Show what was added, removed and changed between two times
    #[command(
        after_help = "Example:\n  scd diff dim_customer 2026-03-01 2026-04-01",
        allow_negative_numbers = true
    )]
    Diff {
        dimension: String,
        /// A date, a timestamp, a sequence number, now, yesterday or a time ago such as 7d
        from: String,
        /// Another
        to: String,
    },

    /// Show each change: who, what, when, from where, and what came of it
    #[command(
        after_help = "Example:\n  scd audit dim_customer 42\n  scd audit dim_customer --since yesterday"
    )]
    Audit {
        dimension: String,
        /// One value for each column of the key [with --since the default is all keys]
        #[arg(required_unless_present = "since", allow_negative_numbers = true)]
        key: Vec<String>,
        /// Only the changes from this time on, such as 2026-03-01, yesterday or 7d
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
    },

    /// Count the versions that held at the end of each period, or the moves between values
    #[command(after_help = "Example:\n  scd trend dim_customer --by plan --every month")]
    Trend {
        dimension: String,
        /// Count each value of this column apart
        #[arg(long, value_name = "COLUMN")]
        by: Option<String>,
        /// The length of a period [default: month; with --moves, the whole time]
        #[arg(long, value_name = "PERIOD")]
        every: Option<crate::Period>,
        /// Where to begin [default: the first change]
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        /// Where to end [default: the last change]
        #[arg(long, value_name = "TIME")]
        to: Option<String>,
        /// Count only the versions that meet this condition
        #[arg(long = "where", value_name = "SQL")]
        condition: Option<String>,
        /// Count how often a key went from each value to each other
        #[arg(long, requires = "by")]
        moves: bool,
    },

    /// Show which columns cause versions, and how many each causes alone
    #[command(after_help = "Example:\n  scd noise dim_customer")]
    Noise { dimension: String },

    /// Show positions, lag, sizes and recent loads
    #[command(after_help = "Example:\n  scd status --check --format json")]
    Status(StatusOptions),

    /// Show the rows that a dimension has gained, changed and lost since a load
    #[command(after_help = "Example:\n  scd changes dim_customer --since 1200 --output changes.parquet")]
    Changes {
        dimension: String,
        /// The _load of the last changes that were taken, 0 for all rows, or a time
        #[arg(long, value_name = "LOAD")]
        since: String,
        /// Write them to a .parquet, .csv, .json, .jsonl, .md or .arrows file, or a .delta table
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },

    /// Check the invariants, and each dimension against its journal
    #[command(after_help = "Example:\n  scd verify dim_customer --against customers.csv")]
    Verify {
        /// Feeds or dimensions [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        /// List how one dimension's current rows differ from this extract [default: its feed's PostgreSQL table]
        #[arg(long, value_name = "FILE")]
        against: Option<Option<String>>,
    },

    /// Compact, checkpoint and vacuum the tables
    #[command(after_help = "Example:\n  scd maintain customers")]
    Maintain {
        /// Feeds [default: all]
        #[arg(value_name = "FEED")]
        names: Vec<String>,
    },

    /// Erase a key for good, with all that it owns
    #[command(after_help = "Example:\n  scd forget customers 42 --dry-run")]
    Forget {
        feed: String,
        /// One value for each column of the key
        #[arg(required = true, allow_negative_numbers = true)]
        key: Vec<String>,
        #[command(flatten)]
        consent: Confirmation,
    },

    /// Take a bad file's changes back out
    #[command(after_help = "Example:\n  scd retract customers --origin feeds/customers/2026-03-01.csv")]
    Retract {
        feed: String,
        /// The file or folder, as the journal's _origin names it
        #[arg(long, value_name = "FILE")]
        origin: String,
        /// Only its changes in the loads from this time on
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
        #[command(flatten)]
        consent: Confirmation,
    },

    /// Replay the journal under the present rules
    #[command(after_help = "Example:\n  scd rebuild dim_customer --dry-run")]
    Rebuild {
        /// Dimensions [default: all]
        #[arg(value_name = "DIMENSION")]
        names: Vec<String>,
        /// Show the versions that would be gained and lost, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Run on the cluster whose scheduler is here, such as df://host:50050
        #[arg(long, value_name = "URL")]
        cluster: Option<String>,
    },

    /// Start a process of a Ballista cluster
    #[command(subcommand, after_help = "Example:\n  scd cluster scheduler & scd cluster executor")]
    Cluster(ClusterProcess),

    /// Snapshot-test the merge rules with the cases in the tests folder
    #[command(after_help = "Example:\n  scd test late-upgrade --accept")]
    Test {
        /// Cases [default: all]
        #[arg(value_name = "CASE")]
        cases: Vec<String>,
        /// Write each result to its case's expected.md
        #[arg(long)]
        accept: bool,
    },

    /// Print a completion script for a shell
    #[command(
        after_help = "Example:\n  scd completions bash > ~/.local/share/bash-completion/completions/scd"
    )]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether its result goes to a file, and not to standard output.
    pub fn has_output_file(&self) -> bool {
        matches!(self, Self::Query { output: Some(_), .. } | Self::Changes { output: Some(_), .. })
    }

    pub fn cluster_url(&self) -> Option<&str> {
        match self {
            Self::Load(LoadArguments { cluster, .. })
            | Self::Rebuild { cluster, .. }
            | Self::Query { cluster, .. } => cluster.as_deref(),
            _ => None,
        }
    }
}
