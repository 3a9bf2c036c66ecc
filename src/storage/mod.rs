//! Bytes, Parquet files and Delta logs. Nothing here knows what the rows mean.
//!
//! A [`Location`] is a folder on a disk or in an object store. A [`Table`] is the Delta table in one,
//! with its writer's state. Its data files are written by a [`FileWriter`] and read as a [`DataFile`],
//! and what does not fit into the state lies in [`sidecar`] files.

mod aws;
mod deletion_vector;
mod delta;
mod file_name;
mod local;
mod location;
mod parquet;
mod reader_store;
mod runtime;
mod settings;
pub mod sidecar;
mod stores;
mod upload;
mod waiting;

pub use self::deletion_vector::DeletionVector;
pub use self::delta::{Commit, HasSidecars, Operation, Properties, Scrubbed, Table, TableFile, load_delta};
pub use self::file_name::is_own_file;
pub use self::location::Location;
pub use self::parquet::{
    ColumnSource, DataFile, FileWriter, LoggedStats, RowSelection, ValueBounds, reader_metadata,
};
pub use self::runtime::block_on;
pub use self::stores::Stores;
pub use self::upload::{FileRef, Uploads};
pub use self::waiting::with_waiting_threads;
