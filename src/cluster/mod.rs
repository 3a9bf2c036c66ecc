//! Apache DataFusion Ballista: its processes with our codecs, and the client that hands them work.
//!
//! A query runs as Ballista plans it. A load's tasks are one call of a function each, on a table
//! with one row to a partition, so that Ballista spreads them and runs them again as it does any task.
//! A load makes up to three kinds of [`job`]: it decodes, writes the journal, and merges. Only the client commits.

mod client;
mod codec;
mod decode_job;
mod files;
mod job;
mod jobs;
mod joins;
mod journal_job;
mod merge_job;
mod processes;
mod scan_codec;
mod session;
mod tasks;

pub use client::Cluster;
pub use processes::{executor, scheduler};
