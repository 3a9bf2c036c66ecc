//! Questions about the warehouse: SQL through DataFusion, and the commands that ask about the past.

mod aliases;
mod audit;
mod catalog;
mod changes;
mod compare;
mod corrections;
mod estimates;
mod execution;
mod expressions;
mod functions;
mod future;
mod loaded_dimension;
mod matching_keys;
mod memory;
mod noise;
mod operators;
mod past;
mod periods;
mod plain_files;
mod rows;
mod save_table;
mod scan;
mod session;
mod shorthand;
mod status;
mod trend;
mod verify;

pub use audit::{audit, audit_all, audited_columns};
pub use catalog::RemoteQueries;
pub use changes::changes;
pub use compare::compare;
#[cfg(feature = "cluster")]
pub use functions::register as register_functions;

pub use loaded_dimension::{parse_key, zone_of};
pub use matching_keys::{Histories, histories_where, key_runs};
pub use noise::{ColumnNoise, NoiseReport, noise};
pub use past::{History, HistoryColumns, as_of, diff, history};
pub use periods::Period;
pub use rows::Rows;
pub use save_table::save_table;
#[cfg(feature = "cluster")]
pub use scan::{Request, ScanExec, StoredTable};
pub use session::Session;
pub use status::{State, TableStatus, recent_loads, status, status_batch};
pub use trend::{PERIOD, TrendOptions, trend};
pub use verify::{Check, verify, verify_joined};
