//! Bytes, Parquet files and Delta logs. Nothing here knows what the rows mean.

mod encode;
mod local;
mod location;
mod read;
mod remote;
mod schema;
pub mod side;
mod stats;
mod table;
mod upload;
mod vacuum;
mod write;

pub use location::{Location, block_on};
pub use read::{DataFile, Select};
pub use remote::{Executors, Order, Work, distribute};
#[cfg(feature = "cluster")]
pub use table::has_column_mapping;
pub use table::{Commit, Entry, Table, load_delta};
pub use upload::Uploads;
pub use vacuum::HasSideFiles;
pub use write::{Chunk, FileWriter};
