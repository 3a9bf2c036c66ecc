//! `scd load`: each feed's new input goes into its journal, and its dimensions follow.
//!
//! Start at [`pipeline::load_feeds`], which shows the five steps: open, read, journal, merge and commit.
//!
//! - [`schedule`] runs each [`group`] of feeds on a thread of its own, once or round after round.
//! - The [`input`] of a group gives one [`batch`] after another. It reads [`files`], which may be a
//!   [`bootstrap`] or [`extract`]s, or a [`live`] source, whose table may need a [`recopy`].
//! - After their feeds come the [`dependents`], which follow several. The [`preflight`] has checked their options.
//! - Whatever the input, [`decode`] turns its blocks into changes on every core.

mod batch;
mod bootstrap;
mod context;
mod decode;
mod dependents;
mod extract;
mod feed_loader;
mod file_blocks;
mod files;
mod group;
mod history_ends;
mod input;
mod kept_ids;
mod live;
mod new_files;
mod pipeline;
mod preflight;
mod recopy;
mod reload;
mod schedule;

pub use self::batch::Batch;
pub use self::context::{Follow, LoadContext, LoadOptions, RemoteDecoder};
#[cfg(feature = "cluster")]
pub use self::decode::{
    BlockDecoder, BlockSource, Demand, Destination, NextBlock, PreparedBlock, decode_into,
};
pub use self::extract::{LatestExtract, Withdrawal, extract_of, time_in_name as extract_time_in_name};
#[cfg(feature = "cluster")]
pub use self::extract::{RowFingerprinter, UnchangedRowFilter};
pub use self::file_blocks::FileRead;
#[cfg(feature = "cluster")]
pub use self::file_blocks::{FileBlocks, FinishedFiles};
pub use self::new_files::count_new_files;
pub use self::schedule::{follow, load};

/// Room for the deepest SQL that the parser accepts. Only what is used takes memory.
pub const STACK_BYTES: usize = 256 << 20;
