//! Help with writing `scd.toml`.
//!
//! `scd init` proposes a configuration; start at [`init`](mod@init). For files, [`propose`] works out the
//! options from a [`sample_table`], [`render`] writes them as TOML, and [`trial`] loads the sample with them.
//! For PostgreSQL, [`database`] goes by the catalog.
//!
//! `scd test` checks the merge rules. [`cases`] loads each case into a [`scratch`] warehouse, and
//! [`replays`] delivers its changes in other ways, which must give the same result.

mod cases;
mod database;
mod fact_snapshot;
mod feed_path;
mod foreign_keys;
mod init;
mod propose;
mod render;
mod replays;
mod sample_column;
mod sample_table;
mod scratch;
mod toml_writer;
mod trial;

pub use cases::{CaseReport, Verdict, run_cases};
pub use init::{InitOptions, Proposal, init};
pub use trial::Trial;
