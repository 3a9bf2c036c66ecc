//! A dimension's files, and how it moves to its journal's position in one commit.
//!
//! The keys are divided into ranges, and each range has one *live* file with all its current rows.
//! A load copies that file's column chunks, re-encodes those that changed, and adds the new versions
//! as a row group at its end. Now and then it compacts the file instead, and moves the closed rows to
//! a *history* file, which in-order changes never touch again.

mod job;
mod late;
mod pass;
mod purge;
mod remote;
mod replay;
mod rewrite;
mod shards;
mod state;
mod stored;
mod update;

pub use purge::{catch_up, purge};
pub use remote::MergeBrief;
pub use replay::Replay;
pub use state::{Facts, State, moves_schema};
pub use stored::read_range;
pub use update::{Mode, update};

use crate::error::{Error, Result};
use crate::journal::Journal;
use crate::rules::Rules;
use crate::storage::Table;

pub type Dimension = Table<State, Facts>;

/// Refuses to carry on from a table that other rules or another journal have made.
pub fn check(dimension: &Dimension, name: &str, journal: &Journal, rules: &Rules) -> Result<()> {
    let Some(state) = &dimension.state else { return Ok(()) };
    let rebuild = format!(
        "`scd rebuild {name} --dry-run` shows what a rebuild would do, and `scd rebuild {name}` does it"
    );
    let changes = rules.changes_from(&state.rules);
    if !changes.is_empty() {
        return Err(Error::usage(format!(
            "the rules have changed since the table was built ({})",
            changes.join("; ")
        ))
        .with_hint(rebuild));
    }
    let has_other_changes =
        || state.loaded_at.map_or(Ok(false), |time| journal.has_loaded_after(time, state.position));
    match journal.state() {
        Some(own) if own.id == state.journal && own.position >= state.position && !has_other_changes()? => {
            Ok(())
        }
        Some(own) if own.id == state.journal => Err(Error::storage(
            "the table has changes that its journal lacks, so the journal must have been restored",
        )
        .with_hint(rebuild)),
        _ => Err(Error::storage("the table was built from another journal than the feed has now").with_hint(
            format!(
                "put the old journal back, or let the present one replace the table's history: {rebuild}"
            ),
        )),
    }
}

/// Whether writing the table anew would make it much tidier: many rows lie outside their sorted
/// place, or its history is in many small files.
pub fn is_scattered(dimension: &Dimension) -> bool {
    let facts = || dimension.files.iter().map(|file| &file.facts);
    let rows: usize = facts().map(|own| own.rows).sum();
    let fullest = facts().map(|own| own.rows).max().unwrap_or(1).max(1);
    10 * facts().map(|own| own.appended).sum::<usize>() > rows || facts().count() > 3 * rows.div_ceil(fullest)
}
