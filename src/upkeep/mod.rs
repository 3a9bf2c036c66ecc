//! The commands that correct or tidy a feed's tables without reading its source: `rebuild`, `retract` and `maintain`.

mod joined;
mod maintain;
mod retract;

pub use self::joined::{catch_up_joined, maintain_joined, rebuild_joined};
pub use self::maintain::{Maintained, maintain};
pub use self::retract::retract;
use crate::config::FeedSelection;
use crate::dimension::UpdateMode;
use crate::error::Error;
use crate::warehouse::{CommandContext, FeedReport, Intent, with_tables};

/// Replays the journal into the selected dimensions, under their present rules.
pub fn rebuild(context: &CommandContext, selection: &FeedSelection) -> FeedReport {
    with_tables(context, selection, Intent::Rebuild, |tables, report| {
        if tables.journal.state().is_none() {
            // With no journal, only a load can say what the table should be.
            return Err(Error::input("the feed has no journal to replay").with_hint(
                "run `scd load`; if the journal was lost, first move its dimensions out of the way",
            ));
        }
        tables.update_dimensions(context, report, UpdateMode::Rebuild, |_| true)
    })
}
