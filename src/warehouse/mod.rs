//! What the commands that write have in common: loads, rebuilds, erasures and upkeep.
//!
//! Each opens a feed's journal and dimensions as [`FeedTables`], changes them, and fills in a report. No
//! lock keeps two commands apart. Each commit is a compare-and-swap, and the loser of a race [`retry`]s.

mod context;
mod facts;
mod feed_tables;
mod joined;
mod lease;
mod open_dimension;
mod pacing;
mod report;
mod retry;
mod settings;

pub use self::context::{CommandContext, Progress, Stage, WriteMode};
pub use self::facts::FactTables;
pub use self::feed_tables::{FeedTables, Intent};
pub use self::joined::{JoinedTables, report_for_joined, with_joined_tables};
pub use self::lease::wait_for_lease_holder;
pub use self::open_dimension::OpenDimension;
pub use self::report::{DimensionReport, FeedReport, LoadReport};
pub use self::retry::{Attempt, until_finished, with_tables};
