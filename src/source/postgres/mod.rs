//! The three ways to read a PostgreSQL table.
//!
//! - [`Slot`] streams its changes from the write-ahead log, through a logical replication slot.
//! - [`Poll`] selects the rows in which a time or a number has risen since the last load.
//! - [`TableCopy`] reads all its rows, for the load to compare with those that it has.
//!
//! All of them leave the values as PostgreSQL's text, which `format::cdc::postgres` decodes.

mod catalog;
mod connect;
mod copy;
mod database;
mod poll;
mod slot;

pub use catalog::catalog_tables;
pub use copy::TableCopy;
pub use poll::Poll;
pub use slot::Slot;
