//! `scd load`: each feed's new input goes into its journal, and each dimension follows.

mod bootstrap;
mod capture;
mod extract;
mod feed;
mod read;
mod report;

pub use feed::{load_feed, rebuild};
pub use report::{DimensionReport, FeedReport, LoadReport, Progress, Stage};

use crate::config::Config;
use crate::model::budget::Budget;

/// What a load or rebuild needs besides the configuration.
pub struct Run<'a> {
    pub config: &'a Config,
    pub budget: Budget,
    /// The time of the load.
    pub now: i64,
    /// The time of an extract whose name gives none, as the user wrote it.
    pub as_of: Option<&'a str>,
    pub allows_deletes: bool,
    pub is_rehearsal: bool,
    pub progress: Progress,
}
