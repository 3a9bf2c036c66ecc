//! Questions about the warehouse: SQL through DataFusion, and the commands that ask about the past.

mod audit;
mod catalog;
mod functions;
mod noise;
mod past;
mod session;
mod shorthand;
mod status;

pub use audit::audit;
pub use noise::{ColumnNoise, NoiseReport, noise};
pub use past::{CHANGED, as_of, diff, history};
pub use session::{Rows, Session};
pub use status::{recent_loads, status};
