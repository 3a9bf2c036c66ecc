//! A dimension's files, and how it catches up with its journal in one commit.
//!
//! The keys are divided into ranges, and each range has one *live* file with all its current rows.
//! A load copies that file's column chunks, encodes again those that changed, and adds the new versions
//! as a row group at its end. Now and then it compacts the file instead, and moves the closed rows to
//! a *history* file, which changes that come in order never touch again.
//!
//! With deletion vectors, a load can instead leave the live file as it is and [`marks`] the rows that it
//! replaces. Their successors go to [`new_rows`]: current ones to a *recent* file, where they stay until
//! their live file is compacted.
//!
//! [`prepare_update`] is the way in. It makes a [`plan`], which divides the keys into [`shards`]. Each
//! [`shard_merge`] runs the rules, and its [`shard_write`] marks rows or has [`rewrite`] write the files.

mod change_feed;
mod check;
mod fact_keys;
mod history;
mod id_log;
mod in_order;
mod marks;
mod moves;
mod new_rows;
mod next_state;
mod open_files;
mod past;
mod pending;
mod plan;
mod purge;
mod replay;
mod rewrite;
mod row_pool;
mod shard_merge;
mod shard_write;
mod shards;
mod state;
mod stored;
mod strategy;
mod unknown_member;
mod update;

pub use self::check::{check, hide_variables, is_scattered};
pub use self::fact_keys::FactKeys;
pub use self::id_log::ChangedIds;
pub use self::moves::read_moves;
pub use self::pending::{Pending, horizon_at, keys_due};
pub use self::plan::ShardRunner;
#[cfg(feature = "cluster")]
pub use self::plan::{MergePlan, MergeSettings};
pub use self::purge::{Purged, purge};
pub use self::replay::Replay;
#[cfg(feature = "cluster")]
pub use self::shard_merge::ShardResult;
#[cfg(feature = "cluster")]
pub use self::shards::{Shard, windows};
pub use self::state::{DimensionState, FileKind, FileStats};
pub use self::stored::{live_ranges, read_columns, read_range};
pub use self::strategy::can_patch;
pub use self::unknown_member::row as unknown_member_row;
pub use self::update::{PendingUpdate, UpdateMode, UpdateOptions, count_update, prepare_update};
use crate::error::Result;
use crate::storage::{FileWriter, Table};

pub type DimensionTable = Table<DimensionState, FileStats>;

/// Brings a dimension of an earlier storage format to the present one.
pub fn migrate(table: &mut DimensionTable) -> Result<()> {
    // One that another engine has altered is about to be written anew.
    if !table.needs_migration() || table.was_altered() {
        return Ok(());
    }
    let key = table.state().map(|state| state.key.clone()).unwrap_or_default();
    table.migrate(|schema, size| FileWriter::new(schema, &key, size))
}
