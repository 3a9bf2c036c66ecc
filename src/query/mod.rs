//! Questions about the warehouse: SQL through DataFusion, and the commands that ask about the past.

mod aliases;
mod audit;
mod catalog;
mod changes;
mod compare;
mod corrections;
mod functions;
mod loaded_dimension;
mod noise;
mod past;
mod rows;
mod session;
mod shorthand;
mod status;
mod verify;

pub use audit::audit;
pub use catalog::RemoteQueries;
pub use changes::changes;
pub use compare::compare;
#[cfg(feature = "cluster")]
pub use corrections::aggregate_functions;
#[cfg(feature = "cluster")]
pub use functions::all as functions;
pub use loaded_dimension::parse_key;
pub use noise::{ColumnNoise, NoiseReport, noise};
pub use past::{CHANGED, History, PENDING, as_of, diff, history};
pub use rows::Rows;
pub use session::Session;
pub use status::{recent_loads, status};
pub use verify::{Check, verify};
