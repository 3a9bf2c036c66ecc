//! A Delta table that carries its writer's state, and changes only by compare-and-swap.
//!
//! The state is a table property. So it commits together with the data, outlives checkpoints and log
//! clean-up, and is rolled back along with the data by a RESTORE. What the writer knows of one file is a
//! tag on its `add` action; a file without the tag is another engine's.
//!
//! delta-rs writes the checkpoints, and reads any log that is not as we left it: see [`latest_version`].
//! A [`commit`] is one conditional write of ours, and keeps all that other engines have set:
//! see [`schema`], [`properties`] and [`protocol`].

mod actions;
mod checkpoint;
mod commit;
mod latest_version;
mod log;
mod migrate;
mod properties;
mod protocol;
mod recent_log;
mod schema;
mod scrub;
mod table;
mod vacuum;

pub use self::commit::{Commit, Operation};
pub use self::log::load_delta;
pub use self::properties::Properties;
pub use self::scrub::Scrubbed;
pub use self::table::{HasSidecars, Table, TableFile};

pub const CHANGE_DATA_FOLDER: &str = "_change_data/";
