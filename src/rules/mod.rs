//! The merge rules: changes and stored rows in, row edits out. No I/O and no clock.
//!
//! For each key, [`order`] sorts the changes, [`timeline`] gives each its time, [`states`] fills
//! in what they did not send, and [`fold`] turns the states into versions:
//!
//! ```text
//! changes    A@1   A@2   B@3   delete@5   B@7
//! versions   [A---------)[B----)          [B------>
//! lives      [-----------------)          [------->
//! ```
//!
//! A *state* is a key's whole row after a change. A *life* runs from a state to the next delete, and a
//! *version* is a stretch of a life in which the tracked columns stay the same.
//!
//! A key whose new changes all come after its earlier ones starts the fold from its stored rows.
//! Any other key starts from nothing, with every change it ever had. Either way [`diff`] sets the
//! versions against what is stored, and [`rows`] builds the rows that differ. Start reading at
//! [`merge()`], or at the examples in `tests/`.

mod added_columns;
mod column_options;
mod commits;
mod compare;
mod counts;
mod derive;
mod diff;
mod differences;
mod first_valid_from;
mod fixed_time;
mod fold;
mod groups;
mod input;
mod join_rule;
mod key_states;
mod lapses;
mod layout;
mod merge;
mod moves;
mod noise;
mod options;
mod order;
mod outcomes;
mod own_times;
mod role;
mod rows;
mod schema_builder;
mod states;
mod stored;
mod surrogate_key;
mod swaps;
#[cfg(test)]
mod tests;
mod thin;
mod timeline;
mod tombstones;
mod version;

pub use added_columns::{AddedColumns, ColumnNames, IS_CURRENT, SCD_ID, VALID_FROM, VALID_TO};
pub use counts::Counts;
pub use diff::Edit;
pub use first_valid_from::FirstValidFrom;
pub use fixed_time::FixedTime;
pub use fold::{FIRST_IMPLIED_ID, KEPT_IDS, Outcome};
pub use input::{Horizons, MergeInput, MergeScope, ReplayedKeys, RewoundKeys};
pub use join_rule::JoinRule;
pub use key_states::{KeyState, KeyStates, key_states};
pub use layout::{Layout, UNKNOWN_MEMBER_ID};
pub use merge::{MergeOutput, merge};
pub use moves::{IdChange, NEW_ID, OLD_ID};
pub use noise::NoiseColumns;
pub use options::{DimensionType, Rules};
pub use order::{ChangeOrder, OrderedChange};
pub use outcomes::{ExplainedChange, explain, explain_keys};
pub use role::{ColumnGroups, Role};
pub use states::{OldKeys, UnsentValues, may_lack_values};
pub use surrogate_key::{INSERT_TIME, INSERTED_AT, SurrogateKey};
pub use thin::{ThinDecision, thin, value_fingerprints};
pub use timeline::{Timeline, Truncates};
